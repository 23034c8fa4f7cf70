// SPDX-License-Identifier: Apache-2.0
/*
 * Bicubic resizing of 8-bit RGB or grey, in Pillow's order: across the upright picture and then
 * down it, with a rounding to 8 bits after each pass. That is slower than one exact pass, but it is
 * what models were trained on, and some notice: DINOv2's embedding moves by up to 0.5% without it.
 */
#include "two_pass.h"

#include <string.h>
#include <sys/param.h>

/* In samples of one component. Only an absurd change of shape needs more, and gets one pass. */
#define CACHE_MAX (1 << 20)

/*
 * The cache is a ring of y->taps of these, in which image row r has slot r % y->taps. One more slot
 * after the ring holds the sums of the second pass.
 */
struct cached_row {
	int32_t row;	 /* or -1 */
	float samples[]; /* x->count for each component */
};

bool two_pass_applies(const struct neat_preprocessor *job, const struct resampler *resampler)
{
	return job->options.interpolation == NEAT_INTERPOLATION_BICUBIC &&
	       job->format->model != MODEL_YUV && !job->tone_maps &&
	       (size_t)resampler->y->taps * resampler->x->count <= CACHE_MAX;
}

static size_t slot_bytes(const struct resampler *resampler)
{
	return sizeof(struct cached_row) + 3 * resampler->x->count * sizeof(float);
}

size_t two_pass_cache_bytes(const struct resampler *resampler)
{
	return (resampler->y->taps + 1) * slot_bytes(resampler);
}

static struct cached_row *slot_for(const struct resampler *resampler, void *cache, uint32_t row)
{
	return cache + row % resampler->y->taps * slot_bytes(resampler);
}

void two_pass_clear(const struct resampler *resampler, void *cache)
{
	for (uint32_t i = 0; i < resampler->y->taps; i++)
		slot_for(resampler, cache, i)->row = -1;
}

/* The nearest sample that 8 bits can hold. Halves round up. */
static inline int32_t round_to_8_bits(float sample)
{
	int32_t biased = sample + (SAMPLE_BIAS + 128);

	return (MIN(MAX(biased, 0), UINT16_MAX) & 0xff00) - SAMPLE_BIAS;
}

/* Sum @rows of the image, round the sums if @rounds, and resize them along the row into @lines. */
static void resize_rows(const struct neat_preprocessor *job, const struct resampler *resampler,
			const void *const *planes, int32_t first_row, struct rows rows, bool rounds,
			float *blended, int16_t *const *lines)
{
	for (int c = 0; c < job->source_count; c++) {
		const struct source *source = &resampler->sources[c];
		const size_t begin = source->begin, end = source->end;
		int plane = source->component.plane;

		if (!c || plane != source[-1].component.plane) {
			rows.stride = job->image.strides[plane];
			rows.top = first_row * rows.stride;
			job->kernels->blend(job->format, planes[plane], &rows, begin, end, blended);
			for (size_t i = begin; rounds && i < end; i++)
				blended[i] = round_to_8_bits(blended[i]);
		}
		job->kernels->convolve(source->x, blended + source->component.first, lines[c]);
	}
}

/* Return image row @row, resized and rounded. @lines is overwritten. */
static const float *resized_row(const struct neat_preprocessor *job,
				const struct resampler *resampler, const void *const *planes,
				int32_t row, float *blended, void *cache, int16_t *const *lines)
{
	const struct rows alone = { .weights = (const float[]){ 1 }, .count = 1 };
	struct cached_row *slot = slot_for(resampler, cache, row);
	const size_t count = resampler->x->count;

	if (slot->row != row) {
		slot->row = row;
		resize_rows(job, resampler, planes, row, alone, false, blended, lines);
		for (int c = 0; c < job->source_count; c++)
			for (size_t i = 0; i < count; i++)
				slot->samples[c * count + i] = round_to_8_bits(lines[c][i]);
	}
	return slot->samples;
}

void two_pass_line(const struct neat_preprocessor *job, const struct resampler *resampler,
		   const void *const *planes, uint32_t line, float *blended, void *cache,
		   int16_t *const *lines)
{
	const struct rows rows = resampler->sources[0].rows[line];
	const int32_t first_row = rows.top / rows.stride;
	const size_t count = resampler->x->count, total = job->source_count * count;
	float *sums = cache + resampler->y->taps * slot_bytes(resampler);

	/* Across an image that lies on its side is down its stored rows. */
	if (resampler->geometry.transposed) {
		resize_rows(job, resampler, planes, first_row, rows, true, blended, lines);
		for (int c = 0; c < job->source_count; c++)
			for (size_t i = 0; i < count; i++)
				lines[c][i] = round_to_8_bits(lines[c][i]);
		return;
	}
	memset(sums, 0, total * sizeof(*sums));
	for (uint32_t k = 0; k < rows.count; k++) {
		const float *samples =
			resized_row(job, resampler, planes, first_row + k, blended, cache, lines);
		const float weight = rows.weights[k];

		for (size_t i = 0; i < total; i++)
			sums[i] += weight * samples[i];
	}
	for (int c = 0; c < job->source_count; c++)
		for (size_t i = 0; i < count; i++)
			lines[c][i] = round_to_8_bits(sums[c * count + i]);
}
