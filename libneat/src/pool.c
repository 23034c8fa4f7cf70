// SPDX-License-Identifier: Apache-2.0
/* A fixed set of buffers that one process hands out again and again. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "clock.h"
#include "objects.h"

/* A waiter polls, because it is not woken when another process releases a buffer or dies. */
#define POLL_MIN_NS 20000
#define POLL_MAX_NS (2 * NS_PER_MS)

/* This many of the most recently returned buffers, which may still be cached, are tried first. */
#define WARM 4u

struct neat_pool {
	struct neat_segment *segment;
	pthread_cond_t returned;
	uint32_t count;
	uint32_t alive; /* buffers not yet freed; a closed pool is freed with the last */
	uint32_t waiters;
	bool closed;
	bool forked;
	bool inherited;
	/* How often each buffer has returned. Forked children share it: see pool_has_reused(). */
	_Atomic uint32_t *generations;
	uint32_t cursor; /* where the last search of @idle below the top WARM ended */
	uint32_t idle_count;
	struct neat_buffer *idle[]; /* a stack, with the most recently returned on top */
};

static void pool_free(struct neat_pool *pool)
{
	munmap(pool->generations, pool->count * sizeof(*pool->generations));
	/* In a forked child it may list the parent's waiters, and destroying it would block. */
	if (!pool->inherited)
		pthread_cond_destroy(&pool->returned);
	free(pool);
}

/* The caller keeps a reference on the segment. */
static void close_locked(struct neat_pool *pool)
{
	pool->closed = true;
	while (pool->idle_count) {
		buffer_free(pool->idle[--pool->idle_count]);
		pool->segment->refs--;
		pool->alive--;
	}
	if (!pool->alive)
		pool_free(pool);
}

static int fill(struct neat_pool *pool, uint64_t nbytes)
{
	while (pool->alive < pool->count) {
		struct neat_buffer *buffer;
		int err = buffer_carve(pool->segment, nbytes, &buffer);

		if (err == -ENOSPC)
			return fail(ENOSPC, "only %u of a pool's %u buffers fit: %s", pool->alive,
				    pool->count, neat_last_error());
		if (err)
			return err;
		buffer->refs = 0;
		buffer->pool = pool;
		buffer->pool_index = pool->alive++;
		pool->idle[pool->idle_count++] = buffer;
	}
	return 0;
}

int neat_pool_create(struct neat_segment *segment, uint32_t count, uint64_t nbytes,
		     struct neat_pool **out)
{
	struct neat_pool *pool;
	int err;

	if (!count || count > NEAT_POOL_MAX)
		return fail(EINVAL, "a pool holds 1 to %d buffers, not %u", NEAT_POOL_MAX, count);
	pool = calloc(1, sizeof(*pool) + count * sizeof(*pool->idle));
	if (!pool)
		return fail_no_memory();
	pool->generations = mmap(NULL, count * sizeof(*pool->generations), PROT_READ | PROT_WRITE,
				 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (pool->generations == MAP_FAILED) {
		free(pool);
		return fail_no_memory();
	}
	pool->segment = segment;
	pool->count = count;
	pthread_cond_init(&pool->returned, NULL);

	segment_lock(segment);
	err = fill(pool, nbytes);
	if (err) {
		close_locked(pool);
	} else {
		segment->refs++;
		*out = pool;
	}
	segment_unlock(segment);
	return err;
}

void neat_pool_close(struct neat_pool *pool)
{
	struct neat_segment *segment;

	if (!pool)
		return;
	segment = pool->segment;
	segment_lock(segment);
	close_locked(pool);
	segment_put_unlock(segment);
}

/* Returns false if the pool is closed or inherited. The caller must then free the buffer. */
bool pool_take_back(struct neat_buffer *buffer)
{
	struct neat_pool *pool = buffer->pool;

	if (pool->closed || pool->inherited) {
		if (!--pool->alive && pool->closed)
			pool_free(pool);
		return false;
	}
	if (pool->forked)
		atomic_store(&pool->generations[buffer->pool_index], ++buffer->pool_generation);
	buffer->address_given = false;
	pool->idle[pool->idle_count++] = buffer;
	if (pool->waiters)
		pthread_cond_signal(&pool->returned);
	return true;
}

/* In a forked child: whether the buffer has returned to the parent's pool since the fork(). */
bool pool_has_reused(const struct neat_buffer *buffer)
{
	return atomic_load(&buffer->pool->generations[buffer->pool_index]) !=
	       buffer->pool_generation;
}

void pool_note_fork(struct neat_pool *pool, bool child)
{
	pool->forked = true;
	pool->inherited |= child;
}

static struct neat_buffer *take(struct neat_pool *pool, uint32_t index)
{
	struct neat_buffer *buffer = pool->idle[index];

	pool->idle[index] = pool->idle[--pool->idle_count];
	buffer->refs = 1;
	return buffer;
}

/* Take an idle buffer that nothing else holds. If it has a fence, its next access waits. */
static struct neat_buffer *pop(struct neat_pool *pool)
{
	uint32_t cold = pool->idle_count - MIN(pool->idle_count, WARM);

