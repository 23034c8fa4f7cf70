// SPDX-License-Identifier: GPL-2.0-only
/* What the module exports to engines' drivers. engine.h is the manual. */
#include <linux/device.h>
#include <linux/export.h>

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

/* neat_job_begin(), for a caller that spreads one timeout over several jobs. */
struct neat_job *neat_driver_job_begin(struct neat_engine *engine, struct dma_buf *dmabuf,
				       u64 offset, u64 length, bool write, long *timeout)
{
	struct neat_buffer *buffer;
	struct neat_job *job;
	int err;

	if (write && !(dmabuf->file->f_mode & FMODE_WRITE))
		return ERR_PTR(-EACCES);
	buffer = neat_buffer_from_dmabuf(dmabuf);
	if (IS_ERR(buffer))
		return ERR_CAST(buffer);
	job = create(engine, buffer, offset, length, write);
	neat_buffer_put(buffer);
	if (IS_ERR(job))
		return job;

	job->fence = neat_fence_create(job);
	err = job->fence ? neat_job_start(job, timeout) : -ENOMEM;
	if (!err)
		err = neat_fence_publish(job);
	if (err) {
		neat_job_end(job, err);
		return ERR_PTR(err);
	}
	queue_delayed_work(system_dfl_wq, &job->watchdog, engine->timeout);
	return job;
}

struct neat_job *neat_job_begin(struct neat_engine *engine, struct dma_buf *dmabuf, u64 offset,
				u64 length, enum dma_data_direction direction, long timeout)
{
	if (!valid_dma_direction(direction) || timeout < 0)
		return ERR_PTR(-EINVAL);
	return neat_driver_job_begin(engine, dmabuf, offset, length, direction != DMA_TO_DEVICE,
				     &timeout);
}
EXPORT_SYMBOL_GPL(neat_job_begin);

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

void neat_job_end(struct neat_job *job, int error)
{
	neat_job_retire(job, error);
	cancel_delayed_work_sync(&job->watchdog);
	neat_job_put(job);
}
EXPORT_SYMBOL_GPL(neat_job_end);

void neat_job_abandon(struct neat_job *job)
{
	neat_job_quarantine(job);
	cancel_delayed_work_sync(&job->watchdog);
	neat_job_put(job);
}
EXPORT_SYMBOL_GPL(neat_job_abandon);
