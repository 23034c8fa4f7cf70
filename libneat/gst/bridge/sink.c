// SPDX-License-Identifier: Apache-2.0
/* The end of the source's pipeline: it offers the pool, and queues the frames for a pull. */
#include <gst/base/gstbasesink.h>

#include "internal.h"

#define QUEUED_MAX 2
#define SD_HEIGHT_MAX 576
/* What a source with buffers of its own is asked to allocate for its readers. */
#define FRAMES_HELD 6

typedef struct {
	GstBaseSink parent;
	struct bridge *bridge;
	GstVideoInfo info;
	struct bridge_picture picture;
	uint64_t count;
	bool has_shared;
} NeatBridgeSink;
typedef GstBaseSinkClass NeatBridgeSinkClass;

G_DEFINE_TYPE(NeatBridgeSink, sink, GST_TYPE_BASE_SINK)

void sink_attach(GstElement *sink, struct bridge *bridge)
{
	((NeatBridgeSink *)sink)->bridge = bridge;
}

static GstCaps *get_caps(GstBaseSink *base, GstCaps *filter)
{
	struct bridge *bridge = ((NeatBridgeSink *)base)->bridge;

	if (!bridge)
		return NULL;
	if (!filter)
		return gst_caps_ref(bridge->caps);
	return gst_caps_intersect_full(bridge->caps, filter, GST_CAPS_INTERSECT_FIRST);
}

static gboolean set_caps(GstBaseSink *base, GstCaps *caps)
{
	NeatBridgeSink *self = (NeatBridgeSink *)base;
	const char *field = picture_find_compression(caps);
	struct bridge_status status;

	if (field) {
		bridge_fail(
			self->bridge, NULL,
			g_error_new(FRAME_ERROR, 0,
				    "its frames are compressed or tiled (\"%s\" in the caps), and "
				    "neat reads only linear ones. Turn that off in the element",
				    field),
			NULL);
		return FALSE;
	}
	in_flight_retire_imports(self->bridge->in_flight);
	if (!picture_from_caps(&self->picture, &self->info, caps))
		return FALSE;
	/* GStreamer's decoders put JPEG's siting on any small video whose stream states none. */
	bridge_get_status(self->bridge, &status);
	if (status.decoder && !strstr(status.decoder, "jpeg") &&
	    self->info.height <= SD_HEIGHT_MAX && self->picture.siting == NEAT_SITING_CENTER)
		self->picture.siting = -1;
	return TRUE;
}

static gboolean propose_allocation(GstBaseSink *base, GstQuery *query)
{
	struct bridge *bridge = ((NeatBridgeSink *)base)->bridge;
	struct bridge_picture offered = { 0 };
	GstVideoInfo info;
	GstCaps *caps;

	gst_query_parse_allocation(query, &caps, NULL);
	if (!picture_from_caps(&offered, &info, caps))
		return FALSE;
	/* Without it, an element that has to crop makes a copy. */
	gst_query_add_allocation_meta(query, GST_VIDEO_CROP_META_API_TYPE, NULL);
	if (!bridge->allocator) {
		gst_query_add_allocation_pool(query, NULL, info.size, FRAMES_HELD, 0);
		gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL);
		return TRUE;
	}
	g_mutex_lock(&bridge->lock);
	bridge->status.offered = offered;
	g_mutex_unlock(&bridge->lock);
	return neat_gst_propose_allocation(query, bridge->allocator, FRAMES_HELD);
}

static gboolean event(GstBaseSink *base, GstEvent *event)
{
	GstTagList *tags;

	if (GST_EVENT_TYPE(event) == GST_EVENT_TAG) {
		gst_event_parse_tag(event, &tags);
		picture_orient(&((NeatBridgeSink *)base)->picture, tags);
	}
	return GST_BASE_SINK_CLASS(sink_parent_class)->event(base, event);
}

