// SPDX-License-Identifier: Apache-2.0
/*
 * A V4L2 source that captures into the pool it is offered, or else exports the driver's buffers.
 *
 * v4l2src can't put every camera's frames into one allocation. Where a driver has both, it
 * takes NV12M for NV12, which needs a DMA-BUF for each plane; and it refuses a pool whose
 * rows are shorter than the driver's, without saying how long they should be.
 */
#include <errno.h>
#include <gst/allocators/allocators.h>
#include <gst/base/gstbasesrc.h>

#include "capture.h"
#include "internal.h"

/* Buffers that the driver has at any time, so that it need not skip a frame. */
#define QUEUE_DEPTH 4

enum {
	PROP_DEVICE = 1,
	PROP_FOURCC,
	PROP_MODE,
};

typedef struct {
	GstBaseSrc parent;
	char *device;
	guint fourcc;
	GstCaps *mode;

	struct capture *capture;
	struct v4l2_pix_format_mplane format;
	GstVideoInfo info;
	GstBufferPool *pool; /* NULL: the driver's own buffers */
	bool streaming;
	GstPoll *poll;
	GstPollFD readable;
} NeatCamera;
typedef GstBaseSrcClass NeatCameraClass;

G_DEFINE_TYPE(NeatCamera, camera, GST_TYPE_BASE_SRC)

/* The error's code is the errno, so that the caller can tell a busy camera from a lost one. */
static gboolean report(NeatCamera *self, int err, const char *what)
{
	g_autoptr(GError) error =
		g_error_new(g_quark_from_static_string("errno"), -err, "%s", what);

	gst_element_post_message(GST_ELEMENT(self),
				 gst_message_new_error(GST_OBJECT(self), error, NULL));
	return FALSE;
}

static void read_colour(const struct v4l2_pix_format_mplane *format, GstVideoInfo *info)
{
	guint encoding = format->ycbcr_enc ?: V4L2_MAP_YCBCR_ENC_DEFAULT(format->colorspace);
	guint range = format->quantization
			      ?: V4L2_MAP_QUANTIZATION_DEFAULT(false, format->colorspace, encoding);
	GstVideoColorimetry *colour = &info->colorimetry;

	/* Replace GStreamer's guesses, which go by the size. */
	colour->transfer = format->xfer_func == V4L2_XFER_FUNC_SMPTE2084
				   ? GST_VIDEO_TRANSFER_SMPTE2084
				   : GST_VIDEO_TRANSFER_BT709;
	if (format->colorspace == V4L2_COLORSPACE_BT2020)
		colour->primaries = GST_VIDEO_COLOR_PRIMARIES_BT2020;
	else if (format->colorspace == V4L2_COLORSPACE_DCI_P3)
		colour->primaries = GST_VIDEO_COLOR_PRIMARIES_SMPTERP431;
	else
		colour->primaries = GST_VIDEO_COLOR_PRIMARIES_BT709;
	if (GST_VIDEO_INFO_IS_RGB(info))
		return;
	colour->range = range == V4L2_QUANTIZATION_FULL_RANGE ? GST_VIDEO_COLOR_RANGE_0_255
							      : GST_VIDEO_COLOR_RANGE_16_235;
	if (!GST_VIDEO_INFO_IS_YUV(info))
		return;
	if (encoding == V4L2_YCBCR_ENC_601 || encoding == V4L2_YCBCR_ENC_XV601)
		colour->matrix = GST_VIDEO_COLOR_MATRIX_BT601;
	else if (encoding == V4L2_YCBCR_ENC_BT2020 || encoding == V4L2_YCBCR_ENC_BT2020_CONST_LUM)
		colour->matrix = GST_VIDEO_COLOR_MATRIX_BT2020;
	else
		colour->matrix = GST_VIDEO_COLOR_MATRIX_BT709;
}

/* What the driver failed to do, if neat would misread frames in this format. Else NULL. */
static const char *find_unreadable(const struct v4l2_pix_format_mplane *format,
				   const GstVideoInfo *info)
{
	if (format->field == V4L2_FIELD_ALTERNATE || V4L2_FIELD_IS_SEQUENTIAL(format->field))
		return "weave an interlaced signal's fields into whole frames";
	if (GST_VIDEO_INFO_IS_RGB(info) && format->quantization == V4L2_QUANTIZATION_LIM_RANGE)
		return "give RGB in full range; ask for a YUV format, or change the sender's range";
	return NULL;
}

