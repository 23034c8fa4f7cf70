// SPDX-License-Identifier: Apache-2.0
/*
 * A source refills a buffer as soon as it has its GstBuffer back. So each GstBuffer is kept here
 * until its neat buffer has no other holder, in this process or another. A source's own DMA-BUFs
 * are imported once, and recognised by their inodes after that.
 */
#include <errno.h>
#include <sys/stat.h>

#include "frame.h"

/* More than a V4L2 queue has. Bounds the cache if a source makes a DMA-BUF for each frame. */
#define IDLE_IMPORTS_MAX 64

struct entry {
	struct neat_buffer *buffer; /* borrowed from the wrapper, or owned for an import */
	GSList *frames;		    /* more than one if the source wraps it anew */
	ino_t inode;		    /* 0 unless imported */
	bool retired;
};

struct in_flight {
	GMutex lock;
	GQueue all; /* of struct entry, most recently used first */
	uint64_t imports;
};

struct in_flight *in_flight_new(void)
{
	struct in_flight *in_flight = g_new0(struct in_flight, 1);

	g_mutex_init(&in_flight->lock);
	return in_flight;
}

/* Remove and return the entry for @inode, or for @buffer if that is 0; or make a new one. */
static struct entry *unlink_entry(struct in_flight *in_flight, struct neat_buffer *buffer,
				  ino_t inode)
{
	for (GList *item = in_flight->all.head; item; item = item->next) {
		struct entry *entry = item->data;

		if (inode ? entry->inode == inode : entry->buffer == buffer) {
			g_queue_delete_link(&in_flight->all, item);
			return entry;
		}
	}
	return g_new0(struct entry, 1);
}

/* An element that repeats a frame, as videorate does, puts its memory in another GstBuffer. */
static bool has_frame(const struct entry *entry, GstBuffer *frame)
{
	for (GSList *item = entry->frames; item; item = item->next)
		if (gst_buffer_peek_memory(item->data, 0) == gst_buffer_peek_memory(frame, 0))
			return true;
	return false;
}

bool in_flight_contains(struct in_flight *in_flight, GstBuffer *frame)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&in_flight->lock);

	for (GList *item = in_flight->all.head; item; item = item->next)
		if (has_frame(item->data, frame))
			return true;
	return false;
}

static struct neat_buffer *hold(struct in_flight *in_flight, struct entry *entry, GstBuffer *frame)
{
	if (!has_frame(entry, frame))
		entry->frames = g_slist_prepend(entry->frames, gst_buffer_ref(frame));
	entry->retired = false;
	g_queue_push_head(&in_flight->all, entry);
	return neat_buffer_ref(entry->buffer);
}

struct neat_buffer *in_flight_add(struct in_flight *in_flight, GstBuffer *frame,
				  struct neat_buffer *buffer)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&in_flight->lock);
	struct entry *entry = unlink_entry(in_flight, buffer, 0);

	entry->buffer = buffer;
	return hold(in_flight, entry, frame);
}

int in_flight_add_import(struct in_flight *in_flight, GstBuffer *frame, int fd,
			 struct neat_buffer **buffer)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&in_flight->lock);
	struct stat status = { .st_ino = -1 }; /* the import says what is wrong with a bad fd */
	struct entry *entry;

	fstat(fd, &status);
	entry = unlink_entry(in_flight, NULL, status.st_ino);
	if (!entry->buffer) {
		int err = neat_buffer_import(fd, NULL, NULL, &entry->buffer);

		if (err) {
			g_free(entry);
			return err;
		}
		entry->inode = status.st_ino;
		in_flight->imports++;
	}
	*buffer = hold(in_flight, entry, frame);
	return 0;
}

static void entry_free(void *data)
{
	struct entry *entry = data;

	g_slist_free_full(entry->frames, (GDestroyNotify)gst_buffer_unref);
	if (entry->inode)
		neat_buffer_release(entry->buffer);
	g_free(entry);
}

guint in_flight_collect(struct in_flight *in_flight)
{
	GSList *returned = NULL;
	guint out = 0, idle = 0;

	g_mutex_lock(&in_flight->lock);
	for (GList *item = in_flight->all.head, *next; item; item = next) {
		struct entry *entry = item->data;

		next = item->next;
		if (entry->frames && neat_buffer_has_other_holders(entry->buffer)) {
			out++;
			continue;
		}
		returned = g_slist_concat(g_steal_pointer(&entry->frames), returned);
		if (!entry->inode || entry->retired || ++idle > IDLE_IMPORTS_MAX) {
			g_queue_delete_link(&in_flight->all, item);
			entry_free(entry);
		}
	}
	g_mutex_unlock(&in_flight->lock);
	/* This runs the source's own code, which may take its locks. */
	g_slist_free_full(returned, (GDestroyNotify)gst_buffer_unref);
	return out;
}

uint64_t in_flight_count_imports(struct in_flight *in_flight)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&in_flight->lock);

	return in_flight->imports;
}

void in_flight_retire_imports(struct in_flight *in_flight)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&in_flight->lock);

	for (GList *item = in_flight->all.head; item; item = item->next)
		((struct entry *)item->data)->retired = true;
}

void in_flight_free(struct in_flight *in_flight)
{
	g_queue_clear_full(&in_flight->all, entry_free);
	g_mutex_clear(&in_flight->lock);
	g_free(in_flight);
}
