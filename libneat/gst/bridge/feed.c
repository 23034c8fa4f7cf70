// SPDX-License-Identifier: Apache-2.0
/* Feeds neat's frames to a pipeline that has no source, through a queue in front of it. */
#include <gst/allocators/allocators.h>
#include <gst/base/gstbasesink.h>

#include "internal.h"

#define QUEUE_NAME "neatfeed"
/* bridge_feed_wait() is the limit, since a push into a full queue could not be interrupted. */
#define QUEUE "queue name=" QUEUE_NAME " max-size-buffers=0 max-size-bytes=0 max-size-time=0"

/* enum GstV4l2IOMode, which is in no public header. */
enum {
	IO_MODE_AUTO = 0,
	IO_MODE_DMABUF_IMPORT = 5,
};

struct feed {
	GstPad *pad;	    /* linked to the queue */
	GstElement *reader; /* the first element that does more than pass frames on */
	bool sets_io_mode;  /* the bridge has chosen the reader's, and not the user */
	struct outgoing outgoing;
	enum bridge_copy copy;
	GstMemory *next;
	bool started;
	guint queued; /* under the bridge's lock */
};

static const char *factory_of(GstElement *element)
{
	GstElementFactory *factory = gst_element_get_factory(element);

	return factory ? GST_OBJECT_NAME(factory) : "";
}

static bool has_class(GstElement *element, const char *word)
{
	return strstr(gst_element_get_metadata(element, GST_ELEMENT_METADATA_KLASS) ?: "", word);
}

/* The pipeline keeps the element alive. Behind a tee, this is the first branch's. */
static GstElement *find_reader(GstElement *element)
{
	static const char *const passive[] = { "queue", "capsfilter", "identity", "tee", NULL };

	while (g_strv_contains(passive, factory_of(element)) && element->srcpads &&
	       GST_PAD_PEER(element->srcpads->data))
		element = GST_PAD_PARENT(GST_PAD_PEER(element->srcpads->data));
	return element;
}

static GstPadProbeReturn on_taken(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *info G_GNUC_UNUSED,
				  void *context)
{
	struct bridge *bridge = context;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);

	bridge->feed->queued--;
	g_cond_broadcast(&bridge->changed);
	return GST_PAD_PROBE_OK;
}

struct bridge *bridge_create_feed(const char *description)
{
	g_autofree char *whole = g_strconcat(QUEUE " ! ", description, NULL);
	struct bridge *bridge = bridge_new(whole);
	g_autoptr(GstElement) queue = NULL;
	struct feed *feed;

	if (!bridge->pipeline)
		return bridge;
	/* With no sink, nothing would ever report the end of the stream. */
	if (!GST_OBJECT_FLAG_IS_SET(bridge->pipeline, GST_ELEMENT_FLAG_SINK)) {
		bridge_fail(bridge, NULL,
			    g_error_new(GST_PARSE_ERROR, GST_PARSE_ERROR_SYNTAX,
					"it does not end in a sink, such as filesink or kmssink"),
			    NULL);
		return bridge;
	}
	queue = gst_bin_get_by_name(GST_BIN(bridge->pipeline), QUEUE_NAME);
	bridge->feed = feed = g_new0(struct feed, 1);
	feed->reader = find_reader(queue);
	feed->pad = gst_object_ref_sink(gst_pad_new("src", GST_PAD_SRC));
	gst_pad_use_fixed_caps(feed->pad);
	gst_pad_link_full(feed->pad, queue->sinkpads->data, GST_PAD_LINK_CHECK_NOTHING);
	gst_pad_set_active(feed->pad, TRUE);
	gst_pad_add_probe(queue->srcpads->data, GST_PAD_PROBE_TYPE_BUFFER, on_taken, bridge, NULL);
	return bridge;
}

/* The stages make frames late by varying amounts. A sink must show those, and not drop them. */
void feed_set_up_element(GstElement *element)
{
	if (!GST_IS_BASE_SINK(element))
		return;
	gst_base_sink_set_max_lateness(GST_BASE_SINK(element), -1);
	gst_base_sink_set_qos_enabled(GST_BASE_SINK(element), FALSE);
	gst_base_sink_set_last_sample_enabled(GST_BASE_SINK(element), FALSE);
}

bool bridge_feed_wants_dmabuf(struct bridge *bridge)
{
	/* These take DMA-BUFs, though their class does not say that they are hardware. */
	static const char *const prefixes[] = { "v4l2", "kms", "mpp", "imx", "vpu" };
	GstElement *reader = bridge->feed->reader;

	for (guint i = 0; i < G_N_ELEMENTS(prefixes); i++)
		if (g_str_has_prefix(factory_of(reader), prefixes[i]))
			return true;
	return has_class(reader, "Hardware");
}

bool bridge_feed_takes_any_layout(struct bridge *bridge)
{
	return has_class(bridge->feed->reader, "Video") || has_class(bridge->feed->reader, "Image");
}

