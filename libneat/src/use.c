// SPDX-License-Identifier: Apache-2.0
/* Jobs: an engine's access to a range of a buffer. A struct neat_use is the handle of one. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "objects.h"

/* The description of an open mapping, for an error message. */
typedef char view_name[sizeof(((struct neat_mapping *)0)->label) + 80];

static bool strict(void)
{
	const char *value = getenv("NEAT_STRICT");

	return value && *value && strcmp(value, "0");
}

static int check_tag(const struct neat_segment *segment, const char *engine, enum neat_mode mode)
{
	const struct neat_segment_info *info = &segment->link->info;
	int err = name_check("engine", engine);

	/* An imported DMA-BUF has a nameless segment with no tags. Any engine may use it. */
	if (err || !*info->name)
		return err;
	for (uint32_t i = 0; i < info->engine_count; i++) {
		if (strcmp(info->engines[i].name, engine))
			continue;
		if (mode & NEAT_WRITE && info->engines[i].read_only)
			return fail(
				EACCES,
				"segment '%s' is read-only for engine '%s'. Use READ, or create "
				"the segment with the tag '%s' in place of '%s:ro'",
				info->name, engine, engine, engine);
		return 0;
	}
	return fail(EACCES,
		    "engine '%s' is not in the tags of segment '%s'. Name it among the engines "
		    "when you create the segment",
		    engine, info->name);
}

/* Set the job's flags from the open mappings that it overlaps. Describe one that would go stale. */
static void find_views(struct neat_buffer *buffer, struct job *job, view_name name)
{
	struct neat_mapping *view;

	if (buffer->segment->link->info.flags & NEAT_SEGMENT_UNCACHED)
		return;
	LIST_FOREACH (view, &buffer->mappings, sibling) {
		if (!access_overlaps(&view->access, &job->access))
			continue;
		job->cpu_dirty |= !!(view->access.mode & NEAT_WRITE);
		if (view->no_wait || !(job->access.mode & NEAT_WRITE))
			continue;
		job->cpu_live = true;
		snprintf(name, sizeof(view_name), "bytes %" PRIu64 " to %" PRIu64 "%s%s",
			 view->access.offset, view->access.offset + view->access.length,
			 *view->label ? ", made at " : "", view->label);
	}
}

static int fail_live_view(const struct neat_use *use, const view_name name)
{
	return fail(EBUSY,
		    "%s can't write to buffer %" PRIu64
		    ": without cache coherence, that would make "
		    "a live view stale (%s). Close the mapping and delete its arrays first",
		    use->job.engine ?: "an external engine", use->buffer->hold.id, name);
}

static int get_use_fd(struct neat_use *use)
{
	struct neat_buffer *buffer = use->buffer;
	struct neat_segment *segment = buffer->segment;
	enum neat_mode mode = use->writable_fd ? NEAT_READ_WRITE : NEAT_READ;
	/* Kept for the next job, so that runtimes can cache what they import from it. */
	int *fd = &buffer->use_fds[use->writable_fd];
	int err = 0;

	if (*fd < 0)
		err = segment->backend->export(segment->link, &buffer->hold, mode, true, fd);
	/* Without the module, a DMA-BUF has only the mode that it was made with. */
	if (err == -EOPNOTSUPP && !use->writable_fd && !buffer->hold.read_only) {
		use->writable_fd = true;
		return get_use_fd(use);
	}
	return err;
}

static int add_use(struct neat_use *use, int64_t timeout_ns, view_name stale)
{
	struct neat_buffer *buffer = use->buffer;
	struct job *job = &use->job;
	int err = access_check(buffer, &job->access) ?: access_check_own_uses(buffer, &job->access);

	err = err ?: readers_wait(buffer, &job->access, timeout_ns);
	if (err)
		return err;
	find_views(buffer, job, stale);
	if (job->cpu_live && strict())
		return fail_live_view(use, stale);
	err = job->engine ? 0 : get_use_fd(use);
	if (err)
		return err;
	LIST_INSERT_HEAD(&buffer->uses, use, sibling);
	buffer->refs++;
	return 0;
}

static void remove_use(struct neat_use *use)
{
	segment_lock(use->buffer->segment);
	LIST_REMOVE(use, sibling);
	buffer_put_unlock(use->buffer);
}

static int begin(struct neat_buffer *buffer, const char *engine, struct access access, bool scoped,
		 int64_t timeout_ns, struct neat_use **out)
{
	struct neat_segment *segment = buffer->segment;
	struct neat_use *use = calloc(1, sizeof(*use));
	view_name stale;
	int err;

	if (!use)
		return fail_no_memory();
	use->buffer = buffer;
	use->thread = pthread_self();
	use->scoped = scoped;
	use->job.access = access;
	use->writable_fd = !buffer->hold.read_only && !access.read_only_fd;
	use->job.engine = engine ? strcpy(use->engine, engine) : NULL;

	segment_lock(segment);
	err = add_use(use, timeout_ns, stale);
	segment_unlock(segment);
	if (err)
		goto free_use;
	err = segment->backend->job_begin(segment->link, &buffer->hold, &use->job, timeout_ns);
	if (err)
		goto remove;
	*out = use;
	return 0;

remove:
	if (err == -EBUSY && use->job.cpu_live)
		fail_live_view(use, stale);
	remove_use(use);
free_use:
	free(use);
	return err;
}

