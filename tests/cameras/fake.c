// SPDX-License-Identifier: Apache-2.0
/*
 * Stands in for a vendor's libcamerasrc. The camera's name says how it behaves. All give NV12
 * whose luma is the frame's number plus the row's, and whose chroma is 200.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <gst/allocators/allocators.h>
#include <gst/base/gstbasesink.h>
#include <gst/base/gstbasesrc.h>
#include <gst/video/video.h>
#include <linux/dma-heap.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

static const char *const cameras[] = {
	"vendor",   /* captures into the pool, if external-buffer-mode is set */
	"rewrap",   /* the same, but pushes the pool's fd in a memory of its own */
	"switch",   /* the same, and changes its size after every four frames */
	"frozen",   /* the same, but repeats its first frame */
	"copier",   /* copies into the pool with the CPU */
	"plain",    /* ignores the pool, and gives malloc()ed frames */
	"upstream", /* one DMA-BUF, a memory for each plane, padded rows, no GstVideoMeta */
	"separate", /* a DMA-BUF for each plane */
	"roomy",    /* the same in memfds, with the usual strides and room to spare at the end */
	"webcam", /* as "plain", and also has a JPEG mode, in which every third frame is damaged */
	"silent",   "short", "overlap", "stride", "offset", "a \"name\" ! fakesink \\",
};

typedef struct {
	GstBaseSrc parent;
	char *name, *mode;
	GstVideoInfo info;
	GstBufferPool *pool;
	GstBuffer *first;
	bool gives_jpeg;
	guint64 count;
	int flushing;
} Fake;
typedef GstBaseSrcClass FakeClass;

G_DEFINE_TYPE(Fake, fake, GST_TYPE_BASE_SRC)

static GBytes *jpeg;

void fake_set_jpeg(const void *data, size_t size)
{
	g_clear_pointer(&jpeg, g_bytes_unref);
	jpeg = g_bytes_new(data, size);
}

static GstBuffer *own_jpeg(Fake *self)
{
	GstBuffer *frame = gst_buffer_new_wrapped_bytes(jpeg);

	if (self->count % 3 == 2)
		gst_buffer_resize(frame, g_bytes_get_size(jpeg) / 2, -1);
	return frame;
}

static bool is(Fake *self, const char *name)
{
	return !strcmp(self->name, name);
}

static void paint(Fake *self, guint8 *luma, guint8 *chroma, int stride)
{
	for (int row = 0; row < self->info.height; row++) {
		memset(luma + row * stride, self->count + row, self->info.width);
		memset(chroma + row / 2 * stride, 200, self->info.width);
	}
}

/* As DMA would: behind the back of the memory's allocator. */
static void paint_fd(Fake *self, int fd, int stride)
{
	gsize luma = stride * self->info.height, size = luma * 3 / 2;
	guint8 *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	g_assert(data != MAP_FAILED);
	paint(self, data, data + luma, stride);
	munmap(data, size);
}

static GstMemory *wrap_fd(int fd, gsize offset, gsize size)
{
	g_autoptr(GstAllocator) allocator = gst_dmabuf_allocator_new();
	GstMemory *memory = gst_dmabuf_allocator_alloc(allocator, fd, offset + size);

	gst_memory_resize(memory, offset, size);
	return memory;
}

static GstBuffer *own_dmabufs(Fake *self)
{
	int stride = self->info.width + 64, heap = open("/dev/dma_heap/system", O_RDONLY);
	gsize luma = stride * self->info.height;
	GstBuffer *frame = gst_buffer_new();
	int fds[2];

	for (int i = 0; i < 2; i++) {
		struct dma_heap_allocation_data request = { .len = luma * 2, .fd_flags = O_RDWR };

		g_assert(!ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &request));
		paint_fd(self, fds[i] = request.fd, stride);
	}
	close(heap);
	if (is(self, "upstream"))
		dup2(fds[0], fds[1]);
	gst_buffer_append_memory(frame, wrap_fd(fds[0], 0, luma));
	gst_buffer_append_memory(frame, wrap_fd(fds[1], luma, luma / 2));
	return frame;
}

static GstBuffer *own_memfds(Fake *self)
{
	gsize luma = self->info.offset[1];
	GstBuffer *frame = gst_buffer_new();

	for (int i = 0; i < 2; i++) {
		int fd = memfd_create("plane", 0);

		g_assert(!ftruncate(fd, luma * 2));
		paint_fd(self, fd, self->info.stride[0]);
		gst_buffer_append_memory(frame, wrap_fd(fd, i * luma, luma));
	}
	return frame;
}

static GstBuffer *paint_by_cpu(Fake *self, GstBuffer *frame)
{
	GstMapInfo map;

	g_assert(gst_buffer_map(frame, &map, GST_MAP_WRITE));
	paint(self, map.data, map.data + self->info.offset[1], self->info.stride[0]);
	gst_buffer_unmap(frame, &map);
	return frame;
}

