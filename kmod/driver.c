// SPDX-License-Identifier: GPL-2.0-only
/* What the module exports to engines' drivers. engine.h is the manual. */
#include <linux/device.h>
#include <linux/export.h>
#include <linux/file.h>
#include <linux/sched/signal.h>
#include <linux/sync_file.h>

#include "internal.h"

/*
 * A devres action would be too late to call the ops: by then the driver's remove()
 * has run, and the bus has detached the device from its power domain.
 */
static int bus_event(struct notifier_block *block, unsigned long event, void *dev)
{
	struct neat_engine *engine = container_of(block, struct neat_engine, bus_notifier);

	if (event == BUS_NOTIFY_UNBIND_DRIVER && dev == engine->dev)
		neat_engine_unlist(engine);
	return NOTIFY_DONE;
}

static void unwatch_bus(void *data)
{
	struct neat_engine *engine = data;

	bus_unregister_notifier(engine->dev->bus, &engine->bus_notifier);
}

static int watch_bus(struct neat_engine *engine)
{
	struct device *dev = engine->dev;

	if (!dev->bus)
		return 0;
	engine->bus_notifier.notifier_call = bus_event;
	return bus_register_notifier(dev->bus, &engine->bus_notifier) ?:
	       devm_add_action_or_reset(dev, unwatch_bus, engine);
}

struct neat_engine *devm_neat_engine_register(struct device *dev,
					      const struct neat_engine_config *config)
{
	struct neat_engine *engine;
	int err;

	if (!config->name || !neat_name_is_valid(config->name) || config->cache_line > PAGE_SIZE ||
	    (config->cache_line && !is_power_of_2(config->cache_line)))
		return ERR_PTR(-EINVAL);
	if (config->flags & ~NEAT_ENGINE_NO_SNOOP)
		return ERR_PTR(-EOPNOTSUPP);
	engine = neat_engine_add(dev, config, NEAT_ABI_ENGINE_DRIVER, false);
	if (IS_ERR(engine))
		return engine;
	err = watch_bus(engine);
	if (err)
		devm_release_action(dev, neat_engine_remove, engine);
	return err ? ERR_PTR(err) : engine;
}
EXPORT_SYMBOL_GPL(devm_neat_engine_register);

static struct neat_job *create(struct neat_engine *engine, struct neat_buffer *buffer, u64 offset,
			       u64 length, bool write)
{
	struct neat_access access;
	struct neat_engine *mapped;
	struct neat_job *job;
	int err;

	err = neat_access_init(&access, buffer, offset, length, write);
	if (err)
		return ERR_PTR(err);
	mapped = neat_tag_get_engine(buffer, engine->name);
	if (IS_ERR(mapped))
		return ERR_CAST(mapped);
	job = mapped == engine ? neat_job_create(buffer, engine, &access) : ERR_PTR(-ENODEV);
	neat_engine_put(mapped);
	return job;
}

static int start(struct neat_engine *engine, struct neat_job_request *request, long *timeout)
{
	bool write = request->direction != DMA_TO_DEVICE;
	struct neat_buffer *buffer;
	struct neat_job *job;

	if (!valid_dma_direction(request->direction))
		return -EINVAL;
	if (write && !(request->dmabuf->file->f_mode & FMODE_WRITE))
		return -EACCES;
	buffer = neat_buffer_from_dmabuf(request->dmabuf);
	if (IS_ERR(buffer))
		return PTR_ERR(buffer);
	job = create(engine, buffer, request->offset, request->length, write);
	neat_buffer_put(buffer);
	if (IS_ERR(job))
		return PTR_ERR(job);
	request->job = job;
	job->fence = neat_fence_create(job);
	return job->fence ? neat_job_start(job, timeout) : -ENOMEM;
}

/*
 * Start every job. Only request *@first may wait, and it starts first, so no wait
 * happens while a job is held. On failure, *@first is the request that failed.
 */
static int start_all(struct neat_engine *engine, struct neat_job_request *requests,
		     unsigned int count, unsigned int *first, long *timeout)
{
	unsigned int i, waited = *first;
	int err = start(engine, &requests[waited], timeout);

	for (i = 0; i < count && !err; i++) {
		long no_wait = 0;

		*first = i;
		if (i != waited)
			err = start(engine, &requests[i], &no_wait);
	}
	return err;
}

static int publish(struct neat_job_request *requests, unsigned int count, unsigned int *blocked,
		   struct file **file)
{
	struct sync_file *sync_file;
	int err;

	if (!file)
		return neat_fences_publish(requests, count, blocked);
	sync_file = sync_file_create(requests[count - 1].job->fence);
	if (!sync_file)
		return -ENOMEM;
	err = neat_fences_publish(requests, count, blocked);
	if (err)
		fput(sync_file->file);
	else
		*file = sync_file->file;
	return err;
}

/*
 * If @sync_file is not NULL, also make one for the last job's fence. The caller
 * could not: nothing may be allocated between publishing a fence and signalling it.
 */
int neat_jobs_begin_with_file(struct neat_engine *engine, struct neat_job_request *requests,
			      unsigned int count, long timeout, struct file **sync_file)
{
	unsigned int i, first = 0;
	int err;

	if (!count || timeout < 0)
		return -EINVAL;
	for (i = 0; i < count; i++)
		requests[i].job = NULL;
	for (;;) {
		err = start_all(engine, requests, count, &first, &timeout) ?:
		      publish(requests, count, &first, sync_file);
		if (!err)
			break;
		neat_jobs_end(requests, count, 0);
		if (err != -ETIMEDOUT || !timeout)
			return err;
		schedule_timeout_interruptible(1);
		if (signal_pending(current))
			return -EINTR;
		if (timeout != MAX_SCHEDULE_TIMEOUT)
			timeout--;
	}
	for (i = 0; i < count; i++)
		queue_delayed_work(system_dfl_wq, &requests[i].job->watchdog, engine->timeout);
	return 0;
}

int neat_jobs_begin(struct neat_engine *engine, struct neat_job_request *requests,
		    unsigned int count, long timeout)
{
	return neat_jobs_begin_with_file(engine, requests, count, timeout, NULL);
}
EXPORT_SYMBOL_GPL(neat_jobs_begin);

/* Signal every fence first: putting a buffer takes locks under which memory is allocated. */
void neat_jobs_end(struct neat_job_request *requests, unsigned int count, int error)
{
	unsigned int i;

	for (i = 0; i < count; i++) {
		if (requests[i].job && error == -ETIMEDOUT)
			neat_job_quarantine(requests[i].job, error);
		else if (requests[i].job)
			neat_job_end(requests[i].job, error);
	}
	for (i = 0; i < count; i++) {
		if (!requests[i].job)
			continue;
		cancel_delayed_work_sync(&requests[i].job->watchdog);
		neat_job_put(requests[i].job);
		requests[i].job = NULL;
	}
}
EXPORT_SYMBOL_GPL(neat_jobs_end);

dma_addr_t neat_job_paddr(const struct neat_job *job)
{
	return job->paddr;
}
EXPORT_SYMBOL_GPL(neat_job_paddr);

struct dma_fence *neat_job_fence(const struct neat_job *job)
{
	return job->fence;
}
EXPORT_SYMBOL_GPL(neat_job_fence);
