// SPDX-License-Identifier: Apache-2.0
/* neatsink: offers neat's pool upstream, and publishes each frame on a channel. */
#include <errno.h>
#include <gst/base/gstbasesink.h>

#include "elements.h"

#define DEFAULT_DEPTH 4
/* Beyond the queue: the frames that a subscriber works on, and the one that waits to be sent. */
#define FRAMES_IN_USE 4
/* Poll for returned frames: no event tells when a holder in another process releases one. */
#define COLLECT_EVERY_US 5000

typedef struct {
	GstBaseSink parent;
	struct endpoint endpoint;
	char *segment;
	guint depth, subscribers;

	struct neat_publisher *publisher; /* NULL after the end of the stream */
	GstAllocator *allocator;
	GstBufferPool *copy_pool;
	struct in_flight *in_flight;
	GstVideoInfo info;
	struct bridge_picture picture;
	uint64_t count;
	bool from_libcamera;
	GstBus *bus;
	int unlocked, failed; /* atomic */

	GThread *collector;
	GMutex lock; /* for the two flags */
	GCond changed;
	bool has_sent, stopping;
} GstNeatSink;
typedef GstBaseSinkClass GstNeatSinkClass;

G_DEFINE_TYPE(GstNeatSink, channel_sink, GST_TYPE_BASE_SINK)

/* A source whose buffers are all in flight pushes nothing, so render() alone can't return them. */
static void *collect(void *context)
{
	GstNeatSink *self = context;
	guint held = 0;

	g_mutex_lock(&self->lock);
	while (!self->stopping) {
		if (held)
			g_cond_wait_until(&self->changed, &self->lock,
					  g_get_monotonic_time() + COLLECT_EVERY_US);
		else if (!self->has_sent)
			g_cond_wait(&self->changed, &self->lock);
		self->has_sent = false;
		g_mutex_unlock(&self->lock);
		held = in_flight_collect(self->in_flight);
		g_mutex_lock(&self->lock);
	}
	g_mutex_unlock(&self->lock);
	return NULL;
}

static void tell_collector(GstNeatSink *self, bool *flag)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);

	*flag = true;
	g_cond_signal(&self->changed);
}

static bool open_channel(GstNeatSink *self)
{
	g_autofree char *channel = NULL, *group = NULL;

	if (!endpoint_get_names(GST_ELEMENT(self), &self->endpoint, &channel, &group))
		return false;
	if (!neat_publisher_open_group(channel, group, self->depth, &self->publisher)) {
		neat_publisher_set_complete(self->publisher, false);
		return true;
	}
	GST_ELEMENT_ERROR(self, RESOURCE, OPEN_WRITE, ("%s", neat_last_error()), (NULL));
	return false;
}

/* An element that fails posts an error and then sends EOS, so EOS alone proves nothing. */
static void on_message(GstBus *bus G_GNUC_UNUSED, GstMessage *message, void *self)
{
	if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_ERROR)
		g_atomic_int_set(&((GstNeatSink *)self)->failed, true);
}

static gboolean start(GstBaseSink *base)
{
	GstNeatSink *self = (GstNeatSink *)base;
	g_autofree char *segment = NULL;

	g_object_get(self, "segment", &segment, NULL);
	self->allocator = memory_new_allocator(GST_ELEMENT(self), segment);
	if (!self->allocator || !open_channel(self)) {
		gst_clear_object(&self->allocator);
		return FALSE;
	}
	self->in_flight = in_flight_new();
	self->picture = (struct bridge_picture){ 0 };
	self->count = 0;
	self->failed = self->stopping = false;
	self->bus = endpoint_watch_bus(GST_ELEMENT(self), on_message);
	self->collector = g_thread_new("neatsink", collect, self);
	return TRUE;
}

static void drop_copy_pool(GstNeatSink *self)
{
	if (self->copy_pool)
		gst_buffer_pool_set_active(self->copy_pool, FALSE);
	gst_clear_object(&self->copy_pool);
}

