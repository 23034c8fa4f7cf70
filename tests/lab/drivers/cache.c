// SPDX-License-Identifier: GPL-2.0-only
/*
 * The engines cache0 and cache1: the model of model.c, on PCI functions that do
 * nothing but lend it a place behind the IOMMU. Tests steer them through sysfs:
 *
 *   flush, invalidate  0 makes that op do nothing; 1 also empties the cache
 *   paused             1 holds every copy at its start
 *   stats              what neat has asked for
 */
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/rwsem.h>
#include <linux/spinlock.h>
#include <linux/wait.h>

#include "engine.h"
#include "memory.h"
#include "model.h"

#define FIRST_SLOT 0x13

/* Each has another mask, so that one's address is no good to the other. */
static const struct {
	const char *name;
	unsigned int dma_bits;
} units[] = {
	{ "cache0", 36 },
	{ "cache1", 38 },
};

static unsigned int timeout_ms;
module_param(timeout_ms, uint, 0644);
MODULE_PARM_DESC(timeout_ms, "the job timeout of engines probed from now on; 0 is neat's own");

struct op {
	bool enabled;
	unsigned long calls;
	dma_addr_t address; /* of the last call */
	size_t length;
};

struct cache {
	struct device *dev;
	struct model *model;
	spinlock_t lock; /* guards the records in the ops */
	struct op flush, invalidate;
	struct rw_semaphore running; /* copies read it, and a reset writes it */
	wait_queue_head_t resumed;
	bool paused;
	atomic_t waiting, resets;
};

static bool record(struct cache *cache, struct op *op, dma_addr_t address, size_t length)
{
	spin_lock(&cache->lock);
	op->calls++;
	op->address = address;
	op->length = length;
	spin_unlock(&cache->lock);
	return READ_ONCE(op->enabled);
}

static void cache_flush(void *data, dma_addr_t paddr, size_t length)
{
	struct cache *cache = data;

	if (record(cache, &cache->flush, paddr, length) && model_flush(cache->model, paddr, length))
		dev_err(cache->dev, "flush of dirty lines at %pad, which is unmapped\n", &paddr);
}

static void cache_invalidate(void *data, dma_addr_t paddr, size_t length)
{
	struct cache *cache = data;

	if (record(cache, &cache->invalidate, paddr, length))
		model_invalidate(cache->model, paddr, length);
}

static int cache_copy(void *data, dma_addr_t to, dma_addr_t from, size_t length)
{
	struct cache *cache = data;
	int resets = atomic_read(&cache->resets);
	int err = -ECANCELED;

	atomic_inc(&cache->waiting);
	wait_event_idle(cache->resumed,
			!READ_ONCE(cache->paused) || atomic_read(&cache->resets) != resets);
	atomic_dec(&cache->waiting);

	down_read(&cache->running);
	if (atomic_read(&cache->resets) == resets)
		err = model_copy(cache->model, to, from, length);
	up_read(&cache->running);
	if (err == -EFAULT)
		dev_err(cache->dev, "fault in a copy from %pad to %pad\n", &from, &to);
	return err;
}

static int cache_reset(void *data)
{
	struct cache *cache = data;

	down_write(&cache->running);
	atomic_inc(&cache->resets);
	model_empty(cache->model);
	up_write(&cache->running);
	wake_up_all(&cache->resumed);
	return 0;
}

static const struct neat_engine_ops cache_ops = {
	.flush = cache_flush,
	.invalidate = cache_invalidate,
	.reset = cache_reset,
	.copy = cache_copy,
};

static ssize_t switch_op(struct cache *cache, struct op *op, const char *text, size_t count)
{
	bool enabled;

	if (kstrtobool(text, &enabled))
		return -EINVAL;
	/* Lines that were left behind would spoil whatever is next at their addresses. */
	if (enabled)
		model_empty(cache->model);
	WRITE_ONCE(op->enabled, enabled);
	return count;
}

