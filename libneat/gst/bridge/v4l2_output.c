// SPDX-License-Identifier: Apache-2.0
/*
 * Asks a V4L2 encoder, converter or output whether it can read a frame where it lies. GStreamer's
 * encoders queue an imported DMA-BUF whatever its GstVideoMeta says, so a frame whose rows or
 * planes are not where the driver expects them would be encoded wrongly, with no error.
 */
#include <fcntl.h>
#include <linux/videodev2.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "internal.h"

const char *v4l2_output_find_mode(GstElement *element)
{
	static const char *const names[] = { "output-io-mode", "io-mode" };

	for (guint i = 0; i < G_N_ELEMENTS(names); i++) {
		GParamSpec *spec =
			g_object_class_find_property(G_OBJECT_GET_CLASS(element), names[i]);

		if (spec && !strcmp(g_type_name(spec->value_type), "GstV4l2IOMode"))
			return names[i];
	}
	return NULL;
}

/* A negative errno for a code that is no format of neat's. */
static int format_of(uint32_t fourcc)
{
	uint32_t code = GUINT32_TO_LE(fourcc);
	char name[sizeof(code) + 1] = "";

	switch (fourcc) {
	case V4L2_PIX_FMT_XBGR32:
	case V4L2_PIX_FMT_ABGR32:
		return NEAT_FORMAT_BGRA;
	case V4L2_PIX_FMT_RGBX32:
	case V4L2_PIX_FMT_RGBA32:
		return NEAT_FORMAT_RGBA;
	default:
		return neat_format_parse(memcpy(name, &code, sizeof(code)), NULL);
	}
}

/* The driver's code for @format. 0 if it has none, or has one with a DMA-BUF for each plane. */
static uint32_t find_fourcc(int fd, uint32_t type, enum neat_format format)
{
	/* GStreamer prefers these where a driver has both kinds. */
	static const uint32_t separate[] = {
		[NEAT_FORMAT_NV12] = V4L2_PIX_FMT_NV12M,
		[NEAT_FORMAT_NV21] = V4L2_PIX_FMT_NV21M,
		[NEAT_FORMAT_NV16] = V4L2_PIX_FMT_NV16M,
		[NEAT_FORMAT_I420] = V4L2_PIX_FMT_YUV420M,
		[NEAT_FORMAT_YV12] = V4L2_PIX_FMT_YVU420M,
		[NEAT_FORMAT_I422] = V4L2_PIX_FMT_YUV422M,
	};
	struct v4l2_fmtdesc listed = { .type = type };
	uint32_t found = 0;

	for (; !ioctl(fd, VIDIOC_ENUM_FMT, &listed); listed.index++) {
		if (format < G_N_ELEMENTS(separate) && listed.pixelformat == separate[format])
			return 0;
		if (!found && format_of(listed.pixelformat) == (int)format)
			found = listed.pixelformat;
	}
	return found;
}

/* How the driver would lay the image out, when asked as GStreamer asks. */
static bool try_format(int fd, const struct neat_image *image, uint32_t stride,
		       struct v4l2_pix_format *answer)
{
	struct v4l2_format format = { .type = V4L2_BUF_TYPE_VIDEO_OUTPUT };
	struct v4l2_pix_format_mplane *planar = &format.fmt.pix_mp;
	uint32_t fourcc = find_fourcc(fd, format.type, image->format);

	if (fourcc) {
		format.fmt.pix = (struct v4l2_pix_format){ .width = image->width,
							   .height = image->height,
							   .pixelformat = fourcc,
							   .field = V4L2_FIELD_NONE,
							   .bytesperline = stride };
		if (ioctl(fd, VIDIOC_TRY_FMT, &format))
			return false;
		*answer = format.fmt.pix;
		return true;
	}
	format.type = V4L2_BUF_TYPE_VIDEO_OUTPUT_MPLANE;
	*planar = (struct v4l2_pix_format_mplane){
		.width = image->width,
		.height = image->height,
		.pixelformat = find_fourcc(fd, format.type, image->format),
		.field = V4L2_FIELD_NONE,
		.plane_fmt[0].bytesperline = stride,
		.num_planes = 1,
	};
	if (!planar->pixelformat || ioctl(fd, VIDIOC_TRY_FMT, &format) || planar->num_planes != 1)
		return false;
	answer->width = planar->width;
	answer->height = planar->height;
	answer->bytesperline = planar->plane_fmt[0].bytesperline;
	answer->sizeimage = planar->plane_fmt[0].sizeimage;
	return true;
}

bool v4l2_output_can_import(GstElement *element, const struct neat_image *image, uint64_t nbytes)
{
	g_autoptr(GstCaps) caps = gst_caps_truncate(image_to_caps(image));
	struct v4l2_pix_format driver = { 0 };
	g_autofree char *device = NULL;
	uint64_t offset = 0;
	GstVideoInfo info;
	bool known;
	int fd;

	if (gst_caps_is_empty(caps) || !gst_video_info_from_caps(&info, caps))
		return false;
	g_object_get(element, "device", &device, NULL);
	fd = device ? open(device, O_RDWR | O_CLOEXEC | O_NONBLOCK) : -1;
	if (fd < 0)
		return false;
	known = try_format(fd, image, info.stride[0], &driver);
	close(fd);
	/* The kernel rounds a DMA-BUF up to pages, but GStreamer states the memory's own size. */
	if (!known || driver.width < image->width || driver.height < image->height ||
	    driver.sizeimage > nbytes)
		return false;
	/* Each plane follows the one before, and its stride comes from the first one's. */
	for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(&info); i++) {
		int components[GST_VIDEO_MAX_COMPONENTS];
		int64_t stride;

		gst_video_format_info_component(info.finfo, i, components);
		stride = (int64_t)(driver.bytesperline >> info.finfo->w_sub[components[0]]) *
			 info.finfo->pixel_stride[components[0]] / info.finfo->pixel_stride[0];
		if (image->strides[i] != stride || image->offsets[i] != offset)
			return false;
		offset += stride * GST_VIDEO_FORMAT_INFO_SCALE_HEIGHT(info.finfo, components[0],
								      (int)driver.height);
	}
	return true;
}
