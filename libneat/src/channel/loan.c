// SPDX-License-Identifier: Apache-2.0
/* The publisher's loans. See publisher.h. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>

#include "publisher.h"
#include "subscriber.h"

/* How long a subscriber's thread may take to read its socket before it counts as stopped. */
#define STALL_MS 250

static bool is_out(const struct loan *loan)
{
	return !loan->peer->dead &&
	       loan->sent != atomic_load(&loan->peer->connection->ring->returned[loan->number]);
}

/* The entry of ring->returned that this thread last read. Only prefetched, so it may dangle. */
static _Thread_local const void *last_read;

static int get_reader_pid(const struct reader *reader)
{
	const struct loan *loan = (const struct loan *)reader;

	if (!loan->peer->dead)
		last_read = &loan->peer->connection->ring->returned[loan->number];
	return is_out(loan) ? loan->peer->pid : -1;
}

static bool reap_reader(struct reader *reader)
{
	struct peer *peer = ((struct loan *)reader)->peer;

	if (!connection_is_dead(peer->connection))
		return false;
	peer->connection->ring->abandoned = true;
	peer->dead = true;
	return true;
}

static void reader_detached(struct reader *reader)
{
	struct loan *loan = (struct loan *)reader;

	loan->attached = false;
	/* The thread polls for the end of any other loan. */
	if (loan->persistent)
		endpoint_wake(&loan->peer->publisher->endpoint);
}

static const struct reader_ops reader_ops = {
	.get_pid = get_reader_pid,
	.reap = reap_reader,
	.detached = reader_detached,
};

uint32_t loans_count_out(const struct peer *peer)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < peer->loan_count; i++)
		count += peer->loans[i] && is_out(peer->loans[i]);
	return count;
}

void loans_prefetch(void)
{
	if (last_read)
		__builtin_prefetch(last_read);
}

/* False: the subscriber's socket is full, so try later. The loan must have no reference. */
static bool end(struct loan *loan)
{
	struct packet forget = PACKET(PACKET_FORGET, .loan = loan->number);
	struct peer *peer = loan->peer;
	/* The subscriber forgets a one-message loan by itself, when it receives that message. */
	bool kept = loan->persistent || loan->sent == loan->start;

	if (kept && !peer->left && packet_send(peer->connection->socket, &forget) == -EAGAIN)
		return false;
	segment_lock(loan->segment);
	if (loan->attached)
		LIST_REMOVE(&loan->reader, sibling);
	segment_put_unlock(loan->segment);
	peer->loans[loan->number] = NULL;
	while (peer->loan_count && !peer->loans[peer->loan_count - 1])
		peer->loan_count--;
	free(loan);
	return true;
}

bool loans_collect(struct peer *peer, struct releases *releases)
{
	const uint32_t room = sizeof(releases->buffers) / sizeof(*releases->buffers);
	bool more = false;

	for (uint32_t i = 0; i < peer->loan_count; i++) {
		struct loan *loan = peer->loans[i];
		bool ends = loan && (!loan->persistent || !loan->attached || peer->left);

		if (!ends && !(loan && loan->reference))
			continue;
		if (is_out(loan) || releases->count == room) {
			more = true;
			continue;
		}
		if (loan->reference)
			releases->buffers[releases->count++] = loan->reference;
		loan->reference = NULL;
		more |= ends && !end(loan);
	}
	return more;
}

static int free_number(struct peer *peer)
{
	for (uint32_t i = 0; i < NEAT_LOANS_MAX; i++)
		if (!peer->loans[i])
			return i;
	for (uint32_t i = 0; i < NEAT_LOANS_MAX; i++)
		if (!is_out(peer->loans[i]) && !peer->loans[i]->reference)
			return end(peer->loans[i]) ? (int)i : -EAGAIN;
	return -EAGAIN;
}

/*
 * A weak hold is safe only if no other process would reuse the buffer after this one
 * died. A buffer that is sent just once gets none, so that its release frees it at once.
 */
static bool may_persist(const struct neat_buffer *buffer)
{
	if (buffer->origin)
		return received_get_owner_socket(received_of(buffer)) >= 0;
	return buffer->own && (buffer->pool || buffer->sent || !*segment_name(buffer->segment));
}

