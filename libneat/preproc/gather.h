/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_GATHER_H
#define NEAT_GATHER_H

#include "filter.h"
#include "format.h"
#include "simd.h"

/* A window is a run of bytes that is loaded from a row. One byte shuffle can index WINDOW bytes. */
#define WINDOW 16
#define WIDE_WINDOW 32

/*
 * x86 multiplies and adds adjacent lanes, and shuffles only within 16 bytes. NEON multiplies and
 * adds the low and the high 8 bytes of a half, and one shuffle can index a wide window.
 */
#ifdef HAVE_NEON
#define TAPS_ARE_ADJACENT false
#define WIDE_SHUFFLES 1
#else
#define TAPS_ARE_ADJACENT true
#define WIDE_SHUFFLES 2
#endif

/*
 * A horizontal bilinear filter, compiled into byte shuffles. So one kernel reads every format, and
 * loads only the bytes that it needs.
 *
 * The kernel works on 32-byte vectors of two 16-byte halves. For each half it loads @windows
 * windows from the row, shuffles out the two taps of each output, and multiplies them by
 * their weights. A half has room for the taps of 8 outputs, or of 4 if samples have two bytes. Then
 * two vectors of taps make one block of 16 outputs.
 *
 * One step of the kernel makes two blocks. They are 32 pixels of one component or, if @paired, 16
 * pixels of two components that share a plane. In that case each half holds a few pixels of the
 * first component and then the same pixels of the second, so that the two share their loads.
 *
 * For each vector of taps, @shuffles has these rows, each of two halves:
 *   - for each window, the shuffles of the two halves; or, if a @wide window takes two, one row
 *     for each half, with the shuffles of the window's first and last WINDOW bytes;
 *   - the weights: bytes that add up to 256, or 16-bit words that add up to 1 << WORD_WEIGHT_BITS.
 */
struct gather {
	uint32_t steps, windows;
	bool paired, wide;
	uint8_t sample_bytes;
	uint8_t sample_shift; /* moves a two-byte sample to the top of its word */
	uint16_t sample_mask; /* its bits there; the others may hold anything */
	/* At whole ratios, the first @regular steps have equal shuffles, @advance bytes apart. */
	uint32_t regular;
	int32_t advance;
	uint8_t weight_unit; /* the largest power of 2 that divides their weights; see `folded` */
	uint32_t (*offsets)[2]; /* for each vector and window: where each half loads */
	uint8_t (*shuffles)[2][WINDOW];
};

#define WORD_WEIGHT_BITS 14

/* The rows of @shuffles for each vector of taps. */
static inline uint32_t shuffle_rows(uint32_t windows, bool wide)
{
	return (wide ? WIDE_SHUFFLES : 1) * windows + 1;
}

/* A row of a plane, and the components to take from it. */
struct gather_row {
	uint32_t bytes; /* at least WIDE_WINDOW */
	const struct format *format;
	uint32_t components; /* 1 or 2 */
	uint32_t firsts[2];  /* the first sample of each; equal if there is one */
};

/* @filter has at most two taps. Returns 0 or -ENOMEM. Call gather_free() in both cases. */
int gather_init(struct gather *gather, const struct filter *filter, const struct gather_row *row);
void gather_free(struct gather *gather);

#endif
