// SPDX-License-Identifier: GPL-2.0-only
/*
 * Other exporters' DMA-BUFs. Each is one buffer, of a budget or of a stand-in segment,
 * however often it is imported. Engines map it through its exporter.
 */
#include <linux/dma-map-ops.h>
#include <linux/fs.h>
#include <linux/hashtable.h>

#include "internal.h"

static DEFINE_SPINLOCK(table_lock);
static DEFINE_HASHTABLE(table, 8);

/*
 * Return a reference to the live buffer of @dmabuf. If there is none, return NULL,
 * and enter @candidate, unless that is NULL.
 */
static struct neat_buffer *find_or_add(struct dma_buf *dmabuf, struct neat_buffer *candidate)
{
	struct neat_foreign *foreign;

	spin_lock(&table_lock);
	hash_for_each_possible(table, foreign, node, (unsigned long)dmabuf)
		if (foreign->dmabuf == dmabuf && kref_get_unless_zero(&foreign->buffer->ref))
			break;
	if (!foreign && candidate)
		hash_add(table, &candidate->foreign->node, (unsigned long)dmabuf);
	spin_unlock(&table_lock);
	return foreign ? foreign->buffer : NULL;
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
	struct neat_buffer *buffer = neat_export_unwrap(dmabuf), *earlier;

	if (!(dmabuf->file->f_mode & FMODE_READ))
		return ERR_PTR(-EACCES);
	if (buffer) {
		kref_get(&buffer->ref);
		return buffer;
	}
	earlier = find_or_add(dmabuf, NULL);
	if (earlier)
		return earlier;
	buffer = wrap(dmabuf);
	/* Another import may have got there meanwhile. */
	earlier = IS_ERR(buffer) ? NULL : find_or_add(dmabuf, buffer);
	if (earlier)
		neat_buffer_put(buffer);
	return earlier ?: buffer;
}

static struct neat_buffer *carve_once(struct neat_segment *segment, struct dma_buf *dmabuf,
				      u64 nbytes)
{
	struct neat_buffer *buffer = neat_buffer_carve(segment, nbytes, dmabuf), *earlier;

	if (IS_ERR(buffer))
		return buffer;
	earlier = find_or_add(dmabuf, buffer);
	if (!earlier) {
		neat_dmabuf_set_name(dmabuf, buffer);
		return buffer;
	}
	neat_buffer_put(earlier);
	neat_buffer_put(buffer);
	return ERR_PTR(-EINVAL);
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
		buffer = carve_once(segment, dmabuf, nbytes);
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

static void set_map(struct neat_buffer *buffer, unsigned int tag, struct neat_foreign_map map)
{
	down_write(&buffer->segment->tag_lock);
	buffer->foreign->maps[tag] = map;
	up_write(&buffer->segment->tag_lock);
}

static int attach(struct neat_buffer *buffer, unsigned int tag, struct neat_engine *engine)
{
	struct dma_buf *dmabuf = buffer->foreign->dmabuf;
	struct neat_foreign_map map = { .attachment = dma_buf_attach(dmabuf, engine->dev) };
	int err;

	if (IS_ERR(map.attachment))
		return PTR_ERR(map.attachment);
	map.sgt = dma_buf_map_attachment_unlocked(map.attachment, direction_of(buffer, tag));
	err = check_mapping(engine->dev, map.sgt);
	if (!err && !(engine->snoops && neat_platform_snoops())) {
		map.pages = neat_sync_find_pages(engine->dev, sg_dma_address(map.sgt->sgl),
						 buffer->page_count);
		err = PTR_ERR_OR_ZERO(map.pages);
	}
	if (!err) {
		set_map(buffer, tag, map);
		return 0;
	}
	if (!IS_ERR(map.sgt))
		dma_buf_unmap_attachment_unlocked(map.attachment, map.sgt,
						  direction_of(buffer, tag));
	dma_buf_detach(dmabuf, map.attachment);
	return err;
}

/* An import is charged only once it takes up an engine's addresses, which all users share. */
static int charge(struct neat_buffer *buffer)
{
	int err;

	if (buffer->charged || !neat_segment_is_stand_in(buffer->segment))
		return 0;
	err = neat_quota_charge(buffer->uid, neat_bytes(buffer->page_count), 0);
	buffer->charged = !err;
	return err;
}

/* An unbind clears the tag, then unmaps under segment->lock, so it sees any mapping made here. */
int neat_foreign_map(struct neat_buffer *buffer, unsigned int tag, struct neat_engine *engine)
{
	struct neat_segment *segment = buffer->segment;
	int err;

	mutex_lock(&segment->lock);
	down_read(&segment->tag_lock);
	err = segment->tags[tag].engine == engine ? 0 : -ENODEV;
	up_read(&segment->tag_lock);
	if (!err && !buffer->foreign->maps[tag].sgt) {
		neat_foreign_lock(buffer->foreign);
		err = charge(buffer) ?: attach(buffer, tag, engine);
		neat_foreign_unlock(buffer->foreign);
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
	neat_foreign_lock(buffer->foreign);
	set_map(buffer, tag, (struct neat_foreign_map){});
	/* Most exporters invalidate as they unmap, and the CPU may have written since the job. */
	if (map.pages && direction_of(buffer, tag) != DMA_TO_DEVICE)
		neat_sync_pages(map.pages, neat_buffer_whole(buffer), false);
	dma_buf_unmap_attachment_unlocked(map.attachment, map.sgt, direction_of(buffer, tag));
	dma_buf_detach(buffer->foreign->dmabuf, map.attachment);
	neat_foreign_unlock(buffer->foreign);
	kvfree(map.pages);
}

struct neat_foreign *neat_foreign_create(struct neat_buffer *buffer, struct dma_buf *dmabuf)
{
	struct neat_foreign *foreign = kzalloc(sizeof(*foreign), GFP_KERNEL_ACCOUNT);

	if (foreign) {
		foreign->buffer = buffer;
		foreign->dmabuf = dmabuf;
		get_dma_buf(dmabuf);
	}
	return foreign;
}

void neat_foreign_free(struct neat_foreign *foreign)
{
	spin_lock(&table_lock);
	hash_del(&foreign->node);
	spin_unlock(&table_lock);
	if (foreign->begun) {
		neat_foreign_lock(foreign);
		neat_foreign_end_access(foreign);
		neat_foreign_unlock(foreign);
	}
	dma_buf_put(foreign->dmabuf);
	kfree(foreign);
}
