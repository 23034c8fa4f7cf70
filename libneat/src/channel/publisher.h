/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The publisher's side. A peer is one subscriber, as the publisher sees it.
 *
 * A loan is one buffer that one subscriber has been given a token for. Messages
 * name it by its number. The loan is "out" until the subscriber has released each
 * of those messages, which the subscriber counts in the ring.
 *
 * A buffer that is sent again and again gets a persistent loan: the subscriber
 * keeps a weak hold and its mapping, so later sends need no system call, and the
 * pool checks that the loan is not out before it reuses the buffer. Any other loan
 * serves one message, and the subscriber's hold is an ordinary one.
 */
#ifndef NEAT_PUBLISHER_H
#define NEAT_PUBLISHER_H

#include "endpoint.h"

struct loan {
	struct reader reader; /* first; on the buffer's list while @attached */
	struct peer *peer;
	uint32_t number;
	uint32_t serial;
	uint32_t start;	       /* the ring's count of returns when the loan was made */
	_Atomic uint32_t sent; /* @start, plus messages sent, less those retracted */
	/* Held while the loan is out, if the buffer's release would tell its owner to reuse it. */
	struct neat_buffer *reference;
	bool persistent;
	struct neat_segment *segment; /* the buffer's, with a reference; its lock covers @reader */
	_Atomic bool attached;
};

struct peer {
	struct neat_publisher *publisher;
	struct connection *connection;
	role_name role;
	pid_t pid;
	bool latest;
	bool left;    /* gets no more messages */
	bool stalled; /* the subscriber has stopped reading its socket */
	_Atomic bool dead;
	uint64_t head;
	uint64_t tail;	     /* as last seen */
	struct loan *chosen; /* for the message that is being sent */
	uint32_t serial;
	uint32_t loan_count; /* entries of @loans from here on are NULL */
	struct loan *loans[NEAT_LOANS_MAX];
	uint16_t queued[NEAT_DEPTH_MAX]; /* the loan in each slot */
	LIST_ENTRY(peer) sibling;
};

struct neat_publisher {
	struct endpoint endpoint;
	LIST_HEAD(, peer) peers;
	uint32_t depth;
	uint64_t sequence;
	_Atomic bool incomplete;
	_Atomic uint32_t arrivals; /* a futex, which counts new peers */
	bool cleanup_due;	   /* some loan has yet to be ended, or to drop its reference */
	int tick_ms;		   /* how often the thread polls those loans; 0: never */
	uint64_t ticked_sequence;
};

/* References to drop once the lock is released, since that may call the application. */
struct releases {
	uint32_t count;
	struct neat_buffer *buffers[32];
};

/* loan.c, under the publisher's lock. */
/* Set each peer's chosen loan on @buffer. -EAGAIN: *@slow can't take one now. */
int loans_choose(struct neat_publisher *publisher, struct neat_buffer *buffer,
		 const struct access *range, struct peer **slow);
uint32_t loans_count_out(const struct peer *peer);
/* End the loans that are finished. Returns whether some must be looked at again. */
bool loans_collect(struct peer *peer, struct releases *releases);

/* peers.c, under the publisher's lock. */
extern const struct endpoint_ops publisher_ops;
void peers_find(struct neat_publisher *publisher);
void peers_poll(struct neat_publisher *publisher);
/* Update @peer->tail from the ring. False: the ring's value is impossible. */
bool peer_read_tail(struct peer *peer);
/* Take back all but the last @keep messages that the subscriber has not received. */
void peer_retract(struct peer *peer, uint32_t keep);
void peer_disconnect(struct peer *peer);
/* End finished loans, and free peers that have left. May drop the lock meanwhile. */
void peers_collect(struct neat_publisher *publisher);

#endif
