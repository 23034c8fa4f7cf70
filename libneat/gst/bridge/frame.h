/* SPDX-License-Identifier: Apache-2.0 */
/* Between GStreamer's caps and buffers and neat's. The bridge and the plugin share all of it. */
#ifndef NEAT_GST_FRAME_H
#define NEAT_GST_FRAME_H

#include <gst/video/video.h>
#include <neat/channel.h>

#include "bridge.h"
#include "wrapper.h"

/* The error domain for a frame that neat would misread. */
#define FRAME_ERROR g_quark_from_static_string("frame")

/* picture.c */

/* Caps for every format that both GStreamer and neat know. */
GstCaps *picture_caps(void);
/* Fills in @info, and all of @picture but its orientation and planes. False: not such a format. */
bool picture_from_caps(struct bridge_picture *picture, GstVideoInfo *info, const GstCaps *caps);
/* The caps field that marks the frames as compressed or tiled, or NULL if they are linear. */
const char *picture_find_compression(const GstCaps *caps);
/* Sets the rotation and the mirror, if @tags have an orientation. */
void picture_orient(struct bridge_picture *picture, const GstTagList *tags);
/* Describe a picture that lies in a buffer, with the usual colour where the source is silent. */
void picture_to_view(const struct bridge_picture *picture, struct neat_view *view);
/* Caps for @image, with no frame rate. Where GStreamer has two names for its format, both. */
GstCaps *image_to_caps(const struct neat_image *image);
GstTagList *image_to_tags(const struct neat_image *image);

/* outgoing.c: frames that go from neat to GStreamer. */

struct outgoing {
	struct neat_image image; /* what was negotiated for; zero it to negotiate again */
	GstVideoInfo info;
	bool repacks; /* downstream takes only GStreamer's own layout, and the image has another */
};

/* Whether the planes lie as they would in a frame that has no GstVideoMeta. */
bool outgoing_has_default_layout(const struct neat_image *image);
/* Agree on caps with the peer of @pad, and send them. A rate of 0 asks for a variable one. */
bool outgoing_negotiate(struct outgoing *outgoing, GstPad *pad, const struct neat_image *image,
			bool is_dmabuf, double rate, GError **error);
/* A frame of the negotiated image: @memory itself, or a copy if it repacks. Takes @memory. */
GstBuffer *outgoing_frame(const struct outgoing *outgoing, GstMemory *memory, GError **error);

/* in_flight.c: the frames that have left a source and have yet to go back. Thread-safe. */

struct in_flight *in_flight_new(void);
/* Both give a new reference to the neat buffer, and keep @frame until it has no other holder. */
struct neat_buffer *in_flight_add(struct in_flight *in_flight, GstBuffer *frame,
				  struct neat_buffer *buffer);
int in_flight_add_import(struct in_flight *in_flight, GstBuffer *frame, int fd,
			 struct neat_buffer **buffer);
/* Whether this frame is in flight already, so that nothing can have written to it since. */
bool in_flight_contains(struct in_flight *in_flight, GstBuffer *frame);
/* Give the source back the frames that have no holder. Returns how many are still in flight. */
guint in_flight_collect(struct in_flight *in_flight);
uint64_t in_flight_count_imports(struct in_flight *in_flight);
/* The source has new buffers, so drop each old import once it is back. */
void in_flight_retire_imports(struct in_flight *in_flight);
/* Only after the source has stopped, since it gets back frames that may still be read. */
void in_flight_free(struct in_flight *in_flight);

/* frame.c */

/* The number that a camera gave the frame, or else @count. */
uint64_t frame_get_sequence(GstBuffer *buffer, uint64_t count);

/* Check the planes of @buffer and describe it, for bridge_frame_free(). NULL: see @error. */
struct bridge_frame *frame_new(struct in_flight *in_flight, GstBuffer *buffer,
			       const GstVideoInfo *info, const struct bridge_picture *picture,
			       bool from_libcamera, GError **error);

#endif
