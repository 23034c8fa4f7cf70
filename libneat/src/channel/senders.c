// SPDX-License-Identifier: Apache-2.0
/* The subscriber's connections to its publishers, and its thread. */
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
static void wake_receivers(struct neat_subscriber *subscriber)
{
	struct sender *sender;

	subscriber->changes++;
	futex_wake(&subscriber->changes);
	TAILQ_FOREACH (sender, &subscriber->senders, sibling) {
		struct ring *ring = sender->connection->ring;

		if (ring && atomic_fetch_and(&ring->want_message, ~WANT_WAKE) & WANT_WAKE)
			futex_wake(&ring->want_message);
	}
}

static void forget(struct sender *sender, uint32_t loan)
{
	if (sender->loans[loan].buffer)
		received_uncache(sender->loans[loan].buffer);
	sender->loans[loan].buffer = NULL;
}

void sender_remove(struct neat_subscriber *subscriber, struct sender *sender)
{
	struct connection *connection = sender->connection;
	struct packet packet = PACKET(PACKET_BYE);

	wake_receivers(subscriber);
	TAILQ_REMOVE(&subscriber->senders, sender, sibling);
	endpoint_unwatch(&subscriber->endpoint, connection->socket);
	if (subscriber->ready >= 0)
		epoll_ctl(subscriber->ready, EPOLL_CTL_DEL, connection->signal, NULL);
	/* The socket stays open for the buffers that the application has, so empty it. */
	packet_send(connection->socket, &packet);
	shutdown(connection->socket, SHUT_RD);
	while (recv(connection->socket, &packet, sizeof(packet), MSG_DONTWAIT) > 0)
		;
	for (uint32_t loan = 0; loan < NEAT_LOANS_MAX; loan++) {
		if (sender->loans[loan].buffer && received_of(sender->loans[loan].buffer)->relayed)
			received_hold_strongly(sender->loans[loan].buffer);
		forget(sender, loan);
	}
	connection_put(connection);
	free(sender);
}

void sender_fail(struct neat_subscriber *subscriber, struct sender *sender, int err)
{
	subscriber->error = err;
	snprintf(subscriber->error_text, sizeof(subscriber->error_text), "%s", neat_last_error());
	sender_remove(subscriber, sender);
}

/* The publisher has hung up: keep only the buffers of the messages that still wait. */
static void end(struct neat_subscriber *subscriber, struct sender *sender)
{
	struct connection *connection = sender->connection;
	uint64_t tail = connection->ring ? connection->ring->tail : 0;
	bool waits[NEAT_LOANS_MAX] = { false };

	sender->ended = true;
	wake_receivers(subscriber);
	for (uint64_t at = tail; at - tail < connection->slots; at++)
		if (slot_at(connection, at)->stamp == at + 1)
			waits[slot_at(connection, at)->header.loan % NEAT_LOANS_MAX] = true;
	for (uint32_t loan = 0; loan < NEAT_LOANS_MAX; loan++) {
		if (sender->loans[loan].buffer)
			received_hold_strongly(sender->loans[loan].buffer);
		if (!waits[loan])
			forget(sender, loan);
	}
}

void sender_watch(struct neat_subscriber *subscriber, struct sender *sender)
{
	if (subscriber->ready >= 0 && sender->connection->ring)
		epoll_ctl(subscriber->ready, EPOLL_CTL_ADD, sender->connection->signal,
			  &(struct epoll_event){ .events = EPOLLIN });
}

static int handle_packet(struct neat_subscriber *subscriber, struct sender *sender,
			 struct packet *packet)
{
	int err;

	if (packet->kind == PACKET_HELLO) {
		err = connection_accept(sender->connection, packet);
		sender->sequence = packet->number;
		sender_watch(subscriber, sender);
		wake_receivers(subscriber);
		return err;
	}
	if (!sender->connection->ring || packet->loan >= NEAT_LOANS_MAX ||
	    (packet->kind != PACKET_LEND && packet->kind != PACKET_FORGET))
		return fail(EPROTO, "the publisher sent a packet that makes no sense");
	forget(sender, packet->loan);
	sender->loans[packet->loan].serial = packet->serial;
	if (packet->kind == PACKET_FORGET)
		return 0;
	return received_new(sender->connection, packet, &sender->loans[packet->loan].buffer);
}

int sender_read_packets(struct neat_subscriber *subscriber, struct sender *sender)
{
	struct packet packet;
	int err = 0;

	while (!err && !sender->ended) {
		err = packet_recv(sender->connection->socket, &packet);
		if (err == -EAGAIN || err == -EPIPE)
			return err == -EPIPE ? err : 0;
		if (!err) {
			err = handle_packet(subscriber, sender, &packet);
			packet_close(&packet);
		}
	}
	return err;
}

