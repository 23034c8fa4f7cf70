// SPDX-License-Identifier: Apache-2.0
#include "subscriber.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define DOORBELL_MS 2000 /* a publisher that has been stopped answers later */
#define SPINS 4096	 /* between two readings of the clock */

/* Ask the publisher, if any, to connect, and wait for its hang-up. Drops the lock. */
static void ring_doorbell(struct neat_subscriber *subscriber)
{
	struct endpoint *endpoint = &subscriber->endpoint;
	struct pollfd doorbell = { .fd = rendezvous_connect(endpoint, ROLE_PUBLISHER) };

	endpoint_unlock(endpoint);
	while (doorbell.fd >= 0 && poll(&doorbell, 1, DOORBELL_MS) < 0 && errno == EINTR)
		;
	close_fd(&doorbell.fd);
}

int neat_subscriber_open(const char *name, uint32_t flags, struct neat_subscriber **out)
{
	return neat_subscriber_open_group(name, NULL, flags, out);
}

int neat_subscriber_open_group(const char *name, const char *group, uint32_t flags,
			       struct neat_subscriber **out)
{
	struct neat_subscriber *subscriber;
	int err;

	if (flags & ~(NEAT_SUBSCRIBER_LATEST | NEAT_SUBSCRIBER_POLL | NEAT_SUBSCRIBER_ENDS))
		return fail(EOPNOTSUPP, "subscriber flags %#x are unknown to libneat " NEAT_VERSION,
			    flags);
	subscriber = calloc(1, sizeof(*subscriber));
	if (!subscriber)
		return fail_no_memory();
	TAILQ_INIT(&subscriber->senders);
	subscriber->flags = flags;
	subscriber->ready = subscriber->error_signal = -1;
	err = endpoint_open(&subscriber->endpoint, &subscriber_ops, name, group,
			    flags & NEAT_SUBSCRIBER_LATEST ? ROLE_LATEST : ROLE_ALL);
	if (err)
		return err;
	endpoint_lock(&subscriber->endpoint);
	ring_doorbell(subscriber);
	*out = subscriber;
	return 0;
}

void neat_subscriber_close(struct neat_subscriber *subscriber)
{
	if (!subscriber || subscriber->endpoint.inherited)
		return;
	endpoint_lock(&subscriber->endpoint);
	rendezvous_leave(&subscriber->endpoint);
	while (!TAILQ_EMPTY(&subscriber->senders))
		sender_remove(subscriber, TAILQ_FIRST(&subscriber->senders));
	close_fd(&subscriber->ready);
	close_fd(&subscriber->error_signal);
	endpoint_close_unlock(&subscriber->endpoint);
}

