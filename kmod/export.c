// SPDX-License-Identifier: GPL-2.0-only
/*
 * A buffer as a DMA-BUF. An export is a dma_buf of its own, so that it has its own
 * access mode; all share the buffer's fences. The export of a foreign buffer passes
 * each operation on to its exporter, and exists so that the fd holds the neat buffer.
 */
#include <linux/fdtable.h>
#include <linux/module.h>
#include <linux/vmalloc.h>
#include <uapi/linux/dma-buf.h>

#include "internal.h"

struct neat_export {
	struct neat_buffer *buffer;
	struct dma_buf *foreign;
	bool writable;
	bool weak;
};

/* The DMA-BUF core does not export its file operations, so the first export records them. */
static const struct file_operations *dmabuf_fops;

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

/*
 * An importer that states no limit gets none, as from the CMA heap, rather than the DMA
 * API's 64 KiB: many drivers for contiguous memory look only at the first entry.
 */
static unsigned int max_entry(const struct device *dev)
{
	return dev->dma_parms && dev->dma_parms->max_segment_size ?
		       dev->dma_parms->max_segment_size : UINT_MAX;
}

static struct sg_table *export_map(struct dma_buf_attachment *outer,
				   enum dma_data_direction direction)
{
	const struct neat_export *export = outer->dmabuf->priv;
	struct neat_buffer *buffer = export->buffer;
	struct neat_dma *dma;
	int err;

	/* Many importers ask for both directions only to read. An IOMMU can hold them to that. */
	if (!export->writable && direction == DMA_BIDIRECTIONAL &&
	    neat_dma_is_translated(outer->dev))
		direction = DMA_TO_DEVICE;
	if (!export->writable && direction != DMA_TO_DEVICE)
		return ERR_PTR(-EACCES);
	if (export->foreign)
		return dma_buf_map_attachment(outer->priv, direction);

	dma = kmalloc(sizeof(*dma), GFP_KERNEL);
	if (!dma)
		return ERR_PTR(-ENOMEM);
	err = neat_dma_map(dma, outer->dev, buffer->segment, buffer->extent.first,
			   buffer->page_count, direction != DMA_TO_DEVICE, max_entry(outer->dev));
	if (err) {
		kfree(dma);
		return ERR_PTR(err);
	}
	/* This outlasts the mapping: some drivers note the physical address, and detach. */
	if (!neat_dev_snoops(outer->dev)) {
		mutex_lock(&buffer->lock);
		buffer->importer_reads = true;
		buffer->importer_writes |= direction != DMA_TO_DEVICE;
		neat_cache_clean(buffer, neat_buffer_whole(buffer));
		mutex_unlock(&buffer->lock);
	}
	return &dma->sgt;
}

/* Under buffer->lock: let the CPU see what importers wrote, and lose none of its own writes. */
static void take_back(struct neat_buffer *buffer)
{
	neat_cache_clean(buffer, neat_buffer_whole(buffer));
	neat_cache_invalidate(buffer, neat_buffer_whole(buffer));
}

static void export_unmap(struct dma_buf_attachment *outer, struct sg_table *sgt,
			 enum dma_data_direction direction)
{
	const struct neat_export *export = outer->dmabuf->priv;
	struct neat_buffer *buffer = export->buffer;
	struct neat_dma *dma;

	if (export->foreign) {
		dma_buf_unmap_attachment(outer->priv, sgt,
					 export->writable ? direction : DMA_TO_DEVICE);
		return;
	}
	dma = container_of(sgt, struct neat_dma, sgt);
	if (!neat_dev_snoops(dma->dev) && dma->direction != DMA_TO_DEVICE) {
		mutex_lock(&buffer->lock);
		take_back(buffer);
		mutex_unlock(&buffer->lock);
	}
	neat_dma_unmap(dma);
	kfree(dma);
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

