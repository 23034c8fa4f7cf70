/* SPDX-License-Identifier: Apache-2.0 */
#ifndef STRESS_WORKER_H
#define STRESS_WORKER_H

#include <stdatomic.h>

#include "harness.h"

#define WORKERS 3 /* processes, each the publisher of one channel */

/* A file that the test reads, even after a kill. As in workers.py. */
struct report {
	_Atomic uint64_t operations;
	_Atomic uint64_t received;
	_Atomic uint64_t doing; /* a letter: see the table in operations.c */
	_Atomic uint64_t site;	/* where the fuse burnt out */
};

struct process {
	const char *name;
	const char *backing;
	const char *engine; /* or NULL */
	bool may_fork;
	struct neat_segment *segment;
	struct neat_pool *pool;
	struct neat_buffer *common; /* all zeroes, for every thread to use at once */
	struct neat_publisher *publisher;
	struct report *report;
};

/* Whoever gets a buffer to write fills it with a token, which nobody may change while it is held.
 */
struct item {
	struct neat_buffer *buffer;
	struct neat_mapping *view; /* or NULL */
	uint64_t token;
};

struct thread {
	const struct process *process;
	uint64_t seed;
	struct item items[4];
	struct neat_subscriber *subscriber;
};

/* operations.c */
struct neat_segment *segment_get(const struct process *process, const char *name);
void operate(struct thread *thread);
void let_go(struct thread *thread);

/* fuse.c */
void fuse_light(uint64_t length, struct report *report);
void fuse_next_operation(void);

#endif
