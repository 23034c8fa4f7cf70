/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_GATHER_H
#define NEAT_GATHER_H

#include "filter.h"

/* The bytes that one shuffle reaches, and those of a wide window. */
#define REACH 16
#define WIDE 32

/*
 * A bilinear filter over 8-bit samples, compiled into byte shuffles, so that one kernel reads every
 * format and touches only the bytes it needs.
 *
 * A step makes two vectors: two blocks of a component, or one each of two. Each half of a vector
 * loads @windows runs of bytes from the row, shuffles the two taps of 8 outputs side by side, and
 * weighs them. The low halves make the first 8 pixels of a block. When @paired, a half is 4 pixels
 * of one component and then the same 4 of another, which share their loads.
 *
 * For each vector, @shuffles holds a pair for each window, one for each half. If the windows are
 * @wide, it holds a pair for each window and half, one for each REACH bytes. Last come the weights
 * of the two halves, out of 256.
 */
struct gather {
	uint32_t steps, windows;
	bool paired, wide;
	/* At whole ratios, this many steps at the start are alike, and @advance bytes apart. */
	uint32_t regular;
	int32_t advance;
	uint32_t (*offsets)[2]; /* for each vector and window: where each half loads */
	uint8_t (*shuffles)[2][REACH];
};

static inline uint32_t gather_pairs(uint32_t windows, bool wide)
{
	return (windows << wide) + 1;
}

/*
 * @filter has at most two taps, and the row at least WIDE bytes. @firsts holds the offset of each
 * component's first sample. Call gather_free() even if this fails.
 */
int gather_init(struct gather *gather, const struct filter *filter, const uint32_t *firsts,
		bool paired, uint32_t row_bytes);
void gather_free(struct gather *gather);

#endif
