/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A source is one publisher, as a subscriber sees it. One that has ended stays
 * until its last messages are received. A receipt is the subscriber's side of a
 * loan. Its buffer owns it, so it outlives the source and the subscriber.
 */
#ifndef NEAT_SUBSCRIBER_H
#define NEAT_SUBSCRIBER_H

#include "endpoint.h"

/* Under its segment's lock. */
struct receipt {
	struct origin origin; /* first */
	struct connection *connection;
	uint32_t loan;
	uint32_t taken;	   /* messages that the application has, and has not returned */
	uint32_t returned; /* as in the ring */
	bool stands;
	bool filed; /* the source has a reference on the buffer */
	bool second_hand;
	/*
	 * Of a buffer that the publisher itself received: its socket to the owner. If it
	 * dies, the owner does not see that until @pin has replaced this.
	 */
	int lifeline;
	struct packet pin;
};

struct source {
	struct connection *connection;
	bool ended;
	uint64_t sequence; /* the next, if none is dropped */
	uint64_t tail;	   /* how many messages this side has claimed */
	struct {
		struct neat_buffer *buffer;
		uint32_t serial;
	} loans[NEAT_LOANS_MAX];
	TAILQ_ENTRY(source) sibling;
};

struct neat_subscriber {
	struct endpoint endpoint;
	TAILQ_HEAD(sources, source) sources; /* oldest first */
	uint32_t flags;
	int ready; /* an epoll of the sources' eventfds, once it has been asked for */
	int alarm; /* one more eventfd in it, for @error */
	_Atomic uint32_t changes; /* a futex: counts what happens outside the rings */
	uint64_t dropped;
	int64_t audited_ns;
	int error; /* for the next recv */
	char error_text[512];
};

/* receipt.c */
int receipt_new(struct connection *connection, struct packet *lend, struct neat_buffer **buffer);
/* Turn the source's reference into one for the application. False: it has none left. */
bool receipt_take(struct neat_buffer *buffer);
/* Drop the source's reference. */
void receipt_unfile(struct neat_buffer *buffer);
int receipt_pin(struct neat_buffer *buffer);
/* Whether the ring still says what the receipt wrote there. */
bool receipt_is_intact(struct neat_buffer *buffer);
/* Under the segment's lock: the fd that lets a loan of this buffer stand, or -1. */
int receipt_get_lifeline(const struct receipt *receipt);

/* source.c, under the subscriber's lock. */
extern const struct endpoint_ops subscriber_ops;
/* Take in new sources, and all that the sockets have to say. */
void sources_listen(struct neat_subscriber *subscriber);
/* If only the latest is kept: remove the sources before the newest that has a message. */
void sources_drop_replaced(struct neat_subscriber *subscriber);
int source_listen(struct neat_subscriber *subscriber, struct source *source);
void source_remove(struct neat_subscriber *subscriber, struct source *source);
/* Remove it, and keep neat_last_error() for the next recv. */
void source_fail(struct neat_subscriber *subscriber, struct source *source, int err);
/* Fail a source whose ring was damaged so that both sides would wait. At most once a nap. */
void sources_audit(struct neat_subscriber *subscriber);
/* Make @ready tell the truth. */
void sources_signal(struct neat_subscriber *subscriber);
void source_watch(struct neat_subscriber *subscriber, struct source *source);

static inline struct receipt *receipt_of(const struct neat_buffer *buffer)
{
	return (struct receipt *)buffer->origin;
}

/* Also true if it is damaged, which is for a recv to find. */
static inline bool source_has_message(const struct source *source)
{
	const struct connection *connection = source->connection;
	uint64_t tail;

	if (!connection->ring)
		return false;
	tail = atomic_load(&connection->ring->tail);
	return atomic_load(&slot_at(connection, tail)->stamp) != tail + 1 - connection->slots;
}

#endif
