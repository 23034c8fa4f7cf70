// SPDX-License-Identifier: Apache-2.0
/*
 * A source fills a buffer again as soon as it has its GstBuffer back. So each is kept
 * here until nothing holds the neat buffer, in this process or another. A source's own
 * DMA-BUFs are imported once, and known by their inodes after that.
 */
#include <errno.h>
#include <sys/stat.h>

#include "internal.h"
#include "sharing.h"

/* More than a V4L2 queue has. A source that makes a DMA-BUF for each frame stops here. */
#define IDLE_IMPORTS_MAX 64

struct loan {
	struct neat_buffer *buffer; /* the one reference is the lease's, or an import's own */
	GSList *frames;		    /* more than one if the source wraps it anew */
	ino_t inode;		    /* 0 for a lease */
	bool retired;
};

struct loans {
	GMutex lock;
	GQueue all; /* the one that was lent last comes first */
	uint64_t imports;
};

struct loans *loans_new(void)
{
	struct loans *loans = g_new0(struct loans, 1);

	g_mutex_init(&loans->lock);
	return loans;
}

static struct loan *take(struct loans *loans, struct neat_buffer *buffer, ino_t inode)
{
	for (GList *item = loans->all.head; item; item = item->next) {
		struct loan *loan = item->data;

		if (inode ? loan->inode == inode : loan->buffer == buffer) {
			g_queue_delete_link(&loans->all, item);
			return loan;
		}
	}
	return g_new0(struct loan, 1);
}

/* An element that repeats a frame, as videorate does, puts its memory in another GstBuffer. */
static bool has_frame(const struct loan *loan, GstBuffer *frame)
{
	for (GSList *item = loan->frames; item; item = item->next)
		if (gst_buffer_peek_memory(item->data, 0) == gst_buffer_peek_memory(frame, 0))
			return true;
	return false;
}

bool loans_is_out(struct loans *loans, GstBuffer *frame)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&loans->lock);

	for (GList *item = loans->all.head; item; item = item->next)
		if (has_frame(item->data, frame))
			return true;
	return false;
}

static struct neat_buffer *lend(struct loans *loans, struct loan *loan, GstBuffer *frame)
{
	if (!has_frame(loan, frame))
		loan->frames = g_slist_prepend(loan->frames, gst_buffer_ref(frame));
	loan->retired = false;
	g_queue_push_head(&loans->all, loan);
	return neat_buffer_ref(loan->buffer);
}

struct neat_buffer *loans_lend(struct loans *loans, GstBuffer *frame, struct neat_buffer *buffer)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&loans->lock);
	struct loan *loan = take(loans, buffer, 0);

	loan->buffer = buffer;
	return lend(loans, loan, frame);
}

int loans_import(struct loans *loans, GstBuffer *frame, int fd, struct neat_buffer **buffer)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&loans->lock);
	struct stat status = { .st_ino = -1 }; /* the import says what is wrong with a bad fd */
	struct loan *loan;

	fstat(fd, &status);
	loan = take(loans, NULL, status.st_ino);
	if (!loan->buffer) {
		int err = neat_buffer_import(fd, NULL, NULL, &loan->buffer);

		if (err) {
			g_free(loan);
			return err;
		}
		loan->inode = status.st_ino;
		loans->imports++;
	}
	*buffer = lend(loans, loan, frame);
	return 0;
}

static void loan_free(void *data)
{
	struct loan *loan = data;

	g_slist_free_full(loan->frames, (GDestroyNotify)gst_buffer_unref);
	if (loan->inode)
		neat_buffer_release(loan->buffer);
	g_free(loan);
}

guint loans_collect(struct loans *loans)
{
	GSList *returned = NULL;
	guint out = 0, idle = 0;

	g_mutex_lock(&loans->lock);
	for (GList *item = loans->all.head, *next; item; item = next) {
		struct loan *loan = item->data;

		next = item->next;
		if (loan->frames && buffer_has_other_holders(loan->buffer)) {
			out++;
			continue;
		}
		returned = g_slist_concat(g_steal_pointer(&loan->frames), returned);
		if (!loan->inode || loan->retired || ++idle > IDLE_IMPORTS_MAX) {
			g_queue_delete_link(&loans->all, item);
			loan_free(loan);
		}
	}
	g_mutex_unlock(&loans->lock);
	/* This runs the source's own code, which may take its locks. */
	g_slist_free_full(returned, (GDestroyNotify)gst_buffer_unref);
	return out;
}

uint64_t loans_count_imports(struct loans *loans)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&loans->lock);

	return loans->imports;
}

void loans_retire_imports(struct loans *loans)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&loans->lock);

	for (GList *item = loans->all.head; item; item = item->next)
		((struct loan *)item->data)->retired = true;
}

/* Only once the source has stopped, since it gets back frames that may still be read. */
void loans_free(struct loans *loans)
{
	g_queue_clear_full(&loans->all, loan_free);
	g_mutex_clear(&loans->lock);
	g_free(loans);
}
