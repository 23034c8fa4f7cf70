// SPDX-License-Identifier: Apache-2.0
/* Detects an output that would overwrite its input. */
#include "overlap.h"

#include "alias.h"

static uintptr_t end_of(struct strided rows)
{
	return rows.start + (rows.count - 1) * rows.stride + rows.bytes;
}

static bool rows_overlap(struct strided a, struct strided b)
{
	if (end_of(a) <= b.start || end_of(b) <= a.start)
		return false;
	for (size_t i = 0; i < a.count; i++) {
		uintptr_t start = a.start + i * a.stride, first_end = b.start + b.bytes;
		/* The first row of b that ends after this row of a starts. */
		size_t row = start < first_end ? 0 : (start - first_end) / b.stride + 1;

		if (row < b.count && b.start + row * b.stride < start + a.bytes)
			return true;
	}
	return false;
}

struct comparison {
	const struct tiling *tiling;
	size_t items, item_stride;
	const struct strided *others;
	int other_count;
};

static bool item_overlaps(const struct tiling *tiling, uintptr_t item, struct strided other)
{
	if (tiling->span != tiling->tile) /* Tiles are packed. */
		return rows_overlap(contiguous(item, tiling->span), other);
	for (uint32_t plane = 0; plane < tiling->planes; plane++) {
		struct strided rows = { item + plane * tiling->plane, tiling->width * tiling->pixel,
					tiling->row, tiling->height };

		if (rows_overlap(rows, other))
			return true;
	}
	return false;
}

static bool batch_overlaps(uintptr_t batch, const void *context)
{
	const struct comparison *c = context;

	for (size_t item = 0; item < c->items; item++)
		for (int i = 0; i < c->other_count; i++)
			if (item_overlaps(c->tiling, batch + item * c->item_stride, c->others[i]))
				return true;
	return false;
}

bool tensors_overlap(const struct tiling *tiling, const void *data, size_t items,
		     size_t item_stride, const struct strided *others, int other_count)
{
	struct comparison comparison = { tiling, items, item_stride, others, other_count };

	return alias_any(data, batch_overlaps, &comparison);
}

struct ranges {
	size_t first_bytes;
	struct strided second;
};

static bool ranges_overlap(uintptr_t first, const void *context)
{
	const struct ranges *ranges = context;

	return rows_overlap(contiguous(first, ranges->first_bytes), ranges->second);
}

int neat_overlaps(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
	struct ranges ranges = { a_bytes, contiguous((uintptr_t)b, b_bytes) };

	return a_bytes && b_bytes && alias_any(a, ranges_overlap, &ranges);
}
