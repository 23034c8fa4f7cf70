/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What lies between a publisher and one subscriber: a socket, and a ring in a
 * sealed memfd. The socket carries each buffer's fd once, and hangs up when the
 * other side dies. The ring carries the messages.
 *
 * Either side may corrupt the ring, so each number read from it is copied, then
 * checked, then used. Everything has one layout for 32 and 64 bits.
 */
#ifndef NEAT_WIRE_H
#define NEAT_WIRE_H

#include <neat/channel.h>
#include <stdalign.h>

#include "clock.h"
#include "objects.h"

#define WIRE_MAGIC UINT32_C(0x6e656102) /* changes with the layout */
#define LINE 128			/* CPUs fetch cache lines in pairs */

/* No sleep is longer: a corrupted futex word in the ring could lose a wake-up. */
#define SLEEP_MAX_NS (500 * NS_PER_MS)

struct slot_header {
	uint64_t sequence;
	int64_t timestamp_ns;
	uint32_t loan;
	uint32_t serial; /* of that loan, since their numbers are reused */
	uint32_t meta_bytes;
	uint32_t has_view;
};

struct ring_slot {
	alignas(LINE) _Atomic uint64_t stamp; /* its position plus 1, written last */
	struct slot_header header;
	alignas(LINE) struct neat_view view;
	char meta[NEAT_META_MAX];
};

enum {
	WANT_WAKE = 1,	 /* a thread sleeps on this word */
	WANT_SIGNAL = 2, /* the application polls the eventfd */
};

/* How the publisher left. One that dies, or replaces a damaged queue, writes nothing. */
enum ending {
	ENDING_COMPLETE = 0x646f6e65, /* far from 0, so that corruption is unlikely to write it */
	ENDING_INCOMPLETE = 1,
};

struct ring {
	/* Advancing this claims a message: to receive it, or in the publisher to retract it. */
	alignas(LINE) _Atomic uint64_t tail;
	alignas(LINE) _Atomic uint32_t want_message;
	_Atomic uint32_t want_room;
	_Atomic uint32_t abandoned; /* the publisher saw the subscriber die, and ended its loans */
	_Atomic uint32_t ending;    /* enum ending, written before the hang-up */
	/* For each loan, how many of its messages the subscriber is done with. */
	alignas(LINE) _Atomic uint32_t returned[NEAT_LOANS_MAX];
	struct ring_slot slots[];
};

enum packet_kind {
	PACKET_HELLO,  /* the ring and the eventfd */
	PACKET_LEND,   /* a token, and for a relayed buffer the owner's socket */
	PACKET_FORGET, /* the loan has ended: release its buffer */
	PACKET_BYE,    /* the subscriber has closed, but may still hold buffers */
	PACKET_BUFFER, /* a token, for neat_buffer_recv() */
};

enum packet_fd {
	FD_RING = 0,
	FD_SIGNAL = 1,
	FD_TOKEN = 0,
	FD_MEMORY = 1,
	FD_OWNER_SOCKET = 2,
	PACKET_FDS,
};

struct packet {
	uint32_t magic;
	uint32_t kind;
	uint64_t number; /* HELLO: the next sequence. Else a token's id. */
	uint32_t count;	 /* HELLO: slots. LEND: where the loan's count of returns starts. */
	uint32_t loan;
	uint32_t serial;
	uint16_t weak;
	uint16_t read_only;
	int32_t fds[PACKET_FDS]; /* or -1 */
	uint32_t padding;
};

#define PACKET(...) ((struct packet){ .fds = { -1, -1, -1 }, .kind = __VA_ARGS__ })

struct connection {
	_Atomic size_t refs;
	int socket;
	int signal; /* an eventfd */
	uint32_t slots;
	struct ring *ring; /* NULL until HELLO */
};

/* wire.c. Nothing here waits but futex_wait(). */
int packet_send(int socket, struct packet *packet);
/* -EAGAIN: none yet. -EPIPE: none ever again. Only other errors set neat_last_error(). */
int packet_recv(int socket, struct packet *packet);
void packet_close(struct packet *packet);
void close_fd(int *fd);

/* Takes @socket even if it fails. */
struct connection *connection_new(int socket);
int connection_offer(struct connection *connection, uint32_t depth, uint64_t sequence);
int connection_accept(struct connection *connection, struct packet *hello);
bool connection_is_dead(const struct connection *connection);
void connection_close_fds(struct connection *connection);
void connection_put(struct connection *connection);

/* Sleeps for SLEEP_MAX_NS at most. Returns 0 or -EINTR. */
int futex_wait(_Atomic uint32_t *word, uint32_t value, int64_t timeout_ns);
void futex_wake(_Atomic uint32_t *word);

/* token.c */
int token_make(struct neat_buffer *buffer, bool weak, bool read_only, struct packet *packet);
/* The buffer owns @origin if this succeeds. */
int token_redeem(const struct packet *packet, struct origin *origin, struct neat_buffer **buffer);

/* loan.c. A thread that has just received a message is likely to acquire a buffer next. */
void loans_prefetch(void);

/* view.c */
/* Check that @view lies within @nbytes, and set *@range to the bytes that it spans. */
int view_check(const struct neat_view *view, uint64_t nbytes, struct access *range);
int message_check_size(const struct neat_message *message);

static inline struct connection *connection_get(struct connection *connection)
{
	atomic_fetch_add_explicit(&connection->refs, 1, memory_order_relaxed);
	return connection;
}

static inline struct ring_slot *slot_at(const struct connection *connection, uint64_t position)
{
	return &connection->ring->slots[position & (connection->slots - 1)];
}

/* Call after a store that the other side may be waiting for. Returns its WANT_ bits. */
static inline uint32_t wake_if_wanted(_Atomic uint32_t *word)
{
	uint32_t wanted = atomic_load(word) ? atomic_exchange(word, 0) : 0;

	if (wanted & WANT_WAKE)
		futex_wake(word);
	return wanted;
}

/* Reads the clock only once there is something to wait for. Start with *@start at 0. */
static inline int64_t time_left(int64_t timeout_ns, int64_t *start)
{
	int64_t now;

	if (timeout_ns <= 0)
		return timeout_ns ? SLEEP_MAX_NS : 0;
	now = now_ns();
	*start = *start ?: now;
	return timeout_ns - (now - *start);
}

#endif
