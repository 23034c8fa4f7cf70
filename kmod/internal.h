/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The module's objects. Locks nest in this order:
 *
 *   link->lock, or the device lock and then engine->state_lock
 *   neat_lock		names, the lists of segments and engines, tags coming and going
 *   segment->lock	its extents, and who holds which buffer
 *   a foreign DMA-BUF's inode lock, around its exporter's syncs, maps and unmaps
 *   dma_resv
 *   buffer->lock	its jobs, spans and status word
 *   segment->tag_lock	keeps a tag's engine and mapping while they are used
 *
 * Fences are signalled under the last two, so nothing allocates under them. The
 * last put of a buffer or segment takes segment->lock and neat_lock.
 */
#ifndef NEAT_INTERNAL_H
#define NEAT_INTERNAL_H

#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/kref.h>
#include <linux/mutex.h>
#include <linux/rbtree.h>
#include <linux/rwsem.h>
#include <linux/scatterlist.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "compat.h"
#include "engine.h"
#include "uapi/neat.h"

/* Bytes of a buffer; @end is the first one outside. */
struct neat_range {
	u64 start;
	u64 end;
};

struct neat_access {
	struct neat_range range;
	bool write;
};

struct neat_engine {
	struct kref ref;
	struct list_head node;
	char name[NEAT_ABI_NAME_SIZE];
	struct device *dev;
	struct neat_engine_ops ops;
	void *data;
	unsigned long timeout;
	unsigned int cache_line;
	bool snoops;		/* it sees the CPU's caches */
	bool iommu;
	bool by_driver;
	u64 old_mask;		/* to give back to the device, if binding changed it */
	bool deviceless;	/* @dev is a stand-in of ours */
	struct iommu_domain *domain;	/* the one that the DMA API maps into, or NULL */
	struct notifier_block bus_notifier;	/* only if @by_driver */

	struct mutex state_lock;	/* one start, stop or reset at a time */
	struct rw_semaphore copy_lock;	/* read-held while ops.copy runs */
	spinlock_t job_lock;		/* the rest; @bound is written under neat_lock too */
	bool bound;
	struct list_head jobs;		/* those that are running */
	unsigned int running;
	unsigned int quarantined;
	unsigned int driver_jobs;	/* the running jobs that its driver began */
	wait_queue_head_t idle;
	atomic64_t jobs_begun;
};

/* Pages of a segment, mapped for one device. */
struct neat_dma {
	struct device *dev;
	enum dma_data_direction direction;
	bool contiguous;
	struct sg_table sgt;
};

/* An engine's right to reach a segment, and its mapping while it is bound. */
struct neat_tag {
	char name[NEAT_ABI_NAME_SIZE];
	bool read_only;
	int error;		/* why the bound engine has no mapping */
	struct neat_engine *engine;
	struct neat_dma dma;	/* not in a budget, whose buffers are mapped one by one */
};

/* Another exporter's memory, and each tag's mapping of it, made at first use. */
struct neat_foreign {
	struct dma_buf *dmabuf;
	struct neat_buffer *buffer;
	struct hlist_node node;	/* in foreign.c's table, by @dmabuf */
	bool writing;	/* the writer of an open span has started; under buffer->lock */
	bool begun;	/* the exporter is owed an end of CPU access; under the inode lock */
	struct neat_foreign_map {
		struct dma_buf_attachment *attachment;
		/* These two are written under segment->lock, the inode lock and tag_lock. */
		struct sg_table *sgt;
		struct page **pages;	/* NULL unless the CPU's cache needs maintenance */
	} maps[NEAT_ABI_TAGS_MAX];
};

/* A run of pages in use, in a tree by address. In a budget, one page stands for a buffer. */
struct neat_extent {
	struct rb_node node;
	unsigned long first;
	unsigned long count;
	unsigned long gap;	/* free pages before it */
	unsigned long max_gap;	/* in its subtree */
};

