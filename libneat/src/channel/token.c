// SPDX-License-Identifier: Apache-2.0
/* Tokens: holds on buffers, as fds that can cross a socket. */
#include "endpoint.h"

/* Under the segment's lock. */
int token_make(struct neat_buffer *buffer, bool weak, bool read_only, struct packet *packet)
{
	struct neat_segment *segment = buffer->segment;
	struct token token = {
		.id = buffer->hold.id,
		.fd = -1,
		.memory_fd = -1,
		.weak = weak,
		.read_only = read_only || buffer->hold.read_only,
	};
	int err =
		buffer_take(buffer) ?: segment->backend->lend(segment->link, &buffer->hold, &token);

	packet->number = token.id;
	packet->weak = token.weak;
	packet->read_only = token.read_only;
	packet->fds[FD_TOKEN] = token.fd;
	packet->fds[FD_MEMORY] = token.memory_fd;
	return err;
}

/* -EAGAIN: this segment can't take the token. */
static int redeem_into(struct neat_segment *segment, const struct token *token,
		       struct origin *origin, struct neat_buffer **buffer)
{
	struct neat_buffer *held;
	struct hold hold;
	int err;

	if (!segment->refs || !segment->backend->accepts ||
	    !segment->backend->accepts(segment->link, token))
		return -EAGAIN;
	held = buffer_find(segment, token->id);
	/* An origin reports the buffer's last release, so that buffer can't be shared. */
	if (held && (origin || held->origin || held->state != HOLD_TAKEN))
		return -EAGAIN;
	err = segment->backend->redeem(token, &segment->link, &hold);
	if (err || !held)
		return err ?: buffer_adopt(segment, &hold, buffer);
	held->refs++;
	*buffer = held;
	return 0;
}

int token_redeem(const struct packet *packet, struct origin *origin, struct neat_buffer **buffer)
{
	const struct token token = {
		.id = packet->number,
		.fd = packet->fds[FD_TOKEN],
		.memory_fd = packet->fds[FD_MEMORY],
		.weak = packet->weak,
		.read_only = packet->read_only,
	};
	struct neat_segment *segment = NULL;
	const struct backend *backend;
	struct link *link = NULL;
	struct hold hold;
	int err = registry_lock_backend(&backend);

	if (err)
		return err;
	for (err = -EAGAIN; err == -EAGAIN && (segment = registry_next(segment));) {
		segment_lock(segment);
		err = redeem_into(segment, &token, origin, buffer);
		if (!err)
			(*buffer)->origin = origin;
		segment_unlock(segment);
	}
	if (err == -EAGAIN)
		err = backend->redeem(&token, &link, &hold)
			      ?: segment_adopt(backend, link, &segment);
	if (err || !link) {
		registry_unlock();
		return err;
	}

	/* Locked before the next token can find it. */
	segment_lock(segment);
	registry_unlock();
	err = buffer_adopt(segment, &hold, buffer);
	if (!err)
		(*buffer)->origin = origin;
	segment_put_unlock(segment);
	return err;
}

int neat_buffer_send(struct neat_buffer *buffer, int socket)
{
	struct packet packet = PACKET(PACKET_BUFFER);
	int err;

	/* Under the lock, no fork() copies the token. */
	segment_lock(buffer->segment);
	err = token_make(buffer, false, false, &packet) ?: packet_send(socket, &packet);
	packet_close(&packet);
	segment_unlock(buffer->segment);
	return err;
}

static int recv_locked(int socket, struct neat_buffer **buffer)
{
	struct packet packet;
	int err = packet_recv(socket, &packet);

	if (err == -EAGAIN || err == -EPIPE)
		return fail(-err, "no buffer waits in fd %d", socket);
	if (err)
		return err;
	if (packet.kind == PACKET_BUFFER && !packet.weak)
		err = token_redeem(&packet, NULL, buffer);
	else
		err = fail(EPROTO, "what came from fd %d is not from neat_buffer_send()", socket);
	packet_close(&packet);
	return err;
}

int neat_buffer_recv(int socket, struct neat_buffer **buffer)
{
	int err;

	/* A child with a copy of the token would hold the buffer without knowing. */
	forks_lock();
	err = recv_locked(socket, buffer);
	forks_unlock();
	return err;
}
