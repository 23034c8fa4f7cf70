/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_TWO_PASS_H
#define NEAT_TWO_PASS_H

#include "preprocessor.h"

/* Whether @resampler, whose filters are built, should resample with two_pass_line(). */
bool two_pass_applies(const struct neat_preprocessor *job, const struct resampler *resampler);

/* The size of a thread's cache of horizontally resized rows. */
size_t two_pass_cache_bytes(const struct resampler *resampler);

/* Empty the cache, before a thread's first line of each frame. */
void two_pass_clear(const struct resampler *resampler, void *cache);

/* Make @lines for output @line. @blended has room for a row of the image, as blend() writes it. */
void two_pass_line(const struct neat_preprocessor *job, const struct resampler *resampler,
		   const void *const *planes, uint32_t line, float *blended, void *cache,
		   int16_t *const *lines);

#endif