static ssize_t flush_store(struct device *dev, struct device_attribute *attr, const char *text,
			   size_t count)
{
	struct cache *cache = dev_get_drvdata(dev);

	return switch_op(cache, &cache->flush, text, count);
}
static DEVICE_ATTR_WO(flush);

static ssize_t invalidate_store(struct device *dev, struct device_attribute *attr,
				const char *text, size_t count)
{
	struct cache *cache = dev_get_drvdata(dev);

	return switch_op(cache, &cache->invalidate, text, count);
}
static DEVICE_ATTR_WO(invalidate);

static ssize_t paused_store(struct device *dev, struct device_attribute *attr, const char *text,
			    size_t count)
{
	struct cache *cache = dev_get_drvdata(dev);
	bool paused;

	if (kstrtobool(text, &paused))
		return -EINVAL;
	WRITE_ONCE(cache->paused, paused);
	wake_up_all(&cache->resumed);
	return count;
}
static DEVICE_ATTR_WO(paused);

static ssize_t stats_show(struct device *dev, struct device_attribute *attr, char *text)
{
	struct cache *cache = dev_get_drvdata(dev);
	struct op flush, invalidate;

	spin_lock(&cache->lock);
	flush = cache->flush;
	invalidate = cache->invalidate;
	spin_unlock(&cache->lock);
	return sysfs_emit(text, "%lu %pad %zu %lu %pad %zu %d %d\n",
			  flush.calls, &flush.address, flush.length,
			  invalidate.calls, &invalidate.address, invalidate.length,
			  atomic_read(&cache->resets), atomic_read(&cache->waiting));
}
static DEVICE_ATTR_RO(stats);

static struct attribute *cache_attrs[] = {
	&dev_attr_flush.attr,
	&dev_attr_invalidate.attr,
	&dev_attr_paused.attr,
	&dev_attr_stats.attr,
	NULL
};

static const struct attribute_group cache_group = { .attrs = cache_attrs };

static int cache_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	unsigned int unit = PCI_SLOT(pdev->devfn) - FIRST_SLOT;
	struct neat_engine_config config = {
		.ops = &cache_ops,
		.cache_line = LINE_SIZE,
		.flags = NEAT_ENGINE_NO_SNOOP,
		.timeout_ms = READ_ONCE(timeout_ms),
	};
	struct device *dev = &pdev->dev;
	struct cache *cache;
	int err;

	if (unit >= ARRAY_SIZE(units))
		return -ENODEV;
	err = dma_set_mask_and_coherent(dev, DMA_BIT_MASK(units[unit].dma_bits));
	if (err)
		return err;

	cache = devm_kzalloc(dev, sizeof(*cache), GFP_KERNEL);
	if (!cache)
		return -ENOMEM;
	cache->model = devm_model_create(dev);
	if (!cache->model)
		return -ENOMEM;
	cache->dev = dev;
	cache->flush.enabled = true;
	cache->invalidate.enabled = true;
	spin_lock_init(&cache->lock);
	init_rwsem(&cache->running);
	init_waitqueue_head(&cache->resumed);
	dev_set_drvdata(dev, cache);
	/* A PCI driver has no dev_groups in 5.10. */
	err = devm_device_add_group(dev, &cache_group);
	if (err)
		return err;

	config.name = units[unit].name;
	config.data = cache;
	return PTR_ERR_OR_ZERO(devm_neat_engine_register(dev, &config));
}

static const struct pci_device_id cache_ids[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_REDHAT, 0x0005) }, /* QEMU's pci-testdev */
	{ }
};

static struct pci_driver cache_driver = {
	.name = "neat_cache",
	.id_table = cache_ids,
	.probe = cache_probe,
};

static int __init cache_init(void)
{
	return pci_register_driver(&cache_driver);
}
module_init(cache_init);

static void __exit cache_exit(void)
{
	pci_unregister_driver(&cache_driver);
	memory_stop();
}
module_exit(cache_exit);

MODULE_DESCRIPTION("neat test engines with a modelled write-back cache");
MODULE_LICENSE("GPL");
