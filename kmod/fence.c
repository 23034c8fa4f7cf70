// SPDX-License-Identifier: GPL-2.0-only
/* The fences of drivers' jobs, and waiting for the fences of others. */
#include <linux/dma-fence.h>
#include <linux/module.h>

#include "internal.h"

/* May outlive its job, buffer and engine, so it points to none of them. */
struct neat_fence {
	struct dma_fence base;
	spinlock_t lock; /* for @base */
	u64 buffer_id;
	char engine[NEAT_ABI_NAME_SIZE];
};

static struct neat_fence *to_neat_fence(struct dma_fence *fence)
{
	return container_of(fence, struct neat_fence, base);
}

static const char *driver_name(struct dma_fence *fence)
{
	return "neat";
}

static const char *timeline_name(struct dma_fence *fence)
{
	return to_neat_fence(fence)->engine;
}

static void fence_release(struct dma_fence *fence)
{
	dma_fence_free(fence);
	module_put(THIS_MODULE);
}

static const struct dma_fence_ops fence_ops = {
	.get_driver_name = driver_name,
	.get_timeline_name = timeline_name,
	.release = fence_release,
};

struct dma_fence *neat_fence_create(const struct neat_job *job)
{
	struct neat_fence *fence = kzalloc(sizeof(*fence), GFP_KERNEL_ACCOUNT);

	if (!fence)
		return NULL;
	spin_lock_init(&fence->lock);
	fence->buffer_id = job->buffer->id;
	strscpy(fence->engine, job->engine->name, sizeof(fence->engine));
	/* Jobs end in any order, so each is a timeline of its own. */
	dma_fence_init(&fence->base, &fence_ops, &fence->lock, dma_fence_context_alloc(1), 1);
	/* Fence operations have no owner that would do this for us. */
	__module_get(THIS_MODULE);
	return &fence->base;
}

/* The first result stands. Callers hold the buffer's lock, so none can come between. */
void neat_fence_signal(struct dma_fence *fence, int error)
{
	if (dma_fence_is_signaled(fence))
		return;
	if (error)
		dma_fence_set_error(fence, error);
	dma_fence_signal(fence);
}

static bool is_foreign(struct dma_fence *fence, void *context)
{
	const struct neat_buffer *buffer = context;
	bool own = fence->ops == &fence_ops && to_neat_fence(fence)->buffer_id == buffer->id;

	return !own && !dma_fence_is_signaled(fence);
}

/*
 * Let other drivers, poll() and DMA_BUF_IOCTL_SYNC see the job. -ETIMEDOUT says
 * that a conflicting fence has come since the wait.
 */
int neat_fence_publish(struct neat_job *job)
{
	struct dma_resv *resv = job->buffer->resv;
	struct dma_fence *other;
	int err;

	dma_resv_lock(resv, NULL);
	other = neat_resv_find(resv, job->access.write, true, is_foreign, job->buffer);
	err = other ? -ETIMEDOUT : neat_resv_add(resv, job->fence, job->access.write);
	dma_resv_unlock(resv);
	dma_fence_put(other);
	return err;
}

/* The buffer's own jobs are left to the caller, who knows their ranges. */
int neat_fence_wait_foreign(struct neat_buffer *buffer, bool write, long *timeout)
{
	struct dma_fence *fence;

	while ((fence = neat_resv_find(buffer->resv, write, false, is_foreign, buffer))) {
		long left = dma_fence_wait_timeout(fence, true, *timeout);

		dma_fence_put(fence);
		if (left < 0)
			return -EINTR;
		*timeout = min(*timeout, left);
		if (!left)
			return -ETIMEDOUT;
	}
	return 0;
}
