// SPDX-License-Identifier: GPL-2.0-only
/*
 * Other exporters' DMA-BUFs. They hide their pages and sync only whole, so each
 * is one buffer, of a budget or of a stand-in segment, mapped through its exporter.
 */
#include <linux/dma-map-ops.h>
#include <linux/fs.h>

#include "internal.h"

/*
 * A dma-heap syncs all attachments, and takes no lock against one being mapped or
 * unmapped. Many buffers may wrap one DMA-BUF, so the lock must be the DMA-BUF's.
 * Some exporters take the reservation lock to sync; nothing else needs the inode's.
 */
static void lock_exporter(struct neat_foreign *foreign)
{
	inode_lock(file_inode(foreign->dmabuf->file));
}

static void unlock_exporter(struct neat_foreign *foreign)
{
	inode_unlock(file_inode(foreign->dmabuf->file));
}

static struct neat_buffer *wrap(struct dma_buf *dmabuf)
{
	struct neat_segment *segment = neat_segment_create_stand_in(dmabuf->size);
	struct neat_buffer *buffer;
	int err;

	if (IS_ERR(segment))
		return ERR_CAST(segment);
	mutex_lock(&neat_lock);
	err = neat_segment_register(segment);
	mutex_unlock(&neat_lock);
	buffer = err ? ERR_PTR(err) : neat_buffer_carve(segment, dmabuf->size, dmabuf);
	neat_segment_put(segment);
	return buffer;
}

/* A reference to the buffer behind any DMA-BUF. */
struct neat_buffer *neat_buffer_from_dmabuf(struct dma_buf *dmabuf)
{
	struct neat_buffer *buffer = neat_export_unwrap(dmabuf);

	if (!(dmabuf->file->f_mode & FMODE_READ))
		return ERR_PTR(-EACCES);
	if (!buffer)
		return wrap(dmabuf);
	kref_get(&buffer->ref);
	return buffer;
}

/* Make the DMA-BUF @fd a buffer of the budget @segment. */
struct neat_buffer *neat_foreign_carve(struct neat_segment *segment, int fd, u64 nbytes)
{
	struct dma_buf *dmabuf = dma_buf_get(fd);
	struct neat_buffer *buffer;

	if (IS_ERR(dmabuf))
		return ERR_PTR(-EBADF);
	if ((dmabuf->file->f_flags & O_ACCMODE) != O_RDWR)
		buffer = ERR_PTR(-EACCES);
	else if (nbytes > dmabuf->size || neat_export_unwrap(dmabuf))
		buffer = ERR_PTR(-EINVAL);
	else
		buffer = neat_buffer_carve(segment, nbytes, dmabuf);
	dma_buf_put(dmabuf);
	return buffer;
}

static enum dma_data_direction direction_of(const struct neat_buffer *buffer, unsigned int tag)
{
	return buffer->segment->tags[tag].read_only ? DMA_TO_DEVICE : DMA_BIDIRECTIONAL;
}

static int check_mapping(struct device *dev, struct sg_table *sgt)
{
	bool translated = neat_dma_is_translated(dev);
	struct scatterlist *sg;
	unsigned int i;

	/* A bounce buffer holds at most 256 KiB, so more than that fails to map at all. */
	if (IS_ERR(sgt))
		return !translated && dma_addressing_limited(dev) ? -ERANGE : PTR_ERR(sgt);
	for_each_sgtable_dma_sg(sgt, sg, i)
		if (!translated && !get_dma_ops(dev) && neat_sg_is_bounced(dev, sg))
			return -ERANGE;
	if (!neat_dma_is_in_reach(dev, sgt))
		return -ERANGE;
	if (!neat_dma_is_contiguous(sgt))
		return translated ? -EADDRNOTAVAIL : -EMEDIUMTYPE;
	return 0;
}

static void set_table(struct neat_buffer *buffer, unsigned int tag, struct sg_table *sgt)
{
	down_write(&buffer->segment->tag_lock);
	buffer->foreign->maps[tag].sgt = sgt;
	up_write(&buffer->segment->tag_lock);
}

static int attach(struct neat_buffer *buffer, unsigned int tag, struct device *dev)
{
	struct neat_foreign *foreign = buffer->foreign;
	struct dma_buf_attachment *attachment = dma_buf_attach(foreign->dmabuf, dev);
	struct sg_table *sgt;
	int err;

	if (IS_ERR(attachment))
		return PTR_ERR(attachment);
	sgt = dma_buf_map_attachment_unlocked(attachment, direction_of(buffer, tag));
	err = check_mapping(dev, sgt);
	if (!err) {
		foreign->maps[tag].attachment = attachment;
		set_table(buffer, tag, sgt);
		return 0;
	}
	if (!IS_ERR(sgt))
		dma_buf_unmap_attachment_unlocked(attachment, sgt, direction_of(buffer, tag));
	dma_buf_detach(foreign->dmabuf, attachment);
	return err;
}

/* An import costs nothing until it takes up an engine's addresses, which all users share. */
static int charge(struct neat_buffer *buffer)
{
	int err;

	if (buffer->charged || !neat_segment_is_stand_in(buffer->segment))
		return 0;
	err = neat_quota_charge(buffer->uid, neat_bytes(buffer->page_count), 0);
	buffer->charged = !err;
	return err;
}

