// SPDX-License-Identifier: Apache-2.0
/* Who else has a buffer. */
#include "sharing.h"

#include "objects.h"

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

bool buffer_has_other_holders(struct neat_buffer *buffer)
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
