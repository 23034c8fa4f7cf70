// SPDX-License-Identifier: Apache-2.0
/* Translates a picture's format, colour and orientation between GStreamer's terms and neat's. */
#include <gst/allocators/allocators.h>

#include "frame.h"

#define UHD_HEIGHT 2160

/* The formats are in neat's order, so that NV12 is preferred. */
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
	if (colour->transfer == GST_VIDEO_TRANSFER_SMPTE2084)
		picture->transfer = NEAT_TRANSFER_PQ;
	else if (colour->transfer == GST_VIDEO_TRANSFER_ARIB_STD_B67)
		picture->transfer = NEAT_TRANSFER_HLG;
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

/*
 * Where a stream states no primaries, GStreamer's elements fill some in by its height: BT.709's for
 * HD, and BT.2020's for UHD, with the 12-bit curve if that is missing too. A guess shows by that
 * curve, which no format of neat's has the bits for, or by a matrix that does not go with it.
 */
static int read_primaries(const GstVideoColorimetry *colour, const GstVideoInfo *info)
{
	bool has_bt2020_matrix = colour->matrix == GST_VIDEO_COLOR_MATRIX_BT2020;

	switch (colour->primaries) {
	case GST_VIDEO_COLOR_PRIMARIES_BT709:
		return has_bt2020_matrix ? -1 : NEAT_PRIMARIES_BT709;
	case GST_VIDEO_COLOR_PRIMARIES_BT2020:
		if (GST_VIDEO_INFO_IS_YUV(info) && info->height >= UHD_HEIGHT &&
		    (!has_bt2020_matrix || colour->transfer == GST_VIDEO_TRANSFER_BT2020_12))
			return -1;
		return NEAT_PRIMARIES_BT2020;
	case GST_VIDEO_COLOR_PRIMARIES_SMPTEEG432:
		return NEAT_PRIMARIES_DISPLAY_P3;
	case GST_VIDEO_COLOR_PRIMARIES_SMPTERP431:
		return NEAT_PRIMARIES_DCI_P3;
	default:
		return -1;
	}
}

/* The brightest light in the content if that is stated, else that of its mastering display. */
static double read_peak_nits(const GstCaps *caps)
{
	GstVideoMasteringDisplayInfo display;
	GstVideoContentLightLevel content;

	if (gst_video_content_light_level_from_caps(&content, caps) &&
	    content.max_content_light_level)
		return content.max_content_light_level;
	if (gst_video_mastering_display_info_from_caps(&display, caps))
		return display.max_display_mastering_luminance / 10000.0;
	return 0;
}

static int read_siting(GstVideoChromaSite site)
{
	if (site == GST_VIDEO_CHROMA_SITE_UNKNOWN)
		return -1;
	if (!(site & GST_VIDEO_CHROMA_SITE_H_COSITED))
		return NEAT_SITING_CENTER;
	return site & GST_VIDEO_CHROMA_SITE_V_COSITED ? NEAT_SITING_TOPLEFT : NEAT_SITING_LEFT;
}

bool picture_from_caps(struct bridge_picture *picture, GstVideoInfo *info, const GstCaps *caps)
{
	GstVideoColorimetry colour;
	const char *colorimetry;
	int format;

	if (!caps || !gst_video_info_from_caps(info, caps) ||
	    (format = neat_format_parse(GST_VIDEO_INFO_NAME(info), NULL)) < 0)
		return false;
	picture->format = format;
	picture->width = info->width;
	picture->height = info->height;
	picture->has_alpha = GST_VIDEO_INFO_HAS_ALPHA(info);
	picture->matrix = picture->range = picture->primaries = -1;
	picture->siting = read_siting(info->chroma_site);
	picture->transfer = NEAT_TRANSFER_SDR;
	picture->pixel_aspect = info->par_n > 0 ? (double)info->par_n / info->par_d : 1;
	picture->fps = info->fps_d ? (double)info->fps_n / info->fps_d : 0;
	/* Not from @info, where all of it is a guess as soon as the matrix is missing. */
	colorimetry = gst_structure_get_string(gst_caps_get_structure(caps, 0), "colorimetry");
	if (colorimetry && gst_video_colorimetry_from_string(&colour, colorimetry)) {
		read_colour(picture, &colour);
		picture->primaries = read_primaries(&colour, info);
	}
	picture->peak_nits = picture->transfer == NEAT_TRANSFER_PQ
				     ? MIN(read_peak_nits(caps), NEAT_PEAK_NITS_MAX)
				     : 0;
	return true;
}

