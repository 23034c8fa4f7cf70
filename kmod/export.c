// SPDX-License-Identifier: GPL-2.0-only
/*
 * A buffer as a DMA-BUF. Each export is a dma_buf of its own, so that it has its
 * own access mode; all share the buffer's fences. The export of foreign memory
 * passes each operation on, and exists so that the fd holds the neat buffer.
 */
#include <linux/module.h>
#include <linux/vmalloc.h>

#include "internal.h"

struct neat_export {
	struct neat_buffer *buffer;
	struct dma_buf *foreign;
	bool writable;
	bool weak;
};

static int export_attach(struct dma_buf *dmabuf, struct dma_buf_attachment *outer)
{
	const struct neat_export *export = dmabuf->priv;

	if (export->foreign)
		outer->priv = dma_buf_attach(export->foreign, outer->dev);
	return PTR_ERR_OR_ZERO(outer->priv);
}

static void export_detach(struct dma_buf *dmabuf, struct dma_buf_attachment *outer)
{
	const struct neat_export *export = dmabuf->priv;

	if (export->foreign)
		dma_buf_detach(export->foreign, outer->priv);
}

static struct sg_table *export_map(struct dma_buf_attachment *outer,
				   enum dma_data_direction direction)
{
	const struct neat_export *export = outer->dmabuf->priv;
	struct neat_buffer *buffer = export->buffer;
	struct neat_attachment *attachment;
	int err;

	/* Many importers ask for both directions only to read, so those are narrowed. */
	if (!export->writable && direction == DMA_FROM_DEVICE)
		return ERR_PTR(-EACCES);
	if (!export->writable)
		direction = DMA_TO_DEVICE;
	if (export->foreign)
		return dma_buf_map_attachment(outer->priv, direction);

	attachment = kzalloc(sizeof(*attachment), GFP_KERNEL);
	if (!attachment)
		return ERR_PTR(-ENOMEM);
	INIT_LIST_HEAD(&attachment->node);
	err = neat_dma_map(&attachment->dma, outer->dev, buffer->segment, buffer->extent.first,
			   buffer->page_count, direction != DMA_TO_DEVICE);
	if (err) {
		kfree(attachment);
		return ERR_PTR(err);
	}
	if (!neat_dev_snoops(outer->dev)) {
		mutex_lock(&buffer->lock);
		list_add(&attachment->node, &buffer->attachments);
		neat_cache_clean(buffer, neat_buffer_whole(buffer));
		mutex_unlock(&buffer->lock);
	}
	return &attachment->dma.sgt;
}

static void export_unmap(struct dma_buf_attachment *outer, struct sg_table *sgt,
			 enum dma_data_direction direction)
{
	const struct neat_export *export = outer->dmabuf->priv;
	struct neat_buffer *buffer = export->buffer;
	struct neat_attachment *attachment;

	if (export->foreign) {
		dma_buf_unmap_attachment(outer->priv, sgt,
					 export->writable ? direction : DMA_TO_DEVICE);
		return;
	}
	attachment = container_of(sgt, struct neat_attachment, dma.sgt);
	mutex_lock(&buffer->lock);
	/* This may be the last mapping through which the device's writes can be made visible. */
	if (!list_empty(&attachment->node) && attachment->dma.direction != DMA_TO_DEVICE) {
		neat_cache_clean(buffer, neat_buffer_whole(buffer));
		neat_cache_invalidate(buffer, neat_buffer_whole(buffer));
	}
	list_del(&attachment->node);
	mutex_unlock(&buffer->lock);
	neat_dma_unmap(&attachment->dma);
	kfree(attachment);
}

/* DMA_BUF_SYNC_WRITE is DMA_TO_DEVICE, and DMA_BUF_SYNC_READ is DMA_FROM_DEVICE. */
static struct neat_access whole(const struct neat_export *export, enum dma_data_direction direction)
{
	return (struct neat_access){
		.range = { 0, export->buffer->nbytes },
		.write = export->writable && direction != DMA_FROM_DEVICE,
	};
}

static int export_begin_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	const struct neat_export *export = dmabuf->priv;
	struct neat_access access = whole(export, direction);

	return neat_cpu_begin(export->buffer, export, &access, NEAT_CPU_EXTERNAL,
			      MAX_SCHEDULE_TIMEOUT);
}

static int export_end_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	const struct neat_export *export = dmabuf->priv;
	struct neat_access access = whole(export, direction);

	neat_cpu_end(export->buffer, export, &access, 0);
	return 0;
}

static int export_mmap(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	const struct neat_export *export = dmabuf->priv;

	return neat_mmap_buffer(export->buffer, vma, vma->vm_pgoff, export->writable, false);
}

