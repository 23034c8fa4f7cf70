/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_FRAME_H
#define NEAT_FRAME_H

#include <neat/preprocess.h>
#include <stdbool.h>

/* As neat_preprocessor_run(). Without @pads, @out must have this job's padding in it already. */
int frame_run(const struct neat_preprocessor *job, const void *const *planes, void *out, bool pads);

#endif
