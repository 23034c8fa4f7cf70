// SPDX-License-Identifier: Apache-2.0
#include "capture.h"

#include <errno.h>
#include <fcntl.h>
#include <gst/allocators/allocators.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

struct slot {
	struct capture *capture;
	GstBuffer *queued; /* the frame in this slot, while the driver has it */
	int last_fd;	   /* the DMA-BUF that it had last, which the driver keeps mapped */
	int memories_out;  /* how many of the driver's own planes are still in use */
	struct {
		int fd;	       /* -1 if the driver can't export */
		void *address; /* in that case, a mapping */
		gsize length;
	} planes[GST_VIDEO_MAX_PLANES];
};

/* Reference-counted: each plane that is in use downstream holds a reference. */
struct capture {
	GMutex lock; /* keeps a plane that comes back from racing with the close */
	int fd;
	enum v4l2_buf_type type;
	enum v4l2_memory memory;
	struct v4l2_pix_format_mplane format;
	GstAllocator *exporter;
	bool has_events;
	guint count, queued;
	struct slot slots[VIDEO_MAX_FRAME];
};

/* A v4l2_buffer whose planes are in @planes under both APIs. */
struct request {
	struct v4l2_buffer buffer;
	struct v4l2_plane planes[VIDEO_MAX_PLANES];
};

#define SLOT_KEY g_quark_from_static_string("neat-capture-slot")

static int call(struct capture *capture, unsigned long command, void *argument)
{
	return TEMP_FAILURE_RETRY(ioctl(capture->fd, command, argument)) ? -errno : 0;
}

static int call_on_buffer(struct capture *capture, unsigned long command, struct request *request)
{
	struct v4l2_buffer *buffer = &request->buffer;
	struct v4l2_plane *plane = request->planes;
	int err;

	buffer->type = capture->type;
	buffer->memory = capture->memory;
	if (V4L2_TYPE_IS_MULTIPLANAR(capture->type)) {
		buffer->m.planes = plane;
		buffer->length = capture->format.num_planes;
		return call(capture, command, buffer);
	}
	buffer->m.fd = plane->m.fd;
	err = call(capture, command, buffer);
	plane->m.mem_offset = buffer->m.offset;
	plane->length = buffer->length;
	plane->bytesused = buffer->bytesused;
	return err;
}

static void destroy(void *data)
{
	struct capture *capture = data;

	for (struct slot *slot = capture->slots; slot < capture->slots + capture->count; slot++) {
		for (guint i = 0; i < GST_VIDEO_MAX_PLANES && slot->planes[i].length; i++) {
			if (slot->planes[i].address)
				munmap(slot->planes[i].address, slot->planes[i].length);
			else
				close(slot->planes[i].fd);
		}
	}
	gst_object_unref(capture->exporter);
	g_mutex_clear(&capture->lock);
}

int capture_open(const char *path, struct capture **out)
{
	int err, fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	struct v4l2_capability about = { 0 };
	struct capture *capture;

	if (fd < 0)
		return -errno;
	capture = g_atomic_rc_box_new0(struct capture);
	g_mutex_init(&capture->lock);
	capture->fd = fd;
	capture->exporter = gst_dmabuf_allocator_new();
	err = call(capture, VIDIOC_QUERYCAP, &about);
	capture->type = about.device_caps & V4L2_CAP_VIDEO_CAPTURE
				? V4L2_BUF_TYPE_VIDEO_CAPTURE
				: V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE;
	if (err)
		capture_close(capture);
	else
		*out = capture;
	return err;
}

static int request_slots(struct capture *capture, enum v4l2_memory memory, guint count)
{
	struct v4l2_requestbuffers request = { .count = count,
					       .type = capture->type,
					       .memory = memory };
	int err = call(capture, VIDIOC_REQBUFS, &request);

	if (err || !count)
		return err;
	capture->memory = memory;
	capture->count = MIN(request.count, VIDEO_MAX_FRAME);
	for (guint i = 0; i < capture->count; i++)
		capture->slots[i] = (struct slot){ .capture = capture, .last_fd = -1 };
	return capture->count ? 0 : -ENOMEM;
}

void capture_close(struct capture *capture)
{
	g_mutex_lock(&capture->lock);
	/* Free the queue explicitly, since a mapping or a forked child keeps the file open. */
	if (capture->count) {
		call(capture, VIDIOC_STREAMOFF, &capture->type);
		request_slots(capture, capture->memory, 0);
	}
	close(capture->fd);
	capture->fd = -1;
	g_mutex_unlock(&capture->lock);
	for (guint i = 0; i < capture->count; i++)
		gst_clear_buffer(&capture->slots[i].queued);
	g_atomic_rc_box_release_full(capture, destroy);
}