static gboolean start(GstBaseSrc *base)
{
	NeatCamera *self = (NeatCamera *)base;
	GstVideoInfo *info = &self->info;
	struct v4l2_pix_format_mplane *format = &self->format;
	const char *unreadable;
	struct v4l2_fract aspect;
	int err;

	if (!self->device || !self->mode || !gst_video_info_from_caps(info, self->mode))
		return report(self, -EINVAL, "start without a device and a mode");
	if ((err = capture_open(self->device, &self->capture)))
		return report(self, err, "be opened");
	*format = (struct v4l2_pix_format_mplane){ .width = info->width,
						   .height = info->height,
						   .pixelformat = self->fourcc,
						   .field = V4L2_FIELD_NONE };
	err = capture_set_format(self->capture, format);
	/* A driver does not refuse a mode: it answers with another. */
	if (!err && (format->pixelformat != self->fourcc || (int)format->width != info->width ||
		     (int)format->height != info->height))
		err = -ERANGE;
	if (err || (unreadable = find_unreadable(format, info))) {
		g_clear_pointer(&self->capture, capture_close);
		return err ? report(self, err, "be set to this mode")
			   : report(self, -EOPNOTSUPP, unreadable);
	}
	aspect = capture_get_pixel_aspect(self->capture);
	info->par_n = aspect.numerator;
	info->par_d = aspect.denominator;
	capture_set_interval(self->capture, (struct v4l2_fract){ info->fps_d, info->fps_n });
	read_colour(format, info);
	info->chroma_site = GST_VIDEO_CHROMA_SITE_UNKNOWN;

	gst_poll_fd_init(&self->readable);
	self->readable.fd = capture_get_fd(self->capture);
	gst_poll_add_fd(self->poll, &self->readable);
	gst_poll_fd_ctl_read(self->poll, &self->readable, TRUE);
	gst_poll_fd_ctl_pri(self->poll, &self->readable, TRUE); /* for V4L2 events */
	return TRUE;
}

static gboolean stop(GstBaseSrc *base)
{
	NeatCamera *self = (NeatCamera *)base;

	if (self->capture)
		gst_poll_remove_fd(self->poll, &self->readable);
	g_clear_pointer(&self->capture, capture_close);
	if (self->pool)
		gst_buffer_pool_set_active(self->pool, FALSE);
	gst_clear_object(&self->pool);
	self->streaming = false;
	return TRUE;
}

static int fill_queue(NeatCamera *self)
{
	while (self->pool && capture_count_queued(self->capture) < QUEUE_DEPTH) {
		GstBuffer *frame;
		int err;

		if (gst_buffer_pool_acquire_buffer(self->pool, &frame, NULL) != GST_FLOW_OK)
			return -ENOMEM;
		if (!gst_is_dmabuf_memory(gst_buffer_peek_memory(frame, 0))) {
			gst_buffer_unref(frame);
			return -EBADF;
		}
		if ((err = capture_queue(self->capture, frame)))
			return err == -ENOBUFS ? 0 : err;
	}
	return 0;
}

static gboolean use_pool(NeatCamera *self, GstCaps *caps)
{
	gsize size = MAX(self->format.plane_fmt[0].sizeimage, self->info.size);
	GstStructure *config;
	int err;

	if (self->format.num_planes > 1)
		return report(self, -EINVAL, "put all planes in one buffer");
	if ((err = capture_use_dmabufs(self->capture)))
		return report(self, err, "take DMA-BUFs");
	config = gst_buffer_pool_get_config(self->pool);
	gst_buffer_pool_config_set_params(config, caps, size, QUEUE_DEPTH, 0);
	if (!gst_buffer_pool_set_config(self->pool, config) ||
	    !gst_buffer_pool_set_active(self->pool, TRUE))
		err = -ENOMEM;
	err = err ?: fill_queue(self);
	return !err || report(self, err, "capture into the pool");
}

/* Negotiate only once: the mode is fixed, and a second allocation would stop the camera. */
static gboolean negotiate(GstBaseSrc *base)
{
	NeatCamera *self = (NeatCamera *)base;
	g_autoptr(GstCaps) caps = gst_video_info_to_caps(&self->info);
	g_autoptr(GstQuery) query = gst_query_new_allocation(caps, TRUE);
	guint held = 0;
	int err;

	if (self->streaming)
		return TRUE;
	if (!gst_base_src_set_caps(base, caps))
		return FALSE;
	if (gst_pad_peer_query(base->srcpad, query) && gst_query_get_n_allocation_pools(query))
		gst_query_parse_nth_allocation_pool(query, 0, &self->pool, NULL, &held, NULL);
	if (self->pool && !use_pool(self, caps))
		return FALSE;
	if (!self->pool && (err = capture_use_own(self->capture, QUEUE_DEPTH + held)))
		return report(self, err, "allocate its buffers");
	if ((err = capture_start(self->capture)))
		return report(self, err, "start streaming");
	return self->streaming = true;
}

/* The base class would activate a pool of its own choice. */
static gboolean decide_allocation(GstBaseSrc *base G_GNUC_UNUSED, GstQuery *query)
{
	while (gst_query_get_n_allocation_pools(query))
		gst_query_remove_nth_allocation_pool(query, 0);
	return TRUE;
}

