// SPDX-License-Identifier: Apache-2.0
/* Wraps a neat buffer in a GstMemory, and tracks whether a device or the CPU wrote to it. */
#include <errno.h>
#include <gst/allocators/allocators.h>
#include <sys/stat.h>

#include "wrapper.h"

struct wrapper {
	struct neat_buffer *buffer;
	ino_t inode; /* of its DMA-BUF, or 0 */
	GMutex lock;
	struct neat_use *use;  /* while a device may be writing */
	struct neat_use *read; /* for as long as a reader's DMA-BUF exists */
	bool is_reader;
	GSList *writing; /* the mappings that are open for writing */
	bool cpu_wrote;
	bool decoded; /* a decoder wrote it in place, and nothing has written it since */
};

/* The library, the plugin and the bridge may share a process. Each has types of its own. */
static GType plain_memory_get_type(void);
#define WRAPPER_KEY g_type_qname(plain_memory_get_type())

static GMutex exported_lock;
static GSList *exported;

/* The wrapper that this thread acquired last. Never dereferenced, since it may be freed. */
static _Thread_local const struct wrapper *latest;

static struct wrapper *wrapper_of(GstMemory *memory)
{
	return gst_mini_object_get_qdata(GST_MINI_OBJECT(memory->parent ?: memory), WRAPPER_KEY);
}

static void wrapper_free(void *data)
{
	struct wrapper *wrapper = data;

	g_mutex_lock(&exported_lock);
	exported = g_slist_remove(exported, wrapper);
	g_mutex_unlock(&exported_lock);
	neat_use_end(wrapper->use);
	neat_use_end(wrapper->read);
	neat_buffer_release(wrapper->buffer);
	g_mutex_clear(&wrapper->lock);
	g_free(wrapper);
}

/* Map through libneat and not the fd, so that CPU writes are seen and the mapping is reused. */
static void *map(GstMemory *memory, GstMapInfo *info, gsize maxsize)
{
	struct wrapper *wrapper = wrapper_of(memory);
	bool writes = info->flags & GST_MAP_WRITE;
	struct neat_mapping *mapping;
	int err;

	g_mutex_lock(&wrapper->lock);
	err = neat_use_end(g_steal_pointer(&wrapper->use))
		      ?: neat_buffer_map(wrapper->buffer, writes ? NEAT_READ_WRITE : NEAT_READ, 0,
					 maxsize, 0, ACCESS_TIMEOUT_NS, &mapping);
	if (!err && writes) {
		wrapper->writing = g_slist_prepend(wrapper->writing, mapping);
		wrapper->cpu_wrote = true;
		wrapper->decoded = false;
	}
	g_mutex_unlock(&wrapper->lock);
	if (err) {
		GST_ERROR("%s", neat_last_error());
		return NULL;
	}
	/*
	 * A decoder keeps a finished frame mapped, to predict from it. GstVideoDecoder would copy
	 * the whole frame to push it, since memory that is locked for writing can't be shared. So
	 * such a mapping has no lock. Once shared, the memory is read-only to all, and no pool
	 * reuses it.
	 */
	if (writes)
		gst_memory_unlock(memory, (GstLockFlags)info->flags);
	info->user_data[0] = mapping;
	return neat_mapping_get_data(mapping);
}

static void unmap(GstMemory *memory, GstMapInfo *info)
{
	struct wrapper *wrapper = wrapper_of(memory);

	/* gst_memory_unmap() next unlocks with these flags, so give it a lock to undo. */
	if (info->flags & GST_MAP_WRITE) {
		info->flags = GST_MAP_READ;
		gst_memory_lock(memory, GST_LOCK_FLAG_READ);
	}
	g_mutex_lock(&wrapper->lock);
	wrapper->writing = g_slist_remove(wrapper->writing, info->user_data[0]);
	neat_mapping_close(info->user_data[0]);
	g_mutex_unlock(&wrapper->lock);
}

