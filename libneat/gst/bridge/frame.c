// SPDX-License-Identifier: Apache-2.0
/* Finds the planes of a GstBuffer, checks them, and gives the frame a neat buffer if it can. */
#include <gst/allocators/allocators.h>
#include <sys/stat.h>
#include <unistd.h>

#include "frame.h"

#define refuse(error, ...) (g_set_error(error, FRAME_ERROR, 0, __VA_ARGS__), false)

struct frame {
	struct bridge_frame public;
	GstBuffer *source; /* while its memory is mapped */
	GstMapInfo maps[NEAT_PLANES_MAX];
	pid_t owner;
};

struct plane {
	GstMemory *memory;
	gsize skip; /* bytes before it, in the visible part of the memory */
	gssize stride;
};

static struct neat_image image_of(const struct bridge_picture *picture)
{
	return (struct neat_image){ .size = sizeof(struct neat_image),
				    .format = picture->format,
				    .width = picture->width,
				    .height = picture->height };
}

/* The DRM modifier that VA-API's or NXP's elements have attached, or 0 for a linear frame. */
static guint64 find_modifier(GstBuffer *buffer)
{
	GType nxp_api = g_type_from_name("GstDmabufMetaAPI");
	const struct {
		GstMeta meta;
		guint64 modifier;
	} *nxp = nxp_api ? (void *)gst_buffer_get_meta(buffer, nxp_api) : NULL;
	const guint64 *va = NULL;

	if (gst_buffer_n_memory(buffer))
		va = gst_mini_object_get_qdata(GST_MINI_OBJECT(gst_buffer_peek_memory(buffer, 0)),
					       g_quark_from_static_string("DRMModifier"));
	return nxp ? nxp->modifier : va ? *va : 0;
}

/* Narrow @picture to the frame's GstVideoCropMeta, and give that one's corner in @crop. */
static bool read_crop(GstBuffer *buffer, const GstVideoInfo *info, struct bridge_picture *picture,
		      GstVideoRectangle *crop, GError **error)
{
	const GstVideoCropMeta *meta = gst_buffer_get_video_crop_meta(buffer);
	const GstVideoMeta *whole = gst_buffer_get_video_meta(buffer);
	guint64 width = whole ? whole->width : picture->width;
	guint64 height = whole ? whole->height : picture->height;

	if (!meta || !meta->width || !meta->height)
		return true;
	if ((guint64)meta->x + meta->width > width || (guint64)meta->y + meta->height > height)
		return refuse(error, "its crop reaches outside the frame");
	if (meta->x % 2 && GST_VIDEO_INFO_N_PLANES(info) == 1 && GST_VIDEO_INFO_IS_YUV(info))
		return refuse(error, "its crop starts inside a pair of %s pixels",
			      GST_VIDEO_INFO_NAME(info));
	*crop = (GstVideoRectangle){ .x = meta->x, .y = meta->y };
	picture->width = meta->width;
	picture->height = meta->height;
	return true;
}

/* Bytes from the start of a plane to the corner of the crop. */
static uint64_t crop_offset(const GstVideoInfo *info, guint index, gssize stride,
			    const GstVideoRectangle *crop)
{
	const GstVideoFormatInfo *format = info->finfo;
	int components[GST_VIDEO_MAX_COMPONENTS];

	gst_video_format_info_component(format, index, components);
	return (uint64_t)(crop->y >> format->h_sub[components[0]]) * stride +
	       (uint64_t)(crop->x >> format->w_sub[components[0]]) *
		       format->pixel_stride[components[0]];
}

static bool locate(GstBuffer *buffer, const GstVideoInfo *info, const struct neat_image *image,
		   const GstVideoRectangle *crop, guint index, bool from_libcamera,
		   struct plane *plane, GError **error)
{
	const GstVideoMeta *meta = gst_buffer_get_video_meta(buffer);
	struct neat_plane shape = { .size = sizeof(shape) };
	gsize offset = meta ? meta->offset[index] : info->offset[index];
	uint64_t row, corner, needed;
	guint which, count;

