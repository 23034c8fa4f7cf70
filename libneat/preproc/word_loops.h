/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The 16-bit kernels, which only SIMD makes worth having. The file that includes this one, after
 * loops.h, first defines `words`, a block of int16_t, `bytes`, a vector of int8_t, and these:
 *
 *   splat_words, store_block, add_words, shift_words, splat_bytes, clamp_bytes, store_bytes
 *   scale_words          multiply by a fraction of 32768, and round
 *   load_block           one of the BLOCKS that make a vector of bytes
 *   pack_blocks          narrow those, and saturate
 *   store_byte_pixels    interleave three vectors
 *   gather_row           one vector of a struct gather, from one row
 *   store_pair           sort the two vectors of a paired step into a block for each component
 */

INLINE words gather_next(struct cursor *at, ptrdiff_t ahead)
{
	words vector = gather_row(at, at->upper);

	if (at->two_rows)
		vector = add_words(
			scale_words(vector, splat_words(at->upper_weight)),
			scale_words(gather_row(at, at->lower), splat_words(at->lower_weight)));
	/* Rows are skipped, so the CPU can't guess the next. A cache line is two wide windows. */
	for (uint32_t k = 0; k < (at->wide ? at->windows : (at->windows + 1) / 2); k++) {
		size_t offset = at->offsets[0][0] + 2 * WIDE * k;

		__builtin_prefetch(at->upper + ahead + offset);
		if (at->two_rows)
			__builtin_prefetch(at->lower + ahead + offset);
	}
	at->offsets += at->windows;
	at->shuffles += (at->windows << at->wide) + 1;
	return vector;
}

INLINE void gather_as(const struct gather *table, struct cursor at, ptrdiff_t ahead,
		      int16_t *const *lines, bool paired, bool two_rows)
{
	int16_t *first = lines[0], *second = paired ? lines[1] : NULL;

	at.two_rows = two_rows;
	for (size_t x = 0, end = table->steps * BLOCK; x < end; x += BLOCK) {
		words vector = gather_next(&at, ahead);

		if (paired)
			store_pair(first + x, second + x, vector, gather_next(&at, ahead));
		else
			store_block(first + x, vector);
	}
}

INLINE void gather_windows(const struct gather *table, const struct rows *rows,
			   int16_t *const *lines, uint32_t windows, bool wide)
{
	int share = rows->count > 1 ? MIN(rows->weights[1] * 32768 + 0.5f, INT16_MAX) : 0;
	struct cursor at = {
		.windows = windows,
		.wide = wide,
		.upper = rows->top,
		.lower = rows->top + (share ? rows->stride : 0),
		.upper_weight = 32768 - share,
		.lower_weight = share,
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

static void gather(const struct gather *table, const struct rows *rows, int16_t *const *lines)
{
	if (!table->wide && table->windows == 1)
		gather_windows(table, rows, lines, 1, false);
	else if (!table->wide && table->windows == 2)
		gather_windows(table, rows, lines, 2, false);
	else if (!table->wide && table->windows == 8)
		gather_windows(table, rows, lines, 8, false);
	else if (!table->wide)
		gather_windows(table, rows, lines, table->windows, false);
	else if (table->windows == 1)
		gather_windows(table, rows, lines, 1, true);
	else if (table->windows == 2)
		gather_windows(table, rows, lines, 2, true);
	else if (table->windows == 3)
		gather_windows(table, rows, lines, 3, true);
	else
		gather_windows(table, rows, lines, 4, true);
}

#define BLOCKS (sizeof(bytes) / BLOCK)

INLINE void emit_fixed(const struct fixed_mix *mix, int16_t *const *lines, uint32_t count,
		       char *out, size_t plane, bool packed, bool clamps)
{
	const int order[3] = { 0, mix->first_chroma, 3 - mix->first_chroma }, shift = mix->shift;
	const int16_t *const in[3] = { lines[0], lines[order[1]], lines[order[2]] };
	const bytes flip = splat_bytes(mix->flip);
	words gain[3][3], bias[3];
	bytes low[3], high[3];

	for (int c = 0; c < 3; c++) {
		for (int k = 0; k < 3; k++)
			gain[c][k] = splat_words(mix->channels[c].gain[order[k]]);
		bias[c] = splat_words(mix->channels[c].bias);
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
					if (!k || c == 1 || k == c / 2 + 1)
						sums[i] = add_words(
							sums[i],
							scale_words(load_block(in[k] + x, i),
								    gain[c][k]));
				sums[i] = shift_words(sums[i], shift);
			}
			channels[c] = pack_blocks(sums);
			if (clamps)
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

	if (!mix->shift || count < sizeof(bytes))
		emit(encoding, lines, count, out, plane);
	else if (packed && mix->clamps)
		emit_fixed(mix, lines, count, out, plane, true, true);
	else if (packed)
		emit_fixed(mix, lines, count, out, plane, true, false);
	else if (mix->clamps)
		emit_fixed(mix, lines, count, out, plane, false, true);
	else
		emit_fixed(mix, lines, count, out, plane, false, false);
}
