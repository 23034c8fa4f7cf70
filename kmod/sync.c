// SPDX-License-Identifier: GPL-2.0-only
/*
 * Cleaning and invalidating the CPU's cache over part of an array of pages.
 *
 * The DMA API does that only for a device, and syncs a scatterlist only whole. So
 * each physically contiguous run is mapped for a platform device of ours, synced
 * and unmapped. That device has no IOMMU, so its mappings are mere arithmetic, and
 * nothing depends on the state of an engine's IOMMU domain.
 */
#include <linux/dma-direct.h>
#include <linux/iommu.h>
#include <linux/platform_device.h>
#include <linux/sizes.h>

#include "internal.h"

/* The most that is synced without a chance to reschedule. */
#define RUN_PAGES_MAX (SZ_4M >> PAGE_SHIFT)
#define ATTRS (DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_NO_WARN)

static struct platform_device *platform;

/* DMA debugging can't tell which of two overlapping mappings a sync is for, and warns. */
static DEFINE_MUTEX(debug_lock);

struct device *neat_sync_device(void)
{
	return &platform->dev;
}

/* Whether every device of this architecture sees the CPU's caches. */
bool neat_platform_snoops(void)
{
	return neat_dev_snoops(&platform->dev);
}

/* Whole pages are mapped, because arm64 bounces short mappings. Returns false if it bounced. */
static bool sync_run(struct page *page, size_t offset, size_t length, bool invalidate)
{
	enum dma_data_direction direction = invalidate ? DMA_FROM_DEVICE : DMA_TO_DEVICE;
	struct device *dev = &platform->dev;
	size_t size = PAGE_ALIGN(offset + length);
	dma_addr_t address = dma_map_page_attrs(dev, page, 0, size, direction, ATTRS);
	bool direct;

	if (dma_mapping_error(dev, address))
		return false;
	direct = address == phys_to_dma(dev, page_to_phys(page));
	if (direct && invalidate)
		dma_sync_single_range_for_cpu(dev, address, offset, length, direction);
	else if (direct)
		dma_sync_single_range_for_device(dev, address, offset, length, direction);
	dma_unmap_page_attrs(dev, address, size, direction, ATTRS);
	return direct;
}

/* Invalidate or clean @range, which counts from the start of @pages. */
void neat_sync_pages(struct page **pages, struct neat_range range, bool invalidate)
{
	unsigned long limit = DIV_ROUND_UP_ULL(range.end, PAGE_SIZE);

	while (range.start < range.end) {
		unsigned long first = range.start >> PAGE_SHIFT;
		unsigned long count = neat_run_length(pages + first,
						      min(limit - first, (ulong)RUN_PAGES_MAX));
		u64 end = min(range.end, neat_bytes(first + count));

		if (IS_ENABLED(CONFIG_DMA_API_DEBUG))
			mutex_lock(&debug_lock);
		if (!sync_run(pages[first], range.start - neat_bytes(first), end - range.start,
			      invalidate))
			pr_err_once("neat: can't maintain the CPU's cache under swiotlb=force\n");
		if (IS_ENABLED(CONFIG_DMA_API_DEBUG))
			mutex_unlock(&debug_lock);
		range.start = end;
		cond_resched();
	}
}

/* The physical address behind one of @dev's, or 0 if there is no way to learn it. */
static phys_addr_t translate(struct device *dev, dma_addr_t address)
{
	if (neat_dma_is_translated(dev))
		return iommu_iova_to_phys(iommu_get_domain_for_dev(dev), address);
	/* Until 6.0, 32-bit Arm had DMA operations of its own for direct mappings too. */
	return get_dma_ops(dev) && !IS_ENABLED(CONFIG_ARM) ? 0 : dma_to_phys(dev, address);
}

/*
 * The @count pages that @dev has mapped from @address on, in an array for kvfree().
 * They are found by address because an importer may not read a scatterlist's pages.
 * Returns NULL for memory outside the kernel's linear map, such as VRAM or a no-map
 * region: the CPU does not cache it, and a sync would fault.
 */
struct page **neat_sync_find_pages(struct device *dev, dma_addr_t address, unsigned long count)
{
	struct page **pages = kvmalloc_array(count, sizeof(*pages), GFP_KERNEL_ACCOUNT);
	unsigned long i, pfn, last = 0;

	if (!pages)
		return ERR_PTR(-ENOMEM);
	for (i = 0; i < count; i++, last = pfn) {
		phys_addr_t phys = translate(dev, address + neat_bytes(i));

		pfn = PHYS_PFN(phys);
		/* page_is_ram() walks the resource tree, so ask once for each run. */
		if (!phys || offset_in_page(phys) || !pfn_valid(pfn) ||
		    (pfn != last + 1 && !page_is_ram(pfn))) {
			kvfree(pages);
			return NULL;
		}
		pages[i] = pfn_to_page(pfn);
	}
	return pages;
}

int neat_sync_init(void)
{
	const struct platform_device_info info = {
		.name = "neat-sync",
		.id = PLATFORM_DEVID_NONE,
		.dma_mask = DMA_BIT_MASK(BITS_PER_TYPE(dma_addr_t)),
	};

	platform = platform_device_register_full(&info);
	if (IS_ERR(platform))
		return PTR_ERR(platform);
	neat_dev_set_non_coherent(&platform->dev);
	return 0;
}

void neat_sync_exit(void)
{
	platform_device_unregister(platform);
}