/* Under the segment's lock too. */
static int offer(struct peer *peer, struct neat_buffer *buffer, struct loan *loan)
{
	bool persistent = may_persist(buffer);
	struct packet lend = PACKET(PACKET_LEND, .count = loan->start, .loan = loan->number,
				    .serial = loan->serial);
	int err = token_make(buffer, persistent, true, &lend);

	if (persistent && buffer->origin)
		lend.fds[FD_OWNER_SOCKET] = received_get_owner_socket(received_of(buffer));
	err = err ?: packet_send(peer->connection->socket, &lend);
	lend.fds[FD_OWNER_SOCKET] = -1;
	packet_close(&lend);
	if (err)
		return err;
	loan->persistent = persistent;
	loan->attached = true;
	loan->segment = buffer->segment;
	loan->segment->refs++;
	loan->reader.ops = &reader_ops;
	LIST_INSERT_HEAD(&buffer->readers, &loan->reader, sibling);
	return 0;
}

static int lend(struct peer *peer, struct neat_buffer *buffer)
{
	struct pollfd socket = { .fd = peer->connection->socket, .events = POLLOUT };
	int err, number = free_number(peer);
	struct loan *loan;

	if (number < 0)
		return number;
	peer->stalled = !poll(&socket, 1, peer->latest && !peer->stalled ? STALL_MS : 0);
	loan = calloc(1, sizeof(*loan));
	if (!loan)
		return fail_no_memory();
	loan->peer = peer;
	loan->number = number;
	loan->serial = ++peer->serial;
	loan->sent = loan->start = peer->connection->ring->returned[number];

	segment_lock(buffer->segment);
	err = offer(peer, buffer, loan);
	segment_unlock(buffer->segment);
	if (err) {
		free(loan);
		return err;
	}
	peer->chosen = peer->loans[number] = loan;
	if (peer->loan_count <= loan->number)
		peer->loan_count = loan->number + 1;
	peer->publisher->cleanup_due |= !loan->persistent;
	return 0;
}

/* Choose the persistent loans that the buffer has. Under the segment's lock too. */
static int reuse_loans(struct neat_publisher *publisher, struct neat_buffer *buffer,
		       const struct access *range)
{
	bool overwritten = readers_may_have_lost(buffer, range);
	struct reader *reader;

	LIST_FOREACH (reader, &buffer->readers, sibling) {
		struct loan *loan = (struct loan *)reader;

		if (loan->peer->publisher != publisher || loan->peer->left)
			continue;
		if (overwritten && is_out(loan))
			return fail(
				EBUSY,
				"pid %d has yet to release buffer %" PRIu64
				", which has stayed mapped for writing since it was last sent, so "
				"that frame may have changed. Take a buffer from a pool for each "
				"frame, or close the mapping and delete its arrays before a send",
				loan->peer->pid, buffer->hold.id);
		if (loan->persistent)
			loan->peer->chosen = loan;
	}
	readers_add_range(buffer, range);
	return 0;
}

int loans_choose(struct neat_publisher *publisher, struct neat_buffer *buffer,
		 const struct access *range, struct peer **slow)
{
	struct peer *peer;
	bool needs_reference, known;
	int err;

	LIST_FOREACH (peer, &publisher->peers, sibling)
		peer->chosen = NULL;
	segment_lock(buffer->segment);
	err = buffer_take(buffer) ?: reuse_loans(publisher, buffer, range);
	needs_reference = buffer->origin || buffer->on_release || !*segment_name(buffer->segment);
	known = buffer->sent;
	segment_unlock(buffer->segment);

	LIST_FOREACH (peer, &publisher->peers, sibling) {
		if (!err && !peer->left && !peer->chosen)
			err = lend(peer, buffer);
		if (err == -EPIPE)
			peer_disconnect(peer);
		if (err == -EPIPE || (err == -EAGAIN && peer->latest))
			err = 0;
		if (err) {
			*slow = peer;
			return err;
		}
		if (needs_reference && peer->chosen && !peer->chosen->reference) {
			peer->chosen->reference = neat_buffer_ref(buffer);
			publisher->cleanup_due = true;
		}
	}
	if (!known) {
		segment_lock(buffer->segment);
		buffer->sent = true;
		segment_unlock(buffer->segment);
	}
	return err;
}
