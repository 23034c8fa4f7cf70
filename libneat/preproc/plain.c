// SPDX-License-Identifier: Apache-2.0
/* The kernels in plain C: vectors of one lane. */
#include <math.h>

#include "half.h"
#include "kernels.h"
#include "tensor.h"

#define LANES 1
typedef float vec;

#define splat(value) ((float)(value))
#define madd(a, b, c) ((a) * (b) + (c))
#define times(a, b) ((a) * (b))
#define load_floats(from) (*(from))
#define load_bytes(from) (*(from))
#define load_words(from, mask) (*(from) & (mask))
#define load_samples(from) (*(from))
#define store_floats(to, value) (*(to) = (value))
#define lesser(a, b) MIN(a, b)
#define greater(a, b) MAX(a, b)
#define fourth_root(value) sqrtf(sqrtf(value))
#define pick(table, x) ((table)[(int)(x)])

struct bounds {
	float low, high;
};

#define bounds_of(mix, dtype) ((struct bounds){ (mix)->low, (mix)->high })

INLINE float clamp(float value, struct bounds bounds)
{
	value = value > bounds.low ? value : bounds.low;
	return value < bounds.high ? value : bounds.high;
}

/* Round half to even without libm: after adding 1.5 * 2^23, a float has no bits of fraction. */
INLINE int32_t nearest(float value)
{
	return float_bits(value + 0x1.8p23f) - float_bits(0x1.8p23f);
}

INLINE void store_sums(int16_t *to, const vec *sums)
{
	*to = nearest(clamp(*sums, (struct bounds){ INT16_MIN, INT16_MAX }));
}

INLINE void store_samples(int16_t *to, const vec *block)
{
	for (int i = 0; i < BLOCK; i++)
		store_sums(to + i, block + i);
}

INLINE void store(void *to, int index, float value, enum neat_dtype dtype)
{
	if (dtype == NEAT_DTYPE_FLOAT32)
		((float *)to)[index] = value;
	else if (dtype == NEAT_DTYPE_FLOAT16)
		((uint16_t *)to)[index] = float_to_half(value);
	else
		((uint8_t *)to)[index] = nearest(value);
}

INLINE void store_plane(void *to, const vec *block, struct bounds bounds, enum neat_dtype dtype)
{
	for (int i = 0; i < BLOCK; i++)
		store(to, i, clamp(block[i], bounds), dtype);
}

INLINE void store_pixels(void *to, vec block[3][BLOCK], const struct bounds *bounds,
			 enum neat_dtype dtype)
{
	for (int i = 0; i < BLOCK; i++)
		for (int c = 0; c < 3; c++)
			store(to, 3 * i + c, clamp(block[c][i], bounds[c]), dtype);
}

#include "loops.h"

const struct kernels plain_kernels = {
	.name = "off",
	.lanes = LANES,
	.blend = blend,
	.convolve = convolve,
	.tone_map = tone_map,
	.emit = emit,
	.fill = memcpy,
};
