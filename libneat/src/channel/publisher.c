// SPDX-License-Identifier: Apache-2.0
#include "publisher.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

int neat_publisher_open(const char *name, uint32_t depth, struct neat_publisher **out)
{
	return neat_publisher_open_group(name, NULL, depth, out);
}

int neat_publisher_open_group(const char *name, const char *group, uint32_t depth,
			      struct neat_publisher **out)
{
	struct neat_publisher *publisher;
	int err;

	if (!depth || depth > NEAT_DEPTH_MAX)
		return fail(EINVAL, "a channel's depth is 1 to %d, not %u", NEAT_DEPTH_MAX, depth);
	publisher = calloc(1, sizeof(*publisher));
	if (!publisher)
		return fail_no_memory();
	publisher->depth = depth;
	err = endpoint_open(&publisher->endpoint, &publisher_ops, name, group, ROLE_PUBLISHER);
	if (err)
		return err;
	endpoint_lock(&publisher->endpoint);
	peers_find(publisher);
	endpoint_unlock(&publisher->endpoint);
	*out = publisher;
	return 0;
}

void neat_publisher_set_complete(struct neat_publisher *publisher, bool complete)
{
	publisher->incomplete = !complete;
}

void neat_publisher_close(struct neat_publisher *publisher)
{
	struct peer *peer;

	if (!publisher || publisher->endpoint.inherited)
		return;
	endpoint_lock(&publisher->endpoint);
	rendezvous_leave(&publisher->endpoint);
	peers_poll(publisher);
	LIST_FOREACH (peer, &publisher->peers, sibling) {
		if (!peer->left)
			peer->connection->ring->ending =
				publisher->incomplete ? ENDING_INCOMPLETE : ENDING_COMPLETE;
		peer_disconnect(peer);
	}
	peers_collect(publisher);
	endpoint_close_unlock(&publisher->endpoint);
}

static int check_message(const struct neat_message *message, struct access *range)
{
	int err = message_check_size(message);

	if (err)
		return err;
	if (!message->buffer || (message->meta_bytes && !message->meta))
		return fail(EINVAL, "the message has no buffer, or meta_bytes without meta");
	if (message->meta_bytes > NEAT_META_MAX)
		return fail(
			EINVAL,
			"the meta takes %u bytes, and the limit is %d. Send bulk data in a buffer",
			message->meta_bytes, NEAT_META_MAX);
	*range = (struct access){ .length = message->buffer->hold.nbytes };
	return message->view ? view_check(message->view, range->length, range) : 0;
}

/* -EAGAIN: *@slow has a full queue. */
static int check_room(struct neat_publisher *publisher, struct peer **slow)
{
	struct peer *peer;

	LIST_FOREACH (peer, &publisher->peers, sibling) {
		uint32_t depth = peer->latest ? 2 : publisher->depth;

		if (peer->left || peer->head - peer->tail < depth)
			continue;
		if (!peer_read_tail(peer) || (peer->latest && peer->head - peer->tail >= depth)) {
			peer_disconnect(peer);
			peers_find(publisher);
			return fail(EPROTO,
				    "pid %d damaged its queue on channel '%s', and was given a new "
				    "one. Send again",
				    peer->pid, publisher->endpoint.name);
		}
		if (peer->head - peer->tail >= depth) {
			*slow = peer;
			return -EAGAIN;
		}
	}
	return 0;
}

static void post(struct peer *peer, const struct neat_message *message, struct slot_header header)
{
	struct connection *connection = peer->connection;
	struct ring_slot *slot = slot_at(connection, peer->head);
	struct loan *loan = peer->chosen;

	/* Lines that are not written stay in the subscriber's cache. */
	if (message->view && memcmp(&slot->view, message->view, sizeof(slot->view)))
		slot->view = *message->view;
	if (message->meta_bytes)
		memcpy(slot->meta, message->meta, message->meta_bytes);
	header.loan = loan->number;
	header.serial = loan->serial;
	peer->queued[peer->head & (connection->slots - 1)] = loan->number;
	/* Relaxed: no pool reads this while the caller holds the buffer. */
	atomic_store_explicit(&loan->sent, loan->sent + 1, memory_order_relaxed);
	slot->header = header;
	atomic_store(&slot->stamp, ++peer->head);

	if (peer->latest)
		peer_retract(peer, 1);
	if (wake_if_wanted(&connection->ring->want_message) & WANT_SIGNAL)
		eventfd_write(connection->signal, 1);
}

