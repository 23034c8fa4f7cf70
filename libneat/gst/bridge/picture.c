// SPDX-License-Identifier: Apache-2.0
/* GStreamer's words for a picture's format, colour and orientation, in neat's. */
#include <gst/allocators/allocators.h>

#include "internal.h"

/* Every format that both know, in neat's order, which has NV12 first. */
GstCaps *picture_caps(void)
{
	guint count;
	const GstVideoFormat *all = gst_video_formats_raw(&count);
	g_autofree GstVideoFormat *known = g_new(GstVideoFormat, count);
	GstCaps *caps, *dmabuf;
	guint used = 0;

	for (int format = 1; neat_format_name(format); format++)
		for (guint i = 0; i < count; i++)
			if (neat_format_parse(gst_video_format_to_string(all[i]), NULL) == format)
				known[used++] = all[i];
	caps = gst_video_make_raw_caps(known, used);
	dmabuf = gst_caps_copy(caps);
	gst_caps_set_features_simple(dmabuf,
				     gst_caps_features_from_string(GST_CAPS_FEATURE_MEMORY_DMABUF));
	gst_caps_append(caps, dmabuf);
	return caps;
}

static void read_colour(struct bridge_picture *picture, const GstVideoColorimetry *colour)
{
	if (colour->range != GST_VIDEO_COLOR_RANGE_UNKNOWN)
		picture->range = colour->range == GST_VIDEO_COLOR_RANGE_0_255 ? NEAT_RANGE_FULL
									      : NEAT_RANGE_LIMITED;
	switch (colour->matrix) {
	case GST_VIDEO_COLOR_MATRIX_FCC:
	case GST_VIDEO_COLOR_MATRIX_BT601:
		picture->matrix = NEAT_MATRIX_BT601;
		break;
	case GST_VIDEO_COLOR_MATRIX_SMPTE240M:
	case GST_VIDEO_COLOR_MATRIX_BT709:
		picture->matrix = NEAT_MATRIX_BT709;
		break;
	case GST_VIDEO_COLOR_MATRIX_BT2020:
		picture->matrix = NEAT_MATRIX_BT2020;
		break;
	default:
		break;
	}
}

/* Leaves the orientation alone, since that comes in a tag. */
bool picture_from_caps(struct bridge_picture *picture, GstVideoInfo *info, const GstCaps *caps)
{
	const GstStructure *fields;
	int format;

	if (!caps || !gst_video_info_from_caps(info, caps) ||
	    (format = neat_format_parse(GST_VIDEO_INFO_NAME(info), NULL)) < 0)
		return false;
	picture->format = format;
	picture->width = info->width;
	picture->height = info->height;
	picture->matrix = picture->range = picture->siting = -1;
	/* GstVideoInfo fills in guesses, which the plan must show as such. */
	fields = gst_caps_get_structure(caps, 0);
	if (gst_structure_has_field(fields, "colorimetry"))
		read_colour(picture, &info->colorimetry);
	if (gst_structure_has_field(fields, "chroma-site"))
		picture->siting =
			info->chroma_site == GST_VIDEO_CHROMA_SITE_JPEG	     ? NEAT_SITING_CENTER
			: info->chroma_site == GST_VIDEO_CHROMA_SITE_COSITED ? NEAT_SITING_TOPLEFT
									     : NEAT_SITING_LEFT;
	return true;
}

void picture_orient(struct bridge_picture *picture, const GstTagList *tags)
{
	static const struct {
		uint32_t rotation, mirror;
	} ways[] = {
		[GST_VIDEO_ORIENTATION_IDENTITY] = { 0, 0 },
		[GST_VIDEO_ORIENTATION_90R] = { 90, 0 },
		[GST_VIDEO_ORIENTATION_180] = { 180, 0 },
		[GST_VIDEO_ORIENTATION_90L] = { 270, 0 },
		[GST_VIDEO_ORIENTATION_HORIZ] = { 0, 1 },
		[GST_VIDEO_ORIENTATION_VERT] = { 180, 1 },
		[GST_VIDEO_ORIENTATION_UL_LR] = { 90, 1 },
		[GST_VIDEO_ORIENTATION_UR_LL] = { 270, 1 },
	};
	GstVideoOrientationMethod way;

	if (gst_video_orientation_from_tag((GstTagList *)tags, &way) && way < G_N_ELEMENTS(ways)) {
		picture->rotation = ways[way].rotation;
		picture->mirror = ways[way].mirror;
	}
}
