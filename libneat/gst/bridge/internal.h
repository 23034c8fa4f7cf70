/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_GST_INTERNAL_H
#define NEAT_GST_INTERNAL_H

#include <gst/video/video.h>
#include <neat/image.h>

#include "bridge.h"
#include "lease.h"

#define SINK_NAME "neatbridgesink"
#define CAMERA_NAME "neatv4l2src"
/* The error domain for a frame that neat would misread. */
#define FRAME_ERROR g_quark_from_static_string("frame")

struct bridge {
	GstElement *pipeline;
	GstCaps *caps;		 /* that the sink takes */
	GstAllocator *allocator; /* NULL if no pool is offered */
	GPtrArray *settings;	 /* of { element, property, value, NULL } */
	struct loans *loans;
	GSList *avoided; /* interned names of decoders that decodebin must not choose */
	bool has_libcamera;
	int has_libav, rtsp_hung_up, rtsp_timed_out; /* atomic flags */

	GMutex lock; /* for all that follows. No GstBuffer is let go under it. */
	GCond changed;
	GQueue frames;
	GSList *pools; /* of struct neat_pool */
	uint64_t pool_nbytes;
	struct bridge_status status;
	char *warning; /* the latest, which often says more than the error after it */
	bool ended, interrupted, flushing, closing;
};

/* bridge.c. Takes @error. @origin and @debug may be NULL. */
void bridge_fail(struct bridge *bridge, GstObject *origin, GError *error, const char *debug);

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

/* picture.c */
GstCaps *picture_caps(void);
bool picture_from_caps(struct bridge_picture *picture, GstVideoInfo *info, const GstCaps *caps);
/* The caps field that marks the frames as compressed or tiled, or NULL if they are linear. */
const char *picture_find_compression(const GstCaps *caps);
void picture_orient(struct bridge_picture *picture, const GstTagList *tags);

/* frame.c */
struct bridge_frame *frame_new(struct bridge *bridge, GstBuffer *buffer, const GstVideoInfo *info,
			       const struct bridge_picture *picture, GError **error);

/* loans.c */
struct loans *loans_new(void);
/* Both return a new reference, and keep @frame until that and all that come of it have gone. */
struct neat_buffer *loans_lend(struct loans *loans, GstBuffer *frame, struct neat_buffer *buffer);
int loans_import(struct loans *loans, GstBuffer *frame, int fd, struct neat_buffer **buffer);
/* Whether this frame is lent already, so that nothing can have written to it since. */
bool loans_is_out(struct loans *loans, GstBuffer *frame);
/* Give back the frames that nobody holds. Returns how many are still out. */
guint loans_collect(struct loans *loans);
uint64_t loans_count_imports(struct loans *loans);
/* The source has new buffers: drop each old import once it is back. */
void loans_retire_imports(struct loans *loans);
void loans_free(struct loans *loans);

/* camera.c */
GType camera_get_type(void);

#endif
