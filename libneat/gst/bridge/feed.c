// SPDX-License-Identifier: Apache-2.0
/* Feeds neat's frames to a pipeline that has no source, through a queue in front of it. */
#include <gst/allocators/allocators.h>
#include <gst/base/gstbasesink.h>

#include "internal.h"

#define QUEUE_NAME "neatfeed"
#define NEGOTIATE_EVENT "neat-negotiate"
/* bridge_feed_wait() is the limit, since a push into a full queue could not be interrupted. */
#define QUEUE "queue name=" QUEUE_NAME " max-size-buffers=0 max-size-bytes=0 max-size-time=0"

/* enum GstV4l2IOMode, which is in no public header. */
enum {
	IO_MODE_AUTO = 0,
	IO_MODE_DMABUF_IMPORT = 5,
};

/* The first element of a branch that does more than pass frames on. The pipeline keeps it alive. */
struct reader {
	GstElement *element;
	bool sets_io_mode; /* the bridge has chosen its V4L2 I/O mode, and not the user */
	bool io_mode_copies;
};

struct feed {
	GstPad *pad;	 /* linked to the queue */
	GArray *readers; /* of struct reader */
	GstMemory *next; /* the frame to push, which the next two describe */
	struct neat_image image;
	double rate;
	struct outgoing outgoing;
	bool started;
	guint queued; /* frames and negotiations in the queue, under the bridge's lock */
};

#define FOR_EACH_READER(reader, feed)                                                              \
	for (struct reader *reader = (struct reader *)(feed)->readers->data;                       \
	     reader < (struct reader *)(feed)->readers->data + (feed)->readers->len; reader++)

static const char *factory_of(GstElement *element)
{
	GstElementFactory *factory = gst_element_get_factory(element);

	return factory ? GST_OBJECT_NAME(factory) : "";
}

static bool has_class(GstElement *element, const char *word)
{
	return strstr(gst_element_get_metadata(element, GST_ELEMENT_METADATA_KLASS) ?: "", word);
}

static void find_readers(GstElement *element, GArray *readers)
{
	static const char *const passive[] = { "queue", "capsfilter", "identity", "tee", NULL };
	struct reader reader = { .element = element };

	if (!g_strv_contains(passive, factory_of(element))) {
		g_array_append_val(readers, reader);
		return;
	}
	for (GList *pad = element->srcpads; pad; pad = pad->next)
		if (GST_PAD_PEER(pad->data))
			find_readers(GST_PAD_PARENT(GST_PAD_PEER(pad->data)), readers);
}

static bool is_device(const struct reader *reader)
{
	/* These take DMA-BUFs, though their class does not say that they are hardware. */
	static const char *const prefixes[] = { "v4l2", "kms", "mpp", "imx", "vpu" };

	for (guint i = 0; i < G_N_ELEMENTS(prefixes); i++)
		if (g_str_has_prefix(factory_of(reader->element), prefixes[i]))
			return true;
	return has_class(reader->element, "Hardware");
}

static bool takes_any_layout(const struct feed *feed)
{
	FOR_EACH_READER (reader, feed)
		if (!has_class(reader->element, "Video") && !has_class(reader->element, "Image"))
			return false;
	return true;
}

static bool expects_repack(const struct feed *feed, const struct neat_image *image)
{
	return !takes_any_layout(feed) && !outgoing_has_default_layout(image);
}

/* Whether a V4L2 reader will copy the frames. With @apply, make it import them if it can. */
static bool choose_io_mode(struct reader *reader, const struct neat_image *image, bool is_dmabuf,
			   uint64_t nbytes, bool apply)
{
	const char *property = v4l2_output_find_mode(reader->element);
	int mode;

	if (!property)
		return false;
	g_object_get(reader->element, property, &mode, NULL);
	if (mode == IO_MODE_AUTO || reader->sets_io_mode) {
		bool imports = is_dmabuf && v4l2_output_can_import(reader->element, image, nbytes);

		mode = imports ? IO_MODE_DMABUF_IMPORT : IO_MODE_AUTO;
		if (apply) {
			g_object_set(reader->element, property, mode, NULL);
			reader->sets_io_mode = true;
		}
	}
	return mode != IO_MODE_DMABUF_IMPORT;
}

static void add_queued(struct bridge *bridge, int count)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);

	bridge->feed->queued += count;
	g_cond_broadcast(&bridge->changed);
}

static GstPadProbeReturn on_taken(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *info G_GNUC_UNUSED,
				  void *bridge)
{
	add_queued(bridge, -1);
	return GST_PAD_PROBE_OK;
}

