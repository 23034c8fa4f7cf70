// SPDX-License-Identifier: GPL-2.0-only
/* Mapping a segment's pages for a device. */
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

static int build_table(struct neat_dma *dma, struct page **pages, unsigned long count,
		       unsigned int max_entry)
{
	unsigned int bytes = clamp_t(unsigned int, max_entry, PAGE_SIZE, SZ_1G);
	unsigned long longest = rounddown_pow_of_two(bytes) >> PAGE_SHIFT, i, run;
	unsigned int entries = 0;
	struct scatterlist *sg;
	int err;

	for (i = 0; i < count; i += neat_run_length(pages + i, min(count - i, longest)))
		entries++;
	err = sg_alloc_table(&dma->sgt, entries, GFP_KERNEL | __GFP_NOWARN);
	if (err)
		return err;
	for (i = 0, sg = dma->sgt.sgl; i < count; i += run, sg = sg_next(sg)) {
		run = neat_run_length(pages + i, min(count - i, longest));
		sg_set_page(sg, pages[i], neat_bytes(run), 0);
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

/*
 * Map pages in scatterlist entries of at most @max_entry bytes. No cache is maintained:
 * the pages may be in use, and mapped for others.
 */
int neat_dma_map(struct neat_dma *dma, struct device *dev, struct neat_segment *segment,
		 unsigned long first, unsigned long count, bool writable, unsigned int max_entry)
{
	bool direct = !neat_dma_is_translated(dev) && !get_dma_ops(dev);
	int err;

	*dma = (struct neat_dma){
		.dev = dev,
		.direction = writable ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE,
	};
	/* The IOVA allocator would remember the failure, even once the mask is widened. */
	if (!direct && neat_bytes(count) > dma_get_mask(dev))
		return -EADDRNOTAVAIL;
	err = build_table(dma, segment->pages + first, count, max_entry);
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
