// SPDX-License-Identifier: Apache-2.0
/* Creates a preprocessor: the checks and the tables that are the same for every frame. */
#include "preprocessor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "error.h"
#include "image.h"
#include "workers.h"

/* By default, use one thread for this many samples. For fewer, waking it costs what it saves. */
#define SAMPLES_PER_THREAD 300000
/* Tone mapping makes a sample cost about this many times as much. */
#define TONE_MAP_COST 3
/* More threads than this only wait for memory. */
#define DEFAULT_THREADS_MAX 4

/* The size of struct neat_preprocess_options in libneat 0.1. */
#define OPTIONS_SIZE_0_1 offsetof(struct neat_preprocess_options, interpolation)
#define CROP_PCT_MIN 0.01

/* What the encoder reads in place of the image: tone-mapped pixels, and the padding colour. */
static const struct neat_image rgb_image = { .format = NEAT_FORMAT_RGB };

/* Check @given, and copy it to @options. The fields that an older caller lacks become 0. */
static int read_options(struct neat_preprocess_options *options,
			const struct neat_preprocess_options *given)
{
	size_t size = given->size == OPTIONS_SIZE_0_1 ? OPTIONS_SIZE_0_1 : sizeof(*given);
	int err = struct_check(given, size, "neat_preprocess_options");

	if (err)
		return err;
	memset(options, 0, sizeof(*options));
	memcpy(options, given, size);
	if (options->reserved)
		return fail(EINVAL, "the options' reserved field must be 0");
	if (options->interpolation > NEAT_INTERPOLATION_BICUBIC)
		return fail(EINVAL, "unknown interpolation number %u", options->interpolation);
	if (options->crop_pct && !(options->crop_pct >= CROP_PCT_MIN && options->crop_pct <= 1))
		return fail(EINVAL,
			    "crop_pct must be a fraction from %g to 1, such as 0.875, not %g",
			    CROP_PCT_MIN, options->crop_pct);
	if (options->fit > NEAT_FIT_CROP)
		return fail(EINVAL, "unknown fit number %u", options->fit);
	if (options->antialias > 1 || options->bgr > 1)
		return fail(EINVAL, "antialias and bgr must be 0 or 1");
	if (options->threads > NEAT_THREADS_MAX)
		return fail(EINVAL, "%u threads are too many: the limit is %d", options->threads,
			    NEAT_THREADS_MAX);
	for (int i = 0; i < 3; i++)
		if (!(options->pad[i] >= 0 && options->pad[i] <= 255))
			return fail(EINVAL, "pad must be from 0 to 255, not %g", options->pad[i]);
	return 0;
}

static int describe_image(struct neat_preprocessor *self, const struct neat_image *image)
{
	int planes = image_check(image);

	if (planes < 0)
		return planes;
	self->image = *image;
	self->format = format_find(image->format);
	self->tone_maps = tone_map_applies(image);
	for (int i = 0; i < planes; i++) {
		int err;

		self->planes[i] = image_plane(image, i);
		if (!image->strides[i])
			self->image.strides[i] = plane_row_bytes(self->planes[i]);
		err = image_check_stride(&self->image, i);
		if (err)
			return err;
	}
	return 0;
}

static int describe_tensor(struct neat_preprocessor *self, const struct neat_tensor *tensor)
{
	int err = tiling_init(&self->tiling, tensor);

	if (err)
		return err;
	if (tensor->channels != 1 && tensor->channels != 3)
		return fail(EINVAL, "an image needs a tensor of 1 or 3 channels, not %u",
			    tensor->channels);
	if (tensor->width > NEAT_DIMENSION_MAX || tensor->height > NEAT_DIMENSION_MAX)
		return fail(EINVAL, "can't resize to %ux%u: each side must be from 1 to %d",
			    tensor->width, tensor->height, NEAT_DIMENSION_MAX);
	self->tensor = *tensor;
	self->encoding.dtype = tensor->dtype;
	self->encoding.arrangement = tensor->channels == 1	? ARRANGE_GREY
				     : self->tiling.planes == 3 ? ARRANGE_PLANAR
								: ARRANGE_PACKED;
	self->line_bytes = roundup(self->tiling.width, 64) * self->tiling.pixel;
	return 0;
}

static void order_lines(struct encoding *encoding, enum colour_model model, bool bgr)
{
	static const int orders[][2][3] = {
		[MODEL_GRAY] = { { 0, 0, 0 }, { 0, 0, 0 } },
		[MODEL_RGB] = { { 0, 1, 2 }, { 2, 1, 0 } },
		[MODEL_YUV] = { { 0, 2, 1 }, { 0, 1, 2 } },
	};

	memcpy(encoding->order, orders[model][bgr], sizeof(encoding->order));
	encoding->yuv = model == MODEL_YUV;
}

