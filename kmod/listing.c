// SPDX-License-Identifier: GPL-2.0-only
/* Who holds what: one walk, for the ioctl and for netlink. */
#include <linux/uaccess.h>

#include "internal.h"

#define HOLDS_PER_CALL 64

/* Visit the buffer's holds from number *@next on, counting those that @visit takes. */
static int walk_buffer(struct neat_buffer *buffer, u32 *next, neat_hold_visitor *visit,
		       void *context)
{
	struct neat_abi_hold record = {
		.id = buffer->id,
		.offset = neat_buffer_offset(buffer),
		.nbytes = buffer->nbytes,
		.age_ns = ktime_get_ns() - buffer->born_ns,
	};
	struct neat_hold *hold;
	struct neat_job *job;
	u32 number = 0;

	mutex_lock(&buffer->lock);
	list_for_each_entry(job, &buffer->jobs, buffer_node)
		if (job->state == NEAT_JOB_QUARANTINED)
			record.flags = NEAT_ABI_HOLD_QUARANTINED;
	mutex_unlock(&buffer->lock);

	if (list_empty(&buffer->holds))
		return *next ? 0 : visit(&record, context);
	list_for_each_entry(hold, &buffer->holds, buffer_node) {
		if (number++ < *next)
			continue;
		record.pid = pid_vnr(hold->link->pid);
		strscpy_pad(record.command, hold->link->command, sizeof(record.command));
		if (visit(&record, context))
			return 1;
		++*next;
	}
	return 0;
}

/*
 * Returns 1 if @visit refused a hold, with *@cursor left at it, and 0 at the end.
 * The cursor is a page in the high half and the number of a hold in the low half.
 */
int neat_holds_walk(struct neat_segment *segment, u64 *cursor, neat_hold_visitor *visit,
		    void *context)
{
	unsigned long page = upper_32_bits(*cursor);
	struct neat_buffer *buffer;
	int stopped = 0;

	mutex_lock(&segment->lock);
	for (buffer = neat_buffer_from(segment, page); buffer && !stopped;
	     buffer = neat_buffer_next(buffer)) {
		u32 next = buffer->extent.first == page ? lower_32_bits(*cursor) : 0;

		if (buffer->id)
			stopped = walk_buffer(buffer, &next, visit, context);
		*cursor = (u64)buffer->extent.first << 32 | next;
	}
	mutex_unlock(&segment->lock);
	if (!stopped)
		*cursor = U64_MAX;
	return stopped;
}

struct batch {
	u32 count;
	u32 capacity;
	struct neat_abi_hold holds[HOLDS_PER_CALL];
};

static int collect(const struct neat_abi_hold *hold, void *context)
{
	struct batch *batch = context;

	if (batch->count == batch->capacity)
		return 1;
	batch->holds[batch->count++] = *hold;
	return 0;
}

int neat_ioctl_segment_holds(struct neat_call *call)
{
	struct neat_ioc_holds *arg = call->arg;
	struct batch *batch;
	u64 cursor = arg->cursor;
	int err = 0;

	if (arg->reserved)
		return -EOPNOTSUPP;
	if (!arg->count)
		return -EINVAL;
	if (!call->link->rights && !call->link->peeks && !neat_segment_is_stand_in(call->segment))
		return -EACCES;
	/* A page fault takes mmap_lock, which mmap() holds while it takes segment->lock. */
	batch = kmalloc(sizeof(*batch), GFP_KERNEL);
	if (!batch)
		return -ENOMEM;
	batch->count = 0;
	batch->capacity = min_t(u32, arg->count, HOLDS_PER_CALL);
	neat_holds_walk(call->segment, &cursor, collect, batch);
	if (copy_to_user(u64_to_user_ptr(arg->holds), batch->holds,
			 batch->count * sizeof(*batch->holds))) {
		err = -EFAULT;
	} else {
		arg->cursor = cursor;
		arg->count = batch->count;
	}
	kfree(batch);
	return err;
}
