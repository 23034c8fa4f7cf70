/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Buffers from one process to others, without a copy.
 *
 * A channel is a name that one publisher and its subscribers share. They may
 * start, end or die in any order. The conventions are those of <neat/memory.h>.
 * In a forked child, an inherited publisher or subscriber gives -EPERM.
 */
#ifndef NEAT_CHANNEL_H
#define NEAT_CHANNEL_H

#include <neat/image.h>
#include <neat/memory.h>

#ifdef __cplusplus
extern "C" {
#endif

struct neat_publisher;
struct neat_subscriber;

enum {
	NEAT_SUBSCRIBERS_MAX = 64, /* on one channel */
	NEAT_DEPTH_MAX = 256,	   /* messages that wait for one subscriber */
	NEAT_LOANS_MAX = 1024,	   /* buffers that one subscriber has or that wait for it */
	NEAT_META_MAX = 65536,	   /* bytes of a message's meta */
	NEAT_AXES_MAX = 32,
};

/*
 * How to read a buffer: as an image if @image.format is set, else as a tensor.
 * Both ends check that it lies within the buffer. Its size is fixed, since a recv
 * fills it without being told how long it is.
 */
struct neat_view {
	uint32_t size;	     /* sizeof(struct neat_view) */
	uint32_t item_bytes; /* of one element */
	char dtype[16];	     /* as in numpy's array interface: "<f4", "|u1" */
	char layout[8];	     /* "NCHW", "NHWC" or "" */
	uint32_t axes;
	/* Bits from 0: matrix, range, siting, rotation, mirror, pixel aspect, transfer, peak. */
	uint32_t assumed;
	uint64_t offset;  /* bytes to the first element */
	uint64_t shape[NEAT_AXES_MAX];	/* as stored: a tiled tensor has 6 axes */
	int64_t strides[NEAT_AXES_MAX]; /* bytes */
	uint64_t untiled[4];		/* the logical shape of a tiled tensor, else 0 */
	double scale; /* value = (integer - @zero_point) * @scale; 0: not quantised */
	int64_t zero_point;
	struct neat_image image;
};

/* What travels. For neat_subscriber_recv(), set @size, @view, @meta and @meta_bytes first. */
struct neat_message {
	uint32_t size;	     /* sizeof(struct neat_message) */
	uint32_t meta_bytes; /* before a recv: the room at @meta */
	struct neat_buffer *buffer;
	struct neat_view *view; /* or NULL. A recv sets its size to 0 if none was sent. */
	void *meta;		/* or NULL. Python reads and writes it as JSON. */
	int64_t timestamp_ns;	/* 0 or more; sending -1 means now, by CLOCK_MONOTONIC */
	uint64_t sequence;	/* from a recv: how many messages the publisher sent before */
};

/*
 * Become the publisher of @name, which is spelled as a segment's. Up to @depth
 * messages wait for each subscriber. -EEXIST: the channel has a live publisher.
 */
int neat_publisher_open(const char *name, uint32_t depth, struct neat_publisher **publisher);

/*
 * Hand a buffer to every subscriber; the reference stays the caller's. No pool
 * reuses it, and its on_release is not called, until each has let go or died.
 * Waits while a subscriber that keeps all has a full queue. If this fails,
 * nobody gets the message. -ETIMEDOUT: the error names the subscriber. -EINTR.
 * -EPROTO: a subscriber damaged its queue, and was given a new one.
 */
int neat_publisher_send(struct neat_publisher *publisher, const struct neat_message *message,
			int64_t timeout_ns);

/* Wait until at least @count subscribe, and return how many do. -ETIMEDOUT, -EINTR. */
int neat_publisher_wait(struct neat_publisher *publisher, uint32_t count, int64_t timeout_ns);

/* Free the name. What was sent can still be received. */
void neat_publisher_close(struct neat_publisher *publisher);

enum neat_subscriber_flags {
	NEAT_SUBSCRIBER_LATEST = 1, /* a new message replaces one that was not received */
	NEAT_SUBSCRIBER_POLL = 2,   /* wait by spinning on a CPU, not by sleeping */
};

/* Get what this and every later publisher of @name sends from now on. -EUSERS: too many do. */
int neat_subscriber_open(const char *name, uint32_t flags, struct neat_subscriber **subscriber);

/*
 * Take the next message. Its buffer is read-only, and the caller's to release.
 * -ETIMEDOUT, -EINTR. -EMSGSIZE: the meta needs more room, and the message stays.
 * After any other error, such as -EPROTO for a damaged queue, the messages that
 * waited are lost, and the next call starts afresh.
 */
int neat_subscriber_recv(struct neat_subscriber *subscriber, int64_t timeout_ns,
			 struct neat_message *message);

/* Return an fd that polls readable while a message waits, and rarely when none does. */
int neat_subscriber_get_fd(struct neat_subscriber *subscriber);

/* Whether the channel has a publisher now. */
bool neat_subscriber_is_connected(struct neat_subscriber *subscriber);

/* How many messages were replaced before the last that was received. */
uint64_t neat_subscriber_get_dropped(struct neat_subscriber *subscriber);

/* Buffers that were received stay valid. */
void neat_subscriber_close(struct neat_subscriber *subscriber);

/*
 * Pass one hold over a Unix socket of your own that keeps message boundaries.
 * Neither call waits. The buffer is held while the message is in the socket, even
 * if the sender dies, and the receiver may do with it what the sender may.
 */
int neat_buffer_send(struct neat_buffer *buffer, int socket);
int neat_buffer_recv(int socket, struct neat_buffer **buffer);

#ifdef __cplusplus
}
#endif

#endif