int capture_get_fd(const struct capture *capture)
{
	return capture->fd;
}

int capture_set_format(struct capture *capture, struct v4l2_pix_format_mplane *format)
{
	struct v4l2_format request = { .type = capture->type };
	struct v4l2_pix_format *single = &request.fmt.pix;
	int err;

	if (V4L2_TYPE_IS_MULTIPLANAR(capture->type)) {
		request.fmt.pix_mp = *format;
		err = call(capture, VIDIOC_S_FMT, &request);
		*format = request.fmt.pix_mp;
	} else {
		*single = (struct v4l2_pix_format){ .width = format->width,
						    .height = format->height,
						    .pixelformat = format->pixelformat,
						    .field = format->field,
						    .priv = V4L2_PIX_FMT_PRIV_MAGIC };
		err = call(capture, VIDIOC_S_FMT, &request);
		*format = (struct v4l2_pix_format_mplane){
			.width = single->width,
			.height = single->height,
			.pixelformat = single->pixelformat,
			.field = single->field,
			.colorspace = single->colorspace,
			.ycbcr_enc = single->ycbcr_enc,
			.quantization = single->quantization,
			.num_planes = 1,
			.plane_fmt = { { .sizeimage = single->sizeimage,
					 .bytesperline = single->bytesperline } },
		};
	}
	capture->format = *format;
	return err ?: format->num_planes - 1u < GST_VIDEO_MAX_PLANES ? 0 : -EINVAL;
}

void capture_set_interval(struct capture *capture, struct v4l2_fract interval)
{
	struct v4l2_streamparm request = { .type = capture->type,
					   .parm.capture.timeperframe = interval };

	call(capture, VIDIOC_S_PARM, &request);
}

/* The driver states height / width, and only for the unscaled picture. */
struct v4l2_fract capture_get_pixel_aspect(struct capture *capture)
{
	struct v4l2_cropcap about = { .type = capture->type };

	if (call(capture, VIDIOC_CROPCAP, &about) || !about.pixelaspect.numerator ||
	    !about.pixelaspect.denominator || about.defrect.width != capture->format.width ||
	    about.defrect.height != capture->format.height)
		return (struct v4l2_fract){ 1, 1 };
	return (struct v4l2_fract){ about.pixelaspect.denominator, about.pixelaspect.numerator };
}

/* Ask for every slot: with one for each DMA-BUF, the driver need not map any of them again. */
int capture_use_dmabufs(struct capture *capture)
{
	return request_slots(capture, V4L2_MEMORY_DMABUF, VIDEO_MAX_FRAME);
}

static int export_planes(struct capture *capture, guint index)
{
	struct request request = { .buffer.index = index };
	struct slot *slot = &capture->slots[index];
	int err = call_on_buffer(capture, VIDIOC_QUERYBUF, &request);

	for (guint i = 0; i < capture->format.num_planes && !err; i++) {
		struct v4l2_exportbuffer export = { .type = capture->type,
						    .index = index,
						    .plane = i,
						    .flags = O_RDWR | O_CLOEXEC };
		const struct v4l2_plane *plane = &request.planes[i];

		slot->planes[i].fd = call(capture, VIDIOC_EXPBUF, &export) ? -1 : export.fd;
		if (slot->planes[i].fd < 0) {
			void *address = mmap(NULL, plane->length, PROT_READ, MAP_SHARED,
					     capture->fd, plane->m.mem_offset);

			if (address == MAP_FAILED)
				return -errno;
			slot->planes[i].address = address;
		}
		slot->planes[i].length = plane->length;
	}
	return err;
}

static int queue_slot(struct capture *capture, struct slot *slot, int fd)
{
	struct request request = { .buffer.index = slot - capture->slots, .planes[0].m.fd = fd };

	return call_on_buffer(capture, VIDIOC_QBUF, &request);
}

int capture_use_own(struct capture *capture, guint count)
{
	int err = request_slots(capture, V4L2_MEMORY_MMAP, count);

	for (guint i = 0; i < capture->count && !err; i++)
		err = export_planes(capture, i) ?: queue_slot(capture, &capture->slots[i], 0);
	return err;
}

