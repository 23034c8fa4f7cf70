// SPDX-License-Identifier: Apache-2.0
/* neatsrc: a live source that pushes a channel's frames where they lie. */
#include <errno.h>
#include <gst/allocators/allocators.h>
#include <gst/base/gstpushsrc.h>

#include "elements.h"

#define DEFAULT_LATENCY_MS 30
/* How long an error waits for the pipeline to finish. With another source, it may never. */
#define FINISH_US (5 * G_USEC_PER_SEC)

#define FIRST_DURATION_NS ((int64_t)GST_SECOND / 30)

typedef struct {
	GstPushSrc parent;
	struct endpoint endpoint;
	bool latest;
	double reconnect;
	guint latency_ms;

	struct neat_subscriber *subscriber;
	void *meta;
	struct outgoing outgoing;
	int64_t left_us; /* when a publisher left, if no frame has come since; or 0 */
	char loss[256];	 /* why its stream is not whole, or "" */
	bool has_pushed;
	uint64_t sequence; /* of the latest frame, as are the next two */
	int64_t timestamp_ns, pts_ns;
	GstBus *bus;
	int unlocked, sees_messages; /* atomic */
	char *error;		     /* atomic: the text of one that is yet to be posted */
} GstNeatSrc;
typedef GstPushSrcClass GstNeatSrcClass;

G_DEFINE_TYPE(GstNeatSrc, channel_src, GST_TYPE_PUSH_SRC)

static void post_error(GstNeatSrc *self)
{
	g_autofree char *error = __atomic_exchange_n(&self->error, NULL, __ATOMIC_SEQ_CST);

	if (error)
		GST_ELEMENT_ERROR(self, RESOURCE, READ, ("%s", error), (NULL));
}

static void on_message(GstBus *bus G_GNUC_UNUSED, GstMessage *message, void *self)
{
	g_atomic_int_set(&((GstNeatSrc *)self)->sees_messages, true);
	if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_EOS)
		post_error(self);
}

static gboolean start(GstBaseSrc *base)
{
	GstNeatSrc *self = (GstNeatSrc *)base;
	g_autofree char *channel = NULL, *group = NULL;

	if (!endpoint_get_names(GST_ELEMENT(self), &self->endpoint, &channel, &group))
		return FALSE;
	if (neat_subscriber_open_group(channel, group,
				       NEAT_SUBSCRIBER_ENDS |
					       (self->latest ? NEAT_SUBSCRIBER_LATEST : 0),
				       &self->subscriber)) {
		GST_ELEMENT_ERROR(self, RESOURCE, OPEN_READ, ("%s", neat_last_error()), (NULL));
		return FALSE;
	}
	self->outgoing = (struct outgoing){ 0 };
	self->left_us = 0;
	self->sees_messages = self->has_pushed = false;
	self->bus = endpoint_watch_bus(GST_ELEMENT(self), on_message);
	return TRUE;
}

static gboolean stop(GstBaseSrc *base)
{
	endpoint_unwatch_bus(GST_ELEMENT(base), &((GstNeatSrc *)base)->bus);
	g_clear_pointer(&((GstNeatSrc *)base)->subscriber, neat_subscriber_close);
	return TRUE;
}

/* The caps come from a frame. Forget the format, so that create() negotiates for the next one. */
static gboolean negotiate(GstBaseSrc *base)
{
	((GstNeatSrc *)base)->outgoing.image.format = 0;
	return TRUE;
}

/* The base class would allocate the buffers of any pool that is left in the query. */
static gboolean decide_allocation(GstBaseSrc *base G_GNUC_UNUSED, GstQuery *query)
{
	while (gst_query_get_n_allocation_pools(query))
		gst_query_remove_nth_allocation_pool(query, 0);
	return TRUE;
}

static gboolean query(GstBaseSrc *base, GstQuery *query)
{
	if (GST_QUERY_TYPE(query) != GST_QUERY_LATENCY)
		return GST_BASE_SRC_CLASS(channel_src_parent_class)->query(base, query);
	gst_query_set_latency(query, TRUE, ((GstNeatSrc *)base)->latency_ms * GST_MSECOND,
			      GST_CLOCK_TIME_NONE);
	return TRUE;
}

/*
 * An application stops at an error, before a muxer has finished its file. So send EOS first, and
 * leave the error to on_message(), which posts it just ahead of the pipeline's EOS message.
 */