	if (neat_image_plane(image, index, &shape))
		return refuse(error, "%s", neat_last_error());
	row = (uint64_t)shape.columns * shape.channels * shape.sample_bytes;
	plane->stride = meta ? meta->stride[index] : info->stride[index];
	if (from_libcamera && !meta &&
	    gst_buffer_n_memory(buffer) == GST_VIDEO_INFO_N_PLANES(info)) {
		plane->memory = gst_buffer_peek_memory(buffer, index);
		plane->skip = 0;
		/* Older libcamerasrc attaches no GstVideoMeta, so derive the stride from the size.
		 */
		if (gst_is_dmabuf_memory(plane->memory) && plane->memory->size % shape.rows == 0)
			plane->stride = plane->memory->size / shape.rows;
	} else if (offset < gst_buffer_get_size(buffer) &&
		   gst_buffer_find_memory(buffer, offset, 1, &which, &count, &plane->skip)) {
		plane->memory = gst_buffer_peek_memory(buffer, which);
	} else {
		return refuse(error, "plane %u starts at byte %zu, but the frame has only %zu",
			      index, offset, gst_buffer_get_size(buffer));
	}
	if (plane->stride < (gssize)row)
		return refuse(error, "plane %u has a stride of %zd bytes, but a row takes %zu",
			      index, plane->stride, (gsize)row);
	corner = crop_offset(info, index, plane->stride, crop);
	needed = corner + (uint64_t)plane->stride * (shape.rows - 1) + row;
	if (needed > plane->memory->size - plane->skip)
		return refuse(error, "plane %u takes %" G_GUINT64_FORMAT " bytes, but has only %zu",
			      index, needed, plane->memory->size - plane->skip);
	plane->skip += corner;
	return true;
}

/* libcamera gives each plane a memory, and sometimes an fd, of its own over one DMA-BUF. */
static bool share_storage(GstMemory *a, GstMemory *b)
{
	struct stat first, second;

	if ((a->parent ?: a) == (b->parent ?: b))
		return true;
	return gst_is_dmabuf_memory(a) && gst_is_dmabuf_memory(b) &&
	       !fstat(gst_dmabuf_memory_get_fd(a), &first) &&
	       !fstat(gst_dmabuf_memory_get_fd(b), &second) && first.st_ino == second.st_ino;
}

/* Check that planes which share one piece of memory are aligned and do not overlap. */
static bool lay_out(struct bridge_picture *picture, const struct plane *planes, guint count,
		    uint64_t *span, GError **error)
{
	struct neat_image image = image_of(picture);

	for (guint i = 0; i < count; i++) {
		image.strides[i] = planes[i].stride;
		image.offsets[i] = picture->offsets[i] = planes[i].memory->offset + planes[i].skip;
		/* Offsets that are all 0 would ask for a packed layout. */
		if (i && image.offsets[i] == image.offsets[0])
			return refuse(error, "planes 0 and %u overlap", i);
	}
	return !neat_image_layout(&image, span, NULL) || refuse(error, "%s", neat_last_error());
}

static bool attach_buffer(struct bridge_frame *frame, struct in_flight *in_flight,
			  GstBuffer *source, GstMemory *memory, struct wrapper *wrapper,
			  uint64_t span, GError **error)
{
	/* A repeated frame was not written again. Ending a write would wait for its readers. */
	bool repeated = in_flight_contains(in_flight, source);
	struct neat_buffer *buffer = NULL;
	int err;

	if (wrapper && wrapper_is_reader(wrapper)) {
		/* No element refills it, so a reference is all that it takes to keep it. */
		frame->buffer = neat_buffer_ref(wrapper_get_buffer(wrapper));
		frame->place = BRIDGE_IMPORT;
		return true;
	}
	if (wrapper) {
		buffer = in_flight_add(in_flight, source, wrapper_get_buffer(wrapper));
		err = repeated ? 0 : wrapper_end_write(wrapper);
	} else {
		err = in_flight_add_import(in_flight, source, gst_dmabuf_memory_get_fd(memory),
					   &buffer);
		if (!err && !repeated && !neat_buffer_is_read_only(buffer))
			err = note_device_write(buffer);
	}
	frame->buffer = buffer;
	frame->writer = wrapper ? wrapper_get_writer(wrapper) : WRITER_DEVICE;
	frame->place = wrapper ? BRIDGE_POOL : BRIDGE_IMPORT;
	if (err)
		return refuse(error, "%s", neat_last_error());
	if (span > neat_buffer_get_nbytes(buffer))
		return refuse(error, "its planes end at byte %zu, but its DMA-BUF has only %zu",
			      (gsize)span, (gsize)neat_buffer_get_nbytes(buffer));
	return true;
}