/* Whether a V4L2 reader will copy the frames. With @apply, make it import them if it can. */
static bool choose_io_mode(struct feed *feed, const struct neat_image *image, bool is_dmabuf,
			   uint64_t nbytes, bool apply)
{
	const char *property = v4l2_output_find_mode(feed->reader);
	int mode;

	if (!property)
		return false;
	g_object_get(feed->reader, property, &mode, NULL);
	if (mode == IO_MODE_AUTO || feed->sets_io_mode) {
		bool imports = is_dmabuf && v4l2_output_can_import(feed->reader, image, nbytes);

		mode = imports ? IO_MODE_DMABUF_IMPORT : IO_MODE_AUTO;
		if (apply) {
			g_object_set(feed->reader, property, mode, NULL);
			feed->sets_io_mode = true;
		}
	}
	return mode != IO_MODE_DMABUF_IMPORT;
}

enum bridge_copy bridge_feed_predict(struct bridge *bridge, const void *image, uint64_t nbytes)
{
	struct feed *feed = bridge->feed;

	/* A property may name the reader's device, or its I/O mode. */
	if (!feed->started)
		settings_apply(bridge, feed->reader);
	if (choose_io_mode(feed, image, true, nbytes, false))
		return BRIDGE_COPY_DRIVER;
	if (bridge_feed_takes_any_layout(bridge) || outgoing_has_default_layout(image))
		return BRIDGE_COPY_NONE;
	return BRIDGE_COPY_REPACK;
}

bool bridge_feed_wait(struct bridge *bridge, int64_t timeout_ns)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);
	int64_t deadline = g_get_monotonic_time() + timeout_ns / 1000;

	while (bridge->feed->queued && !bridge->status.failure.message && !bridge->ended)
		if (!g_cond_wait_until(&bridge->changed, &bridge->lock, deadline))
			return false;
	return true;
}

static bool negotiate(struct bridge *bridge, const struct neat_image *image, double rate,
		      GError **error)
{
	struct feed *feed = bridge->feed;
	bool is_dmabuf = gst_is_dmabuf_memory(feed->next);
	bool copies = choose_io_mode(feed, image, is_dmabuf, feed->next->size, true) ||
		      (!is_dmabuf && bridge_feed_wants_dmabuf(bridge));
	GstSegment segment;

	if (!feed->started)
		gst_pad_push_event(feed->pad, gst_event_new_stream_start(QUEUE_NAME));
	if (!outgoing_negotiate(&feed->outgoing, feed->pad, image, is_dmabuf, rate, error))
		return false;
	if (!feed->started) {
		gst_segment_init(&segment, GST_FORMAT_TIME);
		gst_pad_push_event(feed->pad, gst_event_new_segment(&segment));
	}
	gst_pad_push_event(feed->pad, gst_event_new_tag(image_to_tags(image)));
	feed->started = true;
	feed->copy = copies ? BRIDGE_COPY_DRIVER : BRIDGE_COPY_NONE;
	if (feed->outgoing.repacks)
		feed->copy = BRIDGE_COPY_REPACK;
	return true;
}

enum bridge_copy bridge_feed_prepare(struct bridge *bridge, void *buffer, const void *image,
				     double rate)
{
	struct feed *feed = bridge->feed;
	GError *error = NULL;

	g_clear_pointer(&feed->next, gst_memory_unref);
	feed->next = wrapper_new_reader(buffer);
	if (!feed->next)
		g_set_error(&error, FRAME_ERROR, 0, "%s", neat_last_error());
	else if (memcmp(image, &feed->outgoing.image, sizeof(struct neat_image)) &&
		 !negotiate(bridge, image, rate, &error))
		g_clear_pointer(&feed->next, gst_memory_unref);
	if (error)
		bridge_fail(bridge, NULL, error, NULL);
	return feed->copy;
}

void bridge_feed_push(struct bridge *bridge, int64_t pts_ns, int64_t duration_ns)
{
	struct feed *feed = bridge->feed;
	GError *error = NULL;
	GstFlowReturn flow;
	GstBuffer *frame;

	if (!feed->next)
		return;
	frame = outgoing_frame(&feed->outgoing, g_steal_pointer(&feed->next), &error);
	if (!frame) {
		bridge_fail(bridge, NULL, error, NULL);
		return;
	}
	GST_BUFFER_PTS(frame) = pts_ns;
	GST_BUFFER_DURATION(frame) = duration_ns;
	g_mutex_lock(&bridge->lock);
	feed->queued++;
	g_mutex_unlock(&bridge->lock);
	flow = gst_pad_push(feed->pad, frame);
	if (flow != GST_FLOW_OK)
		bridge_fail(bridge, NULL,
			    g_error_new(GST_STREAM_ERROR, GST_STREAM_ERROR_FAILED,
					"it takes no more frames (%s)", gst_flow_get_name(flow)),
			    NULL);
}

void bridge_feed_end(struct bridge *bridge)
{
	gst_pad_push_event(bridge->feed->pad, gst_event_new_eos());
}

void feed_free(struct feed *feed)
{
	g_clear_pointer(&feed->next, gst_memory_unref);
	gst_pad_set_active(feed->pad, FALSE);
	gst_object_unref(feed->pad);
	g_free(feed);
}
