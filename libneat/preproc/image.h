/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_PREPROC_IMAGE_H
#define NEAT_PREPROC_IMAGE_H

#include "format.h"

/* Check everything but the strides and offsets. Returns the number of planes. */
int image_check(const struct neat_image *image);

/* The part of image_check() that checks the display field. Returns 0 or -EINVAL. */
int image_check_display(const struct neat_image *image);

/* The functions below take an image that passed image_check(). */
struct neat_plane image_plane(const struct neat_image *image, int index);

/* A negative stride is checked by its length. */
int image_check_stride(const struct neat_image *image, int index);

static inline uint32_t plane_row_bytes(struct neat_plane plane)
{
	return plane.columns * plane.channels * plane.sample_bytes;
}

#endif
