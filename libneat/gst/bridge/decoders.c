// SPDX-License-Identifier: Apache-2.0
/*
 * Watches gst-libav's decoders, which copy into the pool any picture that they began elsewhere.
 *
 * They ask for a pool only when their first picture is done, so that one and all that are under way
 * by then would be copies. To spare the stream those, a decoder is run once on its first key frame,
 * drained, and what comes out thrown away. The same buffer then starts the stream.
 */
#include "internal.h"

/* Used on the decoder's streaming thread only. */
struct watch {
	bool rehearsing;
};

static GstPadProbeReturn on_picture(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *info, void *context)
{
	GstBuffer *picture = GST_PAD_PROBE_INFO_BUFFER(info);
	struct watch *watch = context;
	struct lease *lease;

	if (watch->rehearsing)
		return GST_PAD_PROBE_DROP;
	if (gst_buffer_n_memory(picture) &&
	    (lease = lease_find(gst_buffer_peek_memory(picture, 0))))
		lease_note_decoded(lease);
	return GST_PAD_PROBE_OK;
}

/* If a buffer is only a part of a picture, there is nothing to rehearse with. */
static bool has_whole_pictures(GstPad *pad)
{
	g_autoptr(GstCaps) caps = gst_pad_get_current_caps(pad);

	return caps &&
	       g_strcmp0(gst_structure_get_string(gst_caps_get_structure(caps, 0), "alignment"),
			 "nal");
}

/* The one event at which a decoder gives up all its pictures, and yet carries on. */
static void drain(GstPad *pad)
{
	gst_pad_send_event(pad, gst_video_event_new_still_frame(TRUE));
	gst_pad_send_event(pad, gst_video_event_new_still_frame(FALSE));
}

static GstPadProbeReturn on_packet(GstPad *pad, GstPadProbeInfo *info, void *context)
{
	GstBuffer *packet = GST_PAD_PROBE_INFO_BUFFER(info);
	struct watch *watch = context;

	if (watch->rehearsing || GST_BUFFER_FLAG_IS_SET(packet, GST_BUFFER_FLAG_DELTA_UNIT))
		return GST_PAD_PROBE_OK;
	if (has_whole_pictures(pad)) {
		watch->rehearsing = true;
		if (gst_pad_chain(pad, gst_buffer_copy(packet)) == GST_FLOW_OK)
			drain(pad);
		watch->rehearsing = false;
	}
	/* Once only: a drain in the middle of a stream would lose what it predicts from. */
	return GST_PAD_PROBE_REMOVE;
}

bool decoders_watch(GstElement *element)
{
	GstElementFactory *factory = gst_element_get_factory(element);
	g_autoptr(GstPad) sink = NULL;
	g_autoptr(GstPad) source = NULL;
	struct watch *watch;

	if (!GST_IS_VIDEO_DECODER(element) || !factory ||
	    !g_str_has_prefix(GST_OBJECT_NAME(factory), "avdec_"))
		return false;
	watch = g_new0(struct watch, 1);
	g_object_set_data_full(G_OBJECT(element), "neat-watch", watch, g_free);
	sink = gst_element_get_static_pad(element, "sink");
	source = gst_element_get_static_pad(element, "src");
	gst_pad_add_probe(sink, GST_PAD_PROBE_TYPE_BUFFER, on_packet, watch, NULL);
	gst_pad_add_probe(source, GST_PAD_PROBE_TYPE_BUFFER, on_picture, watch, NULL);
	return true;
}
