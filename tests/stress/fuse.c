// SPDX-License-Identifier: Apache-2.0
/*
 * Stops the process at a chosen basic block of libneat, for the test to kill it there. A timer
 * mostly finds it in a system call, and next to never between two stores to a shared table.
 */
#include <signal.h>

#include "worker.h"

static _Atomic int64_t left;
static _Atomic uint32_t operation = 1, seen[1 << 16];
static struct report *report;
static pid_t owner;

void fuse_light(uint64_t length, struct report *where)
{
	report = where;
	owner = getpid();
	left = length;
}

void fuse_next_operation(void)
{
	atomic_fetch_add_explicit(&operation, 1, memory_order_relaxed);
}

/* A block counts once in each operation, or long loops would get most of the kills. */
void __sanitizer_cov_trace_pc(void)
{
	uintptr_t site = (uintptr_t)__builtin_return_address(0) - (uintptr_t)fuse_light;
	_Atomic uint32_t *last = &seen[site / 4 % LENGTH(seen)];

	if (left <= 0 || *last == operation)
		return;
	*last = operation;
	if (--left || getpid() != owner)
		return;
	report->site = site;
	raise(SIGSTOP);
}