static GstBuffer *own_plain(Fake *self)
{
	GstBuffer *frame = paint_by_cpu(self, gst_buffer_new_allocate(NULL, self->info.size, NULL));
	GstVideoMeta *meta = gst_buffer_add_video_meta(frame, 0, GST_VIDEO_FORMAT_NV12,
						       self->info.width, self->info.height);

	if (is(self, "short"))
		gst_buffer_set_size(frame, self->info.size - 1);
	meta->offset[1] -= is(self, "overlap") ? 16 : 0;
	meta->offset[1] += is(self, "offset") ? G_MAXSSIZE : 0;
	meta->stride[1] -= is(self, "stride");
	return frame;
}

static GstBuffer *from_pool(Fake *self)
{
	GstBuffer *frame, *other;
	GstMemory *memory;

	if (gst_buffer_pool_acquire_buffer(self->pool, &frame, NULL) != GST_FLOW_OK)
		return NULL;
	memory = gst_buffer_peek_memory(frame, 0);
	if (is(self, "copier"))
		return paint_by_cpu(self, frame);
	paint_fd(self, gst_dmabuf_memory_get_fd(memory), self->info.stride[0]);
	if (!is(self, "rewrap"))
		return frame;
	other = gst_buffer_new();
	gst_buffer_append_memory(other,
				 wrap_fd(dup(gst_dmabuf_memory_get_fd(memory)), 0, memory->size));
	gst_buffer_add_parent_buffer_meta(other, frame);
	gst_buffer_unref(frame);
	return other;
}

static gboolean stop(GstBaseSrc *base)
{
	Fake *self = (Fake *)base;

	gst_clear_buffer(&self->first);
	if (self->pool)
		gst_buffer_pool_set_active(self->pool, FALSE);
	gst_clear_object(&self->pool);
	return TRUE;
}

static bool renegotiate(Fake *self, GstCaps *caps)
{
	g_autoptr(GstQuery) query = gst_query_new_allocation(caps, TRUE);
	bool imports = is(self, "vendor") || is(self, "rewrap") || is(self, "switch") ||
		       is(self, "frozen");

	stop(&self->parent);
	self->gives_jpeg = gst_structure_has_name(gst_caps_get_structure(caps, 0), "image/jpeg");
	if (!gst_video_info_from_caps(&self->info, caps) ||
	    !gst_base_src_set_caps(&self->parent, caps))
		return false;
	if (!is(self, "copier") && !(imports && !g_strcmp0(self->mode, "required")))
		return true;
	g_assert(gst_pad_peer_query(self->parent.srcpad, query));
	g_assert(gst_query_find_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL));
	gst_query_parse_nth_allocation_pool(query, 0, &self->pool, NULL, NULL, NULL);
	return !self->pool || gst_buffer_pool_set_active(self->pool, TRUE);
}

static gboolean negotiate(GstBaseSrc *base)
{
	g_autoptr(GstCaps) caps = gst_caps_fixate(gst_pad_peer_query_caps(base->srcpad, NULL));

	return ((Fake *)base)->info.width || renegotiate((Fake *)base, caps);
}

static GstFlowReturn create(GstBaseSrc *base, guint64 offset, guint size, GstBuffer **frame)
{
	Fake *self = (Fake *)base;

	do
		g_usleep(20000);
	while (is(self, "silent") && !g_atomic_int_get(&self->flushing));
	if (is(self, "switch") && self->count && self->count % 4 == 0) {
		g_autoptr(GstCaps) caps = gst_video_info_to_caps(&self->info);

		gst_caps_set_simple(caps, "width", G_TYPE_INT, self->count % 8 ? 64 : 320, NULL);
		if (!renegotiate(self, caps))
			return GST_FLOW_NOT_NEGOTIATED;
	}
	if (self->first)
		*frame = gst_buffer_copy(self->first);
	else if (self->gives_jpeg)
		*frame = own_jpeg(self);
	else if (self->pool)
		*frame = from_pool(self);
	else if (is(self, "roomy"))
		*frame = own_memfds(self);
	else
		*frame = is(self, "upstream") || is(self, "separate") ? own_dmabufs(self)
								      : own_plain(self);
	if (!*frame)
		return GST_FLOW_FLUSHING;
	if (is(self, "frozen") && !self->first)
		self->first = gst_buffer_copy(*frame);
	GST_BUFFER_OFFSET(*frame) = GST_BUFFER_OFFSET_END(*frame) = self->count;
	GST_BUFFER_PTS(*frame) = self->count++ * 20 * GST_MSECOND;
	return GST_FLOW_OK;
}

static gboolean unlock(GstBaseSrc *base)
{
	g_atomic_int_set(&((Fake *)base)->flushing, true);
	return TRUE;
}

