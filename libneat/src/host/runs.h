/* SPDX-License-Identifier: Apache-2.0 */
/* First fit in O(log n) over a bitmap of pages, with no pointers, so that it can be shared. */
#ifndef NEAT_HOST_RUNS_H
#define NEAT_HOST_RUNS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Free pages at the start and the end of a node's span, and the longest run within it. */
struct span {
	uint32_t head, tail, longest;
};

/* The sizes are private, so nothing in the shared arrays can steer an access out of them. */
struct runs {
	uint32_t pages;
	uint32_t words;	    /* a power of two */
	uint64_t *used;	    /* a bit for each page */
	struct span *spans; /* an implicit binary tree from index 1, with a leaf for each word */
};

size_t runs_bytes(uint32_t pages);
void runs_place(struct runs *runs, uint32_t pages, void *memory);
void runs_clear(struct runs *runs);
void runs_mark(struct runs *runs, uint32_t first, uint32_t count, bool used);

/* The first page of the lowest run of @count free pages, or -ENOSPC. */
int runs_find(const struct runs *runs, uint32_t count);

static inline const uint32_t *runs_longest(const struct runs *runs)
{
	return &runs->spans[1].longest;
}

#endif
