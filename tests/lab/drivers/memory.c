// SPDX-License-Identifier: GPL-2.0-only
/*
 * The engines normally work on the real pages. While the parameter cpu_cache is
 * not "off", the CPU has a write-back cache too: the real pages play that cache,
 * and the engines see a shadow of each page, which plays the DRAM. Bytes cross
 * only where the DMA API would maintain the cache for a device that does not snoop:
 * at a sync, and when a scatterlist is mapped or unmapped.
 */
#include <linux/dma-direct.h>
#include <linux/iommu.h>
#include <linux/kprobes.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/scatterlist.h>
#include <linux/spinlock.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>

#include "memory.h"

#define SHADOWS	1024
#define OLD_BYTE 0xdb	/* in DRAM under a page that was never flushed */

enum mode { OFF, ON, NO_FLUSH, NO_INVALIDATE, UNFLUSHED };
static const char *const mode_names[] = { "off", "on", "no-flush", "no-invalidate", "unflushed" };

struct shadow {
	u8 dram[PAGE_SIZE];
	u8 clean[PAGE_SIZE]; /* the CPU's lines as last synced: one that differs is dirty */
};

static DEFINE_SPINLOCK(lock); /* guards the next two; the mode changes only while all is idle */
static unsigned long pfns[SHADOWS];
static unsigned int used;
static struct shadow *shadows;
static enum mode mode;

/* Walks the IOMMU's real page table, but cannot see its read-only bit. */
static phys_addr_t translate(struct device *dev, dma_addr_t address)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

	if (domain && domain->type != IOMMU_DOMAIN_IDENTITY)
		return iommu_iova_to_phys(domain, address);
	return dma_to_phys(dev, address);
}

static struct shadow *find_shadow(phys_addr_t phys)
{
	unsigned int i;

	for (i = 0; i < used; i++)
		if (pfns[i] == PHYS_PFN(phys))
			return &shadows[i];
	return NULL;
}

/* A new page is in sync, except in the mode UNFLUSHED, where all its lines are dirty. */
static struct shadow *get_shadow(phys_addr_t phys)
{
	struct shadow *shadow = find_shadow(phys);
	const u8 *page = phys_to_virt(phys & PAGE_MASK);
	unsigned int i;

	if (shadow || WARN_ON_ONCE(used == SHADOWS))
		return shadow;
	pfns[used] = PHYS_PFN(phys);
	shadow = &shadows[used++];
	memcpy(shadow->dram, page, PAGE_SIZE);
	memcpy(shadow->clean, page, PAGE_SIZE);
	if (mode == UNFLUSHED) {
		memset(shadow->dram, OLD_BYTE, PAGE_SIZE);
		for (i = 0; i < PAGE_SIZE; i += LINE_SIZE)
			shadow->clean[i] ^= 0xa5;
	}
	return shadow;
}

u8 *memory_page(struct device *dev, dma_addr_t address)
{
	phys_addr_t phys = translate(dev, address);
	struct shadow *shadow;

	if (!phys || !pfn_valid(PHYS_PFN(phys)))
		return NULL;
	if (mode == OFF)
		return phys_to_virt(phys);
	spin_lock(&lock);
	shadow = get_shadow(phys);
	spin_unlock(&lock);
	return shadow ? shadow->dram : NULL;
}

/* On Arm, a device that firmware does not describe does not snoop. neat and udmabuf have one. */
static bool is_modelled(struct device *dev)
{
	return !strcmp(dev_driver_string(dev), KBUILD_MODNAME) ||
	       !strcmp(dev_name(dev), "neat-sync") || !strcmp(dev_name(dev), "udmabuf");
}

static void maintain(phys_addr_t start, size_t size, bool flush)
{
	struct shadow *shadow = NULL;
	phys_addr_t phys;

	if (mode == (flush ? NO_FLUSH : NO_INVALIDATE))
		return;
	spin_lock(&lock);
	for (phys = round_down(start, LINE_SIZE); phys < start + size; phys += LINE_SIZE) {
		size_t at = offset_in_page(phys);
		u8 *line = phys_to_virt(phys);

		if (phys <= start || !at)
			shadow = mode == UNFLUSHED ? get_shadow(phys) : find_shadow(phys);
		if (!shadow)
			continue;
		if (!flush)
			memcpy(line, shadow->dram + at, LINE_SIZE);
		else if (memcmp(line, shadow->clean + at, LINE_SIZE))
			memcpy(shadow->dram + at, line, LINE_SIZE);
		memcpy(shadow->clean + at, line, LINE_SIZE);
	}
	spin_unlock(&lock);
}

/* By DMA address, since CONFIG_DMABUF_DEBUG hides the pages of a list that is mapped. */
static void maintain_list(struct device *dev, struct scatterlist *list, int count, bool flush)
{
	struct scatterlist *sg;
	unsigned int at;
	int i;

	for_each_sg(list, sg, count, i)
		for (at = 0; at < sg_dma_len(sg); at += PAGE_SIZE)
			maintain(translate(dev, sg_dma_address(sg) + at),
				 min_t(size_t, sg_dma_len(sg) - at, PAGE_SIZE), flush);
}

/* Like the DMA API, these two translate the first address only, and go on physically. */
static void single_for_device(void *data, struct device *dev, dma_addr_t address, size_t size,
			      enum dma_data_direction direction)
{
	if (is_modelled(dev))
		maintain(translate(dev, address), size, true);
}

