// SPDX-License-Identifier: Apache-2.0
/* The weights of the resampling filters: a triangle for bilinear, and Keys's cubic for bicubic. */
#include "filter.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

/* A tap this close to the end of the filter is rounding noise, and would cost reading a row. */
#define EPSILON 1e-9

/* Output i is centred on sample @start + i * @step, in which whole numbers are samples' centres. */
struct centres {
	double start, step;
};

static struct centres find_centres(const struct axis *axis, struct samples samples)
{
	double pixel = axis->origin + 0.5 * axis->step - 0.5;

	if (!samples.shift)
		return (struct centres){ pixel, axis->step };
	return (struct centres){ (pixel - (samples.centred ? 0.5 : 0)) / 2, axis->step / 2 };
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

/* Any filter, stretched by @scale, over a row of @count samples. */
static void weigh(struct filter *filter, struct centres centres, int count, bool bicubic,
		  double scale)
{
	double (*shape)(double) = bicubic ? cubic : triangle;
	double radius = bicubic ? 2 * scale : scale;

	for (uint32_t i = 0; i < filter->count; i++) {
		double centre = centres.start + i * centres.step, total = 0;
		int low = ceil(centre - radius + EPSILON), high = floor(centre + radius - EPSILON);
		int first = MIN(MAX(low, 0), count - (int)filter->taps);
		float *weights = &filter->weights[(size_t)i * filter->span];

		/*
		 * Bicubic drops the taps past an edge, as Pillow does. Bilinear adds them to the
		 * sample at the edge, as OpenCV does.
		 */
		if (bicubic) {
			low = MAX(low, 0);
			high = MIN(high, count - 1);
		}
		for (int at = low; at <= high; at++)
			total += shape(fabs(at - centre) / scale);
		for (int at = low; at <= high; at++)
			weights[(MIN(MAX(at, 0), count - 1) - first) * filter->step] +=
				shape(fabs(at - centre) / scale) / total;
		filter->first[i] = first * filter->step;
	}
}

/* The same for an unstretched triangle, several times faster: regions do this on every frame. */
static void weigh_two_taps(struct filter *filter, struct centres centres, int count)
{
	const int outputs = filter->count, step = filter->step;
	const double last = count - 1;
	float *weights = filter->weights;

	for (int i = 0; i < outputs; i++, weights += filter->span) {
		double centre = centres.start + i * centres.step;
		int first = MIN(MAX((int)(centre + EPSILON), 0), count - 2);
		double right = (centre < last ? centre : last) - first;

		weights[step] = right > EPSILON ? right : 0;
		weights[0] = 1 - weights[step];
		filter->first[i] = first * step;
	}
}

int filter_init(struct filter *filter, const struct axis *axis, struct samples samples,
		const struct neat_preprocess_options *options, uint32_t lanes)
{
	bool bicubic = options->interpolation == NEAT_INTERPOLATION_BICUBIC;
	struct centres centres = find_centres(axis, samples);
	double scale = bicubic || options->antialias ? fmax(1, fabs(centres.step)) : 1;
	uint32_t outputs = roundup(axis->count, 2 * BLOCK), last = axis->count - 1;

	filter->count = axis->count;
	filter->step = samples.step;
	filter->descending = axis->step < 0;
	filter->taps = fmin(ceil((bicubic ? 4 : 2) * scale), samples.count);
	filter->span = roundup((filter->taps - 1) * samples.step + 1, lanes);
	filter->first = calloc(outputs, sizeof(*filter->first) + filter->span * sizeof(float));
	if (!filter->first)
		return -ENOMEM;
	filter->weights = (float *)(filter->first + outputs);

	if (!bicubic && scale == 1 && samples.count > 1)
		weigh_two_taps(filter, centres, samples.count);
	else
		weigh(filter, centres, samples.count, bicubic, scale);
	/* Kernels make whole blocks. The spare outputs read the same samples as the last. */
	for (size_t i = filter->count; i < outputs; i++) {
		filter->first[i] = filter->first[last];
		filter->weights[i * filter->span] = filter->weights[(size_t)last * filter->span];
	}
	return 0;
}

void filter_free(struct filter *filter)
{
	free(filter->first);
}

struct rows *filter_rows(const struct filter *filter, ptrdiff_t stride, uint32_t lead)
{
	const uint32_t outputs = filter->count, taps = filter->taps, *firsts = filter->first;
	const size_t span = filter->span;
	struct rows *all = malloc(outputs * sizeof(*all));

	for (uint32_t i = 0; all && i < outputs; i++) {
		const float *weights = &filter->weights[i * span];
		ptrdiff_t first = firsts[i];
		uint32_t count = taps;

		for (; !*weights; weights++, count--)
			first++;
		while (!weights[count - 1])
			count--;
		all[i] = (struct rows){
			.top = first * stride,
			.stride = stride,
			.weights = weights,
			.count = count,
			.share = count > 1 ? MIN((int32_t)(weights[1] * 32768 + 0.5f), INT16_MAX)
					   : 0,
		};
		if (i >= lead)
			all[i - lead].ahead = all[i].top - all[i - lead].top;
	}
	return all;
}
