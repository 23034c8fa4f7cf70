// SPDX-License-Identifier: Apache-2.0
/* Where the image lands in the tensor. Rotation and mirror only swap and reverse the axes. */
#include "geometry.h"

#include <math.h>

/* Keeps a quotient that should be whole, such as 64 / (64 / 80.0), from being rounded down. */
#define EPSILON 1e-7

/* A box with a shorter side than this, in pixels, is empty. */
#define SIDE_MIN 1e-6

struct size {
	double width, height;
};

/* The size to which a picture of the shape @shown is resized, before it is padded or cropped. */
static struct size resized_size(struct size shown, struct size target,
				const struct neat_preprocess_options *options)
{
	bool covers = options->fit == NEAT_FIT_CROP || options->crop_pct;
	/* Hugging Face and torchvision round the longer side down; so does timm, for a square. */
	bool rounds_down = options->crop_pct && target.width == target.height;
	double *side, exact;

	if (options->crop_pct) {
		target.width = floor(target.width / options->crop_pct + EPSILON);
		target.height = floor(target.height / options->crop_pct + EPSILON);
	}
	if (options->fit == NEAT_FIT_STRETCH)
		return target;
	if ((shown.width * target.height > shown.height * target.width) == covers) {
		side = &target.width;
		exact = shown.width * target.height / shown.height;
	} else {
		side = &target.height;
		exact = shown.height * target.width / shown.width;
	}
	*side = fmax(1, rounds_down ? floor(exact + EPSILON) : nearbyint(exact));
	return target;
}

/*
 * Resize the image's pixels from @low to @high to a length of @resized, and centre them in @room.
 * An odd pixel of padding or of cropping goes to the far side.
 */
static struct axis centre(double low, double high, double resized, uint32_t room, bool flipped)
{
	double margin = trunc((room - resized) / 2), step = (high - low) / resized;
	double skipped = fmax(-margin, 0) * step;

	return (struct axis){
		.start = fmax(margin, 0),
		.count = fmin(resized, room),
		.origin = flipped ? high - skipped : low + skipped,
		.step = flipped ? -step : step,
	};
}

static double clip(double position, uint32_t length)
{
	return fmin(fmax(position, 0), length);
}

struct geometry geometry_fit(const struct neat_image *image, struct neat_box given,
			     const struct neat_tensor *tensor,
			     const struct neat_preprocess_options *options)
{
	struct neat_box box = { clip(given.x0, image->width), clip(given.y0, image->height),
				clip(given.x1, image->width), clip(given.y1, image->height) };
	bool transposed = image->rotation % 180;
	bool leftwards = (image->rotation == 90 || image->rotation == 180) != image->mirror;
	bool upwards = image->rotation >= 180;
	double width = (box.x1 - box.x0) * neat_image_get_pixel_aspect(image);
	double height = box.y1 - box.y0;
	struct size shown = { transposed ? height : width, transposed ? width : height };
	struct size size = { tensor->width, tensor->height };

	if (box.x1 - box.x0 < SIDE_MIN || box.y1 - box.y0 < SIDE_MIN)
		return (struct geometry){ .x.origin = box.x0, .y.origin = box.y0 };
	size = resized_size(shown, size, options);
	if (transposed)
		return (struct geometry){
			.x = centre(box.x0, box.x1, size.height, tensor->height, upwards),
			.y = centre(box.y0, box.y1, size.width, tensor->width, leftwards),
			.transposed = true,
		};
	return (struct geometry){
		.x = centre(box.x0, box.x1, size.width, tensor->width, leftwards),
		.y = centre(box.y0, box.y1, size.height, tensor->height, upwards),
	};
}

struct neat_affine geometry_affine(const struct geometry *geometry)
{
	const struct axis *x = &geometry->x, *y = &geometry->y;
	const struct axis *across = geometry->transposed ? y : x;
	const struct axis *down = geometry->transposed ? x : y;
	struct neat_affine affine = {
		.size = sizeof(affine),
		.left = across->start,
		.top = down->start,
		.width = across->count,
		.height = down->count,
	};

	affine.matrix[geometry->transposed ? 1 : 0] = x->step;
	affine.matrix[2] = x->origin - x->start * x->step;
	affine.matrix[geometry->transposed ? 3 : 4] = y->step;
	affine.matrix[5] = y->origin - y->start * y->step;
	return affine;
}
