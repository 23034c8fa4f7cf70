// SPDX-License-Identifier: Apache-2.0
/* Triangle filters. Bilinear sampling is the one of radius 1. */
#include "filter.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

/* A tap this close to the foot of the triangle is rounding noise, and would cost a row. */
#define EPSILON 1e-9

static double centre_of(const struct axis *axis, struct samples samples, uint32_t index)
{
	double pixel = axis->origin + (MIN(index, axis->count - 1) + 0.5) * axis->step - 0.5;

	return samples.shift ? (pixel - (samples.centred ? 0.5 : 0)) / 2 : pixel;
}

int filter_init(struct filter *filter, const struct axis *axis, struct samples samples,
		bool antialias, uint32_t lanes)
{
	double radius = antialias ? fmax(1, fabs(axis->step) / (1 << samples.shift)) : 1;
	uint32_t outputs = roundup(axis->count, 2 * BLOCK);
	int last = samples.count - 1;

	filter->count = axis->count;
	filter->step = samples.step;
	filter->taps = fmin(ceil(2 * radius), samples.count);
	filter->span = roundup((filter->taps - 1) * samples.step + 1, lanes);
	filter->first = calloc(outputs, sizeof(*filter->first));
	filter->weights = calloc(outputs, filter->span * sizeof(*filter->weights));
	if (!filter->first || !filter->weights)
		return -ENOMEM;

	for (uint32_t i = 0; i < outputs; i++) {
		double centre = centre_of(axis, samples, i), total = 0;
		int low = ceil(centre - radius + EPSILON), high = floor(centre + radius - EPSILON);
		int first = MIN(MAX(low, 0), (int)(samples.count - filter->taps));
		float *weights = &filter->weights[(size_t)i * filter->span];

		for (int at = low; at <= high; at++)
			total += radius - fabs(at - centre);
		/* Taps past an edge add to the sample at the edge. */
		for (int at = low; at <= high; at++)
			weights[(MIN(MAX(at, 0), last) - first) * samples.step] +=
				(radius - fabs(at - centre)) / total;
		filter->first[i] = first * samples.step;
	}
	return 0;
}

void filter_free(struct filter *filter)
{
	free(filter->first);
	free(filter->weights);
}

struct rows *filter_rows(const struct filter *filter, ptrdiff_t stride)
{
	struct rows *all = calloc(filter->count, sizeof(*all));

	for (uint32_t i = 0; all && i < filter->count; i++) {
		struct rows rows = {
			.top = (ptrdiff_t)filter->first[i] * stride,
			.stride = stride,
			.weights = &filter->weights[(size_t)i * filter->span],
			.count = filter->taps,
		};

		for (; !rows.weights[0]; rows.weights++, rows.count--)
			rows.top += stride;
		while (!rows.weights[rows.count - 1])
			rows.count--;
		if (rows.count > 1)
			rows.share = MIN(rows.weights[1] * 32768 + 0.5f, INT16_MAX);
		all[i] = rows;
		if (i)
			all[i - 1].ahead = rows.top - all[i - 1].top;
	}
	return all;
}