static int export_vmap(struct dma_buf *dmabuf, struct iosys_map *map)
{
	const struct neat_export *export = dmabuf->priv;
	const struct neat_buffer *buffer = export->buffer;
	const struct neat_segment *segment = buffer->segment;
	bool uncached = segment->flags & NEAT_ABI_SEGMENT_UNCACHED;
	void *address;

	if (export->foreign)
		return dma_buf_vmap(export->foreign, map);
	address = vmap(segment->pages + buffer->extent.first, buffer->page_count, VM_MAP,
		       uncached ? pgprot_writecombine(PAGE_KERNEL) : PAGE_KERNEL);
	if (!address)
		return -ENOMEM;
	iosys_map_set_vaddr(map, address);
	return 0;
}

static void export_vunmap(struct dma_buf *dmabuf, struct iosys_map *map)
{
	const struct neat_export *export = dmabuf->priv;
	/* @map is the caller's record, which dma_buf_vunmap() would clear under it. */
	struct iosys_map inner = *map;

	if (export->foreign)
		dma_buf_vunmap(export->foreign, &inner);
	else
		vunmap(map->vaddr);
}

NEAT_VMAP_OP(export_vmap)
NEAT_VUNMAP_OP(export_vunmap)

static void count_export(const struct neat_export *export, int step)
{
	struct neat_buffer *buffer = export->buffer;

	mutex_lock(&buffer->lock);
	if (step > 0)
		neat_cache_distrust(buffer);
	else
		neat_cpu_forget(buffer, export);
	/* Nobody will distrust the caches after the last export, so leave them right. */
	if (step < 0 && export->writable) {
		neat_cache_clean(buffer, neat_buffer_whole(buffer));
		neat_cache_written(buffer, neat_buffer_whole(buffer));
	}
	buffer->exports += step;
	buffer->holders += export->weak ? 0 : step;
	neat_buffer_publish_status(buffer);
	mutex_unlock(&buffer->lock);
}

static void export_release(struct dma_buf *dmabuf)
{
	struct neat_export *export = dmabuf->priv;

	count_export(export, -1);
	neat_buffer_put(export->buffer);
	kfree(export);
}

#define EXPORT_OPS					\
	.attach = export_attach,			\
	.detach = export_detach,			\
	.map_dma_buf = export_map,			\
	.unmap_dma_buf = export_unmap,			\
	.begin_cpu_access = export_begin_cpu_access,	\
	.end_cpu_access = export_end_cpu_access,	\
	.mmap = export_mmap,				\
	.release = export_release

static const struct dma_buf_ops plain_ops = { EXPORT_OPS };
static const struct dma_buf_ops vmap_ops = {
	EXPORT_OPS,
	.vmap = export_vmap_for_kernel,
	.vunmap = export_vunmap_for_kernel,
};

/*
 * A kernel mapping says nothing of direction, so a read-only export has none.
 * The operation must then be absent: the DMA-BUF core warns if one refuses.
 */
static bool allows_vmap(const struct neat_export *export)
{
	return export->writable && export->buffer->segment->cpu != NEAT_ABI_CPU_NONE &&
	       (!export->foreign || export->foreign->ops->vmap);
}

/* The buffer behind one of our own DMA-BUFs, else NULL. No reference is taken. */
struct neat_buffer *neat_export_unwrap(struct dma_buf *dmabuf)
{
	const struct neat_export *export = dmabuf->priv;

	return dmabuf->ops->release == export_release ? export->buffer : NULL;
}

/* Takes over the reference to @buffer if it succeeds. */
static struct dma_buf *export_create(struct neat_buffer *buffer, bool writable, bool weak)
{
	struct neat_export *export = kmalloc(sizeof(*export), GFP_KERNEL_ACCOUNT);
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;

	if (!export)
		return ERR_PTR(-ENOMEM);
	*export = (struct neat_export){ .buffer = buffer, .writable = writable, .weak = weak };
	if (buffer->foreign)
		export->foreign = buffer->foreign->dmabuf;
	info.ops = allows_vmap(export) ? &vmap_ops : &plain_ops;
	info.size = export->foreign ? export->foreign->size : neat_bytes(buffer->page_count);
	info.flags = writable ? O_RDWR : O_RDONLY;
	info.resv = buffer->resv;
	info.priv = export;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf))
		kfree(export);
	else
		count_export(export, 1);
	return dmabuf;
}

int neat_ioctl_buffer_export(struct neat_call *call)
{
	const struct neat_ioc_export *arg = call->arg;
	bool writable, write = arg->mode & NEAT_ABI_WRITE;
	struct neat_buffer *buffer;
	struct dma_buf *dmabuf;

	if (!arg->mode || arg->mode > NEAT_ABI_READ_WRITE)
		return -EINVAL;
	buffer = neat_hold_get(call->link, arg->id, &writable);
	if (!buffer)
		return -ENOENT;
	dmabuf = write && !writable ? ERR_PTR(-EACCES) :
		 export_create(buffer, write, arg->flags & NEAT_ABI_EXPORT_WEAK);
	if (IS_ERR(dmabuf)) {
		neat_buffer_put(buffer);
		return PTR_ERR(dmabuf);
	}
	call->file = dmabuf->file;
	return 0;
}
