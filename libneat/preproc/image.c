// SPDX-License-Identifier: Apache-2.0
#include "image.h"

#include <inttypes.h>
#include <sys/param.h>

#include "error.h"

/* With these limits, no sum in this file overflows. */
#define STRIDE_MAX INT32_MAX
#define OFFSET_MAX (UINT64_C(1) << 62)

int image_check(const struct neat_image *image)
{
	int err = struct_check(image, sizeof(*image), "neat_image");

	if (err)
		return err;
	if (!image->width || image->width > NEAT_DIMENSION_MAX || !image->height ||
	    image->height > NEAT_DIMENSION_MAX)
		return fail(EINVAL, "an image can't be %ux%u: each side must be from 1 to %d",
			    image->width, image->height, NEAT_DIMENSION_MAX);
	if (image->matrix > NEAT_MATRIX_BT2020 || image->range > NEAT_RANGE_FULL ||
	    image->siting > NEAT_SITING_TOPLEFT)
		return fail(EINVAL, "unknown colour matrix (%u), range (%u) or siting (%u)",
			    image->matrix, image->range, image->siting);
	if (image->rotation % 90 || image->rotation > 270)
		return fail(EINVAL, "rotation must be 0, 90, 180 or 270, not %u", image->rotation);
	if (image->mirror > 1)
		return fail(EINVAL, "an image's mirror must be 0 or 1");
	return image_check_display(image) ?: neat_format_planes(image->format);
}

struct neat_plane image_plane(const struct neat_image *image, int index)
{
	const struct format *format = format_find(image->format);
	struct neat_plane plane = { sizeof(plane), .sample_bytes = format_sample_bytes(format) };
	uint32_t samples = 0;

	for (int i = 0; i < format_components(format); i++) {
		const struct component *component = &format->components[i];

		if (component->plane != index)
			continue;
		samples = MAX(samples,
			      subsampled(image->width, i ? format->x_shift : 0) * component->step);
		plane.rows = subsampled(image->height, i ? format->y_shift : 0);
		if (!plane.channels)
			plane.channels = component->step;
	}
	plane.columns = samples / plane.channels;
	return plane;
}

int neat_image_plane(const struct neat_image *image, unsigned int index, struct neat_plane *plane)
{
	int planes = image_check(image), err;

	if (planes < 0)
		return planes;
	err = struct_check(plane, sizeof(*plane), "neat_plane");
	if (err)
		return err;
	if (index >= (unsigned int)planes)
		return fail(EINVAL, "%s has no plane %u", neat_format_name(image->format), index);
	*plane = image_plane(image, index);
	return 0;
}

int image_check_stride(const struct neat_image *image, int index)
{
	struct neat_plane plane = image_plane(image, index);
	int64_t stride = image->strides[index], row = plane_row_bytes(plane);

	if (stride > STRIDE_MAX || stride < -STRIDE_MAX)
		return fail(EINVAL, "plane %d has a stride of %" PRId64 " bytes: the limit is %d",
			    index, stride, STRIDE_MAX);
	if (stride < row && stride > -row)
		return fail(EINVAL,
			    "plane %d of a %ux%u %s image has rows of %" PRId64
			    " bytes, which do not fit in a stride of %" PRId64,
			    index, image->width, image->height, neat_format_name(image->format),
			    row, stride);
	if (stride % plane.sample_bytes)
		return fail(EINVAL, "plane %d has 16-bit samples, so its stride must be even",
			    index);
	return 0;
}

/* The bytes of a plane: the offsets of its first and past its last, its stride, and a row's. */
struct plane_bytes {
	uint64_t start, end, stride, row;
};

static bool overlap(const struct plane_bytes *a, const struct plane_bytes *b)
{
	uint64_t column;

	if (a->start > b->start)
		return overlap(b, a);
	if (a->end <= b->start)
		return false;
	/* Some decoders put the rows of V in the padding of the rows of U. */
	column = (b->start - a->start) % a->stride;
	return a->stride != b->stride || column < a->row || column + b->row > a->stride;
}

int neat_image_layout(struct neat_image *image, uint64_t *span, uint64_t *nbytes)
{
	struct plane_bytes placed[NEAT_PLANES_MAX];
	uint64_t visible = 0, padded = 0;
	int planes = image_check(image);
	bool place = true;

	if (planes < 0)
		return planes;
	for (int i = 0; i < planes; i++)
		place &= !image->offsets[i];

	for (int i = 0; i < planes; i++) {
		struct neat_plane plane = image_plane(image, i);
		struct plane_bytes *bytes = &placed[i];
		int err;

		if (image->strides[i] < 0)
			return fail(EINVAL, "plane %d has a negative stride", i);
		if (!image->strides[i])
			image->strides[i] = plane_row_bytes(plane);
		err = image_check_stride(image, i);
		if (err)
			return err;
		if (place)
			image->offsets[i] = padded;
		if (image->offsets[i] > OFFSET_MAX)
			return fail(EINVAL, "plane %d has an offset that no buffer can hold", i);
		if (image->offsets[i] % plane.sample_bytes)
			return fail(EINVAL,
				    "plane %d has 16-bit samples, so its offset must be even", i);

		bytes->start = image->offsets[i];
		bytes->stride = image->strides[i];
		bytes->row = plane_row_bytes(plane);
		bytes->end = bytes->start + bytes->stride * (plane.rows - 1) + bytes->row;
		for (int j = 0; j < i; j++)
			if (overlap(&placed[j], bytes))
				return fail(EINVAL,
					    "planes %d and %d overlap: bytes %" PRIu64
					    " to %" PRIu64 ", and %" PRIu64 " to %" PRIu64,
					    j, i, placed[j].start, placed[j].end, bytes->start,
					    bytes->end);
		visible = MAX(visible, bytes->end);
		padded = MAX(padded, bytes->end - bytes->row + bytes->stride);
	}
	if (span)
		*span = visible;
	if (nbytes)
		*nbytes = padded;
	return 0;
}
