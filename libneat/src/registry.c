// SPDX-License-Identifier: Apache-2.0
/* What is process-wide: the choice of backend, and the open segments that fork() must split. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "objects.h"

#define DEVICE "/dev/neat"
#define CONFIG "/etc/neat/segments.toml"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, neat_segment) segments = LIST_HEAD_INITIALIZER(segments);
static const struct backend *chosen;

static bool has_view(const struct neat_buffer *buffer)
{
	return buffer->state == HOLD_TAKEN &&
	       (buffer->address_given || !LIST_EMPTY(&buffer->mappings) ||
		(buffer->receipt && receipt_needs_hold_at_fork(buffer->receipt)));
}

/*
 * A child gets holds of its own, so that its views never show the parent's next
 * frame. It gets them only where it has a view, or an idle worker process would
 * keep every pool of its parent from turning.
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
			ids[count++] = buffer->extent.id;
	}
	err = segment->backend->fork_prepare(segment->link, ids, count);
	free(ids);
	return err;
}

static void inherit_buffer(struct neat_buffer *buffer)
{
	bool viewed = has_view(buffer);
	struct neat_use *use;

	buffer->on_release = NULL;
	buffer->own = false;
	if (buffer->receipt)
		receipt_inherit(buffer);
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
	struct neat_segment *segment;

	channels_before_fork();
	registry_lock();
	LIST_FOREACH (segment, &segments, registered) {
		segment_lock(segment);
		segment->fork_failed = prepare_segment(segment) != 0;
	}
}

static void after_fork(bool child)
{
	struct neat_segment *segment;
	struct neat_buffer *buffer;
	int fork_errno = errno;

	LIST_FOREACH (segment, &segments, registered) {
		segment->backend->fork_finish(segment->link, child);
		if (child)
			LIST_FOREACH (buffer, &segment->buffers, sibling)
				inherit_buffer(buffer);
		segment_unlock(segment);
	}
	registry_unlock();
	channels_after_fork(child);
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

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static int choose(void)
{
	const char *forced = getenv("NEAT_BACKEND");

	if (forced && !*forced)
		forced = NULL;
	if (forced && !strcasecmp(forced, "host")) {
		chosen = &host_backend;
		return 0;
	}
	if (forced && strcasecmp(forced, "kernel"))
		return fail(EINVAL,
			    "NEAT_BACKEND is '%.40s'. Set it to host or kernel, or unset it",
			    forced);
	if (!access(DEVICE, F_OK)) {
		chosen = &kernel_backend;
		return 0;
	}
	if (forced || !access(CONFIG, F_OK))
		return fail(ENODEV,
			    "%s, but " DEVICE
			    " is missing. Load the module (modprobe neat), or set "
			    "NEAT_BACKEND=host to work without device engines",
			    forced ? "NEAT_BACKEND is kernel" : CONFIG " exists");
	chosen = &host_backend;
	return 0;
}

/* Returns with the lock only if it succeeds. */
int registry_lock_backend(const struct backend **backend)
{
	int err;

	registry_lock();
	err = chosen ? 0 : choose();
	*backend = chosen;
	if (err)
		registry_unlock();
	return err;
}

void registry_lock(void)
{
	pthread_mutex_lock(&lock);
}

void registry_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

void registry_add(struct neat_segment *segment)
{
	LIST_INSERT_HEAD(&segments, segment, registered);
}

struct neat_segment *registry_next(struct neat_segment *segment)
{
	return segment ? LIST_NEXT(segment, registered) : LIST_FIRST(&segments);
}

int neat_backend_name(const char **name)
{
	const struct backend *backend;
	int err = registry_lock_backend(&backend);

	if (err)
		return err;
	registry_unlock();
	*name = backend->name;
	return 0;
}

const char *neat_version(void)
{
	return NEAT_VERSION;
}
