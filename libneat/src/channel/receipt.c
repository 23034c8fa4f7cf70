// SPDX-License-Identifier: Apache-2.0
#include <stdlib.h>

#include "subscriber.h"

static void receipt_free(struct receipt *receipt)
{
	close_fd(&receipt->lifeline);
	packet_close(&receipt->pin);
	connection_put(receipt->connection);
	free(receipt);
}

bool receipt_take(struct neat_buffer *buffer)
{
	struct receipt *receipt = receipt_of(buffer);
	bool filed = receipt->stands;

	segment_lock(buffer->segment);
	receipt->taken++;
	receipt->filed = filed;
	buffer->refs += filed;
	segment_unlock(buffer->segment);
	return filed;
}

void receipt_unfile(struct neat_buffer *buffer)
{
	segment_lock(buffer->segment);
	receipt_of(buffer)->filed = false;
	buffer_put_unlock(buffer);
}

static void note_put(struct neat_buffer *buffer)
{
	struct receipt *receipt = receipt_of(buffer);

	if (buffer->refs > receipt->filed || !receipt->taken)
		return;
	receipt->returned += receipt->taken;
	receipt->taken = 0;
	buffer->address_given = false;
	/* In a forked child it is closed: the loan is the parent's. */
	if (receipt->connection->socket >= 0)
		atomic_store_explicit(&receipt->connection->ring->returned[receipt->loan],
				      receipt->returned, memory_order_release);
}

bool receipt_is_intact(struct neat_buffer *buffer)
{
	struct receipt *receipt = receipt_of(buffer);
	bool intact;

	segment_lock(buffer->segment);
	intact = receipt->connection->ring->returned[receipt->loan] == receipt->returned;
	segment_unlock(buffer->segment);
	return intact;
}

int receipt_get_lifeline(const struct receipt *receipt)
{
	return receipt->stands && !receipt->second_hand ? receipt->connection->socket : -1;
}

int receipt_pin(struct neat_buffer *buffer)
{
	struct receipt *receipt = receipt_of(buffer);
	int err = 0;

	segment_lock(buffer->segment);
	if (receipt->lifeline >= 0)
		err = ticket_make(buffer, false, true, &receipt->pin);
	if (!err)
		close_fd(&receipt->lifeline);
	segment_unlock(buffer->segment);
	return err;
}

static bool needs_hold_at_fork(const struct neat_buffer *buffer)
{
	const struct receipt *receipt = receipt_of(buffer);

	return receipt->second_hand && receipt->taken;
}

static void after_fork_in_child(struct neat_buffer *buffer)
{
	struct receipt *receipt = receipt_of(buffer);

	buffer->refs -= receipt->filed;
	receipt->filed = false;
	connection_close_fds(receipt->connection);
	close_fd(&receipt->lifeline);
	packet_close(&receipt->pin);
}

static bool is_stale(const struct neat_buffer *buffer)
{
	const struct receipt *receipt = receipt_of(buffer);
	const struct ring *ring = receipt->connection->ring;

	return ring->abandoned || ring->returned[receipt->loan] != receipt->returned;
}

static void free_origin(struct neat_buffer *buffer)
{
	receipt_free(receipt_of(buffer));
}

static const struct origin_ops origin_ops = {
	.put = note_put,
	.free = free_origin,
	.needs_hold_at_fork = needs_hold_at_fork,
	.after_fork_in_child = after_fork_in_child,
	.is_stale = is_stale,
};

int receipt_new(struct connection *connection, struct packet *lend, struct neat_buffer **buffer)
{
	struct receipt *receipt = malloc(sizeof(*receipt));
	int err;

	if (!receipt)
		return fail_no_memory();
	*receipt = (struct receipt){
		.origin.ops = &origin_ops,
		.connection = connection_get(connection),
		.loan = lend->loan,
		.returned = lend->count,
		.stands = lend->weak,
		.filed = true,
		.second_hand = lend->fds[FD_LIFELINE] >= 0,
		.lifeline = lend->fds[FD_LIFELINE],
		.pin = PACKET(PACKET_BUFFER),
	};
	lend->fds[FD_LIFELINE] = -1;
	lend->read_only = true;
	err = ticket_redeem(lend, &receipt->origin, buffer);
	if (err)
		receipt_free(receipt);
	return err;
}
