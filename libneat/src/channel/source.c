// SPDX-License-Identifier: Apache-2.0
/* A subscriber's publishers, as they come and go. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "subscriber.h"

static struct neat_subscriber *subscriber_of(struct endpoint *endpoint)
{
	return (struct neat_subscriber *)endpoint;
}

/* Wake the threads in a recv, wherever they sleep. */
static void announce(struct neat_subscriber *subscriber)
{
	struct source *source;

	subscriber->changes++;
	futex_wake(&subscriber->changes);
	TAILQ_FOREACH (source, &subscriber->sources, sibling) {
		struct ring *ring = source->connection->ring;

		if (ring && atomic_fetch_and(&ring->want_message, ~WANT_WAKE) & WANT_WAKE)
			futex_wake(&ring->want_message);
	}
}

static void forget(struct source *source, uint32_t loan)
{
	if (source->loans[loan].buffer)
		receipt_unfile(source->loans[loan].buffer);
	source->loans[loan].buffer = NULL;
}

void source_remove(struct neat_subscriber *subscriber, struct source *source)
{
	struct connection *connection = source->connection;
	struct packet packet = PACKET(PACKET_BYE);

	announce(subscriber);
	TAILQ_REMOVE(&subscriber->sources, source, sibling);
	endpoint_unwatch(&subscriber->endpoint, connection->socket);
	if (subscriber->ready >= 0)
		epoll_ctl(subscriber->ready, EPOLL_CTL_DEL, connection->signal, NULL);
	/* The socket stays open for the buffers that the application has, so empty it. */
	packet_send(connection->socket, &packet);
	shutdown(connection->socket, SHUT_RD);
	while (recv(connection->socket, &packet, sizeof(packet), MSG_DONTWAIT) > 0)
		;
	for (uint32_t loan = 0; loan < NEAT_LOANS_MAX; loan++) {
		if (source->loans[loan].buffer &&
		    receipt_of(source->loans[loan].buffer)->second_hand)
			receipt_pin(source->loans[loan].buffer);
		forget(source, loan);
	}
	connection_put(connection);
	free(source);
}

void source_fail(struct neat_subscriber *subscriber, struct source *source, int err)
{
	subscriber->error = err;
	snprintf(subscriber->error_text, sizeof(subscriber->error_text), "%s", neat_last_error());
	source_remove(subscriber, source);
}

/* Keep only the buffers of the messages that still wait. */
static void end(struct source *source)
{
	struct connection *connection = source->connection;
	uint64_t tail = connection->ring ? connection->ring->tail : 0;
	bool waits[NEAT_LOANS_MAX] = { false };

	source->ended = true;
	for (uint64_t at = tail; at - tail < connection->slots; at++)
		if (slot_at(connection, at)->stamp == at + 1)
			waits[slot_at(connection, at)->envelope.loan % NEAT_LOANS_MAX] = true;
	for (uint32_t loan = 0; loan < NEAT_LOANS_MAX; loan++) {
		if (source->loans[loan].buffer)
			receipt_pin(source->loans[loan].buffer);
		if (!waits[loan])
			forget(source, loan);
	}
}

void source_watch(struct neat_subscriber *subscriber, struct source *source)
{
	if (subscriber->ready >= 0 && source->connection->ring)
		epoll_ctl(subscriber->ready, EPOLL_CTL_ADD, source->connection->signal,
			  &(struct epoll_event){ .events = EPOLLIN });
}

static int obey(struct neat_subscriber *subscriber, struct source *source, struct packet *packet)
{
	int err;

	if (packet->kind == PACKET_HELLO) {
		err = connection_accept(source->connection, packet);
		source->sequence = packet->number;
		source_watch(subscriber, source);
		announce(subscriber);
		return err;
	}
	if (!source->connection->ring || packet->loan >= NEAT_LOANS_MAX ||
	    (packet->kind != PACKET_LEND && packet->kind != PACKET_FORGET))
		return fail(EPROTO, "the publisher sent a packet that makes no sense");
	forget(source, packet->loan);
	source->loans[packet->loan].serial = packet->serial;
	if (packet->kind == PACKET_FORGET)
		return 0;
	return receipt_new(source->connection, packet, &source->loans[packet->loan].buffer);
}

