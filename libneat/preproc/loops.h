/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The kernels that are the same on every CPU. The file that includes this one first defines `vec`,
 * a vector of LANES floats, and these:
 *
 *   splat, times, madd                         broadcast; a * b; a * b + c
 *   load_floats, store_floats                  unaligned
 *   load_bytes, load_words, load_samples       widen LANES integers
 *   lesser, greater, fourth_root               of each lane; the root may be good to only 10 bits
 *   pick                                       from a table of 8, by each lane's whole part
 *   store_samples                              round, saturate and store a block as samples
 *   store_sums                                 add up each of LANES vectors, and store as samples
 *   store_plane, store_pixels                  clamp, round and store a block of one channel, or
 *                                              of three interleaved
 */
#include <string.h>
#include <sys/param.h>

#define VECS (BLOCK / LANES)

/* Enough independent sums to hide the latency of a multiply-add. */
#define SUMS (LANES > 1 ? 8 : 32)

INLINE void blend_run(const uint8_t *top, const struct rows *rows, uint32_t x, float *out,
		      uint16_t mask, float gain, bool wide)
{
	const uint8_t *row = top + (wide ? 2 * x : x);
	vec sums[SUMS];

	for (int i = 0; i < SUMS; i++)
		sums[i] = splat(-SAMPLE_BIAS);
	for (uint32_t k = 0; k < rows->count; k++, row += rows->stride) {
		vec weight = splat(rows->weights[k] * gain);

		for (int i = 0; i < SUMS; i++)
			sums[i] = madd(wide ? load_words((const uint16_t *)row + i * LANES, mask)
					    : load_bytes(row + i * LANES),
				       weight, sums[i]);
	}
	for (int i = 0; i < SUMS; i++)
		store_floats(out + x + i * LANES, sums[i]);
}

static void blend(const struct format *format, const uint8_t *plane, const struct rows *rows,
		  uint32_t begin, uint32_t end, float *out)
{
	uint16_t mask = ((1 << format->depth) - 1) << format->low_bits;
	float gain = 1 << (16 - format->depth - format->low_bits);
	bool wide = format_sample_bytes(format) == 2;
	const uint32_t run = SUMS * LANES;

	/* The last run overlaps the one before it, so that it does not read past the end. */
	for (uint32_t x = begin; x < end && end >= run; x += run) {
		if (wide)
			blend_run(plane + rows->top, rows, MIN(x, end - run), out, mask, gain,
				  true);
		else
			blend_run(plane + rows->top, rows, MIN(x, end - run), out, mask, gain,
				  false);
	}
	/* convolve() reads on with weights of 0, which would not cancel a stale NaN. */
	memset(out + end, 0, BLENDED_SLACK * sizeof(*out));
	for (uint32_t x = begin; x < end && end < run; x++) {
		const uint8_t *row = plane + rows->top;

		out[x] = -SAMPLE_BIAS;
		for (uint32_t k = 0; k < rows->count; k++, row += rows->stride)
			out[x] += (wide ? ((const uint16_t *)row)[x] & mask : row[x]) *
				  rows->weights[k] * gain;
	}
}

static void convolve(const struct filter *filter, const float *row, int16_t *line)
{
	size_t span = filter->span, step = LANES > 1 ? LANES : filter->step;

	for (uint32_t x = 0; x < filter->count; x += LANES) {
		const float *weights = filter->weights + x * span;
		const uint32_t *first = filter->first + x;
		vec sums[LANES];

		for (int i = 0; i < LANES; i++)
			sums[i] = splat(0);
		for (size_t k = 0; k < span; k += step)
			for (int i = 0; i < LANES; i++)
				sums[i] = madd(load_floats(row + first[i] + k),
					       load_floats(weights + i * span + k), sums[i]);
		store_sums(line + x, sums);
	}
}

INLINE vec evaluate(const struct curve *curve, vec x)
{
	vec sum = pick(curve->coefficients[3], x);

	for (int i = 2; i >= 0; i--)
		sum = madd(sum, x, pick(curve->coefficients[i], x));
	return sum;
}

