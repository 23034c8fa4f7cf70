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
	/*
	 * Bits from 0: matrix, range, siting, rotation, mirror, pixel aspect, transfer, peak,
	 * primaries.
	 */
	uint32_t assumed;
	uint64_t offset;		/* bytes to the first element */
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

/**
 * neat_publisher_open() - Become the publisher of a channel of this user's.
 * @name: The channel's name, spelled as a segment's.
 * @depth: How many messages may wait for each subscriber, from 1 to NEAT_DEPTH_MAX.
 * @publisher: Set to the new publisher. Close it with neat_publisher_close().
 *
 * Return: 0, or
 * -EINVAL if @name or @depth is not valid,
 * -EEXIST if the channel has a live publisher,
 * -ENODEV or -EACCES if the runtime folder can't be used,
 * -EBUSY if a stopped process has kept that folder locked for 5 seconds.
 */
int neat_publisher_open(const char *name, uint32_t depth, struct neat_publisher **publisher);

/**
 * neat_publisher_open_group() - Become the publisher of a channel that a group shares.
 * @name: The channel's name. Each group, and each user, has names of its own.
 * @group: The name or number of a group that the caller is in. NULL: this user alone.
 * @depth: As for neat_publisher_open().
 * @publisher: As for neat_publisher_open().
 *
 * Any member of @group may subscribe, and so read each buffer that is sent,
 * whatever the permissions of its segment.
 *
 * Return: As neat_publisher_open(), or
 * -EINVAL if there is no such group,
 * -EACCES if the caller is neither in @group nor root,
 * -EOPNOTSUPP on the host backend.
 */
int neat_publisher_open_group(const char *name, const char *group, uint32_t depth,
			      struct neat_publisher **publisher);

/**
 * neat_publisher_send() - Hand a buffer to every subscriber, or to none.
 * @publisher: The publisher.
 * @message: What to send. The reference on its buffer stays the caller's.
 * @timeout_ns: How long to wait while a subscriber that keeps all has a full queue.
 *
 * Until each subscriber has released the buffer or died, no pool reuses it and
 * its on_release is not called. Meanwhile a new mapping or job that would write
 * the bytes that were sent waits, and fails with -EBUSY after 5 seconds. A
 * mapping with NEAT_MAP_NO_WAIT is exempt.
 *
 * Return: 0, or
 * -EINVAL if @message is not valid, or its view does not fit the buffer,
 * -ETIMEDOUT if a queue stayed full; neat_last_error() names the subscriber,
 * -EINTR if a signal ended the wait,
 * -EBUSY if a subscriber still has these bytes from an earlier send, and they have
 * been mapped for writing ever since,
 * -EPROTO if a subscriber damaged its queue. It has a new one, so send again.
 */
int neat_publisher_send(struct neat_publisher *publisher, const struct neat_message *message,
			int64_t timeout_ns);

/**
 * neat_publisher_wait() - Wait for subscribers, or count them.
 * @publisher: The publisher.
 * @count: The least number to wait for. With 0, the call only counts.
 * @timeout_ns: How long to wait.
 *
 * Return: The number of subscribers, or
 * -EINVAL if @count is above NEAT_SUBSCRIBERS_MAX,
 * -ETIMEDOUT if too few came,
 * -EINTR if a signal ended the wait.
 */
int neat_publisher_wait(struct neat_publisher *publisher, uint32_t count, int64_t timeout_ns);

/**
 * neat_publisher_set_complete() - Say whether the stream is whole if the publisher closes.
 * @publisher: The publisher. Its stream counts as whole until this call says otherwise.
 * @complete: False to close after a failure. See NEAT_SUBSCRIBER_ENDS.
 */
void neat_publisher_set_complete(struct neat_publisher *publisher, bool complete);

/**
 * neat_publisher_close() - Leave the channel, so that another publisher may take its name.
 * @publisher: The publisher, or NULL.
 *
 * What was sent can still be received.
 */
void neat_publisher_close(struct neat_publisher *publisher);

enum neat_subscriber_flags {
	NEAT_SUBSCRIBER_LATEST = 1, /* a new message replaces one that was not received */
	NEAT_SUBSCRIBER_POLL = 2,   /* wait by spinning on a CPU, not by sleeping */
	NEAT_SUBSCRIBER_ENDS = 4,   /* a recv reports each publisher's end, after its messages */
};

