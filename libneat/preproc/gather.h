/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_GATHER_H
#define NEAT_GATHER_H

#include "filter.h"

#define WINDOW 16

/*
 * A bilinear filter over 8-bit samples, compiled into byte shuffles, so that one kernel reads every
 * format and touches only the bytes it needs.
 *
 * A step has two halves of 8 outputs. Each half loads @windows runs of WINDOW bytes from the row,
 * shuffles the two taps of each output side by side, and weighs them. When @paired, a half is 4
 * outputs of one component and then 4 of another, which share their loads.
 */
struct gather {
	uint32_t steps, windows;
	bool paired;
	uint32_t (*offsets)[2];	     /* for each step and window: where each half loads */
	uint8_t (*bytes)[2][WINDOW]; /* for each step: a shuffle a window, then weights of 256 */
};

/*
 * @filter has at most two taps, and the row at least WINDOW bytes. @firsts holds the offset of each
 * component's first sample. Call gather_free() even if this fails.
 */
int gather_init(struct gather *gather, const struct filter *filter, const uint32_t *firsts,
		bool paired, uint32_t row_bytes);
void gather_free(struct gather *gather);

#endif
