// SPDX-License-Identifier: Apache-2.0
/* Compiles a bilinear filter into a struct gather. For a region, this runs on every frame. */
#include "gather.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "kernels.h"

/* A shuffle index that yields 0, on both x86 and Arm. */
#define SHUFFLE_ZERO 0x80

/* The two taps of one pixel: their offsets in bytes, and the weight of the left one. */
struct taps {
	uint32_t left, right, weight;
};

/* The functions that take this are inlined for each value, which unrolls their loops. */
struct shape {
	uint32_t components, sample_bytes;
};

struct compiler {
	const struct gather_row *row;
	const struct taps *taps; /* for each pixel, counted to the earlier of the components */
	uint32_t halves;
	uint32_t tap_bytes; /* from a tap's offset to the end of the later component's sample */
	bool descending;    /* the image is flipped, so the offsets fall from pixel to pixel */
};

INLINE uint32_t pixels_in_half(struct shape shape)
{
	return WINDOW / 2 / shape.sample_bytes / shape.components;
}

INLINE uint32_t total_weight(struct shape shape)
{
	return shape.sample_bytes == 2 ? 1 << WORD_WEIGHT_BITS : 256;
}

/* The low halves of the vectors make the first 8 pixels of a block, and the high ones the rest. */
INLINE uint32_t first_pixel(uint32_t half, struct shape shape)
{
	uint32_t vector = half / 2, vectors_in_block = BLOCK / 2 / pixels_in_half(shape);

	return vector / vectors_in_block * BLOCK + half % 2 * (BLOCK / 2) +
	       vector % vectors_in_block * pixels_in_half(shape);
}

INLINE void find_taps(struct taps *taps, uint32_t count, const struct filter *filter,
		      uint32_t first, struct shape shape)
{
	const uint32_t total = total_weight(shape), step = filter->step * shape.sample_bytes;
	const float *weights = filter->weights;

	for (uint32_t i = 0; i < count; i++, weights += filter->span) {
		uint32_t weight = (int32_t)(*weights * total + 0.5f);
		uint32_t at = (filter->first[i] + first) * shape.sample_bytes;

		/* A byte can't hold a weight of 256, so a lone tap is taken twice, at half. */
		taps[i].left = weight ? at : at + step;
		taps[i].right = weight < total ? at + step : at;
		taps[i].weight = weight % total ?: total / 2;
	}
}

/*
 * The most windows of @window bytes that any half needs. Going up the row, a new window starts at
 * the first pixel that the last one does not cover, which takes the fewest.
 */
INLINE uint32_t windows_needed(const struct compiler *compiler, uint32_t window, struct shape shape)
{
	const uint32_t pixels = pixels_in_half(shape), reach = window - compiler->tap_bytes;
	const uint32_t reverse = compiler->descending ? pixels - 1 : 0;
	uint32_t most = 1;

	for (uint32_t half = 0; half < compiler->halves; half++) {
		const struct taps *taps = compiler->taps + half * pixels;
		uint32_t windows = 1, start = taps[reverse].left;

		if (taps[reverse ^ (pixels - 1)].right <= start + reach)
			continue;
		for (uint32_t i = 1; i < pixels; i++) {
			if (taps[i ^ reverse].right > start + reach) {
				start = taps[i ^ reverse].left;
				windows++;
			}
		}
		most = MAX(most, windows);
	}
	return most;
}

/* Which lane of a half has the left (0) or the right (1) tap of @output. */
INLINE uint32_t tap_lane(uint32_t output, uint32_t tap, struct shape shape)
{
	return TAPS_ARE_ADJACENT ? 2 * output + tap
				 : tap * WINDOW / 2 / shape.sample_bytes + output;
}

INLINE void store_weight(uint8_t *half, uint32_t lane, uint32_t weight, struct shape shape)
{
	if (shape.sample_bytes == 1)
		half[lane] = weight;
	else
		memcpy(half + 2 * lane, &(uint16_t){ weight }, 2);
}

/* Make @lane take the sample at @offset of its window, whose shuffle may be @split in two. */
INLINE void store_index(uint8_t *shuffle, uint32_t lane, uint32_t offset, bool split,
			struct shape shape)
{
	if (split)
		shuffle += offset / WINDOW * WINDOW;
	for (uint32_t byte = 0; byte < shape.sample_bytes; byte++)
		shuffle[lane * shape.sample_bytes + byte] =
			(split ? offset % WINDOW : offset) + byte;
}

INLINE void compile_half(const struct gather *gather, const struct compiler *compiler,
			 uint32_t half, bool wide, struct shape shape)
{
	const uint32_t *firsts = compiler->row->firsts, earlier = MIN(firsts[0], firsts[1]);
	const uint32_t skips[] = { (firsts[0] - earlier) * shape.sample_bytes,
				   (firsts[1] - earlier) * shape.sample_bytes };
	const uint32_t pixels = pixels_in_half(shape), side = half % 2, windows = gather->windows;
	const uint32_t window = wide ? WIDE_WINDOW : WINDOW, reach = window - compiler->tap_bytes;
	const uint32_t last_start = compiler->row->bytes - window;
	const uint32_t reverse = compiler->descending ? pixels - 1 : 0;
	const struct taps *all = compiler->taps + first_pixel(half, shape);
	uint32_t(*offsets)[2] = gather->offsets + half / 2 * windows;
	uint8_t(*rows)[2][WINDOW] = gather->shuffles + half / 2 * shuffle_rows(windows, wide);
	uint8_t *weights = rows[shuffle_rows(windows, wide) - 1][side];
	const bool split = wide && WIDE_SHUFFLES == 2;
	uint8_t *shuffle = split ? (uint8_t *)rows[side] : rows[0][side];
	uint32_t start = MIN(all[reverse].left, last_start), used = 0;

	UNROLL
	for (uint32_t i = 0; i < pixels; i++) {
		const struct taps taps = all[i ^ reverse];

		if (taps.right > start + reach) {
			offsets[used++][side] = start;
			start = MIN(taps.left, last_start);
			shuffle += (split ? 2 : 1) * sizeof(*rows);
		}
		for (uint32_t c = 0; c < shape.components; c++) {
			uint32_t output = c * pixels + (i ^ reverse);
			uint32_t origin = shape.components == 1 ? start : start - skips[c];
			uint32_t left = tap_lane(output, 0, shape),
				 right = tap_lane(output, 1, shape);

			store_index(shuffle, left, taps.left - origin, split, shape);
			store_index(shuffle, right, taps.right - origin, split, shape);
			store_weight(weights, left, taps.weight, shape);
			store_weight(weights, right, total_weight(shape) - taps.weight, shape);
		}
	}
	/* Spare windows load the last one again, and their shuffles take nothing from it. */
	while (used < windows)
		offsets[used++][side] = start;
}