/* Padding is encoded as a block of RGB pixels is, so that the two agree to the last bit. */
static int build_padding(struct neat_preprocessor *self)
{
	const struct neat_tensor *tensor = &self->tensor;
	const struct neat_preprocess_options *options = &self->options;
	struct encoding encoding = { .dtype = tensor->dtype,
				     .arrangement = self->encoding.arrangement };
	int16_t samples[3][BLOCK], *lines[] = { samples[0], samples[1], samples[2] };
	int err = colour_mix(encoding.mix, &rgb_image, tensor, options);

	if (err)
		return err;
	order_lines(&encoding, MODEL_RGB, options->bgr);
	self->padding = aligned_alloc(64, self->line_bytes * self->tiling.planes);
	if (!self->padding)
		return -ENOMEM;
	for (uint32_t c = 0; c < 3; c++)
		for (int i = 0; i < BLOCK; i++)
			samples[c][i] =
				lrintf(options->pad[c % tensor->channels] * 256) - SAMPLE_BIAS;
	for (size_t at = 0; at < self->line_bytes; at += BLOCK * self->tiling.pixel)
		self->kernels->emit(&encoding, lines, BLOCK, self->padding + at, self->line_bytes);
	return 0;
}

/* Choose the components to read, and how their samples become the tensor's elements. */
static int build_encoding(struct neat_preprocessor *self)
{
	const struct neat_tensor *tensor = &self->tensor;
	struct encoding *encoding = &self->encoding;
	bool yuv = self->format->model == MODEL_YUV && !self->tone_maps;
	int err = colour_mix(encoding->mix, self->tone_maps ? &rgb_image : &self->image, tensor,
			     &self->options);

	if (err)
		return err;
	if (self->tone_maps)
		tone_map_init(&self->tone_map, &self->image);
	self->source_count = yuv && tensor->channels == 1 ? 1 : format_components(self->format);
	self->line_count = self->tone_maps ? 3 : self->source_count;
	order_lines(encoding, self->tone_maps ? MODEL_RGB : self->format->model, self->options.bgr);
	if (!yuv || tensor->channels != 3)
		return 0;
	encoding->uniform = colour_is_uniform(encoding->mix);
	if (!dtype_is_integer(tensor->dtype)) {
		encoding->levels = colour_real_levels(&self->image, &self->options);
		return 0;
	}
	encoding->fixed = colour_fix(encoding->mix, tensor->dtype);
	if (encoding->uniform)
		encoding->levels = colour_byte_levels(&encoding->fixed, encoding->order[1]);
	return 0;
}

unsigned int preprocessor_threads(const struct neat_preprocessor *self, double samples)
{
	double worthwhile = samples * (self->tone_maps ? TONE_MAP_COST : 1) / SAMPLES_PER_THREAD;

	if (self->options.threads)
		return self->options.threads;
	return worthwhile < 2 ? 1 : fmin(worthwhile, MIN(workers_cpus(), DEFAULT_THREADS_MAX));
}

/* The work on the whole image. Four samples that blend() reads cost as much as one written. */
static double samples_in_frame(const struct neat_preprocessor *self)
{
	double samples = (double)self->tiling.span / self->tiling.element;

	for (int i = 0; i < self->source_count && !self->whole_image.gathers; i++) {
		const struct source *source = &self->whole_image.sources[i];

		samples += (double)source->y->count * source->y->taps *
			   (source->end - source->begin) / source->component.step / 4;
	}
	return samples;
}

static int build(struct neat_preprocessor *self, const struct neat_image *image,
		 const struct neat_tensor *tensor, const struct neat_preprocess_options *options)
{
	int err = read_options(&self->options, options);

	err = err ?: describe_image(self, image);
	err = err ?: describe_tensor(self, tensor);
	err = err ?: build_encoding(self);
	if (err)
		return err;
	self->kernels = kernels_get();
	err = resampler_init(&self->whole_image, self,
			     (struct neat_box){ 0, 0, image->width, image->height });
	if (err)
		return err;
	self->threads = preprocessor_threads(self, samples_in_frame(self));
	return build_padding(self);
}

int neat_preprocessor_create(const struct neat_image *image, const struct neat_tensor *tensor,
			     const struct neat_preprocess_options *options,
			     struct neat_preprocessor **preprocessor)
{
	struct neat_preprocessor *self = calloc(1, sizeof(*self));
	int err = self ? build(self, image, tensor, options) : -ENOMEM;

	if (err) {
		neat_preprocessor_destroy(self);
		return err == -ENOMEM ? fail(ENOMEM, "no memory for the filter tables") : err;
	}
	*preprocessor = self;
	return 0;
}

void neat_preprocessor_destroy(struct neat_preprocessor *self)
{
	if (!self)
		return;
	resampler_free(&self->whole_image);
	free(self->padding);
	free(self);
}

int neat_preprocessor_affine(const struct neat_preprocessor *self, struct neat_affine *affine)
{
	int err = struct_check(affine, sizeof(*affine), "neat_affine");

	if (!err)
		*affine = self->whole_image.affine;
	return err;
}
