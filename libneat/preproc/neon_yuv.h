/* SPDX-License-Identifier: Apache-2.0 */
/*
 * emit() for an encoding that has a struct level_mix; neon.c includes this last. On NEON, one
 * saturating shift clamps a 16-bit sum. So floats too are made from such sums, which takes less
 * than half the float operations.
 */

/* Adding a small integer to this float's bits adds that integer to its value. */
#define FLOAT_BASE 0x1.8p23f

/* The part of a level_mix for floats, in registers. */
struct scaling {
	vec zero[3], scale[3];
	struct bounds bounds[3];
};

INLINE void store_level_bytes(char *to, size_t plane, int16x8_t sums[STEP_VECTORS][3],
			      enum neat_dtype dtype, bool packed)
{
	step_pixels pixels;

	for (int c = 0; c < 3; c++) {
		int8x8_t runs[STEP_VECTORS];

		for (int i = 0; i < STEP_VECTORS; i++)
			runs[i] = vqshrn_n_s16(sums[i][c], LEVEL_SHIFT);
		pixels.val[c] = join_step(runs);
		if (dtype == NEAT_DTYPE_UINT8)
			pixels.val[c] ^= INT8_MIN;
		if (!packed)
			store_step((int8_t *)to + c * plane, pixels.val[c]);
	}
	if (packed)
		store_step_pixels((int8_t *)to, pixels);
}

/* Store the low or the @high 4 pixels. */
INLINE void store_level_reals(char *to, size_t plane, const int16x8_t sums[3], bool high,
			      const struct scaling *scaling, enum neat_dtype dtype, bool packed)
{
	const int32x4_t base = (int32x4_t)splat(FLOAT_BASE);
	float32x4x3_t floats;
	uint16x4x3_t halves;

	for (int c = 0; c < 3; c++) {
		int16x8_t levels = vqshlq_n_s16(sums[c], 8 - LEVEL_SHIFT);
		vec wide = (vec)(high ? add_high(base, levels)
				      : vaddw_s16(base, vget_low_s16(levels)));

		floats.val[c] = times(vsubq_f32(wide, scaling->zero[c]), scaling->scale[c]);
		if (dtype == NEAT_DTYPE_FLOAT16)
			halves.val[c] = to_halves(floats.val[c], scaling->bounds[c]);
		if (!packed && dtype == NEAT_DTYPE_FLOAT32)
			vst1q_f32((float *)(to + c * plane), floats.val[c]);
		else if (!packed)
			vst1_u16((uint16_t *)(to + c * plane), halves.val[c]);
	}
	if (packed && dtype == NEAT_DTYPE_FLOAT32)
		vst3q_f32((float *)to, floats);
	else if (packed)
		vst3_u16((uint16_t *)to, halves);
}

/* Load a step, and move on. The empty asm makes GCC use post-increment addressing. */
INLINE step_samples next_step(const int16_t **from)
{
	step_samples samples = load_step(*from);

	*from += 8 * STEP_VECTORS;
	__asm__("" : "+r"(*from));
	return samples;
}

/* @count is a multiple of the step. */
INLINE void emit_levels(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
			char *out, size_t plane, enum neat_dtype dtype, bool packed)
{
	const struct level_mix *mix = &encoding->levels;
	const int16_t *in[] = { lines[0], lines[encoding->order[1]], lines[encoding->order[2]] };
	const int16x4_t gains = vld1_s16(mix->chroma_gains);
	const int16x8_t luma_gain = vdupq_n_s16(mix->luma_gain), bias = vdupq_n_s16(mix->bias);
	const size_t pixel = dtype_bytes(dtype) * (packed ? 3 : 1);
	struct scaling scaling;

	for (int c = 0; c < 3; c++) {
		scaling.zero[c] = splat(FLOAT_BASE + mix->zero[c]);
		scaling.scale[c] = splat(mix->scale[c]);
		scaling.bounds[c] = bounds_of(&encoding->mix[c], dtype);
	}
	for (const char *end = out + count * pixel; out < end; out += 8 * STEP_VECTORS * pixel) {
		const step_samples y = next_step(&in[0]), a = next_step(&in[1]),
				   b = next_step(&in[2]);
		int16x8_t sums[STEP_VECTORS][3];

		for (int i = 0; i < STEP_VECTORS; i++) {
			const int16x8_t luma = vqrdmulhq_s16(y.val[i], luma_gain) + bias;

			sums[i][0] = luma + vqrdmulhq_lane_s16(a.val[i], gains, 0);
			sums[i][1] = luma + vqrdmulhq_lane_s16(a.val[i], gains, 1) +
				     vqrdmulhq_lane_s16(b.val[i], gains, 2);
			sums[i][2] = luma + vqrdmulhq_lane_s16(b.val[i], gains, 3);
		}
		if (dtype_is_integer(dtype)) {
			store_level_bytes(out, plane, sums, dtype, packed);
			continue;
		}
		UNROLL
		for (int i = 0; i < 2 * STEP_VECTORS; i++)
			store_level_reals(out + i * LANES * pixel, plane, sums[i / 2], i % 2,
					  &scaling, dtype, packed);
	}
}

INLINE void emit_levels_as(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
			   void *out, size_t plane, enum neat_dtype dtype)
{
	if (encoding->arrangement == ARRANGE_PACKED)
		emit_levels(encoding, lines, count, out, plane, dtype, true);
	else
		emit_levels(encoding, lines, count, out, plane, dtype, false);
}

static void emit_steps(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
		       void *out, size_t plane)
{
	if (encoding->dtype == NEAT_DTYPE_FLOAT32)
		emit_levels_as(encoding, lines, count, out, plane, NEAT_DTYPE_FLOAT32);
	else if (encoding->dtype == NEAT_DTYPE_FLOAT16)
		emit_levels_as(encoding, lines, count, out, plane, NEAT_DTYPE_FLOAT16);
	else if (encoding->dtype == NEAT_DTYPE_INT8)
		emit_levels_as(encoding, lines, count, out, plane, NEAT_DTYPE_INT8);
	else
		emit_levels_as(encoding, lines, count, out, plane, NEAT_DTYPE_UINT8);
}

static void emit_neon(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
		      void *out, size_t plane)
{
	const size_t pixel =
		dtype_bytes(encoding->dtype) * (encoding->arrangement == ARRANGE_PACKED ? 3 : 1);
	const size_t last = count - BLOCK;

	if (!encoding->levels.luma_gain) {
		emit_words(encoding, lines, count, out, plane);
		return;
	}
	emit_steps(encoding, lines, count / BLOCK * BLOCK, out, plane);
	/* The last block may overlap the one before. */
	if (count % BLOCK)
		emit_steps(encoding,
			   (int16_t *[]){ lines[0] + last, lines[1] + last, lines[2] + last },
			   BLOCK, out + last * pixel, plane);
}
