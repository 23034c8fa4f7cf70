// SPDX-License-Identifier: Apache-2.0
/* Negotiates caps for a neat image, and makes GstBuffers of the frames that have it. */
#include <gst/allocators/allocators.h>

#include "frame.h"

/* For an element that needs a fixed rate, when the frames have none. */
#define USUAL_RATE 30

bool outgoing_has_default_layout(const struct neat_image *image)
{
	g_autoptr(GstCaps) caps = gst_caps_truncate(image_to_caps(image));
	GstVideoInfo info;

	if (gst_caps_is_empty(caps) || !gst_video_info_from_caps(&info, caps))
		return false;
	for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(&info); i++)
		if (image->strides[i] != info.stride[i] || image->offsets[i] != info.offset[i])
			return false;
	return true;
}

static GstCaps *choose_caps(GstPad *pad, const struct neat_image *image, bool is_dmabuf,
			    double rate)
{
	g_autoptr(GstCaps) ours = image_to_caps(image);
	g_autoptr(GstCaps) theirs = NULL;
	GstStructure *fields;
	int numerator, denominator;
	GstCaps *caps;

	/* Most elements take a DMA-BUF under plain caps, so the feature is the second choice. */
	if (is_dmabuf) {
		caps = gst_caps_copy(ours);
		gst_caps_set_features_simple(
			caps, gst_caps_features_from_string(GST_CAPS_FEATURE_MEMORY_DMABUF));
		gst_caps_append(ours, caps);
	}
	gst_caps_set_simple(ours, "framerate", GST_TYPE_FRACTION_RANGE, 0, 1, G_MAXINT, 1, NULL);
	theirs = gst_pad_peer_query_caps(pad, ours);
	caps = gst_caps_intersect_full(ours, theirs, GST_CAPS_INTERSECT_FIRST);
	if (gst_caps_is_empty(caps)) {
		gst_caps_unref(caps);
		return NULL;
	}
	caps = gst_caps_make_writable(gst_caps_truncate(caps));
	fields = gst_caps_get_structure(caps, 0);
	if (!rate) {
		g_autoptr(GstStructure) variable = gst_structure_new("video/x-raw", "framerate",
								     GST_TYPE_FRACTION, 0, 1, NULL);

		rate = gst_structure_can_intersect(fields, variable) ? 0 : USUAL_RATE;
	}
	gst_util_double_to_fraction(rate, &numerator, &denominator);
	gst_structure_fixate_field_nearest_fraction(fields, "framerate", numerator, denominator);
	return gst_caps_fixate(caps);
}

bool outgoing_negotiate(struct outgoing *outgoing, GstPad *pad, const struct neat_image *image,
			bool is_dmabuf, double rate, GError **error)
{
	g_autoptr(GstCaps) caps = choose_caps(pad, image, is_dmabuf, rate);
	g_autoptr(GstQuery) query = NULL;

	if (!caps || !gst_video_info_from_caps(&outgoing->info, caps) ||
	    !gst_pad_push_event(pad, gst_event_new_caps(caps))) {
		g_set_error(error, GST_CORE_ERROR, GST_CORE_ERROR_NEGOTIATION,
			    "the next element does not take %ux%u %s in this colour space. Put "
			    "videoconvert or v4l2convert before it",
			    image->width, image->height, neat_format_name(image->format));
		return false;
	}
	query = gst_query_new_allocation(caps, FALSE);
	gst_pad_peer_query(pad, query);
	outgoing->image = *image;
	outgoing->repacks = !gst_query_find_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL) &&
			    !outgoing_has_default_layout(image);
	return true;
}

static GstBuffer *repack(const GstVideoInfo *info, GstBuffer *frame)
{
	g_autoptr(GstBuffer) copy = gst_buffer_new_allocate(NULL, info->size, NULL);
	GstVideoFrame from, to;
	bool copied = false;

	if (!copy || !gst_video_frame_map(&from, (GstVideoInfo *)info, frame, GST_MAP_READ))
		return NULL;
	/* The padding goes into files and onto the network too. */
	gst_buffer_memset(copy, 0, 0, info->size);
	if (gst_video_frame_map(&to, (GstVideoInfo *)info, copy, GST_MAP_WRITE)) {
		copied = gst_video_frame_copy(&to, &from);
		gst_video_frame_unmap(&to);
	}
	gst_video_frame_unmap(&from);
	return copied ? g_steal_pointer(&copy) : NULL;
}

GstBuffer *outgoing_frame(const struct outgoing *outgoing, GstMemory *memory, GError **error)
{
	const struct neat_image *image = &outgoing->image;
	const GstVideoInfo *info = &outgoing->info;
	g_autoptr(GstBuffer) frame = gst_buffer_new();
	gsize offsets[GST_VIDEO_MAX_PLANES] = { 0 };
	int strides[GST_VIDEO_MAX_PLANES] = { 0 };
	bool is_default = true;
	GstBuffer *copy;

	for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(info); i++) {
		offsets[i] = image->offsets[i];
		strides[i] = image->strides[i];
		is_default &= offsets[i] == info->offset[i] && strides[i] == info->stride[i];
	}
	/* An element that takes no GstVideoMeta takes the whole buffer for the frame. */
	if (is_default && memory->size > info->size)
		memory->size = info->size;
	gst_buffer_append_memory(frame, memory);
	gst_buffer_add_video_meta_full(frame, GST_VIDEO_FRAME_FLAG_NONE,
				       GST_VIDEO_INFO_FORMAT(info), image->width, image->height,
				       GST_VIDEO_INFO_N_PLANES(info), offsets, strides);
	if (!outgoing->repacks)
		return g_steal_pointer(&frame);
	copy = repack(info, frame);
	if (!copy)
		g_set_error(error, FRAME_ERROR, 0, "it can't be repacked: %s", neat_last_error());
	return copy;
}
