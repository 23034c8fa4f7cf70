/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * All that differs between kernels and architectures. Each HAVE_ macro says that
 * the probe of that name in probes.c compiled; distributions backport too
 * unevenly for version numbers to tell.
 */
#ifndef NEAT_COMPAT_H
#define NEAT_COMPAT_H

#include <linux/dma-buf.h>
#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/platform_device.h>
#include <linux/set_memory.h>
#include <linux/swiotlb.h>

#include "probed.h"
#include "compat_resv.h"

#ifndef HAVE_SYSTEM_DFL_WQ
#define system_dfl_wq system_unbound_wq
#endif

#ifndef HAVE_VMA_SET_FILE
/* On these kernels an mmap op must not fail after this: they would put the old file again. */
static inline void vma_set_file(struct vm_area_struct *vma, struct file *file)
{
	get_file(file);
	swap(vma->vm_file, file);
	fput(file);
}
#endif

#ifndef HAVE_VM_FLAGS_SET
static inline void vm_flags_set(struct vm_area_struct *vma, unsigned long flags)
{
	vma->vm_flags |= flags;
}

static inline void vm_flags_clear(struct vm_area_struct *vma, unsigned long flags)
{
	vma->vm_flags &= ~flags;
}
#endif

#ifndef HAVE_MAP_ATTACHMENT_UNLOCKED
#define dma_buf_map_attachment_unlocked dma_buf_map_attachment
#define dma_buf_unmap_attachment_unlocked dma_buf_unmap_attachment
#endif

/* NEAT_VMAP_OP(op) and NEAT_VUNMAP_OP(op) define op_for_kernel, for struct dma_buf_ops. */
#if defined(HAVE_IOSYS_MAP) || defined(HAVE_DMA_BUF_MAP)
#ifndef HAVE_IOSYS_MAP
#define iosys_map dma_buf_map
#define iosys_map_set_vaddr dma_buf_map_set_vaddr
#endif
#define NEAT_VMAP_OP(op)							\
	static int op##_for_kernel(struct dma_buf *dmabuf, struct iosys_map *map)	\
	{									\
		return op(dmabuf, map);						\
	}
#define NEAT_VUNMAP_OP(op)							\
	static void op##_for_kernel(struct dma_buf *dmabuf, struct iosys_map *map)	\
	{									\
		op(dmabuf, map);						\
	}
#else
struct neat_map {
	void *vaddr;
};

static inline int neat_map_set(struct neat_map *map, void *vaddr)
{
	map->vaddr = vaddr;
	return vaddr ? 0 : -ENOMEM;
}

#define iosys_map neat_map
#define iosys_map_set_vaddr neat_map_set
#define dma_buf_vmap(dmabuf, map) neat_map_set(map, dma_buf_vmap(dmabuf))
#define dma_buf_vunmap(dmabuf, map) dma_buf_vunmap(dmabuf, (map)->vaddr)
#define NEAT_VMAP_OP(op)							\
	static void *op##_for_kernel(struct dma_buf *dmabuf)			\
	{									\
		struct iosys_map map;						\
										\
		return op(dmabuf, &map) ? NULL : map.vaddr;			\
	}
#define NEAT_VUNMAP_OP(op)							\
	static void op##_for_kernel(struct dma_buf *dmabuf, void *vaddr)	\
	{									\
		op(dmabuf, &(struct iosys_map){ vaddr });			\
	}
#endif

/* Where a charged page has a page type, vm_insert_pages() refuses it. */
#ifdef PG_kmemcg
#define NEAT_GFP_ACCOUNT_MAPPED ((__force gfp_t)0)
#else
#define NEAT_GFP_ACCOUNT_MAPPED __GFP_ACCOUNT
#endif

/* Without this flag, a 32-bit kernel refuses to mmap() at NEAT_ABI_STATUS_OFFSET. */
#ifdef FOP_UNSIGNED_OFFSET
#define NEAT_FOPS_UNSIGNED_OFFSET .fop_flags = FOP_UNSIGNED_OFFSET,
#define NEAT_FMODE_UNSIGNED_OFFSET ((__force fmode_t)0)
#else
#define NEAT_FOPS_UNSIGNED_OFFSET
#define NEAT_FMODE_UNSIGNED_OFFSET FMODE_UNSIGNED_OFFSET
#endif

/*
 * Whether the device sees the CPU's caches. Until 6.0, 32-bit Arm kept that to itself:
 * without CONFIG_SWIOTLB, dev_is_dma_coherent() is true for every device there.
 */
static inline bool neat_dev_snoops(struct device *dev)
{
#ifdef HAVE_ARCHDATA_DMA_COHERENT
	return dev->archdata.dma_coherent;
#else
	return dev_is_dma_coherent(dev);
#endif
}

/* On RISC-V and some others a new device counts as coherent, even where no engine is. */
static inline void neat_dev_set_non_coherent(struct device *dev)
{
#ifdef HAVE_DEV_FLAG_DMA_COHERENT
	dev_clear_dma_coherent(dev);
#elif defined(CONFIG_ARCH_HAS_SYNC_DMA_FOR_DEVICE)
	dev->dma_coherent = false;
#endif
}

/* Whether a PCI or platform driver may swap its device's IOMMU domain. */
#ifdef HAVE_DRIVER_MANAGED_DMA
#define neat_driver_manages_dma(bus_driver) ((bus_driver)->driver_managed_dma)
#else
#define neat_driver_manages_dma(bus_driver) str_has_prefix((bus_driver)->driver.name, "vfio")
#endif

/* Whether another exporter's entry, mapped without an IOMMU, went to a bounce buffer. */
static inline bool neat_sg_is_bounced(struct device *dev, struct scatterlist *sg)
{
	phys_addr_t mapped = dma_to_phys(dev, sg_dma_address(sg));

#ifdef HAVE_SWIOTLB_POOL
	if (dev->dma_io_tlb_mem && mapped >= dev->dma_io_tlb_mem->defpool.start &&
	    mapped < dev->dma_io_tlb_mem->defpool.end)
		return true;
#endif
	/* That option hides the pages from importers. */
	return !IS_ENABLED(CONFIG_DMABUF_DEBUG) && sg_page(sg) && sg_phys(sg) != mapped;
}

/* x86 maps RAM for userspace only with the memory type of its linear mapping. */
#ifdef CONFIG_X86
static inline int neat_pages_set_uncached(struct page **pages, int count)
{
	return set_pages_array_wc(pages, count) ? -ENOMEM : 0;
}

static inline void neat_pages_set_cached(struct page **pages, int count)
{
	set_pages_array_wb(pages, count);
}
#else
static inline int neat_pages_set_uncached(struct page **pages, int count)
{
	return 0;
}

static inline void neat_pages_set_cached(struct page **pages, int count)
{
}
#endif

#endif