/* Vendors keep format=NV12 for such frames, and add a field: Rockchip a flag, Qualcomm a name. */
const char *picture_find_compression(const GstCaps *caps)
{
	static const char *const flags[] = { "arm-afbc", "rfbc" };
	const GstStructure *fields = gst_caps_get_structure(caps, 0);
	const char *compression = gst_structure_get_string(fields, "compression");
	const char *drm_format = gst_structure_get_string(fields, "drm-format");
	const char *modifier = drm_format ? strchr(drm_format, ':') : NULL;
	int set;

	for (guint i = 0; i < G_N_ELEMENTS(flags); i++)
		if (gst_structure_get_int(fields, flags[i], &set) && set)
			return flags[i];
	if (compression && strcmp(compression, "linear"))
		return "compression";
	return modifier && g_ascii_strtoull(modifier + 1, NULL, 16) ? "drm-format" : NULL;
}

static const struct {
	uint32_t rotation, mirror;
	const char *tag;
} orientations[] = {
	[GST_VIDEO_ORIENTATION_IDENTITY] = { 0, 0, "rotate-0" },
	[GST_VIDEO_ORIENTATION_90R] = { 90, 0, "rotate-90" },
	[GST_VIDEO_ORIENTATION_180] = { 180, 0, "rotate-180" },
	[GST_VIDEO_ORIENTATION_90L] = { 270, 0, "rotate-270" },
	[GST_VIDEO_ORIENTATION_HORIZ] = { 0, 1, "flip-rotate-0" },
	[GST_VIDEO_ORIENTATION_VERT] = { 180, 1, "flip-rotate-180" },
	[GST_VIDEO_ORIENTATION_UL_LR] = { 90, 1, "flip-rotate-270" },
	[GST_VIDEO_ORIENTATION_UR_LL] = { 270, 1, "flip-rotate-90" },
};

void picture_orient(struct bridge_picture *picture, const GstTagList *tags)
{
	GstVideoOrientationMethod way;

	if (gst_video_orientation_from_tag((GstTagList *)tags, &way) &&
	    way < G_N_ELEMENTS(orientations)) {
		picture->rotation = orientations[way].rotation;
		picture->mirror = orientations[way].mirror;
	}
}

GstTagList *image_to_tags(const struct neat_image *image)
{
	guint way = G_N_ELEMENTS(orientations) - 1;

	while (way && (orientations[way].rotation != image->rotation ||
		       orientations[way].mirror != image->mirror))
		way--;
	return gst_tag_list_new(GST_TAG_IMAGE_ORIENTATION, orientations[way].tag, NULL);
}

void picture_to_view(const struct bridge_picture *picture, struct neat_view *view)
{
	enum {
		ASSUMED_MATRIX = 1,
		ASSUMED_RANGE = 2
	};
	bool is_hd = picture->width >= 1280 || picture->height > 576;
	bool is_yuv = picture->format < NEAT_FORMAT_GRAY8;
	bool is_rgb = picture->format > NEAT_FORMAT_GRAY8;
	struct neat_image *image = &view->image;

	*view = (struct neat_view){ .size = sizeof(*view) };
	*image = (struct neat_image){
		.size = sizeof(*image),
		.format = picture->format,
		.width = picture->width,
		.height = picture->height,
		.matrix = is_hd ? NEAT_MATRIX_BT709 : NEAT_MATRIX_BT601,
		.range = is_yuv ? NEAT_RANGE_LIMITED : NEAT_RANGE_FULL,
		.siting = picture->siting < 0 ? NEAT_SITING_LEFT : picture->siting,
		.rotation = picture->rotation,
		.mirror = picture->mirror,
	};
	if (picture->matrix >= 0)
		image->matrix = picture->matrix;
	else if (is_yuv)
		view->assumed |= ASSUMED_MATRIX;
	if (picture->range >= 0)
		image->range = picture->range;
	else if (!is_rgb)
		view->assumed |= ASSUMED_RANGE;
	neat_image_set_pixel_aspect(image, CLAMP(picture->pixel_aspect, 1.0 / NEAT_PIXEL_ASPECT_MAX,
						 NEAT_PIXEL_ASPECT_MAX));
	neat_image_set_transfer(image, picture->transfer, picture->peak_nits);
	if (picture->primaries >= 0)
		neat_image_set_primaries(image, picture->primaries);
	memcpy(image->strides, picture->strides, sizeof(image->strides));
	memcpy(image->offsets, picture->offsets, sizeof(image->offsets));
}

