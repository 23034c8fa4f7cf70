/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of libneat-gst share, with each other and with the bridge. */
#ifndef NEAT_GST_LEASE_H
#define NEAT_GST_LEASE_H

#include <neat/gst.h>

/* How long a hand-over waits for the engines that still have a buffer. */
#define HAND_OVER_TIMEOUT_NS (5 * (int64_t)GST_SECOND)

/* A neat buffer that GStreamer has as a GstMemory. It lasts as long as that does. */
struct lease;

enum lease_writer {
	LEASE_DEVICE,  /* nobody mapped it for writing */
	LEASE_DECODER, /* a software decoder is known to have decoded it there */
	LEASE_CPU,     /* any other write, which may be a copy */
};

/* memory.c. Wrapping takes the caller's reference, even if it fails. */
GstMemory *lease_wrap(struct neat_buffer *buffer);
/* The lease behind @memory, even if an element has put our fd in a memory of its own. */
struct lease *lease_find(GstMemory *memory);
struct neat_buffer *lease_get_buffer(const struct lease *lease);
int lease_begin(struct lease *lease);
/* On a decoder's thread, as it pushes the frame. */
bool lease_was_decoded_in_place(struct lease *lease);
void lease_note_decoded(struct lease *lease);
int lease_end(struct lease *lease);
enum lease_writer lease_get_writer(struct lease *lease);
/* Tell the caches of a write that a device has made without notice. */
int note_device_write(struct neat_buffer *buffer);

/* From a carve_function: nobody will read this frame, so it gets plain memory, and no lease. */
#define CARVE_PLAIN 1

/* allocator.c: one whose buffers come from @carve. It lays no claim to @context. */
typedef int carve_function(void *context, gsize nbytes, struct neat_buffer **buffer);
GstAllocator *allocator_new(carve_function *carve, void *context);
bool allocator_is_ours(GstAllocator *allocator);

#endif
