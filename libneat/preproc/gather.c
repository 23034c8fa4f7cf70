// SPDX-License-Identifier: Apache-2.0
#include "gather.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define OUTPUTS (REACH / 2)
/* A shuffle index that yields 0, on both x86 and Arm. */
#define NOTHING 0x80

struct row {
	const struct filter *filter;
	const uint32_t *firsts;
	uint32_t bytes, halves;
	bool paired;
};

struct half {
	uint32_t windows;
	uint32_t offsets[OUTPUTS];
	uint8_t shuffles[OUTPUTS][2][REACH];
	uint8_t weights[REACH];
};

/* Find the two bytes of an output, and their weights. */
static void find_taps(const struct filter *filter, uint32_t index, uint32_t first, uint32_t at[2],
		      uint8_t weights[2])
{
	long left = lrintf(filter->weights[(size_t)index * filter->span] * 256);

	at[0] = filter->first[index] + first + (left == 0 ? filter->step : 0);
	/* A byte can't hold a weight of 256, so take such a sample twice at half weight. */
	at[1] = at[0] + (left % 256 ? filter->step : 0);
	weights[0] = left % 256 ?: 128;
	weights[1] = 256 - weights[0];
}

/* Starting each window at the leftmost output not yet covered takes the fewest windows. */
static void compile_half(struct half *half, const struct row *row, uint32_t index, uint32_t window)
{
	uint32_t at[OUTPUTS][2], each = row->paired ? OUTPUTS / 2 : OUTPUTS;
	uint32_t pixel =
		row->paired ? index / 4 * BLOCK + index % 2 * 8 + index / 2 % 2 * 4 : index * 8;
	unsigned int missing = (1 << OUTPUTS) - 1;

	for (uint32_t i = 0; i < OUTPUTS; i++)
		find_taps(row->filter, pixel + i % each, row->firsts[i / each], at[i],
			  &half->weights[2 * i]);
	memset(half->shuffles, NOTHING, sizeof(half->shuffles));
	for (half->windows = 0; missing; half->windows++) {
		uint32_t start = row->bytes - window;

		for (int i = 0; i < OUTPUTS; i++)
			if (missing & 1 << i)
				start = MIN(start, at[i][0]);
		for (int i = 0; i < OUTPUTS; i++) {
			if (!(missing & 1 << i) || at[i][1] >= start + window)
				continue;
			for (int tap = 0; tap < 2; tap++) {
				uint32_t byte = at[i][tap] - start;

				half->shuffles[half->windows][byte / REACH][2 * i + tap] =
					byte % REACH;
			}
			missing &= ~(1 << i);
		}
		half->offsets[half->windows] = start;
	}
}

static uint32_t windows_needed(const struct row *row, uint32_t window)
{
	uint32_t most = 0;
	struct half half;

	for (uint32_t i = 0; i < row->halves; i++) {
		compile_half(&half, row, i, window);
		most = MAX(most, half.windows);
	}
	return most;
}

static bool is_regular(const struct gather *gather, uint32_t step)
{
	uint32_t pairs = gather_pairs(gather->windows, gather->wide), count = 2 * gather->windows;

	for (uint32_t vector = 2 * step; vector < 2 * step + 2; vector++)
		if (memcmp(gather->shuffles + vector * pairs, gather->shuffles,
			   pairs * sizeof(*gather->shuffles)))
			return false;
	for (uint32_t i = 0; i < 2 * count; i++)
		if (gather->offsets[step * count + i / 2][i % 2] !=
		    gather->offsets[i / 2][i % 2] + step * gather->advance)
			return false;
	return true;
}

int gather_init(struct gather *gather, const struct filter *filter, const uint32_t *firsts,
		bool paired, uint32_t row_bytes)
{
	uint32_t steps = howmany(filter->count, paired ? BLOCK : 2 * BLOCK), vectors = 2 * steps;
	const struct row row = { filter, firsts, row_bytes, 2 * vectors, paired };
	uint32_t narrow = windows_needed(&row, REACH), broad = windows_needed(&row, WIDE);
	/* Loads bound the kernel. A wide one does the work of two, but takes two shuffles. */
	bool wide = broad < narrow && broad <= 4;
	uint32_t windows = wide ? broad : narrow, pairs = gather_pairs(windows, wide);

	*gather = (struct gather){
		.steps = steps,
		.windows = windows,
		.paired = paired,
		.wide = wide,
		.offsets = calloc(vectors * windows, sizeof(*gather->offsets)),
		.shuffles = aligned_alloc(2 * REACH, vectors * pairs * sizeof(*gather->shuffles)),
	};
	if (!gather->offsets || !gather->shuffles)
		return -ENOMEM;

	for (uint32_t i = 0; i < row.halves; i++) {
		uint32_t(*offsets)[2] = &gather->offsets[i / 2 * windows];
		uint8_t(*shuffles)[2][REACH] = &gather->shuffles[i / 2 * pairs];
		struct half half;

		compile_half(&half, &row, i, wide ? WIDE : REACH);
		for (uint32_t k = 0; k < windows; k++) {
			offsets[k][i % 2] = half.offsets[MIN(k, half.windows - 1)];
			if (wide)
				memcpy(shuffles[2 * k + i % 2], half.shuffles[k], WIDE);
			else
				memcpy(shuffles[k][i % 2], half.shuffles[k], REACH);
		}
		memcpy(shuffles[pairs - 1][i % 2], half.weights, REACH);
	}
	if (steps > 1)
		gather->advance = gather->offsets[2 * windows][0] - gather->offsets[0][0];
	while (gather->regular < steps && is_regular(gather, gather->regular))
		gather->regular++;
	return 0;
}

void gather_free(struct gather *gather)
{
	free(gather->offsets);
	free(gather->shuffles);
}
