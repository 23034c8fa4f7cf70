// SPDX-License-Identifier: GPL-2.0-only
/*
 * Makes one real mistake as it loads, to prove that the lab notices each kind:
 * modprobe neat_trouble kind=lockdep
 */
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/pci.h>
#include <linux/slab.h>

#include "edu.h"

static char *kind = "";
module_param(kind, charp, 0);
MODULE_PARM_DESC(kind, "warning, lockdep, sleep, dma, iommu, overflow, shift or leak");

static void invert_locks(void)
{
	static DEFINE_MUTEX(a);
	static DEFINE_MUTEX(b);

	mutex_lock(&a);
	mutex_lock(&b);
	mutex_unlock(&a);
	mutex_lock(&a);
	mutex_unlock(&a);
	mutex_unlock(&b);
}

static void sleep_while_atomic(void)
{
	preempt_disable();
	might_sleep();
	preempt_enable();
}

/* These three are for the debug kernel. The compiler must not see what they do. */
static int read_past_the_end(void)
{
	char *bytes = kzalloc(100, GFP_KERNEL);

	if (!bytes)
		return -ENOMEM;
	OPTIMIZER_HIDE_VAR(bytes);
	pr_info("read %d\n", bytes[100]);
	kfree(bytes);
	return 0;
}

static void shift_too_far(void)
{
	unsigned int bits = 40;

	OPTIMIZER_HIDE_VAR(bits);
	pr_info("shifted to %u\n", 1U << bits);
}

/* Several, since a stale pointer on some stack may hide one. */
static void leak(void)
{
	int i;

	for (i = 0; i < 8; i++)
		pr_info("leaked %d\n", !!kzalloc(2048, GFP_KERNEL));
}

static int unmap_wrongly(struct device *dev)
{
	dma_addr_t address = dma_map_page(dev, ZERO_PAGE(0), 0, PAGE_SIZE, DMA_TO_DEVICE);

	if (dma_mapping_error(dev, address))
		return -ENOMEM;
	dma_unmap_page(dev, address, PAGE_SIZE / 2, DMA_TO_DEVICE);
	return 0;
}

static int write_astray(struct pci_dev *pdev)
{
	void __iomem *regs = pci_iomap(pdev, 0, 0);
	int err;

	if (!regs)
		return -ENOMEM;
	pci_set_master(pdev);
	err = edu_transfer(regs, PAGE_SIZE, EDU_BUFFER, 1, EDU_DMA_TO_MEMORY);
	pci_clear_master(pdev);
	pci_iounmap(pdev, regs);
	return err;
}

static int __init trouble_init(void)
{
	/* The edu that no engine driver takes. */
	struct pci_dev *pdev = pci_get_domain_bus_and_slot(0, 0, PCI_DEVFN(0x12, 0));
	int err = 0;

	if (!pdev)
		return -ENODEV;

	if (!strcmp(kind, "warning"))
		WARN(1, "neat_trouble was asked to warn\n");
	else if (!strcmp(kind, "lockdep"))
		invert_locks();
	else if (!strcmp(kind, "sleep"))
		sleep_while_atomic();
	else if (!strcmp(kind, "dma"))
		err = unmap_wrongly(&pdev->dev);
	else if (!strcmp(kind, "iommu"))
		err = write_astray(pdev);
	else if (!strcmp(kind, "overflow"))
		err = read_past_the_end();
	else if (!strcmp(kind, "shift"))
		shift_too_far();
	else if (!strcmp(kind, "leak"))
		leak();
	else
		err = -EINVAL;

	pci_dev_put(pdev);
	return err;
}
module_init(trouble_init);

static void __exit trouble_exit(void)
{
}
module_exit(trouble_exit);

MODULE_DESCRIPTION("Deliberate mistakes, for the tests of the neat lab");
MODULE_LICENSE("GPL");
