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
typedef __m256i words;
typedef __m256i bytes;

#define splat _mm256_set1_ps
#define madd _mm256_fmadd_ps
#define times _mm256_mul_ps
#define load_floats _mm256_loadu_ps
#define store_floats _mm256_storeu_ps
#define lesser _mm256_min_ps
#define greater _mm256_max_ps
#define fourth_root(value) _mm256_rsqrt_ps(_mm256_rsqrt_ps(value))
#define pick(table, x) _mm256_permutevar8x32_ps(load_floats(table), _mm256_cvttps_epi32(x))
#define load_128(from) _mm_loadu_si128((const __m128i *)(from))
#define load_256(from) _mm256_loadu_si256((const __m256i *)(from))
#define store_128(to, value) _mm_storeu_si128((__m128i *)(to), value)
#define store_256(to, value) _mm256_storeu_si256((__m256i *)(to), value)

#define splat_words _mm256_set1_epi16
#define load_table load_256
#define store_block store_256
#define add_words _mm256_add_epi16
#define scale_words _mm256_mulhrs_epi16
#define scale_weights(weights, by) _mm256_mulhi_epu16(weights, splat_words(2 * (by)))
#define splat_bytes _mm256_set1_epi8
#define store_bytes store_256
#define clamp_bytes(value, low, high) _mm256_min_epi8(_mm256_max_epi8(value, low), high)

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

INLINE void store_samples(int16_t *to, const vec *block)
{
	__m256i packed =
		_mm256_packs_epi32(_mm256_cvtps_epi32(block[0]), _mm256_cvtps_epi32(block[1]));

	store_256(to, _mm256_permute4x64_epi64(packed, 0xd8));
}

/* The same result as _mm256_hadd_ps(), which is slow on AMD's cores. */
INLINE vec add_pairs(vec a, vec b)
{
	return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
}

INLINE void store_sums(int16_t *to, const vec *v)
{
	vec a = add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3]));
	vec b = add_pairs(add_pairs(v[4], v[5]), add_pairs(v[6], v[7]));
	__m256i sums = _mm256_cvtps_epi32(_mm256_blend_ps(a, b, 0xf0) +
					  _mm256_permute2f128_ps(a, b, 0x21));

	store_128(to,
		  _mm_packs_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1)));
}

/* For an integer dtype these hold 16-bit integers, which clamp twice as many lanes at a time. */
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

/*
 * The upper bound is never negative, so an integer minimum orders the floats correctly. It does
 * not compete with the multiplications for execution ports.
 */