/* Map each memory separately: mapping the GstBuffer would merge them, which is a copy. */
static bool map(struct frame *frame, GstBuffer *source, const struct plane *planes, guint count,
		GError **error)
{
	frame->source = gst_buffer_ref(source);
	frame->public.place =
		gst_is_dmabuf_memory(planes[0].memory) ? BRIDGE_SEPARATE : BRIDGE_PLAIN;
	for (guint i = 0; i < count; i++) {
		if (!gst_memory_map(planes[i].memory, &frame->maps[i], GST_MAP_READ))
			return refuse(error, "the CPU can't read plane %u", i);
		frame->public.picture.offsets[i] = (uintptr_t)frame->maps[i].data + planes[i].skip;
	}
	return true;
}

static bool fill(struct frame *frame, struct in_flight *in_flight, GstBuffer *source,
		 const GstVideoInfo *info, bool from_libcamera, GError **error)
{
	struct bridge_picture *picture = &frame->public.picture;
	const GstVideoMeta *meta = gst_buffer_get_video_meta(source);
	guint count = GST_VIDEO_INFO_N_PLANES(info);
	guint64 modifier = find_modifier(source);
	GstVideoRectangle crop = { 0 };
	struct neat_image image;
	struct plane planes[NEAT_PLANES_MAX] = { 0 };
	struct wrapper *wrapper;
	bool whole = true;
	uint64_t span;

	if (meta && meta->n_planes != count)
		return refuse(error, "it has %u planes, but %s has %u", meta->n_planes,
			      GST_VIDEO_INFO_NAME(info), count);
	if (modifier)
		return refuse(
			error,
			"its frames are compressed or tiled (DRM modifier %#" G_GINT64_MODIFIER
			"x), and neat reads only linear ones",
			modifier);
	if (!read_crop(source, info, picture, &crop, error))
		return false;
	image = image_of(picture);
	for (guint i = 0; i < count; i++) {
		if (!locate(source, info, &image, &crop, i, from_libcamera, &planes[i], error))
			return false;
		picture->strides[i] = planes[i].stride;
		whole = whole && share_storage(planes[0].memory, planes[i].memory);
	}
	if (!whole)
		return map(frame, source, planes, count, error);
	if (!lay_out(picture, planes, count, &span, error))
		return false;
	wrapper = wrapper_find(planes[0].memory);
	if (!wrapper && !gst_is_dmabuf_memory(planes[0].memory))
		return map(frame, source, planes, count, error);
	return attach_buffer(&frame->public, in_flight, source, planes[0].memory, wrapper, span,
			     error);
}

struct bridge_frame *frame_new(struct in_flight *in_flight, GstBuffer *buffer,
			       const GstVideoInfo *info, const struct bridge_picture *picture,
			       bool from_libcamera, GError **error)
{
	struct frame *frame = g_new0(struct frame, 1);

	frame->public.picture = *picture;
	frame->owner = getpid();
	if (fill(frame, in_flight, buffer, info, from_libcamera, error))
		return &frame->public;
	bridge_frame_free(&frame->public);
	return NULL;
}

uint64_t frame_get_sequence(GstBuffer *buffer, uint64_t count)
{
	/* Cameras count frames in the offsets. Some other elements count bytes there. */
	bool counted = GST_BUFFER_OFFSET_IS_VALID(buffer) &&
		       GST_BUFFER_OFFSET_END(buffer) - GST_BUFFER_OFFSET(buffer) <= 1;

	return counted ? GST_BUFFER_OFFSET(buffer) : count;
}

void bridge_frame_free(struct bridge_frame *public)
{
	struct frame *frame = (struct frame *)public;

	/* A forked child shares the camera's fd, and must not queue its parent's buffer. */
	if (!frame || frame->owner != getpid())
		return;
	for (guint i = 0; i < NEAT_PLANES_MAX && frame->maps[i].memory; i++)
		gst_memory_unmap(frame->maps[i].memory, &frame->maps[i]);
	gst_clear_buffer(&frame->source);
	neat_buffer_release(public->buffer);
	g_free(frame);
}
