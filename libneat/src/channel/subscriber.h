/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The subscriber's side. A sender is one publisher, as the subscriber sees it. A
 * sender that has closed or died is kept until its last messages are received,
 * and with NEAT_SUBSCRIBER_ENDS until a recv has reported its end.
 */
#ifndef NEAT_SUBSCRIBER_H
#define NEAT_SUBSCRIBER_H

#include "endpoint.h"

/*
 * The subscriber's record of a loan (see publisher.h). The buffer owns it, so it can
 * outlive the sender and the subscriber. The segment's lock protects it.
 */
struct received_loan {
	struct origin origin; /* first */
	struct connection *connection;
	uint32_t loan;
	uint32_t taken;	   /* messages that the application has, and has not returned */
	uint32_t returned; /* as in the ring */
	bool persistent;
	bool cached;  /* the sender's table of loans has a reference on the buffer */
	bool relayed; /* the publisher had itself received the buffer, from its owner */
	/*
	 * For a relayed buffer: a copy of the relay's socket to the owner. If the relay
	 * dies, this copy hides the hang-up, so the owner does not reuse the buffer. It
	 * is closed once @strong_token holds the buffer instead.
	 */
	int owner_socket;
	struct packet strong_token;
};

struct sender {
	struct connection *connection;
	bool ended;
	uint64_t sequence; /* of the next message, if none is dropped */
	uint64_t tail;	   /* how many messages this side has claimed */
	struct {
		struct neat_buffer *buffer;
		uint32_t serial;
	} loans[NEAT_LOANS_MAX];
	TAILQ_ENTRY(sender) sibling;
};

struct neat_subscriber {
	struct endpoint endpoint;
	TAILQ_HEAD(senders, sender) senders; /* oldest first */
	uint32_t flags;
	int ready;	  /* an epoll of the senders' eventfds, once it has been asked for */
	int error_signal; /* one more eventfd in it, for @error */
	_Atomic uint32_t changes; /* a futex: counts what happens outside the wakeups */
	uint64_t dropped;
	int64_t checked_ns;
	int error; /* for the next recv */
	char error_text[512];
};

/* received.c */
int received_new(struct connection *connection, struct packet *lend, struct neat_buffer **buffer);
/* Give the application a reference. False: it was the sender's own, which must forget it. */
bool received_take(struct neat_buffer *buffer);
/* Drop the sender's reference. */
void received_uncache(struct neat_buffer *buffer);
/* Replace the owner's socket with a strong token, since the relay has gone. */
int received_hold_strongly(struct neat_buffer *buffer);
/* Whether the ring still says what this process wrote there. */
bool received_is_intact(struct neat_buffer *buffer);
/* Under the segment's lock: the socket that a persistent loan of this buffer needs, or -1. */
int received_get_owner_socket(const struct received_loan *received);

/* senders.c, under the subscriber's lock. */
extern const struct endpoint_ops subscriber_ops;
/* Accept new senders, and read every packet that waits. */
void senders_poll(struct neat_subscriber *subscriber);
/* If only the latest is kept: remove the senders before the newest that has a message. */
void senders_drop_replaced(struct neat_subscriber *subscriber);
int sender_read_packets(struct neat_subscriber *subscriber, struct sender *sender);
void sender_remove(struct neat_subscriber *subscriber, struct sender *sender);
/* Remove the sender, and keep neat_last_error() for the next recv. */
void sender_fail(struct neat_subscriber *subscriber, struct sender *sender, int err);
/* Fail a sender whose ring is so damaged that both sides would wait. Rate-limited. */
void senders_check(struct neat_subscriber *subscriber);
/* Make @ready readable if, and only if, a message, an end or an error waits. */
void senders_signal(struct neat_subscriber *subscriber);
void sender_watch(struct neat_subscriber *subscriber, struct sender *sender);

static inline struct received_loan *received_of(const struct neat_buffer *buffer)
{
	return (struct received_loan *)buffer->origin;
}

/* Also true if the ring is damaged, so that a recv reports that. */
static inline bool sender_has_message(const struct sender *sender)
{
	const struct connection *connection = sender->connection;
	uint64_t tail;

	if (!connection->ring)
		return false;
	tail = atomic_load(&connection->ring->tail);
	return atomic_load(&slot_at(connection, tail)->stamp) != tail + 1 - connection->slots;
}

/* Whether a recv has nothing more to take from the sender, or to say of it. */
static inline bool sender_is_spent(const struct neat_subscriber *subscriber,
				   const struct sender *sender)
{
	return sender->ended && !sender_has_message(sender) &&
	       !(subscriber->flags & NEAT_SUBSCRIBER_ENDS && sender->connection->ring);
}

#endif
