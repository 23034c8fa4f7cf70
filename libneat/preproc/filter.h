/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_FILTER_H
#define NEAT_FILTER_H

#include <stddef.h>

#include "geometry.h"

/* Kernels take this many pixels at a time. Tables and lines are padded to 2 * BLOCK. */
#define BLOCK 16

/* The samples of one component along one axis. */
struct samples {
	uint32_t count;
	uint32_t step; /* from one to the next, among those of other components */
	int shift;     /* log2 of the subsampling */
	bool centred;  /* a subsampled sample lies between its two pixels, not on the first */
};

/*
 * Output i is the sum of @weights[i * @span + k] * row[@first[i] + k]. Every @step-th weight is
 * one of the @taps, which all lie inside the row. The others are 0, and let vectors run straight
 * over other components' samples and up to the next multiple of their length.
 */
struct filter {
	uint32_t count, taps, step, span;
	bool descending; /* @first falls, because the axis is flipped */
	uint32_t *first;
	float *weights;
};

/* The span becomes a multiple of @lanes. Returns 0 or -ENOMEM; call filter_free() in both cases. */
int filter_init(struct filter *filter, const struct axis *axis, struct samples samples,
		const struct neat_preprocess_options *options, uint32_t lanes);
void filter_free(struct filter *filter);

/* The rows that make one output of a vertical filter. The first and last weights are not 0. */
struct rows {
	ptrdiff_t top, stride;
	ptrdiff_t ahead; /* from @top to that of a later line, to prefetch */
	const float *weights;
	uint32_t count;
	int16_t share; /* the second row's weight, of 32768, or 0 */
};

/*
 * Returns an array with an entry for each output, to free(), or NULL. It points into @filter. Each
 * line prefetches for the one @lead lines after it.
 */
struct rows *filter_rows(const struct filter *filter, ptrdiff_t stride, uint32_t lead);

#endif
