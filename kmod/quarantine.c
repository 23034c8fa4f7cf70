// SPDX-License-Identifier: GPL-2.0-only
/*
 * The list of quarantined jobs: those whose device may still be doing DMA, with
 * nobody left to say when it stops. The list is global and is searched by the
 * engine's name, because a job can outlive the binding that it began under.
 */
#include <linux/cred.h>

#include "internal.h"

static DEFINE_MUTEX(quarantine_lock);	/* nests inside buffer->lock */
static LIST_HEAD(quarantine);		/* newest first */
static u64 last_sequence;

void neat_quarantine_add(struct neat_job *job)
{
	mutex_lock(&quarantine_lock);
	job->quarantine_sequence = ++last_sequence;
	list_add(&job->quarantine_node, &quarantine);
	mutex_unlock(&quarantine_lock);
}

void neat_quarantine_remove(struct neat_job *job)
{
	mutex_lock(&quarantine_lock);
	list_del(&job->quarantine_node);
	mutex_unlock(&quarantine_lock);
}

/* The sequence number of the newest job, for &neat_quarantine_filter.until. */
u64 neat_quarantine_sequence(void)
{
	u64 sequence;

	mutex_lock(&quarantine_lock);
	sequence = last_sequence;
	mutex_unlock(&quarantine_lock);
	return sequence;
}

static bool matches(const struct neat_job *job, const struct neat_quarantine_filter *filter)
{
	if (filter->engine && job->engine != filter->engine)
		return false;
	if (filter->name && strcmp(job->engine->name, filter->name))
		return false;
	if (filter->handle && job->handle != filter->handle)
		return false;
	/* A driver's job is the driver's, whichever user asked for it. */
	if (filter->own && (job->fence || !uid_eq(job->uid, current_fsuid())))
		return false;
	return job->quarantine_sequence <= filter->until;
}

/* End the jobs that @filter selects, and return their number. */
unsigned int neat_quarantine_end(const struct neat_quarantine_filter *filter)
{
	struct neat_job *job, *next;
	unsigned int count = 0;
	LIST_HEAD(selected);

	mutex_lock(&quarantine_lock);
	list_for_each_entry_safe(job, next, &quarantine, quarantine_node)
		if (matches(job, filter))
			list_move(&job->quarantine_node, &selected);
	/* Ending a job takes it off @selected, also if another task ends it first. */
	while ((job = list_first_entry_or_null(&selected, struct neat_job, quarantine_node))) {
		kref_get(&job->ref);
		mutex_unlock(&quarantine_lock);
		neat_job_end(job, -ENODEV);
		neat_job_put(job);
		count++;
		cond_resched();
		mutex_lock(&quarantine_lock);
	}
	mutex_unlock(&quarantine_lock);
	return count;
}

/* Count the jobs of the engine @name. @visit may be NULL, and must not allocate. */
unsigned int neat_quarantine_walk(const char *name, neat_job_visitor *visit, void *context)
{
	unsigned int count = 0;
	struct neat_job *job;

	mutex_lock(&quarantine_lock);
	list_for_each_entry(job, &quarantine, quarantine_node) {
		if (strcmp(job->engine->name, name))
			continue;
		if (visit)
			visit(job, context);
		count++;
	}
	mutex_unlock(&quarantine_lock);
	return count;
}
