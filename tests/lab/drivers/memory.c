// SPDX-License-Identifier: GPL-2.0-only
/*
 * The engines normally work on the real pages. While the parameter cpu_cache is
 * not "off", the CPU has a write-back cache too: the real pages play that cache,
 * and the engines see a shadow of each page, which plays the DRAM. Bytes cross
 * only when the DMA API is asked to sync a single range.
 */
#include <linux/dma-direct.h>
#include <linux/iommu.h>
#include <linux/kprobes.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/spinlock.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>

#include "memory.h"

#define SHADOWS	1024

enum mode { OFF, ON, NO_FLUSH, NO_INVALIDATE };
static const char *const mode_names[] = { "off", "on", "no-flush", "no-invalidate" };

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

u8 *memory_page(struct device *dev, dma_addr_t address)
{
	phys_addr_t phys = translate(dev, address);
	struct shadow *shadow;

	if (!phys || !pfn_valid(PHYS_PFN(phys)))
		return NULL;
	if (mode == OFF)
		return phys_to_virt(phys);

	/* A page that no engine has touched yet is taken to be in sync. */
	spin_lock(&lock);
	shadow = find_shadow(phys);
	if (!shadow && !WARN_ON_ONCE(used == SHADOWS)) {
		pfns[used] = PHYS_PFN(phys);
		shadow = &shadows[used++];
		memcpy(shadow->dram, phys_to_virt(phys), PAGE_SIZE);
		memcpy(shadow->clean, shadow->dram, PAGE_SIZE);
	}
	spin_unlock(&lock);
	return shadow ? shadow->dram : NULL;
}

/* Like the DMA API, this translates the first address only, and goes on physically. */
static void sync(struct device *dev, dma_addr_t address, size_t size, bool flush)
{
	phys_addr_t start, phys;

	if (strcmp(dev_driver_string(dev), KBUILD_MODNAME))
		return;
	start = translate(dev, address);
	spin_lock(&lock);
	for (phys = round_down(start, LINE_SIZE); phys < start + size; phys += LINE_SIZE) {
		struct shadow *shadow = find_shadow(phys);
		size_t at = offset_in_page(phys);
		u8 *line = phys_to_virt(phys);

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

static void sync_for_device(void *data, struct device *dev, dma_addr_t address, size_t size,
			    enum dma_data_direction direction)
{
	if (mode != NO_FLUSH)
		sync(dev, address, size, true);
}

static void sync_for_cpu(void *data, struct device *dev, dma_addr_t address, size_t size,
			 enum dma_data_direction direction)
{
	if (mode != NO_INVALIDATE && direction != DMA_TO_DEVICE)
		sync(dev, address, size, false);
}

static void *probe_for(struct tracepoint *point)
{
	if (!strcmp(point->name, "dma_sync_single_for_device"))
		return sync_for_device;
	if (!strcmp(point->name, "dma_sync_single_for_cpu"))
		return sync_for_cpu;
	return NULL;
}

static void attach(struct tracepoint *point, void *attached)
{
	if (probe_for(point) && !tracepoint_probe_register(point, probe_for(point), NULL))
		++*(int *)attached;
}

static void detach(struct tracepoint *point, void *unused)
{
	if (probe_for(point))
		tracepoint_probe_unregister(point, probe_for(point), NULL);
}

/* Before 6.12 the DMA API has no tracepoints. */
static struct kprobe kprobes[2];
static struct kprobe *both[] = { &kprobes[0], &kprobes[1] };

static int on_call(struct kprobe *probe, struct pt_regs *regs)
{
#ifdef CONFIG_HAVE_FUNCTION_ARG_ACCESS_API
	typeof(sync_for_cpu) *handler = probe == kprobes ? sync_for_cpu : sync_for_device;

	handler(NULL, (struct device *)regs_get_kernel_argument(regs, 0),
		regs_get_kernel_argument(regs, 1), regs_get_kernel_argument(regs, 2),
		regs_get_kernel_argument(regs, 3));
#endif
	return 0;
}

static int attach_kprobes(void)
{
	kprobes[0] = (struct kprobe){ .symbol_name = "dma_sync_single_for_cpu" };
	kprobes[1] = (struct kprobe){ .symbol_name = "dma_sync_single_for_device" };
	kprobes[0].pre_handler = on_call;
	kprobes[1].pre_handler = on_call;
	if (IS_ENABLED(CONFIG_HAVE_FUNCTION_ARG_ACCESS_API) && !register_kprobes(both, 2))
		return 0;
	kprobes[0].pre_handler = NULL;
	return -EOPNOTSUPP;
}

void memory_stop(void)
{
	if (mode == OFF)
		return;
	for_each_kernel_tracepoint(detach, NULL);
	tracepoint_synchronize_unregister();
	if (kprobes[0].pre_handler)
		unregister_kprobes(both, 2);
	kprobes[0].pre_handler = NULL;
	mode = OFF;
	used = 0;
	vfree(shadows);
}

static int set_mode(const char *text, const struct kernel_param *parameter)
{
	int wanted = sysfs_match_string(mode_names, text);
	int attached = 0;

	if (wanted < 0)
		return wanted;
	memory_stop();
	if (wanted == OFF)
		return 0;
	shadows = vmalloc(array_size(SHADOWS, sizeof(*shadows)));
	if (!shadows)
		return -ENOMEM;
	mode = wanted;
	for_each_kernel_tracepoint(attach, &attached);
	if (attached == 2 || !attach_kprobes())
		return 0;
	memory_stop();
	return -EOPNOTSUPP;
}

static const struct kernel_param_ops mode_ops = { .set = set_mode };
module_param_cb(cpu_cache, &mode_ops, NULL, 0200);
MODULE_PARM_DESC(cpu_cache, "off, on, no-flush or no-invalidate");
