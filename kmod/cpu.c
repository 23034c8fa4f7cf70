// SPDX-License-Identifier: GPL-2.0-only
/* The CPU's turn. It is one party, so its accesses wait for engines and never for each other. */
#include "internal.h"

#define SPANS_PER_BUFFER 1024

static enum dma_data_direction direction_of(const struct neat_access *access)
{
	return access->write ? DMA_BIDIRECTIONAL : DMA_FROM_DEVICE;
}

static struct neat_span *find_span(struct neat_buffer *buffer, const struct neat_link *link,
				   struct neat_range range, unsigned int *passed)
{
	struct neat_span *span;

	*passed = 0;
	list_for_each_entry(span, &buffer->spans, node) {
		if (span->link == link && span->range.start == range.start &&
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

	span = find_span(buffer, (*spare)->link, (*spare)->range, &count);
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

static void close_span(struct neat_buffer *buffer, const struct neat_link *link,
		       struct neat_range range)
{
	unsigned int passed;
	struct neat_span *span = find_span(buffer, link, range, &passed);

	if (span && !--span->count) {
		list_del(&span->node);
		kfree(span);
	}
}

/*
 * Forget the open writes of @link, or of all links if it is NULL. A link that
 * died left them unflushed, and they must not be evicted over later DMA.
 */
void neat_cpu_forget(struct neat_buffer *buffer, const struct neat_link *link)
{
	struct neat_span *span, *next;

	list_for_each_entry_safe(span, next, &buffer->spans, node) {
		if (!span->link || (link && span->link != link))
			continue;
		if (link) {
			neat_cache_clean(buffer, span->range);
			neat_cache_written(buffer, span->range);
		}
		list_del(&span->node);
		kfree(span);
	}
}

/* @link is NULL for an access through a DMA-BUF, which is an external engine's own. */
int neat_cpu_begin(struct neat_buffer *buffer, const struct neat_link *link,
		   const struct neat_access *access, bool wait, long timeout)
{
	struct neat_foreign *foreign = buffer->foreign;
	struct neat_span *spare = NULL;
	int err = 0;

	if (link && access->write) {
		spare = kmalloc(sizeof(*spare), GFP_KERNEL_ACCOUNT);
		if (!spare)
			return -ENOMEM;
		*spare = (struct neat_span){ .range = access->range, .link = link };
	}
	if (wait)
		err = neat_jobs_wait_and_lock(buffer, access, link, &timeout);
	else
		mutex_lock(&buffer->lock);
	if (err)
		goto free_spare;

	neat_cache_to_cpu(buffer, access);
	if (spare && (buffer->segment->status[buffer->extent.first] & NEAT_ABI_STATUS_SYNC))
		err = open_span(buffer, &spare);
	mutex_unlock(&buffer->lock);
	if (err || !foreign)
		goto free_spare;

	err = dma_buf_begin_cpu_access(foreign->dmabuf, direction_of(access));
	if (err && link && access->write) {
		mutex_lock(&buffer->lock);
		close_span(buffer, link, access->range);
		mutex_unlock(&buffer->lock);
	}
free_spare:
	kfree(spare);
	return err == -ERESTARTSYS ? -EINTR : err;
}

int neat_cpu_end(struct neat_buffer *buffer, const struct neat_link *link,
		 const struct neat_access *access)
{
	struct neat_foreign *foreign = buffer->foreign;
	int err = foreign ? dma_buf_end_cpu_access(foreign->dmabuf, direction_of(access)) : 0;

	mutex_lock(&buffer->lock);
	neat_cache_from_cpu(buffer, access);
	if (link && access->write)
		close_span(buffer, link, access->range);
	mutex_unlock(&buffer->lock);
	return err;
}

static int cpu_call(struct neat_call *call, bool begin)
{
	const struct neat_ioc_cpu *arg = call->arg;
	struct neat_buffer *buffer;
	struct neat_access access;
	int err;

	buffer = neat_access_get(call->link, &arg->access, &access);
	if (IS_ERR(buffer))
		return PTR_ERR(buffer);
	if (call->segment->cpu == NEAT_ABI_CPU_NONE)
		err = -EACCES;
	else if (begin)
		err = neat_cpu_begin(buffer, call->link, &access,
				     !(arg->flags & NEAT_ABI_CPU_NO_WAIT),
				     neat_timeout(arg->timeout_ns));
	else
		err = neat_cpu_end(buffer, call->link, &access);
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
