// SPDX-License-Identifier: GPL-2.0-only
/* Tags: each engine that a segment names maps all of it, once, while it is bound. */
#include <linux/dma-mapping.h>

#include "internal.h"

/* Uncached mappings and an engine that snoops are on different sides of the CPU's cache. */
static bool needs_maintenance(const struct neat_segment *segment, const struct neat_engine *engine)
{
	if (neat_engine_has_cache(engine))
		return true;
	if (segment->flags & NEAT_ABI_SEGMENT_UNCACHED)
		return engine->snoops && !neat_platform_snoops();
	return !engine->snoops;
}

static void sum_up(struct neat_segment *segment)
{
	bool cached = !(segment->flags & NEAT_ABI_SEGMENT_UNCACHED);
	unsigned int i, line = 1;
	bool needs_sync = false;

	for (i = 0; i < segment->tag_count; i++) {
		const struct neat_engine *engine = segment->tags[i].engine;

		if (!engine)
			continue;
		needs_sync |= needs_maintenance(segment, engine);
		line = max(line, engine->cache_line);
		if (cached && !engine->snoops)
			line = max_t(unsigned int, line, dma_get_cache_alignment());
	}
	WRITE_ONCE(segment->needs_sync, needs_sync);
	WRITE_ONCE(segment->cache_line, line);
}

static int map_pages(struct neat_segment *segment, struct neat_tag *tag, struct neat_engine *engine)
{
	int err;

	if (!engine->iommu && !segment->backing->contiguous)
		return -EMEDIUMTYPE;
	err = neat_dma_map(&tag->dma, engine->dev, segment, 0, segment->page_count,
			   !tag->read_only, dma_get_max_seg_size(engine->dev));
	if (err)
		return err;
	if (!tag->dma.contiguous) {
		neat_dma_unmap(&tag->dma);
		return -EADDRNOTAVAIL;
	}
	return 0;
}

int neat_tag_map(struct neat_segment *segment, struct neat_tag *tag, struct neat_engine *engine)
{
	int err;

	lockdep_assert_held(&neat_lock);
	err = segment->backing ? map_pages(segment, tag, engine) : 0;
	if (!err && needs_maintenance(segment, engine))
		neat_buffers_untrack(segment);

	down_write(&segment->tag_lock);
	tag->error = err;
	if (!err) {
		tag->engine = engine;
		sum_up(segment);
	}
	up_write(&segment->tag_lock);
	if (err)
		return err;

	neat_buffers_retag(segment);
	/* Until now nobody had to flush. From the retag on, everybody does. */
	if (!engine->snoops && segment->backing && !segment->backing->no_map)
		neat_sync_pages(segment->pages,
				(struct neat_range){ 0, neat_bytes(segment->page_count) }, false);
	return 0;
}

static void unmap_buffers(struct neat_segment *segment, unsigned int tag)
{
	struct neat_buffer *buffer;

	mutex_lock(&segment->lock);
	for (buffer = neat_buffer_from(segment, 0); buffer; buffer = neat_buffer_next(buffer))
		neat_foreign_unmap(buffer, tag);
	mutex_unlock(&segment->lock);
}

void neat_tag_unmap(struct neat_segment *segment, struct neat_tag *tag)
{
	lockdep_assert_held(&neat_lock);
	if (!tag->engine)
		return;
	down_write(&segment->tag_lock);
	tag->engine = NULL;
	sum_up(segment);
	up_write(&segment->tag_lock);

	if (segment->backing)
		neat_dma_unmap(&tag->dma);
	else
		unmap_buffers(segment, tag - segment->tags);
	neat_buffers_retag(segment);
}

/* Returns the tag's index, or -EACCES. A tag's name never changes once it is counted. */
int neat_tag_find(struct neat_segment *segment, const char *name)
{
	/* Pairs with borrow_tag(). */
	unsigned int i, count = smp_load_acquire(&segment->tag_count);

	for (i = 0; i < count; i++)
		if (!strcmp(segment->tags[i].name, name))
			return i;
	return -EACCES;
}

/* A segment that the engine can't map must not fail its driver's probe: the tag says why. */
void neat_tags_bind(struct neat_engine *engine)
{
	struct neat_segment *segment;
	unsigned long index;

	xa_for_each(&neat_segments, index, segment) {
		int i = neat_tag_find(segment, engine->name);

		if (i >= 0)
			neat_tag_map(segment, &segment->tags[i], engine);
	}
}

/* Do for each buffer what needs the mapping, and would otherwise be left for later. */
static void settle(struct neat_segment *segment, struct neat_engine *engine)
{
	struct neat_buffer *buffer;
	struct neat_job *job;

	mutex_lock(&segment->lock);
	for (buffer = neat_buffer_from(segment, 0); buffer; buffer = neat_buffer_next(buffer)) {
		mutex_lock(&buffer->lock);
		list_for_each_entry(job, &buffer->jobs, buffer_node)
			if (job->engine == engine)
				neat_cache_from_engine(job);
		/* One without an id is still being zeroed. */
		if (!engine->snoops && buffer->id)
			neat_cache_untrack(buffer);
		mutex_unlock(&buffer->lock);
		/* The exporter invalidates as it unmaps, which would lose open writes. */
		if (buffer->foreign)
			neat_foreign_clean(buffer);
		cond_resched();
	}
	mutex_unlock(&segment->lock);
}

