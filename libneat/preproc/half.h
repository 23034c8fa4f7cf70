/* SPDX-License-Identifier: Apache-2.0 */
/* IEEE half precision, for the compilers and CPUs that lack it. */
#ifndef NEAT_HALF_H
#define NEAT_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t float_bits(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

static inline float bits_float(uint32_t bits)
{
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

#define HALF_MAX 65504
#define HALF_REBIAS ((127u - 15) << 23)

/* Rounds half to even. The magnitude of @value is at most HALF_MAX. */
static inline uint16_t float_to_half(float value)
{
	uint32_t sign = float_bits(value) >> 16 & 0x8000, bits = float_bits(value) & 0x7fffffff;

	/* A subnormal half: floats near 0.5 have its step of 2^-24, so adding 0.5 rounds it. */
	if (bits < float_bits(0x1p-14f))
		return sign | (float_bits(bits_float(bits) + 0.5f) - float_bits(0.5f));
	return sign | (bits - HALF_REBIAS + 0xfff + (bits >> 13 & 1)) >> 13;
}

static inline float half_to_float(uint16_t half)
{
	uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
	uint32_t normal = (rest << 13) + (rest >= 0x7c00 ? 2 * HALF_REBIAS : HALF_REBIAS);

	return bits_float(sign | (rest < 0x400 ? float_bits((int)rest * 0x1p-24f) : normal));
}

#endif
