/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A loan is one buffer as one subscriber knows it. It is out while the subscriber
 * has not returned each message that named it.
 *
 * For a buffer that is sent again and again the loan stands: the subscriber keeps
 * a weak hold and its mapping, and the pool asks the loan before it recycles. Any
 * other loan is for one message, and its hold is an ordinary one.
 */
#ifndef NEAT_PUBLISHER_H
#define NEAT_PUBLISHER_H

#include "endpoint.h"

struct loan {
	struct reader reader; /* first; on the buffer's list while @attached */
	struct peer *peer;
	uint32_t number;
	uint32_t serial;
	uint32_t start;	       /* what @sent counts from */
	_Atomic uint32_t sent; /* less what was retracted */
	/* A reference while it is out, for a buffer whose release tells its owner to reuse it. */
	struct neat_buffer *guard;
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
	bool stalled; /* its socket has been full for long */
	_Atomic bool dead;
	uint64_t head;
	uint64_t tail;	     /* as last seen */
	struct loan *chosen; /* for the message that is being sent */
	uint32_t serial;
	uint32_t loan_count; /* those from here on are NULL */
	struct loan *loans[NEAT_LOANS_MAX];
	uint16_t queued[NEAT_DEPTH_MAX]; /* the loan in each slot */
	LIST_ENTRY(peer) sibling;
};

struct neat_publisher {
	struct endpoint endpoint;
	LIST_HEAD(, peer) peers;
	uint32_t depth;
	uint64_t sequence;
	_Atomic uint32_t arrivals; /* a futex */
	bool chores;		   /* some loan waits to be ended or unguarded */
	int tick_ms;		   /* how often the thread looks at those; 0: it does not */
	uint64_t ticked_sequence;
};

/* Guards to release once the lock is dropped, since that may call the application. */
struct releases {
	uint32_t count;
	struct neat_buffer *buffers[32];
};

/* loan.c, under the publisher's lock. */
/* Set each peer's chosen loan on @buffer. -EAGAIN: *@slow can't take one now. */
int loans_choose(struct neat_publisher *publisher, struct neat_buffer *buffer,
		 const struct access *range, struct peer **slow);
uint32_t loans_count_out(const struct peer *peer);
/* End the loans that have no more use. Returns whether some are left to end later. */
bool loans_collect(struct peer *peer, struct releases *releases);

/* peers.c, under the publisher's lock. */
extern const struct endpoint_ops publisher_ops;
void peers_find(struct neat_publisher *publisher);
void peers_listen(struct neat_publisher *publisher);
/* False: the ring's tail is not sane. */
bool peer_read_tail(struct peer *peer);
/* Take back all but the last @keep messages that it has not received. */
void peer_retract(struct peer *peer, uint32_t keep);
void peer_dismiss(struct peer *peer);
/* Does the chores, and may drop the lock meanwhile. */
void peers_collect(struct neat_publisher *publisher);

#endif