static void write_colour(GstVideoInfo *info, const struct neat_image *image)
{
	static const char *const names[] = {
		[NEAT_MATRIX_BT601] = GST_VIDEO_COLORIMETRY_BT601,
		[NEAT_MATRIX_BT709] = GST_VIDEO_COLORIMETRY_BT709,
		[NEAT_MATRIX_BT2020] = GST_VIDEO_COLORIMETRY_BT2020,
	};
	static const GstVideoChromaSite sites[] = {
		[NEAT_SITING_LEFT] = GST_VIDEO_CHROMA_SITE_MPEG2,
		[NEAT_SITING_CENTER] = GST_VIDEO_CHROMA_SITE_JPEG,
		[NEAT_SITING_TOPLEFT] = GST_VIDEO_CHROMA_SITE_COSITED,
	};
	static const GstVideoColorPrimaries wide[] = {
		[NEAT_PRIMARIES_BT2020] = GST_VIDEO_COLOR_PRIMARIES_BT2020,
		[NEAT_PRIMARIES_DISPLAY_P3] = GST_VIDEO_COLOR_PRIMARIES_SMPTEEG432,
		[NEAT_PRIMARIES_DCI_P3] = GST_VIDEO_COLOR_PRIMARIES_SMPTERP431,
	};
	enum neat_primaries primaries = neat_image_get_primaries(image);
	enum neat_transfer transfer = neat_image_get_transfer(image);
	GstVideoColorimetry *colour = &info->colorimetry;

	if (GST_VIDEO_INFO_IS_YUV(info)) {
		gst_video_colorimetry_from_string(colour, names[image->matrix]);
		info->chroma_site = sites[image->siting];
	}
	if (!GST_VIDEO_INFO_IS_RGB(info))
		colour->range = image->range == NEAT_RANGE_FULL ? GST_VIDEO_COLOR_RANGE_0_255
								: GST_VIDEO_COLOR_RANGE_16_235;
	/* Leave BT.601's primaries, which neat takes for BT.709's: V4L2 elements go by them. */
	if (primaries != NEAT_PRIMARIES_BT709)
		colour->primaries = wide[primaries];
	else if (colour->primaries == GST_VIDEO_COLOR_PRIMARIES_BT2020)
		colour->primaries = GST_VIDEO_COLOR_PRIMARIES_BT709;
	if (transfer != NEAT_TRANSFER_SDR)
		colour->transfer = transfer == NEAT_TRANSFER_PQ ? GST_VIDEO_TRANSFER_SMPTE2084
								: GST_VIDEO_TRANSFER_ARIB_STD_B67;
}

static GstCaps *caps_of(const struct neat_image *image, GstVideoFormat format)
{
	GstVideoContentLightLevel light = { .max_content_light_level =
						    neat_image_get_peak_nits(image) };
	GstVideoInfo info;
	GstCaps *caps;

	if (!gst_video_info_set_format(&info, format, image->width, image->height))
		return gst_caps_new_empty();
	write_colour(&info, image);
	gst_util_double_to_fraction(neat_image_get_pixel_aspect(image), &info.par_n, &info.par_d);
	caps = gst_video_info_to_caps(&info);
	gst_structure_remove_field(gst_caps_get_structure(caps, 0), "framerate");
	if (light.max_content_light_level)
		gst_video_content_light_level_add_to_caps(&light, caps);
	return caps;
}

GstCaps *image_to_caps(const struct neat_image *image)
{
	GstCaps *caps = gst_caps_new_empty();
	guint count;
	const GstVideoFormat *all = gst_video_formats_raw(&count);

	/* The list has BGRA before BGRx. Go backwards, since neat's fourth byte may be anything. */
	while (count--)
		if (neat_format_parse(gst_video_format_to_string(all[count]), NULL) ==
		    (int)image->format)
			gst_caps_append(caps, caps_of(image, all[count]));
	return caps;
}
