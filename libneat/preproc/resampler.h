/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_RESAMPLER_H
#define NEAT_RESAMPLER_H

#include "kernels.h"

struct neat_preprocessor;

/* How one component of the image becomes a line of samples. */
struct source {
	struct component component;
	const struct filter *x, *y;
	struct rows *rows; /* one for each line; NULL if the second component's serve this third */
	const struct gather *gather;
	uint32_t begin, end; /* the samples of a row of the plane that blend() must produce */
};

/* The tables that resize one box of an image. They point into the struct, so do not copy it. */
struct resampler {
	struct geometry geometry;
	struct neat_affine affine;
	bool gathers;  /* it uses the gather() kernel; else blend() and convolve() */
	bool two_pass; /* it calls those two through two_pass_line() */
	struct source sources[3];
	/* Each for the first component, and for the other two. */
	struct filter x[2], y[2];
	struct gather tables[2];
};

/* Returns 0 or -ENOMEM, with no message. Call resampler_free() in both cases. */
int resampler_init(struct resampler *resampler, const struct neat_preprocessor *job,
		   struct neat_box box);
void resampler_free(struct resampler *resampler);

#endif
