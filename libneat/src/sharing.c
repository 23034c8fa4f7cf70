// SPDX-License-Identifier: Apache-2.0
#include "sharing.h"

#include "objects.h"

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
		loans_reap(buffer);
		others = buffer_is_elsewhere(buffer);
	}
	segment_unlock(segment);
	return others;
}
