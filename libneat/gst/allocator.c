// SPDX-License-Identifier: Apache-2.0
/* A GstAllocator whose every memory is a neat buffer. */
#include <unistd.h>

#include "lease.h"

typedef struct {
	GstAllocator parent;
	carve_function *carve;
	void *context;
} NeatAllocator;
typedef GstAllocatorClass NeatAllocatorClass;

G_DEFINE_TYPE(NeatAllocator, allocator, GST_TYPE_ALLOCATOR)

static GstMemory *allocate(GstAllocator *base, gsize size, GstAllocationParams *params)
{
	NeatAllocator *self = (NeatAllocator *)base;
	struct neat_buffer *buffer;
	GstMemory *memory;

	if (params->align >= (gsize)getpagesize()) {
		GST_ERROR_OBJECT(self, "buffers are aligned to a page, and no further");
		return NULL;
	}
	if (self->carve(self->context, params->prefix + size + params->padding, &buffer) ||
	    !(memory = lease_wrap(buffer))) {
		GST_WARNING_OBJECT(self, "%s", neat_last_error());
		return NULL;
	}
	memory->align = params->align;
	gst_memory_resize(memory, params->prefix, size);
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

GstAllocator *allocator_new(carve_function *carve, void *context)
{
	NeatAllocator *self = g_object_new(allocator_get_type(), NULL);

	self->carve = carve;
	self->context = context;
	return gst_object_ref_sink(self);
}

bool allocator_is_ours(GstAllocator *allocator)
{
	return G_TYPE_CHECK_INSTANCE_TYPE(allocator, allocator_get_type());
}

static int carve_from(void *segment, gsize nbytes, struct neat_buffer **buffer)
{
	return neat_buffer_alloc(segment, nbytes, buffer);
}

GstAllocator *neat_gst_allocator_new(struct neat_segment *segment)
{
	g_return_val_if_fail(segment, NULL);
	return allocator_new(carve_from, segment);
}
