// SPDX-License-Identifier: Apache-2.0
#include "format.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "error.h"

/* clang-format off */
#define PLANAR(a, b, c) { { a, 0, 1 }, { b, 0, 1 }, { c, 0, 1 } }
#define SEMIPLANAR(u, v) { { 0, 0, 1 }, { 1, u, 2 }, { 1, v, 2 } }
#define PACKED_422(y, u, v) { { 0, y, 2 }, { 0, u, 4 }, { 0, v, 4 } }
#define PACKED(r, g, b, step) { { 0, r, step }, { 0, g, step }, { 0, b, step } }
#define FORMAT(name, model, components, x_shift, y_shift, depth, low_bits, aliases) \
	[NEAT_FORMAT_##name] = \
		{ #name, aliases, MODEL_##model, components, x_shift, y_shift, depth, low_bits }

static const struct format formats[] = {
	FORMAT(NV12,  YUV,  SEMIPLANAR(0, 1),    1, 1,  8, 0, ""),
	FORMAT(NV21,  YUV,  SEMIPLANAR(1, 0),    1, 1,  8, 0, ""),
	FORMAT(NV16,  YUV,  SEMIPLANAR(0, 1),    1, 0,  8, 0, ""),
	FORMAT(NV24,  YUV,  SEMIPLANAR(0, 1),    0, 0,  8, 0, ""),
	FORMAT(P010,  YUV,  SEMIPLANAR(0, 1),    1, 1, 10, 6, "p010le P010_10LE"),
	FORMAT(I420,  YUV,  PLANAR(0, 1, 2),     1, 1,  8, 0, "yuv420p yuvj420p YUV420 YU12 IYUV"),
	FORMAT(YV12,  YUV,  PLANAR(0, 2, 1),     1, 1,  8, 0, "YVU420"),
	FORMAT(I422,  YUV,  PLANAR(0, 1, 2),     1, 0,  8, 0, "yuv422p yuvj422p YUV422 Y42B 422P"),
	FORMAT(I444,  YUV,  PLANAR(0, 1, 2),     0, 0,  8, 0, "yuv444p yuvj444p YUV444 Y444"),
	FORMAT(I010,  YUV,  PLANAR(0, 1, 2),     1, 1, 10, 0, "yuv420p10 yuv420p10le I420_10LE"),
	FORMAT(I210,  YUV,  PLANAR(0, 1, 2),     1, 0, 10, 0, "yuv422p10 yuv422p10le I422_10LE"),
	FORMAT(I410,  YUV,  PLANAR(0, 1, 2),     0, 0, 10, 0, "yuv444p10 yuv444p10le Y444_10LE"),
	FORMAT(YUYV,  YUV,  PACKED_422(0, 1, 3), 1, 0,  8, 0, "yuyv422 YUY2"),
	FORMAT(UYVY,  YUV,  PACKED_422(1, 0, 2), 1, 0,  8, 0, "uyvy422"),
	FORMAT(YVYU,  YUV,  PACKED_422(0, 3, 1), 1, 0,  8, 0, "yvyu422"),
	FORMAT(GRAY8, GRAY, PACKED(0, 0, 0, 1),  0, 0,  8, 0, "gray grey Y8 Y800"),
	FORMAT(RGB,   RGB,  PACKED(0, 1, 2, 3),  0, 0,  8, 0, "rgb24 RGB3"),
	FORMAT(BGR,   RGB,  PACKED(2, 1, 0, 3),  0, 0,  8, 0, "bgr24 BGR3"),
	FORMAT(RGBA,  RGB,  PACKED(0, 1, 2, 4),  0, 0,  8, 0, "rgb0 RGBx"),
	FORMAT(BGRA,  RGB,  PACKED(2, 1, 0, 4),  0, 0,  8, 0, "bgr0 BGRx"),
	FORMAT(ARGB,  RGB,  PACKED(1, 2, 3, 4),  0, 0,  8, 0, "0rgb xRGB"),
	FORMAT(ABGR,  RGB,  PACKED(3, 2, 1, 4),  0, 0,  8, 0, "0bgr xBGR"),
	FORMAT(RGBP,  RGB,  PLANAR(0, 1, 2),     0, 0,  8, 0, ""),
	FORMAT(BGRP,  RGB,  PLANAR(2, 1, 0),     0, 0,  8, 0, ""),
	FORMAT(GBRP,  RGB,  PLANAR(2, 0, 1),     0, 0,  8, 0, "GBR"),
};
/* clang-format on */

const struct format *format_find(uint32_t format)
{
	return format && format < sizeof(formats) / sizeof(*formats) ? &formats[format] : NULL;
}

static bool has_word(const char *words, const char *word)
{
	while (*words) {
		size_t length = strcspn(words, " ");

		if (length == strlen(word) && !strncasecmp(words, word, length))
			return true;
		words += length;
		words += strspn(words, " ");
	}
	return false;
}

int neat_format_parse(const char *name, enum neat_range *range)
{
	const struct format *format;
	char known[256];
	int used = 0;

	for (int id = 1; (format = format_find(id)); id++) {
		if (!has_word(format->name, name) && !has_word(format->aliases, name))
			continue;
		if (range)
			*range = format->model != MODEL_YUV || !strncasecmp(name, "yuvj", 4)
					 ? NEAT_RANGE_FULL
					 : NEAT_RANGE_LIMITED;
		return id;
	}
	for (int id = 1; (format = format_find(id)) && used < (int)sizeof(known); id++)
		used += snprintf(known + used, sizeof(known) - used, ", %s", format->name);
	return fail(EINVAL, "unknown pixel format '%.64s'. Use one of: %s", name, known + 2);
}

const char *neat_format_name(enum neat_format id)
{
	const struct format *format = format_find(id);

	return format ? format->name : NULL;
}

int neat_format_planes(enum neat_format id)
{
	const struct format *format = format_find(id);
	int planes = 0;

	if (!format)
		return fail(EINVAL, "unknown pixel format number %u", id);
	for (int i = 0; i < 3; i++)
		if (format->components[i].plane >= planes)
			planes = format->components[i].plane + 1;
	return planes;
}
