// SPDX-License-Identifier: GPL-2.0-only
/*
 * An engine is a name for a device that does DMA. It is listed in neat_engines from
 * neat_engine_add() until it is removed or its device loses its driver. A listed
 * engine is bound while it has its segments mapped and accepts jobs.
 */
#include <linux/iommu.h>
#ifdef CONFIG_ARM_DMA_USE_IOMMU
#include <asm/dma-iommu.h>
#endif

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

/* A udev rule applies segments.toml again at this event, so no daemon has to listen. */
static void send_uevent(struct neat_engine *engine)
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
		spin_lock(&engine->job_lock);
		engine->bound = true;
		spin_unlock(&engine->job_lock);
		neat_tags_bind(engine);
		neat_netlink_event(NEAT_NL_ENGINE_BOUND, NULL, engine->name, 0);
	}
	mutex_unlock(&neat_lock);
	if (!err)
		send_uevent(engine);
	mutex_unlock(&engine->state_lock);
	return err;
}

/* Have the driver stop the device, if it can, and wait for the copies that were running. */
static int quiesce(struct neat_engine *engine)
{
	int err = engine->ops.reset ? engine->ops.reset(engine->data) : 0;

	down_write(&engine->copy_lock);
	up_write(&engine->copy_lock);
	return err;
}

/* Refuse new jobs, unless that would leave some behind whose DMA nothing can stop. */
static int clear_bound(struct neat_engine *engine, bool force)
{
	bool can_stop_dma = engine->iommu || engine->ops.reset;
	int err = 0;

	mutex_lock(&neat_lock);
	spin_lock(&engine->job_lock);
	if (!force && !can_stop_dma &&
	    (engine->quarantined || engine->running > engine->driver_jobs))
		err = -EBUSY;
	else
		engine->bound = false;
	spin_unlock(&engine->job_lock);
	mutex_unlock(&neat_lock);
	return err;
}

static int stop(struct neat_engine *engine, bool force)
{
	bool was_reset;
	int err;

	lockdep_assert_held(&engine->state_lock);
	err = engine->bound ? clear_bound(engine, force) : -ENOENT;
	if (err)
		return err;

	/* Each job's watchdog limits this wait. */
	wait_event(engine->idle, !READ_ONCE(engine->driver_jobs));
	was_reset = !quiesce(engine) && engine->ops.reset;

	mutex_lock(&neat_lock);
	neat_tags_revoke(engine);
	neat_netlink_event(NEAT_NL_ENGINE_UNBOUND, NULL, engine->name, 0);
	mutex_unlock(&neat_lock);

	/* In lazy mode, the IOMMU would go on translating the old addresses for a while. */
	if (engine->iommu)
		iommu_flush_iotlb_all(engine->domain);
	neat_jobs_revoke(engine, was_reset || engine->iommu);
	return 0;
}

int neat_engine_stop(struct neat_engine *engine, bool force)
{
	int err;

	mutex_lock(&engine->state_lock);
	err = stop(engine, force);
	mutex_unlock(&engine->state_lock);
	return err;
}

/* Stop the engine for good and free its name. Its ops are never called again. May be repeated. */
void neat_engine_unlist(struct neat_engine *engine)
{
	mutex_lock(&engine->state_lock);
	stop(engine, true);
	mutex_lock(&neat_lock);
	list_del_init(&engine->node);
	mutex_unlock(&neat_lock);
	mutex_unlock(&engine->state_lock);
}

/* A devres action: it runs after the driver's remove(), while DMA is still set up. */
void neat_engine_remove(void *data)
{
	struct neat_engine *engine = data;

	neat_engine_unlist(engine);
	if (engine->old_mask)
		dma_set_mask_and_coherent(engine->dev, engine->old_mask);
	neat_engine_put(engine);
}

/* A driver may register several engines for one device. An administrator may bind only one. */
int neat_engine_check_free(const struct device *dev, const char *name, bool by_driver)
{
	if (neat_engine_find(name))
		return -EEXIST;
	return !by_driver && neat_device_is_engine(dev) ? -EBUSY : 0;
}

/*
 * neat maps through the DMA API, which always maps into the default domain. A driver
 * can attach a domain of its own without declaring driver_managed_dma.
 */
static bool uses_dma_api_domain(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

#ifdef CONFIG_ARM_DMA_USE_IOMMU
	/* Here the DMA API's own domain is an unmanaged one. */
	if (to_dma_iommu_mapping(dev))
		return to_dma_iommu_mapping(dev)->domain == domain;
#endif
	return !domain ||
	       (domain->type != IOMMU_DOMAIN_UNMANAGED && domain->type != IOMMU_DOMAIN_BLOCKED);
}

/* The device lock is held. The engine that is returned lasts until neat_engine_remove(). */
struct neat_engine *neat_engine_add(struct device *dev, const struct neat_engine_config *config,
				    u32 abi_flags, bool deviceless)
{
	struct neat_engine *engine;
	int err;

	if (!uses_dma_api_domain(dev))
		return ERR_PTR(-ENXIO);
	engine = kzalloc(sizeof(*engine), GFP_KERNEL);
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
	engine->domain = iommu_get_domain_for_dev(dev);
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

int neat_ioctl_engine_next(struct neat_call *call)
{
	struct neat_ioc_next *arg = call->arg;
	struct neat_engine *engine;
	int err = -ENOENT;
	u64 index = 0;

	mutex_lock(&neat_lock);
	list_for_each_entry(engine, &neat_engines, node) {
		if (index++ < arg->cursor || !engine->bound)
			continue;
		strscpy_pad(arg->name, engine->name, sizeof(arg->name));
		arg->cursor = index;
		err = 0;
		break;
	}
	mutex_unlock(&neat_lock);
	return err;
}

/* @engine is NULL if none is listed as @name. Jobs of an earlier binding may be quarantined. */
static int reset(struct neat_engine *engine, const char *name)
{
	/* A reset says nothing about a job that is quarantined after it began. */
	const struct neat_quarantine_filter filter = {
		.name = name,
		.until = neat_quarantine_sequence(),
		.own = !capable(CAP_SYS_ADMIN),
	};
	bool empty = !neat_quarantine_walk(name, NULL, NULL);
	int err;

	if (empty && !(engine && engine->bound))
		return -ENOENT;
	/* The driver's reset would fail other users' jobs, so only an administrator gets it. */
	if (filter.own)
		return neat_quarantine_end(&filter) || (empty && !engine->ops.reset) ? 0 : -EPERM;
	err = engine ? quiesce(engine) : 0;
	if (!err)
		neat_quarantine_end(&filter);
	return err;
}

int neat_ioctl_engine_reset(struct neat_call *call)
{
	const struct neat_ioc_engine *arg = call->arg;
	struct neat_engine *engine;
	int err;

	engine = arg->reserved ? ERR_PTR(-EOPNOTSUPP) : neat_engine_get(arg->name);
	if (IS_ERR(engine) && PTR_ERR(engine) != -ENOENT)
		return PTR_ERR(engine);
	if (IS_ERR(engine)) {
		err = reset(NULL, arg->name);
	} else {
		mutex_lock(&engine->state_lock);
		err = reset(list_empty(&engine->node) ? NULL : engine, arg->name);
		mutex_unlock(&engine->state_lock);
		neat_engine_put(engine);
	}
	if (!err)
		neat_netlink_event(NEAT_NL_ENGINE_RESET, NULL, arg->name, 0);
	return err;
}
