/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_FRAME_H
#define NEAT_FRAME_H

#include <neat/preprocess.h>
#include <stdbool.h>

struct resampler;

/* Check the addresses of an image, and of @items tensors that lie @item_stride bytes apart. */
int frame_check(const struct neat_preprocessor *job, const void *const *planes, const void *out,
		size_t items, size_t item_stride);

/*
 * Fill the tensor at @out with what @resampler makes of the image, and with the padding if @pads.
 * Returns 0 or -ENOMEM, with no message.
 */
int frame_fill(const struct neat_preprocessor *job, const struct resampler *resampler,
	       const void *const *planes, void *out, bool pads, unsigned int threads);

/*
 * With @pads, this is neat_preprocessor_run(). Without, @out is a pipeline's own buffer, which this
 * job has filled before: its padding is left as it is, and the addresses are not checked again.
 */
int frame_run(const struct neat_preprocessor *job, const void *const *planes, void *out, bool pads);

#endif
