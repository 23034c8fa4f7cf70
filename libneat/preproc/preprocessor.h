/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_PREPROCESSOR_H
#define NEAT_PREPROCESSOR_H

#include "resampler.h"
#include "tensor.h"

/* Nothing here changes after neat_preprocessor_create(). */
struct neat_preprocessor {
	struct neat_image image; /* with no stride of 0 */
	struct neat_tensor tensor;
	struct neat_preprocess_options options;
	struct neat_plane planes[NEAT_PLANES_MAX];
	const struct kernels *kernels;
	const struct format *format;
	int source_count; /* components of the image that are read: 1 or 3 */
	int line_count;	  /* distinct lines that emit() reads: 3 if tone-mapped, else the same */
	struct resampler whole_image;
	bool tone_maps;
	struct tone_map tone_map;
	struct encoding encoding;
	struct tiling tiling;
	char *padding;	      /* a whole row of the padding colour, as emit() would write it */
	size_t line_bytes;    /* from plane to plane in @padding, and in a thread's staging row */
	unsigned int threads; /* for the whole image */
};

/* How many threads to use on a job that writes about @samples elements. */
unsigned int preprocessor_threads(const struct neat_preprocessor *job, double samples);

#endif