/* Called on the way from READY to NULL, when the source can no longer refill what it gets back. */
static gboolean stop(GstBaseSink *base)
{
	GstNeatSink *self = (GstNeatSink *)base;

	endpoint_unwatch_bus(GST_ELEMENT(self), &self->bus);
	tell_collector(self, &self->stopping);
	g_clear_pointer(&self->collector, g_thread_join);
	g_clear_pointer(&self->publisher, neat_publisher_close);
	drop_copy_pool(self);
	g_clear_pointer(&self->in_flight, in_flight_free);
	gst_clear_object(&self->allocator);
	return TRUE;
}

static int compare_with_libcamera(const void *value, const void *unused G_GNUC_UNUSED)
{
	GstElementFactory *factory = gst_element_get_factory(g_value_get_object(value));

	return !factory || strcmp(GST_OBJECT_NAME(factory), "libcamerasrc");
}

static bool has_libcamera(GstNeatSink *self)
{
	g_autoptr(GstObject) parent = gst_object_get_parent(GST_OBJECT(self));
	g_autoptr(GstIterator) elements = parent ? gst_bin_iterate_recurse(GST_BIN(parent)) : NULL;
	g_auto(GValue) found = G_VALUE_INIT;

	return elements && gst_iterator_find_custom(elements, compare_with_libcamera, &found, NULL);
}

static gboolean set_caps(GstBaseSink *base, GstCaps *caps)
{
	GstNeatSink *self = (GstNeatSink *)base;
	const char *field = picture_find_compression(caps);

	if (field) {
		GST_ELEMENT_ERROR(self, STREAM, FORMAT,
				  ("The frames are compressed or tiled (\"%s\" in the caps), and "
				   "neat reads only linear ones. Turn that off in the element",
				   field),
				  (NULL));
		return FALSE;
	}
	self->from_libcamera = has_libcamera(self);
	in_flight_retire_imports(self->in_flight);
	drop_copy_pool(self);
	return picture_from_caps(&self->picture, &self->info, caps);
}

static gboolean propose_allocation(GstBaseSink *base, GstQuery *query)
{
	GstNeatSink *self = (GstNeatSink *)base;

	return neat_gst_propose_allocation(query, self->allocator, self->depth + FRAMES_IN_USE);
}

static gboolean event(GstBaseSink *base, GstEvent *event)
{
	GstNeatSink *self = (GstNeatSink *)base;
	GstTagList *tags;

	if (GST_EVENT_TYPE(event) == GST_EVENT_TAG) {
		gst_event_parse_tag(event, &tags);
		picture_orient(&self->picture, tags);
	} else if (gst_event_has_name(event, INCOMPLETE_EVENT)) {
		g_atomic_int_set(&self->failed, true);
	} else if (GST_EVENT_TYPE(event) == GST_EVENT_EOS && self->publisher) {
		neat_publisher_set_complete(self->publisher, !g_atomic_int_and(&self->failed, 0));
		/* A stream ends when its publisher leaves. What was sent still arrives. */
		g_clear_pointer(&self->publisher, neat_publisher_close);
	}
	return GST_BASE_SINK_CLASS(channel_sink_parent_class)->event(base, event);
}

static bool make_copy_pool(GstNeatSink *self)
{
	g_autoptr(GstCaps) caps = gst_video_info_to_caps(&self->info);
	GstStructure *config;

	self->copy_pool = neat_gst_pool_new(self->allocator);
	config = gst_buffer_pool_get_config(self->copy_pool);
	gst_buffer_pool_config_set_params(config, caps, self->info.size, 0, 0);
	return gst_buffer_pool_set_config(self->copy_pool, config) &&
	       gst_buffer_pool_set_active(self->copy_pool, TRUE);
}

/* Copy a frame that lies in no neat buffer into one. Frees @from. */
static struct bridge_frame *copy(GstNeatSink *self, struct bridge_frame *from, GError **error)
{
	const struct bridge_picture *picture = &from->picture;
	struct bridge_frame *frame = NULL;
	g_autoptr(GstBuffer) buffer = NULL;
	struct neat_view view;
	GstMapInfo to;

