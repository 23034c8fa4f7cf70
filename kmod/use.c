// SPDX-License-Identifier: GPL-2.0-only
/*
 * Jobs that userspace begins and ends. They have no fence, since a fence must
 * signal in bounded time and a process promises nothing.
 */
#include "internal.h"

#define JOBS_PER_LINK XA_LIMIT(1, BIT(20))

static struct neat_job *create(struct neat_call *call)
{
	const struct neat_ioc_job *arg = call->arg;
	struct neat_engine *engine = NULL;
	struct neat_buffer *buffer;
	struct neat_access access;
	struct neat_job *job;

	buffer = neat_access_get(call->link, &arg->access, &access);
	if (IS_ERR(buffer))
		return ERR_CAST(buffer);
	if (arg->engine[0])
		engine = neat_tag_get_engine(buffer, arg->engine);
	job = IS_ERR(engine) ? ERR_CAST(engine) : neat_job_create(buffer, engine, &access);
	if (!IS_ERR_OR_NULL(engine))
		neat_engine_put(engine);
	neat_buffer_put(buffer);
	return job;
}

int neat_ioctl_job_begin(struct neat_call *call)
{
	struct neat_ioc_job *arg = call->arg;
	long timeout = neat_timeout(arg->timeout_ns);
	struct neat_link *link = call->link;
	struct neat_job *job = create(call);
	int err;
	u32 id;

	if (IS_ERR(job))
		return PTR_ERR(job);
	job->flags = arg->flags;

	/* Reserve the id, so that nothing can fail once the job runs. */
	err = xa_alloc_cyclic(&link->jobs, &id, NULL, JOBS_PER_LINK, &link->next_job, GFP_KERNEL);
	if (err < 0) {
		neat_job_put(job);
		return err == -EBUSY ? -EMLINK : err;
	}
	err = neat_job_start(job, &timeout);
	if (err) {
		xa_erase(&link->jobs, id);
		neat_job_put(job);
		return err;
	}
	arg->paddr = job->paddr;
	arg->job = id;
	xa_store(&link->jobs, id, job, GFP_KERNEL);
	return 0;
}

int neat_ioctl_job_end(struct neat_call *call)
{
	const struct neat_ioc_job_end *arg = call->arg;
	struct xarray *jobs = &call->link->jobs;
	struct neat_job *job;
	bool was_running;

	if (arg->job > U32_MAX)
		return -ENOENT;
	/* A bare erase would also take an id that is only reserved. */
	xa_lock(jobs);
	job = xa_load(jobs, arg->job);
	if (job)
		__xa_erase(jobs, arg->job);
	xa_unlock(jobs);
	if (!job)
		return -ENOENT;
	was_running = neat_job_retire(job, 0);
	neat_job_put(job);
	return was_running ? 0 : -ENODEV;
}

/* The link is closing. An external engine's driver pins the DMA-BUF for as long as it needs. */
void neat_uses_abandon(struct neat_link *link)
{
	struct neat_job *job;
	unsigned long id;

	xa_for_each(&link->jobs, id, job) {
		if (job->engine)
			neat_job_quarantine(job);
		else
			neat_job_retire(job, 0);
		neat_job_put(job);
		cond_resched();
	}
	xa_destroy(&link->jobs);
}