/* A revoke clears the tag and then unmaps under segment->lock, so it misses nothing made here. */
int neat_foreign_map(struct neat_buffer *buffer, unsigned int tag, struct neat_engine *engine)
{
	struct neat_segment *segment = buffer->segment;
	int err;

	mutex_lock(&segment->lock);
	down_read(&segment->tag_lock);
	err = segment->tags[tag].engine == engine ? 0 : -ENODEV;
	up_read(&segment->tag_lock);
	if (!err && !buffer->foreign->maps[tag].sgt) {
		lock_exporter(buffer->foreign);
		err = charge(buffer) ?: attach(buffer, tag, engine->dev);
		unlock_exporter(buffer->foreign);
	}
	mutex_unlock(&segment->lock);
	return err;
}

void neat_foreign_unmap(struct neat_buffer *buffer, unsigned int tag)
{
	struct neat_foreign_map map = buffer->foreign->maps[tag];

	lockdep_assert_held(&buffer->segment->lock);
	if (!map.sgt)
		return;
	set_table(buffer, tag, NULL);
	lock_exporter(buffer->foreign);
	dma_buf_unmap_attachment_unlocked(map.attachment, map.sgt, direction_of(buffer, tag));
	dma_buf_detach(buffer->foreign->dmabuf, map.attachment);
	unlock_exporter(buffer->foreign);
}

/*
 * The rest stands in for cache.c's work on the CPU's cache. The exporter may take
 * the reservation lock, so it runs outside buffer->lock.
 *
 * Some exporters count begins and ends, as ION does for its kernel mapping, while
 * neat's callers flush twice, or die. So the pairs are made here.
 */

/*
 * dma_buf_begin_cpu_access() would go on to wait for fences, with no timeout, and
 * could then fail after the exporter has counted. The callers have done their waiting.
 */
static int begin_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	return dmabuf->ops->begin_cpu_access ? dmabuf->ops->begin_cpu_access(dmabuf, direction) : 0;
}

/* Both directions, since on 32-bit Arm the end of a mere read invalidates. */
static void end_access(struct dma_buf *dmabuf)
{
	dma_buf_end_cpu_access(dmabuf, DMA_BIDIRECTIONAL);
}

void neat_foreign_clean(struct neat_buffer *buffer)
{
	struct neat_foreign *foreign = buffer->foreign;

	neat_count_sync(buffer->segment, neat_buffer_whole(buffer));
	lock_exporter(foreign);
	/* Only in this direction does a begin leave the CPU's writes alone. */
	if (foreign->begun || !begin_access(foreign->dmabuf, DMA_TO_DEVICE))
		end_access(foreign->dmabuf);
	foreign->begun = false;
	unlock_exporter(foreign);
}

/*
 * The exporter invalidates the whole buffer, open writes included. So unless the
 * caller is @alone, it is asked only if an engine wrote, and after a flush.
 */
int neat_foreign_to_cpu(struct neat_buffer *buffer, bool write, bool alone)
{
	struct neat_foreign *foreign = buffer->foreign;
	struct neat_job *job;
	bool stale;
	int err;

	mutex_lock(&buffer->lock);
	stale = foreign->stale;
	foreign->stale = false;
	list_for_each_entry(job, &buffer->jobs, buffer_node)
		stale |= job->access.write && job->engine && !job->engine->snoops;
	mutex_unlock(&buffer->lock);
	if (!alone && !stale)
		return 0;
	if (!alone)
		neat_foreign_clean(buffer);

	neat_count_sync(buffer->segment, neat_buffer_whole(buffer));
	lock_exporter(foreign);
	err = begin_access(foreign->dmabuf, write ? DMA_BIDIRECTIONAL : DMA_FROM_DEVICE);
	if (!err && foreign->begun)
		end_access(foreign->dmabuf);
	foreign->begun |= !err;
	unlock_exporter(foreign);
	if (err) {
		mutex_lock(&buffer->lock);
		foreign->stale = true;
		mutex_unlock(&buffer->lock);
	}
	return err == -ERESTARTSYS ? -EINTR : err;
}

int neat_foreign_to_engine(struct neat_job *job)
{
	if (job->engine && job->engine->snoops)
		return neat_foreign_to_cpu(job->buffer, false, false);
	neat_foreign_clean(job->buffer);
	return 0;
}

struct neat_foreign *neat_foreign_create(struct dma_buf *dmabuf)
{
	struct neat_foreign *foreign = kzalloc(sizeof(*foreign), GFP_KERNEL_ACCOUNT);

	if (foreign) {
		foreign->dmabuf = dmabuf;
		get_dma_buf(dmabuf);
	}
	return foreign;
}

void neat_foreign_free(struct neat_foreign *foreign)
{
	if (foreign->begun) {
		lock_exporter(foreign);
		end_access(foreign->dmabuf);
		unlock_exporter(foreign);
	}
	dma_buf_put(foreign->dmabuf);
	kfree(foreign);
}
