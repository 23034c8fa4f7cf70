// SPDX-License-Identifier: Apache-2.0
/*
 * Letterbox a 1080p NV12 frame, from stdin to stdout, with neat or with libyuv. arm.py counts the
 * instructions. Usage: arm neat|libyuv int8|float32 SIDE TIMES
 */
#include <libyuv.h>
#include <string.h>

#include "bench.h"

#define WIDTH 1920
#define HEIGHT 1080
#define SIDE_MAX 960
#define PAD 114

static _Alignas(64) uint8_t frame[FRAME_BYTES], tensor[SIDE_MAX * SIDE_MAX * 3 * sizeof(float)];
static const uint8_t *const chroma = frame + WIDTH * HEIGHT;

static void with_neat(int side, int floats, int times)
{
	struct neat_image image = { .size = sizeof(image),
				    .format = NEAT_FORMAT_NV12,
				    .width = WIDTH,
				    .height = HEIGHT,
				    .matrix = NEAT_MATRIX_BT601 };
	struct neat_tensor out = { .size = sizeof(out),
				   .dtype = floats ? NEAT_DTYPE_FLOAT32 : NEAT_DTYPE_INT8,
				   .layout = floats ? NEAT_LAYOUT_NCHW : NEAT_LAYOUT_NHWC,
				   .channels = 3,
				   .height = side,
				   .width = side };
	struct neat_preprocess_options options = {
		.size = sizeof(options), .threads = 1, .std = { 1, 1, 1 }, .pad = { PAD, PAD, PAD }
	};
	struct neat_preprocessor *job;

	check(neat_preprocessor_create(&image, &out, &options, &job));
	while (times--)
		check(neat_preprocessor_run(job, (const void *[]){ frame, chroma }, tensor));
}

/* libyuv has no signed output. The compiler makes NEON code of this loop. */
static void to_int8(uint8_t *bytes, size_t count)
{
#pragma GCC unroll 4
	for (size_t i = 0; i < count; i++)
		bytes[i] ^= 0x80;
}

static void fill_floats(float *to, size_t count)
{
#pragma GCC unroll 4
	for (size_t i = 0; i < count; i++)
		to[i] = PAD / 255.0f;
}

static void with_libyuv(int side, int floats)
{
	static _Alignas(64) uint8_t y[SIDE_MAX * SIDE_MAX], uv[sizeof(y) / 2], rgb[3 * sizeof(y)];
	static _Alignas(64) uint8_t planes[3][sizeof(y)];
	const int rows = side * HEIGHT / WIDTH, pixels = side * rows;
	const int border = (side - rows) / 2 * side;
	uint8_t *packed = floats ? rgb : tensor + 3 * border;

	NV12Scale(frame, WIDTH, chroma, WIDTH, WIDTH, HEIGHT, y, side, uv, side, side, rows,
		  kFilterBilinear);
	NV12ToRAW(y, side, uv, side, packed, 3 * side, side, rows);
	if (!floats) {
		to_int8(packed, 3 * pixels);
		memset(tensor, PAD - 128, 3 * border);
		memset(packed + 3 * pixels, PAD - 128, 3 * border);
		return;
	}
	SplitRGBPlane(rgb, 3 * side, planes[0], side, planes[1], side, planes[2], side, side, rows);
	for (int c = 0; c < 3; c++) {
		float *plane = (float *)tensor + c * side * side;

		fill_floats(plane, border);
		ByteToFloat(planes[c], plane + border, 1 / 255.0f, pixels);
		fill_floats(plane + border + pixels, border);
	}
}

int main(int argc, char **argv)
{
	if (argc != 5 || fread(frame, sizeof(frame), 1, stdin) != 1)
		return 2;

	const int floats = !strcmp(argv[2], "float32"), side = atoi(argv[3]);
	int times = atoi(argv[4]);

	/* On armhf libyuv would look in /proc/cpuinfo, which under qemu-user is the host's. */
	SetCpuFlags(kCpuInitialized | kCpuHasARM | kCpuHasNEON);
	if (!strcmp(argv[1], "neat"))
		with_neat(side, floats, times);
	else
		while (times--)
			with_libyuv(side, floats);
	return fwrite(tensor, floats ? sizeof(float) : 1, 3 * side * side, stdout) == 0;
}
