/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The kernel's own DMA-BUF allocators, as the backings "dmabuf:HEAP" and "ion:HEAP".
 * Their memory can't be carved safely, so a segment on one is a budget, and each
 * of its buffers is a DMA-BUF of its own.
 */
#ifndef NEAT_DMA_HEAP_H
#define NEAT_DMA_HEAP_H

#include <neat/memory.h>

bool dma_heap_is_backing(const char *backing);
bool dma_heap_is_ion(const char *backing);

/* Can this process make the segment? If the heap is missing, fails as dma_heap_fail_unknown(). */
int dma_heap_check(const struct neat_segment_info *info, const char *own);

/* Fail with a list of the backings that exist: @own, which are the backend's, then the heaps. */
int dma_heap_fail_unknown(const char *backing, const char *own);

/* Return the fd of a new, zeroed DMA-BUF of at least @nbytes. */
int dma_heap_alloc(const struct neat_segment_info *info, uint64_t nbytes);

/* How many fds, mappings and drivers refer to any DMA-BUF; LONG_MAX if /proc does not say. */
long dmabuf_count_refs(int fd);

#endif