INLINE vec clamp(vec value, struct bounds bounds)
{
	return (vec)_mm256_min_epi32((__m256i)_mm256_max_ps(value, bounds.low),
				     (__m256i)bounds.high);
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
 * Interleave R, G and B. 3 and the number of lanes are coprime. So one shuffle of a channel puts
 * each of its elements in the lane that it has in one of the three outputs, and blends do the rest.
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

/* As interleave_reals(), within each 128-bit half, whose 16 pixels make 48 bytes. */
INLINE void interleave_bytes(bytes *v)
{
	bytes order = _mm256_broadcastsi128_si256(
		_mm_setr_epi8(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5));
	bytes second = _mm256_broadcastsi128_si256(
		_mm_setr_epi8(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0));
	bytes third = _mm256_slli_si256(second, 1);
	bytes r = _mm256_shuffle_epi8(v[0], order);
	bytes g = _mm256_shuffle_epi8(v[1], _mm256_alignr_epi8(order, order, 15));
	bytes b = _mm256_shuffle_epi8(v[2], _mm256_alignr_epi8(order, order, 14));

	v[0] = _mm256_blendv_epi8(_mm256_blendv_epi8(r, g, second), b, third);
	v[1] = _mm256_blendv_epi8(_mm256_blendv_epi8(g, b, second), r, third);
	v[2] = _mm256_blendv_epi8(_mm256_blendv_epi8(b, r, second), g, third);
}

INLINE void store_pixels(char *to, vec block[3][2], const struct bounds *bounds,
			 enum neat_dtype dtype)
{
	if (dtype_is_integer(dtype)) {
		bytes v[3];

		for (int c = 0; c < 3; c++)
			v[c] = _mm256_castsi128_si256(
				narrow(round_block(block[c], bounds[c]), dtype));
		interleave_bytes(v);
		for (int i = 0; i < 3; i++)
			store_128(to + 16 * i, _mm256_castsi256_si128(v[i]));
		return;
	}
	for (int i = 0; i < 2; i++)
		interleave_reals(to + i * 3 * LANES * dtype_bytes(dtype),
				 clamp(block[0][i], bounds[0]), clamp(block[1][i], bounds[1]),
				 clamp(block[2][i], bounds[2]), dtype);
}

INLINE bytes pack_blocks(const words *blocks, int shift)
{
	return _mm256_packs_epi16(_mm256_srai_epi16(blocks[0], shift),
				  _mm256_srai_epi16(blocks[1], shift));
}

/* pack_blocks() works within 128-bit halves, so load the 32 samples in the order that it undoes. */
INLINE words load_block(const int16_t *from, size_t index)
{
	return _mm256_loadu2_m128i((const __m128i *)from + index + 2,
				   (const __m128i *)from + index);
}

INLINE void store_byte_pixels(char *to, bytes *v)
{
	interleave_bytes(v);
	store_256(to, _mm256_inserti128_si256(v[0], _mm256_castsi256_si128(v[1]), 1));
	store_256(to + 32, _mm256_blend_epi32(v[2], v[0], 0xf0));
	store_256(to + 64, _mm256_permute2x128_si256(v[1], v[2], 0x31));
}

/* Shuffle the cursor's taps out of @row, and XOR them into @taps. */
INLINE __m256i gather_taps(const struct cursor *at, const uint8_t *row, __m256i taps)
{
	__m256i halves[2] = { 0 };

	for (uint32_t k = 0; k < at->windows; k++) {
		const __m128i *low = (const void *)row + at->offsets[k][0];
		const __m128i *high = (const void *)row + at->offsets[k][1];

		if (at->wide) {
			halves[0] ^=
				_mm256_shuffle_epi8(load_256(low), load_256(at->shuffles[2 * k]));
			halves[1] ^= _mm256_shuffle_epi8(load_256(high),
							 load_256(at->shuffles[2 * k + 1]));
		} else {
			taps ^= _mm256_shuffle_epi8(_mm256_loadu2_m128i(high, low),
						    load_256(at->shuffles[k]));
		}
	}
	if (at->wide)
		taps ^= _mm256_blend_epi32(halves[0], halves[1], 0xf0) ^
			_mm256_permute2x128_si256(halves[0], halves[1], 0x21);
	return taps;
}

/* The multiplications take signed taps. Flipping a tap's top bit subtracts SAMPLE_BIAS. */
INLINE words gather_bytes(const struct cursor *at, const uint8_t *const *rows, int count)
{
	words sums = _mm256_setzero_si256();

	for (int i = 0; i < count; i++) {
		__m256i taps = gather_taps(at, rows[i], _mm256_set1_epi8(INT8_MIN));

		sums = add_words(sums, _mm256_maddubs_epi16(load_256(cursor_weights(at, i)), taps));
	}
	return sums;
}

INLINE __m256i weigh_words(const struct cursor *at, const uint8_t *row)
{
	__m256i taps = gather_taps(at, row, _mm256_setzero_si256());

	taps = _mm256_mullo_epi16(taps, splat_words(at->sample_gain));
	taps = (taps & splat_words(at->sample_mask)) ^ splat_words(INT16_MIN);
	return _mm256_srai_epi32(_mm256_madd_epi16(taps, load_256(cursor_weights(at, 0))),
				 WORD_WEIGHT_BITS);
}

INLINE words gather_words(const struct cursor *at, const struct cursor *next, const uint8_t *row)
{
	return _mm256_packs_epi32(weigh_words(at, row), weigh_words(next, row));
}

INLINE void store_pair(int16_t *first, int16_t *second, words a, words b, uint32_t sample_bytes)
{
	if (sample_bytes == 1) {
		store_256(first, _mm256_unpacklo_epi64(a, b));
		store_256(second, _mm256_unpackhi_epi64(a, b));
	} else {
		store_floats((float *)first, _mm256_shuffle_ps((vec)a, (vec)b, 0x88));
		store_floats((float *)second, _mm256_shuffle_ps((vec)a, (vec)b, 0xdd));
	}
}

#include "loops.h"
#include "word_loops.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const struct kernels avx2_kernels = {
	.name = "avx2",
	.lanes = LANES,
	.gather = gather,
	.blend = blend,
	.convolve = convolve,
	.tone_map = tone_map,
	.emit = emit_words,
	.fill = fill,
};
#endif