	for (uint32_t i = pool->idle_count; i-- > cold;)
		if (!buffer_is_elsewhere(pool->idle[i]))
			return take(pool, i);
	/* Subscribers hold those. They release buffers in order, so resume the last search. */
	for (uint32_t left = cold; left; left--) {
		pool->cursor = (pool->cursor && pool->cursor <= cold ? pool->cursor : cold) - 1;
		if (!buffer_is_elsewhere(pool->idle[pool->cursor]))
			return take(pool, pool->cursor);
	}
	return NULL;
}

/* Drop the holds of dead processes. The backend does that when it is asked for the usage. */
static void reap(struct neat_pool *pool)
{
	struct neat_segment_usage usage = { 0 };

	pool->segment->backend->get_usage(pool->segment->link, &usage);
	for (uint32_t i = 0; i < pool->idle_count && !pool->inherited; i++)
		readers_reap(pool->idle[i]);
}

static bool is_shared_member(struct neat_segment *segment, uint64_t id, void *pool)
{
	struct neat_buffer *buffer = buffer_find(segment, id);

	return buffer && buffer->pool == pool && buffer_status(buffer) & STATUS_SHARED;
}

/* The backend lists every subscriber that ever mapped a buffer. Name one that is still reading. */
static void name_subscriber(struct neat_pool *pool, char *text, size_t capacity)
{
	uint32_t count = 0;
	int first = -1;

	for (uint32_t i = 0; i < pool->idle_count; i++) {
		int pid = readers_get_pid(pool->idle[i]);

		first = first < 0 ? pid : first;
		count += pid >= 0 && pid == first;
	}
	*text = '\0';
	if (count)
		snprintf(text, capacity,
			 "; the subscriber with pid %d has %u, or has yet to receive them", first,
			 count);
}

static bool has_aborted_member(const struct neat_pool *pool)
{
	struct neat_buffer *buffer;

	LIST_FOREACH (buffer, &pool->segment->buffers, sibling)
		if (buffer->pool == pool && buffer->awaits_driver)
			return true;
	return false;
}

static int fail_exhausted(struct neat_pool *pool)
{
	uint32_t here = pool->count - pool->idle_count;
	char holders[256], subscriber[96];

	holders_describe(pool->segment, is_shared_member, pool, true, holders, sizeof(holders));
	name_subscriber(pool, subscriber, sizeof(subscriber));
	if (pool->idle_count && !*holders && !*subscriber)
		snprintf(holders, sizeof(holders),
			 "engines, the quarantine or other handles hold the rest");
	if (has_aborted_member(pool))
		snprintf(
			holders, sizeof(holders),
			"a driver still has the DMA-BUF of an aborted use_fd job, and must drop it");
	return fail(ETIMEDOUT,
		    "none of the pool's %u buffers in segment '%s' came back in time: this process "
		    "holds %u%s%s%s. Release buffers and their views sooner, or make a larger pool",
		    pool->count, segment_name(pool->segment), here, subscriber,
		    *holders ? "; " : "", holders);
}

static int wait_for_buffer(struct neat_pool *pool, int64_t timeout_ns, struct neat_buffer **buffer)
{
	int64_t start = now_ns();

	for (;;) {
		int64_t now = now_ns(),
			left = timeout_ns < 0 ? NS_PER_S : timeout_ns - (now - start);
		int64_t poll = MIN(POLL_MIN_NS + (now - start) / 4, POLL_MAX_NS);
		int64_t longest = pool->idle_count ? poll : NS_PER_S;
		struct timespec until = to_timespec(now + (left < longest ? left : longest));

		if (pool->idle_count)
			reap(pool);
		*buffer = pop(pool);
		if (*buffer)
			return 0;
		if (left <= 0)
			return fail_exhausted(pool);
		pool->waiters++;
		pthread_cond_clockwait(&pool->returned, &pool->segment->lock, CLOCK_MONOTONIC,
				       &until);
		pool->waiters--;
	}
}

int neat_pool_acquire(struct neat_pool *pool, int64_t timeout_ns, struct neat_buffer **buffer)
{
	int err = 0;

	segment_lock(pool->segment);
	if (pool->inherited)
		err = fail(EPERM, "this pool belongs to the process that forked this one. Make a "
				  "pool here, or acquire there and pass the buffer_id");
	else if (!(*buffer = pop(pool)))
		err = wait_for_buffer(pool, timeout_ns, buffer);
	segment_unlock(pool->segment);
	return err;
}

uint32_t neat_pool_get_available(struct neat_pool *pool)
{
	uint32_t available = 0;

	segment_lock(pool->segment);
	reap(pool);
	for (uint32_t i = 0; i < pool->idle_count && !pool->inherited; i++)
		available += !buffer_is_elsewhere(pool->idle[i]);
	segment_unlock(pool->segment);
	return available;
}
