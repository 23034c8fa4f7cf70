/* SPDX-License-Identifier: Apache-2.0 */
/*
 * From a model's outputs to answers: a classifier's best classes, and a detector's boxes.
 * These calls work on any memory, keep no state, and may run on any threads at once.
 * Failures return a negative errno and set neat_last_error().
 */
#ifndef NEAT_POSTPROCESS_H
#define NEAT_POSTPROCESS_H

#include <neat/preprocess.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct neat_prediction {
	uint32_t class_index;
	float score;
};

enum neat_top_k_flags {
	/* Scores from 0 to 1 are logits too, unless they add up to 1. */
	NEAT_TOP_K_LOGITS = 1,
};

/**
 * neat_top_k() - Find a classifier's best classes.
 * @scores: One for each class. Unless all lie from 0 to 1, they are logits, and get a softmax.
 * @count: How many scores there are.
 * @flags: 0, or enum neat_top_k_flags.
 * @best: Gets the best classes and their probabilities, best first. A tie goes to the lower index.
 * @k: How many entries @best has room for.
 *
 * Return: The number of entries stored, which is 0 if a score is NaN or the best is infinite.
 * -EINVAL for an unknown flag, or for a @count above INT32_MAX.
 */
int neat_top_k(const float *scores, uint32_t count, uint32_t flags, struct neat_prediction *best,
	       uint32_t k);

struct neat_detection {
	float corners[4]; /* left, top, right, bottom */
	float score;
	uint32_t class_index;
	uint32_t candidate; /* its position in the model's output */
};

/*
 * The output of a detector such as YOLO. The fields of a candidate are the x and y of its centre,
 * its width and height, an optional objectness, and a probability for each class.
 */
struct neat_head {
	uint32_t size;	/* sizeof(struct neat_head) */
	uint32_t dtype; /* enum neat_dtype */
	uint32_t candidates, classes;
	int64_t candidate_stride, field_stride; /* bytes */
	uint32_t objectness;			/* 1: there is one, and it multiplies the scores */
	float scale; /* for integers: value = (integer - @zero_point) * @scale */
	int32_t zero_point;
	float min_score; /* from 0 to 1 */
};

/**
 * neat_head_decode() - Find the candidates whose best class scores at least @head->min_score.
 * @head: How @data is laid out.
 * @data: The first field of the first candidate.
 * @boxes: Gets them, in the order of @data. It has room for @head->candidates.
 *
 * Scores are compared as they are stored, so only the boxes that are found are dequantised.
 *
 * Return: The number of boxes stored. -EINVAL if @head is not valid. -ERANGE if the scores are
 * plainly no probabilities, which means that @data has another layout, or holds logits.
 */
int neat_head_decode(const struct neat_head *head, const void *data, struct neat_detection *boxes);

struct neat_detection_filter {
	uint32_t size; /* sizeof(struct neat_detection_filter) */
	uint32_t max_boxes;
	double max_overlap;	/* intersection over union; 1: suppress nothing */
	uint32_t width, height; /* of the image; both 0: neither map nor clip */
	double matrix[6];	/* to the image, as in struct neat_affine */
	float content[4]; /* the corners of the input's part that is not padding; all 0: no padding
			   */
};

/**
 * neat_detections_filter() - Sort boxes, suppress overlaps, and map the rest to the image.
 * @filter: The limits, and the image.
 * @boxes: Changed in place. Those that stay come first, best first, clipped to the image.
 * @count: How many boxes there are.
 *
 * A box goes if it is not finite, lies wholly in the padding or outside the image, or overlaps a
 * better box of its class by more than @filter->max_overlap. A tie goes to the lower candidate.
 *
 * Return: The number of boxes that stay. -EINVAL if @filter is not valid, or for a @count above
 * INT32_MAX.
 */
int neat_detections_filter(const struct neat_detection_filter *filter, struct neat_detection *boxes,
			   uint32_t count);

#ifdef __cplusplus
}
#endif

#endif
