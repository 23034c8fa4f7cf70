// SPDX-License-Identifier: GPL-2.0-only
/*
 * Having the exporter of a foreign buffer sync it. cache.c serves neat's engines by
 * range, but only the exporter knows its own device and the other importers. It syncs
 * the whole buffer and may take the reservation lock, so this runs outside buffer->lock.
 *
 * Some exporters count begins and ends, as ION does for its kernel mapping, while
 * neat's callers may flush twice, or die. So this file keeps the calls in pairs.
 */
#include <linux/fs.h>

#include "internal.h"

/*
 * A dma-heap syncs all attachments, and takes no lock against one being mapped or
 * unmapped. A buffer that is being freed may overlap with the next import of its
 * DMA-BUF, so the lock must be the DMA-BUF's. Nothing else uses that of its inode.
 */
void neat_foreign_lock(struct neat_foreign *foreign)
{
	inode_lock(file_inode(foreign->dmabuf->file));
}

void neat_foreign_unlock(struct neat_foreign *foreign)
{
	inode_unlock(file_inode(foreign->dmabuf->file));
}

static bool is_from(const struct dma_buf *dmabuf, const char *exporter)
{
	return dmabuf->exp_name && !strcmp(dmabuf->exp_name, exporter);
}

/*
 * A dma-heap syncs each mapping in the direction of the CPU's access, which for a
 * read-only mapping must be DMA_TO_DEVICE. That direction invalidates nothing, so it
 * will do only if no other driver is attached, and neat can invalidate by itself.
 * Returns such a mapping, or NULL.
 */
static const struct neat_foreign_map *find_read_only_map(const struct neat_buffer *buffer)
{
	struct dma_buf *dmabuf = buffer->foreign->dmabuf;
	const struct neat_foreign_map *found = NULL;
	struct dma_buf_attachment *attachment;
	int i, others = 0;

	for (i = 0; i < NEAT_ABI_TAGS_MAX; i++) {
		const struct neat_foreign_map *map = &buffer->foreign->maps[i];

		if (!map->sgt)
			continue;
		others--;
		if (buffer->segment->tags[i].read_only && (map->pages || neat_platform_snoops()))
			found = map;
	}
	if (!found)
		return NULL;
	dma_resv_lock(dmabuf->resv, NULL);
	list_for_each_entry(attachment, &dmabuf->attachments, node)
		others++;
	dma_resv_unlock(dmabuf->resv);
	return others ? NULL : found;
}

/*
 * dma_buf_begin_cpu_access() would go on to wait for fences, with no timeout, and
 * could then fail after the exporter has counted. The callers have done their waiting.
 */
static int begin_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	return dmabuf->ops->begin_cpu_access ? dmabuf->ops->begin_cpu_access(dmabuf, direction) : 0;
}

/* Never DMA_FROM_DEVICE: on 32-bit Arm that would invalidate what another mapping wrote. */
void neat_foreign_end_access(struct neat_foreign *foreign)
{
	dma_buf_end_cpu_access(foreign->dmabuf, find_read_only_map(foreign->buffer) ?
						DMA_TO_DEVICE : DMA_BIDIRECTIONAL);
}

static void clean_locked(struct neat_buffer *buffer)
{
	struct neat_foreign *foreign = buffer->foreign;

	neat_count_sync(buffer, neat_buffer_whole(buffer), NULL, false);
	/*
	 * A begin with DMA_TO_DEVICE keeps the CPU's writes, except in videobuf2-dma-sg,
	 * which invalidates a capture buffer whatever it is asked. That one counts no pairs.
	 */
	if (foreign->begun || is_from(foreign->dmabuf, "videobuf2_dma_sg") ||
	    !begin_access(foreign->dmabuf, DMA_TO_DEVICE))
		neat_foreign_end_access(foreign);
	foreign->begun = false;
}

void neat_foreign_clean(struct neat_buffer *buffer)
{
	neat_foreign_lock(buffer->foreign);
	clean_locked(buffer);
	neat_foreign_unlock(buffer->foreign);
}

