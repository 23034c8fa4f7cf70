/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The kernels in 16-bit arithmetic. Only SIMD has them. The file that includes this one, after
 * loops.h, first defines `words`, a block of int16_t, `bytes`, a vector of int8_t, and these:
 *
 *   splat_words, store_block, add_words, splat_bytes, clamp_bytes, store_bytes
 *   scale_words          multiply by a fraction of 32768, and round
 *   scale_weights        the same for unsigned bytes; every product must be a whole number
 *   load_table           a vector of shuffles or weights, bit for bit
 *   load_block           one of the BLOCKS that make a vector of bytes
 *   pack_blocks          shift those right, narrow them, and saturate
 *   store_byte_pixels    interleave three vectors
 *   gather_bytes         a block from one or two rows of 8-bit samples, by one vector of taps
 *   gather_words         a block from one row of two-byte samples, by two vectors of taps
 *   store_pair           sort the two blocks of a paired step into one for each component
 */

#include <string.h>

/* The tables of more windows than this do not fit in registers. */
#define REGULAR_WINDOWS_MAX 3

INLINE words gather_row(const struct cursor *at, const uint8_t *row)
{
	struct cursor next = cursor_advance(*at, 1);

	return at->sample_bytes == 1 ? gather_bytes(at, &row, 1) : gather_words(at, &next, row);
}

INLINE words gather_block(struct cursor at)
{
	if (at.folded)
		return gather_bytes(&at, (const uint8_t *[]){ at.upper, at.lower }, 2);
	if (!at.two_rows)
		return gather_row(&at, at.upper);
	return add_words(scale_words(gather_row(&at, at.upper), splat_words(at.upper_weight)),
			 scale_words(gather_row(&at, at.lower), splat_words(at.lower_weight)));
}

INLINE void gather_step(struct cursor at, ptrdiff_t ahead, int16_t *first, int16_t *second,
			bool paired)
{
	const uint8_t *next = at.upper + ahead + at.offsets[0][0];
	const uint32_t cache_lines = (at.wide ? 2 : 1) * at.windows * at.sample_bytes;
	words a = gather_block(at), b = gather_block(cursor_advance(at, at.sample_bytes));

	/* Shrinking skips rows, which defeats the CPU's own prefetcher, so fetch a later line's. */
	for (uint32_t k = 0; k < cache_lines; k++, next += 4 * WINDOW) {
		__builtin_prefetch(next);
		if (at.two_rows)
			__builtin_prefetch(next + (at.lower - at.upper));
	}
	if (paired) {
		store_pair(first, second, a, b, at.sample_bytes);
	} else {
		store_block(first, a);
		store_block(second, b);
	}
}

/* Make the regular steps, and return how many pixels they had. */
INLINE size_t gather_regular(const struct gather *table, struct cursor at, ptrdiff_t ahead,
			     int16_t *first, int16_t *second, bool paired, bool folded)
{
	/* No store can alias these copies of the tables, so they stay in registers. */
	uint32_t offsets[4 * REGULAR_WINDOWS_MAX][2];
	words shuffles[2 * REGULAR_WINDOWS_MAX + 2];
	const size_t rows = shuffle_rows(at.windows, at.wide), vectors = 2 * at.sample_bytes;
	const size_t pixels = paired ? BLOCK : 2 * BLOCK, end = table->regular * pixels;
	const ptrdiff_t advance = table->advance;

	for (size_t i = 0; i < vectors * at.windows; i++)
		for (int half = 0; half < 2; half++)
			offsets[i][half] = at.offsets[i][half];
	at.offsets = offsets;
	/* Copy whole vectors: to load one that was stored in halves stalls the CPU. */
	for (size_t i = 0; i < rows; i++)
		shuffles[i] = load_table(at.shuffles[i]);
	if (folded) {
		shuffles[rows] = scale_weights(shuffles[rows - 1], at.lower_weight);
		shuffles[rows - 1] = scale_weights(shuffles[rows - 1], at.upper_weight);
	}
	at.shuffles = (void *)shuffles;
	at.regular = true;
	at.folded = folded;
	for (const int16_t *stop = first + end; first != stop; first += pixels, second += pixels) {
		gather_step(at, ahead, first, paired ? second : first + BLOCK, paired);
		at.upper += advance;
		at.lower += advance;
	}
	return end;
}

