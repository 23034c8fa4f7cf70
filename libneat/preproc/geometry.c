// SPDX-License-Identifier: Apache-2.0
/* Where the image lands in the tensor. Turning and mirroring only swap and reverse the axes. */
#include "geometry.h"

#include <math.h>

/* Centre @source pixels, resized to @resized, in @room. An odd pixel goes to the far side. */
static struct axis centre(uint32_t source, double resized, uint32_t room, bool flipped)
{
	double margin = trunc((room - resized) / 2), step = source / resized;
	double skipped = fmax(-margin, 0) * step;

	return (struct axis){
		.start = fmax(margin, 0),
		.count = fmin(resized, room),
		.origin = flipped ? source - skipped : skipped,
		.step = flipped ? -step : step,
	};
}

struct geometry geometry_fit(const struct neat_image *image, const struct neat_tensor *tensor,
			     enum neat_fit fit)
{
	bool transposed = image->rotation % 180;
	bool leftwards = (image->rotation == 90 || image->rotation == 180) != image->mirror;
	bool upwards = image->rotation >= 180;
	double width = transposed ? image->height : image->width;
	double height = transposed ? image->width : image->height;
	double new_width = tensor->width, new_height = tensor->height;
	struct axis across, down;

	if (fit != NEAT_FIT_STRETCH) {
		bool wider = width * new_height > height * new_width;

		if (wider == (fit == NEAT_FIT_LETTERBOX))
			new_height = fmax(1, nearbyint(height * new_width / width));
		else
			new_width = fmax(1, nearbyint(width * new_height / height));
	}
	across = centre(width, new_width, tensor->width, leftwards);
	down = centre(height, new_height, tensor->height, upwards);
	return transposed ? (struct geometry){ down, across, true }
			  : (struct geometry){ across, down, false };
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
