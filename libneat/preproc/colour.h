/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_COLOUR_H
#define NEAT_COLOUR_H

#include <neat/preprocess.h>
#include <stdbool.h>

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

/*
 * The same from YUV to three channels of bytes, in 16-bit arithmetic, which is three times as fast:
 * byte = clamp((gain . samples / 32768 + bias) >> @shift, low, high) ^ @flip.
 */
struct fixed_mix {
	int shift;   /* 0 if 16 bits are too few for this mix */
	bool clamps; /* else black and white are the ends of the range */
	int8_t flip; /* the sign bit for uint8, whose sums are made as int8; else 0 */
	struct {
		int16_t gain[3], bias;
		int8_t low, high;
	} channels[3];
};

/*
 * From YUV to three channels, where black and white are the ends of the sums' range:
 * sum = gains . samples / 32768 + @bias. A byte is the sum >> LEVEL_SHIFT, saturated. A float is
 * (level - @zero) * @scale, where level is the sum << (8 - LEVEL_SHIFT), saturated; that differs
 * from a struct mix's result by less than 0.1 in 255.
 */
struct level_mix {
	int16_t luma_gain, bias; /* the gain is 0 if the encoding has no such form */
	/* Of the first channel's chroma in channels 0 and 1, and of the last one's in 1 and 2. */
	int16_t chroma_gains[4];
	float zero[3], scale[3];
};

#define LEVEL_SHIFT 6

/* Fill in a mix for each channel of @tensor, in stored order. Fails on a bad mean or std. */
int colour_mix(struct mix *mix, const struct neat_image *image, const struct neat_tensor *tensor,
	       const struct neat_preprocess_options *options);

/* Fill in the mixes to R', G' and B', where the full signal is @scale. They have no bounds. */
void colour_signal(struct mix mix[3], const struct neat_image *image, double scale);

/* Whether three channels have the same first gain, bias and bounds. */
bool colour_is_uniform(const struct mix *mix);

/* @mix is from YUV to three channels of @dtype, int8 or uint8. */
struct fixed_mix colour_fix(const struct mix *mix, enum neat_dtype dtype);

/* @fixed is from a uniform mix. The first channel's chroma is sample @first, 1 or 2. */
struct level_mix colour_byte_levels(const struct fixed_mix *fixed, int first);

/* @image is YUV, and colour_mix() has accepted @options. */
struct level_mix colour_real_levels(const struct neat_image *image,
				    const struct neat_preprocess_options *options);

#endif
