// SPDX-License-Identifier: Apache-2.0
/* The kernels for x86-64 with AVX2, FMA and F16C. */
#include "kernels.h"
#include "tensor.h"

#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define LANES 8
typedef __m256 vec;

#define splat _mm256_set1_ps
#define madd _mm256_fmadd_ps
#define load_floats _mm256_loadu_ps
#define store_floats _mm256_storeu_ps
#define load_128(from) _mm_loadu_si128((const __m128i *)(from))
#define load_256(from) _mm256_load_si256((const __m256i *)(from))
#define store_128(to, value) _mm_storeu_si128((__m128i *)(to), value)
#define store_256(to, value) _mm256_storeu_si256((__m256i *)(to), value)

INLINE vec load_bytes(const uint8_t *from)
{
	return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from)));
}

INLINE vec load_words(const uint16_t *from, uint16_t mask)
{
	return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(load_128(from)) & _mm256_set1_epi32(mask));
}

INLINE vec load_samples(const int16_t *from)
{
	return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(load_128(from)));
}

INLINE void store_sums(int16_t *to, const vec *v)
{
	vec a = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
	vec b = _mm256_hadd_ps(_mm256_hadd_ps(v[4], v[5]), _mm256_hadd_ps(v[6], v[7]));
	__m256i sums = _mm256_cvtps_epi32(_mm256_blend_ps(a, b, 0xf0) +
					  _mm256_permute2f128_ps(a, b, 0x21));

	store_128(to,
		  _mm_packs_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1)));
}

/* Floats, or 16-bit integers: those are clamped after rounding, twice as many at a time. */
struct bounds {
	vec low, high;
};

INLINE struct bounds bounds_of(const struct mix *mix, enum neat_dtype dtype)
{
	__m256i low = _mm256_cvtps_epi32(splat(mix->low));
	__m256i high = _mm256_cvtps_epi32(splat(mix->high));

	if (!dtype_is_integer(dtype))
		return (struct bounds){ splat(mix->low), splat(mix->high) };
	return (struct bounds){ (vec)_mm256_packs_epi32(low, low),
				(vec)_mm256_packs_epi32(high, high) };
}

INLINE vec clamp(vec value, struct bounds bounds)
{
	return _mm256_min_ps(_mm256_max_ps(value, bounds.low), bounds.high);
}

/* Pixels 0-3 and 8-11 come out in the low half, 4-7 and 12-15 in the high one. */
INLINE __m256i round_block(const vec *block, struct bounds bounds)
{
	__m256i words =
		_mm256_packs_epi32(_mm256_cvtps_epi32(block[0]), _mm256_cvtps_epi32(block[1]));

	return _mm256_min_epi16(_mm256_max_epi16(words, (__m256i)bounds.low), (__m256i)bounds.high);
}

INLINE __m128i narrow(__m256i words, enum neat_dtype dtype)
{
	__m128i low = _mm256_castsi256_si128(words), high = _mm256_extracti128_si256(words, 1);

	return _mm_shuffle_epi32(dtype == NEAT_DTYPE_INT8 ? _mm_packs_epi16(low, high)
							  : _mm_packus_epi16(low, high),
				 0xd8);
}

