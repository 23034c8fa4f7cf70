// SPDX-License-Identifier: GPL-2.0-only
/*
 * Which cache maintenance each hand-over needs. The rule: a writer flushes when it
 * is done, so memory is current whenever a range is idle, and the next user only has
 * to invalidate. An engine that snoops is treated like the CPU. An engine's own cache
 * is not invalidated again over a range that nothing else has written since.
 *
 * For a foreign buffer, this file serves neat's own engines. foreign_sync.c also has
 * the exporter sync it, for the devices that only the exporter knows.
 */
#include "internal.h"
#include "trace.h"

/* Count and trace a flush or an invalidate of @engine's own cache, or with NULL the CPU's. */
void neat_count_sync(const struct neat_buffer *buffer, struct neat_range range,
		     const struct neat_engine *engine, bool invalidate)
{
	atomic64_inc(&buffer->segment->syncs);
	atomic64_add(range.end - range.start, &buffer->segment->synced_bytes);
	trace_neat_sync(buffer, &range, engine ? engine->name : "cpu", invalidate);
}

static struct neat_range intersect(struct neat_range a, struct neat_range b)
{
	return (struct neat_range){ max(a.start, b.start), min(a.end, b.end) };
}

/* The buffer's pages if some device needs this operation on the CPU's cache, else NULL. */
static struct page **pages_to_sync(struct neat_buffer *buffer, bool invalidate)
{
	struct neat_segment *segment = buffer->segment;
	bool needed = invalidate ? buffer->importer_writes : buffer->importer_reads;
	unsigned int i;

	for (i = 0; i < segment->tag_count; i++) {
		const struct neat_tag *tag = &segment->tags[i];
		bool bypasses = tag->engine && !tag->engine->snoops &&
				!(invalidate && tag->read_only);

		/* Clean for a snooping engine too: the exporter may invalidate what it wrote. */
		if (buffer->foreign && buffer->foreign->maps[i].pages && (bypasses || !invalidate))
			return buffer->foreign->maps[i].pages;
		needed |= bypasses;
	}
	return needed && !buffer->foreign ? segment->pages + buffer->extent.first : NULL;
}

static void sync_cpu(struct neat_buffer *buffer, struct neat_range range, bool invalidate)
{
	struct neat_segment *segment = buffer->segment;
	struct page **pages;

	lockdep_assert_held(&buffer->lock);
	if (range.start >= range.end || (segment->flags & NEAT_ABI_SEGMENT_UNCACHED))
		return;
	down_read(&segment->tag_lock);
	pages = pages_to_sync(buffer, invalidate);
	if (pages) {
		neat_sync_pages(pages, range, invalidate);
		neat_count_sync(buffer, range, NULL, invalidate);
	}
	up_read(&segment->tag_lock);
}

void neat_cache_clean(struct neat_buffer *buffer, struct neat_range range)
{
	sync_cpu(buffer, range, false);
}

static bool has_unknown_writers(const struct neat_buffer *buffer)
{
	return buffer->exports || buffer->untracked || buffer->foreign;
}

/* Invalidate the CPU's cache over @range, except where a mapping is open for writing. */
void neat_cache_invalidate(struct neat_buffer *buffer, struct neat_range range)
{
	struct neat_span *span;

	list_for_each_entry(span, &buffer->spans, node) {
		struct neat_range before = { range.start, min(range.end, span->range.start) };

		sync_cpu(buffer, before, true);
		range.start = max(range.start, span->range.end);
	}
	sync_cpu(buffer, range, true);
}

/* Call this before the buffer gains writers that open no span: invalidate while that is safe. */
void neat_cache_untrack(struct neat_buffer *buffer)
{
	if (!has_unknown_writers(buffer))
		neat_cache_invalidate(buffer, neat_buffer_whole(buffer));
}

/*
 * Let the CPU see what devices wrote. Where unknown writers may have dirty lines,
 * a job invalidates its own range as it ends, and only what a device may be
 * writing right now is invalidated here.
 */
static void refresh(struct neat_buffer *buffer, struct neat_range range)
{
	struct neat_job *job;

	if (!has_unknown_writers(buffer)) {
		neat_cache_invalidate(buffer, range);
		return;
	}
	if (buffer->importer_writes) {
		neat_cache_clean(buffer, range);
		neat_cache_invalidate(buffer, range);
		return;
	}
	list_for_each_entry(job, &buffer->jobs, buffer_node)
		if (job->access.write && job->engine && !job->engine->snoops)
			neat_cache_invalidate(buffer, intersect(range, job->access.range));
}

void neat_cache_add_span(struct neat_buffer *buffer, struct neat_span *span)
{
	struct neat_span *next;

	if (buffer->foreign && list_empty(&buffer->spans))
		buffer->foreign->writing = false;
	list_for_each_entry(next, &buffer->spans, node)
		if (next->range.start >= span->range.start)
			break;
	list_add_tail(&span->node, &next->node);
}

/* Engines' caches may now be stale here. A page is the longest line that one can have. */
void neat_cache_written(struct neat_buffer *buffer, struct neat_range range)
{
	unsigned int i;

	for (i = 0; i < NEAT_ABI_TAGS_MAX; i++)
		if (neat_overlap(buffer->fresh[i], range, PAGE_SIZE))
			buffer->fresh[i] = (struct neat_range){};
}

