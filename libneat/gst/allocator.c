// SPDX-License-Identifier: Apache-2.0
/* A GstAllocator whose every memory is a neat buffer. */
#include <string.h>
#include <unistd.h>

#include "wrapper.h"

typedef struct {
	GstAllocator parent;
	alloc_function *alloc;
	void *context;
} NeatAllocator;
typedef GstAllocatorClass NeatAllocatorClass;

G_DEFINE_TYPE(NeatAllocator, allocator, GST_TYPE_ALLOCATOR)

/* A buffer from a pool has an old frame in it. Returns false if the CPU may not write to it. */
static bool zero(struct neat_buffer *buffer, gsize offset, gsize length)
{
	struct neat_mapping *mapping;

	if (!length)
		return true;
	if (neat_buffer_map(buffer, NEAT_WRITE, offset, length, 0, ACCESS_TIMEOUT_NS, &mapping))
		return false;
	memset(neat_mapping_get_data(mapping), 0, length);
	return !neat_mapping_close(mapping);
}

static GstMemory *allocate(GstAllocator *base, gsize size, GstAllocationParams *params)
{
	NeatAllocator *self = (NeatAllocator *)base;
	struct neat_buffer *buffer;
	GstMemory *memory;
	gsize end, nbytes;
	int err;

	if (params->align >= (gsize)getpagesize()) {
		GST_ERROR_OBJECT(self, "buffers are aligned to a page, and no further");
		return NULL;
	}
	if (!g_size_checked_add(&end, params->prefix, size) ||
	    !g_size_checked_add(&nbytes, end, params->padding))
		return NULL;
	err = self->alloc(self->context, nbytes, &buffer);
	if (err == ALLOC_SYSTEM_MEMORY)
		return gst_allocator_alloc(NULL, size, params);
	if (err || !(memory = wrapper_new_memory(buffer))) {
		GST_WARNING_OBJECT(self, "%s", neat_last_error());
		return NULL;
	}
	memory->align = params->align;
	gst_memory_resize(memory, params->prefix, size);
	if (params->flags & GST_MEMORY_FLAG_ZERO_PREFIXED && zero(buffer, 0, params->prefix))
		GST_MINI_OBJECT_FLAG_SET(memory, GST_MEMORY_FLAG_ZERO_PREFIXED);
	if (params->flags & GST_MEMORY_FLAG_ZERO_PADDED && zero(buffer, end, params->padding))
		GST_MINI_OBJECT_FLAG_SET(memory, GST_MEMORY_FLAG_ZERO_PADDED);
	return memory;
}

static void allocator_class_init(NeatAllocatorClass *class)
{
	class->alloc = allocate;
}

static void allocator_init(NeatAllocator *self)
{
	self->parent.mem_type = "NeatMemory";
}

GstAllocator *allocator_new(alloc_function *alloc, void *context)
{
	NeatAllocator *self = g_object_new(allocator_get_type(), NULL);

	self->alloc = alloc;
	self->context = context;
	return gst_object_ref_sink(self);
}

bool allocator_is_ours(GstAllocator *allocator)
{
	return G_TYPE_CHECK_INSTANCE_TYPE(allocator, allocator_get_type());
}

static int alloc_from_segment(void *segment, gsize nbytes, struct neat_buffer **buffer)
{
	return neat_buffer_alloc(segment, nbytes, buffer);
}

GstAllocator *neat_gst_allocator_new(struct neat_segment *segment)
{
	g_return_val_if_fail(segment, NULL);
	return allocator_new(alloc_from_segment, segment);
}
