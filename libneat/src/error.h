/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_ERROR_H
#define NEAT_ERROR_H

#include <errno.h>
#include <neat/memory.h>

/* Set this thread's neat_last_error() and return -@code. "%m" spells out @code. */
int fail(int code, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

static inline int fail_no_memory(void)
{
	fail(ENOMEM, "out of memory");
	return -ENOMEM;
}

/* Check a size-first struct that has had one size so far: any bytes past ours must be zero. */
int struct_check(const void *given, size_t known, const char *name);

/* A size as text, for an argument of fail(). */
#define SIZE_TEXT(bytes) neat_size_format((bytes), (char[16]){ 0 }, 16)

#endif
