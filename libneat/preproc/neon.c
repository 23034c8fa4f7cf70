// SPDX-License-Identifier: Apache-2.0
/* The kernels for Arm with NEON, 64-bit and 32-bit. */
#include "kernels.h"
#include "tensor.h"

#ifdef HAVE_NEON
#ifdef OPTIONAL_NEON
#define PRAGMA(text) _Pragma(#text)
#define TARGET(name) PRAGMA(GCC target(name))
TARGET(OPTIONAL_NEON)
#endif

#include "neon_isa.h"

#define LANES 4
typedef float32x4_t vec;

#define splat vdupq_n_f32
#define times vmulq_f32
#define load_floats vld1q_f32
#define store_floats vst1q_f32
#define lesser vminq_f32
#define greater vmaxq_f32

/* A table look-up works on bytes, so index i becomes the bytes 4i to 4i + 3. */
INLINE vec pick(const float *table, vec x)
{
	uint32x4_t indices = vmlaq_n_u32(vdupq_n_u32(0x03020100), vcvtq_u32_f32(x), 0x04040404);

	return (vec)look_up_32((const uint8_t *)table, (uint8x16_t)indices);
}

INLINE vec load_bytes(const uint8_t *from)
{
	uint32_t four;

	__builtin_memcpy(&four, from, sizeof(four));
	return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32(four)))));
}

INLINE vec load_words(const uint16_t *from, uint16_t mask)
{
	return vcvtq_f32_u32(vmovl_u16(vand_u16(vld1_u16(from), vdup_n_u16(mask))));
}

INLINE vec load_samples(const int16_t *from)
{
	return vcvtq_f32_s32(vmovl_s16(vld1_s16(from)));
}

INLINE void store_sums(int16_t *to, const vec *v)
{
	vec sums = add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3]));

	vst1_s16(to, vqmovn_s32(round_floats(sums)));
}

/* For an integer dtype these hold 16-bit integers, which clamp twice as many lanes at a time. */
struct bounds {
	vec low, high;
};

INLINE int16x8_t round_pair(vec a, vec b)
{
	return vcombine_s16(vqmovn_s32(round_floats(a)), vqmovn_s32(round_floats(b)));
}

INLINE void store_samples(int16_t *to, const vec *block)
{
	vst1q_s16(to, round_pair(block[0], block[1]));
	vst1q_s16(to + 8, round_pair(block[2], block[3]));
}

INLINE struct bounds bounds_of(const struct mix *mix, enum neat_dtype dtype)
{
	vec low = splat(mix->low), high = splat(mix->high);

	if (!dtype_is_integer(dtype))
		return (struct bounds){ low, high };
	return (struct bounds){ (vec)round_pair(low, low), (vec)round_pair(high, high) };
}

INLINE vec clamp(vec value, struct bounds bounds)
{
	return vminq_f32(vmaxq_f32(value, bounds.low), bounds.high);
}

INLINE uint16x4_t to_halves(vec value, struct bounds bounds)
{
	return narrow_to_halves(clamp(value, bounds));
}

/* Once clamped, the low byte is right whether it is signed or not. */
INLINE uint8x16_t to_bytes(const vec *block, struct bounds bounds)
{
	int16x8_t low = (int16x8_t)bounds.low, high = (int16x8_t)bounds.high;
	int16x8_t a = vminq_s16(vmaxq_s16(round_pair(block[0], block[1]), low), high);
	int16x8_t b = vminq_s16(vmaxq_s16(round_pair(block[2], block[3]), low), high);

	return vuzpq_u8((uint8x16_t)a, (uint8x16_t)b).val[0];
}

