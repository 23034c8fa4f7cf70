/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_WORKERS_H
#define NEAT_WORKERS_H

#include <stddef.h>

/*
 * Call @work(@argument) on this thread, and on up to @threads - 1 others if they wake before it
 * returns here. So each call must take tasks from a shared list until none is left. Returns once
 * all the calls have.
 */
void workers_run(void (*work)(void *), void *argument, unsigned int threads);

/* The CPUs that this thread may run on. */
unsigned int workers_cpus(void);

/* This thread's own @bytes, aligned to a cache line, valid until its next call. NULL if none. */
void *workers_scratch(size_t bytes);

#endif
