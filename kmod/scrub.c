// SPDX-License-Identifier: GPL-2.0-only
/*
 * Zeroing is nearly all that a buffer costs, so a worker does it to freed pages,
 * and carving zeroes only what the worker has not reached. Carving still flushes
 * the whole buffer: the worker's zeroes may be in the CPU's cache.
 */
#include <linux/bitmap.h>
#include <linux/mm.h>

#include "internal.h"

/* The pages zeroed at a time under segment->lock, for which carving may wait. */
#define BATCH 64

static void scrub_work(struct work_struct *work)
{
	struct neat_segment *segment = container_of(work, struct neat_segment, scrub.work);
	struct neat_scrub *scrub = &segment->scrub;
	unsigned long first, end;

	mutex_lock(&segment->lock);
	first = find_next_bit(scrub->dirty, scrub->end, scrub->first);
	end = find_next_zero_bit(scrub->dirty, min(scrub->end, first + BATCH), first);
	if (first < end) {
		neat_backing_clear(segment, first, end - first);
		bitmap_clear(scrub->dirty, first, end - first);
	}
	scrub->first = end;
	if (scrub->first < scrub->end)
		queue_work(system_dfl_wq, work);
	mutex_unlock(&segment->lock);
}

/* The segment's pages start out zeroed. */
int neat_scrub_init(struct neat_segment *segment)
{
	struct neat_scrub *scrub = &segment->scrub;

	INIT_WORK(&scrub->work, scrub_work);
	/* A pin can write to a page after it is freed, so there no free page counts as clean. */
	if (segment->flags & NEAT_ABI_SEGMENT_PINNABLE)
		return 0;
	scrub->dirty = kvcalloc(BITS_TO_LONGS(segment->page_count), sizeof(*scrub->dirty),
				GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	return scrub->dirty ? 0 : -ENOMEM;
}

void neat_scrub_exit(struct neat_segment *segment)
{
	cancel_work_sync(&segment->scrub.work);
	kvfree(segment->scrub.dirty);
}

void neat_scrub_give(struct neat_segment *segment, const struct neat_extent *extent)
{
	struct neat_scrub *scrub = &segment->scrub;
	bool idle = scrub->first >= scrub->end;

	lockdep_assert_held(&segment->lock);
	if (!scrub->dirty)
		return;
	bitmap_set(scrub->dirty, extent->first, extent->count);
	scrub->first = idle ? extent->first : min(scrub->first, extent->first);
	scrub->end = max(idle ? 0 : scrub->end, extent->first + extent->count);
	queue_work(system_dfl_wq, &scrub->work);
}

/* Take the pages from the worker. Returns how many the caller must zero, from *@first on. */
unsigned long neat_scrub_take(struct neat_segment *segment, const struct neat_extent *extent,
			      unsigned long *first)
{
	unsigned long *dirty = segment->scrub.dirty;
	unsigned long end = extent->first + extent->count, count;

	lockdep_assert_held(&segment->lock);
	*first = dirty ? find_next_bit(dirty, end, extent->first) : extent->first;
	if (!dirty || *first == end)
		return end - *first;
	count = find_last_bit(dirty, end) + 1 - *first;
	bitmap_clear(dirty, *first, count);
	return count;
}
