// SPDX-License-Identifier: Apache-2.0
/* One frame's work: which lines to make, and where in the tensor they go. */
#include "frame.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "error.h"
#include "image.h"
#include "overlap.h"
#include "preprocessor.h"
#include "transpose.h"
#include "two_pass.h"
#include "workers.h"

/* The lines in one task. In a rotated image they become columns, and 64 fill a cache line. */
#define STRIP 64
/* Short lines are made several at a time, up to this many pixels, to share each kernel's set-up. */
#define RUN_PIXELS 2048

struct frame {
	const struct neat_preprocessor *job;
	const struct resampler *resampler;
	const void *const *planes;
	char *out;
	uint32_t strips, tasks;
	atomic_uint next_task;
};

/* One thread's working memory. */
struct scratch {
	int16_t *lines;	 /* for each component, a run of lines, or a strip if transposed */
	size_t apart;	 /* samples from one component's lines to the next one's */
	size_t pitch;	 /* samples from line to line */
	uint32_t run;	 /* the most lines that there is room for */
	char *staging;	 /* a row of pixels on its way into tiles */
	float *blended;	 /* a row of the image, from blend() */
	void *row_cache; /* for two_pass_line() */
};

static bool scratch_init(struct scratch *scratch, const struct frame *frame)
{
	const struct neat_preprocessor *job = frame->job;
	const struct resampler *resampler = frame->resampler;
	const uint32_t width = resampler->geometry.x.count;
	const bool transposed = resampler->geometry.transposed;
	/*
	 * A column spreads over all cache sets if lines are an odd number of cache lines apart.
	 * Rows lie end to end: a kernel may write past its line, but only before the next one is
	 * made.
	 */
	size_t pitch = transposed ? roundup(width, 32) | 32 : width;
	uint32_t run = transposed ? STRIP : MAX(RUN_PIXELS / MAX(width, 1), 1);
	size_t apart = transposed ? run * pitch : roundup(run * pitch, 32) + 32;
	size_t lines = 3 * apart * sizeof(int16_t);
	size_t staging = job->line_bytes * job->tiling.planes, blended = 0;
	size_t cache = resampler->two_pass ? two_pass_cache_bytes(resampler) : 0;
	void *memory;

	for (int i = 0; i < job->source_count && !resampler->gathers; i++)
		blended = MAX(blended, (resampler->sources[i].end + BLENDED_SLACK) * sizeof(float));
	memory = workers_scratch(lines + staging + blended + cache);
	if (!memory)
		return false;
	*scratch = (struct scratch){
		.lines = memory,
		.apart = apart,
		.pitch = pitch,
		.run = run,
		.staging = memory + lines,
		.blended = memory + lines + staging,
		.row_cache = memory + lines + staging + blended,
	};
	if (resampler->two_pass)
		two_pass_clear(resampler, scratch->row_cache);
	return true;
}

/* With one component, all three lines are that one; the mix ignores the other two. */
static void point_lines(const struct neat_preprocessor *job, int16_t *lines[3], int16_t *first,
			size_t apart)
{
	for (int i = 0; i < 3; i++)
		lines[i] = first + (i < job->line_count ? i * apart : 0);
}

/* Make one line with any filter. */
static void filter_line(const struct frame *frame, const struct scratch *scratch, uint32_t line,
			int16_t *const *lines)
{
	const struct neat_preprocessor *job = frame->job;
	const struct resampler *resampler = frame->resampler;

	if (resampler->two_pass) {
		two_pass_line(job, resampler, frame->planes, line, scratch->blended,
			      scratch->row_cache, lines);
		return;
	}
	for (int i = 0; i < job->source_count; i++) {
		const struct source *source = &resampler->sources[i];
		const uint8_t *plane = frame->planes[source->component.plane];

		if (!i || source->component.plane != source[-1].component.plane)
			job->kernels->blend(job->format, plane, &source->rows[line], source->begin,
					    source->end, scratch->blended);
		job->kernels->convolve(source->x, scratch->blended + source->component.first,
				       lines[i]);
	}
}

/* Make @count lines in the scratch memory, from line @first of the picture on. */
static void resample(const struct frame *frame, const struct scratch *scratch, uint32_t first,
		     uint32_t count)
{
	const struct neat_preprocessor *job = frame->job;
	const struct resampler *resampler = frame->resampler;
	int16_t *lines[3];

	for (uint32_t i = 0; i < count && !resampler->gathers; i++) {
		point_lines(job, lines, scratch->lines + i * scratch->pitch, scratch->apart);
		filter_line(frame, scratch, first + i, lines);
	}
	point_lines(job, lines, scratch->lines, scratch->apart);
	for (int i = 0; i < job->source_count && resampler->gathers; i++) {
		const struct source *source = &resampler->sources[i];

		job->kernels->gather(source->gather, frame->planes[source->component.plane],
				     &source->rows[first], count, &lines[i], scratch->pitch);
		if (source->gather->paired)
			i++;
	}
	if (job->tone_maps)
		job->kernels->tone_map(&job->tone_map, lines,
				       (count - 1) * scratch->pitch + resampler->geometry.x.count);
}