INLINE void gather_line(const struct gather *table, struct cursor at, ptrdiff_t ahead,
			int16_t *first, int16_t *second, bool paired, bool two_rows)
{
	const size_t pixels = paired ? BLOCK : 2 * BLOCK, vectors = 2 * at.sample_bytes;
	size_t x = 0;

	at.two_rows = two_rows;
	if (__builtin_constant_p(at.windows) && at.windows <= REGULAR_WINDOWS_MAX &&
	    table->regular) {
		/* At whole ratios, 8 bits hold the product of a row's and a tap's weight exactly.
		 */
		if (two_rows && at.sample_bytes == 1 &&
		    !(at.lower_weight * table->weight_unit % 32768))
			x = gather_regular(table, at, ahead, first, second, paired, true);
		else
			x = gather_regular(table, at, ahead, first, second, paired, false);
		at = cursor_advance(at, vectors * table->regular);
	}
	for (size_t end = table->steps * pixels; x < end; x += pixels) {
		gather_step(at, ahead, first + x, second + x, paired);
		at = cursor_advance(at, vectors);
	}
}

/* The arguments of gather(). */
struct gathering {
	const struct gather *table;
	const uint8_t *plane;
	const struct rows *rows, *end;
	int16_t *const *lines;
	size_t pitch;
};

INLINE void gather_lines(struct gathering job, struct cursor at, bool paired)
{
	int16_t *first = job.lines[0], *second = paired ? job.lines[1] : first + BLOCK;

	for (const struct rows *rows = job.rows; rows < job.end; rows++) {
		at.upper = job.plane + rows->top;
		at.lower = at.upper + (rows->share ? rows->stride : 0);
		at.upper_weight = 32768 - rows->share;
		at.lower_weight = rows->share;
		if (rows->share)
			gather_line(job.table, at, rows->ahead, first, second, paired, true);
		else
			gather_line(job.table, at, rows->ahead, first, second, paired, false);
		first += job.pitch;
		second += job.pitch;
	}
}

INLINE void gather_windows(struct gathering job, uint32_t sample_bytes, uint32_t windows, bool wide)
{
	struct cursor at = {
		.windows = windows,
		.sample_bytes = sample_bytes,
		.wide = wide,
		.sample_gain = 1 << job.table->sample_shift,
		.sample_mask = job.table->sample_mask,
		.offsets = job.table->offsets,
		.shuffles = job.table->shuffles,
	};

	if (job.table->paired)
		gather_lines(job, at, true);
	else
		gather_lines(job, at, false);
}

/* Constant arguments make the compiler write an unrolled loop for each common kind of table. */
INLINE void gather_8_bits(struct gathering job, uint32_t windows, bool wide)
{
	if (!wide && windows == 1)
		gather_windows(job, 1, 1, false);
	else if (!wide && windows == 2)
		gather_windows(job, 1, 2, false);
	else if (!wide && windows == 8)
		gather_windows(job, 1, 8, false);
	else if (!wide)
		gather_windows(job, 1, windows, false);
	else if (windows == 1)
		gather_windows(job, 1, 1, true);
	else if (windows == 2)
		gather_windows(job, 1, 2, true);
	else if (windows == 3)
		gather_windows(job, 1, 3, true);
	else
		gather_windows(job, 1, 4, true);
}

