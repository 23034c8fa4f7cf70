// SPDX-License-Identifier: GPL-2.0-only
/*
 * First-fit carving in O(log n). The tree holds the runs in use, and each knows
 * the gap before it and the largest gap in its subtree. Free space has no nodes,
 * so freeing a run merges its gaps with no allocation, and cannot fail.
 */
#include <linux/rbtree_augmented.h>

#include "internal.h"

static struct neat_extent *to_extent(const struct rb_node *node)
{
	return rb_entry_safe(node, struct neat_extent, node);
}

static unsigned long gap_of(const struct neat_extent *extent)
{
	return extent->gap;
}

RB_DECLARE_CALLBACKS_MAX(static, gaps, struct neat_extent, node, unsigned long, max_gap, gap_of)

static unsigned long max_gap(const struct rb_node *node)
{
	return node ? to_extent(node)->max_gap : 0;
}

static void set_gap(struct neat_extent *extent, unsigned long gap)
{
	extent->gap = gap;
	gaps.propagate(&extent->node, NULL);
}

void neat_extents_init(struct neat_extents *extents, unsigned long pages)
{
	*extents = (struct neat_extents){
		.end = { .first = pages, .gap = pages, .max_gap = pages },
	};
	rb_link_node(&extents->end.node, NULL, &extents->root.rb_node);
	rb_insert_color(&extents->end.node, &extents->root);
}

unsigned long neat_extents_largest_gap(const struct neat_extents *extents)
{
	return max_gap(extents->root.rb_node);
}

int neat_extent_take(struct neat_extents *extents, struct neat_extent *extent, unsigned long count)
{
	struct rb_node *node = extents->root.rb_node;
	struct neat_extent *next;
	struct rb_node **slot;

	if (max_gap(node) < count)
		return -ENOSPC;
	while (max_gap(node->rb_left) >= count || to_extent(node)->gap < count)
		node = max_gap(node->rb_left) >= count ? node->rb_left : node->rb_right;
	next = to_extent(node);
	*extent = (struct neat_extent){ .first = next->first - next->gap, .count = count };
	set_gap(next, next->gap - count);

	/* It goes just before @next. Its own gap is empty, so no ancestor's maximum changes. */
	for (slot = &node->rb_left; *slot; slot = &node->rb_right)
		node = *slot;
	rb_link_node(&extent->node, node, slot);
	rb_insert_augmented(&extent->node, &extents->root, &gaps);
	extents->count++;
	return 0;
}

void neat_extent_give(struct neat_extents *extents, struct neat_extent *extent)
{
	struct neat_extent *next = to_extent(rb_next(&extent->node));

	rb_erase_augmented(&extent->node, &extents->root, &gaps);
	set_gap(next, next->gap + extent->count + extent->gap);
	extents->count--;
}

/* The run that holds @page, else the first one after it, else NULL. */
struct neat_extent *neat_extent_from(struct neat_extents *extents, unsigned long page)
{
	struct rb_node *node = extents->root.rb_node;
	struct neat_extent *found = NULL;

	while (node) {
		struct neat_extent *extent = to_extent(node);

		if (extent->first + extent->count > page) {
			found = extent;
			node = node->rb_left;
		} else {
			node = node->rb_right;
		}
	}
	return found == &extents->end ? NULL : found;
}

struct neat_extent *neat_extent_next(struct neat_extents *extents, struct neat_extent *extent)
{
	extent = to_extent(rb_next(&extent->node));
	return extent == &extents->end ? NULL : extent;
}
