// SPDX-License-Identifier: GPL-2.0-only
/* Where a segment's pages come from. Every source ends as one array of zeroed pages. */
#include <linux/highmem.h>
#include <linux/platform_device.h>
#include <linux/sched/signal.h>

#include "internal.h"

/* The device for which the DMA API allocates from the CMA area. */
static struct platform_device *platform;

static void heap_empty(struct neat_segment *segment)
{
	unsigned long i;

	for (i = 0; i < segment->page_count && segment->pages[i]; i++) {
		put_page(segment->pages[i]);
		cond_resched();
	}
}

/*
 * Contiguous pages are cheaper to map and sync, so take higher orders while they need
 * no reclaim. A segment that is too large fails; it never wakes the OOM killer.
 */
static int heap_fill(struct neat_segment *segment)
{
	bool pinnable = segment->flags & NEAT_ABI_SEGMENT_PINNABLE;
	const gfp_t gfp = GFP_HIGHUSER | __GFP_ZERO | __GFP_NOWARN |
			  (pinnable ? NEAT_GFP_ACCOUNT_MAPPED : __GFP_ACCOUNT);
	unsigned long done = 0, i;
	unsigned int order = 4;

	while (done < segment->page_count) {
		struct page *page;

		order = min_t(unsigned int, order, ilog2(segment->page_count - done));
		page = alloc_pages(order ? gfp & ~__GFP_RECLAIM : gfp | __GFP_RETRY_MAYFAIL, order);
		if (page) {
			split_page(page, order);
			for (i = 0; i < BIT(order); i++)
				segment->pages[done++] = page + i;
		}
		if (fatal_signal_pending(current) || (!page && !order)) {
			heap_empty(segment);
			return fatal_signal_pending(current) ? -EINTR : -ENOMEM;
		}
		if (!page)
			order = 0;
		cond_resched();
	}
	return 0;
}

/* The DMA API takes a single page from anywhere in RAM, which a narrow engine can't reach. */
static size_t cma_bytes(const struct neat_segment *segment)
{
	return neat_bytes(max(segment->page_count, 2UL));
}

static void cma_empty(struct neat_segment *segment)
{
	dma_free_pages(&platform->dev, cma_bytes(segment), segment->pages[0],
		       segment->cma_handle, DMA_BIDIRECTIONAL);
}

/* If the CMA area is full, the page allocator serves a small request, also contiguously. */
static int cma_fill(struct neat_segment *segment)
{
	struct page *page;
	unsigned long i;

	if (neat_bytes(segment->page_count) > SIZE_MAX / 2)
		return -ENOMEM;
	page = dma_alloc_pages(&platform->dev, cma_bytes(segment),
			       &segment->cma_handle, DMA_BIDIRECTIONAL,
			       GFP_KERNEL | __GFP_NOWARN | __GFP_RETRY_MAYFAIL);
	/* The second test can't fail, but DMA debugging on older kernels wants it made. */
	if (!page || dma_mapping_error(&platform->dev, segment->cma_handle))
		return -ENOMEM;
	for (i = 0; i < segment->page_count; i++)
		segment->pages[i] = pfn_to_page(page_to_pfn(page) + i);
	return 0;
}

static struct neat_backing heap = { .name = "heap", .fill = heap_fill, .empty = heap_empty };

static struct neat_backing cma = {
	.name = "cma",
	.contiguous = true,
	.fill = cma_fill,
	.empty = cma_empty,
};

LIST_HEAD(neat_backings);

/* Whether to try @backing for a segment. @contiguous: one of its engines has no IOMMU. */
bool neat_backing_suits(const struct neat_backing *backing, const struct neat_ioc_segment *config,
			bool contiguous)
{
	bool cached = !(config->flags & NEAT_ABI_SEGMENT_UNCACHED) &&
		      config->cpu != NEAT_ABI_CPU_NONE;

	/* "auto" gives uncached memory, which is many times slower, only if it was asked for. */
	if (!strcmp(config->backing, "auto"))
		return backing->contiguous == contiguous && !(backing->no_map && cached);
	if (!strcmp(config->backing, "reserved"))
		return backing->reserved;
	return !strcmp(config->backing, backing->name);
}

int neat_backing_fill(struct neat_segment *segment)
{
	struct page **pages;
	int err;

	pages = kvcalloc(segment->page_count, sizeof(*pages), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!pages)
		return -ENOMEM;
	segment->pages = pages;
	err = neat_scrub_init(segment) ?: segment->backing->fill(segment);
	if (!err && (segment->flags & NEAT_ABI_SEGMENT_UNCACHED)) {
		err = neat_pages_set_uncached(pages, segment->page_count);
		if (err)
			segment->backing->empty(segment);
	}
	if (err) {
		neat_scrub_exit(segment);
		kvfree(pages);
		segment->pages = NULL;
	}
	return err;
}

void neat_backing_empty(struct neat_segment *segment)
{
	neat_scrub_exit(segment);
	if (segment->flags & NEAT_ABI_SEGMENT_UNCACHED)
		neat_pages_set_cached(segment->pages, segment->page_count);
	segment->backing->empty(segment);
	kvfree(segment->pages);
}

/*
 * Write back and drop the CPU's lines for an uncached buffer. Its user mappings
 * bypass the cache, but zeroing and snooping engines go through it.
 */
void neat_backing_evict(struct neat_buffer *buffer, struct neat_range range)
{
	struct neat_segment *segment = buffer->segment;

	if (!(segment->flags & NEAT_ABI_SEGMENT_UNCACHED) || neat_platform_snoops() ||
	    segment->window)
		return;
	range = (struct neat_range){ round_down(range.start, PAGE_SIZE), PAGE_ALIGN(range.end) };
	neat_sync_pages(segment->pages + buffer->extent.first, range, false);
	neat_sync_pages(segment->pages + buffer->extent.first, range, true);
}

/* Zero @count of the segment's pages, through the CPU's cache if they can be in it. */
void neat_backing_clear(struct neat_segment *segment, unsigned long first, unsigned long count)
{
	unsigned long i;

	for (i = first; i < first + count; i++) {
		if (segment->window)
			memset(segment->window + (i << PAGE_SHIFT), 0, PAGE_SIZE);
		else
			clear_highpage(segment->pages[i]);
		cond_resched();
	}
	/* Drain the write-combining buffers before any engine looks. */
	wmb();
}

int neat_backing_init(void)
{
	const struct platform_device_info info = {
		.name = "neat",
		.id = PLATFORM_DEVID_NONE,
		.dma_mask = DMA_BIT_MASK(BITS_PER_TYPE(dma_addr_t)),
	};
	int err;

	list_add_tail(&heap.node, &neat_backings);
	list_add_tail(&cma.node, &neat_backings);
	platform = platform_device_register_full(&info);
	if (IS_ERR(platform))
		return PTR_ERR(platform);
	err = neat_sync_init();
	if (err)
		platform_device_unregister(platform);
	return err;
}

void neat_backing_exit(void)
{
	neat_sync_exit();
	platform_device_unregister(platform);
}
