// SPDX-License-Identifier: Apache-2.0
/* Many boxes of one image into the items of a batch. A thread takes one box at a time. */
#include <math.h>
#include <stdatomic.h>
#include <sys/param.h>

#include "error.h"
#include "frame.h"
#include "preprocessor.h"
#include "workers.h"

struct regions {
	const struct neat_preprocessor *job;
	const void *const *planes;
	const struct neat_box *boxes;
	size_t count;
	char *out;
	size_t item_stride;
	char *affines;
	uint32_t affine_size; /* the caller's sizeof(struct neat_affine) */
	atomic_size_t next;
	atomic_bool out_of_memory;
};

static int check_boxes(const struct neat_box *boxes, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct neat_box box = boxes[i];

		if (!(isfinite(box.x0) && isfinite(box.y0) && isfinite(box.x1) && isfinite(box.y1)))
			return fail(EINVAL, "box %zu is (%g, %g, %g, %g). Give finite numbers", i,
				    box.x0, box.y0, box.x1, box.y1);
		if (box.x1 < box.x0 || box.y1 < box.y0)
			return fail(
				EINVAL,
				"box %zu is (%g, %g, %g, %g), which ends before it starts. Give "
				"x0, y0, x1, y1, not a width and a height",
				i, box.x0, box.y0, box.x1, box.y1);
	}
	return 0;
}

static void fill_regions(void *argument)
{
	struct regions *regions = argument;
	size_t i;

	while ((i = atomic_fetch_add(&regions->next, 1)) < regions->count) {
		char *item = regions->out + i * regions->item_stride;
		struct resampler resampler;

		if (resampler_init(&resampler, regions->job, regions->boxes[i]) ||
		    frame_fill(regions->job, &resampler, regions->planes, item, true, 1))
			regions->out_of_memory = true;
		resampler.affine.size = regions->affine_size;
		if (regions->affines)
			*(struct neat_affine *)(regions->affines + i * regions->affine_size) =
				resampler.affine;
		resampler_free(&resampler);
	}
}

int neat_preprocessor_run_regions(const struct neat_preprocessor *job, const void *const *planes,
				  const struct neat_box *boxes, size_t count, void *out,
				  size_t item_stride, struct neat_affine *affines)
{
	struct regions regions = {
		.job = job,
		.planes = planes,
		.boxes = boxes,
		.count = count,
		.out = out,
		.item_stride = item_stride ?: job->tiling.span,
		.affines = (char *)affines,
	};
	double samples = (double)count * job->tiling.span / job->tiling.element;
	int err;

	if (!count)
		return 0;
	if (affines) {
		err = struct_check(affines, sizeof(*affines), "neat_affine");
		if (err)
			return err;
		regions.affine_size = affines->size;
	}
	err = check_boxes(boxes, count)
		      ?: frame_check(job, planes, out, count, regions.item_stride);
	if (err)
		return err;
	workers_run(fill_regions, &regions, MIN(preprocessor_threads(job, samples), count));
	return regions.out_of_memory ? fail(ENOMEM, "no memory for the filter tables") : 0;
}
