// SPDX-License-Identifier: Apache-2.0
/* This process's buffers: carving and opening them, and counting their references. */
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

#include "objects.h"

static int compare_ids(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

struct neat_buffer *buffer_find(struct neat_segment *segment, uint64_t id)
{
	struct neat_buffer **node = tfind(&id, &segment->by_id, compare_ids);

	return node ? *node : NULL;
}

/* Two buffers are equal if their mappings overlap. */
static int compare_mappings(const void *a, const void *b)
{
	const struct neat_buffer *left = a, *right = b;
	uintptr_t left_start = (uintptr_t)left->address, right_start = (uintptr_t)right->address;

	if (left_start < right_start)
		return right_start - left_start < left->hold.nbytes ? 0 : -1;
	return left_start == right_start || left_start - right_start < right->hold.nbytes ? 0 : 1;
}

struct neat_buffer *buffer_find_mapped(struct neat_segment *segment, const void *address)
{
	const struct neat_buffer byte = { .address = (void *)address, .hold.nbytes = 1 };
	struct neat_buffer **node = tfind(&byte, &segment->by_address, compare_mappings);

	return node ? *node : NULL;
}

int buffer_adopt(struct neat_segment *segment, const struct hold *hold, struct neat_buffer **out)
{
	struct neat_buffer *buffer = malloc(sizeof(*buffer));

	if (buffer)
		*buffer = (struct neat_buffer){
			.hold = *hold,
			.segment = segment,
			.refs = 1,
			.use_fds = { -1, -1 },
		};
	if (!buffer || !tsearch(buffer, &segment->by_id, compare_ids)) {
		segment->backend->drop(segment->link, hold);
		free(buffer);
		return fail_no_memory();
	}
	LIST_INSERT_HEAD(&segment->buffers, buffer, sibling);
	segment->refs++;
	*out = buffer;
	return 0;
}

static int fail_full(struct neat_segment *segment, uint64_t nbytes)
{
	struct neat_segment_usage usage = { 0 };
	const char *name = segment_name(segment);
	uint64_t size = segment->link->info.size;
	char holders[256];

	if (nbytes > size)
		return fail(ENOSPC,
			    "segment '%s' has no room for %s: its whole size is %s. Make it larger",
			    name, SIZE_TEXT(nbytes), SIZE_TEXT(size));
	segment->backend->get_usage(segment->link, &usage);
	holders_describe(segment, NULL, NULL, false, holders, sizeof(holders));
	return fail(ENOSPC,
		    "segment '%s' has no room for %s: %s free, largest run %s.\n"
		    "%s%sSee: neatctl segments show %s",
		    name, SIZE_TEXT(nbytes), SIZE_TEXT(size - usage.used),
		    SIZE_TEXT(usage.largest_free), holders, *holders ? ". " : "", name);
}

static int fail_peeking(struct neat_segment *segment)
{
	return fail(EACCES, "this handle only peeks at segment '%s'. Use neat_segment_open()",
		    segment_name(segment));
}

int buffer_carve(struct neat_segment *segment, uint64_t nbytes, struct neat_buffer **buffer)
{
	struct hold hold;
	int err = -ENOSPC;

	if (segment->link->peeks)
		return fail_peeking(segment);
	if (!nbytes)
		return fail(EINVAL, "a buffer's size can't be 0. Ask for at least 1 byte");
	if (nbytes <= segment->link->info.size)
		err = segment->backend->carve(segment->link, nbytes, &hold);
	if (err == -ENOSPC)
		return fail_full(segment, nbytes);
	err = err ?: buffer_adopt(segment, &hold, buffer);
	if (!err)
		(*buffer)->own = true;
	return err;
}

void buffer_forget(struct neat_buffer *buffer)
{
	if (buffer->state != HOLD_GONE)
		tdelete(buffer, &buffer->segment->by_id, compare_ids);
	buffer->state = HOLD_GONE;
}

int buffer_take_inherited(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;
	struct hold hold;
	int err = -ENOENT;

	if (buffer->state == HOLD_INHERITED)
		err = segment->backend->hold(segment->link, buffer->hold.id, &hold);
	/*
	 * Take the hold first, then check. The parent's pool raises the generation before it
	 * looks for other holders, so either it sees this hold or this check sees the reuse.
	 */
	if (!err && ((buffer->pool && pool_has_reused(buffer)) ||
		     (buffer->origin && buffer->origin->ops->is_stale(buffer)))) {
		segment->backend->drop(segment->link, &hold);
		err = -ENOENT;
	}
	if (err == -ENOENT) {
		buffer_forget(buffer);
		return fail(ESTALE,
			    "buffer %" PRIu64 " came through fork(), and the parent has let go of "
			    "it since. Keep it there until the child has used it, or map it before "
			    "the fork",
			    buffer->hold.id);
	}
	if (!err) {
		buffer->hold.status = hold.status;
		buffer->state = HOLD_TAKEN;
	}
	return err;
}

int buffer_mmap(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;
	int err;

	if (buffer->address)
		return 0;
	err = segment->backend->mmap(segment->link, &buffer->hold, &buffer->address);
	if (err || tsearch(buffer, &segment->by_address, compare_mappings))
		return err;
	buffer_munmap(buffer);
	return fail_no_memory();
}

void buffer_munmap(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;

	if (!buffer->address)
		return;
	/* On the host, a HOLD_GONE buffer's addresses may have been carved again. */
	if (buffer_find_mapped(segment, buffer->address) == buffer)
		tdelete(buffer, &segment->by_address, compare_mappings);
	segment->backend->munmap(segment->link, &buffer->hold, buffer->address);
	buffer->address = NULL;
}

/* The caller must then drop the reference that the buffer had on its segment. */
void buffer_free(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;

	user_data_destroy(buffer);
	buffer_munmap(buffer);
	for (int writable = 0; writable < 2; writable++)
		if (buffer->use_fds[writable] >= 0)
			close(buffer->use_fds[writable]);
	if (buffer->state == HOLD_TAKEN)
		segment->backend->drop(segment->link, &buffer->hold);
	buffer_forget(buffer);
	readers_detach(buffer);
	if (buffer->origin)
		buffer->origin->ops->free(buffer);
	LIST_REMOVE(buffer, sibling);
	free(buffer);
}

void buffer_put_unlock(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;
	void (*on_release)(void *) = buffer->on_release;
	void *context = buffer->release_context;

	buffer->refs--;
	if (buffer->origin)
		buffer->origin->ops->put(buffer);
	if (buffer->refs || (buffer->pool && pool_take_back(buffer))) {
		segment_unlock(segment);
		return;
	}
	/* A named segment means one of neat's own buffers, which its exporter still holds. */
	if (on_release && !*segment_name(segment) && buffer_status(buffer) & STATUS_SHARED) {
		buffer->refs = 1;
		segment_unlock(segment);
		import_release_later(buffer);
		return;
	}
	buffer_free(buffer);
	segment_put_unlock(segment);
	if (on_release)
		on_release(context);
}

int neat_buffer_alloc(struct neat_segment *segment, uint64_t nbytes, struct neat_buffer **buffer)
{
	int err;

	segment_lock(segment);
	err = buffer_carve(segment, nbytes, buffer);
	segment_unlock(segment);
	return err;
}

static int open_locked(struct neat_segment *segment, uint64_t id, struct neat_buffer **out)
{
	struct neat_buffer *buffer = buffer_find(segment, id);
	struct hold hold;
	int err;

	if (segment->link->peeks)
		return fail_peeking(segment);
	if (buffer && !buffer->refs)
		return -ENOENT;
	err = buffer ? buffer_take(buffer) : -ESTALE;
	if (err == -ESTALE)
		return segment->backend->hold(segment->link, id, &hold)
			       ?: buffer_adopt(segment, &hold, out);
	if (!err) {
		buffer->refs++;
		*out = buffer;
	}
	return err;
}

int neat_buffer_open(struct neat_segment *segment, uint64_t buffer_id, struct neat_buffer **buffer)
{
	int err;

	segment_lock(segment);
	err = open_locked(segment, buffer_id, buffer);
	segment_unlock(segment);
	if (err == -ENOENT)
		return fail(
			ENOENT,
			"segment '%s' has no buffer %" PRIu64 ". A buffer goes with its last "
			"holder, so keep it until it has been opened. See: neatctl buffers list",
			segment_name(segment), buffer_id);
	return err;
}

struct neat_buffer *neat_buffer_ref(struct neat_buffer *buffer)
{
	segment_lock(buffer->segment);
	buffer->refs++;
	segment_unlock(buffer->segment);
	return buffer;
}

void neat_buffer_release(struct neat_buffer *buffer)
{
	if (!buffer)
		return;
	segment_lock(buffer->segment);
	buffer_put_unlock(buffer);
}

uint64_t neat_buffer_get_id(const struct neat_buffer *buffer)
{
	return buffer->hold.id;
}

uint64_t neat_buffer_get_nbytes(const struct neat_buffer *buffer)
{
	return buffer->hold.nbytes;
}

bool neat_buffer_is_read_only(const struct neat_buffer *buffer)
{
	return buffer->hold.read_only;
}

struct neat_segment *neat_buffer_get_segment(const struct neat_buffer *buffer)
{
	return buffer->segment;
}
