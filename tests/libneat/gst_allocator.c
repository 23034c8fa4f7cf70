// SPDX-License-Identifier: Apache-2.0
/* The allocator obeys GstAllocationParams, even with a buffer that has held a frame before. */
#include <string.h>

#include "wrapper.h"

static int reuse(void *pool, gsize nbytes, struct neat_buffer **buffer)
{
	void *bytes;

	g_assert_cmpuint(nbytes, ==, 6);
	g_assert_false(neat_pool_acquire(pool, 0, buffer) ||
		       neat_buffer_get_vaddr(*buffer, &bytes));
	memset(bytes, 'x', nbytes);
	return 0;
}

static void check(GstAllocator *allocator, GstMemoryFlags flags, const char *expected)
{
	GstAllocationParams params = { .flags = flags, .prefix = 1, .padding = 2 };
	GstMemory *memory = gst_allocator_alloc(allocator, 3, &params);
	GstMapInfo map;

	g_assert_true(gst_memory_map(memory, &map, GST_MAP_READ));
	g_assert_cmpuint(map.size, ==, 3);
	g_assert_cmpmem(map.data - 1, 6, expected, 6);
	g_assert_cmpuint(GST_MEMORY_IS_ZERO_PREFIXED(memory), ==, !expected[0]);
	g_assert_cmpuint(GST_MEMORY_IS_ZERO_PADDED(memory), ==, !expected[5]);
	gst_memory_unmap(memory, &map);
	gst_memory_unref(memory);
}

int main(void)
{
	struct neat_segment_config config = { sizeof(config), .name = "gst", .nbytes = 1 };
	struct neat_segment *segment;
	struct neat_pool *pool;
	GstAllocator *allocator;

	gst_init(NULL, NULL);
	g_assert_false(neat_segment_create(&config, &segment));
	g_assert_false(neat_pool_create(segment, 1, 6, &pool));
	allocator = allocator_new(reuse, pool);
	check(allocator, 0, "xxxxxx");
	check(allocator, GST_MEMORY_FLAG_ZERO_PREFIXED, "\0xxxxx");
	check(allocator, GST_MEMORY_FLAG_ZERO_PADDED, "xxxx\0\0");
	/* The sum of these wraps to 6. */
	g_assert_null(gst_allocator_alloc(allocator, -1, &(GstAllocationParams){ .padding = 7 }));
	return 0;
}
