/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The inner loops. They work on a few lines at most, so that what passes between them stays in the
 * first level of cache:
 *
 *   source rows -> gather ------------> a line of samples for each component -> emit -> tensor
 *               -> blend -> convolve ->
 *
 * gather is the fast path, for bilinear sampling. blend and convolve take any filter. For an HDR
 * image, tone_map rewrites the lines before emit reads them.
 */
#ifndef NEAT_KERNELS_H
#define NEAT_KERNELS_H

#include <stddef.h>

#include "colour.h"
#include "format.h"
#include "gather.h"
#include "tonemap.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

enum arrangement {
	ARRANGE_GREY,
	ARRANGE_PLANAR,
	ARRANGE_PACKED,
};

/* How emit() turns lines of samples into the tensor's elements. */
struct encoding {
	enum neat_dtype dtype;
	enum arrangement arrangement;
	struct mix mix[3];
	/*
	 * The lines in the order that three channels use them. From YUV that is luma, the first
	 * channel's chroma and the last one's. Otherwise each channel has one line.
	 */
	int order[3];
	bool yuv;
	bool uniform; /* from YUV, and the channels differ only in their gains for U and V */
	struct fixed_mix fixed;
	struct level_mix levels;
};

/* The floats past the last sample that blend() clears, and that convolve() may read. */
#define BLENDED_SLACK 8

struct kernels {
	const char *name;
	uint32_t lanes; /* floats in a vector */

	/*
	 * Make @count lines, @pitch samples apart, each from its one or two rows. They go to
	 * @lines[0], and to @lines[1] if paired. May be NULL.
	 */
	void (*gather)(const struct gather *gather, const uint8_t *plane, const struct rows *rows,
		       uint32_t count, int16_t *const *lines, size_t pitch);

	/* Sum samples @begin to @end of the rows into the same elements of @out. */
	void (*blend)(const struct format *format, const uint8_t *plane, const struct rows *rows,
		      uint32_t begin, uint32_t end, float *out);

	/* Filter a row from blend() horizontally, into a line of samples. */
	void (*convolve)(const struct filter *filter, const float *row, int16_t *line);

	/* Replace three lines of HDR samples with SDR R, G and B, in whole blocks. */
	void (*tone_map)(const struct tone_map *map, int16_t *const *lines, uint32_t count);

	/* Write exactly @count pixels, at least BLOCK. Planes are @plane bytes apart. */
	void (*emit)(const struct encoding *encoding, int16_t *const *lines, uint32_t count,
		     void *out, size_t plane);

	/* memcpy(), for a source whose pixels are all equal. */
	void *(*fill)(void *to, const void *from, size_t bytes);
};

extern const struct kernels plain_kernels, avx2_kernels, neon_kernels;

/* The fastest kernels that this CPU runs and NEAT_SIMD allows. */
const struct kernels *kernels_get(void);

/* The gather kernel's position in a row, and in its struct gather. */
struct cursor {
	/* These are compile-time constants in each inlined copy of the loop. */
	uint32_t windows, sample_bytes;
	bool wide, two_rows, regular;
	bool folded; /* each row has 8-bit weights of its own, which include the row's weight */

	const uint8_t *upper, *lower;
	int16_t upper_weight, lower_weight; /* of 32768 */
	int16_t sample_gain;		    /* 1 << the struct gather's sample_shift */
	uint16_t sample_mask;
	uint32_t (*offsets)[2];
	uint8_t (*shuffles)[2][WINDOW];
};

/* The weights of the cursor's vector of taps. Only a folded cursor has a second @row of them. */
INLINE uint8_t (*cursor_weights(const struct cursor *at, int row))[WINDOW]
{
	return at->shuffles[shuffle_rows(at->windows, at->wide) - 1 + row];
}

/* Move on by @count vectors of taps. Those of a regular step share one set of shuffles. */
INLINE struct cursor cursor_advance(struct cursor at, size_t count)
{
	at.offsets += count * at.windows;
	if (!at.regular)
		at.shuffles += count * shuffle_rows(at.windows, at.wide);
	return at;
}

#endif
