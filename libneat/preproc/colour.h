/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_COLOUR_H
#define NEAT_COLOUR_H

#include <neat/preprocess.h>

/*
 * Between resampling and colour conversion a sample is an int16_t: its bits moved to the top, less
 * half the range. So an 8-bit sample keeps 8 bits of fraction.
 */
#define SAMPLE_BIAS 32768

/*
 * The colour matrix, normalisation and quantisation are all linear, so they fold into one step:
 * channel = clamp(@gain . samples + @bias, @low, @high). The bounds are black and white.
 */
struct mix {
	float gain[3], bias, low, high;
};

/* Fill in a mix for each channel of @tensor, in stored order. */
int colour_mix(struct mix *mix, const struct neat_image *image, const struct neat_tensor *tensor,
	       const struct neat_preprocess_options *options);

#endif
