// SPDX-License-Identifier: GPL-2.0-only
/*
 * Kbuild compiles each block by itself, and defines HAVE_<name> for those that
 * compile. The comments say where mainline gained each.
 */

/* Until 6.0, on 32-bit Arm */
#ifdef PROBE_ARCHDATA_DMA_COHERENT
#include <linux/device.h>
static const struct dev_archdata exists = { .dma_coherent = 1 };
#endif

/* 5.11 */
#ifdef PROBE_VMA_SET_FILE
#include <linux/mm.h>
static const void *exists = vma_set_file;
#endif

/* 5.11 to 5.17 */
#ifdef PROBE_DMA_BUF_MAP
#include <linux/dma-buf.h>
static_assert(sizeof(struct dma_buf_map));
#endif

/* 5.18 */
#ifdef PROBE_IOSYS_MAP
#include <linux/dma-buf.h>
static_assert(sizeof(((struct dma_buf *)0)->vmap_ptr) == sizeof(struct iosys_map));
#endif

/* 5.19 */
#ifdef PROBE_RESV_USAGE
#include <linux/dma-resv.h>
static const void *exists = dma_resv_usage_rw;
#endif

/* 5.19 */
#ifdef PROBE_DRIVER_MANAGED_DMA
#include <linux/platform_device.h>
static_assert(sizeof_field(struct platform_driver, driver_managed_dma));
#endif

/* 6.2 */
#ifdef PROBE_MAP_ATTACHMENT_UNLOCKED
#include <linux/dma-buf.h>
static const void *exists = dma_buf_map_attachment_unlocked;
#endif

/* 6.3 */
#ifdef PROBE_VM_FLAGS_SET
#include <linux/mm.h>
static const void *exists = vm_flags_set;
#endif

/* 6.6, with CONFIG_SWIOTLB */
#ifdef PROBE_SWIOTLB_POOL
#include <linux/swiotlb.h>
static_assert(sizeof(((struct device *)0)->dma_io_tlb_mem->defpool));
#endif

/* 6.11; only the test drivers ask */
#ifdef PROBE_IOMMU_PAGING_DOMAIN_ALLOC
#include <linux/iommu.h>
static const void *exists = iommu_paging_domain_alloc;
#endif

/* 6.17 */
#ifdef PROBE_SYSTEM_DFL_WQ
#include <linux/workqueue.h>
static_assert(sizeof(system_dfl_wq));
#endif

/* 7.x */
#ifdef PROBE_DEV_FLAG_DMA_COHERENT
#include <linux/device.h>
static const void *exists = dev_clear_dma_coherent;
#endif