static int invalidate_locked(struct neat_buffer *buffer, bool write)
{
	const struct neat_foreign_map *read_only = find_read_only_map(buffer);
	enum dma_data_direction direction = write ? DMA_BIDIRECTIONAL : DMA_FROM_DEVICE;
	struct neat_foreign *foreign = buffer->foreign;
	int err;

	neat_count_sync(buffer, neat_buffer_whole(buffer), NULL, true);
	err = begin_access(foreign->dmabuf, read_only ? DMA_TO_DEVICE : direction);
	if (err)
		return err == -ERESTARTSYS ? -EINTR : err;
	if (read_only && read_only->pages)
		neat_sync_pages(read_only->pages, neat_buffer_whole(buffer), true);
	if (foreign->begun)
		neat_foreign_end_access(foreign);
	foreign->begun = true;
	return 0;
}

/*
 * The exporter's invalidate would drop what another mapping is writing, so it is
 * skipped once any writer has started. Each writer passes through here first, with
 * its span open, so none can start during an invalidate either.
 */
int neat_foreign_to_cpu(struct neat_buffer *buffer, bool write)
{
	struct neat_foreign *foreign = buffer->foreign;
	bool writing, unannounced;
	int err = 0;

	neat_foreign_lock(foreign);
	mutex_lock(&buffer->lock);
	writing = foreign->writing && !list_empty(&buffer->spans);
	foreign->writing = writing || write;
	/* Whoever has an fd or a bare address may have left dirty lines. */
	unannounced = buffer->exports || buffer->untracked ||
		      neat_segment_is_stand_in(buffer->segment);
	mutex_unlock(&buffer->lock);
	if (!writing && unannounced)
		clean_locked(buffer);
	if (!writing)
		err = invalidate_locked(buffer, write);
	neat_foreign_unlock(foreign);
	return err;
}

/*
 * videobuf2-vmalloc has no begin or end of CPU access. It flushes only when a device
 * maps the buffer, and importers keep their mappings from one frame to the next.
 */
static int clean_by_mapping(struct dma_buf *dmabuf)
{
	struct dma_buf_attachment *attachment = dma_buf_attach(dmabuf, neat_sync_device());
	struct sg_table *sgt;

	if (IS_ERR(attachment))
		return PTR_ERR(attachment);
	sgt = dma_buf_map_attachment_unlocked(attachment, DMA_TO_DEVICE);
	if (!IS_ERR(sgt))
		dma_buf_unmap_attachment_unlocked(attachment, sgt, DMA_TO_DEVICE);
	dma_buf_detach(dmabuf, attachment);
	return PTR_ERR_OR_ZERO(sgt);
}

int neat_foreign_to_engine(struct neat_job *job)
{
	struct neat_buffer *buffer = job->buffer;
	struct neat_foreign *foreign = buffer->foreign;

	if (job->engine && job->engine->snoops)
		return neat_platform_snoops() ? 0 : neat_foreign_to_cpu(buffer, job->access.write);
	if (!job->engine && is_from(foreign->dmabuf, "videobuf2_vmalloc"))
		return clean_by_mapping(foreign->dmabuf);
	/* Where neat knows the pages, neat_cache_to_engine() has flushed the job's range. */
	if (!job->engine || !READ_ONCE(foreign->maps[job->tag].pages))
		neat_foreign_clean(buffer);
	return 0;
}

/*
 * An external engine may be a driver that writes with the CPU, as uvcvideo does. Its
 * job has no fence, so the exporter may be called before the job is retired.
 */
void neat_foreign_from_engine(struct neat_job *job)
{
	if (job->engine || !job->access.write)
		return;
	neat_foreign_clean(job->buffer);
	/* A reader through a bare address will not map again, so invalidate now. */
	if (READ_ONCE(job->buffer->untracked))
		neat_foreign_to_cpu(job->buffer, false);
}
