/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_WORKERS_H
#define NEAT_WORKERS_H

#include <stddef.h>

/*
 * Call @work(@argument) on this thread, and on up to @threads - 1 helper threads. A helper that
 * wakes after this thread's call has returned is skipped, so @work must take tasks from a shared
 * counter until none is left. Returns when every call has returned.
 */
void workers_run(void (*work)(void *), void *argument, unsigned int threads);

/* The number of CPUs that this thread may run on. */
unsigned int workers_cpus(void);

/* Thread-local memory, aligned to a cache line and valid until the next call. NULL on failure. */
void *workers_scratch(size_t bytes);

#endif
