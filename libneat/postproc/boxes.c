// SPDX-License-Identifier: Apache-2.0
/* Non-maximum suppression, and the mapping of boxes from a model's input to the image. */
#include <math.h>
#include <neat/postprocess.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"

enum {
	LEFT,
	TOP,
	RIGHT,
	BOTTOM
};

/* Unlike fmin() and fmax(), these compile to one instruction. No NaN reaches them. */
static double lesser(double a, double b)
{
	return a < b ? a : b;
}

static double greater(double a, double b)
{
	return a > b ? a : b;
}

static bool has_area(const float *box)
{
	return box[RIGHT] > box[LEFT] && box[BOTTOM] > box[TOP];
}

static double area(const float *box)
{
	return ((double)box[RIGHT] - box[LEFT]) * ((double)box[BOTTOM] - box[TOP]);
}

static bool overlaps(const float *a, const float *b, double limit)
{
	double width = lesser(a[RIGHT], b[RIGHT]) - greater(a[LEFT], b[LEFT]);
	double height = lesser(a[BOTTOM], b[BOTTOM]) - greater(a[TOP], b[TOP]);
	double shared = width * height;

	return width > 0 && height > 0 && shared > limit * (area(a) + area(b) - shared);
}

/* @mapped may be @box. */
static void map_to_image(const struct neat_detection_filter *filter, const float *box,
			 float *mapped)
{
	const double sides[] = { filter->width, filter->height };
	float result[4];

	for (int axis = 0; axis < 2; axis++) {
		const double *row = &filter->matrix[3 * axis];
		double a = row[0] * box[LEFT] + row[1] * box[TOP] + row[2];
		double b = row[0] * box[RIGHT] + row[1] * box[BOTTOM] + row[2];

		/* A turn or a mirror swaps the corners. */
		result[axis] = lesser(greater(lesser(a, b), 0), sides[axis]);
		result[axis + 2] = lesser(greater(greater(a, b), 0), sides[axis]);
	}
	memcpy(mapped, result, sizeof(result));
}

static bool is_visible(const struct neat_detection_filter *filter, const struct neat_detection *box)
{
	float mapped[4];

	if (!isfinite(box->score) || !has_area(box->corners) || !isfinite(area(box->corners)))
		return false;
	if (has_area(filter->content) && !overlaps(filter->content, box->corners, 0))
		return false;
	if (!filter->width)
		return true;
	map_to_image(filter, box->corners, mapped);
	return has_area(mapped);
}

static bool is_suppressed(const struct neat_detection *box, const struct neat_detection *better,
			  uint32_t count, double limit)
{
	for (uint32_t i = 0; i < count; i++) {
		if (better[i].class_index == box->class_index &&
		    overlaps(better[i].corners, box->corners, limit))
			return true;
	}
	return false;
}

static int best_first(const void *left, const void *right)
{
	const struct neat_detection *a = left, *b = right;

	if (a->score != b->score)
		return a->score > b->score ? -1 : 1;
	return (a->candidate > b->candidate) - (a->candidate < b->candidate);
}

int neat_detections_filter(const struct neat_detection_filter *filter, struct neat_detection *boxes,
			   uint32_t count)
{
	int result = struct_check(filter, sizeof(*filter), "neat_detection_filter");
	uint32_t visible = 0, kept = 0;

	if (result)
		return result;
	if (!(filter->max_overlap >= 0 && filter->max_overlap <= 1))
		return fail(EINVAL, "max_overlap is %g. Give 0 to 1", filter->max_overlap);
	if (!filter->width != !filter->height)
		return fail(EINVAL, "the image is %ux%u. Give both sides, or neither",
			    filter->width, filter->height);
	if (count > INT32_MAX)
		return fail(EINVAL, "%u boxes are too many to filter", count);

	for (uint32_t i = 0; i < count; i++) {
		if (is_visible(filter, &boxes[i]))
			boxes[visible++] = boxes[i];
	}
	if (visible)
		qsort(boxes, visible, sizeof(*boxes), best_first);
	/* Overlaps are measured before clipping, as the exporters' own code does. */
	for (uint32_t i = 0; i < visible && kept < filter->max_boxes; i++) {
		if (filter->max_overlap == 1 ||
		    !is_suppressed(&boxes[i], boxes, kept, filter->max_overlap))
			boxes[kept++] = boxes[i];
	}
	for (uint32_t i = 0; filter->width && i < kept; i++)
		map_to_image(filter, boxes[i].corners, boxes[i].corners);
	return kept;
}
