// SPDX-License-Identifier: GPL-2.0-only
/*
 * A job is one engine's access to one range of a buffer. It is running until it
 * ends. If the device may still be doing DMA when the job's owner gives up, the
 * job is quarantined instead, and keeps its buffer until somebody ends it.
 */
#include <linux/cred.h>
#include <linux/iommu.h>
#include <linux/module.h>

#include "internal.h"
#include "trace.h"

#define JOBS_PER_BUFFER 1024

static atomic64_t last_job_id;

static void watchdog(struct work_struct *work)
{
	neat_job_quarantine(container_of(work, struct neat_job, watchdog.work), -ETIMEDOUT);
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
	job->id = atomic64_inc_return(&last_job_id);
	job->uid = current_fsuid();
	job->pid = get_pid(task_tgid(current));
	get_task_comm(job->command, current->group_leader);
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

	put_pid(job->pid);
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

/* Returns 0, -EAGAIN if a running job conflicts, or -EIO if a quarantined one does. */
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
		/* A quarantined reader corrupts nothing, and must not block the owner. */
		if (job->state == NEAT_JOB_RUNNING)
			err = -EAGAIN;
		else if (job->access.write)
			return -EIO;
	}
	return err;
}

/*
 * Wait until no job or fence conflicts with @access, and return 0 with buffer->lock
 * held. A caller that came through a DMA-BUF clears @external_too: it may be the
 * external engine that such a job was begun for, and would wait for itself.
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

/* Whether the job counts in buffer->holders. A running job of userspace has its link's hold. */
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
	if (job->state == NEAT_JOB_QUARANTINED) {
		engine->quarantined += step;
		return;
	}
	engine->running += step;
	if (job->fence)
		engine->driver_jobs += step;
}

/* Fails only to start a job on an engine that is no longer bound. */
static int set_state(struct neat_job *job, enum neat_job_state state)
{
	struct neat_engine *engine = job->engine;
	enum neat_job_state old = job->state;

	lockdep_assert_held(&job->buffer->lock);
	if (!engine) {
		job->state = state;
		return 0;
	}
	/* Join one list before leaving the other, so that neat_jobs_revoke() misses no job. */
	if (state == NEAT_JOB_QUARANTINED)
		neat_quarantine_add(job);
	else if (old == NEAT_JOB_QUARANTINED)
		neat_quarantine_remove(job);
	spin_lock(&engine->job_lock);
	if (state == NEAT_JOB_RUNNING && !engine->bound) {
		spin_unlock(&engine->job_lock);
		return -ENODEV;
	}
	count_job(job, -1);
	job->state = state;
	count_job(job, 1);
	if (state == NEAT_JOB_RUNNING)
		list_add_tail(&job->engine_node, &engine->jobs);
	else if (old == NEAT_JOB_RUNNING)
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
	/*
	 * The device's driver may have attached a domain of its own since the binding. Ask
	 * only while the tag is mapped: after that, the device's IOMMU group may be freed.
	 */
	if (!err && iommu_get_domain_for_dev(job->engine->dev) != job->engine->domain)
		err = -EXDEV;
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
	/* Unbinding takes buffer->lock before it unmaps, so it will see a job that starts here. */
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
		trace_neat_job_begin(job, 0);
		neat_cache_to_engine(job);
	}
	mutex_unlock(&buffer->lock);
	if (err || !buffer->foreign)
		return err;

	err = neat_foreign_to_engine(job);
	if (err)
		neat_job_end(job, err);
	return err;
}

static void wake_waiters(struct neat_job *job, int error)
{
	struct neat_buffer *buffer = job->buffer;

	neat_buffer_publish_status(buffer);
	if (job->fence)
		neat_fence_signal(job->fence, error);
	WRITE_ONCE(buffer->changes, buffer->changes + 1);
	wake_up_all(&buffer->changed);
}

/* The device has stopped using the range. Returns false if the job had already ended. */
bool neat_job_end(struct neat_job *job, int error)
{
	struct neat_buffer *buffer = job->buffer;
	bool active;

	if (buffer->foreign)
		neat_foreign_from_engine(job);
	mutex_lock(&buffer->lock);
	active = job->state != NEAT_JOB_IDLE;
	if (active) {
		neat_cache_from_engine(job);
		buffer->job_count--;
		list_del(&job->buffer_node);
		set_state(job, NEAT_JOB_IDLE);
		trace_neat_job_end(job, error);
		wake_waiters(job, error);
	}
	mutex_unlock(&buffer->lock);
	if (active)
		neat_job_put(job);
	return active;
}

/* Only for a device engine's job. It keeps its buffer, and its waiters fail. */
void neat_job_quarantine(struct neat_job *job, int error)
{
	struct neat_buffer *buffer = job->buffer;
	bool running;

	mutex_lock(&buffer->lock);
	running = job->state == NEAT_JOB_RUNNING;
	if (running) {
		set_state(job, NEAT_JOB_QUARANTINED);
		trace_neat_job_quarantine(job, error);
		wake_waiters(job, error);
	}
	mutex_unlock(&buffer->lock);
	if (running)
		neat_netlink_event(NEAT_NL_QUARANTINED, buffer->segment->name, job->engine->name,
				   buffer->id);
}

static struct neat_job *get_running(struct neat_engine *engine)
{
	struct neat_job *job;

	spin_lock(&engine->job_lock);
	job = list_first_entry_or_null(&engine->jobs, struct neat_job, engine_node);
	if (job)
		kref_get(&job->ref);
	spin_unlock(&engine->job_lock);
	return job;
}

/* The engine is no longer bound. End all its jobs if @device_stopped, else quarantine them. */
void neat_jobs_revoke(struct neat_engine *engine, bool device_stopped)
{
	const struct neat_quarantine_filter all = { .engine = engine, .until = U64_MAX };
	struct neat_job *job;

	while ((job = get_running(engine))) {
		if (device_stopped)
			neat_job_end(job, -ENODEV);
		else
			neat_job_quarantine(job, -ENODEV);
		neat_job_put(job);
		cond_resched();
	}
	if (device_stopped)
		neat_quarantine_end(&all);
}