INLINE void store_plane(void *to, const vec *block, struct bounds bounds, enum neat_dtype dtype)
{
	if (dtype_is_integer(dtype)) {
		vst1q_u8(to, to_bytes(block, bounds));
		return;
	}
	for (int i = 0; i < BLOCK / LANES; i++) {
		if (dtype == NEAT_DTYPE_FLOAT32)
			vst1q_f32((float *)to + i * LANES, clamp(block[i], bounds));
		else
			vst1_u16((uint16_t *)to + i * LANES, to_halves(block[i], bounds));
	}
}

INLINE void store_pixels(void *to, vec block[3][BLOCK / LANES], const struct bounds *bounds,
			 enum neat_dtype dtype)
{
	if (dtype_is_integer(dtype)) {
		uint8x16x3_t bytes;

		for (int c = 0; c < 3; c++)
			bytes.val[c] = to_bytes(block[c], bounds[c]);
		vst3q_u8(to, bytes);
		return;
	}
	for (int i = 0; i < BLOCK / LANES; i++) {
		float32x4x3_t floats;
		uint16x4x3_t halves;

		for (int c = 0; c < 3; c++) {
			floats.val[c] = clamp(block[c][i], bounds[c]);
			halves.val[c] = to_halves(block[c][i], bounds[c]);
		}
		if (dtype == NEAT_DTYPE_FLOAT32)
			vst3q_f32((float *)to + 3 * i * LANES, floats);
		else
			vst3_u16((uint16_t *)to + 3 * i * LANES, halves);
	}
}

typedef struct {
	int16x8_t low, high;
} words;

typedef int8x16_t bytes;
/* Unlike vld1q_u8(), reading one of these lets the compiler keep a table in registers. */
typedef uint8x16_t table_half __attribute__((may_alias));

#define splat_words(value) ((words){ vdupq_n_s16(value), vdupq_n_s16(value) })
#define load_half(from) (*(const table_half *)(from))
#define load_table(from)                                                                           \
	((words){ (int16x8_t)load_half((from)[0]), (int16x8_t)load_half((from)[1]) })
#define load_block(from, index) ((words){ vld1q_s16(from), vld1q_s16((from) + 8) })
#define clamp_bytes(value, low, high) vminq_s8(vmaxq_s8(value, low), high)
#define splat_bytes vdupq_n_s8
#define store_bytes(to, value) vst1q_s8((int8_t *)(to), value)

INLINE void store_block(int16_t *to, words value)
{
	vst1q_s16(to, value.low);
	vst1q_s16(to + 8, value.high);
}

INLINE words add_words(words a, words b)
{
	return (words){ vaddq_s16(a.low, b.low), vaddq_s16(a.high, b.high) };
}

INLINE words scale_words(words a, words b)
{
	return (words){ vqrdmulhq_s16(a.low, b.low), vqrdmulhq_s16(a.high, b.high) };
}

/* Two bytes are scaled as one word. The product of the high one leaves the low one's bits 0. */
INLINE int16x8_t scale_half(uint16x8_t weights, uint16_t by)
{
	return (int16x8_t)vcombine_u16(vshrn_n_u32(vmull_n_u16(vget_low_u16(weights), by), 15),
				       vshrn_n_u32(vmull_n_u16(vget_high_u16(weights), by), 15));
}

INLINE words scale_weights(words weights, uint16_t by)
{
	return (words){ scale_half((uint16x8_t)weights.low, by),
			scale_half((uint16x8_t)weights.high, by) };
}

INLINE bytes pack_blocks(const words *blocks, int shift)
{
	return vcombine_s8(vqmovn_s16(vshlq_s16(blocks->low, vdupq_n_s16(-shift))),
			   vqmovn_s16(vshlq_s16(blocks->high, vdupq_n_s16(-shift))));
}

INLINE void store_byte_pixels(char *to, const bytes *v)
{
	vst3q_s8((int8_t *)to, ((int8x16x3_t){ { v[0], v[1], v[2] } }));
}

