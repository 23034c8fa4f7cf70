/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_TRANSPOSE_H
#define NEAT_TRANSPOSE_H

#include <stddef.h>
#include <stdint.h>

/* GCC's generic vectors: every CPU's base instruction set has these shuffles. */
typedef int16_t samples_x8 __attribute__((vector_size(16), may_alias));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (samples_x8){ __VA_ARGS__ })
#endif

static inline void interleave_halves(const samples_x8 *from, samples_x8 *to)
{
	for (int i = 0; i < 4; i++) {
		to[2 * i] = SHUFFLE(from[i], from[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
		to[2 * i + 1] = SHUFFLE(from[i], from[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
	}
}

/* Transpose 8x8 samples. Every row is aligned to 16 bytes. */
static inline void transpose(const int16_t *from, size_t from_pitch, int16_t *to, size_t to_pitch)
{
	samples_x8 a[8], b[8];

	for (int i = 0; i < 8; i++)
		a[i] = *(const samples_x8 *)(from + i * from_pitch);
	interleave_halves(a, b);
	interleave_halves(b, a);
	interleave_halves(a, b);
	for (int i = 0; i < 8; i++)
		*(samples_x8 *)(to + i * to_pitch) = b[i];
}

#endif