INLINE vec dot(const float weights[3], const vec values[3])
{
	return madd(values[2], splat(weights[2]),
		    madd(values[1], splat(weights[1]), times(values[0], splat(weights[0]))));
}

/*
 * Tone mapping is one long chain of dependent instructions for each pixel. So it is split into
 * short loops over this many pixels, whose iterations the CPU can overlap.
 */
#define TONE_RUN 128
#define TONE_VECS (TONE_RUN / LANES)

/* Samples to R', G' and B', and those to linear light. */
INLINE void decode_light(const struct tone_map *map, int16_t *const *lines, size_t x, size_t vecs,
			 vec light[TONE_VECS][3])
{
	for (size_t i = 0; i < vecs; i++) {
		vec samples[3];

		for (int k = 0; k < 3; k++)
			samples[k] = load_samples(lines[k] + x + i * LANES);
		UNROLL
		for (int c = 0; c < 3; c++) {
			vec signal = splat(map->signal[c].bias);

			for (int k = 0; k < 3; k++)
				signal = madd(samples[k], splat(map->signal[c].gain[k]), signal);
			signal = lesser(greater(signal, splat(0)), splat(CURVE_END));
			signal = evaluate(&map->root_of_light, signal);
			light[i][c] = times(signal, signal);
		}
	}
}

/* For each pixel, the factor that turns its light into SDR light. */
INLINE void find_gains(const struct tone_map *map, size_t vecs, vec light[TONE_VECS][3], vec *gains)
{
	vec ootf[TONE_VECS];

	for (size_t i = 0; i < vecs && map->hlg; i++)
		ootf[i] = fourth_root(dot(map->luminance, light[i]));
	for (size_t i = 0; i < vecs && map->hlg; i++)
		ootf[i] = evaluate(&map->ootf, ootf[i]);
	for (size_t i = 0; i < vecs; i++) {
		vec largest = greater(greater(light[i][0], light[i][1]), light[i][2]);

		if (map->hlg)
			largest = times(largest, ootf[i]);
		gains[i] = fourth_root(largest);
	}
	for (size_t i = 0; i < vecs; i++) {
		gains[i] = evaluate(&map->eetf, gains[i]);
		if (map->hlg)
			gains[i] = times(gains[i], ootf[i]);
	}
}

/* One of BT.709's R, G and B, as samples. */
INLINE void encode_light(const struct tone_map *map, int colour, size_t vecs,
			 vec light[TONE_VECS][3], const vec *gains, int16_t *line)
{
	vec roots[TONE_VECS];

	for (size_t i = 0; i < vecs; i++) {
		vec clipped = greater(dot(map->gamut[colour], light[i]), splat(0));

		roots[i] = fourth_root(madd(clipped, gains[i], splat(map->black)));
	}
	for (size_t first = 0; first < vecs; first += VECS) {
		vec block[VECS];

		for (int i = 0; i < VECS; i++) {
			block[i] = splat(map->encode[3]);
			for (int k = 2; k >= 0; k--)
				block[i] = madd(block[i], roots[first + i], splat(map->encode[k]));
		}
		store_samples(line + first * LANES, block);
	}
}

static void tone_map(const struct tone_map *restrict map, int16_t *const *lines, uint32_t count)
{
	for (size_t x = 0; x < count; x += TONE_RUN) {
		size_t vecs = howmany(MIN(count - x, TONE_RUN), BLOCK) * VECS;
		vec light[TONE_VECS][3], gains[TONE_VECS];

		decode_light(map, lines, x, vecs, light);
		find_gains(map, vecs, light, gains);
		for (int c = 0; c < 3; c++)
			encode_light(map, c, vecs, light, gains, lines[c] + x);
	}
}

/*
 * Run the statement for each @x that starts @step of the @count pixels, of which there are at least
 * @step. The last step may overlap the one before. The inner loop has a constant stride.
 */
#define FOR_EACH_STEP(x, count, step)                                                              \
	for (size_t x = 0, end_ = (count) / (step) * (step); x < end_;                             \
	     x = end_ < (count) ? (count) - (step) : (count), end_ = (count))                      \
		for (; x < end_; x += (step))