static gboolean decide_allocation(GstBaseSrc *base, GstQuery *query)
{
	while (gst_query_get_n_allocation_pools(query))
		gst_query_remove_nth_allocation_pool(query, 0);
	return TRUE;
}

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
	*(id == 1 ? &((Fake *)object)->name : &((Fake *)object)->mode) =
		(char *)g_intern_string(g_value_get_string(value));
}

static void fake_class_init(FakeClass *class)
{
	static GstStaticPadTemplate pad = GST_STATIC_PAD_TEMPLATE(
		"src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS("video/x-raw; image/jpeg"));
	const char *names[] = { "camera-name", "external-buffer-mode" };

	G_OBJECT_CLASS(class)->set_property = set_property;
	for (int i = 0; i < 2; i++)
		g_object_class_install_property(
			G_OBJECT_CLASS(class), i + 1,
			g_param_spec_string(names[i], NULL, NULL, NULL, G_PARAM_WRITABLE));
	gst_element_class_set_static_metadata(GST_ELEMENT_CLASS(class), "Fake", "Source/Video",
					      "A camera for tests", "neat");
	gst_element_class_add_static_pad_template(GST_ELEMENT_CLASS(class), &pad);
	class->negotiate = negotiate;
	class->decide_allocation = decide_allocation;
	class->create = create;
	class->unlock = unlock;
	class->stop = stop;
}

static void fake_init(Fake *self)
{
	gst_base_src_set_live(&self->parent, TRUE);
	gst_base_src_set_format(&self->parent, GST_FORMAT_TIME);
}

typedef GstDevice FakeDevice;
typedef GstDeviceClass FakeDeviceClass;
typedef GstDeviceProvider FakeProvider;
typedef GstDeviceProviderClass FakeProviderClass;

G_DEFINE_TYPE(FakeDevice, device, GST_TYPE_DEVICE)
G_DEFINE_TYPE(FakeProvider, provider, GST_TYPE_DEVICE_PROVIDER)

static void device_class_init(FakeDeviceClass *class)
{
}

static void device_init(FakeDevice *self)
{
}

static GList *probe(GstDeviceProvider *provider)
{
	g_autoptr(GstCaps) raw =
		gst_caps_from_string("video/x-raw,format=NV12,width=[64,320],height=48");
	g_autoptr(GstCaps) both = gst_caps_merge(
		gst_caps_copy(raw), gst_caps_from_string("image/jpeg,width=640,height=480"));
	GList *devices = NULL;

	for (guint i = 0; i < G_N_ELEMENTS(cameras); i++)
		devices = g_list_append(
			devices, g_object_new(device_get_type(), "display-name", cameras[i], "caps",
					      strcmp(cameras[i], "webcam") ? raw : both, NULL));
	return devices;
}

static void provider_class_init(FakeProviderClass *class)
{
	class->probe = probe;
	gst_device_provider_class_set_static_metadata(class, "Fake", "Source/Video",
						      "Cameras for tests", "neat");
}

static void provider_init(FakeProvider *self)
{
}

/* A sink that says that it drives a device. */
static void sink_class_init(void *class, void *unused)
{
	gst_element_class_set_static_metadata(class, "Fake", "Sink/Video/Hardware",
					      "A display for tests", "neat");
	gst_element_class_add_pad_template(
		class, gst_pad_template_new("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_CAPS_ANY));
}

static const char *const features[] = { "libcamerasrc", "libcameraprovider" };
static GstPluginFeature *real[2];

static void swap_features(void)
{
	for (int i = 0; i < 2; i++) {
		GstPluginFeature *old =
			gst_registry_lookup_feature(gst_registry_get(), features[i]);

		if (old)
			gst_registry_remove_feature(gst_registry_get(), old);
		if (real[i])
			gst_registry_add_feature(gst_registry_get(), real[i]);
		real[i] = old;
	}
}

/* Each call puts the fakes in the place of libcamera's features, or those back. */
void fake_toggle(void)
{
	static bool registered;

	swap_features();
	if (!registered) {
		gst_element_register(NULL, features[0], GST_RANK_NONE, fake_get_type());
		gst_element_register(NULL, "othersrc", GST_RANK_NONE,
				     g_type_register_static_simple(fake_get_type(), "Other",
								   sizeof(FakeClass), NULL,
								   sizeof(Fake), NULL, 0));
		gst_element_register(NULL, "devicesink", GST_RANK_NONE,
				     g_type_register_static_simple(GST_TYPE_BASE_SINK, "DeviceSink",
								   sizeof(GstBaseSinkClass),
								   sink_class_init,
								   sizeof(GstBaseSink), NULL, 0));
		gst_device_provider_register(NULL, features[1], GST_RANK_NONE, provider_get_type());
	}
	registered = true;
}