/* Elements tell DMA-BUF memory by the type of its allocator, so each kind has one. */
typedef GstDmaBufAllocator NeatDmaBufMemory;
typedef GstDmaBufAllocatorClass NeatDmaBufMemoryClass;
typedef GstAllocator NeatPlainMemory;
typedef GstAllocatorClass NeatPlainMemoryClass;

G_DEFINE_TYPE(NeatDmaBufMemory, dmabuf_memory, GST_TYPE_DMABUF_ALLOCATOR)
G_DEFINE_TYPE(NeatPlainMemory, plain_memory, GST_TYPE_ALLOCATOR)

static void dmabuf_memory_class_init(NeatDmaBufMemoryClass *class G_GNUC_UNUSED)
{
}

static void dmabuf_memory_init(NeatDmaBufMemory *self)
{
	GST_ALLOCATOR_CAST(self)->mem_map_full = map;
	GST_ALLOCATOR_CAST(self)->mem_unmap_full = unmap;
}

static void plain_free(GstAllocator *allocator G_GNUC_UNUSED, GstMemory *memory)
{
	g_free(memory);
}

static GstMemory *plain_share(GstMemory *memory, gssize offset, gssize size)
{
	GstMemory *part = g_new0(GstMemory, 1);

	gst_memory_init(part, GST_MEMORY_FLAG_READONLY, memory->allocator, memory->parent ?: memory,
			memory->maxsize, memory->align, memory->offset + offset,
			size < 0 ? memory->size - offset : (gsize)size);
	return part;
}

static void plain_memory_class_init(NeatPlainMemoryClass *class)
{
	class->free = plain_free;
}

static void plain_memory_init(NeatPlainMemory *self)
{
	self->mem_type = "NeatMemory";
	self->mem_map_full = map;
	self->mem_unmap_full = unmap;
	self->mem_share = plain_share;
	GST_OBJECT_FLAG_SET(self, GST_ALLOCATOR_FLAG_CUSTOM_ALLOC);
}

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_ino;
}

static GstMemory *wrap(struct neat_buffer *buffer, bool is_reader)
{
	gsize nbytes = neat_buffer_get_nbytes(buffer);
	struct neat_use *use = NULL;
	int err = neat_buffer_use_fd(buffer, NEAT_READ, ACCESS_TIMEOUT_NS, &use);
	GstAllocator *kind;
	struct wrapper *wrapper;
	GstMemory *memory;

	if (err && err != -EOPNOTSUPP) {
		neat_buffer_release(buffer);
		return NULL;
	}
	wrapper = g_new0(struct wrapper, 1);
	wrapper->buffer = buffer;
	wrapper->is_reader = is_reader;
	g_mutex_init(&wrapper->lock);
	kind = g_object_new(use ? dmabuf_memory_get_type() : plain_memory_get_type(), NULL);
	gst_object_ref_sink(kind);
	if (use) {
		/* The fd is the buffer's own, and stays the same, so a driver maps it only once. */
		int fd = neat_use_get_fd(use);

		memory = gst_fd_allocator_alloc(kind, fd, nbytes, GST_FD_MEMORY_FLAG_DONT_CLOSE);
		if (is_reader) {
			wrapper->read = use;
		} else {
			wrapper->inode = inode_of(fd);
			neat_use_end(use);
			g_mutex_lock(&exported_lock);
			exported = g_slist_prepend(exported, wrapper);
			g_mutex_unlock(&exported_lock);
		}
	} else {
		memory = g_new0(GstMemory, 1);
		gst_memory_init(memory, 0, kind, NULL, nbytes, 0, 0, nbytes);
	}
	gst_object_unref(kind);
	gst_mini_object_set_qdata(GST_MINI_OBJECT(memory), WRAPPER_KEY, wrapper, wrapper_free);
	return memory;
}

GstMemory *wrapper_new_memory(struct neat_buffer *buffer)
{
	return wrap(buffer, false);
}

