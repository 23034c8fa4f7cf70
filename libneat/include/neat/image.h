/* SPDX-License-Identifier: Apache-2.0 */
/* Pixel formats, and where the planes of an image lie in memory. */
#ifndef NEAT_IMAGE_H
#define NEAT_IMAGE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
	NEAT_PLANES_MAX = 4,
	NEAT_DIMENSION_MAX = 32768, /* pixels in a row or a column */
	NEAT_PIXEL_ASPECT_MAX = 64,
	NEAT_PEAK_NITS_MAX = 10000,
};

/* Samples of more than 8 bits are little-endian 16-bit words. Numbers are never reused. */
enum neat_format {
	/* A plane of Y, and one of interleaved U and V. */
	NEAT_FORMAT_NV12 = 1, /* 4:2:0 */
	NEAT_FORMAT_NV21,     /* 4:2:0, V first */
	NEAT_FORMAT_NV16,     /* 4:2:2 */
	NEAT_FORMAT_NV24,     /* 4:4:4 */
	NEAT_FORMAT_P010,     /* 4:2:0, in the high 10 bits */
	/* Planes of Y, U and V. */
	NEAT_FORMAT_I420,
	NEAT_FORMAT_YV12, /* 4:2:0, V first */
	NEAT_FORMAT_I422,
	NEAT_FORMAT_I444,
	NEAT_FORMAT_I010, /* 4:2:0, in the low 10 bits */
	NEAT_FORMAT_I210, /* 4:2:2, in the low 10 bits */
	NEAT_FORMAT_I410, /* 4:4:4, in the low 10 bits */
	/* One plane, named by the order of its bytes. A is ignored. */
	NEAT_FORMAT_YUYV,
	NEAT_FORMAT_UYVY,
	NEAT_FORMAT_YVYU,
	NEAT_FORMAT_GRAY8,
	NEAT_FORMAT_RGB,
	NEAT_FORMAT_BGR,
	NEAT_FORMAT_RGBA,
	NEAT_FORMAT_BGRA,
	NEAT_FORMAT_ARGB,
	NEAT_FORMAT_ABGR,
	/* Three planes, named by their order. */
	NEAT_FORMAT_RGBP,
	NEAT_FORMAT_BGRP,
	NEAT_FORMAT_GBRP,
};

enum neat_matrix {
	NEAT_MATRIX_BT601,
	NEAT_MATRIX_BT709,
	NEAT_MATRIX_BT2020, /* non-constant luminance */
};

enum neat_range {
	NEAT_RANGE_LIMITED, /* Y from 16 to 235, in 8 bits */
	NEAT_RANGE_FULL,
};

/* Where a subsampled chroma sample lies among the luma samples that it covers. */
enum neat_siting {
	NEAT_SITING_LEFT,    /* on the left column, between the rows: H.264 and MPEG-2 */
	NEAT_SITING_CENTER,  /* between the columns and the rows: JPEG */
	NEAT_SITING_TOPLEFT, /* on the top left sample: BT.2020 */
};

/* How samples stand for light. PQ and HLG are ITU-R BT.2100's, and imply BT.2020 primaries. */
enum neat_transfer {
	NEAT_TRANSFER_SDR,
	NEAT_TRANSFER_PQ,
	NEAT_TRANSFER_HLG,
};

/*
 * RGB formats ignore @matrix, @range and @siting. GRAY8 obeys @range. Its size is fixed, since
 * struct neat_view contains one.
 */
struct neat_image {
	uint32_t size;		/* sizeof(struct neat_image) */
	uint32_t format;	/* enum neat_format */
	uint32_t width, height; /* visible pixels, as stored: before the rotation */
	uint32_t matrix;	/* enum neat_matrix */
	uint32_t range;		/* enum neat_range */
	uint32_t siting;	/* enum neat_siting */
	uint32_t rotation;	/* 0, 90, 180 or 270: turn clockwise by this to make it upright */
	uint32_t mirror;	/* 1: after turning, swap left and right */
	uint32_t display;	/* 0: square pixels, SDR. Else set by neat_image_set_*() */
	int64_t strides[NEAT_PLANES_MAX];  /* bytes from a row to the next */
	uint64_t offsets[NEAT_PLANES_MAX]; /* bytes from the start of the buffer to the first row */
};

/* The visible part of a plane, as an array of rows x columns x channels samples. */
struct neat_plane {
	uint32_t size; /* sizeof(struct neat_plane) */
	uint32_t rows;
	uint32_t columns; /* subsampled sizes round up; YUYV and its kin round up to even */
	uint32_t channels;
	uint32_t sample_bytes;
};

/*
 * Return the enum neat_format called @name, or -EINVAL. Letter case is ignored, and the names
 * that FFmpeg, GStreamer and V4L2 use are known. "RGBP" and "Y444" are GStreamer's planar formats,
 * and not V4L2's packed ones. Unless @range is NULL, store the range that the name suggests: full
 * for RGB, GRAY8 and FFmpeg's "yuvj" names, else limited.
 */
int neat_format_parse(const char *name, enum neat_range *range);

/* Such as "NV12", or NULL. To list the formats, count up from 1 until NULL. */
const char *neat_format_name(enum neat_format format);

/* How many planes @format has, or -EINVAL. */
int neat_format_planes(enum neat_format format);

/* Describe a plane. Set @plane->size first. The strides and offsets of @image are not read. */
int neat_image_plane(const struct neat_image *image, unsigned int index, struct neat_plane *plane);

/*
 * Complete and check the layout of an image that lies in one buffer. A stride of 0 becomes that
 * of packed rows. If every offset is 0, each plane is placed after the one before it. Refuses
 * strides that are negative or shorter than a row, misaligned samples, and planes that overlap.
 *
 * @span is the least that a buffer must hold: it ends at the last visible sample. @nbytes is what
 * to allocate: it includes the padding of the last row. Either may be NULL.
 */
int neat_image_layout(struct neat_image *image, uint64_t *span, uint64_t *nbytes);

int neat_image_set_pixel_aspect(struct neat_image *image, double aspect);
double neat_image_get_pixel_aspect(const struct neat_image *image);
int neat_image_set_transfer(struct neat_image *image, enum neat_transfer transfer,
			    double peak_nits);
enum neat_transfer neat_image_get_transfer(const struct neat_image *image);
double neat_image_get_peak_nits(const struct neat_image *image);

#ifdef __cplusplus
}
#endif

#endif
