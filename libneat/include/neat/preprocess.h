/* SPDX-License-Identifier: Apache-2.0 */
/*
 * From an image to a model's input in one pass, and from a model's output back to plain floats.
 * These calls work on any memory. Failures return a negative errno and set neat_last_error().
 */
#ifndef NEAT_PREPROCESS_H
#define NEAT_PREPROCESS_H

#include <neat/image.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
	NEAT_THREADS_MAX = 64,
};

enum neat_dtype {
	NEAT_DTYPE_FLOAT32,
	NEAT_DTYPE_FLOAT16,
	NEAT_DTYPE_INT8,
	NEAT_DTYPE_UINT8,
};

enum neat_layout {
	NEAT_LAYOUT_NCHW, /* tiled: tile row, tile column, channel, row, column */
	NEAT_LAYOUT_NHWC, /* tiled: tile row, tile column, row, column, channel */
};

enum neat_fit {
	NEAT_FIT_LETTERBOX, /* keep the aspect ratio, and pad evenly */
	NEAT_FIT_STRETCH,
	NEAT_FIT_CROP, /* keep the aspect ratio, and keep the centre */
};

enum neat_interpolation {
	NEAT_INTERPOLATION_BILINEAR,
	NEAT_INTERPOLATION_BICUBIC, /* as Pillow's: a = -0.5, and always antialiased */
};

/* A part of an image, in its pixels as stored. (0, 0) is the outer corner of the first pixel. */
struct neat_box {
	double x0, y0, x1, y1;
};

/* One item of a batch. Tiles are packed, and those at the edges are stored whole. */
struct neat_tensor {
	uint32_t size;	 /* sizeof(struct neat_tensor) */
	uint32_t dtype;	 /* enum neat_dtype */
	uint32_t layout; /* enum neat_layout */
	uint32_t channels, height, width;
	uint32_t tile_height, tile_width; /* both 0: not tiled */
	float scale; /* value = (integer - @zero_point) * @scale; 0: not quantised */
	int32_t zero_point;
	uint64_t row_stride;	 /* bytes; 0: packed */
	uint64_t channel_stride; /* bytes, for NCHW; 0: packed */
};

/*
 * The tensor gets (RGB / 255 - @mean) / @std. Without quantisation, integers are not normalised:
 * uint8 gets RGB, and int8 gets RGB - 128. A tensor of one channel gets the luma, and uses the
 * first value of each array. The arrays are in the order R, G, B, even with @bgr.
 */
struct neat_preprocess_options {
	uint32_t size;	    /* sizeof(struct neat_preprocess_options) */
	uint32_t fit;	    /* enum neat_fit */
	uint32_t antialias; /* 1: when shrinking, average all the source pixels */
	uint32_t bgr;	    /* 1: store blue first */
	uint32_t threads;   /* with the caller's; 0: chosen from the CPUs and the size of the job */
	float mean[3];	    /* from -1 to 1 */
	float std[3];	    /* above 0; 16 to 255 is refused as meant for pixels up to 255 */
	float pad[3];	    /* 0 to 255: the colour of the borders, and of edge tiles' spare part */
	uint32_t interpolation; /* enum neat_interpolation */
	uint32_t reserved;	/* 0 */
	double crop_pct;	/* 0: unused; else from 0.01 to 1 */
};

/*
 * Maps a point of the tensor to the image as it is stored, before rotation and mirror:
 * image x = @matrix[0] * x + @matrix[1] * y + @matrix[2], and image y likewise from the rest.
 * (0, 0) is the outer corner of the first pixel.
 */
struct neat_affine {
	uint32_t size; /* sizeof(struct neat_affine) */
	uint32_t reserved;
	uint32_t left, top, width, height; /* the part of the tensor that is not padding */
	double matrix[6];
};

/* The filter tables for one kind of image and tensor. Any threads may run one at the same time. */
struct neat_preprocessor;

/* A stride of @image may be negative, or 0 for packed rows. Its offsets are not read. */
int neat_preprocessor_create(const struct neat_image *image, const struct neat_tensor *tensor,
			     const struct neat_preprocess_options *options,
			     struct neat_preprocessor **preprocessor);

/* NULL is ignored. */
void neat_preprocessor_destroy(struct neat_preprocessor *preprocessor);

/* Set @affine->size first. */
int neat_preprocessor_affine(const struct neat_preprocessor *preprocessor,
			     struct neat_affine *affine);

/*
 * Fill @out from an image. @planes holds the address of the top row of each plane. Reads nothing
 * but visible rows, and writes nothing but the tensor's elements. Allocates only the first time
 * that a thread meets a job of this size.
 */
int neat_preprocessor_run(const struct neat_preprocessor *preprocessor, const void *const *planes,
			  void *out);

int neat_preprocessor_run_regions(const struct neat_preprocessor *preprocessor,
				  const void *const *planes, const struct neat_box *boxes,
				  size_t count, void *out, size_t item_stride,
				  struct neat_affine *affines);

int neat_overlaps(const void *a, size_t a_bytes, const void *b, size_t b_bytes);

/* Store how many bytes there are from the first element of @tensor to the end of its last. */
int neat_tensor_span(const struct neat_tensor *tensor, uint64_t *span);

/* Untile and dequantise @data into channels x height x width packed floats of the same layout. */
int neat_detessellate(const struct neat_tensor *tensor, const void *data, float *out);

/* The kernels in use: "avx2", "neon" or "off". NEAT_SIMD=off, read once, forces plain C. */
const char *neat_simd(void);

#ifdef __cplusplus
}
#endif

#endif
