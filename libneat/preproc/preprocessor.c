// SPDX-License-Identifier: Apache-2.0
/* Everything about a job that is the same for each frame. */
#include "preprocessor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "error.h"
#include "image.h"
#include "workers.h"

/* By default, a thread must have this many samples to make: waking it costs about as much. */
#define SAMPLES_PER_THREAD 300000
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

static int describe_image(struct neat_preprocessor *self, const struct neat_image *given)
{
	int planes = image_check(given);
	struct neat_image image;

	if (planes < 0)
		return planes;
	image = *given;
	self->format = format_find(image.format);
	for (int i = 0; i < planes; i++) {
		int err;

		if (!image.strides[i])
			image.strides[i] = plane_row_bytes(image_plane(&image, i));
		err = image_check_stride(&image, i);
		if (err)
			return err;
		self->strides[i] = image.strides[i];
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
	self->encoding.dtype = tensor->dtype;
	self->encoding.arrangement = tensor->channels == 1	? ARRANGE_GREY
				     : self->tiling.planes == 3 ? ARRANGE_PLANAR
								: ARRANGE_PACKED;
	self->line_bytes = roundup(self->tiling.width, 64) * self->tiling.pixel;
	return 0;
}

static int build_filters(struct neat_preprocessor *self, const struct neat_image *image,
			 const struct neat_preprocess_options *options)
{
	/* Tone mapping would magnify the error of the gather kernel's 8-bit weights. */
	self->gathers = self->kernels->gather && self->format->depth == 8 && !self->hdr &&
			options->interpolation == NEAT_INTERPOLATION_BILINEAR;
	for (int i = 0; i < self->source_count; i++) {
		struct source *source = &self->sources[i];
		struct component component = self->format->components[i];
		int x_shift = i ? self->format->x_shift : 0,
		    y_shift = i ? self->format->y_shift : 0;
		struct samples across = { subsampled(image->width, x_shift), component.step,
					  x_shift, image->siting == NEAT_SITING_CENTER };
		struct samples down = { subsampled(image->height, y_shift), 1, y_shift,
					image->siting != NEAT_SITING_TOPLEFT };

		source->component = component;
		if (filter_init(&source->x, &self->geometry.x, across, options,
				self->kernels->lanes) ||
		    filter_init(&source->y, &self->geometry.y, down, options, 1))
			return -ENOMEM;
		source->rows = filter_rows(&source->y, self->strides[component.plane]);
		if (!source->rows)
			return -ENOMEM;
		if (source->x.taps > 2 || source->y.taps > 2 ||
		    plane_row_bytes(image_plane(image, component.plane)) < WIDE)
			self->gathers = false;
	}
	return 0;
}

/* A crop leaves the ends of each row unread. */
static void find_used_samples(struct neat_preprocessor *self, struct source *source)
{
	source->begin = UINT32_MAX;
	for (int i = 0; i < self->source_count; i++) {
		const struct component *other = &self->sources[i].component;
		const struct filter *x = &self->sources[i].x;
		uint32_t a = x->first[0] + other->first, b = x->first[x->count - 1] + other->first;

		if (other->plane != source->component.plane)
			continue;
		source->begin = MIN(source->begin, MIN(a, b));
		source->end = MAX(source->end, MAX(a, b) + (x->taps - 1) * x->step + 1);
	}
}

static int build_gathers(struct neat_preprocessor *self, const struct neat_image *image)
{
	for (int i = 0; i < self->source_count; i++) {
		struct source *source = &self->sources[i];
		const struct component *component = &self->format->components[i];
		/* Only the last two components always have the same filter. */
		bool paired = i == 1 && component[0].plane == component[1].plane;
		uint32_t firsts[] = { component[0].first, component[paired].first };

		if (gather_init(&source->gather, &source->x, firsts, paired,
				plane_row_bytes(image_plane(image, component->plane))))
			return -ENOMEM;
		i += paired;
	}
	return 0;
}

/* Padding is encoded as a block of RGB pixels is, so that the two agree to the last bit. */
static int build_padding(struct neat_preprocessor *self, const struct neat_tensor *tensor,
			 const struct neat_preprocess_options *options)
{
	struct encoding encoding = { .dtype = tensor->dtype,
				     .arrangement = self->encoding.arrangement };
	int16_t samples[3][BLOCK], *lines[] = { samples[0], samples[1], samples[2] };
	int err = colour_mix(encoding.mix, &rgb_image, tensor, options);

	if (err)
		return err;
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

static unsigned int default_threads(const struct neat_preprocessor *self)
{
	double samples = (double)self->tiling.span / self->tiling.element;

	for (int i = 0; i < self->source_count && !self->gathers; i++) {
		const struct source *source = &self->sources[i];

		samples += (double)source->y.count * source->y.taps *
			   (source->end - source->begin) / source->component.step / 4;
	}
	return fmax(1,
		    fmin(samples / SAMPLES_PER_THREAD, MIN(workers_cpus(), DEFAULT_THREADS_MAX)));
}

static int build(struct neat_preprocessor *self, const struct neat_image *image,
		 const struct neat_tensor *tensor, const struct neat_preprocess_options *given)
{
	struct neat_preprocess_options options[1];
	int err = read_options(options, given) ?: describe_image(self, image) ?: describe_tensor(self, tensor);
	bool yuv;

	if (err)
		return err;
	self->hdr = neat_image_get_transfer(image) != NEAT_TRANSFER_SDR;
	if (self->hdr)
		tone_map_init(&self->tone_map, image);
	err = colour_mix(self->encoding.mix, self->hdr ? &rgb_image : image, tensor, options);
	if (err)
		return err;
	yuv = self->format->model == MODEL_YUV && !self->hdr;
	if (yuv && tensor->channels == 3)
		self->encoding.first_chroma = options->bgr ? 1 : 2;
	self->encoding.uniform =
		self->encoding.first_chroma && colour_is_uniform(self->encoding.mix);
	if (self->encoding.first_chroma && dtype_is_integer(tensor->dtype))
		self->encoding.fixed = colour_fix(self->encoding.mix, tensor->dtype);
	self->kernels = kernels_get();
	self->geometry = geometry_fit(image, (struct neat_box){ 0, 0, image->width, image->height },
				      tensor, options);
	self->affine = geometry_affine(&self->geometry);
	self->source_count = yuv && tensor->channels == 1 ? 1 : format_components(self->format);
	self->line_count = self->hdr ? 3 : self->source_count;
	err = build_filters(self, image, options);
	if (err)
		return err;
	for (int i = 0; i < self->source_count; i++)
		find_used_samples(self, &self->sources[i]);
	self->threads = options->threads ?: default_threads(self);
	err = self->gathers ? build_gathers(self, image) : 0;
	return err ?: build_padding(self, tensor, options);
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
	for (int i = 0; i < self->source_count; i++) {
		filter_free(&self->sources[i].x);
		filter_free(&self->sources[i].y);
		free(self->sources[i].rows);
		gather_free(&self->sources[i].gather);
	}
	free(self->padding);
	free(self);
}

int neat_preprocessor_affine(const struct neat_preprocessor *self, struct neat_affine *affine)
{
	int err = struct_check(affine, sizeof(*affine), "neat_affine");

	if (!err)
		*affine = self->affine;
	return err;
}
