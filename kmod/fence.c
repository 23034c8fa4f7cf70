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
	/* dma_fence_ops has no .owner, so pin the module until the fence is released. */
	__module_get(THIS_MODULE);
	return &fence->base;
}

/* Only the first call has an effect. The caller holds buffer->lock, which orders the calls. */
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

static struct dma_resv *resv_of(const struct neat_job_request *request)
{
	return request->job->buffer->resv;
}

/* Requests may share a reservation object. The first of them locks and unlocks it. */
static bool is_first_user(const struct neat_job_request *requests, unsigned int index)
{
	unsigned int i;

	for (i = 0; i < index; i++)
		if (resv_of(&requests[i]) == resv_of(&requests[index]))
			return false;
	return true;
}

static void unlock_first(const struct neat_job_request *requests, unsigned int count)
{
	while (count--)
		if (is_first_user(requests, count))
			dma_resv_unlock(resv_of(&requests[count]));
}

static void lock_all(const struct neat_job_request *requests, unsigned int count,
		     struct ww_acquire_ctx *context)
{
	struct dma_resv *contended = NULL;	/* locked ahead of its turn */
	unsigned int i = 0;

	while (i < count) {
		struct dma_resv *resv = resv_of(&requests[i]);

		if (resv == contended) {
			contended = NULL;
		} else if (is_first_user(requests, i) && dma_resv_lock(resv, context) == -EDEADLK) {
			unlock_first(requests, i);
			if (contended)
				dma_resv_unlock(contended);
			dma_resv_lock_slow(resv, context);
			contended = resv;
			i = 0;
			continue;
		}
		i++;
	}
}

/* Do all that can fail for one request. @scratch has room for a fence of each request. */
static struct dma_fence *prepare(const struct neat_job_request *requests, unsigned int index,
				 struct dma_fence **scratch)
{
	struct dma_resv *resv = resv_of(&requests[index]);
	struct neat_job *job = requests[index].job;
	unsigned int i, count = 0;
	struct dma_fence *other;

	other = neat_resv_find(resv, job->access.write, true, is_foreign, job->buffer);
	if (other) {
		dma_fence_put(other);
		return ERR_PTR(-ETIMEDOUT);
	}
	for (i = 0; i <= index; i++)
		if (resv_of(&requests[i]) == resv)
			scratch[count++] = requests[i].job->fence;
	return neat_resv_prepare(resv, scratch, count, job->access.write);
}

/*
 * Let other drivers, poll() and DMA_BUF_IOCTL_SYNC see all the jobs, or none.
 * Memory reclaim may wait for a fence once it is visible, so every lock is taken
 * and every allocation made before the first fence is added. -ETIMEDOUT says that
 * a conflicting fence has appeared on the buffer of request *@blocked.
 */
int neat_fences_publish(struct neat_job_request *requests, unsigned int count,
			unsigned int *blocked)
{
	struct dma_fence **prepared = kcalloc(count, 2 * sizeof(struct dma_fence *), GFP_KERNEL);
	struct ww_acquire_ctx context;
	unsigned int i, ready;
	int err = 0;

	if (!prepared)
		return -ENOMEM;
	ww_acquire_init(&context, &reservation_ww_class);
	lock_all(requests, count, &context);
	for (ready = 0; ready < count; ready++) {
		prepared[ready] = prepare(requests, ready, prepared + count);
		err = PTR_ERR_OR_ZERO(prepared[ready]);
		if (err) {
			*blocked = ready;
			break;
		}
	}
	for (i = 0; i < ready; i++) {
		if (!err)
			neat_resv_add(resv_of(&requests[i]), prepared[i],
				      requests[i].job->access.write);
		dma_fence_put(prepared[i]);
	}
	unlock_first(requests, count);
	ww_acquire_fini(&context);
	kfree(prepared);
	return err;
}

/* Wait for other drivers' fences. The caller waits for the buffer's own jobs, by range. */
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
