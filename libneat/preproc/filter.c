// SPDX-License-Identifier: Apache-2.0
/* The weights of the resampling filters: a triangle for bilinear, and Keys's cubic for bicubic. */
#include "filter.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

/* A tap this close to the end of the filter is rounding noise, and would cost a row. */
#define EPSILON 1e-9

static double centre_of(const struct axis *axis, struct samples samples, uint32_t index)
{
	double pixel = axis->origin + (MIN(index, axis->count - 1) + 0.5) * axis->step - 0.5;

	return samples.shift ? (pixel - (samples.centred ? 0.5 : 0)) / 2 : pixel;
}

static double triangle(double distance)
{
	return 1 - distance;
}

/* With a = -0.5, which makes it the Catmull-Rom spline. */
static double cubic(double distance)
{
	if (distance < 1)
		return (1.5 * distance - 2.5) * distance * distance + 1;
	return ((-0.5 * distance + 2.5) * distance - 4) * distance + 2;
}

int filter_init(struct filter *filter, const struct axis *axis, struct samples samples,
		const struct neat_preprocess_options *options, uint32_t lanes)
{
	bool bicubic = options->interpolation == NEAT_INTERPOLATION_BICUBIC;
	double (*shape)(double) = bicubic ? cubic : triangle;
	double shrink = fmax(1, fabs(axis->step) / (1 << samples.shift));
	double scale = bicubic || options->antialias ? shrink : 1;
	double radius = bicubic ? 2 * scale : scale;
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

		/*
		 * Bicubic drops the taps past an edge, as Pillow does. Bilinear adds them to the
		 * sample at the edge, as OpenCV does.
		 */
		if (bicubic) {
			low = MAX(low, 0);
			high = MIN(high, last);
		}
		for (int at = low; at <= high; at++)
			total += shape(fabs(at - centre) / scale);
		for (int at = low; at <= high; at++)
			weights[(MIN(MAX(at, 0), last) - first) * samples.step] +=
				shape(fabs(at - centre) / scale) / total;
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
