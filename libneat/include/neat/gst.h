/* SPDX-License-Identifier: Apache-2.0 */
/*
 * GStreamer elements write into neat memory: libneat-gst, `pkg-config neat-gst`.
 *
 * Each GstMemory is one whole neat buffer. It is DMA-BUF memory where the segment
 * can export, which is all but the host backend's "heap", and can always be mapped
 * unless the segment is closed to the CPU. Call gst_init() first.
 */
#ifndef NEAT_GST_H
#define NEAT_GST_H

#include <gst/gst.h>
#include <neat/memory.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An allocator that carves from @segment, which must stay open while it allocates. */
GstAllocator *neat_gst_allocator_new(struct neat_segment *segment);

/*
 * A pool of video frames from such an @allocator. It takes the options of a
 * GstVideoBufferPool, and lays frames out as one does, each in a single memory.
 */
GstBufferPool *neat_gst_pool_new(GstAllocator *allocator);

/*
 * Answer a GST_QUERY_ALLOCATION with @allocator, a new pool and GstVideoMeta.
 * @held is how many frames the caller keeps at once. FALSE: it is not for raw video.
 */
gboolean neat_gst_propose_allocation(GstQuery *query, GstAllocator *allocator, guint held);

/*
 * Take a filled frame over from its writer, with the cache maintenance that needs.
 * @buffer is the frame's, and not to be released. Keep @frame for as long as anything
 * uses @buffer, or its pool hands it out again.
 * -ENOENT: the frame is not one of neat's; that leaves neat_last_error() as it was.
 */
int neat_gst_unwrap(GstBuffer *frame, struct neat_buffer **buffer);

#ifdef __cplusplus
}
#endif

#endif
