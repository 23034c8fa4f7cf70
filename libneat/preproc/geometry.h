/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_GEOMETRY_H
#define NEAT_GEOMETRY_H

#include <neat/preprocess.h>
#include <stdbool.h>

/* How one axis of the stored image becomes one axis of the tensor. */
struct axis {
	uint32_t start, count; /* the tensor's pixels that show the image */
	double origin;	       /* where in the image pixel @start begins */
	double step;	       /* the image's pixels for each of those; negative if flipped */
};

struct geometry {
	struct axis x, y; /* of the stored image */
	bool transposed;  /* the image's rows become the tensor's columns */
};

/* Fit the part of @image in @box into @tensor. If there is none, both counts are 0. */
struct geometry geometry_fit(const struct neat_image *image, struct neat_box box,
			     const struct neat_tensor *tensor,
			     const struct neat_preprocess_options *options);

struct neat_affine geometry_affine(const struct geometry *geometry);

#endif
