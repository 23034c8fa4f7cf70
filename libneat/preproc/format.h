/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_FORMAT_H
#define NEAT_FORMAT_H

#include <neat/image.h>
#include <stdbool.h>

enum colour_model {
	MODEL_YUV,
	MODEL_GRAY,
	MODEL_RGB,
};

/* Sample x of a component is sample @first + x * @step of a row of its plane. */
struct component {
	uint8_t plane, first, step;
};

struct format {
	const char *name;
	const char *aliases; /* separated by spaces */
	enum colour_model model;
	struct component components[3]; /* Y, U, V or R, G, B */
	uint8_t x_shift, y_shift;	/* log2 of the subsampling of U and V */
	uint8_t depth;			/* significant bits of a sample */
	uint8_t low_bits;		/* unused bits below them */
};

/* NULL if there is no such format. */
const struct format *format_find(uint32_t format);

static inline int format_components(const struct format *format)
{
	return format->model == MODEL_GRAY ? 1 : 3;
}

static inline int format_sample_bytes(const struct format *format)
{
	return format->depth > 8 ? 2 : 1;
}

static inline uint32_t subsampled(uint32_t length, int shift)
{
	return (length + (1u << shift) - 1) >> shift;
}

#endif