static void single_for_cpu(void *data, struct device *dev, dma_addr_t address, size_t size,
			   enum dma_data_direction direction)
{
	if (is_modelled(dev) && direction != DMA_TO_DEVICE)
		maintain(translate(dev, address), size, false);
}

static void list_for_device(void *data, struct device *dev, struct scatterlist *list, int count,
			    enum dma_data_direction direction)
{
	if (is_modelled(dev))
		maintain_list(dev, list, count, true);
}

static void list_for_cpu(void *data, struct device *dev, struct scatterlist *list, int count,
			 enum dma_data_direction direction)
{
	if (is_modelled(dev) && direction != DMA_TO_DEVICE)
		maintain_list(dev, list, count, false);
}

static void list_map(void *data, struct device *dev, struct scatterlist *list, int count,
		     int mapped, enum dma_data_direction direction, unsigned long attrs)
{
	struct scatterlist *sg;
	int i;

	if (is_modelled(dev) && !(attrs & DMA_ATTR_SKIP_CPU_SYNC))
		for_each_sg(list, sg, count, i)
			maintain(sg_phys(sg), sg->length, true);
}

static void list_unmap(void *data, struct device *dev, struct scatterlist *list, int count,
		       enum dma_data_direction direction, unsigned long attrs)
{
	if (!(attrs & DMA_ATTR_SKIP_CPU_SYNC))
		list_for_cpu(data, dev, list, count, direction);
}

/* Before 6.12 the DMA API has no tracepoints, so kprobes on its functions stand in. */
static struct hook {
	void *handler;
	const char *tracepoint;
	const char *functions[2]; /* the first that exists; by default, the tracepoint's name */
	struct tracepoint *point;
	struct kprobe kprobe;
	bool attached;
} hooks[] = {
	{ single_for_device, "dma_sync_single_for_device" },
	{ single_for_cpu, "dma_sync_single_for_cpu" },
	{ list_for_device, "dma_sync_sg_for_device" },
	{ list_for_cpu, "dma_sync_sg_for_cpu" },
	{ list_map, "dma_map_sg", { "__dma_map_sg_attrs", "dma_map_sg_attrs" } },
	{ list_unmap, "dma_unmap_sg", { "dma_unmap_sg_attrs" } },
};

static int on_call(struct kprobe *kprobe, struct pt_regs *regs)
{
#ifdef CONFIG_HAVE_FUNCTION_ARG_ACCESS_API
	void *handler = container_of(kprobe, struct hook, kprobe)->handler;
	struct device *dev = (void *)regs_get_kernel_argument(regs, 0);
	unsigned long what = regs_get_kernel_argument(regs, 1);
	unsigned long size = regs_get_kernel_argument(regs, 2);
	enum dma_data_direction direction = regs_get_kernel_argument(regs, 3);
	unsigned long attrs = regs_get_kernel_argument(regs, 4);

	if (handler == list_map)
		list_map(NULL, dev, (void *)what, size, 0, direction, attrs);
	else if (handler == list_unmap)
		list_unmap(NULL, dev, (void *)what, size, direction, attrs);
	else if (handler == list_for_device || handler == list_for_cpu)
		((typeof(list_for_cpu) *)handler)(NULL, dev, (void *)what, size, direction);
	else
		((typeof(single_for_cpu) *)handler)(NULL, dev, what, size, direction);
#endif
	return 0;
}

static void find_tracepoint(struct tracepoint *point, void *context)
{
	struct hook *hook = context;

	if (!strcmp(point->name, hook->tracepoint))
		hook->point = point;
}

static bool attach(struct hook *hook)
{
	unsigned int i;

	for_each_kernel_tracepoint(find_tracepoint, hook);
	if (hook->point)
		return !tracepoint_probe_register(hook->point, hook->handler, NULL);
	for (i = 0; IS_ENABLED(CONFIG_HAVE_FUNCTION_ARG_ACCESS_API) && i < 2; i++) {
		hook->kprobe = (struct kprobe){
			.symbol_name = hook->functions[i] ?: hook->tracepoint,
			.pre_handler = on_call,
		};
		if (!register_kprobe(&hook->kprobe))
			return true;
	}
	return false;
}

void memory_stop(void)
{
	struct hook *hook;

	if (mode == OFF)
		return;
	for (hook = hooks; hook < hooks + ARRAY_SIZE(hooks) && hook->attached; hook++) {
		if (hook->point)
			tracepoint_probe_unregister(hook->point, hook->handler, NULL);
		else
			unregister_kprobe(&hook->kprobe);
		hook->attached = false;
	}
	tracepoint_synchronize_unregister();
	mode = OFF;
	used = 0;
	vfree(shadows);
}

static int set_mode(const char *text, const struct kernel_param *parameter)
{
	int wanted = sysfs_match_string(mode_names, text);
	struct hook *hook;

	if (wanted < 0)
		return wanted;
	memory_stop();
	if (wanted == OFF)
		return 0;
	shadows = vmalloc(array_size(SHADOWS, sizeof(*shadows)));
	if (!shadows)
		return -ENOMEM;
	mode = wanted;
	for (hook = hooks; hook < hooks + ARRAY_SIZE(hooks); hook++) {
		hook->attached = attach(hook);
		if (!hook->attached) {
			memory_stop();
			return -EOPNOTSUPP;
		}
	}
	return 0;
}

static const struct kernel_param_ops mode_ops = { .set = set_mode };
module_param_cb(cpu_cache, &mode_ops, NULL, 0200);
MODULE_PARM_DESC(cpu_cache, "off, on, no-flush, no-invalidate or unflushed");