static inline void prefetch_for_write(const void *address)
{
#ifdef __x86_64__
	/* For generic x86-64, compilers turn the builtin into a prefetch for reading. */
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

/*
 * Copy the message out first and claim it afterwards: if the claim fails, the
 * publisher had retracted it, and the copy may be torn. -EAGAIN: there is none.
 */
static int claim(struct sender *sender, struct neat_message *message, struct slot_header *header)
{
	struct connection *connection = sender->connection;
	struct ring *ring = connection->ring;

	for (;;) {
		uint64_t tail = atomic_load(&ring->tail);
		struct ring_slot *slot = slot_at(connection, tail);
		uint64_t stamp = atomic_load(&slot->stamp);

		if (stamp == tail + 1 - connection->slots)
			return -EAGAIN;
		*header = *(volatile struct slot_header *)&slot->header;
		if (stamp != tail + 1 || header->meta_bytes > NEAT_META_MAX ||
		    header->loan >= NEAT_LOANS_MAX) {
			if (atomic_load(&ring->tail) == tail)
				return fail(EPROTO, "its queue is damaged");
			continue;
		}
		/* The publisher's pool has just read this line, and the release will write it. */
		prefetch_for_write(&ring->returned[header->loan]);
		if (message->meta && header->meta_bytes > message->meta_bytes)
			return fail(EMSGSIZE,
				    "the next message has %u bytes of meta, but room for %u",
				    header->meta_bytes, message->meta_bytes);
		if (message->meta && header->meta_bytes)
			memcpy(message->meta, slot->meta, header->meta_bytes);
		if (message->view && header->has_view)
			memcpy(message->view, &slot->view, sizeof(slot->view));
		if (atomic_compare_exchange_strong(&ring->tail, &tail, tail + 1)) {
			sender->tail++;
			wake_if_wanted(&ring->want_room);
			return 0;
		}
	}
}

static bool has_loan(const struct sender *sender, const struct slot_header *header)
{
	return sender->loans[header->loan].buffer &&
	       sender->loans[header->loan].serial == header->serial;
}

static int take(struct neat_subscriber *subscriber, struct sender *sender,
		struct neat_message *message)
{
	struct neat_buffer *buffer;
	struct slot_header header;
	struct access range;
	int err = claim(sender, message, &header);

	/* A token is sent before its message, so at worst it is in the socket. */
	if (!err && !has_loan(sender, &header) && (err = sender_read_packets(subscriber, sender)))
		err = err == -EPIPE ? 0 : err;
	if (err)
		return err;
	if (!has_loan(sender, &header))
		return fail(EPROTO, "a message names a buffer that was never sent");
	buffer = sender->loans[header.loan].buffer;
	if (message->view && !header.has_view)
		message->view->size = 0;
	else if (message->view && view_check(message->view, buffer->hold.nbytes, &range))
		return fail(EPROTO, "a message is damaged: %s", neat_last_error());

	if (!received_take(buffer))
		sender->loans[header.loan].buffer = NULL;
	subscriber->dropped += header.sequence - sender->sequence;
	sender->sequence = header.sequence + 1;
	message->buffer = buffer;
	message->meta_bytes = message->meta ? header.meta_bytes : 0;
	message->timestamp_ns = header.timestamp_ns;
	message->sequence = header.sequence;
	return 0;
}

static int report_end(struct neat_subscriber *subscriber, struct sender *sender)
{
	uint32_t ending = sender->connection->ring->ending;
	const char *name = subscriber->endpoint.name;
	unsigned long long count = sender->sequence;

	sender_remove(subscriber, sender);
	if (ending == ENDING_COMPLETE)
		return fail(ENODATA, "the publisher of channel '%s' has ended its stream", name);
	return fail(
		ECONNRESET,
		"the publisher of channel '%s' %s before the end of its stream, at message %llu",
		name, ending == ENDING_INCOMPLETE ? "left" : "died", count);
}

static int try_recv(struct neat_subscriber *subscriber, struct neat_message *message)
{
	struct sender *sender, *next;
	int err = -EAGAIN;

	senders_drop_replaced(subscriber);
	for (sender = TAILQ_FIRST(&subscriber->senders); sender && err == -EAGAIN; sender = next) {
		next = TAILQ_NEXT(sender, sibling);
		if (sender->connection->ring) {
			err = take(subscriber, sender, message);
			if (err && err != -EAGAIN && err != -EMSGSIZE)
				sender_fail(subscriber, sender, err);
			else if (sender_is_spent(subscriber, sender))
				sender_remove(subscriber, sender);
			else if (err == -EAGAIN && sender->ended)
				err = report_end(subscriber, sender);
		}
	}
	return err;
}

static struct connection *live_connection(struct neat_subscriber *subscriber)
{
	struct sender *sender = TAILQ_LAST(&subscriber->senders, senders);

	return sender && !sender->ended && sender->connection->ring ? sender->connection : NULL;
}

static inline void relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

/* Wait, without the lock, until there may be a message or another publisher. */
static int wait_for_change(struct neat_subscriber *subscriber, int64_t left)
{
	struct connection *connection = live_connection(subscriber);
	uint32_t changes = subscriber->changes, wanted = 0;
	bool spin = subscriber->flags & NEAT_SUBSCRIBER_POLL;
	_Atomic uint64_t *stamp;
	uint64_t tail, empty;
	int err = 0;

	if (!connection) {
		endpoint_unlock(&subscriber->endpoint);
		err = futex_wait(&subscriber->changes, changes, left);
		endpoint_lock(&subscriber->endpoint);
		return err;
	}
	tail = connection_get(connection)->ring->tail;
	stamp = &slot_at(connection, tail)->stamp;
	empty = tail + 1 - connection->slots;
	if (!spin)
		wanted = atomic_fetch_or(&connection->ring->want_message, WANT_WAKE) | WANT_WAKE;
	endpoint_unlock(&subscriber->endpoint);

	for (int i = 0; spin && i < SPINS && *stamp == empty; i++)
		relax();
	loans_prefetch();
	if (!spin && *stamp == empty)
		err = futex_wait(&connection->ring->want_message, wanted, left);
	endpoint_lock(&subscriber->endpoint);
	connection_put(connection);
	return err;
}

/* Drops the lock. */
static int report_error(struct neat_subscriber *subscriber)
{
	int err = fail(-subscriber->error, "channel '%s' lost the messages that were waiting: %s",
		       subscriber->endpoint.name, subscriber->error_text);
	eventfd_t count;

	subscriber->error = 0;
	if (subscriber->error_signal >= 0)
		eventfd_read(subscriber->error_signal, &count);
	ring_doorbell(subscriber);
	return err;
}

int neat_subscriber_recv(struct neat_subscriber *subscriber, int64_t timeout_ns,
			 struct neat_message *message)
{
	int err = message_check_size(message) ?: endpoint_enter(&subscriber->endpoint);
	int64_t start = 0, waits = 0, left;

	if (err)
		return err;
	do {
		/* A publisher that has just started may not have been accepted yet. */
		if (!live_connection(subscriber))
			senders_poll(subscriber);
		err = subscriber->error ?: try_recv(subscriber, message);
		if (err != -EAGAIN)
			break;
		left = time_left(timeout_ns, &start);
		/* Not before the first wait, which is on the frame path. */
		if (waits++ || left <= 0)
			senders_check(subscriber);
		err = subscriber->error
			      ?: left > 0 ? wait_for_change(subscriber, left)
					  : -ETIMEDOUT;
	} while (!err);

	if (err && subscriber->error)
		return report_error(subscriber);
	if (err == -ETIMEDOUT)
		fail(ETIMEDOUT, "no message came on channel '%s' in time: %s",
		     subscriber->endpoint.name,
		     live_connection(subscriber) ? "its publisher sent none"
						 : "it has no publisher");
	senders_signal(subscriber);
	endpoint_unlock(&subscriber->endpoint);
	return err;
}

static int make_ready(struct neat_subscriber *subscriber)
{
	struct sender *sender;

	subscriber->error_signal = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	subscriber->ready = subscriber->error_signal < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
	if (subscriber->ready < 0 ||
	    epoll_ctl(subscriber->ready, EPOLL_CTL_ADD, subscriber->error_signal,
		      &(struct epoll_event){ .events = EPOLLIN })) {
		int err = fail(errno, "can't make an fd for channel '%s': %m",
			       subscriber->endpoint.name);

		close_fd(&subscriber->ready);
		close_fd(&subscriber->error_signal);
		return err;
	}
	TAILQ_FOREACH (sender, &subscriber->senders, sibling)
		sender_watch(subscriber, sender);
	senders_poll(subscriber);
	return subscriber->ready;
}

int neat_subscriber_get_fd(struct neat_subscriber *subscriber)
{
	int fd = endpoint_enter(&subscriber->endpoint);

	if (fd)
		return fd;
	fd = subscriber->ready < 0 ? make_ready(subscriber) : subscriber->ready;
	endpoint_unlock(&subscriber->endpoint);
	return fd;
}

bool neat_subscriber_is_connected(struct neat_subscriber *subscriber)
{
	bool connected;

	if (endpoint_enter(&subscriber->endpoint))
		return false;
	senders_poll(subscriber);
	connected = live_connection(subscriber);
	endpoint_unlock(&subscriber->endpoint);
	return connected;
}

uint64_t neat_subscriber_get_dropped(struct neat_subscriber *subscriber)
{
	uint64_t dropped;

	endpoint_lock(&subscriber->endpoint);
	dropped = subscriber->dropped;
	endpoint_unlock(&subscriber->endpoint);
	return dropped;
}
