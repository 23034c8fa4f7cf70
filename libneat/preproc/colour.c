// SPDX-License-Identifier: Apache-2.0
/* From samples to the numbers that a model wants. */
#include "colour.h"

#include <float.h>
#include <math.h>

#include "error.h"
#include "format.h"
#include "half.h"
#include "tensor.h"

/* The shares of red and blue in luma. */
static const struct {
	double red, blue;
} shares[] = {
	[NEAT_MATRIX_BT601] = { 0.299, 0.114 },
	[NEAT_MATRIX_BT709] = { 0.2126, 0.0722 },
	[NEAT_MATRIX_BT2020] = { 0.2627, 0.0593 },
};

struct linear {
	double gain[3], bias;
};

enum {
	RED,
	GREEN,
	BLUE,
	LUMA
};

/* @colour (RED, GREEN, BLUE or LUMA), from 0 to 255, as a function of the samples. */
static struct linear decode(const struct neat_image *image, int colour)
{
	const struct format *format = format_find(image->format);
	bool rgb = format->model == MODEL_RGB;
	bool full = rgb || image->range == NEAT_RANGE_FULL;
	double red = shares[rgb ? NEAT_MATRIX_BT601 : image->matrix].red;
	double blue = shares[rgb ? NEAT_MATRIX_BT601 : image->matrix].blue;
	double green = 1 - red - blue;
	double white = 65536 - (65536 >> format->depth);
	double y = 255 / (full ? white : 219 * 256), c = 255 / (full ? white : 224 * 256);
	double u = 2 * (1 - blue) * c, v = 2 * (1 - red) * c;
	struct linear linear = { .bias = (SAMPLE_BIAS - (full ? 0 : 16 * 256)) * y };
	const double from_rgb[][3] = {
		{ y, 0, 0 }, { 0, y, 0 }, { 0, 0, y }, { red * y, green * y, blue * y }
	};
	const double from_yuv[][3] = {
		{ y, 0, v }, { y, -u * blue / green, -v * red / green }, { y, u, 0 }, { y, 0, 0 }
	};

	if (format->model == MODEL_GRAY)
		colour = LUMA;
	memcpy(linear.gain, rgb ? from_rgb[colour] : from_yuv[colour], sizeof(linear.gain));
	return linear;
}

static int check_normalisation(double mean, double std)
{
	if (!isfinite(mean) || !isfinite(std) || std <= 0)
		return fail(EINVAL, "mean must be finite and std above 0, not %g and %g", mean,
			    std);
	if (fabs(mean) > 1)
		return fail(EINVAL,
			    "a mean of %g is for pixels from 0 to 255, but these are from 0 to 1. "
			    "Divide mean and std by 255",
			    mean);
	if (std > 16 && std <= 255)
		return fail(EINVAL,
			    "a std of %g is for pixels from 0 to 255, but these are from 0 to 1. "
			    "Divide it by 255",
			    std);
	return 0;
}

int colour_mix(struct mix *mix, const struct neat_image *image, const struct neat_tensor *tensor,
	       const struct neat_preprocess_options *options)
{
	static const double limits[][2] = {
		[NEAT_DTYPE_FLOAT32] = { -FLT_MAX, FLT_MAX },
		[NEAT_DTYPE_FLOAT16] = { -HALF_MAX, HALF_MAX },
		[NEAT_DTYPE_INT8] = { INT8_MIN, INT8_MAX },
		[NEAT_DTYPE_UINT8] = { 0, UINT8_MAX },
	};
	const double *limit = limits[tensor->dtype];
	bool grey = tensor->channels == 1;

	for (uint32_t channel = 0; channel < tensor->channels; channel++, mix++) {
		int colour = options->bgr && !grey ? BLUE - channel : channel;
		struct linear linear = decode(image, grey ? LUMA : colour);
		double mean = options->mean[colour], std = options->std[colour];
		double unit = std * (tensor->scale ?: 1);
		double gain = 1 / (255 * unit), black = tensor->zero_point - mean / unit;
		int err = check_normalisation(mean, std);

		if (err)
			return err;
		if (dtype_is_integer(tensor->dtype) && !tensor->scale) {
			gain = 1;
			black = limit[0];
		}
		/* Below this limit, even colours far out of gamut round to an int32_t. */
		if (fabs(black) + 255 * gain > 1e8)
			return fail(EINVAL,
				    "with mean %g, std %g and scale %g, pixels would exceed 1e8",
				    mean, std, tensor->scale ?: 1);
		for (int i = 0; i < 3; i++)
			mix->gain[i] = linear.gain[i] * gain;
		mix->bias = linear.bias * gain + black;
		mix->low = fmin(fmax(black, limit[0]), limit[1]);
		mix->high = fmin(fmax(black + 255 * gain, limit[0]), limit[1]);
		/* With a mean of 1, rounding may put white just below 0. */
		if (!dtype_is_integer(tensor->dtype) && mix->high <= 0)
			mix->high = 0;
	}
	return 0;
}