struct neat_extents {
	struct rb_root root;
	struct neat_extent end;	/* empty; owns the gap at the end */
	unsigned long count;
};

struct neat_segment;

/* A source of pages. */
struct neat_backing {
	struct list_head node;
	const char *name;
	bool contiguous;
	bool reserved;		/* its pages are not the page allocator's */
	bool no_map;		/* nor in the kernel's linear map */
	int (*fill)(struct neat_segment *segment);
	void (*empty)(struct neat_segment *segment);
};

/* The free pages that still hold their last owner's bytes. */
struct neat_scrub {
	unsigned long *dirty;	/* a bit for each page; NULL: all that are free */
	unsigned long first;	/* no bit is set outside these two */
	unsigned long end;
	struct work_struct work;
};

struct neat_segment {
	struct kref ref;
	u32 index;		/* in neat_segments */
	char name[NEAT_ABI_NAME_SIZE];
	u32 flags;
	u32 cpu;
	u32 permissions;
	kuid_t uid;
	kgid_t gid;

	char backing_name[NEAT_ABI_NAME_SIZE];
	const struct neat_backing *backing;	/* NULL: a budget for foreign buffers */
	unsigned long page_count;
	struct page **pages;
	dma_addr_t cma_handle;
	struct neat_extent place;	/* within its reserved region */
	void *window;		/* the kernel's mapping of no-map pages */
	u32 *status;		/* a word for each page; userspace maps it */

	bool named;		/* these two are under neat_lock */
	unsigned int owners;
	atomic_t links;		/* but for those that peek */

	struct mutex lock;	/* the next seven */
	bool destroyed;
	bool settling;		/* from neat_buffers_untrack() to neat_buffers_retag() */
	u32 epoch;		/* counts those retags */
	unsigned long used_pages;
	struct neat_extents extents;
	struct neat_scrub scrub;
	struct rb_root buffers;	/* by id */

	struct rw_semaphore tag_lock;
	unsigned int tag_count;
	struct neat_tag tags[NEAT_ABI_TAGS_MAX];
	bool needs_sync;	/* these two sum up the mapped tags */
	unsigned int cache_line;

	atomic64_t syncs;
	atomic64_t synced_bytes;
};

/* Bytes that may be dirty in the CPU's cache, which an invalidate would lose. */
struct neat_span {
	struct list_head node;
	struct neat_range range;
	const void *owner;	/* a link or an export; NULL if a job embeds it */
	unsigned int count;
};

struct neat_buffer {
	struct kref ref;
	struct neat_segment *segment;
	struct neat_extent extent;
	unsigned long page_count;
	struct neat_foreign *foreign;
	struct list_head holds;	/* under segment->lock */
	u64 id;			/* zero until it is published */
	struct rb_node id_node;
	u64 nbytes;
	u64 born_ns;
	kuid_t uid;
	bool charged;
	struct dma_resv *resv;
	struct dma_resv own_resv;

	struct mutex lock;	/* the rest */
	unsigned int holders;
	unsigned int exports;
	bool untracked;		/* it may have writable mappings that opened no span */
	unsigned int job_count;
	struct list_head jobs;
	struct list_head spans;		/* by start */
	bool importer_reads;	/* a device that does not snoop has mapped an export */
	bool importer_writes;	/* for writing, too; both stay set while there is an export */
	struct neat_range fresh[NEAT_ABI_TAGS_MAX];	/* where a tag's cache has nothing stale */
	unsigned int changes;
	wait_queue_head_t changed;	/* a job ended or was quarantined */
};

struct neat_link {
	struct mutex lock;	/* attaching, and @owner */
	struct neat_segment *segment;	/* set once */
	u32 rights;		/* enum neat_abi_mode, from the segment's permissions */
	bool owner;
	bool peeks;		/* set before it attaches */
	kgid_t device_gid;
	struct xarray jobs;
	u32 next_job;