/* Tiles make many short copies, for which a call to memcpy() costs more than the copy. */
static inline void copy(char *to, const char *from, size_t bytes)
{
	if (bytes % 16 || bytes > 256)
		memcpy(to, from, bytes);
	else
		for (size_t i = 0; i < bytes; i += 16)
			memcpy(to + i, from + i, 16);
}

/* Copy @count encoded pixels to row @y of the tensor, from column @x on. */
static void place(const struct frame *frame, const char *pixels, uint32_t y, uint32_t x,
		  uint32_t count)
{
	const struct tiling tiling = frame->job->tiling;
	const size_t line_bytes = frame->job->line_bytes;
	char *tile = frame->out + tiling_row(&tiling, y) + x / tiling.tile_width * tiling.tile;

	for (x %= tiling.tile_width; count; x = 0, tile += tiling.tile) {
		uint32_t run = MIN(count, tiling.tile_width - x);

		for (uint32_t plane = 0; plane < tiling.planes; plane++)
			copy(tile + plane * tiling.plane + x * tiling.pixel,
			     pixels + plane * line_bytes, run * tiling.pixel);
		pixels += run * tiling.pixel;
		count -= run;
	}
}

static void write_row(const struct frame *frame, const struct scratch *scratch,
		      int16_t *const *lines, uint32_t y, uint32_t x, uint32_t count)
{
	const struct neat_preprocessor *job = frame->job;
	const struct tiling *tiling = &job->tiling;

	if (count >= BLOCK && tiling->width == tiling->tile_width) {
		job->kernels->emit(&job->encoding, lines, count,
				   frame->out + tiling_row(tiling, y) + x * tiling->pixel,
				   tiling->plane);
		return;
	}
	job->kernels->emit(&job->encoding, lines, MAX(count, BLOCK), scratch->staging,
			   job->line_bytes);
	place(frame, scratch->staging, y, x, count);
}

/* Whether rows of @width pixels lie end to end in the tensor, so that several can pass as one. */
static bool rows_adjoin(const struct tiling *tiling, uint32_t width)
{
	return tiling->tile_width == width && tiling->width == width &&
	       tiling->tile_height == tiling->height && tiling->row == width * tiling->pixel;
}

static void make_rows(const struct frame *frame, const struct scratch *scratch, uint32_t first,
		      uint32_t count)
{
	const struct geometry *geometry = &frame->resampler->geometry;
	const uint32_t width = geometry->x.count;
	const bool adjoin = width >= 2 * BLOCK && rows_adjoin(&frame->job->tiling, width);
	int16_t *lines[3];

	for (uint32_t line = first; line < first + count; line += scratch->run) {
		uint32_t run = MIN(scratch->run, first + count - line), together = adjoin ? run : 1;

		resample(frame, scratch, line, run);
		for (uint32_t i = 0; i < run; i += together) {
			point_lines(frame->job, lines, scratch->lines + i * width, scratch->apart);
			write_row(frame, scratch, lines, geometry->y.start + line + i,
				  geometry->x.start, together * width);
		}
	}
}

static void make_columns(const struct frame *frame, const struct scratch *scratch, uint32_t first,
			 uint32_t count)
{
	const struct neat_preprocessor *job = frame->job;
	const struct geometry *geometry = &frame->resampler->geometry;
	const size_t pitch = scratch->pitch;
	_Alignas(32) int16_t turned[3][8][STRIP] = { 0 };
	int16_t *lines[3];

	resample(frame, scratch, first, count);
	for (uint32_t x = 0; x < geometry->x.count; x += 8) {
		for (int c = 0; c < job->line_count; c++)
			for (uint32_t i = 0; i < count; i += 8)
				transpose(scratch->lines + (c * STRIP + i) * pitch + x, pitch,
					  &turned[c][0][i], STRIP);
		for (uint32_t i = 0; i < 8 && x + i < geometry->x.count; i++) {
			point_lines(job, lines, (int16_t *)turned + i * STRIP, 8 * STRIP);
			write_row(frame, scratch, lines, geometry->x.start + x + i,
				  geometry->y.start + first, count);
		}
	}
}

