/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Pixel formats, how to show an image, and where its planes lie in memory.
 *
 * A call that fails returns a negative errno and sets neat_last_error(). A call that takes a struct
 * which starts with its size fails with -EINVAL if that size is too small, and with -E2BIG if the
 * struct sets a field that this libneat does not know.
 */
#ifndef NEAT_IMAGE_H
#define NEAT_IMAGE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
	NEAT_PLANES_MAX = 4,
	NEAT_DIMENSION_MAX = 32768, /* pixels in a row or a column */
	NEAT_PIXEL_ASPECT_MAX = 64, /* a pixel's width / height, and its height / width */
	NEAT_PEAK_NITS_MAX = 10000, /* the end of PQ's range */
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

/* How samples stand for light. PQ and HLG are ITU-R BT.2100's. */
enum neat_transfer {
	NEAT_TRANSFER_SDR,
	NEAT_TRANSFER_PQ,
	NEAT_TRANSFER_HLG,
};

/* Which red, green, blue and white the samples stand for. Preprocessing gives BT.709's. */
enum neat_primaries {
	NEAT_PRIMARIES_BT709, /* sRGB's too */
	NEAT_PRIMARIES_BT2020,
	NEAT_PRIMARIES_DISPLAY_P3, /* SMPTE EG 432-1, with a D65 white */
	NEAT_PRIMARIES_DCI_P3,	   /* SMPTE RP 431-2, with the cinema's white */
};

/*
 * RGB formats ignore @matrix, @range and @siting. GRAY8 obeys @range. The struct's size is fixed,
 * since struct neat_view contains one.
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
	uint32_t display;	/* 0: square pixels, SDR, BT.709. See neat_image_set_*() */
	int64_t strides[NEAT_PLANES_MAX];  /* bytes from a row to the next */
	uint64_t offsets[NEAT_PLANES_MAX]; /* bytes from the start of the buffer to the first row */
};

/* The visible part of a plane, as an array of rows x columns x channels samples. */
struct neat_plane {
	uint32_t size; /* sizeof(struct neat_plane) */
	uint32_t rows;
	uint32_t columns; /* subsampled sizes round up; YUYV, UYVY and YVYU round up to even */
	uint32_t channels;
	uint32_t sample_bytes;
};

/**
 * neat_format_parse() - Look up a pixel format by name.
 * @name: neat's, FFmpeg's, GStreamer's or V4L2's name for it, in any letter case. "RGBP" and
 *        "Y444" are GStreamer's planar formats, and not V4L2's packed ones.
 * @range: Unless NULL, receives the range that the name suggests: full for RGB, GRAY8 and FFmpeg's
 *         "yuvj" names, else limited.
 *
 * Return: an enum neat_format, or -EINVAL if the name is unknown.
 */
int neat_format_parse(const char *name, enum neat_range *range);

/**
 * neat_format_name() - Get neat's name for a pixel format.
 * @format: The format. To list all formats, count up from 1 until the result is NULL.
 *
 * Return: a static string such as "NV12", or NULL if there is no such format.
 */
const char *neat_format_name(enum neat_format format);

/**
 * neat_format_planes() - Count the planes of a pixel format.
 * @format: The format.
 *
 * Return: the count, or -EINVAL if there is no such format.
 */
int neat_format_planes(enum neat_format format);

/**
 * neat_image_plane() - Describe one plane of an image.
 * @image: The image. Its strides and offsets are not read.
 * @index: The plane, from 0.
 * @plane: Receives the description. Set its size first.
 *
 * Return: 0, or -EINVAL if a field of @image is out of range or the format has no such plane.
 */
int neat_image_plane(const struct neat_image *image, unsigned int index, struct neat_plane *plane);

/**
 * neat_image_layout() - Complete and check the layout of an image that lies in one buffer.
 * @image: The image. A stride of 0 becomes that of packed rows. If every offset is 0, each plane is
 *         placed after the one before it.
 * @span: Unless NULL, receives the least that a buffer must hold, up to the last visible sample.
 * @nbytes: Unless NULL, receives the size to allocate, which includes the last row's padding.
 *
 * Return: 0, or -EINVAL if a field is out of range, a stride is negative or shorter than a row,
 * 16-bit samples are misaligned, or planes overlap.
 */
int neat_image_layout(struct neat_image *image, uint64_t *span, uint64_t *nbytes);

/**
 * neat_image_set_pixel_aspect() - State the shape of an image's pixels.
 * @image: The image, whose display field was 0 or was set by these calls.
 * @aspect: The width / height of a pixel as stored, which video calls the sample aspect ratio. It
 *          is kept as the nearest fraction whose terms are at most 1024.
 *
 * Return: 0, or -EINVAL if @aspect or its inverse exceeds NEAT_PIXEL_ASPECT_MAX.
 */
int neat_image_set_pixel_aspect(struct neat_image *image, double aspect);

/**
 * neat_image_get_pixel_aspect() - Get the shape of an image's pixels.
 * @image: The image.
 *
 * Return: the width / height of a pixel as stored; 1 by default.
 */
double neat_image_get_pixel_aspect(const struct neat_image *image);

/**
 * neat_image_set_transfer() - State whether an image is SDR or HDR.
 * @image: The image, whose display field was 0 or was set by these calls.
 * @transfer: The transfer function. This does not change the matrix, which for HDR is nearly
 *            always NEAT_MATRIX_BT2020. It resets the primaries to the usual ones: BT.709's for
 *            SDR, and BT.2020's for HDR.
 * @peak_nits: The brightest light in a PQ image: its MaxCLL, or else its mastering display's peak.
 *             It is rounded up to a multiple of 10. With 0, which means unknown, tone mapping
 *             leaves room for NEAT_PEAK_NITS_MAX. It is not kept for SDR or HLG.
 *
 * Return: 0, or -EINVAL if @transfer is unknown or @peak_nits is out of range.
 */
int neat_image_set_transfer(struct neat_image *image, enum neat_transfer transfer,
			    double peak_nits);

/**
 * neat_image_get_transfer() - Get an image's transfer function.
 * @image: The image.
 *
 * Return: the transfer function; NEAT_TRANSFER_SDR by default.
 */
enum neat_transfer neat_image_get_transfer(const struct neat_image *image);

/**
 * neat_image_get_peak_nits() - Get an image's peak luminance.
 * @image: The image.
 *
 * Return: the peak in nits, or 0 if none was stated.
 */
double neat_image_get_peak_nits(const struct neat_image *image);

/**
 * neat_image_set_primaries() - State an image's colour primaries.
 * @image: The image, whose display field was 0 or was set by these calls.
 * @primaries: The primaries. Set them after the transfer, which resets them.
 *
 * Return: 0, or -EINVAL if @primaries is unknown.
 */
int neat_image_set_primaries(struct neat_image *image, enum neat_primaries primaries);

/**
 * neat_image_get_primaries() - Get an image's colour primaries.
 * @image: The image.
 *
 * Return: the primaries; by default NEAT_PRIMARIES_BT709, or for HDR NEAT_PRIMARIES_BT2020.
 */
enum neat_primaries neat_image_get_primaries(const struct neat_image *image);

#ifdef __cplusplus
}
#endif

#endif
