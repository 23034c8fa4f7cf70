// SPDX-License-Identifier: Apache-2.0
/* Has a GStreamer source write into a segment. Build with `pkg-config --cflags --libs neat-gst`. */
#include <inttypes.h>
#include <neat/gst.h>
#include <stdio.h>
#include <stdlib.h>

static GstPadProbeReturn on_query(GstPad *pad, GstPadProbeInfo *probe, void *allocator)
{
	GstQuery *query = gst_pad_probe_info_get_query(probe);

	(void)pad;
	if (GST_QUERY_TYPE(query) == GST_QUERY_ALLOCATION &&
	    neat_gst_propose_allocation(query, allocator, 2))
		return GST_PAD_PROBE_HANDLED;
	return GST_PAD_PROBE_OK;
}

static void on_frame(GstElement *sink, GstBuffer *frame)
{
	struct neat_buffer *buffer;
	void *pixels;

	(void)sink;
	if (neat_gst_unwrap(frame, &buffer) || neat_buffer_get_vaddr(buffer, &pixels))
		puts("the frame is not in the segment");
	else
		printf("buffer %" PRIu64 " has luma %d\n", neat_buffer_get_id(buffer),
		       *(unsigned char *)pixels);
}

static int fail(const char *why)
{
	fprintf(stderr, "%s\n", why);
	return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	struct neat_segment_config config = { .size = sizeof(config),
					      .name = "gst-frames",
					      .nbytes = 1 << 20 };
	struct neat_segment *segment;
	GstElement *pipeline, *sink;
	GstAllocator *allocator;
	GError *error = NULL;
	GstMessage *end;

	gst_init(&argc, &argv);
	pipeline = gst_parse_launch("videotestsrc pattern=white num-buffers=30 ! "
				    "video/x-raw,format=NV12 ! "
				    "fakesink name=sink signal-handoffs=true",
				    &error);
	if (error)
		return fail(error->message);
	if (neat_segment_create(&config, &segment))
		return fail(neat_last_error());
	sink = gst_bin_get_by_name(GST_BIN(pipeline), "sink");
	allocator = neat_gst_allocator_new(segment);
	gst_pad_add_probe(sink->sinkpads->data, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM, on_query,
			  allocator, gst_object_unref);
	g_signal_connect(sink, "handoff", G_CALLBACK(on_frame), NULL);

	gst_element_set_state(pipeline, GST_STATE_PLAYING);
	end = gst_bus_timed_pop_filtered(GST_ELEMENT_BUS(pipeline), GST_CLOCK_TIME_NONE,
					 GST_MESSAGE_EOS | GST_MESSAGE_ERROR);
	if (GST_MESSAGE_TYPE(end) == GST_MESSAGE_ERROR)
		gst_message_parse_error(end, &error, NULL);
	gst_message_unref(end);
	gst_element_set_state(pipeline, GST_STATE_NULL);
	gst_object_unref(sink);
	gst_object_unref(pipeline);
	neat_segment_close(segment);
	return error ? fail(error->message) : EXIT_SUCCESS;
}