/* The left taps of a half's outputs, and then the right ones. */
INLINE uint8x16_t gather_taps(const struct cursor *at, const uint8_t *row, int half)
{
	const uint8_t *window = row + at->offsets[0][half];
	uint8x16_t shuffle = load_half(at->shuffles[0][half]);
	uint8x16_t taps = at->wide ? look_up_32(window, shuffle) : look_up(window, shuffle);

	for (uint32_t k = 1; k < at->windows; k++) {
		window = row + at->offsets[k][half];
		shuffle = load_half(at->shuffles[k][half]);
		taps = at->wide ? insert_32(taps, window, shuffle) : insert(taps, window, shuffle);
	}
	return taps;
}

INLINE int16x8_t subtract_bias(uint16x8_t samples)
{
	return (int16x8_t)veorq_u16(samples, vdupq_n_u16(SAMPLE_BIAS));
}

/* Sum the taps of @count rows, @rows[i] by the cursor's @i-th row of weights. */
INLINE int16x8_t weigh_bytes(const struct cursor *at, const uint8_t *const *rows, int count,
			     int half)
{
	uint16x8_t sums;

	for (int i = 0; i < count; i++) {
		uint8x16_t taps = gather_taps(at, rows[i], half);
		uint8x16_t weights = load_half(cursor_weights(at, i)[half]);

		sums = i ? vmlal_u8(sums, vget_low_u8(taps), vget_low_u8(weights))
			 : vmull_u8(vget_low_u8(taps), vget_low_u8(weights));
		sums = madd_high(sums, taps, weights);
	}
	return subtract_bias(sums);
}

INLINE words gather_bytes(const struct cursor *at, const uint8_t *const *rows, int count)
{
	return (words){ weigh_bytes(at, rows, count, 0), weigh_bytes(at, rows, count, 1) };
}

INLINE uint16x4_t weigh_words(const struct cursor *at, const uint8_t *row, int half)
{
	uint16x8_t taps = vmulq_n_u16((uint16x8_t)gather_taps(at, row, half), at->sample_gain) &
			  at->sample_mask;
	uint16x8_t weights = (uint16x8_t)load_half(cursor_weights(at, 0)[half]);
	uint32x4_t left = vmull_u16(vget_low_u16(taps), vget_low_u16(weights));

	return vshrn_n_u32(vmlal_u16(left, vget_high_u16(taps), vget_high_u16(weights)),
			   WORD_WEIGHT_BITS);
}

INLINE words gather_words(const struct cursor *at, const struct cursor *next, const uint8_t *row)
{
	return (words){
		subtract_bias(vcombine_u16(weigh_words(at, row, 0), weigh_words(next, row, 0))),
		subtract_bias(vcombine_u16(weigh_words(at, row, 1), weigh_words(next, row, 1))),
	};
}

/* Of @a and then @b, the even or the odd runs of 4 outputs, or of 2 for two-byte samples. */
INLINE int16x8_t unzip(int16x8_t a, int16x8_t b, bool odd, uint32_t sample_bytes)
{
	if (sample_bytes == 1)
		return odd ? high_halves(a, b) : low_halves(a, b);
	return (int16x8_t)vuzpq_s32((int32x4_t)a, (int32x4_t)b).val[odd];
}

INLINE void store_pair(int16_t *first, int16_t *second, words a, words b, uint32_t sample_bytes)
{
	store_block(first, (words){ unzip(a.low, b.low, false, sample_bytes),
				    unzip(a.high, b.high, false, sample_bytes) });
	store_block(second, (words){ unzip(a.low, b.low, true, sample_bytes),
				     unzip(a.high, b.high, true, sample_bytes) });
}

#include "loops.h"
#include "word_loops.h"
/* This one builds on both. */
#include "neon_yuv.h"

const struct kernels neon_kernels = {
	.name = "neon",
	.lanes = LANES,
	.gather = gather,
	.blend = blend,
	.convolve = convolve,
	.tone_map = tone_map,
	.emit = emit_neon,
	.fill = fill,
};
#endif
