// SPDX-License-Identifier: Apache-2.0
/* A buffer that came through a channel, and how its release reaches the publisher. */
#include <stdlib.h>

#include "subscriber.h"

static void received_free(struct received_loan *received)
{
	close_fd(&received->owner_socket);
	packet_close(&received->strong_token);
	connection_put(received->connection);
	free(received);
}

bool received_take(struct neat_buffer *buffer)
{
	struct received_loan *received = received_of(buffer);
	bool cached = received->persistent;

	segment_lock(buffer->segment);
	received->taken++;
	received->cached = cached;
	buffer->refs += cached;
	segment_unlock(buffer->segment);
	return cached;
}

void received_uncache(struct neat_buffer *buffer)
{
	segment_lock(buffer->segment);
	received_of(buffer)->cached = false;
	buffer_put_unlock(buffer);
}

static void note_put(struct neat_buffer *buffer)
{
	struct received_loan *received = received_of(buffer);

	if (buffer->refs > received->cached || !received->taken)
		return;
	received->returned += received->taken;
	received->taken = 0;
	buffer->address_given = false;
	/* In a forked child the socket is closed, since the loan is the parent's. */
	if (received->connection->socket >= 0)
		atomic_store_explicit(&received->connection->ring->returned[received->loan],
				      received->returned, memory_order_release);
}

bool received_is_intact(struct neat_buffer *buffer)
{
	struct received_loan *received = received_of(buffer);
	bool intact;

	segment_lock(buffer->segment);
	intact = received->connection->ring->returned[received->loan] == received->returned;
	segment_unlock(buffer->segment);
	return intact;
}

int received_get_owner_socket(const struct received_loan *received)
{
	return received->persistent && !received->relayed ? received->connection->socket : -1;
}

int received_hold_strongly(struct neat_buffer *buffer)
{
	struct received_loan *received = received_of(buffer);
	int err = 0;

	segment_lock(buffer->segment);
	if (received->owner_socket >= 0)
		err = token_make(buffer, false, true, &received->strong_token);
	if (!err)
		close_fd(&received->owner_socket);
	segment_unlock(buffer->segment);
	return err;
}

static bool needs_hold_at_fork(const struct neat_buffer *buffer)
{
	const struct received_loan *received = received_of(buffer);

	return received->relayed && received->taken;
}

static void after_fork_in_child(struct neat_buffer *buffer)
{
	struct received_loan *received = received_of(buffer);

	buffer->refs -= received->cached;
	received->cached = false;
	connection_close_fds(received->connection);
	close_fd(&received->owner_socket);
	packet_close(&received->strong_token);
}

static bool is_stale(const struct neat_buffer *buffer)
{
	const struct received_loan *received = received_of(buffer);
	const struct ring *ring = received->connection->ring;

	return ring->abandoned || ring->returned[received->loan] != received->returned;
}

static void free_origin(struct neat_buffer *buffer)
{
	received_free(received_of(buffer));
}

static const struct origin_ops origin_ops = {
	.put = note_put,
	.free = free_origin,
	.needs_hold_at_fork = needs_hold_at_fork,
	.after_fork_in_child = after_fork_in_child,
	.is_stale = is_stale,
};

int received_new(struct connection *connection, struct packet *lend, struct neat_buffer **buffer)
{
	struct received_loan *received = malloc(sizeof(*received));
	int err;

	if (!received)
		return fail_no_memory();
	*received = (struct received_loan){
		.origin.ops = &origin_ops,
		.connection = connection_get(connection),
		.loan = lend->loan,
		.returned = lend->count,
		.persistent = lend->weak,
		.cached = true,
		.relayed = lend->fds[FD_OWNER_SOCKET] >= 0,
		.owner_socket = lend->fds[FD_OWNER_SOCKET],
		.strong_token = PACKET(PACKET_BUFFER),
	};
	lend->fds[FD_OWNER_SOCKET] = -1;
	lend->read_only = true;
	err = token_redeem(lend, &received->origin, buffer);
	if (err)
		received_free(received);
	return err;
}
