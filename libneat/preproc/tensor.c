// SPDX-License-Identifier: Apache-2.0
/* The storage of tensors, and reading it back as plain floats. */
#include "tensor.h"

#include <math.h>
#include <sys/param.h>

#include "error.h"
#include "half.h"
#include "overlap.h"

/* Sizes are estimated in doubles first, which can't overflow, and are exact up to here. */
#define SPAN_MAX MIN(0x1p48, (double)PTRDIFF_MAX)

static int check_quantisation(const struct neat_tensor *tensor)
{
	int lowest = tensor->dtype == NEAT_DTYPE_INT8 ? INT8_MIN : 0;

	if (!tensor->scale && !tensor->zero_point)
		return 0;
	if (!dtype_is_integer(tensor->dtype))
		return fail(EINVAL, "only int8 and uint8 tensors can be quantised");
	if (!isfinite(tensor->scale) || tensor->scale <= 0)
		return fail(EINVAL, "a quantisation scale must be above 0, not %g", tensor->scale);
	if (tensor->zero_point < lowest || tensor->zero_point > lowest + 255)
		return fail(EINVAL, "the zero point must be from %d to %d, not %d", lowest,
			    lowest + 255, tensor->zero_point);
	return 0;
}

static int check_tensor(const struct neat_tensor *tensor)
{
	int err = struct_check(tensor, sizeof(*tensor), "neat_tensor");

	if (err)
		return err;
	if (tensor->dtype > NEAT_DTYPE_UINT8 || tensor->layout > NEAT_LAYOUT_NHWC)
		return fail(EINVAL, "unknown dtype (%u) or layout (%u)", tensor->dtype,
			    tensor->layout);
	if (!tensor->channels || !tensor->height || !tensor->width ||
	    (tensor->channels | tensor->height | tensor->width) > INT32_MAX)
		return fail(EINVAL, "a tensor can't have %u channels of %ux%u", tensor->channels,
			    tensor->width, tensor->height);
	if (!tensor->tile_height != !tensor->tile_width ||
	    MAX(tensor->tile_height, tensor->tile_width) > NEAT_DIMENSION_MAX)
		return fail(EINVAL, "a tile can't be %ux%u: each side must be from 1 to %d",
			    tensor->tile_width, tensor->tile_height, NEAT_DIMENSION_MAX);
	if (tensor->tile_width && (tensor->row_stride || tensor->channel_stride))
		return fail(EINVAL, "tiles are packed, so a tiled tensor takes no strides");
	if (tensor->layout == NEAT_LAYOUT_NHWC && tensor->channel_stride)
		return fail(EINVAL, "an NHWC tensor takes no channel stride");
	if ((tensor->row_stride | tensor->channel_stride) % dtype_bytes(tensor->dtype))
		return fail(EINVAL, "a tensor's strides must be whole elements");
	return check_quantisation(tensor);
}

int tiling_init(struct tiling *tiling, const struct neat_tensor *tensor)
{
	double pixel, line, row, rows, plane, tile, span;
	uint32_t across, down;
	int err = check_tensor(tensor);

	if (err)
		return err;
	tiling->planes = tensor->layout == NEAT_LAYOUT_NCHW ? tensor->channels : 1;
	tiling->tile_height = tensor->tile_height ?: tensor->height;
	tiling->tile_width = tensor->tile_width ?: tensor->width;
	down = howmany(tensor->height, tiling->tile_height);
	across = howmany(tensor->width, tiling->tile_width);
	tiling->height = down * tiling->tile_height;
	tiling->width = across * tiling->tile_width;
	tiling->element = dtype_bytes(tensor->dtype);

	pixel = (double)tiling->element * (tensor->channels / tiling->planes);
	line = pixel * tiling->tile_width;
	row = tensor->row_stride ? tensor->row_stride : line;
	rows = row * (tiling->tile_height - 1) + line;
	plane = tensor->channel_stride ? tensor->channel_stride : row * tiling->tile_height;
	tile = plane * (tiling->planes - 1) + rows;
	span = tile * across * down;
	if (MAX(span, MAX(row, plane)) > SPAN_MAX)
		return fail(EINVAL, "a tensor of %g bytes is too large",
			    MAX(span, MAX(row, plane)));
	if (row < line || plane < rows)
		return fail(EINVAL,
			    "the tensor's rows or channels overlap: they take %.0f and %.0f bytes, "
			    "but its strides are %.0f and %.0f",
			    line, rows, row, plane);
	tiling->pixel = pixel;
	tiling->row = row;
	tiling->plane = plane;
	tiling->tile = tile;
	tiling->band = tile * across;
	tiling->span = span;
	return 0;
}

int neat_tensor_span(const struct neat_tensor *tensor, uint64_t *span)
{
	struct tiling tiling;
	int err = tiling_init(&tiling, tensor);

	if (!err)
		*span = tiling.span;
	return err;
}

/* The compiler vectorises these loops, and memory bandwidth limits them. */
static void dequantise(const struct neat_tensor *tensor, const void *restrict in,
		       float *restrict out, size_t count)
{
	float scale = tensor->scale ?: 1;
	int zero = tensor->zero_point;

	switch (tensor->dtype) {
	case NEAT_DTYPE_FLOAT32:
		memcpy(out, in, count * sizeof(*out));
		break;
	case NEAT_DTYPE_FLOAT16:
		for (size_t i = 0; i < count; i++)
			out[i] = half_to_float(((const uint16_t *)in)[i]);
		break;
	case NEAT_DTYPE_INT8:
		for (size_t i = 0; i < count; i++)
			out[i] = (((const int8_t *)in)[i] - zero) * scale;
		break;
	case NEAT_DTYPE_UINT8:
		for (size_t i = 0; i < count; i++)
			out[i] = (((const uint8_t *)in)[i] - zero) * scale;
		break;
	}
}

int neat_detessellate(const struct neat_tensor *tensor, const void *data, float *out)
{
	struct tiling tiling;
	int err = tiling_init(&tiling, tensor);

	if (err)
		return err;
	if (!data || !out || (uintptr_t)data % tiling.element || (uintptr_t)out % sizeof(*out))
		return fail(EINVAL, "a tensor's address is NULL, or not aligned to its elements");

	size_t depth = tensor->channels / tiling.planes;
	size_t elements = (size_t)tensor->channels * tensor->height * tensor->width;
	struct strided floats = contiguous((uintptr_t)out, elements * sizeof(*out));

	if (tensors_overlap(&tiling, data, 1, 0, &floats, 1))
		return fail(EINVAL, "the output overlaps the tensor. Give it memory of its own");

	for (uint32_t plane = 0; plane < tiling.planes; plane++) {
		for (uint32_t y = 0; y < tensor->height; y++) {
			const char *in = data + plane * tiling.plane + tiling_row(&tiling, y);

			for (uint32_t x = 0; x < tensor->width; x += tiling.tile_width) {
				size_t count = MIN(tiling.tile_width, tensor->width - x) * depth;

				dequantise(tensor, in, out, count);
				in += tiling.tile;
				out += count;
			}
		}
	}
	return 0;
}
