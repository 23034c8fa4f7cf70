// SPDX-License-Identifier: GPL-2.0-only
/*
 * Drivers that behave as some on real boards do, for as long as the module is loaded:
 *
 *   kind=power   the engine "powered", on a platform device whose registers are off
 *                from remove() on, as when the bus has detached its power domain
 *   kind=domain  attaches an IOMMU domain of its own to the UIO edu device
 */
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/platform_device.h>

#include "engine.h"
#include "probed.h"

static char *kind = "";
module_param(kind, charp, 0);
MODULE_PARM_DESC(kind, "power or domain");

static unsigned int calls_on, calls_off;
module_param(calls_on, uint, 0444);
MODULE_PARM_DESC(calls_on, "calls of the engine's ops while it had power");
module_param(calls_off, uint, 0444);
MODULE_PARM_DESC(calls_off, "calls of the engine's ops while it had none");

static bool powered;
static struct platform_device *platform;
static struct pci_dev *edu;
static struct iommu_domain *domain;

static int touch_registers(void *data)
{
	if (powered)
		calls_on++;
	else
		calls_off++;
	return 0;
}

static void flush(void *data, dma_addr_t paddr, size_t length)
{
	touch_registers(data);
}

static const struct neat_engine_ops ops = { .flush = flush, .reset = touch_registers };

static int powered_probe(struct platform_device *pdev)
{
	const struct neat_engine_config config = { .name = "powered", .ops = &ops };

	powered = true;
	return PTR_ERR_OR_ZERO(devm_neat_engine_register(&pdev->dev, &config));
}

/* The type of remove() changed in 6.11. */
static typeof(((struct platform_driver *)0)->remove(NULL)) powered_remove(struct platform_device *p)
{
	powered = false;
	return (typeof(powered_remove(p)))0;
}

static struct platform_driver powered_driver = {
	.driver.name = "neat-powered",
	.probe = powered_probe,
	.remove = powered_remove,
};

static int add_powered_device(void)
{
	const struct platform_device_info info = {
		.name = "neat-powered",
		.id = PLATFORM_DEVID_NONE,
		.dma_mask = DMA_BIT_MASK(32),
	};
	int err = platform_driver_register(&powered_driver);

	if (err)
		return err;
	platform = platform_device_register_full(&info);
	if (IS_ERR(platform))
		platform_driver_unregister(&powered_driver);
	return PTR_ERR_OR_ZERO(platform);
}

static int attach_own_domain(void)
{
	int err;

	edu = pci_get_domain_bus_and_slot(0, 0, PCI_DEVFN(0x12, 0));
	if (!edu)
		return -ENODEV;
#ifdef HAVE_IOMMU_PAGING_DOMAIN_ALLOC
	domain = iommu_paging_domain_alloc(&edu->dev);
#else
	domain = iommu_domain_alloc(&pci_bus_type) ?: ERR_PTR(-ENODEV);
#endif
	err = PTR_ERR_OR_ZERO(domain) ?: iommu_attach_device(domain, &edu->dev);
	if (err && !IS_ERR(domain))
		iommu_domain_free(domain);
	if (err)
		pci_dev_put(edu);
	return err;
}

static int __init awkward_init(void)
{
	if (!strcmp(kind, "power"))
		return add_powered_device();
	return strcmp(kind, "domain") ? -EINVAL : attach_own_domain();
}
module_init(awkward_init);

static void __exit awkward_exit(void)
{
	if (platform) {
		platform_device_unregister(platform);
		platform_driver_unregister(&powered_driver);
		return;
	}
	iommu_detach_device(domain, &edu->dev);
	iommu_domain_free(domain);
	pci_dev_put(edu);
}
module_exit(awkward_exit);

MODULE_DESCRIPTION("Awkward drivers, for the tests of neat");
MODULE_LICENSE("GPL");
