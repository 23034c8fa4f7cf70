/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_TENSOR_H
#define NEAT_TENSOR_H

#include <neat/preprocess.h>
#include <stdbool.h>
#include <stddef.h>

/*
 * Where the pixels of a tensor lie. An untiled tensor is one large tile, and NHWC is one plane of
 * wide pixels, so that there is one way to walk them all.
 */
struct tiling {
	uint32_t planes;
	uint32_t height, width; /* in pixels, rounded up to whole tiles */
	uint32_t tile_height, tile_width;
	/* Bytes from one to the next. A band is a row of tiles. */
	size_t element, pixel, row, plane, tile, band;
	size_t span; /* bytes from the first element to the end of the last */
};

/* Check @tensor, and describe it. */
int tiling_init(struct tiling *tiling, const struct neat_tensor *tensor);

/* The offset of row @y in the first plane of the leftmost tile. */
static inline size_t tiling_row(const struct tiling *tiling, uint32_t y)
{
	return y / tiling->tile_height * tiling->band + y % tiling->tile_height * tiling->row;
}

static inline bool dtype_is_integer(enum neat_dtype dtype)
{
	return dtype == NEAT_DTYPE_INT8 || dtype == NEAT_DTYPE_UINT8;
}

static inline size_t dtype_bytes(enum neat_dtype dtype)
{
	return dtype_is_integer(dtype) ? 1 : dtype == NEAT_DTYPE_FLOAT16 ? 2 : 4;
}

#endif
