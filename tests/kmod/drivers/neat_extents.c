// SPDX-License-Identifier: GPL-2.0-only
/*
 * The module's allocator, compiled again with a counter on each step from node
 * to node. Loading it churns @live runs, fails if a result differs from a plain
 * bitmap's, and leaves the most steps that any one call took in @most_steps.
 */
#include <linux/module.h>
#include <linux/prandom.h>
#include <linux/rbtree.h>

static unsigned int steps;

#undef rb_entry
#define rb_entry(node, type, member) (steps++, container_of(node, type, member))

#include "extent.c"

#define LONGEST 8
#define ROUNDS 4000

static unsigned int live = 1000, most_steps;
module_param(live, uint, 0);
module_param(most_steps, uint, 0444);

static struct neat_extents extents;
static unsigned long *bitmap;
static struct rnd_state random;

static void count_steps(void)
{
	most_steps = max(most_steps, steps);
	steps = 0;
}

/* No run below @from is free. */
static int take(struct neat_extent *extent, unsigned long from)
{
	unsigned long count = 1 + prandom_u32_state(&random) % LONGEST;
	unsigned long first = bitmap_find_next_zero_area(bitmap, extents.end.first, from, count, 0);

	if (neat_extent_take(&extents, extent, count) || extent->first != first)
		return -EBADE;
	count_steps();
	bitmap_set(bitmap, first, count);
	return 0;
}

static void give(struct neat_extent *extent)
{
	neat_extent_give(&extents, extent);
	count_steps();
	bitmap_clear(bitmap, extent->first, extent->count);
}

static int churn(struct neat_extent *runs)
{
	unsigned int i;
	int err = 0;

	for (i = 0; i < live && !err; i++)
		err = take(&runs[i], i ? runs[i - 1].first : 0);
	for (i = 0; i < ROUNDS && !err; i++) {
		struct neat_extent *run = &runs[prandom_u32_state(&random) % live];

		give(run);
		err = take(run, 0);
		cond_resched();
	}
	for (i = 0; i < live && !err; i++)
		give(&runs[i]);
	return err ?: neat_extents_largest_gap(&extents) == extents.end.first ? 0 : -EBADE;
}

static int __init extents_init(void)
{
	unsigned long pages = 2UL * live * LONGEST;
	struct neat_extent *runs = kvcalloc(live, sizeof(*runs), GFP_KERNEL);
	int err = -ENOMEM;

	bitmap = bitmap_zalloc(pages, GFP_KERNEL);
	prandom_seed_state(&random, 1);
	neat_extents_init(&extents, pages);
	if (live && runs && bitmap)
		err = churn(runs);
	bitmap_free(bitmap);
	kvfree(runs);
	return err;
}
module_init(extents_init);

static void __exit extents_exit(void)
{
}
module_exit(extents_exit);

MODULE_DESCRIPTION("Counts the steps of neat's allocator");
MODULE_LICENSE("GPL");