static void stamp(NeatBridgeSink *self, struct bridge_frame *frame, GstBuffer *buffer)
{
	GstClockTime pts = GST_BUFFER_PTS(buffer);

	frame->sequence = frame_get_sequence(buffer, self->count++);
	if (self->parent.segment.format == GST_FORMAT_TIME)
		pts = gst_segment_to_stream_time(&self->parent.segment, GST_FORMAT_TIME, pts);
	frame->pts_ns = GST_CLOCK_TIME_IS_VALID(pts) ? (int64_t)pts : -1;
}

/* Returns the frame to drop: the oldest of a live source, @frame while flushing, or NULL. */
static struct bridge_frame *enqueue(struct bridge *bridge, struct bridge_frame *frame)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);

	while (bridge->frames.length >= QUEUED_MAX && !bridge->status.live && !bridge->flushing)
		g_cond_wait(&bridge->changed, &bridge->lock);
	if (bridge->flushing)
		return frame;
	g_queue_push_tail(&bridge->frames, frame);
	g_cond_broadcast(&bridge->changed);
	return bridge->frames.length > QUEUED_MAX ? g_queue_pop_head(&bridge->frames) : NULL;
}

static GstFlowReturn render(GstBaseSink *base, GstBuffer *buffer)
{
	NeatBridgeSink *self = (NeatBridgeSink *)base;
	struct bridge *bridge = self->bridge;
	struct bridge_frame *frame, *dropped;
	GError *error = NULL;
	bool flushing;

	if (!self->picture.format)
		return GST_FLOW_NOT_NEGOTIATED;
	/* One shared frame marks all later ones, since each change would need a new plan. */
	if (!gst_buffer_is_writable(buffer) || !gst_buffer_is_all_memory_writable(buffer))
		self->has_shared = true;
	frame = frame_new(bridge->in_flight, buffer, &self->info, &self->picture,
			  bridge->has_libcamera, &error);
	if (!frame) {
		bridge_fail(bridge, NULL, error, NULL);
		return GST_FLOW_ERROR;
	}
	frame->is_shared = self->has_shared;
	stamp(self, frame, buffer);
	dropped = enqueue(bridge, frame);
	flushing = dropped == frame;
	bridge_frame_free(dropped);
	in_flight_collect(bridge->in_flight);
	return flushing ? GST_FLOW_FLUSHING : GST_FLOW_OK;
}

static gboolean set_flushing(GstBaseSink *base, bool flushing)
{
	struct bridge *bridge = ((NeatBridgeSink *)base)->bridge;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);

	bridge->flushing = flushing;
	g_cond_broadcast(&bridge->changed);
	return TRUE;
}

static gboolean unlock(GstBaseSink *base)
{
	return set_flushing(base, true);
}

static gboolean unlock_stop(GstBaseSink *base)
{
	return set_flushing(base, false);
}

static void sink_class_init(NeatBridgeSinkClass *class)
{
	GstElementClass *element = GST_ELEMENT_CLASS(class);
	g_autoptr(GstCaps) caps = picture_caps();

	gst_element_class_set_static_metadata(element, "neat bridge", "Sink/Video",
					      "Hands frames to a neat pipeline", "neat");
	gst_element_class_add_pad_template(
		element, gst_pad_template_new("sink", GST_PAD_SINK, GST_PAD_ALWAYS, caps));
	class->get_caps = get_caps;
	class->set_caps = set_caps;
	class->propose_allocation = propose_allocation;
	class->event = event;
	class->render = render;
	class->unlock = unlock;
	class->unlock_stop = unlock_stop;
}

static void sink_init(NeatBridgeSink *self)
{
	/* Pass each frame on at once, and keep no reference to it as the last sample. */
	gst_base_sink_set_sync(&self->parent, FALSE);
	gst_base_sink_set_async_enabled(&self->parent, FALSE);
	gst_base_sink_set_last_sample_enabled(&self->parent, FALSE);
}
