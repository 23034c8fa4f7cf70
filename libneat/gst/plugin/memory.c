// SPDX-License-Identifier: Apache-2.0
/* The memory behind neatsink's pool: a segment that the user names, or private ones. */
#include <errno.h>
#include <unistd.h>

#include "elements.h"

#define BUFFERS_PER_SEGMENT 8

/* It belongs to the allocator, which an upstream element may keep after the sink is gone. */
struct memory {
	GMutex lock;
	GWeakRef element;
	struct neat_segment *segment;
	bool is_private;
};

/* The buffers of the segment that this replaces stay valid. */
static int add_segment(struct memory *memory, gsize nbytes)
{
	g_autofree char *name = g_strdup_printf("neatsink.%d.%08x", getpid(), g_random_int());
	struct neat_segment_config config = {
		.size = sizeof(config),
		.cpu = NEAT_CPU_DIRECT,
		.nbytes = GST_ROUND_UP_N((uint64_t)nbytes, (uint64_t)getpagesize()) *
			  BUFFERS_PER_SEGMENT,
		.name = name,
	};

	g_clear_pointer(&memory->segment, neat_segment_close);
	return neat_segment_create(&config, &memory->segment);
}

static int alloc(void *context, gsize nbytes, struct neat_buffer **buffer)
{
	struct memory *memory = context;
	g_autoptr(GstElement) element = g_weak_ref_get(&memory->element);
	int err;

	g_mutex_lock(&memory->lock);
	err = memory->segment ? neat_buffer_alloc(memory->segment, nbytes, buffer) : -ENOSPC;
	if (err == -ENOSPC && memory->is_private)
		err = add_segment(memory, nbytes)
			      ?: neat_buffer_alloc(memory->segment, nbytes, buffer);
	g_mutex_unlock(&memory->lock);
	/* Upstream would only say that it could not allocate. */
	if (err && element)
		GST_ELEMENT_ERROR(element, RESOURCE, NO_SPACE_LEFT, ("%s", neat_last_error()),
				  (NULL));
	return err;
}

static void memory_free(void *data)
{
	struct memory *memory = data;

	neat_segment_close(memory->segment);
	g_weak_ref_clear(&memory->element);
	g_mutex_clear(&memory->lock);
	g_free(memory);
}

GstAllocator *memory_new_allocator(GstElement *element, const char *name)
{
	struct neat_segment *segment = NULL;
	GstAllocator *allocator;
	struct memory *memory;

	if (name && neat_segment_open(name, &segment)) {
		GST_ELEMENT_ERROR(element, RESOURCE, OPEN_WRITE, ("%s", neat_last_error()), (NULL));
		return NULL;
	}
	memory = g_new0(struct memory, 1);
	g_mutex_init(&memory->lock);
	g_weak_ref_init(&memory->element, element);
	memory->segment = segment;
	memory->is_private = !name;
	allocator = allocator_new(alloc, memory);
	g_object_set_data_full(G_OBJECT(allocator), "neat-memory", memory, memory_free);
	return allocator;
}
