// SPDX-License-Identifier: Apache-2.0
/* The kernels for 64-bit Arm. */
#include "kernels.h"
#include "tensor.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define LANES 4
typedef float32x4_t vec;

#define splat vdupq_n_f32
#define madd(a, b, c) vfmaq_f32(c, a, b)
#define load_floats vld1q_f32
#define store_floats vst1q_f32

INLINE vec load_bytes(const uint8_t *from)
{
	const uint8x16_t spread = { 0, 16, 16, 16, 1, 16, 16, 16, 2, 16, 16, 16, 3, 16, 16, 16 };
	uint32_t four;

	__builtin_memcpy(&four, from, sizeof(four));
	return vcvtq_f32_u32(
		vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(vdupq_n_u32(four)), spread)));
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
	vec sums = vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3]));

	vst1_s16(to, vqmovn_s32(vcvtnq_s32_f32(sums)));
}

/* Floats, or 16-bit integers: those are clamped after rounding, twice as many at a time. */
struct bounds {
	vec low, high;
};

INLINE int16x8_t round_pair(vec a, vec b)
{
	return vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(a)), vcvtnq_s32_f32(b));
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
	return vreinterpret_u16_f16(vcvt_f16_f32(clamp(value, bounds)));
}

/* Once clamped, the low byte is right whether it is signed or not. */
INLINE uint8x16_t to_bytes(const vec *block, struct bounds bounds)
{
	int16x8_t low = (int16x8_t)bounds.low, high = (int16x8_t)bounds.high;
	int16x8_t a = vminq_s16(vmaxq_s16(round_pair(block[0], block[1]), low), high);
	int16x8_t b = vminq_s16(vmaxq_s16(round_pair(block[2], block[3]), low), high);

	return vuzp1q_u8(vreinterpretq_u8_s16(a), vreinterpretq_u8_s16(b));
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

INLINE int16x8_t weigh(uint8x16_t taps, uint8x16_t weights)
{
	uint16x8_t sums = vpaddq_u16(vmull_u8(vget_low_u8(taps), vget_low_u8(weights)),
				     vmull_high_u8(taps, weights));

	return vreinterpretq_s16_u16(veorq_u16(sums, vdupq_n_u16(SAMPLE_BIAS)));
}

INLINE void gather_as(const struct gather *table, const struct rows *rows, int16_t *const *lines,
		      uint32_t windows, bool paired, bool two_rows)
{
	const uint8_t *upper = rows->top, *lower = two_rows ? upper + rows->stride : upper;
	const int16_t lower_weight = lower_share(rows), upper_weight = 32768 - lower_weight;
	const ptrdiff_t ahead = rows->ahead;
	uint32_t(*offsets)[2] = table->offsets;
	uint8_t(*bytes)[2][WINDOW] = table->bytes;
	int16_t *first = lines[0], *second = paired ? lines[1] : NULL;

	for (size_t step = 0, steps = table->steps; step < steps; step++) {
		__builtin_prefetch(upper + ahead + offsets[0][0]);
		if (two_rows)
			__builtin_prefetch(lower + ahead + offsets[0][0]);
		UNROLL
		for (int half = 0; half < 2; half++) {
			uint8x16_t a = vdupq_n_u8(0), b = a,
				   weights = vld1q_u8(bytes[windows][half]);
			int16x8_t out;

			for (uint32_t k = 0; k < windows; k++) {
				uint8x16_t shuffle = vld1q_u8(bytes[k][half]);

				a |= vqtbl1q_u8(vld1q_u8(upper + offsets[k][half]), shuffle);
				b |= vqtbl1q_u8(vld1q_u8(lower + offsets[k][half]), shuffle);
			}
			out = weigh(a, weights);
			if (two_rows)
				out = vqaddq_s16(vqrdmulhq_n_s16(out, upper_weight),
						 vqrdmulhq_n_s16(weigh(b, weights), lower_weight));
			if (paired) {
				vst1_s16(first + 8 * step + 4 * half, vget_low_s16(out));
				vst1_s16(second + 8 * step + 4 * half, vget_high_s16(out));
			} else {
				vst1q_s16(first + 16 * step + 8 * half, out);
			}
		}
		offsets += windows;
		bytes += windows + 1;
	}
}

#define HAS_GATHER
#include "loops.h"

const struct kernels neon_kernels = { "neon", LANES, gather, blend, convolve, emit };
#endif
