/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The kernels in 16-bit arithmetic. Only SIMD has them. The file that includes this one, after
 * loops.h, first defines `words`, a block of int16_t, `bytes`, a vector of int8_t, and these:
 *
 *   splat_words, store_block, add_words, shift_words, splat_bytes, clamp_bytes, store_bytes
 *   scale_words          multiply by a fraction of 32768, and round
 *   load_table           a vector of shuffles or weights, bit for bit
 *   load_block           one of the BLOCKS that make a vector of bytes
 *   pack_blocks          narrow those, and saturate
 *   store_byte_pixels    interleave three vectors
 *   gather_bytes         a block from one row of 8-bit samples, by one vector of taps
 *   gather_words         a block from one row of two-byte samples, by two vectors of taps
 *   store_pair           sort the two blocks of a paired step into one for each component
 */

#include <string.h>

/* The tables of more windows than this do not fit in registers. */
#define REGULAR_WINDOWS_MAX 3

INLINE words gather_row(const struct cursor *at, const uint8_t *row)
{
	struct cursor next = cursor_advance(*at, 1);

	return at->sample_bytes == 1 ? gather_bytes(at, row) : gather_words(at, &next, row);
}

INLINE words gather_block(struct cursor at)
{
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

	/* Shrinking skips rows, which defeats the CPU's own prefetcher, so fetch the next line's.
	 */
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

INLINE void gather_as(const struct gather *table, struct cursor at, ptrdiff_t ahead,
		      int16_t *const *lines, bool paired, bool two_rows)
{
	int16_t *first = lines[0], *second = paired ? lines[1] : first + BLOCK;
	const size_t pixels = paired ? BLOCK : 2 * BLOCK, vectors = 2 * at.sample_bytes;
	size_t x = 0;

	at.two_rows = two_rows;
	if (__builtin_constant_p(at.windows) && at.windows <= REGULAR_WINDOWS_MAX &&
	    table->regular) {
		/* No store can alias these copies of the tables, so they stay in registers. */
		uint32_t offsets[4 * REGULAR_WINDOWS_MAX][2];
		words shuffles[2 * REGULAR_WINDOWS_MAX + 1];
		const ptrdiff_t advance = table->advance;
		struct cursor same = at;

		same.regular = true;
		same.offsets = memcpy(offsets, at.offsets, vectors * at.windows * sizeof(*offsets));
		/* Copy whole vectors: to load one that was stored in halves stalls the CPU. */
		for (size_t i = 0; i < shuffle_rows(at.windows, at.wide); i++)
			shuffles[i] = load_table(at.shuffles[i]);
		same.shuffles = (void *)shuffles;
		at = cursor_advance(at, vectors * table->regular);
		for (size_t end = table->regular * pixels; x < end; x += pixels) {
			gather_step(same, ahead, first + x, second + x, paired);
			same.upper += advance;
			same.lower += advance;
		}
	}
	for (size_t end = table->steps * pixels; x < end; x += pixels) {
		gather_step(at, ahead, first + x, second + x, paired);
		at = cursor_advance(at, vectors);
	}
}

INLINE void gather_windows(const struct gather *table, const uint8_t *plane,
			   const struct rows *rows, int16_t *const *lines, uint32_t sample_bytes,
			   uint32_t windows, bool wide)
{
	int share = rows->share;
	struct cursor at = {
		.windows = windows,
		.sample_bytes = sample_bytes,
		.wide = wide,
		.upper = plane + rows->top,
		.lower = plane + rows->top + (share ? rows->stride : 0),
		.upper_weight = 32768 - share,
		.lower_weight = share,
		.sample_gain = 1 << table->sample_shift,
		.offsets = table->offsets,
		.shuffles = table->shuffles,
	};

	if (table->paired && share)
		gather_as(table, at, rows->ahead, lines, true, true);
	else if (table->paired)
		gather_as(table, at, rows->ahead, lines, true, false);
	else if (share)
		gather_as(table, at, rows->ahead, lines, false, true);
	else
		gather_as(table, at, rows->ahead, lines, false, false);
}

/* Constant arguments make the compiler write an unrolled loop for each common kind of table. */
static void gather_8_bits(const struct gather *table, const uint8_t *plane, const struct rows *rows,
			  int16_t *const *lines)
{
	if (!table->wide && table->windows == 1)
		gather_windows(table, plane, rows, lines, 1, 1, false);
	else if (!table->wide && table->windows == 2)
		gather_windows(table, plane, rows, lines, 1, 2, false);
	else if (!table->wide && table->windows == 8)
		gather_windows(table, plane, rows, lines, 1, 8, false);
	else if (!table->wide)
		gather_windows(table, plane, rows, lines, 1, table->windows, false);
	else if (table->windows == 1)
		gather_windows(table, plane, rows, lines, 1, 1, true);
	else if (table->windows == 2)
		gather_windows(table, plane, rows, lines, 1, 2, true);
	else if (table->windows == 3)
		gather_windows(table, plane, rows, lines, 1, 3, true);
	else
		gather_windows(table, plane, rows, lines, 1, 4, true);
}

static void gather_16_bits(const struct gather *table, const uint8_t *plane,
			   const struct rows *rows, int16_t *const *lines)
{
	if (!table->wide && table->windows == 1)
		gather_windows(table, plane, rows, lines, 2, 1, false);
	else if (!table->wide)
		gather_windows(table, plane, rows, lines, 2, table->windows, false);
	else if (table->windows == 1)
		gather_windows(table, plane, rows, lines, 2, 1, true);
	else if (table->windows == 2)
		gather_windows(table, plane, rows, lines, 2, 2, true);
	else
		gather_windows(table, plane, rows, lines, 2, table->windows, true);
}

static void gather(const struct gather *table, const uint8_t *plane, const struct rows *rows,
		   int16_t *const *lines)
{
	if (table->sample_bytes == 1)
		gather_8_bits(table, plane, rows, lines);
	else
		gather_16_bits(table, plane, rows, lines);
}

#define BLOCKS (sizeof(bytes) / BLOCK)

/* @usual: the encoding is uniform and its channels span a byte's range, so none needs a clamp. */
INLINE void emit_fixed(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
		       char *out, size_t plane, bool packed, bool usual)
{
	const struct fixed_mix *mix = &encoding->fixed;
	const int chroma = encoding->first_chroma, order[3] = { 0, chroma, 3 - chroma };
	const int shift = mix->shift;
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
	for (size_t next = 0; next < count; next += sizeof(bytes)) {
		size_t x = MIN(next, count - sizeof(bytes));
		bytes channels[3];

		UNROLL
		for (int c = 0; c < 3; c++) {
			words sums[BLOCKS];

			for (size_t i = 0; i < BLOCKS; i++) {
				sums[i] = bias[c];
				for (int k = 0; k < 3; k++)
					if (weighs(c, k))
						sums[i] = add_words(
							sums[i],
							scale_words(load_block(in[k] + x, i),
								    gain[c][k]));
				sums[i] = shift_words(sums[i], shift);
			}
			channels[c] = pack_blocks(sums);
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

static void emit_fastest(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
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
