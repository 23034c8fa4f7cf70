// SPDX-License-Identifier: GPL-2.0-only
/* Listing the holds on a segment's buffers, for the ioctl and netlink, and an engine's jobs. */
#include <linux/cred.h>
#include <linux/uaccess.h>

#include "internal.h"

#define HOLDS_PER_CALL 64

static struct neat_abi_hold describe(const struct neat_buffer *buffer)
{
	return (struct neat_abi_hold){
		.id = buffer->id,
		.offset = neat_buffer_offset(buffer),
		.nbytes = buffer->nbytes,
		.age_ns = ktime_get_ns() - buffer->born_ns,
	};
}

/* Visit the buffer's holds from number *@next on, counting those that @visit takes. */
static int walk_buffer(struct neat_buffer *buffer, u32 *next, neat_hold_visitor *visit,
		       void *context)
{
	struct neat_abi_hold record = describe(buffer);
	struct neat_hold *hold;
	struct neat_job *job;
	u32 number = 0;

	mutex_lock(&buffer->lock);
	list_for_each_entry(job, &buffer->jobs, buffer_node)
		if (job->state == NEAT_JOB_QUARANTINED)
			record.flags = NEAT_ABI_HOLD_QUARANTINED;
	mutex_unlock(&buffer->lock);

	if (list_empty(&buffer->holds))
		return *next ? 0 : visit(buffer, &record, context);
	list_for_each_entry(hold, &buffer->holds, buffer_node) {
		if (number++ < *next)
			continue;
		record.pid = pid_vnr(hold->link->pid);
		strscpy_pad(record.command, hold->link->command, sizeof(record.command));
		if (visit(buffer, &record, context))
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
	bool all_users;		/* for jobs: not only those of the caller's user */
	struct neat_abi_hold holds[HOLDS_PER_CALL];
};

/*
 * Records are collected in kernel memory, and copied out with no lock held: a page
 * fault takes mmap_lock, which mmap() holds while it takes segment->lock.
 */
static struct batch *batch_create(u32 capacity)
{
	struct batch *batch = kzalloc(sizeof(*batch), GFP_KERNEL);

	if (batch)
		batch->capacity = min_t(u32, capacity, HOLDS_PER_CALL);
	return batch;
}

/* Frees @batch. */
static int batch_copy_out(struct batch *batch, u64 address, u32 *count)
{
	size_t size = batch->count * sizeof(*batch->holds);
	int err = copy_to_user(u64_to_user_ptr(address), batch->holds, size) ? -EFAULT : 0;

	if (!err)
		*count = batch->count;
	kfree(batch);
	return err;
}

static int collect(const struct neat_buffer *buffer, const struct neat_abi_hold *hold,
		   void *context)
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
	int err;

	if (arg->reserved)
		return -EOPNOTSUPP;
	if (!arg->count)
		return -EINVAL;
	if (!call->link->rights && !call->link->peeks && !neat_segment_is_stand_in(call->segment))
		return -EACCES;
	batch = batch_create(arg->count);
	if (!batch)
		return -ENOMEM;
	neat_holds_walk(call->segment, &cursor, collect, batch);
	err = batch_copy_out(batch, arg->holds, &arg->count);
	if (!err)
		arg->cursor = cursor;
	return err;
}

static void collect_job(const struct neat_job *job, void *context)
{
	struct neat_abi_hold record = describe(job->buffer);
	struct batch *batch = context;

	if (!batch->all_users && !uid_eq(job->uid, current_fsuid()))
		return;
	record.pid = pid_vnr(job->pid);
	strscpy_pad(record.command, job->command, sizeof(record.command));
	if (READ_ONCE(job->state) == NEAT_JOB_QUARANTINED)
		record.flags = NEAT_ABI_HOLD_QUARANTINED;
	collect(job->buffer, &record, batch);
}

int neat_ioctl_engine_jobs(struct neat_call *call)
{
	struct neat_ioc_engine_jobs *arg = call->arg;
	struct neat_engine *engine;
	struct neat_job *job;
	struct batch *batch;

	engine = arg->reserved ? ERR_PTR(-EOPNOTSUPP) : neat_engine_get(arg->name);
	if (IS_ERR(engine))
		return PTR_ERR(engine);
	batch = batch_create(arg->count);
	if (batch) {
		batch->all_users = ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN);
		spin_lock(&engine->job_lock);
		arg->running = engine->running;
		list_for_each_entry(job, &engine->jobs, engine_node) {
			if (batch->count == batch->capacity)
				break;
			collect_job(job, batch);
		}
		spin_unlock(&engine->job_lock);
		arg->quarantined = neat_quarantine_walk(engine->name, collect_job, batch);
	}
	neat_engine_put(engine);
	return batch ? batch_copy_out(batch, arg->holds, &arg->count) : -ENOMEM;
}
