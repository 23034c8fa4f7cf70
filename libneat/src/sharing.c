// SPDX-License-Identifier: Apache-2.0
/* Who else has a buffer. */
#include "sharing.h"

#include <inttypes.h>
#include <sys/param.h>

#include "clock.h"
#include "objects.h"

/* A reader may keep its last frame until the next one comes, so a writer's wait has a limit. */
#define WRITER_TIMEOUT_S 5

int readers_get_pid(const struct neat_buffer *buffer)
{
	struct reader *reader;

	LIST_FOREACH (reader, &buffer->readers, sibling) {
		int pid = reader->ops->get_pid(reader);

		if (pid >= 0)
			return pid;
	}
	return -1;
}

void readers_detach(struct neat_buffer *buffer)
{
	for (struct reader *reader; (reader = LIST_FIRST(&buffer->readers));) {
		LIST_REMOVE(reader, sibling);
		reader->ops->detached(reader);
	}
}

void readers_reap(struct neat_buffer *buffer)
{
	struct reader *reader;

	LIST_FOREACH (reader, &buffer->readers, sibling)
		if (reader->ops->get_pid(reader) >= 0 && !reader->ops->reap(reader))
			return;
	/* A backend that counts a DMA-BUF's fds to find its holders counts idle readers' too. */
	if (!LIST_EMPTY(&buffer->readers) && buffer_status(buffer) & STATUS_SHARED)
		readers_detach(buffer);
}

static bool can_write(const struct neat_mapping *mapping, const struct access *range)
{
	return mapping->access.mode & NEAT_WRITE && !mapping->no_wait && !mapping->finished &&
	       access_overlaps(&mapping->access, range);
}

void readers_add_range(struct neat_buffer *buffer, const struct access *range)
{
	struct access *sent = &buffer->sent_range;
	uint64_t end = MAX(range->offset + range->length, sent->offset + sent->length);
	struct neat_mapping *mapping;

	sent->offset = sent->length ? MIN(sent->offset, range->offset) : range->offset;
	sent->length = end - sent->offset;
	buffer->blocked_since_ns = 0;
	LIST_FOREACH (mapping, &buffer->mappings, sibling)
		mapping->sent |= can_write(mapping, range);
}

bool readers_may_have_lost(const struct neat_buffer *buffer, const struct access *range)
{
	struct neat_mapping *mapping;

	LIST_FOREACH (mapping, &buffer->mappings, sibling)
		if (mapping->sent && can_write(mapping, range))
			return access_overlaps(&buffer->sent_range, range);
	return false;
}

/* The pid of a reader that would see a write to @range, or -1. */
static int find_reader(struct neat_buffer *buffer, const struct access *range)
{
	int pid;

	if (!access_overlaps(&buffer->sent_range, range))
		return -1;
	pid = readers_get_pid(buffer);
	if (pid < 0)
		buffer->sent_range = (struct access){ 0 };
	return pid;
}

static int fail_being_read(const struct neat_buffer *buffer, int code, int pid)
{
	return fail(code,
		    "buffer %" PRIu64
		    " was sent to pid %d, which has yet to release it, so a write "
		    "would change that frame. Take a buffer from a pool for each frame. To change "
		    "it on purpose, map it without waiting",
		    buffer->hold.id, pid);
}

int readers_wait(struct neat_buffer *buffer, const struct access *access, int64_t timeout_ns)
{
	int64_t start = 0;
	int pid;

	while (access->mode & NEAT_WRITE && (pid = find_reader(buffer, access)) >= 0) {
		int64_t now = now_ns();
		struct timespec pause;
		bool interrupted;

		/* Kept in the buffer, since a caller may split its wait into many short calls. */
		buffer->blocked_since_ns = buffer->blocked_since_ns ?: now;
		start = start ?: now;
		if (now - buffer->blocked_since_ns > WRITER_TIMEOUT_S * NS_PER_S) {
			buffer->blocked_since_ns = 0;
			return fail_being_read(buffer, EBUSY, pid);
		}
		if (timeout_ns >= 0 && now - start >= timeout_ns)
			return fail_being_read(buffer, ETIMEDOUT, pid);
		/* A reader wakes nobody when it is done, so poll. */
		pause = to_timespec(MIN((now - buffer->blocked_since_ns) / 4, NS_PER_MS));
		segment_unlock(buffer->segment);
		interrupted = nanosleep(&pause, NULL);
		segment_lock(buffer->segment);
		if (interrupted)
			return fail(EINTR, "a signal ended the wait");
	}
	return 0;
}

bool buffer_is_being_read(struct neat_buffer *buffer, uint64_t offset, uint64_t length)
{
	int pid;

	segment_lock(buffer->segment);
	pid = find_reader(buffer, &(struct access){ .offset = offset, .length = length });
	segment_unlock(buffer->segment);
	return pid >= 0;
}

bool neat_buffer_has_other_holders(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;
	struct neat_segment_usage usage = { 0 };
	bool others;

	segment_lock(segment);
	others = buffer->refs > 1;
	if (!others && buffer_is_elsewhere(buffer)) {
		/* Asking for the usage makes the backend take back what dead processes held. */
		segment->backend->get_usage(segment->link, &usage);
		readers_reap(buffer);
		others = buffer_is_elsewhere(buffer);
	}
	segment_unlock(segment);
	return others;
}
