// SPDX-License-Identifier: Apache-2.0
/* Builds the filter tables for a whole image, once, or for a region of it, on every frame. */
#include "resampler.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "image.h"
#include "two_pass.h"

/* Prefetch this many pixels' work before the samples are read, and at least a line's. */
#define PREFETCH_PIXELS 640

static int build_filters(struct resampler *self, const struct neat_preprocessor *job, int index)
{
	const struct neat_image *image = &job->image;
	int x_shift = index ? job->format->x_shift : 0, y_shift = index ? job->format->y_shift : 0;
	struct samples across = { subsampled(image->width, x_shift),
				  job->format->components[index].step, x_shift,
				  image->siting == NEAT_SITING_CENTER };
	struct samples down = { subsampled(image->height, y_shift), 1, y_shift,
				image->siting != NEAT_SITING_TOPLEFT };
	struct filter *x = &self->x[index], *y = &self->y[index];
	/* Only convolve() needs whole vectors of weights. Antialiasing may turn out to need it. */
	uint32_t lanes = self->gathers && !job->options.antialias ? 1 : job->kernels->lanes;

	if (filter_init(x, &self->geometry.x, across, &job->options, lanes) ||
	    filter_init(y, &self->geometry.y, down, &job->options, 1))
		return -ENOMEM;
	if (x->taps > 2 || y->taps > 2)
		self->gathers = false;
	return 0;
}

static int build_source(struct resampler *self, const struct neat_preprocessor *job, int index)
{
	struct source *source = &self->sources[index];

	if (index < 2 && build_filters(self, job, index))
		return -ENOMEM;
	source->component = job->format->components[index];
	source->x = &self->x[MIN(index, 1)];
	source->y = &self->y[MIN(index, 1)];
	if (index == 2 && source->component.plane == source[-1].component.plane)
		return 0;
	source->rows = filter_rows(source->y, job->image.strides[source->component.plane],
				   howmany(PREFETCH_PIXELS, source->x->count));
	return source->rows ? 0 : -ENOMEM;
}

/* Find the part of a row that the components in @source's plane read. A crop leaves the rest. */
static void find_used_samples(struct resampler *self, int source_count, struct source *source)
{
	source->begin = UINT32_MAX;
	for (int i = 0; i < source_count; i++) {
		const struct component *other = &self->sources[i].component;
		const struct filter *x = self->sources[i].x;
		uint32_t a = x->first[0] + other->first, b = x->first[x->count - 1] + other->first;

		if (other->plane != source->component.plane)
			continue;
		source->begin = MIN(source->begin, MIN(a, b));
		source->end = MAX(source->end, MAX(a, b) + (x->taps - 1) * x->step + 1);
	}
}

/* The last two components are gathered as a pair if they share a plane, and else alike. */
static int build_gathers(struct resampler *self, const struct neat_preprocessor *job)
{
	for (int i = 0; i < MIN(job->source_count, 2); i++) {
		struct source *source = &self->sources[i];
		bool paired = i == 1 && source[0].component.plane == source[1].component.plane;
		struct gather_row row = {
			.bytes = plane_row_bytes(job->planes[source->component.plane]),
			.format = job->format,
			.components = paired ? 2 : 1,
			.firsts = { source->component.first,
				    source[paired ? 1 : 0].component.first },
		};

		if (gather_init(&self->tables[i], source->x, &row))
			return -ENOMEM;
		source->gather = &self->tables[i];
	}
	self->sources[2].gather = self->sources[1].gather;
	return 0;
}

static bool can_gather(const struct neat_preprocessor *job)
{
	for (int i = 0; i < job->source_count; i++)
		if (plane_row_bytes(job->planes[job->format->components[i].plane]) < WIDE_WINDOW)
			return false;
	/* Tone mapping would magnify the error of the 8-bit weights that go with 8-bit samples. */
	if (job->tone_maps && job->format->depth == 8)
		return false;
	return job->kernels->gather && job->options.interpolation == NEAT_INTERPOLATION_BILINEAR;
}

int resampler_init(struct resampler *self, const struct neat_preprocessor *job, struct neat_box box)
{
	*self = (struct resampler){
		.geometry = geometry_fit(&job->image, box, &job->tensor, &job->options),
		.gathers = can_gather(job),
	};
	self->affine = geometry_affine(&self->geometry);
	if (!self->geometry.x.count)
		return 0;
	for (int i = 0; i < job->source_count; i++)
		if (build_source(self, job, i))
			return -ENOMEM;
	if (self->gathers)
		return build_gathers(self, job);
	self->two_pass = two_pass_applies(job, self);
	for (int i = 0; i < job->source_count; i++)
		find_used_samples(self, job->source_count, &self->sources[i]);
	return 0;
}

void resampler_free(struct resampler *self)
{
	for (int i = 0; i < 3; i++)
		free(self->sources[i].rows);
	for (int i = 0; i < 2; i++) {
		filter_free(&self->x[i]);
		filter_free(&self->y[i]);
		gather_free(&self->tables[i]);
	}
}