INLINE void gather_16_bits(struct gathering job, uint32_t windows, bool wide)
{
	if (!wide && windows == 1)
		gather_windows(job, 2, 1, false);
	else if (!wide)
		gather_windows(job, 2, windows, false);
	else if (windows == 1)
		gather_windows(job, 2, 1, true);
	else if (windows == 2)
		gather_windows(job, 2, 2, true);
	else
		gather_windows(job, 2, windows, true);
}

static void gather(const struct gather *table, const uint8_t *plane, const struct rows *rows,
		   uint32_t count, int16_t *const *lines, size_t pitch)
{
	const struct gathering job = { table, plane, rows, rows + count, lines, pitch };

	if (table->sample_bytes == 1)
		gather_8_bits(job, table->windows, table->wide);
	else
		gather_16_bits(job, table->windows, table->wide);
}

#define BLOCKS (sizeof(bytes) / BLOCK)

/* @usual: the encoding is uniform and its channels span a byte's range, so none needs a clamp. */
INLINE void emit_fixed(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
		       char *out, size_t plane, bool packed, bool usual)
{
	const struct fixed_mix *mix = &encoding->fixed;
	const int *order = encoding->order, shift = mix->shift;
	const int16_t *const in[3] = { lines[0], lines[order[1]], lines[order[2]] };
	const bytes flip = splat_bytes(mix->flip);
	words gain[3][3], bias[3];
	bytes low[3], high[3];

	for (int c = 0; c < 3; c++) {
		int common = usual ? 0 : c;

		for (int k = 0; k < 3; k++)
			gain[c][k] = splat_words(mix->channels[k ? c : common].gain[order[k]]);
		bias[c] = splat_words(mix->channels[common].bias);
		low[c] = splat_bytes(mix->channels[c].low);
		high[c] = splat_bytes(mix->channels[c].high);
	}
	FOR_EACH_STEP (x, count, sizeof(bytes)) {
		bytes channels[3];

		UNROLL
		for (int c = 0; c < 3; c++) {
			words sums[BLOCKS];

			for (size_t i = 0; i < BLOCKS; i++) {
				sums[i] = bias[c];
				for (int k = 0; k < 3; k++)
					if (weighs(c, k, true))
						sums[i] = add_words(
							sums[i],
							scale_words(load_block(in[k] + x, i),
								    gain[c][k]));
			}
			channels[c] = pack_blocks(sums, shift);
			if (!usual)
				channels[c] = clamp_bytes(channels[c], low[c], high[c]);
			channels[c] ^= flip;
		}
		if (packed)
			store_byte_pixels(out + 3 * x, channels);
		for (int c = 0; c < 3 && !packed; c++)
			store_bytes(out + c * plane + x, channels[c]);
	}
}

static void emit_words(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
		       void *out, size_t plane)
{
	const struct fixed_mix *mix = &encoding->fixed;
	bool packed = encoding->arrangement == ARRANGE_PACKED;
	bool usual = encoding->uniform && !mix->clamps;

	if (!mix->shift || count < sizeof(bytes))
		emit(encoding, lines, count, out, plane);
	else if (packed && usual)
		emit_fixed(encoding, lines, count, out, plane, true, true);
	else if (packed)
		emit_fixed(encoding, lines, count, out, plane, true, false);
	else if (usual)
		emit_fixed(encoding, lines, count, out, plane, false, true);
	else
		emit_fixed(encoding, lines, count, out, plane, false, false);
}

/* A pixel has 1, 2, 3, 4, 6 or 12 bytes, so any three vectors hold whole ones. */
static void *fill(void *to, const void *from, size_t size)
{
	const size_t step = 192;
	char *at = to;
	bytes pattern[3];

	if (size >= step) {
		for (int i = 0; i < 3; i++)
			memcpy(&pattern[i], from + i * sizeof(bytes), sizeof(bytes));
		for (char *end = at + size / step * step; at < end; at += step)
			for (size_t i = 0; i < step / sizeof(bytes); i++)
				store_bytes(at + i * sizeof(bytes), pattern[i % 3]);
	}
	memcpy(at, from, size % step);
	return to;
}