int neat_buffer_use(struct neat_buffer *buffer, const char *engine, enum neat_mode mode,
		    uint64_t offset, uint64_t length, int64_t timeout_ns, struct neat_use **use)
{
	struct access access = { .offset = offset, .length = length, .mode = mode };

	return check_tag(buffer->segment, engine, mode)
		       ?: begin(buffer, engine, access, true, timeout_ns, use);
}

int neat_buffer_begin(struct neat_buffer *buffer, const char *engine, enum neat_mode mode,
		      uint64_t offset, uint64_t length, int64_t timeout_ns, struct neat_use **use)
{
	struct access access = { .offset = offset, .length = length, .mode = mode };

	return check_tag(buffer->segment, engine, mode)
		       ?: begin(buffer, engine, access, false, timeout_ns, use);
}

int neat_buffer_use_fd(struct neat_buffer *buffer, enum neat_mode mode, int64_t timeout_ns,
		       struct neat_use **use)
{
	return begin(buffer, NULL, (struct access){ .mode = mode }, true, timeout_ns, use);
}

int neat_buffer_use_fd_to_read(struct neat_buffer *buffer, bool trusted, int64_t timeout_ns,
			       struct neat_use **use)
{
	struct access access = { .mode = NEAT_READ, .read_only_fd = !trusted };

	if (trusted && buffer->hold.read_only)
		return fail(EACCES,
			    "buffer %" PRIu64
			    " came to this process read-only, so only its owner can "
			    "give a driver a writable fd. Copy it into a buffer of your own first",
			    buffer->hold.id);
	return begin(buffer, NULL, access, true, timeout_ns, use);
}

uint64_t neat_use_get_paddr(const struct neat_use *use)
{
	return use->job.paddr;
}

int neat_use_get_fd(const struct neat_use *use)
{
	return use->job.engine || !use->buffer ? -1 : use->buffer->use_fds[use->writable_fd];
}

int neat_use_abort(struct neat_use *use)
{
	struct neat_buffer *buffer = use ? use->buffer : NULL;
	struct neat_segment *segment;
	int err = 0;

	if (!buffer)
		return 0;
	segment = buffer->segment;
	if (use->job.engine && !use->inherited)
		err = segment->backend->job_abort(segment->link, &use->job);
	else if (!use->inherited)
		segment->backend->job_end(segment->link, &buffer->hold, &use->job);
	/* The job is still running, so it must keep its buffer. */
	if (err)
		return err;

	segment_lock(segment);
	/* A driver that makes no fences, as in V4L2, may write for as long as it has the fd. */
	if (!use->job.engine && !use->inherited && use->job.access.mode & NEAT_WRITE)
		hold_for_driver(buffer);
	/* Let go of the buffer, so that a reset frees it even while this handle lives. */
	LIST_REMOVE(use, sibling);
	use->buffer = NULL;
	use->segment = segment;
	segment->refs++;
	buffer_put_unlock(buffer);
	return 0;
}

static void free_aborted(struct neat_use *use)
{
	segment_lock(use->segment);
	segment_put_unlock(use->segment);
	free(use);
}

void neat_use_abandon(struct neat_use *use)
{
	/* If the abort fails, the handle is leaked, which keeps the buffer from being reused. */
	if (use && !neat_use_abort(use))
		free_aborted(use);
}

static int end_aborted(struct neat_use *use)
{
	struct neat_segment *segment = use->segment;
	int err = 0;

	if (use->job.engine && !use->inherited)
		err = segment->backend->job_end_aborted(segment->link, &use->job);
	free_aborted(use);
	return err;
}

int neat_use_end(struct neat_use *use)
{
	struct neat_segment *segment;
	int err = 0;

	if (!use)
		return 0;
	if (!use->buffer)
		return end_aborted(use);
	segment = use->buffer->segment;
	if (!use->inherited)
		err = segment->backend->job_end(segment->link, &use->buffer->hold, &use->job);
	remove_use(use);
	free(use);
	return err;
}

int neat_buffer_get_paddr(struct neat_buffer *buffer, const char *engine, uint64_t *paddr)
{
	struct neat_segment *segment = buffer->segment;
	int err = engine ? check_tag(segment, engine, NEAT_READ) : 0;

	if (err)
		return err;
	segment_lock(segment);
	err = buffer_take(buffer)
		      ?: segment->backend->get_paddr(segment->link, &buffer->hold, engine, paddr);
	segment_unlock(segment);
	return err;
}
