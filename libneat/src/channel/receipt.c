// SPDX-License-Identifier: Apache-2.0
#include <stdlib.h>

#include "subscriber.h"

int receipt_new(struct connection *connection, struct packet *lend, struct neat_buffer **buffer)
{
	struct receipt *receipt = malloc(sizeof(*receipt));
	int err;

	if (!receipt)
		return fail_no_memory();
	*receipt = (struct receipt){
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
	err = ticket_redeem(lend, receipt, buffer);
	if (err)
		receipt_free(receipt);
	return err;
}

void receipt_free(struct receipt *receipt)
{
	close_fd(&receipt->lifeline);
	packet_close(&receipt->pin);
	connection_put(receipt->connection);
	free(receipt);
}

bool receipt_take(struct neat_buffer *buffer)
{
	struct receipt *receipt = buffer->receipt;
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
	buffer->receipt->filed = false;
	buffer_put_unlock(buffer);
}

void receipt_note_put(struct neat_buffer *buffer)
{
	struct receipt *receipt = buffer->receipt;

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
	struct receipt *receipt = buffer->receipt;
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
	struct receipt *receipt = buffer->receipt;
	int err = 0;

	segment_lock(buffer->segment);
	if (receipt->lifeline >= 0)
		err = ticket_make(buffer, false, true, &receipt->pin);
	if (!err)
		close_fd(&receipt->lifeline);
	segment_unlock(buffer->segment);
	return err;
}

bool receipt_needs_hold_at_fork(const struct receipt *receipt)
{
	return receipt->second_hand && receipt->taken;
}

void receipt_inherit(struct neat_buffer *buffer)
{
	struct receipt *receipt = buffer->receipt;

	buffer->refs -= receipt->filed;
	receipt->filed = false;
	connection_close_fds(receipt->connection);
	close_fd(&receipt->lifeline);
	packet_close(&receipt->pin);
}

bool receipt_was_returned(const struct receipt *receipt)
{
	const struct ring *ring = receipt->connection->ring;

	return ring->abandoned || ring->returned[receipt->loan] != receipt->returned;
}
