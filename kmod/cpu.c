// SPDX-License-Identifier: GPL-2.0-only
/* The CPU's accesses to a buffer. They wait for engines' jobs, and never for each other. */
#include "internal.h"

#define SPANS_PER_BUFFER 1024

static struct neat_span *find_span(struct neat_buffer *buffer, const void *owner,
				   struct neat_range range, unsigned int *passed)
{
	struct neat_span *span;

	*passed = 0;
	list_for_each_entry(span, &buffer->spans, node) {
		if (span->owner == owner && span->range.start == range.start &&
		    span->range.end == range.end)
			return span;
		++*passed;
	}
	return NULL;
}

/* Count one more open write. Takes *@spare if the range is a new one. */
static int open_span(struct neat_buffer *buffer, struct neat_span **spare)
{
	struct neat_span *span;
	unsigned int count;

	span = find_span(buffer, (*spare)->owner, (*spare)->range, &count);
	if (!span) {
		if (count >= SPANS_PER_BUFFER)
			return -EMLINK;
		span = *spare;
		*spare = NULL;
		neat_cache_add_span(buffer, span);
	}
	span->count++;
	return 0;
}

static void close_span(struct neat_buffer *buffer, const void *owner, struct neat_range range)
{
	unsigned int passed;
	struct neat_span *span = find_span(buffer, owner, range, &passed);

	if (span && !--span->count) {
		list_del(&span->node);
		kfree(span);
	}
}

/*
 * Close the open writes of @owner, or of all owners if it is NULL. Those of @owner are
 * flushed: if it died, its dirty lines could later be evicted over a device's data.
 */
void neat_cpu_forget(struct neat_buffer *buffer, const void *owner)
{
	struct neat_span *span, *next;

	list_for_each_entry_safe(span, next, &buffer->spans, node) {
		if (!span->owner || (owner && span->owner != owner))
			continue;
		if (owner) {
			neat_cache_clean(buffer, span->range);
			neat_cache_written(buffer, span->range);
		}
		list_del(&span->node);
		kfree(span);
	}
}

int neat_cpu_begin(struct neat_buffer *buffer, const void *owner, const struct neat_access *access,
		   u32 flags, long timeout)
{
	struct neat_span *spare = NULL;
	int err = 0;

	if (access->write) {
		spare = kmalloc(sizeof(*spare), GFP_KERNEL_ACCOUNT);
		if (!spare)
			return -ENOMEM;
		*spare = (struct neat_span){ .range = access->range, .owner = owner };
	}
	if (flags & NEAT_ABI_CPU_NO_WAIT)
		mutex_lock(&buffer->lock);
	else
		err = neat_jobs_wait_and_lock(buffer, access, !(flags & NEAT_CPU_EXTERNAL),
					      &timeout);
	if (err)
		goto free_spare;

	neat_cache_to_cpu(buffer, access);
	if (spare && (buffer->segment->status[buffer->extent.first] & NEAT_ABI_STATUS_SYNC))
		err = open_span(buffer, &spare);
	mutex_unlock(&buffer->lock);
	if (err || !buffer->foreign)
		goto free_spare;

	err = neat_foreign_to_cpu(buffer, access->write);
	if (err && access->write) {
		mutex_lock(&buffer->lock);
		close_span(buffer, owner, access->range);
		mutex_unlock(&buffer->lock);
	}
free_spare:
	kfree(spare);
	return err;
}

void neat_cpu_end(struct neat_buffer *buffer, const void *owner, const struct neat_access *access,
		  u32 flags)
{
	mutex_lock(&buffer->lock);
	neat_cache_from_cpu(buffer, access);
	if (buffer->foreign) {
		mutex_unlock(&buffer->lock);
		neat_foreign_clean(buffer);
		mutex_lock(&buffer->lock);
	}
	if (access->write && !(flags & NEAT_ABI_CPU_STAY_OPEN))
		close_span(buffer, owner, access->range);
	mutex_unlock(&buffer->lock);
}

/* If another thread dropped the hold during BEGIN, nothing else would close the span. */
static void forget_if_dropped(struct neat_link *link, struct neat_buffer *buffer)
{
	bool writable;

	if (neat_hold_get(link, buffer->id, &writable)) {
		neat_buffer_put(buffer);
		return;
	}
	mutex_lock(&buffer->lock);
	neat_cpu_forget(buffer, link);
	mutex_unlock(&buffer->lock);
}

/* From now on the CPU may read and write the buffer with no BEGIN or END. */
static int stop_tracking(struct neat_buffer *buffer)
{
	const struct neat_access all = { .range = neat_buffer_whole(buffer) };

	mutex_lock(&buffer->lock);
	neat_cache_to_cpu(buffer, &all);
	buffer->untracked = true;
	mutex_unlock(&buffer->lock);
	return buffer->foreign ? neat_foreign_to_cpu(buffer, false) : 0;
}

static int cpu_call(struct neat_call *call, bool begin)
{
	const struct neat_ioc_cpu *arg = call->arg;
	struct neat_buffer *buffer;
	struct neat_access access;
	int err = 0;

	buffer = neat_access_get(call->link, &arg->access, &access);
	if (IS_ERR(buffer))
		return PTR_ERR(buffer);
	if (call->segment->cpu == NEAT_ABI_CPU_NONE)
		err = -EACCES;
	else if (arg->flags & NEAT_ABI_CPU_UNTRACKED)
		err = stop_tracking(buffer);
	else if (begin)
		err = neat_cpu_begin(buffer, call->link, &access, arg->flags,
				     neat_timeout(arg->timeout_ns));
	else
		neat_cpu_end(buffer, call->link, &access, arg->flags);
	if (!err && begin && access.write)
		forget_if_dropped(call->link, buffer);
	neat_buffer_put(buffer);
	return err;
}

int neat_ioctl_cpu_begin(struct neat_call *call)
{
	return cpu_call(call, true);
}

int neat_ioctl_cpu_end(struct neat_call *call)
{
	return cpu_call(call, false);
}