int capture_queue(struct capture *capture, GstBuffer *frame)
{
	int err, fd = gst_dmabuf_memory_get_fd(gst_buffer_peek_memory(frame, 0));
	struct slot *best = NULL;

	/* Prefer the slot that had this DMA-BUF before, then one that has never been used. */
	for (struct slot *slot = capture->slots; slot < capture->slots + capture->count; slot++)
		if (!slot->queued &&
		    (!best || slot->last_fd == fd ||
		     (slot->last_fd < 0 && best->last_fd >= 0 && best->last_fd != fd)))
			best = slot;
	err = best ? queue_slot(capture, best, fd) : -ENOBUFS;
	if (err) {
		gst_buffer_unref(frame);
		return err;
	}
	best->queued = frame;
	best->last_fd = fd;
	capture->queued++;
	return 0;
}

guint capture_count_queued(const struct capture *capture)
{
	return capture->queued;
}

int capture_start(struct capture *capture)
{
	struct v4l2_event_subscription change = { .type = V4L2_EVENT_SOURCE_CHANGE };

	/* Only drivers of inputs with a signal, such as HDMI, have this event. */
	capture->has_events = !call(capture, VIDIOC_G_INPUT, &change.id) &&
			      !call(capture, VIDIOC_SUBSCRIBE_EVENT, &change);
	return call(capture, VIDIOC_STREAMON, &capture->type);
}

static void on_plane_back(void *data)
{
	struct slot *slot = data;
	struct capture *capture = slot->capture;

	g_mutex_lock(&capture->lock);
	/* If this fails the device is gone, which the next dequeue reports. */
	if (!--slot->memories_out && capture->fd >= 0)
		queue_slot(capture, slot, 0);
	g_mutex_unlock(&capture->lock);
	g_atomic_rc_box_release_full(capture, destroy);
}

static GstBuffer *wrap_own(struct capture *capture, struct slot *slot,
			   const struct v4l2_plane *planes)
{
	GstBuffer *frame = gst_buffer_new();

	slot->memories_out = capture->format.num_planes;
	for (guint i = 0; i < capture->format.num_planes; i++) {
		gsize length = slot->planes[i].length, skip = MIN(planes[i].data_offset, length);
		GstMemory *memory =
			slot->planes[i].address
				? gst_memory_new_wrapped(GST_MEMORY_FLAG_READONLY,
							 slot->planes[i].address, length, 0, length,
							 NULL, NULL)
				: gst_fd_allocator_alloc(capture->exporter, slot->planes[i].fd,
							 length, GST_FD_MEMORY_FLAG_DONT_CLOSE);

		gst_memory_resize(memory, skip, length - skip);
		g_atomic_rc_box_acquire(capture);
		gst_mini_object_set_qdata(GST_MINI_OBJECT(memory), SLOT_KEY, slot, on_plane_back);
		gst_buffer_append_memory(frame, memory);
	}
	return frame;
}

int capture_dequeue(struct capture *capture, GstBuffer **frame)
{
	struct request request = { 0 };
	const struct v4l2_buffer *done = &request.buffer;
	const struct v4l2_plane *first = request.planes;
	struct v4l2_event event;
	struct slot *slot;
	int err;

	if (capture->has_events && !call(capture, VIDIOC_DQEVENT, &event))
		return -ENOLINK;
	err = call_on_buffer(capture, VIDIOC_DQBUF, &request);
	if (err || done->index >= capture->count)
		return err ?: -EPROTO;
	slot = &capture->slots[done->index];
	if (capture->memory == V4L2_MEMORY_MMAP) {
		*frame = wrap_own(capture, slot, request.planes);
	} else {
		*frame = g_steal_pointer(&slot->queued);
		capture->queued--;
		if (first->data_offset && first->data_offset < gst_buffer_get_size(*frame))
			gst_buffer_resize(*frame, first->data_offset, -1);
	}
	/* A USB camera that lost packets says so in one of these two ways. */
	if (done->flags & V4L2_BUF_FLAG_ERROR ||
	    first->bytesused < capture->format.plane_fmt[0].bytesperline * capture->format.height) {
		gst_clear_buffer(frame);
		return -EAGAIN;
	}
	GST_BUFFER_OFFSET(*frame) = done->sequence;
	GST_BUFFER_OFFSET_END(*frame) = (guint64)done->sequence + 1;
	if ((done->flags & V4L2_BUF_FLAG_TIMESTAMP_MASK) == V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC)
		GST_BUFFER_PTS(*frame) = GST_TIMEVAL_TO_TIME(done->timestamp);
	return 0;
}