static GstFlowReturn end_with_error(GstNeatSrc *self, const char *why)
{
	int64_t deadline_us = g_get_monotonic_time() + FINISH_US;
	GstPad *pad = GST_BASE_SRC_PAD(self);

	g_atomic_pointer_set(&self->error, g_strdup(why));
	if (self->has_pushed && g_atomic_int_get(&self->sees_messages)) {
		gst_pad_push_event(pad,
				   gst_event_new_custom(GST_EVENT_CUSTOM_DOWNSTREAM,
							gst_structure_new_empty(INCOMPLETE_EVENT)));
		gst_pad_push_event(pad, gst_event_new_eos());
		while (g_atomic_pointer_get(&self->error) && !g_atomic_int_get(&self->unlocked) &&
		       g_get_monotonic_time() < deadline_us)
			g_usleep(SLICE_NS / 1000);
	}
	post_error(self);
	return GST_FLOW_EOS;
}

static GstFlowReturn receive(GstNeatSrc *self, struct neat_message *message)
{
	while (!g_atomic_int_get(&self->unlocked)) {
		/* Asked first, since a publisher may send its last frames and then leave. */
		bool connected = neat_subscriber_is_connected(self->subscriber);
		int err;

		message->meta_bytes = NEAT_META_MAX;
		err = neat_subscriber_recv(self->subscriber, SLICE_NS, message);
		if (!err) {
			self->left_us = 0;
			return GST_FLOW_OK;
		}
		if (err == -ENODATA || err == -ECONNRESET) {
			self->left_us = g_get_monotonic_time();
			g_strlcpy(self->loss, err == -ENODATA ? "" : neat_last_error(),
				  sizeof(self->loss));
		} else if (err != -ETIMEDOUT && err != -EINTR) {
			return end_with_error(self, neat_last_error());
		}
		if (self->left_us &&
		    (!self->reconnect ||
		     (err == -ETIMEDOUT && !connected && self->reconnect > 0 &&
		      g_get_monotonic_time() - self->left_us >= self->reconnect * G_USEC_PER_SEC)))
			return *self->loss ? end_with_error(self, self->loss) : GST_FLOW_EOS;
	}
	return GST_FLOW_FLUSHING;
}

/*
 * Keep the spacing of the publisher's timestamps, whatever clock they are from. If a frame comes
 * later than the latency allows, delay its time and all later ones, or a sink would drop them all.
 */
static void stamp(GstNeatSrc *self, GstBuffer *frame, const struct neat_message *message)
{
	GstClockTime running = gst_element_get_current_running_time(GST_ELEMENT(self));
	int64_t now = GST_CLOCK_TIME_IS_VALID(running) ? running : 0;
	int64_t step = message->timestamp_ns - self->timestamp_ns;
	const GstVideoInfo *info = &self->outgoing.info;
	int64_t pts = now;

	if (self->has_pushed && message->sequence > self->sequence && step > 0 &&
	    step < 3600 * (int64_t)GST_SECOND)
		pts = MAX(self->pts_ns + step, now - self->latency_ms * (int64_t)GST_MSECOND);
	else if (self->has_pushed)
		pts = MAX(self->pts_ns + (int64_t)GST_MSECOND, now);
	/*
	 * A publisher that never waits may run faster than its timestamps. While a sink waited for
	 * one frame it would get further ahead, so each wait would be longer than the last.
	 */
	if (self->latest)
		pts = MIN(pts, now + self->latency_ms * (int64_t)GST_MSECOND);
	if (!self->has_pushed || message->sequence != self->sequence + 1)
		GST_BUFFER_FLAG_SET(frame, GST_BUFFER_FLAG_DISCONT);
	/* MP4 players skip a last frame that has no duration. The next frame's time is not known.
	 */
	if (info->fps_n)
		GST_BUFFER_DURATION(frame) =
			gst_util_uint64_scale(GST_SECOND, info->fps_d, info->fps_n);
	else
		GST_BUFFER_DURATION(frame) = self->has_pushed && pts > self->pts_ns
						     ? pts - self->pts_ns
						     : FIRST_DURATION_NS;
	GST_BUFFER_PTS(frame) = self->pts_ns = pts;
	GST_BUFFER_OFFSET(frame) = self->sequence = message->sequence;
	GST_BUFFER_OFFSET_END(frame) = message->sequence + 1;
	self->timestamp_ns = message->timestamp_ns;
	self->has_pushed = true;
}

