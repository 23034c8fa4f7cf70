/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_OVERLAP_H
#define NEAT_OVERLAP_H

#include "tensor.h"

/* @count rows of @bytes bytes each. @stride is at least @bytes, and is never negative. */
struct strided {
	uintptr_t start;
	size_t bytes, stride, count;
};

static inline struct strided contiguous(uintptr_t start, size_t bytes)
{
	return (struct strided){ start, bytes, bytes, 1 };
}

/*
 * Whether any of @items tensors, which start at @data and lie @item_stride bytes apart, shares a
 * byte with one of the @other_count @others. A second mapping of a neat buffer counts. The gaps
 * between rows do not, so two halves of one array may be the input and the output.
 */
bool tensors_overlap(const struct tiling *tiling, const void *data, size_t items,
		     size_t item_stride, const struct strided *others, int other_count);

#endif