INLINE int compile(struct gather *gather, const struct filter *filter, const struct gather_row *row,
		   struct taps *taps, struct shape shape)
{
	const uint32_t earlier = MIN(row->firsts[0], row->firsts[1]);
	const uint32_t later = MAX(row->firsts[0], row->firsts[1]);
	const uint32_t vectors = 2 * gather->steps * shape.sample_bytes;
	const struct compiler compiler = {
		.row = row,
		.taps = taps,
		.halves = 2 * vectors,
		.tap_bytes = (later - earlier + 1) * shape.sample_bytes,
		.descending = filter->descending,
	};
	uint32_t narrow, wide;
	size_t table_bytes;

	find_taps(taps, compiler.halves * pixels_in_half(shape), filter, earlier, shape);
	narrow = windows_needed(&compiler, WINDOW, shape);
	wide = narrow > 1 ? windows_needed(&compiler, WIDE_WINDOW, shape) : 1;
	/* Loads limit the kernel. A wide one does the work of two, but is slower to shuffle. */
	gather->wide = wide < narrow && wide <= 4;
	gather->windows = gather->wide ? wide : narrow;

	table_bytes = vectors * shuffle_rows(gather->windows, gather->wide) * 2 * WINDOW;
	gather->offsets = malloc(vectors * gather->windows * sizeof(*gather->offsets));
	gather->shuffles = aligned_alloc(2 * WINDOW, table_bytes);
	if (!gather->offsets || !gather->shuffles)
		return -ENOMEM;
	memset(gather->shuffles, SHUFFLE_ZERO, table_bytes);
	for (uint32_t half = 0; half < compiler.halves; half++) {
		if (gather->wide)
			compile_half(gather, &compiler, half, true, shape);
		else
			compile_half(gather, &compiler, half, false, shape);
	}
	return 0;
}

/* Whether every vector of @step has the shuffles of the very first, at the expected offsets. */
static bool is_regular(const struct gather *gather, uint32_t step)
{
	uint32_t rows = shuffle_rows(gather->windows, gather->wide);
	uint32_t vectors = 2 * gather->sample_bytes, count = vectors * gather->windows;

	for (uint32_t vector = step * vectors; vector < (step + 1) * vectors; vector++)
		if (memcmp(gather->shuffles + vector * rows, gather->shuffles,
			   rows * sizeof(*gather->shuffles)))
			return false;
	for (uint32_t i = 0; i < count; i++)
		for (int side = 0; side < 2; side++)
			if (gather->offsets[step * count + i][side] !=
			    gather->offsets[i][side] + step * gather->advance)
				return false;
	return true;
}

static uint8_t first_weights_unit(const struct gather *gather)
{
	const uint8_t *weights =
		(uint8_t *)gather->shuffles[shuffle_rows(gather->windows, gather->wide) - 1];
	uint8_t bits = 0;

	for (int i = 0; i < 2 * WINDOW; i++)
		bits |= weights[i];
	return bits & -bits;
}

int gather_init(struct gather *gather, const struct filter *filter, const struct gather_row *row)
{
	const struct format *format = row->format;
	struct taps *taps = malloc(roundup(filter->count, 2 * BLOCK) * sizeof(*taps));
	int err;

	*gather = (struct gather){
		.steps = howmany(filter->count * row->components, 2 * BLOCK),
		.paired = row->components == 2,
		.sample_bytes = format_sample_bytes(format),
		.sample_shift = 16 - format->depth - format->low_bits,
		.sample_mask = UINT16_MAX << (16 - format->depth),
	};
	if (!taps)
		return -ENOMEM;
	if (gather->sample_bytes == 1 && gather->paired)
		err = compile(gather, filter, row, taps, (struct shape){ 2, 1 });
	else if (gather->sample_bytes == 1)
		err = compile(gather, filter, row, taps, (struct shape){ 1, 1 });
	else if (gather->paired)
		err = compile(gather, filter, row, taps, (struct shape){ 2, 2 });
	else
		err = compile(gather, filter, row, taps, (struct shape){ 1, 2 });
	free(taps);
	if (err)
		return err;
	if (gather->steps > 1)
		gather->advance = gather->offsets[2 * gather->sample_bytes * gather->windows][0] -
				  gather->offsets[0][0];
	while (gather->regular < gather->steps && is_regular(gather, gather->regular))
		gather->regular++;
	gather->weight_unit = first_weights_unit(gather);
	return 0;
}

void gather_free(struct gather *gather)
{
	free(gather->offsets);
	free(gather->shuffles);
}
