/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The operations of neon.c that differ between the two instruction sets. The 32-bit ones use only
 * what every Armv7 core with NEON has: the Cortex-A8 and A9 have no fused multiply-add, and the A8
 * no half precision.
 *
 *   madd                 a * b + c
 *   fourth_root          of each lane
 *   add_pairs            the sums of adjacent lanes, of a and then of b
 *   round_floats         to the nearest integer, and halves to even
 *   narrow_to_halves     floats of at most HALF_MAX to half precision
 *   look_up, look_up_32  the bytes of a table of 16 or 32; 0 for an index outside it
 *   insert, insert_32    the same, but such an index keeps the byte of @into
 *   add_high             add the high four of eight 16-bit lanes to 32-bit sums
 *   madd_high            add the products of the high 8 bytes of a and b to 16-bit sums
 *   load_step            STEP_VECTORS vectors of samples: as many as the registers can work on
 *   join_step            that many runs of 8 bytes into one vector
 *   store_step, store_step_pixels    one such vector, or three interleaved
 *   low_halves, high_halves    the low, or the high, 64 bits of a and of b
 */
#include <arm_neon.h>

#include "half.h"

#ifdef __aarch64__

#define STEP_VECTORS 2
typedef int16x8x2_t step_samples;
typedef int8x16x3_t step_pixels;

#define load_step vld1q_s16_x2
#define join_step(runs) vcombine_s8((runs)[0], (runs)[1])
#define store_step vst1q_s8
#define store_step_pixels vst3q_s8
#define madd(a, b, c) vfmaq_f32(c, a, b)
#define fourth_root(value) vsqrtq_f32(vsqrtq_f32(value))
#define add_pairs vpaddq_f32
#define round_floats vcvtnq_s32_f32
#define narrow_to_halves(value) vreinterpret_u16_f16(vcvt_f16_f32(value))
#define look_up(table, indices) vqtbl1q_u8(vld1q_u8(table), indices)
#define look_up_32(table, indices) vqtbl2q_u8(vld1q_u8_x2(table), indices)
#define insert(into, table, indices) vqtbx1q_u8(into, vld1q_u8(table), indices)
#define insert_32(into, table, indices) vqtbx2q_u8(into, vld1q_u8_x2(table), indices)
#define add_high vaddw_high_s16
#define madd_high vmlal_high_u8
#define low_halves(a, b) ((int16x8_t)vuzp1q_s64((int64x2_t)(a), (int64x2_t)(b)))
#define high_halves(a, b) ((int16x8_t)vuzp2q_s64((int64x2_t)(a), (int64x2_t)(b)))

#else

#define STEP_VECTORS 1
typedef struct {
	int16x8_t val[1];
} step_samples;
typedef int8x8x3_t step_pixels;

#define load_step(from) ((step_samples){ { vld1q_s16(from) } })
#define join_step(runs) ((runs)[0])
#define store_step vst1_s8
#define store_step_pixels vst3_s8
#define madd(a, b, c) vmlaq_f32(c, a, b)
#define add_high(sums, a) vaddw_s16(sums, vget_high_s16(a))
#define madd_high(sums, a, b) vmlal_u8(sums, vget_high_u8(a), vget_high_u8(b))
#define low_halves(a, b) vcombine_s16(vget_low_s16(a), vget_low_s16(b))
#define high_halves(a, b) vcombine_s16(vget_high_s16(a), vget_high_s16(b))

/* One Newton step refines the estimate's 8 bits. In this form it takes 0 to infinity and back. */
INLINE float32x4_t reciprocal_root(float32x4_t value)
{
	float32x4_t estimate = vrsqrteq_f32(value);

	return vmulq_f32(estimate, vrsqrtsq_f32(value, vmulq_f32(estimate, estimate)));
}

#define fourth_root(value) reciprocal_root(reciprocal_root(value))

INLINE float32x4_t add_pairs(float32x4_t a, float32x4_t b)
{
	return vcombine_f32(vpadd_f32(vget_low_f32(a), vget_high_f32(a)),
			    vpadd_f32(vget_low_f32(b), vget_high_f32(b)));
}

/* After adding 1.5 * 2^23, a float has no bits of fraction. Past 2^22 only the order is kept. */
INLINE int32x4_t round_floats(float32x4_t value)
{
	const float32x4_t shift = vdupq_n_f32(0x1.8p23f);

	return vqsubq_s32((int32x4_t)vaddq_f32(value, shift), (int32x4_t)shift);
}

/* As float_to_half() does it. */
INLINE uint16x4_t narrow_to_halves(float32x4_t value)
{
	const float32x4_t size = vabsq_f32(value), half = vdupq_n_f32(0.5f);
	const uint32x4_t bits = (uint32x4_t)size, sign = (uint32x4_t)value >> 16 & 0x8000;
	uint32x4_t subnormal = (uint32x4_t)vaddq_f32(size, half) - (uint32x4_t)half;
	uint32x4_t normal = (bits - HALF_REBIAS + 0xfff + (bits >> 13 & 1)) >> 13;

	return vmovn_u32(sign | vbslq_u32(vcltq_u32(bits, vdupq_n_u32(float_bits(0x1p-14f))),
					  subnormal, normal));
}

/*
 * A look-up makes 8 bytes, from a table in adjacent registers. GCC 12 has no intrinsic that loads
 * such a table, and copies one that is built from parts. So the load and both look-ups are one
 * statement, with the table in fixed registers.
 */
#define LOOK_UP(op, constraint, registers, size, into, table, indices)                             \
	__asm__("vld1.8 " registers ", %[from]\n\t" op ".8 %e[to], " registers ", %e[at]\n\t" op   \
		".8 %f[to], " registers ", %f[at]"                                                 \
		: [to] constraint(into)                                                            \
		: [from] "Um"(*(const struct { uint8_t bytes[size]; } *)(table)), [at] "w"(        \
											  indices) \
		: "d28", "d29", "d30", "d31")

INLINE uint8x16_t look_up(const uint8_t *table, uint8x16_t indices)
{
	uint8x16_t found;

	LOOK_UP("vtbl", "=&w", "{d28, d29}", 16, found, table, indices);
	return found;
}

INLINE uint8x16_t look_up_32(const uint8_t *table, uint8x16_t indices)
{
	uint8x16_t found;

	LOOK_UP("vtbl", "=&w", "{d28-d31}", 32, found, table, indices);
	return found;
}

INLINE uint8x16_t insert(uint8x16_t into, const uint8_t *table, uint8x16_t indices)
{
	LOOK_UP("vtbx", "+&w", "{d28, d29}", 16, into, table, indices);
	return into;
}

INLINE uint8x16_t insert_32(uint8x16_t into, const uint8_t *table, uint8x16_t indices)
{
	LOOK_UP("vtbx", "+&w", "{d28-d31}", 32, into, table, indices);
	return into;
}

#endif