	struct list_head holds;	/* these three are under segment->lock */
	struct pid *pid;
	char command[TASK_COMM_LEN];
};

/* Under segment->lock. */
struct neat_hold {
	struct list_head link_node;
	struct list_head buffer_node;
	struct neat_link *link;
	struct neat_buffer *buffer;
	unsigned int kind;
};

enum neat_job_state {
	NEAT_JOB_IDLE,
	NEAT_JOB_RUNNING,
	NEAT_JOB_QUARANTINED,
};

struct neat_job {
	struct kref ref;	/* its owner's, and one while it is not idle */
	struct neat_buffer *buffer;
	struct neat_engine *engine;	/* NULL: an external one */
	unsigned int tag;
	struct neat_access access;
	u32 flags;
	dma_addr_t paddr;
	struct dma_fence *fence;	/* only a driver's job has one */
	struct delayed_work watchdog;
	u64 id;			/* never reused */
	u64 handle;		/* userspace's name for it; zero for a driver's job */
	kuid_t uid;		/* these three describe the task that began it */
	struct pid *pid;
	char command[TASK_COMM_LEN];

	enum neat_job_state state;	/* written under buffer->lock and engine->job_lock */
	u64 quarantine_sequence;	/* these two are under quarantine.c's lock */
	struct list_head quarantine_node;
	struct list_head buffer_node;
	struct list_head engine_node;
	struct neat_span span;
};

/* Selects quarantined jobs. But for @until, a field that is zero selects all. */
struct neat_quarantine_filter {
	const struct neat_engine *engine;
	const char *name;	/* of the engine, under any of its bindings */
	u64 handle;
	u64 until;		/* the last sequence number */
	bool own;		/* only those that the caller's user began from userspace */
};

/* One ioctl. A handler that makes a file leaves it here, to be given an fd. */
struct neat_call {
	struct neat_link *link;
	struct neat_segment *segment;	/* the link's, if it is attached */
	void *arg;
	struct file *file;
};

extern struct mutex neat_lock;
extern struct xarray neat_segments;
extern struct list_head neat_engines;
extern struct list_head neat_backings;	/* best first; fixed once the module has loaded */

static inline u64 neat_bytes(unsigned long pages)
{
	return (u64)pages << PAGE_SHIFT;
}

/* How many of the first @limit of @pages are physically contiguous; at least one. */
static inline unsigned long neat_run_length(struct page **pages, unsigned long limit)
{
	unsigned long pfn = page_to_pfn(pages[0]), count = 1;

	while (count < limit && page_to_pfn(pages[count]) == pfn + count)
		count++;
	return count;
}

/* The nameless budget that holds one imported DMA-BUF. */
static inline bool neat_segment_is_stand_in(const struct neat_segment *segment)
{
	return !segment->name[0];
}

static inline size_t neat_status_bytes(const struct neat_segment *segment)
{
	return PAGE_ALIGN(segment->extents.end.first * sizeof(*segment->status));
}

static inline u64 neat_buffer_offset(const struct neat_buffer *buffer)
{
	return neat_bytes(buffer->extent.first);
}

static inline struct neat_range neat_buffer_whole(const struct neat_buffer *buffer)
{
	return (struct neat_range){ 0, neat_bytes(buffer->page_count) };
}

/* Whether two ranges touch the same block of @grain bytes, a power of two. */
static inline bool neat_overlap(struct neat_range a, struct neat_range b, u64 grain)
{
	return round_down(a.start, grain) < b.end && round_down(b.start, grain) < a.end;
}

static inline bool neat_engine_has_cache(const struct neat_engine *engine)
{
	return engine->ops.flush || engine->ops.invalidate;
}

static inline bool neat_engine_is_coherent(const struct neat_engine *engine)
{
	return engine->snoops && !neat_engine_has_cache(engine);
}

#include "calls.h"

#endif
