/* SPDX-License-Identifier: Apache-2.0 */
/*
 * From an image to a model's input in one pass, and from a model's output back to plain floats.
 *
 * These calls work on any memory, and are thread-safe. A call that fails returns a negative errno
 * and sets neat_last_error(). A call that takes a struct which starts with its size fails with
 * -EINVAL if that size is too small, and with -E2BIG if the struct sets a field that this libneat
 * does not know.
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
 * first value of each array. The arrays are in the order R, G, B, even with @bgr. An HDR image is
 * tone-mapped to SDR BT.709 first.
 *
 * With @crop_pct, the image is resized to cover the tensor's size / @crop_pct, and its centre is
 * kept. It keeps its aspect ratio unless @fit is NEAT_FIT_STRETCH.
 */
struct neat_preprocess_options {
	uint32_t size;	    /* sizeof(struct neat_preprocess_options) */
	uint32_t fit;	    /* enum neat_fit */
	uint32_t antialias; /* 1: when shrinking, average all the source pixels */
	uint32_t bgr;	    /* 1: store blue first */
	uint32_t threads;   /* counting the caller; 0: chosen by the CPUs and the job's size */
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

/* The filter tables for one kind of image and tensor. Many threads may run one at the same time. */
struct neat_preprocessor;

/**
 * neat_preprocessor_create() - Prepare to turn images of one kind into tensors of one kind.
 * @image: The images. A stride may be negative, or 0 for packed rows. The offsets are not read.
 * @tensor: The tensors, of 1 or 3 channels.
 * @options: How to resize and normalise.
 * @preprocessor: Receives the preprocessor, which keeps no pointer to the other arguments.
 *
 * Return: 0, -EINVAL if a field is out of range or does not go with the others, or -ENOMEM.
 */
int neat_preprocessor_create(const struct neat_image *image, const struct neat_tensor *tensor,
			     const struct neat_preprocess_options *options,
			     struct neat_preprocessor **preprocessor);

/**
 * neat_preprocessor_destroy() - Free a preprocessor.
 * @preprocessor: One that no thread is running, or NULL.
 */
void neat_preprocessor_destroy(struct neat_preprocessor *preprocessor);

/**
 * neat_preprocessor_affine() - Find where neat_preprocessor_run() puts the image.
 * @preprocessor: The preprocessor.
 * @affine: Receives the mapping from the tensor to the image. Set its size first.
 *
 * Return: 0, or -EINVAL if the size of @affine is wrong.
 */
int neat_preprocessor_affine(const struct neat_preprocessor *preprocessor,
			     struct neat_affine *affine);

/**
 * neat_preprocessor_run() - Fill a tensor from an image.
 * @preprocessor: The preprocessor.
 * @planes: The address of the top row of each plane. Only visible samples are read.
 * @out: The tensor's first element. Only its elements are written, and no gap between them. To
 *       fill one item of a batch, give that item's address.
 *
 * A thread allocates memory only for its first job of this size.
 *
 * Return: 0, -ENOMEM, or -EINVAL if an address is NULL or misaligned, or if the tensor overlaps
 * the image as neat_overlaps() sees it. After -EINVAL nothing has been written.
 */
int neat_preprocessor_run(const struct neat_preprocessor *preprocessor, const void *const *planes,
			  void *out);

/**
 * neat_preprocessor_run_regions() - Fill the items of a batch from boxes of one image.
 * @preprocessor: The preprocessor. Its options apply to each box as they would to a whole image.
 * @planes: As for neat_preprocessor_run().
 * @boxes: The boxes. Each is clipped to the image. If nothing is left of one, its item gets only
 *         padding, and its affine a width and height of 0.
 * @count: The number of boxes, which may be 0.
 * @out: The first element of the first of @count items.
 * @item_stride: The bytes from one item to the next, or 0 for neat_tensor_span().
 * @affines: Unless NULL, receives @count mappings, each from an item to the whole image. Set the
 *           size of the first one.
 *
 * Return: as for neat_preprocessor_run(). Also -EINVAL if a box is not finite, or ends before it
 * starts.
 */
int neat_preprocessor_run_regions(const struct neat_preprocessor *preprocessor,
				  const void *const *planes, const struct neat_box *boxes,
				  size_t count, void *out, size_t item_stride,
				  struct neat_affine *affines);

/**
 * neat_overlaps() - Test whether two ranges of memory share a byte.
 * @a: The start of one range, which lies within one allocation.
 * @a_bytes: Its length.
 * @b: The start of the other.
 * @b_bytes: Its length.
 *
 * Two of libneat's mappings of one buffer count as the same memory. A mapping that the program made
 * itself, with mmap(), is known only by its address.
 *
 * Return: 1 if they do, else 0.
 */
int neat_overlaps(const void *a, size_t a_bytes, const void *b, size_t b_bytes);

/**
 * neat_tensor_span() - Measure a tensor.
 * @tensor: The tensor.
 * @span: Receives the bytes from its first element to the end of its last.
 *
 * Return: 0, or -EINVAL if a field is out of range or does not go with the others.
 */
int neat_tensor_span(const struct neat_tensor *tensor, uint64_t *span);

/**
 * neat_detessellate() - Untile and dequantise a tensor.
 * @tensor: The tensor, of any number of channels.
 * @data: Its first element.
 * @out: Receives channels x height x width packed floats, in the tensor's layout.
 *
 * Return: 0, or -EINVAL if @tensor is invalid, an address is NULL or misaligned, or @out overlaps
 * the tensor as neat_overlaps() sees it.
 */
int neat_detessellate(const struct neat_tensor *tensor, const void *data, float *out);

/**
 * neat_simd() - Name the kernels in use. NEAT_SIMD=off, which is read once, forces plain C.
 *
 * Return: the static string "avx2", "neon" or "off".
 */
const char *neat_simd(void);

#ifdef __cplusplus
}
#endif

#endif
