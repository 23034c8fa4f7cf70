// SPDX-License-Identifier: GPL-2.0-only
/*
 * A job: one engine's turn on one range. It runs until it is retired, and if
 * nobody can say that the device has stopped, it is quarantined in between.
 */
#include <linux/module.h>

#include "internal.h"

#define JOBS_PER_BUFFER 1024

static void watchdog(struct work_struct *work)
{
	neat_job_quarantine(container_of(work, struct neat_job, watchdog.work));
}

/* @engine is from neat_tag_get_engine(), or NULL. The job takes its own references. */
struct neat_job *neat_job_create(struct neat_buffer *buffer, struct neat_engine *engine,
				 const struct neat_access *access)
{
	unsigned int tag = engine ? neat_tag_find(buffer->segment, engine->name) : 0;
	struct neat_job *job;

	if (engine && access->write && buffer->segment->tags[tag].read_only)
		return ERR_PTR(-EACCES);
	job = kzalloc(sizeof(*job), GFP_KERNEL_ACCOUNT);
	if (!job)
		return ERR_PTR(-ENOMEM);
	kref_init(&job->ref);
	INIT_DELAYED_WORK(&job->watchdog, watchdog);
	INIT_LIST_HEAD(&job->span.node);
	job->access = *access;
	job->tag = tag;
	job->buffer = buffer;
	kref_get(&buffer->ref);
	job->engine = engine;
	if (engine)
		kref_get(&engine->ref);
	/* Unloading would free memory that may be under DMA. */
	__module_get(THIS_MODULE);
	return job;
}

static void job_release(struct kref *ref)
{
	struct neat_job *job = container_of(ref, struct neat_job, ref);

	dma_fence_put(job->fence);
	neat_buffer_put(job->buffer);
	if (job->engine)
		neat_engine_put(job->engine);
	kfree(job);
	module_put(THIS_MODULE);
}

void neat_job_put(struct neat_job *job)
{
	kref_put(&job->ref, job_release);
}

/* Returns 0, -EAGAIN while a job is in the way, or -EIO if it will stay there. */
static int find_conflict(struct neat_buffer *buffer, const struct neat_access *access,
			 bool external_too)
{
	unsigned int line = READ_ONCE(buffer->segment->cache_line);
	struct neat_job *job;
	int err = 0;

	list_for_each_entry(job, &buffer->jobs, buffer_node) {
		if ((!job->engine && !external_too) || (!job->access.write && !access->write) ||
		    !neat_overlap(job->access.range, access->range, line))
			continue;
		/* A lost reader damages nothing, and must not lock the buffer's owner out. */
		if (job->state == NEAT_JOB_RUNNING)
			err = -EAGAIN;
		else if (job->access.write)
			return -EIO;
	}
	return err;
}

/*
 * Return with buffer->lock held once nothing conflicts with @access. Whoever
 * comes through a DMA-BUF is the external engine, and must not wait for itself.
 */
int neat_jobs_wait_and_lock(struct neat_buffer *buffer, const struct neat_access *access,
			    bool external_too, long *timeout)
{
	unsigned int seen;
	int err;

	for (;;) {
		err = neat_fence_wait_foreign(buffer, access->write, timeout);
		if (err)
			return err;
		mutex_lock(&buffer->lock);
		err = find_conflict(buffer, access, external_too);
		if (!err)
			return 0;
		seen = buffer->changes;
		mutex_unlock(&buffer->lock);
		if (err != -EAGAIN)
			return err;

		*timeout = wait_event_interruptible_timeout(buffer->changed,
							    READ_ONCE(buffer->changes) != seen,
							    *timeout);
		if (*timeout <= 0)
			return *timeout ? -EINTR : -ETIMEDOUT;
	}
}

/* A link's job adds no holder while the link is there to be one. */
static bool is_holder(const struct neat_job *job)
{
	return job->state == NEAT_JOB_QUARANTINED || (job->state == NEAT_JOB_RUNNING && job->fence);
}

static void count_job(struct neat_job *job, int step)
{
	struct neat_engine *engine = job->engine;

	job->buffer->holders += is_holder(job) ? step : 0;
	if (!engine || job->state == NEAT_JOB_IDLE)
		return;
	engine->job_count += step;
	if (job->state == NEAT_JOB_QUARANTINED)
		engine->quarantined += step;
	else if (job->fence)
		engine->driver_jobs += step;
}

