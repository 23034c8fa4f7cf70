/* SPDX-License-Identifier: Apache-2.0 */
/* What the shader is told of a preprocessor. Keep it in step with preprocess.comp. */
#ifndef NEAT_VULKAN_TABLES_H
#define NEAT_VULKAN_TABLES_H

#include "preprocessor.h"

/* An invocation makes this many pixels of a row, so that even bytes fill whole words. */
#define RUN 4
/* A workgroup is a square of invocations with this side. */
#define GROUP_SIDE 8

enum sampling {
	SAMPLING_ONE,	     /* one component */
	SAMPLING_THREE,	     /* three of one size */
	SAMPLING_SUBSAMPLED, /* luma, and two smaller ones */
	SAMPLINGS,
};

enum {
	DTYPES = NEAT_DTYPE_UINT8 + 1,
	ARRANGEMENTS = ARRANGE_PACKED + 1,
};

/* The specialization constants. */
struct variant {
	uint32_t dtype, arrangement, sampling, hdr;
};

/* struct tone_map, in std140 layout. */
struct tone_parameters {
	float signal_gain[3][4], signal_bias[4];
	float gamut[3][4], luminance[4], encode[4];
	float curves[3][CURVE_PIECES][4]; /* root_of_light, ootf and eetf; a cubic for each piece */
	uint32_t hlg;
	float black;
	uint32_t unused[2];
};

/*
 * The uniform block, in std140 layout. "Across" and "down" are the tensor's axes, so the shader
 * knows nothing of rotation. Negative steps wrap around.
 */
struct parameters {
	/* For each component, in bytes: its first sample, and the steps to the next. */
	uint32_t origin[4], step_across[4], step_down[4];
	/*
	 * For the first component, and for the other two. A filter starts at an index of words in
	 * the buffer. For each output it has the number of its first sample, and then the weights.
	 */
	struct {
		uint32_t across, across_taps, down, down_taps;
	} filters[2];
	float gain[3][4]; /* by component, then by channel */
	float bias[4], low[4], high[4];
	uint32_t padding[4]; /* the bits of each channel's element */
	uint32_t left, top, width, height;
	uint32_t tile_width, tile_height, runs_in_tile, runs;
	uint32_t row_bytes, plane_bytes, tile_bytes, band_bytes;
	uint32_t tensor_offset, rows, sample_mask, rounds;
	float sample_gain;
	uint32_t unused[3];
	struct tone_parameters tone;
};

struct variant tables_variant(const struct neat_preprocessor *job);

/* The bytes that tables_fill() writes: a struct parameters, and then the filters. */
size_t tables_size(const struct neat_preprocessor *job);

void tables_fill(struct parameters *tables, const struct neat_preprocessor *job,
		 const uint64_t *plane_offsets, uint64_t tensor_offset);

static inline uint32_t runs_in_row(const struct tiling *tiling)
{
	return tiling->width / tiling->tile_width * ((tiling->tile_width + RUN - 1) / RUN);
}

#endif