	if ((self->copy_pool || make_copy_pool(self)) &&
	    gst_buffer_pool_acquire_buffer(self->copy_pool, &buffer, NULL) == GST_FLOW_OK &&
	    gst_buffer_map(buffer, &to, GST_MAP_WRITE)) {
		struct bridge_picture copied = *picture;
		struct neat_plane plane = { .size = sizeof(plane) };

		/* A crop meta may make the picture larger than the caps, and so than the pool. */
		copied.width = MIN(copied.width, self->picture.width);
		copied.height = MIN(copied.height, self->picture.height);
		picture_to_view(&copied, &view);
		for (guint i = 0; !neat_image_plane(&view.image, i, &plane); i++)
			for (gsize row = 0; row < plane.rows; row++)
				memcpy(to.data + self->info.offset[i] + row * self->info.stride[i],
				       (char *)(uintptr_t)picture->offsets[i] +
					       row * picture->strides[i],
				       (gsize)plane.columns * plane.channels * plane.sample_bytes);
		gst_buffer_unmap(buffer, &to);
		frame = frame_new(self->in_flight, buffer, &self->info, &copied, false, error);
		endpoint_count_copy(GST_ELEMENT(self), &self->endpoint,
				    "the source neither takes neat's pool, nor gives one DMA-BUF "
				    "for each frame");
	} else {
		g_set_error(error, FRAME_ERROR, 0, "%s", neat_last_error());
	}
	bridge_frame_free(from);
	return frame;
}

/* When the frame was captured, or is due, by CLOCK_MONOTONIC. -1, which means now, if unknown. */
static int64_t find_timestamp(GstNeatSink *self, GstBuffer *buffer)
{
	GstClockTime now = gst_element_get_current_running_time(GST_ELEMENT(self));
	GstClockTime due = GST_CLOCK_TIME_NONE;

	if (self->parent.segment.format == GST_FORMAT_TIME)
		due = gst_segment_to_running_time(&self->parent.segment, GST_FORMAT_TIME,
						  GST_BUFFER_PTS(buffer));
	if (!GST_CLOCK_TIME_IS_VALID(now) || !GST_CLOCK_TIME_IS_VALID(due))
		return -1;
	return MAX(g_get_monotonic_time() * 1000 + GST_CLOCK_DIFF(now, due), 0);
}

/* The JSON that goes with a frame. Its time is in seconds, as a sample's is. */
static char *describe(GstNeatSink *self, GstBuffer *buffer, bool copied)
{
	GstClockTime pts = GST_CLOCK_TIME_NONE;
	char seconds[G_ASCII_DTOSTR_BUF_SIZE] = "null";

	if (self->parent.segment.format == GST_FORMAT_TIME)
		pts = gst_segment_to_stream_time(&self->parent.segment, GST_FORMAT_TIME,
						 GST_BUFFER_PTS(buffer));
	if (GST_CLOCK_TIME_IS_VALID(pts))
		g_ascii_formatd(seconds, sizeof(seconds), "%.9f", pts / 1e9);
	return g_strdup_printf("{\"pts\":%s,\"sequence\":%" G_GUINT64_FORMAT ",\"copied\":%s}",
			       seconds, frame_get_sequence(buffer, self->count),
			       copied ? "true" : "false");
}

static GstFlowReturn publish(GstNeatSink *self, const struct neat_message *message)
{
	for (;;) {
		int err = neat_publisher_wait(self->publisher, self->count ? 0 : self->subscribers,
					      SLICE_NS);
		GstFlowReturn flow;

		if (err >= 0)
			err = neat_publisher_send(self->publisher, message, SLICE_NS);
		if (!err)
			return GST_FLOW_OK;
		if (err != -ETIMEDOUT && err != -EINTR && err != -EPROTO) {
			GST_ELEMENT_ERROR(self, RESOURCE, WRITE, ("%s", neat_last_error()), (NULL));
			return GST_FLOW_ERROR;
		}
		/* A pause waits here and then goes on with this frame. A flush drops it. */
		if (g_atomic_int_get(&self->unlocked) &&
		    (flow = gst_base_sink_wait_preroll(&self->parent)) != GST_FLOW_OK)
			return flow;
	}
}