INLINE void store_real(void *to, int index, vec value, enum neat_dtype dtype)
{
	if (dtype == NEAT_DTYPE_FLOAT32)
		store_floats((float *)to + index * LANES, value);
	else
		store_128((__m128i *)to + index, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_plane(void *to, const vec *block, struct bounds bounds, enum neat_dtype dtype)
{
	if (dtype_is_integer(dtype)) {
		store_128(to, narrow(round_block(block, bounds), dtype));
		return;
	}
	store_real(to, 0, clamp(block[0], bounds), dtype);
	store_real(to, 1, clamp(block[1], bounds), dtype);
}

/*
 * Three and a vector's length share no factor. So one shuffle of a channel puts each of its
 * elements in the lane that it has in one of the three outputs, and blends do the rest.
 */
INLINE void interleave_reals(void *to, vec r, vec g, vec b, enum neat_dtype dtype)
{
	r = _mm256_permutevar8x32_ps(r, _mm256_setr_epi32(0, 3, 6, 1, 4, 7, 2, 5));
	g = _mm256_permutevar8x32_ps(g, _mm256_setr_epi32(5, 0, 3, 6, 1, 4, 7, 2));
	b = _mm256_permutevar8x32_ps(b, _mm256_setr_epi32(2, 5, 0, 3, 6, 1, 4, 7));
	store_real(to, 0, _mm256_blend_ps(_mm256_blend_ps(r, g, 0x92), b, 0x24), dtype);
	store_real(to, 1, _mm256_blend_ps(_mm256_blend_ps(b, r, 0x92), g, 0x24), dtype);
	store_real(to, 2, _mm256_blend_ps(_mm256_blend_ps(g, b, 0x92), r, 0x24), dtype);
}

INLINE void interleave_bytes(__m128i *to, __m128i r, __m128i g, __m128i b)
{
	__m128i order = _mm_setr_epi8(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5);
	__m128i second = _mm_setr_epi8(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0);
	__m128i third = _mm_slli_si128(second, 1);

	r = _mm_shuffle_epi8(r, order);
	g = _mm_shuffle_epi8(g, _mm_alignr_epi8(order, order, 15));
	b = _mm_shuffle_epi8(b, _mm_alignr_epi8(order, order, 14));
	store_128(to, _mm_blendv_epi8(_mm_blendv_epi8(r, g, second), b, third));
	store_128(to + 1, _mm_blendv_epi8(_mm_blendv_epi8(g, b, second), r, third));
	store_128(to + 2, _mm_blendv_epi8(_mm_blendv_epi8(b, r, second), g, third));
}

INLINE void store_pixels(char *to, vec block[3][2], const struct bounds *bounds,
			 enum neat_dtype dtype)
{
	if (dtype_is_integer(dtype)) {
		interleave_bytes((__m128i *)to, narrow(round_block(block[0], bounds[0]), dtype),
				 narrow(round_block(block[1], bounds[1]), dtype),
				 narrow(round_block(block[2], bounds[2]), dtype));
		return;
	}
	for (int i = 0; i < 2; i++)
		interleave_reals(to + i * 3 * LANES * dtype_bytes(dtype),
				 clamp(block[0][i], bounds[0]), clamp(block[1][i], bounds[1]),
				 clamp(block[2][i], bounds[2]), dtype);
}

INLINE __m256i pick(const uint8_t *row, const uint32_t *offsets, __m256i shuffle)
{
	return _mm256_shuffle_epi8(_mm256_loadu2_m128i((const __m128i *)(row + offsets[1]),
						       (const __m128i *)(row + offsets[0])),
				   shuffle);
}

INLINE void gather_as(const struct gather *table, const struct rows *rows, int16_t *const *lines,
		      uint32_t windows, bool paired, bool two_rows)
{
	const uint8_t *upper = rows->top, *lower = two_rows ? upper + rows->stride : upper;
	const uint8_t *next_upper = upper + rows->ahead, *next_lower = lower + rows->ahead;
	const __m256i upper_weight = _mm256_set1_epi16(32768 - lower_share(rows));
	const __m256i lower_weight = _mm256_set1_epi16(lower_share(rows));
	const uint32_t *offsets = *table->offsets;
	const __m256i *bytes = (const __m256i *)table->bytes;
	int16_t *first = lines[0], *second = paired ? lines[1] : NULL;

	for (size_t step = 0, steps = table->steps; step < steps; step++) {
		/* The multiplier wants signed bytes. Flipping the top bit subtracts the bias. */
		__m256i a = _mm256_set1_epi8(-128), b = a, weights;

		for (uint32_t k = 0; k < windows; k++, offsets += 2) {
			__m256i shuffle = load_256(bytes++);

			a ^= pick(upper, offsets, shuffle);
			if (two_rows)
				b ^= pick(lower, offsets, shuffle);
			if (k % 2 == 0) {
				__builtin_prefetch(next_upper + offsets[k / 2 % 2]);
				if (two_rows)
					__builtin_prefetch(next_lower + offsets[k / 2 % 2]);
			}
		}
		weights = load_256(bytes++);
		a = _mm256_maddubs_epi16(weights, a);
		if (two_rows)
			a = _mm256_adds_epi16(_mm256_mulhrs_epi16(a, upper_weight),
					      _mm256_mulhrs_epi16(_mm256_maddubs_epi16(weights, b),
								  lower_weight));
		if (paired) {
			a = _mm256_permute4x64_epi64(a, 0xd8);
			store_128(first + 8 * step, _mm256_castsi256_si128(a));
			store_128(second + 8 * step, _mm256_extracti128_si256(a, 1));
		} else {
			store_256(first + 16 * step, a);
		}
	}
}

#define HAS_GATHER
#include "loops.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const struct kernels avx2_kernels = { "avx2", LANES, gather, blend, convolve, emit };
#endif
