// SPDX-License-Identifier: GPL-2.0-only
/*
 * Jobs that userspace begins and ends. They have no fence, since a fence must
 * signal in bounded time and a process promises nothing.
 */
#include "internal.h"

/* A job's handle is its id, above its slot in link->jobs. So no handle is ever reused. */
#define SLOT_BITS	21
#define SLOTS		XA_LIMIT(1, BIT(20))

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
	u32 slot;

	if (IS_ERR(job))
		return PTR_ERR(job);
	job->flags = arg->flags;

	/* Reserve the slot, so that nothing can fail once the job runs. */
	err = xa_alloc_cyclic(&link->jobs, &slot, NULL, SLOTS, &link->next_job, GFP_KERNEL);
	if (err < 0) {
		neat_job_put(job);
		return err == -EBUSY ? -EMLINK : err;
	}
	job->handle = job->id << SLOT_BITS | slot;
	err = neat_job_start(job, &timeout);
	if (err) {
		xa_erase(&link->jobs, slot);
		neat_job_put(job);
		return err;
	}
	arg->paddr = job->paddr;
	arg->job = job->handle;
	xa_store(&link->jobs, slot, job, GFP_KERNEL);
	return 0;
}

/* Remove a job from the link, and return it with the link's reference. */
static struct neat_job *take_job(struct neat_link *link, u64 handle)
{
	unsigned long slot = handle & (BIT(SLOT_BITS) - 1);
	struct neat_job *job;

	xa_lock(&link->jobs);
	job = xa_load(&link->jobs, slot);
	if (job && job->handle == handle)
		__xa_erase(&link->jobs, slot);
	else
		job = NULL;
	xa_unlock(&link->jobs);
	return job;
}

/* An external engine's job just ends: that engine's driver holds the DMA-BUF while it needs it. */
static void abort_job(struct neat_job *job)
{
	if (job->engine)
		neat_job_quarantine(job, -ECANCELED);
	else
		neat_job_end(job, -ECANCELED);
}

static int end_aborted(u64 handle)
{
	const struct neat_quarantine_filter filter = {
		.handle = handle,
		.until = U64_MAX,
		.own = true,
	};

	return handle && neat_quarantine_end(&filter) ? 0 : -ENOENT;
}

int neat_ioctl_job_end(struct neat_call *call)
{
	const struct neat_ioc_job_end *arg = call->arg;
	struct neat_job *job = take_job(call->link, arg->job);
	bool aborts = arg->flags & NEAT_ABI_JOB_END_ABORT;
	bool running;

	if (!job)
		return aborts ? -ENOENT : end_aborted(arg->job);
	/* Only unbinding changes the state of a job that a link still has. */
	running = READ_ONCE(job->state) == NEAT_JOB_RUNNING;
	if (aborts)
		abort_job(job);
	else
		running &= neat_job_end(job, 0);
	neat_job_put(job);
	return running || aborts ? 0 : -ENODEV;
}

/* The link is closing. */
void neat_link_abort_jobs(struct neat_link *link)
{
	struct neat_job *job;
	unsigned long slot;

	xa_for_each(&link->jobs, slot, job) {
		abort_job(job);
		neat_job_put(job);
		cond_resched();
	}
	xa_destroy(&link->jobs);
}