static int try_send(struct neat_publisher *publisher, const struct neat_message *message,
		    const struct access *range, struct peer **slow)
{
	struct slot_header header = {
		.sequence = publisher->sequence,
		.timestamp_ns = message->timestamp_ns < 0 ? now_ns() : message->timestamp_ns,
		.meta_bytes = message->meta_bytes,
		.has_view = !!message->view,
	};
	int err = check_room(publisher, slow)
			  ?: loans_choose(publisher, message->buffer, range, slow);
	struct peer *peer;

	if (err)
		return err;
	LIST_FOREACH (peer, &publisher->peers, sibling)
		if (peer->chosen)
			post(peer, message, header);
	publisher->sequence++;
	return 0;
}

static int wait_for_room(struct neat_publisher *publisher, struct peer *slow, int64_t left)
{
	struct connection *connection = slow->connection;
	bool full = slow->head - slow->tail >= publisher->depth;
	int err = 0;

	if (left <= 0)
		return fail(
			ETIMEDOUT,
			"pid %d is not keeping up with channel '%s': %u messages wait for it, and "
			"it has %u of at most %d buffers. Have it receive and release them sooner, "
			"or keep only the latest",
			slow->pid, publisher->endpoint.name, (uint32_t)(slow->head - slow->tail),
			loans_count_out(slow), NEAT_LOANS_MAX);
	atomic_store(&connection->ring->want_room, WANT_WAKE);
	if (full && atomic_load(&connection->ring->tail) != slow->tail)
		return 0;
	connection_get(connection);
	endpoint_unlock(&publisher->endpoint);
	/* The subscriber wakes this for room in the queue, but not for a released loan. */
	err = futex_wait(&connection->ring->want_room, WANT_WAKE,
			 full || left < NS_PER_MS ? left : NS_PER_MS);
	endpoint_lock(&publisher->endpoint);
	connection_put(connection);
	return err;
}

int neat_publisher_send(struct neat_publisher *publisher, const struct neat_message *message,
			int64_t timeout_ns)
{
	struct access range;
	int err = check_message(message, &range) ?: endpoint_enter(&publisher->endpoint);
	bool listened = false;
	int64_t start = 0;
	struct peer *slow;

	if (err)
		return err;
	while (!err && (err = try_send(publisher, message, &range, &slow)) == -EAGAIN) {
		int64_t left = time_left(timeout_ns, &start);

		err = left > 0 || listened ? wait_for_room(publisher, slow, left) : 0;
		/* Before giving up, see whether the subscriber has died. */
		if (!err && left <= 0) {
			peers_poll(publisher);
			listened = true;
		}
	}
	if (publisher->cleanup_due)
		peers_collect(publisher);
	if (publisher->cleanup_due && publisher->tick_ms != 1) {
		publisher->tick_ms = 1;
		endpoint_wake(&publisher->endpoint);
	}
	endpoint_unlock(&publisher->endpoint);
	return err;
}

int neat_publisher_wait(struct neat_publisher *publisher, uint32_t count, int64_t timeout_ns)
{
	int64_t start = 0;
	int err = 0;

	if (count > NEAT_SUBSCRIBERS_MAX)
		return fail(EINVAL, "a channel has up to %d subscribers, so %u will never come",
			    NEAT_SUBSCRIBERS_MAX, count);
	while (!err && !(err = endpoint_enter(&publisher->endpoint))) {
		uint32_t present = 0, arrivals = publisher->arrivals;
		int64_t left = time_left(timeout_ns, &start);
		struct peer *peer;

		peers_poll(publisher);
		LIST_FOREACH (peer, &publisher->peers, sibling)
			present += !peer->left;
		if (publisher->cleanup_due)
			endpoint_wake(&publisher->endpoint);
		endpoint_unlock(&publisher->endpoint);
		if (present >= count)
			return present;
		if (left <= 0)
			return fail(ETIMEDOUT,
				    "channel '%s' has %u of %u subscribers. Start the rest",
				    publisher->endpoint.name, present, count);
		err = futex_wait(&publisher->arrivals, arrivals, left);
	}
	return err;
}