/* Fails only to start a job on an engine that is no longer bound. */
static int set_state(struct neat_job *job, enum neat_job_state state)
{
	struct neat_engine *engine = job->engine;

	lockdep_assert_held(&job->buffer->lock);
	if (!engine) {
		job->state = state;
		return 0;
	}
	spin_lock(&engine->job_lock);
	if (state == NEAT_JOB_RUNNING && !engine->bound) {
		spin_unlock(&engine->job_lock);
		return -ENODEV;
	}
	count_job(job, -1);
	job->state = state;
	job->resets = engine->resets;
	count_job(job, 1);
	if (state == NEAT_JOB_RUNNING)
		list_add_tail(&job->engine_node, &engine->jobs);
	else if (state == NEAT_JOB_QUARANTINED)
		list_move(&job->engine_node, &engine->jobs);
	else
		list_del(&job->engine_node);
	if (!engine->driver_jobs)
		wake_up_all(&engine->idle);
	spin_unlock(&engine->job_lock);
	return 0;
}

static int find_paddr(struct neat_job *job)
{
	struct neat_segment *segment = job->buffer->segment;
	int err;

	down_read(&segment->tag_lock);
	err = neat_tag_paddr(job->buffer, job->tag, job->engine, &job->paddr);
	job->paddr += job->access.range.start;
	up_read(&segment->tag_lock);
	return err;
}

int neat_job_start(struct neat_job *job, long *timeout)
{
	struct neat_buffer *buffer = job->buffer;
	int err;

	err = neat_jobs_wait_and_lock(buffer, &job->access, !job->fence, timeout);
	if (err)
		return err;
	/* Revoking takes buffer->lock, so a job that the engine accepts keeps this address. */
	if (job->engine)
		err = find_paddr(job);
	if (!err && buffer->job_count == JOBS_PER_BUFFER)
		err = -EMLINK;
	if (!err && neat_cache_would_go_stale(job))
		err = -EBUSY;
	if (!err)
		err = set_state(job, NEAT_JOB_RUNNING);
	if (!err) {
		kref_get(&job->ref);
		buffer->job_count++;
		if (job->engine)
			atomic64_inc(&job->engine->jobs_begun);
		list_add_tail(&job->buffer_node, &buffer->jobs);
		neat_buffer_publish_status(buffer);
		neat_cache_to_engine(job);
	}
	mutex_unlock(&buffer->lock);
	if (err || !buffer->foreign)
		return err;

	err = neat_foreign_to_engine(job);
	if (err)
		neat_job_retire(job, err);
	return err;
}

static void announce(struct neat_job *job, int error)
{
	struct neat_buffer *buffer = job->buffer;

	neat_buffer_publish_status(buffer);
	if (job->fence)
		neat_fence_signal(job->fence, error);
	WRITE_ONCE(buffer->changes, buffer->changes + 1);
	wake_up_all(&buffer->changed);
}

/* The device is done. Returns false if the job had been retired before. */
bool neat_job_retire(struct neat_job *job, int error)
{
	struct neat_buffer *buffer = job->buffer;
	bool active;

	mutex_lock(&buffer->lock);
	active = job->state != NEAT_JOB_IDLE;
	if (active) {
		neat_cache_from_engine(job);
		buffer->job_count--;
		list_del(&job->buffer_node);
		set_state(job, NEAT_JOB_IDLE);
		announce(job, error);
	}
	mutex_unlock(&buffer->lock);
	if (active)
		neat_job_put(job);
	return active;
}

/* For a device engine's job: it keeps its buffer, and those who wait for it give up. */
void neat_job_quarantine(struct neat_job *job)
{
	struct neat_buffer *buffer = job->buffer;
	bool running;

	mutex_lock(&buffer->lock);
	running = job->state == NEAT_JOB_RUNNING;
	if (running) {
		set_state(job, NEAT_JOB_QUARANTINED);
		announce(job, -ETIMEDOUT);
	}
	mutex_unlock(&buffer->lock);
	if (running)
		neat_netlink_event(NEAT_NL_QUARANTINED, buffer->segment->name, job->engine->name,
				   buffer->id);
}

static struct neat_job *get_next(struct neat_engine *engine, bool running_too)
{
	struct neat_job *job, *found = NULL;

	spin_lock(&engine->job_lock);
	list_for_each_entry(job, &engine->jobs, engine_node) {
		if (!running_too && job->state != NEAT_JOB_QUARANTINED)
			break;
		/* A reset says nothing of a job that was quarantined after it began. */
		if (running_too || job->resets != engine->resets) {
			kref_get(&job->ref);
			found = job;
			break;
		}
	}
	spin_unlock(&engine->job_lock);
	return found;
}

void neat_jobs_retire_all(struct neat_engine *engine, bool running_too)
{
	struct neat_job *job;

	while ((job = get_next(engine, running_too))) {
		neat_job_retire(job, -ENODEV);
		neat_job_put(job);
		cond_resched();
	}
}