GstMemory *wrapper_new_reader(struct neat_buffer *buffer)
{
	GstMemory *memory = wrap(neat_buffer_ref(buffer), true);

	if (memory)
		GST_MINI_OBJECT_FLAG_SET(memory, GST_MEMORY_FLAG_READONLY);
	return memory;
}

bool wrapper_is_reader(const struct wrapper *wrapper)
{
	return wrapper->is_reader;
}

struct wrapper *wrapper_find(GstMemory *memory)
{
	struct wrapper *found = wrapper_of(memory);
	ino_t inode;

	if (found || !gst_is_dmabuf_memory(memory))
		return found;
	inode = inode_of(gst_dmabuf_memory_get_fd(memory));
	g_mutex_lock(&exported_lock);
	for (GSList *item = exported; item && !found; item = item->next)
		if (((struct wrapper *)item->data)->inode == inode)
			found = item->data;
	g_mutex_unlock(&exported_lock);
	return found;
}

struct neat_buffer *wrapper_get_buffer(const struct wrapper *wrapper)
{
	return wrapper->buffer;
}

int wrapper_begin_write(struct wrapper *wrapper)
{
	int err = 0;

	g_mutex_lock(&wrapper->lock);
	wrapper->cpu_wrote = wrapper->decoded = false;
	if (wrapper->inode && !wrapper->use)
		err = neat_buffer_use_fd(wrapper->buffer, NEAT_WRITE, ACCESS_TIMEOUT_NS,
					 &wrapper->use);
	g_mutex_unlock(&wrapper->lock);
	latest = wrapper;
	return err;
}

int note_device_write(struct neat_buffer *buffer)
{
	struct neat_use *use;

	return neat_buffer_use_fd(buffer, NEAT_WRITE, ACCESS_TIMEOUT_NS, &use) ?: neat_use_end(use);
}

/*
 * To copy a picture, gst-libav acquires a buffer, fills it, unmaps it and pushes it, with no other
 * acquisition in between. A buffer that is still mapped, or is not the latest, was decoded into.
 */
bool wrapper_was_decoded_in_place(struct wrapper *wrapper)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&wrapper->lock);

	return wrapper->writing || latest != wrapper;
}

void wrapper_note_decoded(struct wrapper *wrapper)
{
	g_mutex_lock(&wrapper->lock);
	wrapper->decoded = true;
	g_mutex_unlock(&wrapper->lock);
}

int wrapper_end_write(struct wrapper *wrapper)
{
	int err = 0;

	g_mutex_lock(&wrapper->lock);
	if (wrapper->use)
		err = neat_use_end(g_steal_pointer(&wrapper->use));
	else if (wrapper->inode && !wrapper->cpu_wrote)
		err = note_device_write(wrapper->buffer);
	/* A decoder keeps a frame mapped for as long as it predicts from it. */
	for (GSList *item = wrapper->writing; item && !err; item = item->next)
		err = neat_mapping_finish(item->data);
	g_mutex_unlock(&wrapper->lock);
	return err;
}

enum writer wrapper_get_writer(struct wrapper *wrapper)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&wrapper->lock);

	if (!wrapper->cpu_wrote)
		return WRITER_DEVICE;
	return wrapper->decoded ? WRITER_DECODER : WRITER_CPU;
}

int neat_gst_unwrap(GstBuffer *frame, struct neat_buffer **buffer)
{
	struct wrapper *wrapper = NULL;

	for (guint i = 0; i < gst_buffer_n_memory(frame); i++) {
		struct wrapper *next = wrapper_find(gst_buffer_peek_memory(frame, i));

		if (!next || (wrapper && next != wrapper))
			return -ENOENT;
		wrapper = next;
	}
	if (!wrapper)
		return -ENOENT;
	*buffer = wrapper->buffer;
	return wrapper_end_write(wrapper);
}