static void sync_engine(const struct neat_job *job, struct neat_range range, bool invalidate)
{
	struct neat_segment *segment = job->buffer->segment;
	struct neat_engine *engine = job->engine;
	void (*op)(void *data, dma_addr_t paddr, size_t length);
	dma_addr_t paddr;

	if (!engine || range.start >= range.end)
		return;
	op = invalidate ? engine->ops.invalidate : engine->ops.flush;
	if (!op)
		return;
	down_read(&segment->tag_lock);
	/* Once the mapping is revoked, the driver may be gone. */
	if (!neat_tag_paddr(job->buffer, job->tag, engine, &paddr)) {
		op(engine->data, paddr + range.start, range.end - range.start);
		neat_count_sync(job->buffer, range, engine, invalidate);
	}
	up_read(&segment->tag_lock);
}

void neat_cache_to_cpu(struct neat_buffer *buffer, const struct neat_access *access)
{
	struct neat_job *job;

	/* A job overlaps only if the CPU did not wait. Show what it has written so far. */
	list_for_each_entry(job, &buffer->jobs, buffer_node)
		if (job->access.write)
			sync_engine(job, intersect(access->range, job->access.range), false);
	refresh(buffer, access->range);
	neat_backing_evict(buffer, access->range);
}

void neat_cache_from_cpu(struct neat_buffer *buffer, const struct neat_access *access)
{
	struct neat_job *job;

	if (!access->write) {
		refresh(buffer, access->range);
		return;
	}
	neat_cache_clean(buffer, access->range);
	neat_backing_evict(buffer, access->range);
	neat_cache_written(buffer, access->range);
	list_for_each_entry(job, &buffer->jobs, buffer_node)
		sync_engine(job, intersect(access->range, job->access.range), true);
}

/* Whether the job's writes would leave an open CPU mapping with stale cache lines. */
bool neat_cache_would_go_stale(const struct neat_job *job)
{
	const struct neat_buffer *buffer = job->buffer;
	unsigned int line = READ_ONCE(buffer->segment->cache_line);
	const struct neat_span *span;

	if (job->engine ? neat_engine_is_coherent(job->engine) : neat_platform_snoops())
		return false;
	if (job->flags & NEAT_ABI_JOB_CPU_LIVE)
		return true;
	if (!job->access.write || (buffer->segment->flags & NEAT_ABI_SEGMENT_UNCACHED))
		return false;
	/* This includes other processes' spans, and those that only share a cache line. */
	list_for_each_entry(span, &buffer->spans, node)
		if (span->owner && neat_overlap(span->range, job->access.range, line))
			return true;
	return false;
}

/* Flush the CPU's open writes in the job's range. Returns whether there may be any. */
static bool clean_open_writes(struct neat_job *job)
{
	struct neat_buffer *buffer = job->buffer;
	struct neat_range range = job->access.range;
	struct neat_span *span;
	bool found = false;

	if ((job->flags & NEAT_ABI_JOB_CPU_DIRTY) || has_unknown_writers(buffer)) {
		neat_cache_clean(buffer, range);
		return true;
	}
	list_for_each_entry(span, &buffer->spans, node) {
		neat_cache_clean(buffer, intersect(range, span->range));
		found |= neat_overlap(range, span->range, PAGE_SIZE);
	}
	return found;
}

/* An external engine may be the CPU, or snoop, or not, so it gets the maintenance for each. */
static bool is_on_cpu_side(const struct neat_job *job)
{
	return !job->engine || job->engine->snoops;
}

void neat_cache_to_engine(struct neat_job *job)
{
	struct neat_buffer *buffer = job->buffer;
	struct neat_range *fresh = &buffer->fresh[job->tag];
	struct neat_range range = job->access.range;
	bool unsettled = clean_open_writes(job);

	if (unsettled)
		neat_cache_written(buffer, range);
	if (is_on_cpu_side(job)) {
		refresh(buffer, range);
		neat_backing_evict(buffer, range);
	}
	if (!job->engine)
		return;
	if (job->engine->snoops && job->access.write) {
		job->span.range = range;
		neat_cache_add_span(buffer, &job->span);
	}
	if (range.start < fresh->start || range.end > fresh->end) {
		sync_engine(job, range, true);
		if (!unsettled)
			*fresh = range;
	}
}

void neat_cache_from_engine(struct neat_job *job)
{
	struct neat_buffer *buffer = job->buffer;
	struct neat_range own = buffer->fresh[job->tag];
	struct neat_range range = job->access.range;

	list_del_init(&job->span.node);
	if (!job->access.write)
		return;
	sync_engine(job, range, false);
	if (is_on_cpu_side(job)) {
		neat_cache_clean(buffer, range);
		neat_backing_evict(buffer, range);
		/* A reader through a bare address will not map again, so invalidate now. */
		if (buffer->untracked && buffer->importer_writes)
			neat_cache_invalidate(buffer, range);
	} else if (has_unknown_writers(buffer)) {
		neat_cache_invalidate(buffer, range);
	}
	neat_cache_written(buffer, range);
	if (job->engine)
		buffer->fresh[job->tag] = own;
}
