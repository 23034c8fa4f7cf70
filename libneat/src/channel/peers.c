// SPDX-License-Identifier: Apache-2.0
/* The publisher's connections to its subscribers, and its thread. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "publisher.h"

#define TICK_MAX_MS 4

static struct neat_publisher *publisher_of(struct endpoint *endpoint)
{
	return (struct neat_publisher *)endpoint;
}

static void add_peer(struct endpoint *endpoint, const char *role)
{
	struct neat_publisher *publisher = publisher_of(endpoint);
	struct ucred credentials = { 0 };
	socklen_t length = sizeof(credentials);
	struct connection *connection;
	struct peer *peer;
	int socket;

	LIST_FOREACH (peer, &publisher->peers, sibling)
		if (!peer->left && !strcmp(peer->role, role))
			return;
	socket = rendezvous_connect(endpoint, role);
	connection = socket < 0 ? NULL : connection_new(socket);
	if (!connection)
		return;
	peer = calloc(1, sizeof(*peer));
	if (!peer || connection_offer(connection, publisher->depth, publisher->sequence) ||
	    endpoint_watch(endpoint, socket)) {
		connection_put(connection);
		free(peer);
		return;
	}
	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &length);
	peer->publisher = publisher;
	peer->connection = connection;
	peer->pid = credentials.pid;
	peer->latest = !strncmp(role, ROLE_LATEST, strlen(ROLE_LATEST));
	strcpy(peer->role, role);
	/* Tokens can't be retracted, so limit how many a stopped subscriber holds. */
	if (peer->latest)
		setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){ 4096 }, sizeof(int));
	LIST_INSERT_HEAD(&publisher->peers, peer, sibling);
	publisher->arrivals++;
	futex_wake(&publisher->arrivals);
}

void peers_find(struct neat_publisher *publisher)
{
	rendezvous_visit_subscribers(&publisher->endpoint, add_peer);
}

bool peer_read_tail(struct peer *peer)
{
	uint64_t tail = atomic_load(&peer->connection->ring->tail);

	if (tail < peer->tail || tail > peer->head)
		return false;
	peer->tail = tail;
	return true;
}

void peer_retract(struct peer *peer, uint32_t keep)
{
	struct connection *connection = peer->connection;

	/* Bounded, since a corrupted tail might never advance. */
	for (uint32_t round = 0; round < connection->slots; round++) {
		struct loan *loan;
		uint64_t tail;

		if (!peer_read_tail(peer) || peer->head - peer->tail <= keep)
			return;
		tail = peer->tail;
		if (!atomic_compare_exchange_strong(&connection->ring->tail, &tail, tail + 1))
			continue;
		loan = peer->loans[peer->queued[peer->tail++ & (connection->slots - 1)]];
		if (loan)
			loan->sent--;
	}
}

/* Send no more to the subscriber. It can still receive the messages that wait. */
void peer_disconnect(struct peer *peer)
{
	peer->left = true;
	peer->chosen = NULL;
	peer->publisher->cleanup_due = true;
	shutdown(peer->connection->socket, SHUT_WR);
	wake_if_wanted(&peer->connection->ring->want_room);
}

void peers_poll(struct neat_publisher *publisher)
{
	struct peer *peer;

	LIST_FOREACH (peer, &publisher->peers, sibling) {
		struct packet packet = PACKET(PACKET_BYE);

		/* A subscriber sends only PACKET_BYE, so any packet or hang-up means that. */
		if (packet_recv(peer->connection->socket, &packet) == -EAGAIN)
			continue;
		packet_close(&packet);
		peer_disconnect(peer);
		peer_retract(peer, 0);
		if (connection_is_dead(peer->connection)) {
			peer->connection->ring->abandoned = true;
			peer->dead = true;
		}
	}
}

static void remove_peer(struct peer *peer)
{
	LIST_REMOVE(peer, sibling);
	endpoint_unwatch(&peer->publisher->endpoint, peer->connection->socket);
	connection_put(peer->connection);
	free(peer);
}

void peers_collect(struct neat_publisher *publisher)
{
	struct releases releases;

	releases.count = 0;
	publisher->cleanup_due = false;
	for (struct peer *next, *peer = LIST_FIRST(&publisher->peers); peer; peer = next) {
		next = LIST_NEXT(peer, sibling);
		publisher->cleanup_due |= loans_collect(peer, &releases);
		if (peer->left && !peer->loan_count)
			remove_peer(peer);
	}
	if (!releases.count)
		return;
	endpoint_unlock(&publisher->endpoint);
	for (uint32_t i = 0; i < releases.count; i++)
		neat_buffer_release(releases.buffers[i]);
	endpoint_lock(&publisher->endpoint);
}

/* A release makes no system call, so the thread polls for them, backing off while idle. */
static int service(struct endpoint *endpoint, bool woken)
{
	struct neat_publisher *publisher = publisher_of(endpoint);
	int doorbell, tick_ms;

	endpoint_lock(endpoint);
	if (woken)
		peers_poll(publisher);
	while (woken && (doorbell = rendezvous_accept(endpoint)) >= 0) {
		peers_poll(publisher);
		peers_find(publisher);
		close(doorbell);
	}
	peers_collect(publisher);

	tick_ms = publisher->tick_ms;
	if (publisher->sequence != publisher->ticked_sequence)
		tick_ms = tick_ms || publisher->cleanup_due;
	else if (!publisher->cleanup_due)
		tick_ms = 0;
	else if (tick_ms < TICK_MAX_MS)
		tick_ms++;
	publisher->tick_ms = tick_ms;
	publisher->ticked_sequence = publisher->sequence;
	endpoint_unlock(endpoint);
	return tick_ms ?: -1;
}

static bool is_idle(struct endpoint *endpoint)
{
	return LIST_EMPTY(&publisher_of(endpoint)->peers);
}

static void close_in_child(struct endpoint *endpoint)
{
	struct peer *peer;

	LIST_FOREACH (peer, &publisher_of(endpoint)->peers, sibling)
		connection_close_fds(peer->connection);
}

const struct endpoint_ops publisher_ops = { .service = service,
					    .is_idle = is_idle,
					    .close_in_child = close_in_child };
