// SPDX-License-Identifier: GPL-2.0-only
/* Making an engine move bytes, so that a board's DMA path can be proved with no other software. */
#include "internal.h"

/* The destination's fence is the caller's, so it signals last. */
enum { FROM, TO, SIDES };

struct copy {
	struct work_struct work;
	struct neat_job_request sides[SIDES];
};

static struct workqueue_struct *queue;

static struct neat_engine *get_copier(const char *name, u64 length)
{
	struct neat_engine *engine = neat_engine_get(name);
	int err = 0;

	if (IS_ERR(engine))
		return PTR_ERR(engine) == -ENOENT ? ERR_PTR(-ENODEV) : engine;
	if (!engine->ops.copy)
		err = -ENXIO;
	else if (!length)
		err = -EINVAL;
	else if (length != (size_t)length)
		err = -EOVERFLOW;
	if (!err)
		return engine;
	neat_engine_put(engine);
	return ERR_PTR(err);
}

static bool fits(u64 address, u64 length)
{
	u64 last;

	return !check_add_overflow(address, length - 1, &last) && last == (dma_addr_t)last;
}

int neat_ioctl_engine_copy(struct neat_call *call)
{
	const struct neat_ioc_engine_copy *arg = call->arg;
	struct neat_engine *engine;
	int err;

	if (!capable(CAP_SYS_RAWIO))
		return -EPERM;
	engine = get_copier(arg->engine, arg->length);
	if (IS_ERR(engine))
		return PTR_ERR(engine);
	down_read(&engine->copy_lock);
	if (!fits(arg->to, arg->length) || !fits(arg->from, arg->length))
		err = -EOVERFLOW;
	else if (!READ_ONCE(engine->bound))
		err = -ENODEV;
	else
		err = engine->ops.copy(engine->data, arg->to, arg->from, arg->length);
	up_read(&engine->copy_lock);
	neat_engine_put(engine);
	return err;
}

static void run_copy(struct work_struct *work)
{
	struct copy *copy = container_of(work, struct copy, work);
	struct neat_job *to = copy->sides[TO].job, *from = copy->sides[FROM].job;
	struct neat_engine *engine = to->engine;
	int err = -ECANCELED;

	/* While both jobs run the engine stays mapped; if one times out, a stop waits here. */
	down_read(&engine->copy_lock);
	if (READ_ONCE(to->state) == NEAT_JOB_RUNNING && READ_ONCE(from->state) == NEAT_JOB_RUNNING)
		err = engine->ops.copy(engine->data, to->paddr, from->paddr,
				       to->access.range.end - to->access.range.start);
	up_read(&engine->copy_lock);

	neat_jobs_end(copy->sides, SIDES, err);
	kfree(copy);
}

/* Both sides of a copy whose ranges conflict would wait for each other. */
static int check_apart(const struct neat_ioc_buffer_copy *arg, struct dma_buf *to,
		       struct dma_buf *from)
{
	struct neat_buffer *buffer = neat_export_unwrap(to);
	struct neat_range target = { arg->to_offset }, source = { arg->from_offset };

	if (check_add_overflow(target.start, arg->length, &target.end) ||
	    check_add_overflow(source.start, arg->length, &source.end))
		return -EOVERFLOW;
	if (to->resv != from->resv)
		return 0;
	if (!buffer || buffer != neat_export_unwrap(from))
		return -EINVAL;
	return neat_overlap(target, source, READ_ONCE(buffer->segment->cache_line)) ? -EINVAL : 0;
}

static int start_copy(struct neat_call *call, struct neat_engine *engine, struct dma_buf *to,
		      struct dma_buf *from)
{
	const struct neat_ioc_buffer_copy *arg = call->arg;
	struct copy *copy;
	int err;

	err = check_apart(arg, to, from);
	if (err)
		return err;
	copy = kmalloc(sizeof(*copy), GFP_KERNEL_ACCOUNT);
	if (!copy)
		return -ENOMEM;
	copy->sides[FROM] = (struct neat_job_request){
		from, arg->from_offset, arg->length, DMA_TO_DEVICE
	};
	copy->sides[TO] = (struct neat_job_request){
		to, arg->to_offset, arg->length, DMA_FROM_DEVICE
	};
	err = neat_jobs_begin_with_file(engine, copy->sides, SIDES, neat_timeout(arg->timeout_ns),
					&call->file);
	if (err) {
		kfree(copy);
		return err;
	}
	INIT_WORK(&copy->work, run_copy);
	queue_work(queue, &copy->work);
	return 0;
}

int neat_ioctl_buffer_copy(struct neat_call *call)
{
	const struct neat_ioc_buffer_copy *arg = call->arg;
	struct neat_engine *engine;
	struct dma_buf *to, *from;
	int err;

	if (arg->reserved)
		return -EOPNOTSUPP;
	engine = get_copier(arg->engine, arg->length);
	if (IS_ERR(engine))
		return PTR_ERR(engine);
	to = dma_buf_get(arg->to_fd);
	from = dma_buf_get(arg->from_fd);
	err = IS_ERR(to) || IS_ERR(from) ? -EBADF : start_copy(call, engine, to, from);
	if (!IS_ERR(from))
		dma_buf_put(from);
	if (!IS_ERR(to))
		dma_buf_put(to);
	neat_engine_put(engine);
	return err;
}

int neat_copy_init(void)
{
	queue = alloc_workqueue("neat-copy", WQ_UNBOUND, 0);
	return queue ? 0 : -ENOMEM;
}

void neat_copy_exit(void)
{
	destroy_workqueue(queue);
}
