// SPDX-License-Identifier: Apache-2.0
/* A GstVideoBufferPool that always uses neat's allocator, and begins a write on each frame. */
#include <gst/video/video.h>

#include "wrapper.h"

typedef struct {
	GstVideoBufferPool parent;
	GstAllocator *allocator;
} NeatPool;
typedef GstVideoBufferPoolClass NeatPoolClass;

G_DEFINE_TYPE(NeatPool, pool, GST_TYPE_VIDEO_BUFFER_POOL)

static gboolean set_config(GstBufferPool *base, GstStructure *config)
{
	GstAllocationParams params;

	/* Elements set another allocator here, or none, and still expect the pool's own memory. */
	if (!gst_buffer_pool_config_get_allocator(config, NULL, &params))
		gst_allocation_params_init(&params);
	gst_buffer_pool_config_set_allocator(config, ((NeatPool *)base)->allocator, &params);
	return GST_BUFFER_POOL_CLASS(pool_parent_class)->set_config(base, config);
}

static GstFlowReturn acquire_buffer(GstBufferPool *base, GstBuffer **frame,
				    GstBufferPoolAcquireParams *params)
{
	GstBufferPoolClass *parent = GST_BUFFER_POOL_CLASS(pool_parent_class);
	GstFlowReturn flow = parent->acquire_buffer(base, frame, params);
	struct wrapper *wrapper;

	if (flow != GST_FLOW_OK)
		return flow;
	wrapper = wrapper_find(gst_buffer_peek_memory(*frame, 0));
	if (!wrapper || !wrapper_begin_write(wrapper))
		return flow;
	GST_ERROR_OBJECT(base, "%s", neat_last_error());
	parent->release_buffer(base, g_steal_pointer(frame));
	return GST_FLOW_ERROR;
}

static void finalize(GObject *object)
{
	gst_object_unref(((NeatPool *)object)->allocator);
	G_OBJECT_CLASS(pool_parent_class)->finalize(object);
}

static void pool_class_init(NeatPoolClass *class)
{
	G_OBJECT_CLASS(class)->finalize = finalize;
	GST_BUFFER_POOL_CLASS(class)->set_config = set_config;
	GST_BUFFER_POOL_CLASS(class)->acquire_buffer = acquire_buffer;
}

static void pool_init(NeatPool *self G_GNUC_UNUSED)
{
}

GstBufferPool *neat_gst_pool_new(GstAllocator *allocator)
{
	NeatPool *self;

	g_return_val_if_fail(allocator_is_ours(allocator), NULL);
	self = g_object_new(pool_get_type(), NULL);
	self->allocator = gst_object_ref(allocator);
	return gst_object_ref_sink(self);
}

gboolean neat_gst_propose_allocation(GstQuery *query, GstAllocator *allocator, guint held)
{
	GstStructure *config;
	GstBufferPool *pool;
	GstVideoInfo info;
	GstCaps *caps;

	gst_query_parse_allocation(query, &caps, NULL);
	if (!caps || !gst_video_info_from_caps(&info, caps) || !info.size ||
	    !(pool = neat_gst_pool_new(allocator)))
		return FALSE;
	config = gst_buffer_pool_get_config(pool);
	gst_buffer_pool_config_set_params(config, caps, info.size, held, 0);
	gst_buffer_pool_config_add_option(config, GST_BUFFER_POOL_OPTION_VIDEO_META);
	gst_buffer_pool_set_config(pool, config);
	gst_query_add_allocation_pool(query, pool, info.size, held, 0);
	gst_query_add_allocation_param(query, allocator, NULL);
	/* Without it, a source whose rows are padded copies each frame to remove the padding. */
	gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL);
	gst_object_unref(pool);
	return TRUE;
}
