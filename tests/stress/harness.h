/* SPDX-License-Identifier: Apache-2.0 */
/* What the stress programs share: seeded choices, and checks that name what failed. */
#ifndef STRESS_HARNESS_H
#define STRESS_HARNESS_H

#include <dirent.h>
#include <errno.h>
#include <neat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MS INT64_C(1000000)
#define LENGTH(array) (sizeof(array) / sizeof(*(array)))

#define CHECK(condition)                                                                           \
	((condition) ? (void)0                                                                     \
		     : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition),    \
			abort()))

/* Whether the call worked. It may fail only with one of the errnos that follow it. */
#define WORKS(call, ...) works((call), (const int[]){ 0, __VA_ARGS__ __VA_OPT__(, ) 0 } + 1, #call)

static inline bool works(int result, const int *allowed, const char *call)
{
	while (result < 0 && *allowed != -result) {
		if (!*allowed++) {
			fprintf(stderr, "%s gave errno %d: %s\n", call, -result, neat_last_error());
			abort();
		}
	}
	return result >= 0;
}

/* SplitMix64. */
static inline uint64_t draw(uint64_t *seed)
{
	uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);

	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

static inline uint32_t below(uint64_t *seed, uint32_t limit)
{
	return draw(seed) % limit;
}

/* Change one aligned word of 4 or 8 bytes, mostly to a value that a careless check lets through. */
static inline void spoil(uint64_t *seed, void *bytes, size_t length)
{
	size_t width = length >= 8 && below(seed, 2) ? 8 : 4;
	char *word = (char *)bytes + below(seed, length / width) * width;
	uint64_t old = 0, bit = UINT64_C(1) << below(seed, 8 * width);

	memcpy(&old, word, width);
	const uint64_t values[] = {
		0,   -1,      old + 1,	 old - 1,	 old * 2,	    -old,
		bit, bit - 1, old ^ bit, below(seed, 8), below(seed, 4097), draw(seed)
	};
	memcpy(word, &values[below(seed, LENGTH(values))], width);
}

static inline int count_fds(void)
{
	DIR *fds = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(fds))
		count++;
	closedir(fds);
	return count;
}

/* For what a channel's thread does a moment later. */
#define EVENTUALLY(condition)                                                                      \
	for (int tries = 0; !(condition); tries++, usleep(1000))                                   \
	CHECK(tries < 30000 || (condition))

#endif
