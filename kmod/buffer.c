// SPDX-License-Identifier: GPL-2.0-only
/*
 * A buffer: a run of a segment's pages. A reference keeps the memory from being reused.
 * A holder is a reference that also keeps a pool from handing the buffer out again.
 */
#include <linux/bitfield.h>
#include <linux/cred.h>
#include <linux/timekeeping.h>

#include "internal.h"
#include "trace.h"

static atomic64_t last_id;

/* Ids grow more slowly than the boot clock, so they stay unique across a module reload. */
void neat_buffer_init(void)
{
	atomic64_set(&last_id, ktime_get_boottime_ns());
}

/* Tell userspace whether it may skip its system calls. */
void neat_buffer_publish_status(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;
	u32 status = FIELD_PREP(NEAT_ABI_STATUS_EPOCH, READ_ONCE(segment->epoch));

	lockdep_assert_held(&buffer->lock);
	if (buffer->holders > 1)
		status |= NEAT_ABI_STATUS_SHARED;
	if (!list_empty(&buffer->jobs))
		status |= NEAT_ABI_STATUS_BUSY;
	if (READ_ONCE(segment->needs_sync))
		status |= NEAT_ABI_STATUS_SYNC;
	/* Other drivers may use a DMA-BUF at any time, without telling neat. */
	if (buffer->exports || buffer->foreign)
		status |= NEAT_ABI_STATUS_BUSY | NEAT_ABI_STATUS_SYNC;
	/* Without SYNC no NEAT_IOC_CPU_END will come. */
	if (!(status & NEAT_ABI_STATUS_SYNC))
		neat_cpu_forget(buffer, NULL);
	/* Pairs with libneat's load: a reader that sees a bit clear also sees earlier writes. */
	smp_store_release(&segment->status[buffer->extent.first], status);
}

static struct neat_buffer *buffer_of(struct neat_extent *extent)
{
	return extent ? container_of(extent, struct neat_buffer, extent) : NULL;
}

/* These two walk by offset, under segment->lock. This one starts at the segment's @page. */
struct neat_buffer *neat_buffer_from(struct neat_segment *segment, unsigned long page)
{
	return buffer_of(neat_extent_from(&segment->extents, page));
}

struct neat_buffer *neat_buffer_next(struct neat_buffer *buffer)
{
	return buffer_of(neat_extent_next(&buffer->segment->extents, &buffer->extent));
}

/*
 * An engine that needs cache maintenance is about to map the segment. Mappings that are
 * open now were made without NEAT_IOC_CPU_BEGIN, so no span records their writes.
 */
void neat_buffers_untrack(struct neat_segment *segment)
{
	struct neat_buffer *buffer;

	mutex_lock(&segment->lock);
	segment->settling = true;
	for (buffer = neat_buffer_from(segment, 0); buffer; buffer = neat_buffer_next(buffer)) {
		mutex_lock(&buffer->lock);
		/* One without an id is still being zeroed. */
		if (buffer->id)
			neat_cache_untrack(buffer);
		buffer->untracked = true;
		mutex_unlock(&buffer->lock);
		cond_resched();
	}
	mutex_unlock(&segment->lock);
}

/* An engine has mapped or unmapped the segment. */
void neat_buffers_retag(struct neat_segment *segment)
{
	struct neat_buffer *buffer;

	mutex_lock(&segment->lock);
	segment->settling = false;
	WRITE_ONCE(segment->epoch, segment->epoch + 1);
	for (buffer = neat_buffer_from(segment, 0); buffer; buffer = neat_buffer_next(buffer)) {
		mutex_lock(&buffer->lock);
		neat_cache_written(buffer, neat_buffer_whole(buffer));
		neat_buffer_publish_status(buffer);
		mutex_unlock(&buffer->lock);
		cond_resched();
	}
	mutex_unlock(&segment->lock);
}

static struct neat_buffer *buffer_alloc(struct neat_segment *segment, u64 nbytes,
					struct dma_buf *foreign)
{
	struct neat_buffer *buffer = kzalloc(sizeof(*buffer), GFP_KERNEL_ACCOUNT);

	if (!buffer)
		return NULL;
	if (foreign) {
		buffer->foreign = neat_foreign_create(buffer, foreign);
		if (!buffer->foreign) {
			kfree(buffer);
			return NULL;
		}
	}
	kref_init(&buffer->ref);
	mutex_init(&buffer->lock);
	init_waitqueue_head(&buffer->changed);
	INIT_LIST_HEAD(&buffer->holds);
	INIT_LIST_HEAD(&buffer->jobs);
	INIT_LIST_HEAD(&buffer->spans);
	dma_resv_init(&buffer->own_resv);
	buffer->resv = foreign ? foreign->resv : &buffer->own_resv;
	buffer->page_count = DIV_ROUND_UP_ULL(foreign ? foreign->size : nbytes, PAGE_SIZE);
	buffer->nbytes = nbytes;
	buffer->uid = current_fsuid();
	buffer->born_ns = ktime_get_ns();
	buffer->segment = segment;
	kref_get(&segment->ref);
	return buffer;
}