static GstFlowReturn create(GstPushSrc *base, GstBuffer **frame)
{
	GstNeatSrc *self = (GstNeatSrc *)base;
	struct neat_view view = { .size = sizeof(view) };
	struct neat_message message = { .size = sizeof(message),
					.view = &view,
					.meta = self->meta };
	GstFlowReturn flow = receive(self, &message);
	g_autoptr(GstMemory) memory = NULL;
	g_autoptr(GError) error = NULL;
	GstPad *pad = GST_BASE_SRC_PAD(self);

	if (flow != GST_FLOW_OK)
		return flow;
	if (!view.size || !view.image.format)
		g_set_error(&error, FRAME_ERROR, 0,
			    "it is a tensor or a buffer, and not a picture");
	else if (!(memory = wrapper_new_reader(message.buffer)))
		g_set_error(&error, FRAME_ERROR, 0, "%s", neat_last_error());
	neat_buffer_release(message.buffer);
	if (memory && memcmp(&view.image, &self->outgoing.image, sizeof(view.image))) {
		if (outgoing_negotiate(&self->outgoing, pad, &view.image,
				       gst_is_dmabuf_memory(memory), 0, &error))
			gst_element_send_event(GST_ELEMENT(self),
					       gst_event_new_tag(image_to_tags(&view.image)));
		else if (GST_PAD_IS_FLUSHING(pad) || g_atomic_int_get(&self->unlocked))
			return GST_FLOW_FLUSHING;
	}
	if (error ||
	    !(*frame = outgoing_frame(&self->outgoing, g_steal_pointer(&memory), &error))) {
		GST_ELEMENT_ERROR(self, STREAM, FORMAT, ("Can't push a frame: %s", error->message),
				  (NULL));
		return GST_FLOW_ERROR;
	}
	if (self->outgoing.repacks)
		endpoint_count_copy(GST_ELEMENT(self), &self->endpoint,
				    "downstream takes no GstVideoMeta, and their rows or planes do "
				    "not lie as GStreamer's do");
	stamp(self, *frame, &message);
	return GST_FLOW_OK;
}

static gboolean unlock(GstBaseSrc *base)
{
	g_atomic_int_set(&((GstNeatSrc *)base)->unlocked, true);
	return TRUE;
}

static gboolean unlock_stop(GstBaseSrc *base)
{
	g_atomic_int_set(&((GstNeatSrc *)base)->unlocked, false);
	return TRUE;
}

static void finalize(GObject *object)
{
	endpoint_clear(&((GstNeatSrc *)object)->endpoint);
	g_free(((GstNeatSrc *)object)->meta);
	G_OBJECT_CLASS(channel_src_parent_class)->finalize(object);
}

static void channel_src_class_init(GstNeatSrcClass *class)
{
	GstElementClass *element = GST_ELEMENT_CLASS(class);
	GstBaseSrcClass *source = GST_BASE_SRC_CLASS(class);
	GObjectClass *object = G_OBJECT_CLASS(class);

	object->finalize = finalize;
	endpoint_class_init(object, offsetof(GstNeatSrc, endpoint), "src", GST_PAD_SRC);
	g_object_class_install_property(
		object, offsetof(GstNeatSrc, latest),
		g_param_spec_boolean("latest", "Latest",
				     "Skip to the latest frame, and never make the publisher wait",
				     FALSE, PROPERTY_FLAGS));
	g_object_class_install_property(
		object, offsetof(GstNeatSrc, reconnect),
		g_param_spec_double("reconnect", "Reconnect",
				    "Seconds to wait for another publisher once one has left or "
				    "died, before the stream ends (-1 = for ever)",
				    -1, G_MAXINT, 0, PROPERTY_FLAGS));
	g_object_class_install_property(
		object, offsetof(GstNeatSrc, latency_ms),
		g_param_spec_uint("latency", "Latency",
				  "Milliseconds by which a frame may be late and keep its time", 0,
				  G_MAXINT, DEFAULT_LATENCY_MS, PROPERTY_FLAGS));
	gst_element_class_set_static_metadata(element, "neat channel source", "Source/Video",
					      "Takes frames from another process, without a copy",
					      "neat");
	source->start = start;
	source->stop = stop;
	source->negotiate = negotiate;
	source->decide_allocation = decide_allocation;
	source->query = query;
	source->unlock = unlock;
	source->unlock_stop = unlock_stop;
	class->create = create;
}

static void channel_src_init(GstNeatSrc *self)
{
	self->latency_ms = DEFAULT_LATENCY_MS;
	self->meta = g_malloc(NEAT_META_MAX);
	gst_base_src_set_live(GST_BASE_SRC(self), TRUE);
	gst_base_src_set_format(GST_BASE_SRC(self), GST_FORMAT_TIME);
}
