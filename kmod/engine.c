// SPDX-License-Identifier: GPL-2.0-only
/*
 * An engine: a name for a device. It is listed from neat_engine_add() until its
 * device loses its driver, and is bound, which means mapped, for most of that time.
 */
#include <linux/iommu.h>

#include "internal.h"

#define DEFAULT_TIMEOUT_MS 10000

LIST_HEAD(neat_engines);

struct neat_engine *neat_engine_find(const char *name)
{
	struct neat_engine *engine;

	lockdep_assert_held(&neat_lock);
	list_for_each_entry(engine, &neat_engines, node)
		if (!strcmp(engine->name, name))
			return engine;
	return NULL;
}

bool neat_device_is_engine(const struct device *dev)
{
	const struct neat_engine *engine;

	lockdep_assert_held(&neat_lock);
	list_for_each_entry(engine, &neat_engines, node)
		if (engine->dev == dev)
			return true;
	return false;
}

/* A reference to the listed engine that userspace named, bound or not. */
struct neat_engine *neat_engine_get(const char *name)
{
	struct neat_engine *engine;

	if (!neat_name_is_valid(name))
		return ERR_PTR(-EINVAL);
	mutex_lock(&neat_lock);
	engine = neat_engine_find(name);
	if (engine)
		kref_get(&engine->ref);
	mutex_unlock(&neat_lock);
	return engine ?: ERR_PTR(-ENOENT);
}

static void engine_release(struct kref *ref)
{
	struct neat_engine *engine = container_of(ref, struct neat_engine, ref);

	put_device(engine->dev);
	kfree(engine);
}

void neat_engine_put(struct neat_engine *engine)
{
	kref_put(&engine->ref, engine_release);
}

static void set_bound(struct neat_engine *engine, bool bound)
{
	lockdep_assert_held(&neat_lock);
	spin_lock(&engine->job_lock);
	engine->bound = bound;
	spin_unlock(&engine->job_lock);
}

/* So that udev can have segments.toml applied again, with no daemon listening. */
static void announce(struct neat_engine *engine)
{
	char variable[sizeof("NEAT_ENGINE=") + NEAT_ABI_NAME_SIZE];
	char *environment[2] = { variable };

	snprintf(variable, sizeof(variable), "NEAT_ENGINE=%s", engine->name);
	kobject_uevent_env(&engine->dev->kobj, KOBJ_CHANGE, environment);
}

int neat_engine_start(struct neat_engine *engine)
{
	int err = 0;

	mutex_lock(&engine->state_lock);
	mutex_lock(&neat_lock);
	if (list_empty(&engine->node)) {
		err = -ENODEV;
	} else if (engine->bound) {
		err = -EEXIST;
	} else {
		set_bound(engine, true);
		neat_tags_bind(engine);
		neat_netlink_event(NEAT_NL_ENGINE_BOUND, NULL, engine->name, 0);
	}
	mutex_unlock(&neat_lock);
	if (!err)
		announce(engine);
	mutex_unlock(&engine->state_lock);
	return err;
}

/* Stop the device, and see out the copies that were running on it. */
static int quiesce(struct neat_engine *engine)
{
	int err = engine->ops.reset ? engine->ops.reset(engine->data) : 0;

	down_write(&engine->copy_lock);
	up_write(&engine->copy_lock);
	return err;
}

static int stop(struct neat_engine *engine)
{
	bool stopped;

	lockdep_assert_held(&engine->state_lock);
	if (!engine->bound)
		return -ENOENT;
	mutex_lock(&neat_lock);
	set_bound(engine, false);
	mutex_unlock(&neat_lock);

	/* Their watchdogs bound this wait. */
	wait_event(engine->idle, !READ_ONCE(engine->driver_jobs));
	stopped = !quiesce(engine);

	mutex_lock(&neat_lock);
	neat_tags_revoke(engine);
	neat_netlink_event(NEAT_NL_ENGINE_UNBOUND, NULL, engine->name, 0);
	mutex_unlock(&neat_lock);

	/* A lazy IOMMU would go on translating for a while. */
	if (engine->iommu)
		iommu_flush_iotlb_all(iommu_get_domain_for_dev(engine->dev));
	/* With neither a reset nor an IOMMU to stop it, the device keeps its buffers. */
	if (stopped || engine->iommu)
		neat_jobs_retire_all(engine, true);
	return 0;
}

int neat_engine_stop(struct neat_engine *engine)
{
	int err;

	mutex_lock(&engine->state_lock);
	err = stop(engine);
	mutex_unlock(&engine->state_lock);
	return err;
}

