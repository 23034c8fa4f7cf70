// SPDX-License-Identifier: GPL-2.0-only
/* What the module exports to engines' drivers. engine.h is the manual. */
#include <linux/device.h>
#include <linux/export.h>
#include <linux/sched/signal.h>

#include "internal.h"

struct neat_engine *devm_neat_engine_register(struct device *dev,
					      const struct neat_engine_config *config)
{
	if (!config->name || !neat_name_is_valid(config->name) || config->cache_line > PAGE_SIZE ||
	    (config->cache_line && !is_power_of_2(config->cache_line)))
		return ERR_PTR(-EINVAL);
	if (config->flags & ~NEAT_ENGINE_NO_SNOOP)
		return ERR_PTR(-EOPNOTSUPP);
	return neat_engine_add(dev, config, NEAT_ABI_ENGINE_DRIVER, false);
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

/* Waits only for *@first, while it holds nothing, and leaves there the one that was in the way. */
static int try_all(struct neat_engine *engine, struct neat_job_request *requests,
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
	for (i = 0; i < count && !err; i++) {
		*first = i;
		err = neat_fence_publish(requests[i].job);
	}
	return err;
}

int neat_jobs_begin(struct neat_engine *engine, struct neat_job_request *requests,
		    unsigned int count, long timeout)
{
	unsigned int i, first = 0;
	int err;

	if (!count || timeout < 0)
		return -EINVAL;
	for (i = 0; i < count; i++)
		requests[i].job = NULL;
	while ((err = try_all(engine, requests, count, &first, &timeout))) {
		/* No device saw them, so whoever waits for their fences may go on. */
		neat_jobs_end(requests, count, 0);
		if (err != -ETIMEDOUT || !timeout)
			return err;
		schedule_timeout_interruptible(1);
		if (signal_pending(current))
			return -EINTR;
		timeout -= timeout != MAX_SCHEDULE_TIMEOUT;
	}
	for (i = 0; i < count; i++)
		queue_delayed_work(system_dfl_wq, &requests[i].job->watchdog, engine->timeout);
	return 0;
}
EXPORT_SYMBOL_GPL(neat_jobs_begin);

/* Letting go of a buffer takes locks that no fence may wait for, so all signal first. */
void neat_jobs_end(struct neat_job_request *requests, unsigned int count, int error)
{
	unsigned int i;

	for (i = 0; i < count; i++) {
		if (requests[i].job && error == -ETIMEDOUT)
			neat_job_quarantine(requests[i].job);
		else if (requests[i].job)
			neat_job_retire(requests[i].job, error);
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
