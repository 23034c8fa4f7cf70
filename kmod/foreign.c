// SPDX-License-Identifier: GPL-2.0-only
/*
 * Other exporters' DMA-BUFs. They hide their pages and sync only whole, so each
 * is one buffer in a stand-in segment, and is mapped through its exporter.
 */
#include <linux/dma-map-ops.h>

#include "internal.h"

static struct neat_buffer *wrap(struct dma_buf *dmabuf)
{
	struct neat_segment *segment = neat_segment_create_stand_in(dmabuf);
	struct neat_buffer *buffer;
	int err;

	if (IS_ERR(segment))
		return ERR_CAST(segment);
	mutex_lock(&neat_lock);
	err = neat_segment_register(segment);
	mutex_unlock(&neat_lock);
	buffer = err ? ERR_PTR(err) : neat_buffer_carve(segment, dmabuf->size);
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

static enum dma_data_direction direction_of(const struct neat_tag *tag)
{
	return tag->read_only ? DMA_TO_DEVICE : DMA_BIDIRECTIONAL;
}

static int check_mapping(struct device *dev, struct sg_table *sgt)
{
	bool translated = neat_dma_is_translated(dev);

	/* A coherent device without an IOMMU needs a sync only for a bounce buffer. */
	if (!translated && dev_is_dma_coherent(dev) && dma_need_sync(dev, sg_dma_address(sgt->sgl)))
		return -ERANGE;
	if (!neat_dma_is_contiguous(sgt))
		return translated ? -EADDRNOTAVAIL : -EMEDIUMTYPE;
	return 0;
}

int neat_foreign_map(struct neat_segment *segment, struct neat_tag *tag, struct device *dev)
{
	int err;

	tag->attachment = dma_buf_attach(segment->foreign, dev);
	if (IS_ERR(tag->attachment))
		return PTR_ERR(tag->attachment);
	tag->foreign_sgt = dma_buf_map_attachment_unlocked(tag->attachment, direction_of(tag));
	if (IS_ERR(tag->foreign_sgt)) {
		dma_buf_detach(segment->foreign, tag->attachment);
		return PTR_ERR(tag->foreign_sgt);
	}
	err = check_mapping(dev, tag->foreign_sgt);
	if (err)
		neat_foreign_unmap(segment, tag);
	else
		tag->base = sg_dma_address(tag->foreign_sgt->sgl);
	return err;
}

void neat_foreign_unmap(struct neat_segment *segment, struct neat_tag *tag)
{
	dma_buf_unmap_attachment_unlocked(tag->attachment, tag->foreign_sgt, direction_of(tag));
	dma_buf_detach(segment->foreign, tag->attachment);
}
