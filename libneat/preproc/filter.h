/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_FILTER_H
#define NEAT_FILTER_H

#include "geometry.h"

/* Kernels take this many pixels at a time. Tables and lines have room for whole pairs of them. */
#define BLOCK 16

/* The samples of one component along one axis. */
struct samples {
	uint32_t count;
	uint32_t step; /* from one to the next, among those of other components */
	int shift;     /* log2 of the subsampling */
	bool centred;  /* subsampled ones lie between their pixels, not on the first */
};

/*
 * Output i is the sum of @weights[i * @span + k] * row[@first[i] + k]. Every @step-th weight is
 * one of the @taps, which all lie inside the row. The others are 0, and let vectors run straight
 * over other components' samples and up to the next multiple of their length.
 */
struct filter {
	uint32_t count, taps, step, span;
	uint32_t *first;
	float *weights;
};

/* The span becomes a multiple of @lanes. Call filter_free() even if this fails. */
int filter_init(struct filter *filter, const struct axis *axis, struct samples samples,
		bool antialias, uint32_t lanes);
void filter_free(struct filter *filter);

#endif