/* In one buffer, V4L2 gives the first plane's stride, and the others follow from it. */
static void describe_planes(NeatCamera *self, GstBuffer *frame)
{
	const GstVideoInfo *info = &self->info;
	GstVideoMeta *meta = gst_buffer_get_video_meta(frame)
				     ?: gst_buffer_add_video_meta(frame, 0, info->finfo->format,
								  info->width, info->height);
	gsize offset = 0;

	for (guint i = 0; i < meta->n_planes; i++) {
		int components[GST_VIDEO_MAX_COMPONENTS];

		gst_video_format_info_component(info->finfo, i, components);
		meta->offset[i] = offset;
		if (self->format.num_planes > 1) {
			meta->stride[i] = self->format.plane_fmt[i].bytesperline;
			offset += gst_buffer_peek_memory(frame, i)->size;
		} else {
			meta->stride[i] = GST_VIDEO_FORMAT_INFO_SCALE_WIDTH(
						  info->finfo, components[0],
						  self->format.plane_fmt[0].bytesperline) *
					  GST_VIDEO_INFO_COMP_PSTRIDE(info, components[0]) /
					  GST_VIDEO_INFO_COMP_PSTRIDE(info, 0);
			offset += (gsize)meta->stride[i] *
				  GST_VIDEO_INFO_COMP_HEIGHT(info, components[0]);
		}
	}
}

/* From the driver's monotonic time to the pipeline's running time. */
static void stamp(NeatCamera *self, GstBuffer *frame)
{
	GstClockTime running = gst_element_get_current_running_time(GST_ELEMENT(self));
	GstClockTime now = g_get_monotonic_time() * GST_USECOND, taken = GST_BUFFER_PTS(frame);
	GstClockTime age = taken < now ? now - taken : 0;

	GST_BUFFER_PTS(frame) = GST_CLOCK_TIME_IS_VALID(running) ? running - MIN(age, running)
								 : GST_CLOCK_TIME_NONE;
}

static GstFlowReturn create(GstBaseSrc *base, guint64 offset G_GNUC_UNUSED,
			    guint size G_GNUC_UNUSED, GstBuffer **frame)
{
	NeatCamera *self = (NeatCamera *)base;
	int err = -EAGAIN;

	while (err == -EAGAIN && !(err = fill_queue(self))) {
		if (gst_poll_wait(self->poll, GST_CLOCK_TIME_NONE) < 0 && errno == EBUSY)
			return GST_FLOW_FLUSHING;
		err = capture_dequeue(self->capture, frame);
	}
	if (err) {
		report(self, err, "capture");
		return GST_FLOW_ERROR;
	}
	describe_planes(self, *frame);
	stamp(self, *frame);
	return GST_FLOW_OK;
}

static gboolean unlock(GstBaseSrc *base)
{
	gst_poll_set_flushing(((NeatCamera *)base)->poll, TRUE);
	return TRUE;
}

static gboolean unlock_stop(GstBaseSrc *base)
{
	gst_poll_set_flushing(((NeatCamera *)base)->poll, FALSE);
	return TRUE;
}

static void set_property(GObject *object, guint id, const GValue *value,
			 GParamSpec *spec G_GNUC_UNUSED)
{
	NeatCamera *self = (NeatCamera *)object;

	if (id == PROP_DEVICE) {
		g_free(self->device);
		self->device = g_value_dup_string(value);
	} else if (id == PROP_FOURCC) {
		self->fourcc = g_value_get_uint(value);
	} else {
		gst_caps_replace(&self->mode, g_value_get_boxed(value));
	}
}

static void finalize(GObject *object)
{
	NeatCamera *self = (NeatCamera *)object;

	g_free(self->device);
	gst_clear_caps(&self->mode);
	gst_poll_free(self->poll);
	G_OBJECT_CLASS(camera_parent_class)->finalize(object);
}

static void camera_class_init(NeatCameraClass *class)
{
	static GstStaticPadTemplate pad = GST_STATIC_PAD_TEMPLATE(
		"src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS("video/x-raw"));
	GObjectClass *object = G_OBJECT_CLASS(class);

	object->set_property = set_property;
	object->finalize = finalize;
	g_object_class_install_property(
		object, PROP_DEVICE,
		g_param_spec_string("device", NULL, NULL, NULL, G_PARAM_WRITABLE));
	g_object_class_install_property(
		object, PROP_FOURCC,
		g_param_spec_uint("fourcc", NULL, NULL, 0, G_MAXUINT, 0, G_PARAM_WRITABLE));
	g_object_class_install_property(
		object, PROP_MODE,
		g_param_spec_boxed("mode", NULL, NULL, GST_TYPE_CAPS, G_PARAM_WRITABLE));
	gst_element_class_set_static_metadata(GST_ELEMENT_CLASS(class), "neat V4L2 camera",
					      "Source/Video", "Captures into one DMA-BUF a frame",
					      "neat");
	gst_element_class_add_static_pad_template(GST_ELEMENT_CLASS(class), &pad);
	class->start = start;
	class->stop = stop;
	class->negotiate = negotiate;
	class->decide_allocation = decide_allocation;
	class->create = create;
	class->unlock = unlock;
	class->unlock_stop = unlock_stop;
}

static void camera_init(NeatCamera *self)
{
	self->poll = gst_poll_new(TRUE);
	gst_base_src_set_live(&self->parent, TRUE);
	gst_base_src_set_format(&self->parent, GST_FORMAT_TIME);
}
