// SPDX-License-Identifier: Apache-2.0
/* fork() handlers: the child gets a link of its own to every open segment. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "objects.h"

static bool has_view(const struct neat_buffer *buffer)
{
	return buffer->state == HOLD_TAKEN &&
	       (buffer->address_given || !LIST_EMPTY(&buffer->mappings) ||
		(buffer->origin && buffer->origin->ops->needs_hold_at_fork(buffer)));
}

/*
 * The child gets its own hold on each buffer that it has a view of, so that the
 * parent can't reuse that memory. It gets no other holds: an idle worker process
 * would otherwise keep its parent's pools from reusing their buffers.
 */
static int prepare_segment(struct neat_segment *segment)
{
	uint64_t *ids = malloc(segment->refs * sizeof(*ids) + 1);
	struct neat_buffer *buffer;
	size_t count = 0;
	int err;

	if (!ids)
		return -ENOMEM;
	LIST_FOREACH (buffer, &segment->buffers, sibling) {
		if (buffer->pool)
			pool_note_fork(buffer->pool, false);
		if (has_view(buffer))
			ids[count++] = buffer->hold.id;
	}
	err = segment->backend->fork_prepare(segment->link, ids, count);
	free(ids);
	return err;
}

static void *private_pages(void *address, size_t length)
{
	return mmap(address, length, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
}

/* If the child can't be given holds, its views get private copies, or failing that zeroes. */
static void take_snapshots(struct neat_segment *segment)
{
	struct neat_buffer *buffer;

	LIST_FOREACH (buffer, &segment->buffers, sibling) {
		if (!has_view(buffer) || !buffer->address)
			continue;
		buffer->snapshot = private_pages(NULL, buffer->hold.nbytes);
		if (buffer->snapshot != MAP_FAILED)
			memcpy(buffer->snapshot, buffer->address, buffer->hold.nbytes);
	}
}

static void settle_snapshots(struct neat_segment *segment, bool child)
{
	struct neat_buffer *buffer;

	LIST_FOREACH (buffer, &segment->buffers, sibling) {
		size_t length = buffer->hold.nbytes;
		void *snapshot = buffer->snapshot;

		buffer->snapshot = NULL;
		if (snapshot == MAP_FAILED && child)
			private_pages(buffer->address, length);
		if (!snapshot || snapshot == MAP_FAILED)
			continue;
		if (child)
			mremap(snapshot, length, length, MREMAP_MAYMOVE | MREMAP_FIXED,
			       buffer->address);
		else
			munmap(snapshot, length);
	}
}

static void inherit_buffer(struct neat_buffer *buffer)
{
	bool viewed = has_view(buffer);
	struct neat_use *use;

	buffer->on_release = NULL;
	buffer->own = false;
	buffer->sent_range = (struct access){ 0 }; /* the readers are the parent's */
	if (buffer->origin)
		buffer->origin->ops->after_fork_in_child(buffer);
	LIST_FOREACH (use, &buffer->uses, sibling)
		use->inherited = true;
	if (buffer->pool)
		pool_note_fork(buffer->pool, true);
	if (buffer->state != HOLD_TAKEN)
		return;
	if (!viewed) {
		buffer_munmap(buffer);
		buffer->state = HOLD_INHERITED;
	}
	if (!buffer->refs || buffer->segment->fork_failed)
		buffer_forget(buffer);
}

static void before_fork(void)
{
	struct neat_segment *segment = NULL;

	registry_lock();
	while ((segment = registry_next(segment))) {
		segment_lock(segment);
		segment->fork_failed = prepare_segment(segment) != 0;
		if (segment->fork_failed)
			take_snapshots(segment);
	}
}

static void after_fork(bool child)
{
	struct neat_segment *segment = NULL;
	struct neat_buffer *buffer;
	int fork_errno = errno;

	while ((segment = registry_next(segment))) {
		segment->backend->fork_finish(segment->link, child);
		if (segment->fork_failed)
			settle_snapshots(segment, child);
		if (child)
			LIST_FOREACH (buffer, &segment->buffers, sibling)
				inherit_buffer(buffer);
		segment_unlock(segment);
	}
	registry_unlock();
	errno = fork_errno;
}

static void after_fork_in_parent(void)
{
	after_fork(false);
}

static void after_fork_in_child(void)
{
	after_fork(true);
}

static void add_handlers(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void fork_watch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, add_handlers);
}
