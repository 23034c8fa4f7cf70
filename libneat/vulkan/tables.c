// SPDX-License-Identifier: Apache-2.0
/* Lays out the CPU pass's own geometry, filter taps and colour mix for the shader. */
#include "tables.h"

#include <string.h>
#include <sys/param.h>

#include "engine.h"
#include "error.h"

/*
 * The most loop iterations for one pixel. lavapipe silently ends an invocation's loops after 65535
 * in all, and a GPU's watchdog would take a much longer invocation for a hang.
 */
#define ITERATIONS_MAX (60000 / RUN)

struct variant tables_variant(const struct neat_preprocessor *job)
{
	bool subsampled = job->format->x_shift || job->format->y_shift;

	return (struct variant){
		.dtype = job->encoding.dtype,
		.arrangement = job->encoding.arrangement,
		.sampling = job->source_count == 1 ? SAMPLING_ONE
			    : subsampled	   ? SAMPLING_SUBSAMPLED
						   : SAMPLING_THREE,
		.hdr = job->tone_maps,
	};
}

static int filter_pairs(const struct neat_preprocessor *job)
{
	return tables_variant(job).sampling == SAMPLING_SUBSAMPLED ? 2 : 1;
}

int vulkan_job_check(const struct neat_preprocessor *job)
{
	const struct resampler *resampler = &job->whole_image;
	uint64_t iterations = 0;

	for (int i = 0; i < filter_pairs(job); i++)
		iterations += (resampler->x[i].taps + 2ull) * (resampler->y[i].taps + 2);
	if (iterations > ITERATIONS_MAX)
		return fail(EOPNOTSUPP,
			    "antialiasing %ux%u down to %ux%u averages %ux%u samples for each "
			    "pixel, which is too many for a shader",
			    job->image.width, job->image.height, job->tensor.width,
			    job->tensor.height, resampler->x->taps, resampler->y->taps);
	return 0;
}

static size_t filter_words(const struct filter *filter)
{
	return (size_t)filter->count * (1 + filter->taps);
}

size_t tables_size(const struct neat_preprocessor *job)
{
	const struct resampler *resampler = &job->whole_image;
	size_t words = 0;

	for (int i = 0; i < filter_pairs(job); i++)
		words += filter_words(&resampler->x[i]) + filter_words(&resampler->y[i]);
	return sizeof(struct parameters) + words * sizeof(uint32_t);
}

/* Write @filter without the zeros that the CPU's vectors need. Returns the word after it. */
static uint32_t *put_filter(uint32_t *word, const struct filter *filter)
{
	for (size_t i = 0; i < filter->count; i++) {
		const float *weights = &filter->weights[i * filter->span];

		*word++ = filter->first[i] / filter->step;
		for (uint32_t tap = 0; tap < filter->taps; tap++)
			memcpy(word++, &weights[tap * filter->step], sizeof(*word));
	}
	return word;
}

static void describe_image(struct parameters *tables, const struct neat_preprocessor *job,
			   const uint64_t *plane_offsets)
{
	const struct resampler *resampler = &job->whole_image;
	const struct format *format = job->format;
	bool transposed = resampler->geometry.transposed;
	uint32_t *start = (uint32_t *)tables, *word = (uint32_t *)(tables + 1);
	int bytes = format_sample_bytes(format);

	for (int i = 0; i < job->source_count; i++) {
		struct component component = format->components[i];
		uint32_t column = component.step * bytes, row = job->image.strides[component.plane];

		tables->origin[i] = plane_offsets[component.plane] + component.first * bytes;
		tables->step_across[i] = transposed ? row : column;
		tables->step_down[i] = transposed ? column : row;
	}
	for (int i = 0; i < filter_pairs(job); i++) {
		const struct filter *across = transposed ? &resampler->y[i] : &resampler->x[i];
		const struct filter *down = transposed ? &resampler->x[i] : &resampler->y[i];

		tables->filters[i].across = word - start;
		tables->filters[i].across_taps = across->taps;
		word = put_filter(word, across);
		tables->filters[i].down = word - start;
		tables->filters[i].down_taps = down->taps;
		word = put_filter(word, down);
	}
	tables->sample_mask = ((1u << format->depth) - 1) << format->low_bits;
	tables->sample_gain = 1 << (16 - format->depth - format->low_bits);
	tables->rounds = resampler->two_pass;
}

static void describe_colour(struct parameters *tables, const struct neat_preprocessor *job)
{
	size_t element = job->tiling.element;
	size_t apart = job->tiling.planes > 1 ? job->line_bytes : element;

	for (uint32_t channel = 0; channel < job->tensor.channels; channel++) {
		const struct mix *mix = &job->encoding.mix[channel];

		for (int i = 0; i < job->line_count; i++)
			tables->gain[i][channel] = mix->gain[i];
		tables->bias[channel] = mix->bias;
		tables->low[channel] = mix->low;
		tables->high[channel] = mix->high;
		memcpy(&tables->padding[channel], job->padding + channel * apart, element);
	}
}

static void describe_tone_map(struct tone_parameters *tone, const struct tone_map *map)
{
	const struct curve *curves[] = { &map->root_of_light, &map->ootf, &map->eetf };

	for (int colour = 0; colour < 3; colour++) {
		for (int i = 0; i < 3; i++) {
			tone->signal_gain[i][colour] = map->signal[colour].gain[i];
			tone->gamut[i][colour] = map->gamut[colour][i];
		}
		tone->signal_bias[colour] = map->signal[colour].bias;
		tone->luminance[colour] = map->luminance[colour];
	}
	for (int i = 0; i < 3; i++)
		for (int piece = 0; piece < CURVE_PIECES; piece++)
			for (int power = 0; power < 4; power++)
				tone->curves[i][piece][power] =
					curves[i]->coefficients[power][piece];
	memcpy(tone->encode, map->encode, sizeof(tone->encode));
	tone->hlg = map->hlg;
	tone->black = map->black;
}

static void describe_tensor(struct parameters *tables, const struct neat_preprocessor *job)
{
	const struct neat_affine *content = &job->whole_image.affine;
	const struct tiling *tiling = &job->tiling;

	tables->left = content->left;
	tables->top = content->top;
	tables->width = content->width;
	tables->height = content->height;
	tables->tile_width = tiling->tile_width;
	tables->tile_height = tiling->tile_height;
	tables->runs_in_tile = howmany(tiling->tile_width, RUN);
	tables->runs = runs_in_row(tiling);
	tables->rows = tiling->height;
	tables->row_bytes = tiling->row;
	tables->plane_bytes = tiling->plane;
	tables->tile_bytes = tiling->tile;
	tables->band_bytes = tiling->band;
}

void tables_fill(struct parameters *tables, const struct neat_preprocessor *job,
		 const uint64_t *plane_offsets, uint64_t tensor_offset)
{
	*tables = (struct parameters){ .tensor_offset = tensor_offset };
	describe_image(tables, job, plane_offsets);
	describe_colour(tables, job);
	describe_tensor(tables, job);
	if (job->tone_maps)
		describe_tone_map(&tables->tone, &job->tone_map);
}