/* On the queue's thread, since the allocation query waits, without limit, for earlier frames. */
static GstPadProbeReturn negotiate(GstPad *pad, GstPadProbeInfo *info, void *context)
{
	struct bridge *bridge = context;
	struct feed *feed = bridge->feed;
	GError *error = NULL;
	bool is_dmabuf;

	if (!gst_event_has_name(info->data, NEGOTIATE_EVENT))
		return GST_PAD_PROBE_OK;
	is_dmabuf = gst_is_dmabuf_memory(feed->next) && !expects_repack(feed, &feed->image);
	FOR_EACH_READER (reader, feed)
		reader->io_mode_copies =
			choose_io_mode(reader, &feed->image, is_dmabuf, feed->next->size, true);
	if (!outgoing_negotiate(&feed->outgoing, pad, &feed->image, is_dmabuf, feed->rate, &error))
		bridge_fail(bridge, NULL, error, NULL);
	add_queued(bridge, -1);
	return GST_PAD_PROBE_DROP;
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
	feed->readers = g_array_new(FALSE, FALSE, sizeof(struct reader));
	find_readers(queue, feed->readers);
	feed->pad = gst_object_ref_sink(gst_pad_new("src", GST_PAD_SRC));
	gst_pad_use_fixed_caps(feed->pad);
	gst_pad_link_full(feed->pad, queue->sinkpads->data, GST_PAD_LINK_CHECK_NOTHING);
	gst_pad_set_active(feed->pad, TRUE);
	gst_pad_add_probe(queue->srcpads->data, GST_PAD_PROBE_TYPE_BUFFER, on_taken, bridge, NULL);
	gst_pad_add_probe(queue->srcpads->data, GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, negotiate,
			  bridge, NULL);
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

struct bridge_readers bridge_feed_get_readers(struct bridge *bridge)
{
	struct bridge_readers readers = { .take_any_layout = takes_any_layout(bridge->feed) };

	FOR_EACH_READER (reader, bridge->feed) {
		readers.have_device |= is_device(reader);
		readers.have_software |= !is_device(reader);
	}
	return readers;
}

struct bridge_copies bridge_feed_predict(struct bridge *bridge, const void *image, bool is_dmabuf,
					 uint64_t nbytes)
{
	struct feed *feed = bridge->feed;
	struct bridge_copies copies = { .repacks = expects_repack(feed, image) };

	is_dmabuf &= !copies.repacks;
	FOR_EACH_READER (reader, feed) {
		/* A property may name the reader's device, or its I/O mode. */
		if (!feed->started)
			settings_apply(bridge, reader->element);
		copies.drivers += choose_io_mode(reader, image, is_dmabuf, nbytes, false) ||
				  (!is_dmabuf && is_device(reader));
	}
	return copies;
}

static void fail_to_push(struct bridge *bridge, const char *why)
{
	bridge_fail(bridge, NULL,
		    g_error_new(GST_STREAM_ERROR, GST_STREAM_ERROR_FAILED,
				"it takes no more frames (%s)", why),
		    NULL);
}

bool bridge_feed_wait(struct bridge *bridge, int64_t timeout_ns)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);
	int64_t deadline = g_get_monotonic_time() + timeout_ns / 1000;

	while (bridge->feed->queued && !bridge->status.failure.message) {
		if (bridge->ended) {
			g_clear_pointer(&locker, g_mutex_locker_free);
			fail_to_push(bridge, "eos");
			break;
		}
		if (!g_cond_wait_until(&bridge->changed, &bridge->lock, deadline))
			return false;
	}
	return true;
}

void bridge_feed_prepare(struct bridge *bridge, void *buffer, const void *image, double rate)
{
	struct feed *feed = bridge->feed;
	GstSegment segment;

	g_clear_pointer(&feed->next, gst_memory_unref);
	feed->next = wrapper_new_reader(buffer);
	if (!feed->next) {
		bridge_fail(bridge, NULL, g_error_new(FRAME_ERROR, 0, "%s", neat_last_error()),
			    NULL);
		return;
	}
	if (!memcmp(image, &feed->image, sizeof(feed->image)))
		return;
	memcpy(&feed->image, image, sizeof(feed->image));
	feed->rate = rate;
	if (!feed->started)
		gst_pad_push_event(feed->pad, gst_event_new_stream_start(QUEUE_NAME));
	add_queued(bridge, 1);
	if (!gst_pad_push_event(feed->pad,
				gst_event_new_custom(GST_EVENT_CUSTOM_DOWNSTREAM,
						     gst_structure_new_empty(NEGOTIATE_EVENT))))
		fail_to_push(bridge, "it has stopped");
	if (!feed->started) {
		gst_segment_init(&segment, GST_FORMAT_TIME);
		gst_pad_push_event(feed->pad, gst_event_new_segment(&segment));
	}
	gst_pad_push_event(feed->pad, gst_event_new_tag(image_to_tags(image)));
	feed->started = true;
}

struct bridge_copies bridge_feed_get_copies(struct bridge *bridge)
{
	struct feed *feed = bridge->feed;
	struct bridge_copies copies = { .repacks = feed->outgoing.repacks };
	bool is_dmabuf = feed->next && gst_is_dmabuf_memory(feed->next) && !copies.repacks;

	FOR_EACH_READER (reader, feed)
		copies.drivers += reader->io_mode_copies || (!is_dmabuf && is_device(reader));
	return copies;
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
	add_queued(bridge, 1);
	flow = gst_pad_push(feed->pad, frame);
	if (flow != GST_FLOW_OK)
		fail_to_push(bridge, gst_flow_get_name(flow));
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
	g_array_unref(feed->readers);
	g_free(feed);
}