	return neat_mmap_export(export->buffer, vma, export->writable);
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
		neat_cache_untrack(buffer);
	else
		neat_cpu_forget(buffer, export);
	/* Flush now: once the last export is closed, jobs stop assuming unannounced CPU writes. */
	if (step < 0 && export->writable) {
		neat_cache_clean(buffer, neat_buffer_whole(buffer));
		neat_cache_written(buffer, neat_buffer_whole(buffer));
	}
	buffer->exports += step;
	if (!buffer->exports) {
		if (buffer->importer_writes)
			take_back(buffer);
		buffer->importer_reads = false;
		buffer->importer_writes = false;
	}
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

/* Name it SEGMENT:ID, for /sys/kernel/debug/dma_buf. The segment's name is cut to fit. */
void neat_dmabuf_set_name(struct dma_buf *dmabuf, const struct neat_buffer *buffer)
{
	int room = DMA_BUF_NAME_LEN - 1 - snprintf(NULL, 0, ":%llu", buffer->id);
	const struct neat_segment *segment = buffer->segment;
	const char *owner = neat_segment_is_stand_in(segment) ? "import" : segment->name;
	const char *name = kasprintf(GFP_KERNEL | __GFP_NOWARN, "%.*s:%llu", room, owner,
				     buffer->id);

	spin_lock(&dmabuf->name_lock);
	if (!dmabuf->name)
		swap(dmabuf->name, name);
	spin_unlock(&dmabuf->name_lock);
	kfree(name);
}

struct search {
	struct neat_export wanted;
	struct dma_buf *found;
};

static int match_export(const void *context, struct file *file, unsigned int fd)
{
	struct search *search = (struct search *)context;
	struct dma_buf *dmabuf = file->private_data;
	const struct neat_export *export;

	if (file->f_op != READ_ONCE(dmabuf_fops) ||
	    neat_export_unwrap(dmabuf) != search->wanted.buffer)
		return 0;
	export = dmabuf->priv;
	if (export->writable != search->wanted.writable || export->weak != search->wanted.weak)
		return 0;
	get_dma_buf(dmabuf);
	search->found = dmabuf;
	return 1;
}

/*
 * A reference to an equal export that the caller has open, or NULL. A GPU driver locks
 * the reservation object of each DMA-BUF in a job, and fails with EALREADY if two share
 * one. The search goes through the caller's fds, because the buffer can't keep a pointer
 * to an export's file: it is told nothing when that file is freed.
 */
static struct dma_buf *find_open_export(struct neat_buffer *buffer, bool writable, bool weak)
{
	struct search search = { { .buffer = buffer, .writable = writable, .weak = weak } };

	if (READ_ONCE(buffer->exports))
		iterate_fd(current->files, 0, match_export, &search);
	return search.found;
}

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
	if (IS_ERR(dmabuf)) {
		kfree(export);
		return dmabuf;
	}
	kref_get(&buffer->ref);
	count_export(export, 1);
	neat_dmabuf_set_name(dmabuf, buffer);
	WRITE_ONCE(dmabuf_fops, dmabuf->file->f_op);
	return dmabuf;
}

int neat_ioctl_buffer_export(struct neat_call *call)
{
	const struct neat_ioc_export *arg = call->arg;
	bool writable, write = arg->mode & NEAT_ABI_WRITE;
	bool weak = arg->flags & NEAT_ABI_EXPORT_WEAK;
	struct neat_buffer *buffer;
	struct dma_buf *dmabuf;

	if (!arg->mode || arg->mode > NEAT_ABI_READ_WRITE)
		return -EINVAL;
	buffer = neat_hold_get(call->link, arg->id, &writable);
	if (!buffer)
		return -ENOENT;
	if (write && !writable)
		dmabuf = ERR_PTR(-EACCES);
	else
		dmabuf = find_open_export(buffer, write, weak) ?:
			 export_create(buffer, write, weak);
	neat_buffer_put(buffer);
	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);
	call->file = dmabuf->file;
	return 0;
}
