// SPDX-License-Identifier: Apache-2.0
/*
 * Take a frame from a pool, fill it, and preprocess it into a model's input.
 *
 *     cc frame.c $(pkg-config --cflags --libs neat) -o frame && ./frame
 */
#include <inttypes.h>
#include <neat.h>
#include <stdio.h>
#include <string.h>

enum {
	SIDE = 224
};

static struct neat_image image = {
	.size = sizeof(image),
	.format = NEAT_FORMAT_NV12,
	.width = 1920,
	.height = 1080,
	.matrix = NEAT_MATRIX_BT709,
};

static const struct neat_tensor tensor = {
	.size = sizeof(tensor),
	.dtype = NEAT_DTYPE_FLOAT32,
	.channels = 3,
	.height = SIDE,
	.width = SIDE,
};

static const struct neat_preprocess_options options = {
	.size = sizeof(options),
	.fit = NEAT_FIT_STRETCH,
	.std = { 1, 1, 1 },
};

/* Stands in for a camera: paints the frame red. */
static int capture(struct neat_buffer *frame)
{
	struct neat_mapping *mapping;
	uint8_t *bytes;
	int err = neat_buffer_map(frame, NEAT_WRITE, 0, 0, 0, -1, &mapping);

	if (err)
		return err;
	bytes = neat_mapping_get_data(mapping);
	memset(bytes, 63, image.offsets[1]);
	for (uint64_t i = image.offsets[1]; i < neat_mapping_get_length(mapping); i++)
		bytes[i] = i % 2 ? 240 : 102;
	return neat_mapping_close(mapping); /* flushes the cache, where that is needed */
}

static int preprocess(struct neat_buffer *frame, struct neat_buffer *input)
{
	struct neat_preprocessor *preprocessor = NULL;
	struct neat_mapping *from = NULL, *to = NULL;
	int err = neat_preprocessor_create(&image, &tensor, &options, &preprocessor);
	int flush_err;

	if (!err)
		err = neat_buffer_map(frame, NEAT_READ, 0, 0, 0, -1, &from);
	if (!err)
		err = neat_buffer_map(input, NEAT_READ_WRITE, 0, 0, 0, -1, &to);
	if (!err) {
		const char *bytes = neat_mapping_get_data(from);
		const void *planes[] = { bytes, bytes + image.offsets[1] };
		float *rgb = neat_mapping_get_data(to);

		err = neat_preprocessor_run(preprocessor, planes, rgb);
		if (!err)
			printf("buffer %" PRIu64 " starts with RGB %.1f %.1f %.1f\n",
			       neat_buffer_get_id(input), rgb[0], rgb[SIDE * SIDE],
			       rgb[2 * SIDE * SIDE]);
	}
	flush_err = neat_mapping_close(to);
	neat_mapping_close(from);
	neat_preprocessor_destroy(preprocessor);
	return err ? err : flush_err;
}

int main(void)
{
	const struct neat_segment_config config = {
		.size = sizeof(config),
		.name = "example",
		.nbytes = 16 << 20,
	};
	struct neat_buffer *frame = NULL, *input = NULL;
	struct neat_segment *segment = NULL;
	struct neat_pool *pool = NULL;
	uint64_t frame_bytes;
	int failed = neat_image_layout(&image, NULL, &frame_bytes) ||
		     neat_segment_create(&config, &segment) ||
		     neat_pool_create(segment, 4, frame_bytes, &pool) ||
		     neat_buffer_alloc(segment, 3 * SIDE * SIDE * sizeof(float), &input) ||
		     neat_pool_acquire(pool, -1, &frame) || capture(frame) ||
		     preprocess(frame, input);

	if (failed)
		fprintf(stderr, "%s\n", neat_last_error());
	neat_buffer_release(frame);
	neat_buffer_release(input);
	neat_pool_close(pool);
	neat_segment_close(segment);
	return failed;
}