/**
 * neat_subscriber_open() - Subscribe to a channel of this user's.
 * @name: The channel's name. It need not have a publisher yet.
 * @flags: Any of enum neat_subscriber_flags.
 * @subscriber: Set to the new subscriber. Close it with neat_subscriber_close().
 *
 * The subscriber gets what the present publisher, and each later one, sends from now on.
 *
 * Return: 0, or
 * -EINVAL if @name is not valid,
 * -EOPNOTSUPP if a flag is unknown,
 * -EUSERS if the channel has NEAT_SUBSCRIBERS_MAX subscribers,
 * -ENODEV, -EACCES or -EBUSY as for neat_publisher_open().
 */
int neat_subscriber_open(const char *name, uint32_t flags, struct neat_subscriber **subscriber);

/**
 * neat_subscriber_open_group() - Subscribe to a channel that a group shares.
 * @name: The channel's name.
 * @group: The group that the publisher gives. NULL: this user alone.
 * @flags: As for neat_subscriber_open().
 * @subscriber: As for neat_subscriber_open().
 *
 * Return: As neat_subscriber_open(), or an error of neat_publisher_open_group() about @group.
 */
int neat_subscriber_open_group(const char *name, const char *group, uint32_t flags,
			       struct neat_subscriber **subscriber);

/**
 * neat_subscriber_recv() - Take the next message.
 * @subscriber: The subscriber.
 * @timeout_ns: How long to wait for one.
 * @message: Filled in. Its buffer is read-only, and the caller's to release.
 *
 * Return: 0, or
 * -EINVAL if the size in @message is wrong,
 * -ETIMEDOUT if no message came,
 * -EINTR if a signal ended the wait,
 * -EMSGSIZE if the meta needs more room; the message stays in the queue,
 * -ENODATA, with NEAT_SUBSCRIBER_ENDS, once for a publisher that closed a whole stream,
 * -ECONNRESET, likewise, for one that died or whose stream was not complete.
 * After any other error, such as -EPROTO for a damaged queue or -EMFILE, the
 * messages that waited are lost, and the next call starts afresh.
 */
int neat_subscriber_recv(struct neat_subscriber *subscriber, int64_t timeout_ns,
			 struct neat_message *message);

/**
 * neat_subscriber_get_fd() - Get an fd for poll() or an event loop.
 * @subscriber: The subscriber, which owns the fd.
 *
 * The fd is readable while a message or an end waits, and rarely when none does.
 * So receive with a timeout of 0.
 *
 * Return: The fd, or a negative errno such as -EMFILE.
 */
int neat_subscriber_get_fd(struct neat_subscriber *subscriber);

/**
 * neat_subscriber_is_connected() - Check for a publisher.
 * @subscriber: The subscriber.
 *
 * Return: Whether the channel has a publisher now.
 */
bool neat_subscriber_is_connected(struct neat_subscriber *subscriber);

/**
 * neat_subscriber_get_dropped() - Count the messages that later ones replaced.
 * @subscriber: The subscriber.
 *
 * Return: The count, up to the last message that was received.
 */
uint64_t neat_subscriber_get_dropped(struct neat_subscriber *subscriber);

/**
 * neat_subscriber_close() - Leave the channel, and drop the messages that wait.
 * @subscriber: The subscriber, or NULL.
 *
 * Buffers that were received stay valid.
 */
void neat_subscriber_close(struct neat_subscriber *subscriber);

/**
 * neat_buffer_send() - Pass a hold on a buffer over a socket of your own, without waiting.
 * @buffer: The buffer. The reference stays the caller's.
 * @socket: A Unix socket that keeps message boundaries, such as SOCK_SEQPACKET.
 *
 * The buffer is held while the message is in the socket, even if the sender
 * dies. The receiver may write to it if the sender may.
 *
 * Return: 0, or an error of sendmsg(), such as -EAGAIN if the socket is full.
 */
int neat_buffer_send(struct neat_buffer *buffer, int socket);

/**
 * neat_buffer_recv() - Take a hold that neat_buffer_send() passed, without waiting.
 * @socket: The other end of the socket.
 * @buffer: Set to the buffer, which is the caller's to release.
 *
 * Return: 0, or
 * -EAGAIN if no message waits,
 * -EPIPE if none does and the sender has closed the socket,
 * -EMFILE if the process has no fd left,
 * -EPROTO if the message is not from neat_buffer_send().
 */
int neat_buffer_recv(int socket, struct neat_buffer **buffer);

#ifdef __cplusplus
}
#endif

#endif
