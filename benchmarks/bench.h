/* SPDX-License-Identifier: Apache-2.0 */
/* What the benchmarks in C share. Each prints seconds, for the Python file beside it to read. */
#ifndef NEAT_BENCH_H
#define NEAT_BENCH_H

#include <neat.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FRAME_BYTES (1920 * 1080 * 3 / 2)

static inline void check(int result)
{
	if (result >= 0)
		return;
	fprintf(stderr, "%s\n", neat_last_error());
	exit(1);
}

static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Noise only adds time, so the fastest round counts. */
static inline void keep_best(double *best, double took)
{
	if (!*best || took < *best)
		*best = took;
}

#endif