int source_listen(struct neat_subscriber *subscriber, struct source *source)
{
	struct packet packet;
	int err = 0;

	while (!err && !source->ended) {
		err = packet_recv(source->connection->socket, &packet);
		if (err == -EAGAIN || err == -EPIPE)
			return err == -EPIPE ? err : 0;
		if (!err) {
			err = obey(subscriber, source, &packet);
			packet_close(&packet);
		}
	}
	return err;
}

static void add_source(struct neat_subscriber *subscriber, int socket)
{
	struct connection *connection = connection_new(socket);
	struct source *source = connection ? calloc(1, sizeof(*source)) : NULL;
	int err;

	if (!source) {
		if (connection)
			connection_put(connection);
		return;
	}
	source->connection = connection;
	TAILQ_INSERT_TAIL(&subscriber->sources, source, sibling);
	err = endpoint_watch(&subscriber->endpoint, socket);
	if (err)
		source_fail(subscriber, source, err);
}

void sources_drop_replaced(struct neat_subscriber *subscriber)
{
	struct source *newest = TAILQ_LAST(&subscriber->sources, sources), *source;

	if (!(subscriber->flags & NEAT_SUBSCRIBER_LATEST) ||
	    newest == TAILQ_FIRST(&subscriber->sources))
		return;
	while (newest && !source_has_message(newest))
		newest = TAILQ_PREV(newest, sources, sibling);
	while (newest && (source = TAILQ_FIRST(&subscriber->sources)) != newest) {
		subscriber->dropped += source_has_message(source);
		source_remove(subscriber, source);
	}
}

void sources_listen(struct neat_subscriber *subscriber)
{
	struct source *source, *next;

	for (int socket; (socket = rendezvous_accept(&subscriber->endpoint)) >= 0;)
		add_source(subscriber, socket);
	for (source = TAILQ_FIRST(&subscriber->sources); source; source = next) {
		int err = source_listen(subscriber, source);

		next = TAILQ_NEXT(source, sibling);
		if (err == -EPIPE)
			end(source);
		else if (err)
			source_fail(subscriber, source, err);
		if ((!err || err == -EPIPE) && source->ended && !source_has_message(source))
			source_remove(subscriber, source);
	}
	sources_drop_replaced(subscriber);
	sources_signal(subscriber);
}

void sources_audit(struct neat_subscriber *subscriber)
{
	struct source *source = TAILQ_LAST(&subscriber->sources, sources);
	int64_t now = now_ns();
	bool intact;

	if (!source || !source->connection->ring || now - subscriber->audited_ns < NAP_NS)
		return;
	subscriber->audited_ns = now;
	/* The publisher moves the tail only for those that keep the latest. */
	intact = subscriber->flags & NEAT_SUBSCRIBER_LATEST ||
		 source->connection->ring->tail == source->tail;
	for (uint32_t loan = 0; intact && loan < NEAT_LOANS_MAX; loan++)
		intact = !source->loans[loan].buffer ||
			 receipt_is_intact(source->loans[loan].buffer);
	if (!intact)
		source_fail(subscriber, source, fail(EPROTO, "its queue is damaged"));
}

void sources_signal(struct neat_subscriber *subscriber)
{
	struct source *source;
	eventfd_t count;

	if (subscriber->ready < 0)
		return;
	TAILQ_FOREACH (source, &subscriber->sources, sibling) {
		struct connection *connection = source->connection;

		if (connection->ring && !source_has_message(source)) {
			eventfd_read(connection->signal, &count);
			atomic_fetch_or(&connection->ring->want_message, WANT_SIGNAL);
		}
		if (source_has_message(source))
			eventfd_write(connection->signal, 1);
	}
	if (subscriber->error)
		eventfd_write(subscriber->alarm, 1);
}

static int tend(struct endpoint *endpoint, bool news)
{
	endpoint_lock(endpoint);
	if (news && !endpoint->closed)
		sources_listen(subscriber_of(endpoint));
	endpoint_unlock(endpoint);
	return -1;
}

static bool is_idle(struct endpoint *endpoint)
{
	return TAILQ_EMPTY(&subscriber_of(endpoint)->sources);
}

static void forsake(struct endpoint *endpoint)
{
	struct neat_subscriber *subscriber = subscriber_of(endpoint);
	struct source *source;

	TAILQ_FOREACH (source, &subscriber->sources, sibling)
		connection_close_fds(source->connection);
	close_fd(&subscriber->ready);
	close_fd(&subscriber->alarm);
}

const struct endpoint_ops subscriber_ops = { .tend = tend, .is_idle = is_idle, .forsake = forsake };