/*
 * Whether a channel depends on a line, in the order of the encoding. From YUV, the first and the
 * last of three channels each depend on only one of U and V.
 */
INLINE bool weighs(int channel, int line, bool yuv)
{
	return yuv ? !line || channel == 1 || line == channel / 2 + 1 : line == channel;
}

INLINE void emit_as(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
		    char *out, size_t plane, enum neat_dtype dtype, enum arrangement arrangement,
		    bool yuv, bool uniform)
{
	const int channels = arrangement == ARRANGE_GREY ? 1 : 3;
	const int *order = channels == 3 ? encoding->order : (const int[]){ 0, 1, 2 };
	const int16_t *const in[3] = { lines[order[0]], lines[order[1]], lines[order[2]] };
	struct bounds bounds[3];
	vec gain[3][3], bias[3];

	for (int c = 0; c < channels; c++) {
		/* Given values from one mix, the compiler computes the luma term once. */
		const struct mix *own = &encoding->mix[c], *common = uniform ? encoding->mix : own;

		for (int k = 0; k < 3; k++)
			gain[c][k] = splat((k ? own : common)->gain[order[k]]);
		bias[c] = splat(common->bias);
		bounds[c] = bounds_of(common, dtype);
	}
	FOR_EACH_STEP (x, count, BLOCK) {
		vec samples[3][VECS], block[3][VECS];

		UNROLL
		for (int k = 0; k < 3; k++)
			for (int i = 0; i < VECS; i++)
				samples[k][i] = load_samples(in[k] + x + i * LANES);
		UNROLL
		for (int c = 0; c < channels; c++) {
			for (int i = 0; i < VECS; i++) {
				block[c][i] = bias[c];
				for (int k = 0; k < 3; k++)
					if (channels == 1 || weighs(c, k, yuv))
						block[c][i] = madd(samples[k][i], gain[c][k],
								   block[c][i]);
			}
			if (arrangement != ARRANGE_PACKED)
				store_plane(out + c * plane + x * dtype_bytes(dtype), block[c],
					    bounds[c], dtype);
		}
		if (arrangement == ARRANGE_PACKED)
			store_pixels(out + 3 * x * dtype_bytes(dtype), block, bounds, dtype);
	}
}

/* Constant arguments make the compiler write a loop for each case. */
INLINE void emit_dtype(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
		       void *out, size_t plane, enum neat_dtype dtype)
{
	if (encoding->arrangement == ARRANGE_PLANAR && encoding->uniform)
		emit_as(encoding, lines, count, out, plane, dtype, ARRANGE_PLANAR, true, true);
	else if (encoding->arrangement == ARRANGE_PLANAR && encoding->yuv)
		emit_as(encoding, lines, count, out, plane, dtype, ARRANGE_PLANAR, true, false);
	else if (encoding->arrangement == ARRANGE_PLANAR)
		emit_as(encoding, lines, count, out, plane, dtype, ARRANGE_PLANAR, false, false);
	else if (encoding->arrangement == ARRANGE_PACKED && encoding->yuv)
		emit_as(encoding, lines, count, out, plane, dtype, ARRANGE_PACKED, true, false);
	else if (encoding->arrangement == ARRANGE_PACKED)
		emit_as(encoding, lines, count, out, plane, dtype, ARRANGE_PACKED, false, false);
	else
		emit_as(encoding, lines, count, out, plane, dtype, ARRANGE_GREY, false, false);
}

static void emit(const struct encoding *encoding, int16_t *const *lines, uint32_t count, void *out,
		 size_t plane)
{
	if (encoding->dtype == NEAT_DTYPE_FLOAT32)
		emit_dtype(encoding, lines, count, out, plane, NEAT_DTYPE_FLOAT32);
	else if (encoding->dtype == NEAT_DTYPE_FLOAT16)
		emit_dtype(encoding, lines, count, out, plane, NEAT_DTYPE_FLOAT16);
	else if (encoding->dtype == NEAT_DTYPE_INT8)
		emit_dtype(encoding, lines, count, out, plane, NEAT_DTYPE_INT8);
	else
		emit_dtype(encoding, lines, count, out, plane, NEAT_DTYPE_UINT8);
}
