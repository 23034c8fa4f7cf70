/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of the bridge share. */
#ifndef NEAT_GST_INTERNAL_H
#define NEAT_GST_INTERNAL_H

#include "frame.h"

#define SINK_NAME "neatbridgesink"
#define CAMERA_NAME "neatv4l2src"

struct bridge {
	GstElement *pipeline;
	GstCaps *caps;		 /* that the sink takes */
	GstAllocator *allocator; /* NULL if no pool is offered */
	GPtrArray *settings;	 /* of { element, property, value, NULL } */
	struct in_flight *in_flight;
	GSList *avoided;   /* interned names of decoders that decodebin must not choose */
	struct feed *feed; /* NULL for a source */
	bool has_libcamera;
	int has_libav, rtsp_hung_up, rtsp_timed_out; /* atomic flags */

	GMutex lock; /* for all below. Never unref a GstBuffer under it: that runs the source. */
	GCond changed;
	GQueue frames;
	GSList *pools; /* of struct neat_pool */
	uint64_t pool_nbytes;
	struct bridge_status status;
	char *warning; /* the latest warning, which often says more than the error after it */
	bool ended, interrupted, flushing, closing;
};

/* bridge.c: record the first failure. Frees @error. @origin and @debug may be NULL. */
void bridge_fail(struct bridge *bridge, GstObject *origin, GError *error, const char *debug);

/* bridge.c: a bridge around a whole description. It has no pipeline if it has failed. */
struct bridge *bridge_new(const char *description);

/* feed.c */
void feed_set_up_element(GstElement *element);
void feed_free(struct feed *feed);

/* v4l2_output.c */
/* The name of the element's I/O mode property if it queues frames to a V4L2 driver, or NULL. */
const char *v4l2_output_find_mode(GstElement *element);
/* Whether that driver reads @image where it lies, in a DMA-BUF of @nbytes. */
bool v4l2_output_can_import(GstElement *element, const struct neat_image *image, uint64_t nbytes);

/* settings.c */
void settings_check(struct bridge *bridge);
void settings_apply(struct bridge *bridge, GstElement *element);
void settings_relink(struct bridge *bridge);

/* decoders.c. Does nothing for an element that is not a video decoder. */
void decoders_watch(struct bridge *bridge, GstElement *element);

/* rtsp.c */
void rtsp_note_message(struct bridge *bridge, GstMessage *message);
void rtsp_watch_jitter_buffer(struct bridge *bridge, GstElement *element);
/* At an end of stream: record a failure, and return true, if it came of losing the server. */
bool rtsp_fail_if_lost(struct bridge *bridge);

/* pools.c: the allocator's alloc_function. */
int pools_alloc(void *bridge, gsize nbytes, struct neat_buffer **buffer);

/* sink.c */
GType sink_get_type(void);
void sink_attach(GstElement *sink, struct bridge *bridge);

/* camera.c */
GType camera_get_type(void);

#endif
