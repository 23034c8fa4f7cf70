// SPDX-License-Identifier: GPL-2.0-only
/* Mapping a segment's pages for a device, and maintaining the CPU's cache over part of them. */
#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/iommu.h>
#include <linux/sizes.h>

#include "internal.h"

bool neat_dma_is_translated(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

	return domain && (domain->type & __IOMMU_DOMAIN_PAGING);
}

bool neat_dma_is_contiguous(struct sg_table *sgt)
{
	dma_addr_t next = sg_dma_address(sgt->sgl);
	struct scatterlist *sg;
	unsigned int i;

	for_each_sgtable_dma_sg(sgt, sg, i) {
		if (sg_dma_address(sg) != next)
			return false;
		next += sg_dma_len(sg);
	}
	return true;
}

static bool is_in_reach(struct device *dev, u64 address, unsigned int length)
{
	u64 limit = min_not_zero(dma_get_mask(dev), dev->bus_dma_limit);

	return address <= limit && length - 1 <= limit - address;
}

/* Not all DMA operations look at the mask: until 6.0, those of 32-bit Arm did not. */
bool neat_dma_is_in_reach(struct device *dev, struct sg_table *sgt)
{
	struct scatterlist *sg;
	unsigned int i;

	for_each_sgtable_dma_sg(sgt, sg, i)
		if (!is_in_reach(dev, sg_dma_address(sg), sg_dma_len(sg)))
			return false;
	return true;
}

/*
 * Where the physically contiguous run that holds @page ends, at most at @limit.
 * Entries and syncs are both cut by this rule, so a sync never leaves its entry.
 */
static unsigned long run_end(const struct neat_dma *dma, unsigned long page, unsigned long limit)
{
	unsigned long pfn = page_to_pfn(dma->pages[page]);

	limit = min(limit, round_down(page, dma->step) + dma->step);
	do {
		page++;
	} while (page < limit && page_to_pfn(dma->pages[page]) == ++pfn);
	return page;
}

static int build_table(struct neat_dma *dma)
{
	unsigned long page, next, end = dma->first + dma->count;
	unsigned int entries = 0;
	struct scatterlist *sg;
	int err;

	for (page = dma->first; page < end; page = run_end(dma, page, end))
		entries++;
	err = sg_alloc_table(&dma->sgt, entries, GFP_KERNEL | __GFP_NOWARN);
	if (err)
		return err;
	for (page = dma->first, sg = dma->sgt.sgl; page < end; page = next, sg = sg_next(sg)) {
		next = run_end(dma, page, end);
		sg_set_page(sg, dma->pages[page], neat_bytes(next - page), 0);
	}
	return 0;
}

/* Without an IOMMU: before mapping, that each entry is in reach; after, that none bounced. */
static bool is_direct(struct neat_dma *dma, bool mapped)
{
	struct scatterlist *sg;
	unsigned int i;

	for_each_sgtable_sg(&dma->sgt, sg, i) {
		u64 address = phys_to_dma(dma->dev, sg_phys(sg));

		if (!is_in_reach(dma->dev, address, sg->length))
			return false;
		if (mapped && sg_dma_address(sg) != address)
			return false;
	}
	return true;
}

/* No cache is maintained: the pages may be in use, and mapped for others. */
int neat_dma_map(struct neat_dma *dma, struct device *dev, struct neat_segment *segment,
		 unsigned long first, unsigned long count, bool writable)
{
	unsigned int longest = clamp_t(unsigned int, dma_get_max_seg_size(dev), PAGE_SIZE, SZ_1G);
	bool direct = !neat_dma_is_translated(dev) && !get_dma_ops(dev);
	int err;

	*dma = (struct neat_dma){
		.dev = dev,
		.pages = segment->pages,
		.first = first,
		.count = count,
		.step = rounddown_pow_of_two(longest) >> PAGE_SHIFT,
		.no_map = segment->backing->no_map,
		.direction = writable ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE,
	};
	/* The IOVA allocator would remember the failure, even once the mask is widened. */
	if (!direct && neat_bytes(count) > dma_get_mask(dev))
		return -EADDRNOTAVAIL;
	err = build_table(dma);
	if (err)
		return err;

	if (direct && !is_direct(dma, false)) {
		err = -ERANGE;
	} else if (dma_map_sgtable(dev, &dma->sgt, dma->direction,
				   DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_NO_WARN)) {
		err = direct ? -ERANGE : -EADDRNOTAVAIL;
	} else if (direct ? !is_direct(dma, true) : !neat_dma_is_in_reach(dev, &dma->sgt)) {
		neat_dma_unmap(dma);
		return -ERANGE;
	}
	if (err) {
		sg_free_table(&dma->sgt);
		return err;
	}
	dma->contiguous = neat_dma_is_contiguous(&dma->sgt);
	return 0;
}

void neat_dma_unmap(struct neat_dma *dma)
{
	dma_unmap_sgtable(dma->dev, &dma->sgt, dma->direction, DMA_ATTR_SKIP_CPU_SYNC);
	sg_free_table(&dma->sgt);
}

/*
 * Behind an IOMMU a sync translates only its first address and then runs over
 * physical memory, so each physically contiguous piece is synced by itself.
 */
static void sync_pieces(struct neat_dma *dma, dma_addr_t address, u64 start, u64 end, bool for_cpu)
{
	unsigned long limit = DIV_ROUND_UP_ULL(end, PAGE_SIZE);

	while (start < end) {
		u64 next = neat_bytes(run_end(dma, start >> PAGE_SHIFT, limit));
		size_t length = min(end, next) - start;

		if (for_cpu)
			dma_sync_single_for_cpu(dma->dev, address, length, DMA_FROM_DEVICE);
		else
			dma_sync_single_for_device(dma->dev, address, length, DMA_TO_DEVICE);
		address += length;
		start += length;
		cond_resched();
	}
}

/* Invalidate (@for_cpu; needs a writable mapping) or clean bytes, counted from the segment's. */
void neat_dma_sync(struct neat_dma *dma, u64 start, u64 end, bool for_cpu)
{
	u64 position = neat_bytes(dma->first);
	struct scatterlist *sg;
	unsigned int i;

	/* Such pages are never cached, and a sync would fault on them. */
	if (dma->no_map)
		return;
	for_each_sgtable_dma_sg(&dma->sgt, sg, i) {
		u64 next = dma->contiguous ? end : position + sg_dma_len(sg);
		u64 from = max(start, position);

		sync_pieces(dma, sg_dma_address(sg) + (from - position), from, min(end, next),
			    for_cpu);
		if (next >= end)
			break;
		position = next;
	}
}
