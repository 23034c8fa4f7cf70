/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Lets GStreamer elements write into neat memory: libneat-gst, `pkg-config neat-gst`.
 *
 * Each GstMemory is one whole neat buffer. It is DMA-BUF memory if the segment can export, as all
 * can but the host backend's "heap". It can be mapped unless the segment is closed to the CPU.
 * Call gst_init() first. Any thread may call these functions.
 */
#ifndef NEAT_GST_H
#define NEAT_GST_H

#include <gst/gst.h>
#include <neat/memory.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * neat_gst_allocator_new() - Make a GstAllocator that allocates from a segment.
 * @segment: Must stay open for as long as the allocator allocates. Memory that is already
 *	allocated outlives it.
 *
 * gst_allocator_alloc() on it returns NULL if the segment has no room, which it logs as a warning
 * with the text of neat_last_error(), or if it is asked to align to more than a page.
 *
 * Return: The allocator, for gst_object_unref(). NULL, with a critical warning, if @segment is
 *NULL.
 */
GstAllocator *neat_gst_allocator_new(struct neat_segment *segment);

/**
 * neat_gst_pool_new() - Make a pool of video frames in neat memory.
 * @allocator: From neat_gst_allocator_new(). The pool takes a reference of its own, and ignores any
 *	other allocator in its configuration.
 *
 * The pool takes the options of a GstVideoBufferPool and lays frames out as one does, each in a
 * single memory. Acquiring a frame waits up to 5 s for engines that still use its buffer, and then
 * fails with GST_FLOW_ERROR.
 *
 * Return: The pool, not yet configured, for gst_object_unref(). NULL, with a critical warning, if
 * @allocator is not one of neat's.
 */
GstBufferPool *neat_gst_pool_new(GstAllocator *allocator);

/**
 * neat_gst_propose_allocation() - Answer an allocation query with neat memory.
 * @query: A writable GST_QUERY_ALLOCATION. It gains a new pool, @allocator and GstVideoMeta.
 * @allocator: From neat_gst_allocator_new().
 * @held: How many frames the caller keeps at once: the pool's minimum. It has no maximum.
 *
 * Return: TRUE. FALSE, with @query unchanged, if its caps are missing or are not raw video, or if
 * @allocator is not one of neat's.
 */
gboolean neat_gst_propose_allocation(GstQuery *query, GstAllocator *allocator, guint held);

/**
 * neat_gst_unwrap() - Get the neat buffer behind a frame that an element has filled.
 * @frame: Keep a reference to it for as long as anything uses @buffer, or else its pool hands the
 *	buffer out again.
 * @buffer: Receives the buffer. The reference is the frame's, so do not release it.
 *
 * This ends the element's write, with the cache maintenance that readers need. Call it once for
 * each frame, before reading.
 *
 * Return: 0, or a negative errno:
 * * -ENOENT: @frame is empty, or is not all in one neat buffer. neat_last_error() is unchanged.
 * * -ETIMEDOUT: another engine has used the buffer for 5 s.
 * * Any other error of neat_buffer_use_fd() or neat_use_end().
 */
int neat_gst_unwrap(GstBuffer *frame, struct neat_buffer **buffer);

#ifdef __cplusplus
}
#endif

#endif
