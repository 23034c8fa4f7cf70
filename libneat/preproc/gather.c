// SPDX-License-Identifier: Apache-2.0
#include "gather.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define OUTPUTS (WINDOW / 2)
/* A shuffle index that yields 0, on both x86 and Arm. */
#define NOTHING 0x80

struct half {
	uint32_t windows;
	uint32_t offsets[OUTPUTS];
	uint8_t shuffles[OUTPUTS][WINDOW];
	uint8_t weights[WINDOW];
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
static void compile_half(struct half *half, const struct filter *filter, uint32_t index,
			 const uint32_t *firsts, bool paired, uint32_t row_bytes)
{
	uint32_t at[OUTPUTS][2], each = paired ? OUTPUTS / 2 : OUTPUTS;
	unsigned int missing = (1 << OUTPUTS) - 1;

	for (uint32_t i = 0; i < OUTPUTS; i++)
		find_taps(filter, index * each + i % each, firsts[i / each], at[i],
			  &half->weights[2 * i]);
	memset(half->shuffles, NOTHING, sizeof(half->shuffles));
	for (half->windows = 0; missing; half->windows++) {
		uint32_t start = row_bytes - WINDOW;

		for (int i = 0; i < OUTPUTS; i++)
			if (missing & 1 << i)
				start = MIN(start, at[i][0]);
		for (int i = 0; i < OUTPUTS; i++) {
			if (!(missing & 1 << i) || at[i][1] >= start + WINDOW)
				continue;
			half->shuffles[half->windows][2 * i] = at[i][0] - start;
			half->shuffles[half->windows][2 * i + 1] = at[i][1] - start;
			missing &= ~(1 << i);
		}
		half->offsets[half->windows] = start;
	}
}

int gather_init(struct gather *gather, const struct filter *filter, const uint32_t *firsts,
		bool paired, uint32_t row_bytes)
{
	struct half half;

	gather->paired = paired;
	gather->steps = howmany(filter->count, paired ? OUTPUTS : 2 * OUTPUTS);
	gather->windows = 0;
	for (uint32_t i = 0; i < 2 * gather->steps; i++) {
		compile_half(&half, filter, i, firsts, paired, row_bytes);
		gather->windows = MAX(gather->windows, half.windows);
	}

	gather->offsets = calloc(gather->steps * gather->windows, sizeof(*gather->offsets));
	gather->bytes =
		aligned_alloc(sizeof(*gather->bytes),
			      gather->steps * (gather->windows + 1) * sizeof(*gather->bytes));
	if (!gather->offsets || !gather->bytes)
		return -ENOMEM;

	for (uint32_t i = 0; i < 2 * gather->steps; i++) {
		uint32_t(*offsets)[2] = &gather->offsets[i / 2 * gather->windows];
		uint8_t(*bytes)[2][WINDOW] = &gather->bytes[i / 2 * (gather->windows + 1)];

		compile_half(&half, filter, i, firsts, paired, row_bytes);
		for (uint32_t k = 0; k < gather->windows; k++) {
			offsets[k][i % 2] = half.offsets[MIN(k, half.windows - 1)];
			memcpy(bytes[k][i % 2], half.shuffles[k], WINDOW);
		}
		memcpy(bytes[gather->windows][i % 2], half.weights, WINDOW);
	}
	return 0;
}

void gather_free(struct gather *gather)
{
	free(gather->offsets);
	free(gather->bytes);
}