void neat_tags_revoke(struct neat_engine *engine)
{
	struct neat_segment *segment;
	unsigned long index;

	xa_for_each(&neat_segments, index, segment) {
		int i = neat_tag_find(segment, engine->name);

		if (i < 0)
			continue;
		if (segment->tags[i].engine)
			settle(segment, engine);
		neat_tag_unmap(segment, &segment->tags[i]);
		WRITE_ONCE(segment->tags[i].error, 0);
	}
}

/* Any bound engine may use an imported DMA-BUF, and gets a tag when it first does. */
static int borrow_tag(struct neat_buffer *buffer, const char *name)
{
	struct neat_segment *segment = buffer->segment;
	struct neat_engine *engine = neat_engine_find(name);
	int i = neat_tag_find(segment, name);

	if (!engine || !engine->bound)
		return -ENODEV;
	if (i < 0) {
		i = segment->tag_count;
		if (i == NEAT_ABI_TAGS_MAX)
			return -EMLINK;
		strscpy(segment->tags[i].name, name, NEAT_ABI_NAME_SIZE);
		segment->tags[i].read_only = !(buffer->foreign->dmabuf->file->f_mode & FMODE_WRITE);
		/* Pairs with neat_tag_find(). */
		smp_store_release(&segment->tag_count, i + 1);
	}
	return segment->tags[i].engine ? 0 : neat_tag_map(segment, &segment->tags[i], engine);
}

/* A reference to the engine @name, which has the buffer mapped. An empty name is the first. */
struct neat_engine *neat_tag_get_engine(struct neat_buffer *buffer, const char *name)
{
	struct neat_segment *segment = buffer->segment;
	struct neat_engine *engine = NULL;
	int i, err = 0;

	if (name[0] && !neat_name_is_valid(name))
		return ERR_PTR(-EINVAL);
	if (neat_segment_is_stand_in(segment)) {
		mutex_lock(&neat_lock);
		err = borrow_tag(buffer, name);
		mutex_unlock(&neat_lock);
		if (err)
			return ERR_PTR(err);
	}
	i = name[0] ? neat_tag_find(segment, name) : 0;
	if (i < 0)
		return ERR_PTR(i);

	down_read(&segment->tag_lock);
	do {
		engine = segment->tags[i].engine;
		err = READ_ONCE(segment->tags[i].error);
	} while (!engine && !err && !name[0] && ++i < segment->tag_count);
	if (engine)
		kref_get(&engine->ref);
	up_read(&segment->tag_lock);
	if (!engine)
		return ERR_PTR(err ?: -ENODEV);

	err = buffer->foreign ? neat_foreign_map(buffer, i, engine) : 0;
	if (err)
		neat_engine_put(engine);
	return err ? ERR_PTR(err) : engine;
}

/* The engine's address of the buffer, or -ENODEV if its mapping was revoked. */
int neat_tag_paddr(const struct neat_buffer *buffer, unsigned int tag,
		   const struct neat_engine *engine, dma_addr_t *paddr)
{
	const struct neat_tag *tags = buffer->segment->tags;

	lockdep_assert_held(&buffer->segment->tag_lock);
	if (tags[tag].engine != engine || (buffer->foreign && !buffer->foreign->maps[tag].sgt))
		return -ENODEV;
	if (buffer->foreign)
		*paddr = sg_dma_address(buffer->foreign->maps[tag].sgt->sgl);
	else
		*paddr = sg_dma_address(tags[tag].dma.sgt.sgl) + neat_buffer_offset(buffer);
	return 0;
}

int neat_ioctl_buffer_address(struct neat_call *call)
{
	struct neat_segment *segment = call->segment;
	struct neat_ioc_address *arg = call->arg;
	struct neat_engine *engine;
	struct neat_buffer *buffer;
	dma_addr_t paddr = 0;
	bool writable;
	int err;

	buffer = neat_hold_get(call->link, arg->id, &writable);
	if (!buffer)
		return -ENOENT;
	engine = neat_tag_get_engine(buffer, arg->engine);
	err = PTR_ERR_OR_ZERO(engine);
	if (!err) {
		down_read(&segment->tag_lock);
		err = neat_tag_paddr(buffer, neat_tag_find(segment, engine->name), engine, &paddr);
		up_read(&segment->tag_lock);
		arg->paddr = paddr;
		strscpy(arg->engine, engine->name, sizeof(arg->engine));
		neat_engine_put(engine);
	}
	neat_buffer_put(buffer);
	return err;
}
