// SPDX-License-Identifier: Apache-2.0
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

/* The count that a pool last read for this thread. Only ever prefetched, so it may dangle. */
static _Thread_local const void *last_asked;

int loans_get_holder(const struct neat_buffer *buffer)
{
	struct loan *loan = LIST_FIRST(&buffer->loans);

	if (loan && !loan->peer->dead)
		last_asked = &loan->peer->connection->ring->returned[loan->number];
	LIST_FOREACH (loan, &buffer->loans, sibling)
		if (is_out(loan))
			return loan->peer->pid;
	return -1;
}

uint32_t loans_count_out(const struct peer *peer)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < peer->loan_count; i++)
		count += peer->loans[i] && is_out(peer->loans[i]);
	return count;
}

void loans_prefetch(void)
{
	if (last_asked)
		__builtin_prefetch(last_asked);
}

static void unlink_loan(struct loan *loan)
{
	if (loan->stands)
		LIST_REMOVE(loan, sibling);
	loan->stands = false;
}

void loans_revoke(struct neat_buffer *buffer)
{
	for (struct loan *loan; (loan = LIST_FIRST(&buffer->loans));) {
		unlink_loan(loan);
		endpoint_ring_bell(&loan->peer->publisher->endpoint);
	}
}

void loans_reap(struct neat_buffer *buffer)
{
	struct loan *loan;

	LIST_FOREACH (loan, &buffer->loans, sibling) {
		if (!is_out(loan))
			continue;
		if (!connection_is_dead(loan->peer->connection))
			return;
		loan->peer->connection->ring->abandoned = true;
		loan->peer->dead = true;
	}
	/* A backend that counts a DMA-BUF's fds to find its holders counts the subscribers' too. */
	if (!LIST_EMPTY(&buffer->loans) && buffer_status(buffer) & STATUS_SHARED)
		loans_revoke(buffer);
}

/* False: the subscriber can't be told yet. The loan has no guard. */
static bool end(struct loan *loan)
{
	struct packet forget = PACKET(PACKET_FORGET, .loan = loan->number);
	struct peer *peer = loan->peer;
	/* With the one message of any other loan, the buffer went to the application. */
	bool kept = loan->segment || loan->sent == loan->start;

	if (kept && !peer->left && packet_send(peer->connection->socket, &forget) == -EAGAIN)
		return false;
	if (loan->segment) {
		segment_lock(loan->segment);
		unlink_loan(loan);
		segment_put_unlock(loan->segment);
	}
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
		bool ends = loan && (!loan->stands || peer->left);

		if (!ends && !(loan && loan->guard))
			continue;
		if (is_out(loan) || releases->count == room) {
			more = true;
			continue;
		}
		if (loan->guard)
			releases->buffers[releases->count++] = loan->guard;
		loan->guard = NULL;
		more |= ends && !end(loan);
	}
	return more;
}

static int vacant_number(struct peer *peer)
{
	for (uint32_t i = 0; i < NEAT_LOANS_MAX; i++)
		if (!peer->loans[i])
			return i;
	for (uint32_t i = 0; i < NEAT_LOANS_MAX; i++)
		if (!is_out(peer->loans[i]) && !peer->loans[i]->guard)
			return end(peer->loans[i]) ? (int)i : -EAGAIN;
	return -EAGAIN;
}

/*
 * A weak hold is safe only if nobody would recycle the buffer after this process
 * died. One that is sent just once gets none, so that its release frees it at once.
 */
static bool may_stand(const struct neat_buffer *buffer)
{
	if (buffer->receipt)
		return receipt_get_lifeline(buffer->receipt) >= 0;
	return buffer->own && (buffer->pool || buffer->sent || !*segment_name(buffer->segment));
}

/* Under the segment's lock too. */
static int offer(struct peer *peer, struct neat_buffer *buffer, struct loan *loan)
{
	bool stands = may_stand(buffer);
	struct packet lend = PACKET(PACKET_LEND, .count = loan->start, .loan = loan->number,
				    .serial = loan->serial);
	int err = ticket_make(buffer, stands, true, &lend);

	if (stands && buffer->receipt)
		lend.fds[FD_LIFELINE] = receipt_get_lifeline(buffer->receipt);
	err = err ?: packet_send(peer->connection->socket, &lend);
	lend.fds[FD_LIFELINE] = -1;
	packet_close(&lend);
	if (err || !stands)
		return err;
	loan->stands = true;
	loan->segment = buffer->segment;
	loan->segment->refs++;
	LIST_INSERT_HEAD(&buffer->loans, loan, sibling);
	return 0;
}

static int lend(struct peer *peer, struct neat_buffer *buffer)
{
	struct pollfd socket = { .fd = peer->connection->socket, .events = POLLOUT };
	int err, number = vacant_number(peer);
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
	peer->publisher->chores |= !loan->segment;
	return 0;
}

int loans_choose(struct neat_publisher *publisher, struct neat_buffer *buffer, struct peer **slow)
{
	struct peer *peer;
	struct loan *loan;
	bool guarded, known;
	int err;

	LIST_FOREACH (peer, &publisher->peers, sibling)
		peer->chosen = NULL;
	segment_lock(buffer->segment);
	err = buffer_take(buffer);
	LIST_FOREACH (loan, &buffer->loans, sibling)
		if (loan->peer->publisher == publisher && !loan->peer->left)
			loan->peer->chosen = loan;
	guarded = buffer->receipt || buffer->on_release || !*segment_name(buffer->segment);
	known = buffer->sent;
	segment_unlock(buffer->segment);

	LIST_FOREACH (peer, &publisher->peers, sibling) {
		if (!err && !peer->left && !peer->chosen)
			err = lend(peer, buffer);
		if (err == -EPIPE)
			peer_dismiss(peer);
		if (err == -EPIPE || (err == -EAGAIN && peer->latest))
			err = 0;
		if (err) {
			*slow = peer;
			return err;
		}
		if (guarded && peer->chosen && !peer->chosen->guard) {
			peer->chosen->guard = neat_buffer_ref(buffer);
			publisher->chores = true;
		}
	}
	if (!known) {
		segment_lock(buffer->segment);
		buffer->sent = true;
		segment_unlock(buffer->segment);
	}
	return err;
}