static void add_sender(struct neat_subscriber *subscriber, int socket)
{
	struct connection *connection = connection_new(socket);
	struct sender *sender = connection ? calloc(1, sizeof(*sender)) : NULL;
	int err;

	if (!sender) {
		if (connection)
			connection_put(connection);
		return;
	}
	sender->connection = connection;
	TAILQ_INSERT_TAIL(&subscriber->senders, sender, sibling);
	err = endpoint_watch(&subscriber->endpoint, socket);
	if (err)
		sender_fail(subscriber, sender, err);
}

void senders_drop_replaced(struct neat_subscriber *subscriber)
{
	struct sender *newest = TAILQ_LAST(&subscriber->senders, senders), *sender;

	if (!(subscriber->flags & NEAT_SUBSCRIBER_LATEST) ||
	    subscriber->flags & NEAT_SUBSCRIBER_ENDS || newest == TAILQ_FIRST(&subscriber->senders))
		return;
	while (newest && !sender_has_message(newest))
		newest = TAILQ_PREV(newest, senders, sibling);
	while (newest && (sender = TAILQ_FIRST(&subscriber->senders)) != newest) {
		subscriber->dropped += sender_has_message(sender);
		sender_remove(subscriber, sender);
	}
}

void senders_poll(struct neat_subscriber *subscriber)
{
	struct sender *sender, *next;

	for (int socket; (socket = rendezvous_accept(&subscriber->endpoint)) >= 0;)
		add_sender(subscriber, socket);
	for (sender = TAILQ_FIRST(&subscriber->senders); sender; sender = next) {
		int err = sender_read_packets(subscriber, sender);

		next = TAILQ_NEXT(sender, sibling);
		if (err == -EPIPE)
			end(subscriber, sender);
		else if (err)
			sender_fail(subscriber, sender, err);
		if ((!err || err == -EPIPE) && sender_is_spent(subscriber, sender))
			sender_remove(subscriber, sender);
	}
	senders_drop_replaced(subscriber);
	senders_signal(subscriber);
}

void senders_check(struct neat_subscriber *subscriber)
{
	struct sender *sender = TAILQ_LAST(&subscriber->senders, senders);
	int64_t now = now_ns();
	bool intact;

	if (!sender || !sender->connection->ring || now - subscriber->checked_ns < SLEEP_MAX_NS)
		return;
	subscriber->checked_ns = now;
	/* The publisher moves the tail only if the subscriber keeps just the latest. */
	intact = subscriber->flags & NEAT_SUBSCRIBER_LATEST ||
		 sender->connection->ring->tail == sender->tail;
	for (uint32_t loan = 0; intact && loan < NEAT_LOANS_MAX; loan++)
		intact = !sender->loans[loan].buffer ||
			 received_is_intact(sender->loans[loan].buffer);
	if (!intact)
		sender_fail(subscriber, sender, fail(EPROTO, "its queue is damaged"));
}

void senders_signal(struct neat_subscriber *subscriber)
{
	struct sender *sender;
	eventfd_t count;

	if (subscriber->ready < 0)
		return;
	TAILQ_FOREACH (sender, &subscriber->senders, sibling) {
		struct connection *connection = sender->connection;

		if (connection->ring && !sender_has_message(sender)) {
			eventfd_read(connection->signal, &count);
			atomic_fetch_or(&connection->ring->want_message, WANT_SIGNAL);
		}
		if (sender_has_message(sender) || sender->ended)
			eventfd_write(connection->signal, 1);
	}
	if (subscriber->error)
		eventfd_write(subscriber->error_signal, 1);
}

static int service(struct endpoint *endpoint, bool woken)
{
	endpoint_lock(endpoint);
	if (woken && !endpoint->closed)
		senders_poll(subscriber_of(endpoint));
	endpoint_unlock(endpoint);
	return -1;
}

static bool is_idle(struct endpoint *endpoint)
{
	return TAILQ_EMPTY(&subscriber_of(endpoint)->senders);
}

static void close_in_child(struct endpoint *endpoint)
{
	struct neat_subscriber *subscriber = subscriber_of(endpoint);
	struct sender *sender;

	TAILQ_FOREACH (sender, &subscriber->senders, sibling)
		connection_close_fds(sender->connection);
	close_fd(&subscriber->ready);
	close_fd(&subscriber->error_signal);
}

const struct endpoint_ops subscriber_ops = { .service = service,
					     .is_idle = is_idle,
					     .close_in_child = close_in_child };
