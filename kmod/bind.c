// SPDX-License-Identifier: GPL-2.0-only
/* Engines that an administrator makes, for devices that userspace drives. */
#include <linux/pci.h>
#include <linux/platform_device.h>

#include "internal.h"

static struct device *find_device(const char *name)
{
	struct device *dev = bus_find_device_by_name(&platform_bus_type, NULL, name);

	if (!dev && IS_ENABLED(CONFIG_PCI))
		dev = bus_find_device_by_name(&pci_bus_type, NULL, name);
	return dev;
}

/* A device's DMA is set up only when a driver probes it. VFIO changes the domain at any time. */
static bool has_stable_dma_setup(struct device *dev)
{
	if (!dev->driver)
		return false;
	if (dev_is_pci(dev))
		return !neat_driver_manages_dma(to_pci_driver(dev->driver));
	return !neat_driver_manages_dma(to_platform_driver(dev->driver));
}

int neat_bind_locked(struct device *dev, const struct neat_ioc_engine *arg, bool deviceless)
{
	const struct neat_engine_config config = { .name = arg->name };
	u64 old_mask = dma_get_mask(dev);
	struct neat_engine *engine;
	int err;

	device_lock_assert(dev);
	if (!deviceless && !has_stable_dma_setup(dev))
		return -ENXIO;
	/* Check before changing the DMA mask, since the device may be an engine already. */
	mutex_lock(&neat_lock);
	err = neat_engine_check_free(dev, arg->name, false);
	mutex_unlock(&neat_lock);
	if (err)
		return err;
	/* Such a device is mapped without IOMMU_CACHE, and then it does not snoop. */
	if ((arg->flags & NEAT_ABI_ENGINE_COHERENT) && neat_dma_is_translated(dev) &&
	    !neat_dev_snoops(dev))
		return -EPROTO;
	if (arg->dma_bits && dma_set_mask_and_coherent(dev, DMA_BIT_MASK(arg->dma_bits)))
		return -ERANGE;

	engine = neat_engine_add(dev, &config, arg->flags, deviceless);
	if (arg->dma_bits && IS_ERR(engine))
		dma_set_mask_and_coherent(dev, old_mask);
	else if (arg->dma_bits)
		engine->old_mask = old_mask;
	return PTR_ERR_OR_ZERO(engine);
}

static int bind_device(struct device *dev, const struct neat_ioc_engine *arg, bool deviceless)
{
	int err;

	device_lock(dev);
	err = neat_bind_locked(dev, arg, deviceless);
	device_unlock(dev);
	return err;
}

static int bind_by_name(const struct neat_ioc_engine *arg)
{
	struct device *dev = find_device(arg->device);
	int err = dev ? bind_device(dev, arg, false) : -ENODEV;

	put_device(dev);
	return err;
}

/* The DMA API needs a device, so logic that has none gets one. */
int neat_bind_deviceless(const struct neat_ioc_engine *arg)
{
	const struct platform_device_info info = {
		.name = "neat-engine",
		.id = PLATFORM_DEVID_AUTO,
		.dma_mask = DMA_BIT_MASK(32),
	};
	struct platform_device *platform = platform_device_register_full(&info);
	int err;

	/* The driver core says -EINVAL if it could not allocate the name. */
	if (IS_ERR(platform))
		return -ENOMEM;
	/* No firmware describes it, so it snoops only if the caller says so. */
	neat_dev_set_non_coherent(&platform->dev);
	err = bind_device(&platform->dev, arg, true);
	if (err)
		platform_device_unregister(platform);
	return err;
}

/* Bind a driver's engine that was unbound. The driver has set its coherence and DMA mask. */
static int bind_again(struct neat_engine *engine, const struct neat_ioc_engine *arg)
{
	if (!engine->by_driver || READ_ONCE(engine->bound) ||
	    (arg->device[0] && strcmp(arg->device, dev_name(engine->dev))))
		return -EEXIST;
	return arg->flags || arg->dma_bits ? -EINVAL : neat_engine_start(engine);
}

int neat_ioctl_engine_bind(struct neat_call *call)
{
	const struct neat_ioc_engine *arg = call->arg;
	struct neat_engine *engine;
	int err;

	if (arg->reserved)
		return -EOPNOTSUPP;
	if (!memchr(arg->device, 0, sizeof(arg->device)) ||
	    (arg->dma_bits && (arg->dma_bits < 24 || arg->dma_bits > 64)))
		return -EINVAL;
	engine = neat_engine_get(arg->name);
	if (PTR_ERR(engine) == -ENOENT)
		return arg->device[0] ? bind_by_name(arg) : neat_bind_deviceless(arg);
	if (IS_ERR(engine))
		return PTR_ERR(engine);
	err = bind_again(engine, arg);
	neat_engine_put(engine);
	return err;
}

static int unbind(struct neat_engine *engine, bool force)
{
	int err = neat_engine_stop(engine, force);
	struct device *dev = engine->dev;
	bool listed;

	/* Its driver keeps a pointer, so it stays listed and can be bound again. */
	if (err || engine->by_driver)
		return err;

	/* The device lock keeps the driver core from running the same devres action. */
	device_lock(dev);
	mutex_lock(&neat_lock);
	listed = !list_empty(&engine->node);
	mutex_unlock(&neat_lock);
	if (listed)
		devm_release_action(dev, neat_engine_remove, engine);
	device_unlock(dev);
	if (listed && engine->deviceless)
		platform_device_unregister(to_platform_device(dev));
	return 0;
}

static int unbind_by_name(const char *name, bool force)
{
	struct neat_engine *engine = neat_engine_get(name);
	int err;

	if (IS_ERR(engine))
		return PTR_ERR(engine);
	err = unbind(engine, force);
	neat_engine_put(engine);
	return err;
}

int neat_ioctl_engine_unbind(struct neat_call *call)
{
	const struct neat_ioc_engine *arg = call->arg;

	if (arg->reserved)
		return -EOPNOTSUPP;
	return unbind_by_name(arg->name, arg->flags & NEAT_ABI_UNBIND_FORCE);
}

/* Drivers that registered an engine depend on the module, so they are gone already. */
void neat_bind_exit(void)
{
	char name[NEAT_ABI_NAME_SIZE];
	struct neat_engine *engine;

	do {
		mutex_lock(&neat_lock);
		engine = list_first_entry_or_null(&neat_engines, struct neat_engine, node);
		if (engine)
			strscpy(name, engine->name, sizeof(name));
		mutex_unlock(&neat_lock);
		if (engine)
			unbind_by_name(name, true);
	} while (engine);
}
