// SPDX-License-Identifier: Apache-2.0
/*
 * Turns the loss of an RTSP server into a failure.
 *
 * When its server closes the connection or falls silent, rtspsrc posts no error: it posts a warning
 * or a GstRTSPSrcTimeout message, and then ends the stream as if it were over.
 */
#include "internal.h"

#define HUNG_UP "server closed the connection"

void rtsp_note_message(struct bridge *bridge, GstMessage *message)
{
	g_autofree char *debug = NULL;

	if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_WARNING)
		gst_message_parse_warning(message, NULL, &debug);
	if (debug && strstr(debug, HUNG_UP))
		g_atomic_int_set(&bridge->rtsp_hung_up, true);
	if (gst_message_has_name(message, "GstRTSPSrcTimeout"))
		g_atomic_int_set(&bridge->rtsp_timed_out, true);
}

bool rtsp_fail_if_lost(struct bridge *bridge)
{
	const char *why = g_atomic_int_get(&bridge->rtsp_hung_up)     ? "the " HUNG_UP
			  : g_atomic_int_get(&bridge->rtsp_timed_out) ? "the server stopped sending"
								      : NULL;

	if (why)
		bridge_fail(bridge, NULL,
			    g_error_new_literal(GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_READ, why),
			    NULL);
	return why;
}

static GstPadProbeReturn on_rtp(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *info, void *context)
{
	struct bridge *bridge = context;

	/* A time-out concerns one stream. It is no loss while the audio or the video still comes.
	 */
	if (!(info->type & GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM))
		g_atomic_int_set(&bridge->rtsp_timed_out, false);
	/* Dropped, because the jitter buffer of GStreamer 1.22 can deadlock on an early EOS. */
	else if (GST_EVENT_TYPE(info->data) == GST_EVENT_EOS && rtsp_fail_if_lost(bridge))
		return GST_PAD_PROBE_DROP;
	return GST_PAD_PROBE_OK;
}

void rtsp_watch_jitter_buffer(struct bridge *bridge, GstElement *element)
{
	g_autoptr(GstPad) sink = gst_element_get_static_pad(element, "sink");

	gst_pad_add_probe(sink, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, on_rtp, bridge, NULL);
}