void colour_signal(struct mix mix[3], const struct neat_image *image, double scale)
{
	for (int colour = RED; colour <= BLUE; colour++) {
		struct linear linear = decode(image, colour);

		for (int i = 0; i < 3; i++)
			mix[colour].gain[i] = linear.gain[i] * scale / 255;
		mix[colour].bias = linear.bias * scale / 255;
	}
}

bool colour_is_uniform(const struct mix *mix)
{
	for (int c = 1; c < 3; c++)
		if (mix[c].gain[0] != mix->gain[0] || mix[c].bias != mix->bias ||
		    mix[c].low != mix->low || mix[c].high != mix->high)
			return false;
	return true;
}

/*
 * Three gains, three products and the bias are each rounded. In levels of 255, they may add
 * FIXED_ERROR_MAX to the 1.66 that 8-bit filter weights can cause: the documented bound is 2.
 */
#define FIXED_ROUNDINGS 7
#define FIXED_ERROR_MAX 0.2

struct fixed_mix colour_fix(const struct mix *mix, enum neat_dtype dtype)
{
	int offset = dtype == NEAT_DTYPE_UINT8 ? INT8_MIN : 0;
	struct fixed_mix fixed = { .flip = offset };
	double reach = 1, level = INFINITY, one;

	for (int c = 0; c < 3; c++) {
		double gains = fabs(mix[c].gain[0]) + fabs(mix[c].gain[1]) + fabs(mix[c].gain[2]);

		reach = fmax(reach, gains * SAMPLE_BIAS + fabs(mix[c].bias + offset) + 1);
		level = fmin(level, mix[c].gain[0] * 219);
	}
	/* Use as many bits of fraction as the largest sum leaves in an int16_t. */
	fixed.shift = floor(log2((INT16_MAX - FIXED_ROUNDINGS) / reach));
	one = ldexp(1, fixed.shift);
	if (fixed.shift < 1 || FIXED_ROUNDINGS * 0.5 / one > FIXED_ERROR_MAX * level)
		return (struct fixed_mix){ 0 };
	for (int c = 0; c < 3; c++) {
		for (int i = 0; i < 3; i++)
			fixed.channels[c].gain[i] = lrint(mix[c].gain[i] * SAMPLE_BIAS * one);
		fixed.channels[c].bias = lrint((mix[c].bias + offset + 0.5) * one);
		fixed.channels[c].low = lrint(mix[c].low) + offset;
		fixed.channels[c].high = lrint(mix[c].high) + offset;
		fixed.clamps |= fixed.channels[c].high - fixed.channels[c].low < UINT8_MAX;
	}
	return fixed;
}

struct level_mix colour_byte_levels(const struct fixed_mix *fixed, int first)
{
	const int16_t *green = fixed->channels[1].gain;

	if (fixed->clamps || fixed->shift != LEVEL_SHIFT)
		return (struct level_mix){ 0 };
	return (struct level_mix){
		.luma_gain = green[0],
		.bias = fixed->channels[1].bias,
		.chroma_gains = { fixed->channels[0].gain[first], green[first], green[3 - first],
				  fixed->channels[2].gain[3 - first] },
	};
}

struct level_mix colour_real_levels(const struct neat_image *image,
				    const struct neat_preprocess_options *options)
{
	const int headroom = 1 << (8 - LEVEL_SHIFT), a = options->bgr ? 1 : 2, b = 3 - a;
	const double one = UINT16_MAX / 255.0 / headroom, gain = one * SAMPLE_BIAS;
	const struct linear first = decode(image, options->bgr ? BLUE : RED);
	const struct linear last = decode(image, options->bgr ? RED : BLUE);
	const struct linear green = decode(image, GREEN);
	struct level_mix mix = {
		.luma_gain = lrint(green.gain[0] * gain),
		.bias = lrint(green.bias * one) + INT16_MIN / headroom,
		.chroma_gains = { lrint(first.gain[a] * gain), lrint(green.gain[a] * gain),
				  lrint(green.gain[b] * gain), lrint(last.gain[b] * gain) },
	};

	for (int channel = 0; channel < 3; channel++) {
		int colour = options->bgr ? BLUE - channel : channel;

		mix.zero[channel] = lrint(options->mean[colour] * UINT16_MAX) + INT16_MIN;
		mix.scale[channel] = 1.0 / UINT16_MAX / options->std[colour];
	}
	return mix;
}