/* A devres action: it runs after the driver's remove(), while DMA is still set up. */
void neat_engine_remove(void *data)
{
	struct neat_engine *engine = data;

	mutex_lock(&engine->state_lock);
	stop(engine);
	mutex_lock(&neat_lock);
	list_del_init(&engine->node);
	mutex_unlock(&neat_lock);
	mutex_unlock(&engine->state_lock);
	if (engine->old_mask)
		dma_set_mask_and_coherent(engine->dev, engine->old_mask);
	neat_engine_put(engine);
}

/* A driver may split its device into several engines; an administrator may not. */
int neat_engine_check_free(const struct device *dev, const char *name, bool by_driver)
{
	if (neat_engine_find(name))
		return -EEXIST;
	return !by_driver && neat_device_is_engine(dev) ? -EBUSY : 0;
}

/* The device lock is held. The engine that is returned lasts until neat_engine_remove(). */
struct neat_engine *neat_engine_add(struct device *dev, const struct neat_engine_config *config,
				    u32 abi_flags, bool deviceless)
{
	struct neat_engine *engine = kzalloc(sizeof(*engine), GFP_KERNEL);
	int err;

	if (!engine)
		return ERR_PTR(-ENOMEM);
	kref_init(&engine->ref);
	mutex_init(&engine->state_lock);
	init_rwsem(&engine->copy_lock);
	spin_lock_init(&engine->job_lock);
	init_waitqueue_head(&engine->idle);
	INIT_LIST_HEAD(&engine->jobs);
	INIT_LIST_HEAD(&engine->node);
	strscpy(engine->name, config->name, sizeof(engine->name));
	engine->dev = get_device(dev);
	if (config->ops)
		engine->ops = *config->ops;
	engine->data = config->data;
	engine->cache_line = config->cache_line;
	engine->timeout = msecs_to_jiffies(config->timeout_ms ?: DEFAULT_TIMEOUT_MS);
	engine->snoops = (abi_flags & NEAT_ABI_ENGINE_COHERENT) ||
			 (neat_dev_snoops(dev) && !(config->flags & NEAT_ENGINE_NO_SNOOP));
	engine->iommu = neat_dma_is_translated(dev);
	engine->by_driver = abi_flags & NEAT_ABI_ENGINE_DRIVER;
	engine->deviceless = deviceless;

	err = devm_add_action_or_reset(dev, neat_engine_remove, engine);
	if (err)
		return ERR_PTR(err);
	mutex_lock(&neat_lock);
	err = neat_engine_check_free(dev, engine->name, engine->by_driver);
	if (!err)
		list_add_tail(&engine->node, &neat_engines);
	mutex_unlock(&neat_lock);
	if (err) {
		devm_release_action(dev, neat_engine_remove, engine);
		return ERR_PTR(err);
	}
	neat_engine_start(engine);
	return engine;
}

void neat_engine_describe(struct neat_engine *engine, struct neat_ioc_engine *info)
{
	strscpy_pad(info->name, engine->name, sizeof(info->name));
	strscpy_pad(info->device, engine->deviceless ? "" : dev_name(engine->dev),
		    sizeof(info->device));
	info->dma_bits = fls64(dma_get_mask(engine->dev));
	info->flags = (neat_engine_is_coherent(engine) ? NEAT_ABI_ENGINE_COHERENT : 0) |
		      (engine->iommu ? NEAT_ABI_ENGINE_IOMMU : 0) |
		      (engine->by_driver ? NEAT_ABI_ENGINE_DRIVER : 0) |
		      (engine->ops.copy ? NEAT_ABI_ENGINE_COPY : 0);
}

int neat_ioctl_engine_query(struct neat_call *call)
{
	struct neat_ioc_engine *arg = call->arg;
	struct neat_engine *engine;
	int err;

	engine = arg->reserved ? ERR_PTR(-EOPNOTSUPP) : neat_engine_get(arg->name);
	if (IS_ERR(engine))
		return PTR_ERR(engine);
	err = READ_ONCE(engine->bound) ? 0 : -ENOENT;
	if (!err)
		neat_engine_describe(engine, arg);
	neat_engine_put(engine);
	return err;
}

int neat_ioctl_engine_reset(struct neat_call *call)
{
	const struct neat_ioc_engine *arg = call->arg;
	struct neat_engine *engine;
	int err;

	engine = arg->reserved ? ERR_PTR(-EOPNOTSUPP) : neat_engine_get(arg->name);
	if (IS_ERR(engine))
		return PTR_ERR(engine);
	mutex_lock(&engine->state_lock);
	spin_lock(&engine->job_lock);
	engine->resets++;
	spin_unlock(&engine->job_lock);
	err = engine->bound ? quiesce(engine) : -ENOENT;
	if (!err) {
		neat_jobs_retire_all(engine, false);
		neat_netlink_event(NEAT_NL_ENGINE_RESET, NULL, engine->name, 0);
	}
	mutex_unlock(&engine->state_lock);
	neat_engine_put(engine);
	return err;
}