static void pad(const struct frame *frame, uint32_t y, uint32_t x, uint32_t count)
{
	const struct neat_preprocessor *job = frame->job;
	const struct tiling *tiling = &job->tiling;
	char *to = frame->out + tiling_row(tiling, y) + x * tiling->pixel;

	if (tiling->width != tiling->tile_width) {
		place(frame, job->padding, y, x, count);
		return;
	}
	for (uint32_t plane = 0; plane < tiling->planes; plane++)
		job->kernels->fill(to + plane * tiling->plane,
				   job->padding + plane * job->line_bytes, count * tiling->pixel);
}

static void pad_rows(const struct frame *frame, uint32_t first, uint32_t count)
{
	const struct neat_affine *content = &frame->resampler->affine;
	uint32_t right = content->left + content->width, width = frame->job->tiling.width;

	for (uint32_t y = first; y < first + count; y++) {
		if (y < content->top || y >= content->top + content->height) {
			pad(frame, y, 0, width);
		} else if (content->width < width) {
			pad(frame, y, 0, content->left);
			pad(frame, y, right, width - right);
		}
	}
}

/* Take tasks until none is left: the strips of the image, and then the quicker ones of padding. */
static void work(void *argument)
{
	struct frame *frame = argument;
	const struct neat_preprocessor *job = frame->job;
	const struct resampler *resampler = frame->resampler;
	struct scratch scratch;
	uint32_t task;

	if (!scratch_init(&scratch, frame))
		return;
	while ((task = atomic_fetch_add(&frame->next_task, 1)) < frame->tasks) {
		bool pads = task >= frame->strips;
		uint32_t first = (pads ? task - frame->strips : task) * STRIP;
		uint32_t count = MIN(
			STRIP, (pads ? job->tiling.height : resampler->geometry.y.count) - first);

		if (pads)
			pad_rows(frame, first, count);
		else if (resampler->geometry.transposed)
			make_columns(frame, &scratch, first, count);
		else
			make_rows(frame, &scratch, first, count);
	}
}

int frame_fill(const struct neat_preprocessor *job, const struct resampler *resampler,
	       const void *const *planes, void *out, bool pads, unsigned int threads)
{
	struct frame frame = { job, resampler, planes, out,
			       .strips = howmany(resampler->geometry.y.count, STRIP) };
	bool has_padding = resampler->affine.width < job->tiling.width ||
			   resampler->affine.height < job->tiling.height;

	frame.tasks = frame.strips + (pads && has_padding ? howmany(job->tiling.height, STRIP) : 0);
	workers_run(work, &frame, MIN(threads, frame.tasks));
	/* A thread that gets scratch memory works until no task is left. Any other takes none. */
	return frame.next_task ? 0 : -ENOMEM;
}

static struct strided visible_rows(const struct neat_preprocessor *job, int plane, const void *top)
{
	ptrdiff_t stride = job->image.strides[plane];
	struct strided rows = { (uintptr_t)top, plane_row_bytes(job->planes[plane]), labs(stride),
				job->planes[plane].rows };

	if (stride < 0)
		rows.start -= (rows.count - 1) * rows.stride;
	return rows;
}

int frame_check(const struct neat_preprocessor *job, const void *const *planes, const void *out,
		size_t items, size_t item_stride)
{
	struct strided inputs[3];

	for (int i = 0; i < job->source_count; i++) {
		int plane = job->format->components[i].plane;

		if (!planes[plane] || (uintptr_t)planes[plane] % format_sample_bytes(job->format))
			return fail(
				EINVAL,
				"the address of plane %d is NULL, or not aligned to its samples",
				plane);
		inputs[i] = visible_rows(job, plane, planes[plane]);
	}
	if (!out || ((uintptr_t)out | item_stride) % job->tiling.element)
		return fail(EINVAL, "the tensor's address is NULL, or not aligned to its elements");
	if (tensors_overlap(&job->tiling, out, items, item_stride, inputs, job->source_count))
		return fail(EINVAL, "the output overlaps the image, which would be overwritten "
				    "before it is read. Give the output memory of its own");
	return 0;
}

int frame_run(const struct neat_preprocessor *job, const void *const *planes, void *out, bool pads)
{
	int err = pads ? frame_check(job, planes, out, 1, 0) : 0;

	if (!err && frame_fill(job, &job->whole_image, planes, out, pads, job->threads))
		return fail(ENOMEM, "no memory for a few rows of the image");
	return err;
}

int neat_preprocessor_run(const struct neat_preprocessor *job, const void *const *planes, void *out)
{
	return frame_run(job, planes, out, true);
}