static void buffer_free(struct neat_buffer *buffer)
{
	if (buffer->charged)
		neat_quota_uncharge(buffer->uid, neat_bytes(buffer->page_count), 0);
	if (buffer->foreign)
		neat_foreign_free(buffer->foreign);
	neat_cpu_forget(buffer, NULL);
	dma_resv_fini(&buffer->own_resv);
	neat_segment_put(buffer->segment);
	kfree(buffer);
}

/* Entered with segment->lock, so a lookup under that lock may take a reference. */
static void buffer_release(struct kref *ref)
{
	struct neat_buffer *buffer = container_of(ref, struct neat_buffer, ref);
	struct neat_segment *segment = buffer->segment;
	unsigned int i;

	for (i = 0; buffer->foreign && i < NEAT_ABI_TAGS_MAX; i++)
		neat_foreign_unmap(buffer, i);
	segment->used_pages -= buffer->page_count;
	if (buffer->id) {
		trace_neat_buffer_free(buffer);
		rb_erase(&buffer->id_node, &segment->buffers);
	}
	neat_scrub_give(segment, &buffer->extent);
	neat_extent_give(&segment->extents, &buffer->extent);
	mutex_unlock(&segment->lock);
	buffer_free(buffer);
}

void neat_buffer_put(struct neat_buffer *buffer)
{
	might_lock(&buffer->segment->lock);
	kref_put_mutex(&buffer->ref, buffer_release, &buffer->segment->lock);
}

/* Reserve the buffer's pages in its segment, and zero them unless the buffer is foreign. */
static int take_pages(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;
	unsigned long pages = buffer->page_count, dirty = 0, first;
	int err;

	/* A user's own segments were charged whole. */
	if (!uid_eq(buffer->uid, segment->uid)) {
		/* A pin outlives the buffer, so the next owner has to be the same user. */
		if (segment->flags & NEAT_ABI_SEGMENT_PINNABLE)
			return -EACCES;
		err = neat_quota_charge(buffer->uid, neat_bytes(pages), 0);
		if (err)
			return err;
		buffer->charged = true;
	}
	mutex_lock(&segment->lock);
	buffer->untracked = segment->settling;
	if (segment->destroyed)
		err = -ESTALE;
	else if (pages > segment->page_count - segment->used_pages)
		err = -ENOSPC;
	else
		err = neat_extent_take(&segment->extents, &buffer->extent,
				       buffer->foreign ? 1 : pages);
	if (!err)
		segment->used_pages += pages;
	if (!err && !buffer->foreign)
		dirty = neat_scrub_take(segment, &buffer->extent, &first);
	mutex_unlock(&segment->lock);
	if (dirty)
		neat_backing_clear(segment, first, dirty);
	return err;
}

/* An xarray would allocate a chain of nodes for numbers as large and sparse as ids. */
static void assign_id(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;
	struct rb_node *last;

	mutex_lock(&segment->lock);
	buffer->id = atomic64_inc_return(&last_id);
	/* Ids only grow. */
	last = rb_last(&segment->buffers);
	rb_link_node(&buffer->id_node, last, last ? &last->rb_right : &segment->buffers.rb_node);
	rb_insert_color(&buffer->id_node, &segment->buffers);
	mutex_unlock(&segment->lock);
}

struct neat_buffer *neat_buffer_find(struct neat_segment *segment, u64 id)
{
	struct rb_node *node = segment->buffers.rb_node;

	lockdep_assert_held(&segment->lock);
	while (node) {
		struct neat_buffer *buffer = rb_entry(node, struct neat_buffer, id_node);

		if (buffer->id == id)
			return buffer;
		node = id < buffer->id ? node->rb_left : node->rb_right;
	}
	return NULL;
}

/* Returns a buffer with one reference and no holder: zeroed, or in a budget, @foreign. */
struct neat_buffer *neat_buffer_carve(struct neat_segment *segment, u64 nbytes,
				      struct dma_buf *foreign)
{
	struct neat_buffer *buffer;
	int err;

	if (!nbytes)
		return ERR_PTR(-EINVAL);
	if (nbytes > U64_MAX - (PAGE_SIZE - 1))
		return ERR_PTR(-EOVERFLOW);
	if (nbytes > neat_bytes(segment->page_count))
		return ERR_PTR(-ENOSPC);
	buffer = buffer_alloc(segment, nbytes, foreign);
	if (!buffer)
		return ERR_PTR(-ENOMEM);
	err = take_pages(buffer);
	if (err) {
		buffer_free(buffer);
		return ERR_PTR(err);
	}

	if (!foreign)
		neat_backing_evict(buffer, neat_buffer_whole(buffer));
	mutex_lock(&buffer->lock);
	/* Zeroes left in the cache would be lost at the first invalidate. */
	neat_cache_clean(buffer, neat_buffer_whole(buffer));
	neat_buffer_publish_status(buffer);
	mutex_unlock(&buffer->lock);

	assign_id(buffer);
	trace_neat_buffer_carve(buffer);
	return buffer;
}
