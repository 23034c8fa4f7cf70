// SPDX-License-Identifier: Apache-2.0
/* Buffers to and from DMA-BUF fds, and keeping them while others have such an fd. */
#include "clock.h"
#include "objects.h"
#include "thread.h"

int neat_buffer_export(struct neat_buffer *buffer, enum neat_mode mode, int *fd)
{
	struct neat_segment *segment = buffer->segment;
	struct access access = { .mode = mode };
	int err;

	segment_lock(segment);
	err = access_check(buffer, &access)
		      ?: segment->backend->export(segment->link, &buffer->hold, mode, false, fd);
	segment_unlock(segment);
	return err;
}

int neat_buffer_import(int fd, void (*on_release)(void *context), void *context,
		       struct neat_buffer **buffer)
{
	struct neat_segment *segment = NULL;
	const struct backend *backend;
	struct hold hold;
	struct link *link;
	int err = registry_lock_backend(&backend);

	if (err)
		return err;
	err = backend->import(fd, &link, &hold) ?: segment_adopt(backend, link, &segment);
	registry_unlock();
	if (err)
		return err;

	segment_lock(segment);
	err = buffer_adopt(segment, &hold, buffer);
	if (!err) {
		(*buffer)->own = !*segment_name(segment);
		(*buffer)->on_release = on_release;
		(*buffer)->release_context = context;
	}
	segment_put_unlock(segment);
	return err;
}

static bool has_other_holders(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;
	struct neat_segment_usage usage;
	bool held;

	/* Asking for the usage makes the backend take back what dead processes held. */
	if (!segment->backend->weaken)
		return !neat_segment_get_usage(segment, &usage) &&
		       buffer_status(buffer) & STATUS_SHARED;
	/* If this hold still counted, two importers of one DMA-BUF would wait for each other. */
	segment_lock(segment);
	held = segment->backend->weaken(segment->link, &buffer->hold);
	segment_unlock(segment);
	return held;
}

/* A holder's death wakes nobody, so this thread polls. */
static void *release_when_alone(void *buffer)
{
	const struct timespec pause = to_timespec(2 * NS_PER_MS);

	while (has_other_holders(buffer))
		nanosleep(&pause, NULL);
	neat_buffer_release(buffer);
	return NULL;
}

void import_release_later(struct neat_buffer *buffer)
{
	pthread_t thread;

	if (thread_start(&thread, release_when_alone, buffer))
		release_when_alone(buffer);
	else
		pthread_detach(thread);
}

static bool driver_has_fd(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;

	return segment->backend->export_is_held(segment->link, &buffer->hold,
						buffer->use_fds[true]);
}

/* Nothing tells when a driver puts a DMA-BUF, so this thread polls. */
static void *release_after_driver(void *context)
{
	const struct timespec pause = to_timespec(10 * NS_PER_MS);
	struct neat_buffer *buffer = context;

	segment_lock(buffer->segment);
	while (driver_has_fd(buffer)) {
		/* Without the module, an idle reader's fd looks like a driver's reference. */
		if (buffer->refs == 1 && readers_get_pid(buffer) < 0)
			readers_detach(buffer);
		segment_unlock(buffer->segment);
		nanosleep(&pause, NULL);
		segment_lock(buffer->segment);
	}
	buffer->awaits_driver = false;
	buffer_put_unlock(buffer);
	return NULL;
}

void hold_for_driver(struct neat_buffer *buffer)
{
	pthread_t thread;

	if (buffer->awaits_driver || !driver_has_fd(buffer))
		return;
	buffer->awaits_driver = true;
	buffer->refs++;
	/* Without a thread the buffer is never released, which is safe. */
	if (!thread_start(&thread, release_after_driver, buffer))
		pthread_detach(thread);
}
