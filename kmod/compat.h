/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * All that differs between kernels and architectures. Each HAVE_ macro says that
 * the probe of that name in probes.c compiled; distributions backport too
 * unevenly for version numbers to tell.
 */
#ifndef NEAT_COMPAT_H
#define NEAT_COMPAT_H

#include <linux/dma-buf.h>
#include <linux/mm.h>
#include <linux/set_memory.h>

#include "probed.h"

#ifdef HAVE_QUOTED_NAMESPACE
#define NEAT_IMPORT_DMA_BUF MODULE_IMPORT_NS("DMA_BUF")
#else
#define NEAT_IMPORT_DMA_BUF MODULE_IMPORT_NS(DMA_BUF)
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