static GstFlowReturn render(GstBaseSink *base, GstBuffer *buffer)
{
	GstNeatSink *self = (GstNeatSink *)base;
	struct neat_view view;
	struct neat_message message = { .size = sizeof(message), .view = &view };
	g_autoptr(GError) error = NULL;
	g_autofree char *meta = NULL;
	struct bridge_frame *frame;
	GstFlowReturn flow;
	bool copied;

	if (!self->picture.format)
		return GST_FLOW_NOT_NEGOTIATED;
	if (!self->publisher && !open_channel(self))
		return GST_FLOW_ERROR;
	frame = frame_new(self->in_flight, buffer, &self->info, &self->picture,
			  self->from_libcamera, &error);
	copied = frame && !frame->buffer;
	if (copied)
		frame = copy(self, frame, &error);
	if (!frame) {
		GST_ELEMENT_ERROR(self, STREAM, FORMAT, ("Can't take a frame: %s", error->message),
				  (NULL));
		return GST_FLOW_ERROR;
	}
	picture_to_view(&frame->picture, &view);
	message.buffer = frame->buffer;
	message.meta = meta = describe(self, buffer, copied);
	message.meta_bytes = strlen(meta);
	message.timestamp_ns = find_timestamp(self, buffer);
	flow = publish(self, &message);
	self->count += flow == GST_FLOW_OK;
	bridge_frame_free(frame);
	if (in_flight_collect(self->in_flight))
		tell_collector(self, &self->has_sent);
	return flow;
}

static gboolean unlock(GstBaseSink *base)
{
	g_atomic_int_set(&((GstNeatSink *)base)->unlocked, true);
	return TRUE;
}

static gboolean unlock_stop(GstBaseSink *base)
{
	g_atomic_int_set(&((GstNeatSink *)base)->unlocked, false);
	return TRUE;
}

static void finalize(GObject *object)
{
	GstNeatSink *self = (GstNeatSink *)object;

	endpoint_clear(&self->endpoint);
	g_free(self->segment);
	g_cond_clear(&self->changed);
	g_mutex_clear(&self->lock);
	G_OBJECT_CLASS(channel_sink_parent_class)->finalize(object);
}

static void channel_sink_class_init(GstNeatSinkClass *class)
{
	GstElementClass *element = GST_ELEMENT_CLASS(class);
	GObjectClass *object = G_OBJECT_CLASS(class);

	object->finalize = finalize;
	endpoint_class_init(object, offsetof(GstNeatSink, endpoint), "sink", GST_PAD_SINK);
	g_object_class_install_property(
		object, offsetof(GstNeatSink, segment),
		g_param_spec_string("segment", "Segment",
				    "The segment for the pool (NULL = private memory)", NULL,
				    PROPERTY_FLAGS));
	g_object_class_install_property(
		object, offsetof(GstNeatSink, depth),
		g_param_spec_uint("depth", "Depth", "How many frames may wait for each subscriber",
				  1, NEAT_DEPTH_MAX, DEFAULT_DEPTH, PROPERTY_FLAGS));
	g_object_class_install_property(
		object, offsetof(GstNeatSink, subscribers),
		g_param_spec_uint("subscribers", "Subscribers",
				  "How many subscribers the first frame waits for", 0,
				  NEAT_SUBSCRIBERS_MAX, 0, PROPERTY_FLAGS));
	gst_element_class_set_static_metadata(element, "neat channel sink", "Sink/Video",
					      "Publishes frames to other processes, without a copy",
					      "neat");
	class->start = start;
	class->stop = stop;
	class->set_caps = set_caps;
	class->propose_allocation = propose_allocation;
	class->event = event;
	class->render = render;
	class->unlock = unlock;
	class->unlock_stop = unlock_stop;
}

static void channel_sink_init(GstNeatSink *self)
{
	self->depth = DEFAULT_DEPTH;
	g_mutex_init(&self->lock);
	g_cond_init(&self->changed);
	/* The last sample would keep one of the source's buffers. */
	gst_base_sink_set_last_sample_enabled(&self->parent, FALSE);
}
