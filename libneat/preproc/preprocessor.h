/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_PREPROCESSOR_H
#define NEAT_PREPROCESSOR_H

#include "kernels.h"
#include "tensor.h"

/* How one component of the image becomes a line of samples. */
struct source {
	struct component component;
	struct filter x, y;
	struct rows *rows;    /* for each line */
	struct gather gather; /* no steps if the component before is paired with this one */
	uint32_t begin, end;  /* the samples of a row of the plane that any of its filters weighs */
};

/* Nothing here changes after neat_preprocessor_create(). */
struct neat_preprocessor {
	const struct kernels *kernels;
	const struct format *format;
	ptrdiff_t strides[NEAT_PLANES_MAX];
	struct geometry geometry;
	struct neat_affine affine;
	struct source sources[3];
	int source_count;
	bool gathers; /* else it blends and convolves */
	bool hdr;
	struct tone_map tone_map;
	int line_count; /* lines of samples that emit() reads: 1 or 3 */
	struct encoding encoding;
	struct tiling tiling;
	char *padding;	   /* a whole row of the padding colour, as emit() would write it */
	size_t line_bytes; /* from plane to plane in that, and in any other row outside the tensor
			    */
	unsigned int threads;
};

#endif
