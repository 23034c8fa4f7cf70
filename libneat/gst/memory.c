// SPDX-License-Identifier: Apache-2.0
/* A neat buffer as a GstMemory, and who has it: a device, the CPU, or its readers. */
#include <errno.h>
#include <gst/allocators/allocators.h>
#include <sys/stat.h>

#include "lease.h"

struct lease {
	struct neat_buffer *buffer;
	ino_t inode; /* of its DMA-BUF, or 0 */
	GMutex lock;
	struct neat_use *use; /* while a device may be writing */
	GSList *writing;      /* the mappings that are open for writing */
	bool cpu_wrote;
	bool decoded; /* in place, and not written since */
};

/* The library and the bridge may share a process. Each has its own types, and its own leases. */
static GType plain_memory_get_type(void);
#define LEASE_KEY g_type_qname(plain_memory_get_type())

static GMutex exported_lock;
static GSList *exported;

/* The lease that this thread was handed last. Only compared, since it may be gone. */
static _Thread_local const struct lease *latest;

static struct lease *lease_of(GstMemory *memory)
{
	return gst_mini_object_get_qdata(GST_MINI_OBJECT(memory->parent ?: memory), LEASE_KEY);
}

static void lease_free(void *data)
{
	struct lease *lease = data;

	g_mutex_lock(&exported_lock);
	exported = g_slist_remove(exported, lease);
	g_mutex_unlock(&exported_lock);
	neat_use_end(lease->use);
	neat_buffer_release(lease->buffer);
	g_mutex_clear(&lease->lock);
	g_free(lease);
}

/* Through neat and not the fd, so that a CPU that writes is seen, and maps only once. */
static void *map(GstMemory *memory, GstMapInfo *info, gsize maxsize)
{
	struct lease *lease = lease_of(memory);
	bool writes = info->flags & GST_MAP_WRITE;
	struct neat_mapping *mapping;
	int err;

	g_mutex_lock(&lease->lock);
	err = neat_use_end(g_steal_pointer(&lease->use))
		      ?: neat_buffer_map(lease->buffer, writes ? NEAT_READ_WRITE : NEAT_READ, 0,
					 maxsize, 0, HAND_OVER_TIMEOUT_NS, &mapping);
	if (!err && writes) {
		lease->writing = g_slist_prepend(lease->writing, mapping);
		lease->cpu_wrote = true;
		lease->decoded = false;
	}
	g_mutex_unlock(&lease->lock);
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
	struct lease *lease = lease_of(memory);

	/* The caller is about to undo a lock, by these flags. */
	if (info->flags & GST_MAP_WRITE) {
		info->flags = GST_MAP_READ;
		gst_memory_lock(memory, GST_LOCK_FLAG_READ);
	}
	g_mutex_lock(&lease->lock);
	lease->writing = g_slist_remove(lease->writing, info->user_data[0]);
	neat_mapping_close(info->user_data[0]);
	g_mutex_unlock(&lease->lock);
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

GstMemory *lease_wrap(struct neat_buffer *buffer)
{
	gsize nbytes = neat_buffer_get_nbytes(buffer);
	struct neat_use *use = NULL;
	int err = neat_buffer_use_fd(buffer, NEAT_READ, HAND_OVER_TIMEOUT_NS, &use);
	GstAllocator *kind;
	struct lease *lease;
	GstMemory *memory;

	if (err && err != -EOPNOTSUPP) {
		neat_buffer_release(buffer);
		return NULL;
	}
	lease = g_new0(struct lease, 1);
	lease->buffer = buffer;
	g_mutex_init(&lease->lock);
	kind = g_object_new(use ? dmabuf_memory_get_type() : plain_memory_get_type(), NULL);
	gst_object_ref_sink(kind);
	if (use) {
		/* The fd is the buffer's own, and stays the same, so a driver maps it only once. */
		int fd = neat_use_get_fd(use);

		memory = gst_fd_allocator_alloc(kind, fd, nbytes, GST_FD_MEMORY_FLAG_DONT_CLOSE);
		lease->inode = inode_of(fd);
		neat_use_end(use);
		g_mutex_lock(&exported_lock);
		exported = g_slist_prepend(exported, lease);
		g_mutex_unlock(&exported_lock);
	} else {
		memory = g_new0(GstMemory, 1);
		gst_memory_init(memory, 0, kind, NULL, nbytes, 0, 0, nbytes);
	}
	gst_object_unref(kind);
	gst_mini_object_set_qdata(GST_MINI_OBJECT(memory), LEASE_KEY, lease, lease_free);
	return memory;
}

struct lease *lease_find(GstMemory *memory)
{
	struct lease *found = lease_of(memory);
	ino_t inode;

	if (found || !gst_is_dmabuf_memory(memory))
		return found;
	inode = inode_of(gst_dmabuf_memory_get_fd(memory));
	g_mutex_lock(&exported_lock);
	for (GSList *item = exported; item && !found; item = item->next)
		if (((struct lease *)item->data)->inode == inode)
			found = item->data;
	g_mutex_unlock(&exported_lock);
	return found;
}

struct neat_buffer *lease_get_buffer(const struct lease *lease)
{
	return lease->buffer;
}

/* Hand it to a writer. That is taken to be a device, until it maps the memory. */
int lease_begin(struct lease *lease)
{
	int err = 0;

	g_mutex_lock(&lease->lock);
	lease->cpu_wrote = lease->decoded = false;
	if (lease->inode && !lease->use)
		err = neat_buffer_use_fd(lease->buffer, NEAT_WRITE, HAND_OVER_TIMEOUT_NS,
					 &lease->use);
	g_mutex_unlock(&lease->lock);
	latest = lease;
	return err;
}

int note_device_write(struct neat_buffer *buffer)
{
	struct neat_use *use;

	return neat_buffer_use_fd(buffer, NEAT_WRITE, HAND_OVER_TIMEOUT_NS, &use)
		       ?: neat_use_end(use);
}

/* To copy a picture, a decoder takes a buffer, fills it, unmaps it and pushes it, in one go. */
bool lease_was_decoded_in_place(struct lease *lease)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lease->lock);

	return lease->writing || latest != lease;
}

void lease_note_decoded(struct lease *lease)
{
	g_mutex_lock(&lease->lock);
	lease->decoded = true;
	g_mutex_unlock(&lease->lock);
}

int lease_end(struct lease *lease)
{
	int err = 0;

	g_mutex_lock(&lease->lock);
	if (lease->use)
		err = neat_use_end(g_steal_pointer(&lease->use));
	else if (lease->inode && !lease->cpu_wrote)
		err = note_device_write(lease->buffer);
	/* A decoder keeps a frame mapped for as long as it predicts from it. */
	for (GSList *item = lease->writing; item && !err; item = item->next)
		err = neat_mapping_finish(item->data);
	g_mutex_unlock(&lease->lock);
	return err;
}

enum lease_writer lease_get_writer(struct lease *lease)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lease->lock);

	if (!lease->cpu_wrote)
		return LEASE_DEVICE;
	return lease->decoded ? LEASE_DECODER : LEASE_CPU;
}

int neat_gst_unwrap(GstBuffer *frame, struct neat_buffer **buffer)
{
	struct lease *lease = NULL;

	for (guint i = 0; i < gst_buffer_n_memory(frame); i++) {
		struct lease *next = lease_find(gst_buffer_peek_memory(frame, i));

		if (!next || (lease && next != lease))
			return -ENOENT;
		lease = next;
	}
	if (!lease)
		return -ENOENT;
	*buffer = lease->buffer;
	return lease_end(lease);
}
