/* SPDX-License-Identifier: Apache-2.0 */
/* Internal to libneat-gst and the bridge. Calls that return an int give 0 or a negative errno. */
#ifndef NEAT_GST_WRAPPER_H
#define NEAT_GST_WRAPPER_H

#include <neat/gst.h>

/* How long a mapping or a write waits for the engines that still use the buffer. */
#define ACCESS_TIMEOUT_NS (5 * (int64_t)GST_SECOND)

/* The state of a neat buffer that is wrapped in a GstMemory. It is freed with that memory. */
struct wrapper;

enum writer {
	WRITER_DEVICE,	/* the memory was not mapped for writing */
	WRITER_DECODER, /* a software decoder is known to have decoded the frame there */
	WRITER_CPU,	/* any other CPU write, which may be a copy */
};

/* Wrap @buffer. Takes over the caller's reference, even on failure, when it returns NULL. */
GstMemory *wrapper_new_memory(struct neat_buffer *buffer);
/*
 * Wrap a finished frame for elements to read. The memory is read-only, and has a reference of its
 * own. Writers wait until it is freed.
 */
GstMemory *wrapper_new_reader(struct neat_buffer *buffer);
bool wrapper_is_reader(const struct wrapper *wrapper);
/* The wrapper of @memory, or NULL. Finds it even if an element has wrapped the fd again. */
struct wrapper *wrapper_find(GstMemory *memory);
struct neat_buffer *wrapper_get_buffer(const struct wrapper *wrapper);

/* Start a write. The writer counts as a device until it maps the memory. */
int wrapper_begin_write(struct wrapper *wrapper);
/* End the write, with the cache maintenance that readers need. */
int wrapper_end_write(struct wrapper *wrapper);
enum writer wrapper_get_writer(struct wrapper *wrapper);

/* Call these two on a decoder's thread, as it pushes the frame. */
bool wrapper_was_decoded_in_place(struct wrapper *wrapper);
void wrapper_note_decoded(struct wrapper *wrapper);

/* Do the cache maintenance for a device's write that no job announced. */
int note_device_write(struct neat_buffer *buffer);

/* A result of an alloc_function: no one will read this frame, so give it system memory. */
#define ALLOC_SYSTEM_MEMORY 1

typedef int alloc_function(void *context, gsize nbytes, struct neat_buffer **buffer);
/* An allocator whose buffers come from @alloc. @context must outlive its allocations. */
GstAllocator *allocator_new(alloc_function *alloc, void *context);
bool allocator_is_ours(GstAllocator *allocator);

#endif
