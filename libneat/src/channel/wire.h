/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What lies between a publisher and one subscriber: a socket, and a ring in a
 * sealed memfd. The socket carries each buffer's fd once, and its hang-up is the
 * news of a death. The ring carries the messages.
 *
 * Either side may scribble on the ring, so each number read from it is copied,
 * then checked, then used. Everything has one layout for 32 and 64 bits.
 */
#ifndef NEAT_WIRE_H
#define NEAT_WIRE_H

#include <neat/channel.h>
#include <stdalign.h>

#include "clock.h"
#include "objects.h"

#define WIRE_MAGIC UINT32_C(0x6e656101) /* changes with the layout */
#define LINE 128			/* CPUs fetch cache lines in pairs */

/* A death wakes no futex but through a thread, which a scribble could fool. */
#define NAP_NS (500 * NS_PER_MS)

struct envelope {
	uint64_t sequence;
	int64_t timestamp_ns;
	uint32_t loan;
	uint32_t serial; /* of that loan, since their numbers are reused */
	uint32_t meta_bytes;
	uint32_t has_view;
};

struct ring_slot {
	alignas(LINE) _Atomic uint64_t stamp; /* its position plus 1, written last */
	struct envelope envelope;
	alignas(LINE) struct neat_view view;
	char meta[NEAT_META_MAX];
};

enum {
	WANT_WAKE = 1,	 /* a thread sleeps on this word */
	WANT_SIGNAL = 2, /* the application polls the eventfd */
};

struct ring {
	/* Whoever moves this on has the message: the subscriber, or a publisher that retracts. */
	alignas(LINE) _Atomic uint64_t tail;
	alignas(LINE) _Atomic uint32_t want_message;
	_Atomic uint32_t want_room;
	_Atomic uint32_t abandoned; /* the publisher saw the subscriber go, and took all back */
	/* For each loan, how many of its messages the subscriber is done with. */
	alignas(LINE) _Atomic uint32_t returned[NEAT_LOANS_MAX];
	struct ring_slot slots[];
};

enum packet_kind {
	PACKET_HELLO,  /* the ring and the eventfd */
	PACKET_LEND,   /* a ticket, and perhaps a lifeline */
	PACKET_FORGET, /* let go of a loan's buffer, which nothing refers to */
	PACKET_BYE,    /* from a subscriber: send no more, though I may hold some yet */
	PACKET_BUFFER, /* a ticket, for neat_buffer_recv() */
};

enum packet_fd {
	FD_RING = 0,
	FD_SIGNAL = 1,
	FD_TICKET = 0,
	FD_MEMORY = 1,
	FD_LIFELINE = 2,
	PACKET_FDS,
};

struct packet {
	uint32_t magic;
	uint32_t kind;
	uint64_t number; /* HELLO: the next sequence. Else a ticket's id. */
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

/* Sleeps for a nap at most. Returns 0 or -EINTR. */
int futex_wait(_Atomic uint32_t *word, uint32_t value, int64_t timeout_ns);
void futex_wake(_Atomic uint32_t *word);

/* ticket.c */
int ticket_make(struct neat_buffer *buffer, bool weak, bool read_only, struct packet *packet);
/* The buffer owns @origin if this succeeds. */
int ticket_redeem(const struct packet *packet, struct origin *origin, struct neat_buffer **buffer);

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

/* Call after the store that someone may be waiting for. Returns what they wanted. */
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
		return timeout_ns ? NAP_NS : 0;
	now = now_ns();
	*start = *start ?: now;
	return timeout_ns - (now - *start);
}

#endif
