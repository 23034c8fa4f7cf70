/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The part of compat.h that is about a reservation object's fences:
 *
 * neat_resv_prepare() does the allocations for adding the last of @fences; the
 * others will have been added just before it. It gives a reference to the fence to
 * pass to neat_resv_add(), which can't fail. Both run under one hold of the lock.
 * neat_resv_find() gives a reference to the first that an access must wait for
 * and that @wanted accepts, or NULL. @locked: the caller holds the object's lock.
 */
#ifndef NEAT_COMPAT_RESV_H
#define NEAT_COMPAT_RESV_H

#include <linux/dma-fence-array.h>
#include <linux/dma-resv.h>
#include <linux/slab.h>

typedef bool neat_fence_filter(struct dma_fence *fence, void *context);

#ifdef HAVE_RESV_USAGE

static inline struct dma_fence *neat_resv_prepare(struct dma_resv *resv, struct dma_fence **fences,
						  unsigned int count, bool write)
{
	int err = dma_resv_reserve_fences(resv, count);

	return err ? ERR_PTR(err) : dma_fence_get(fences[count - 1]);
}

static inline void neat_resv_add(struct dma_resv *resv, struct dma_fence *fence, bool write)
{
	dma_resv_add_fence(resv, fence, write ? DMA_RESV_USAGE_WRITE : DMA_RESV_USAGE_READ);
}

static inline struct dma_fence *neat_resv_find(struct dma_resv *resv, bool write, bool locked,
					       neat_fence_filter *wanted, void *context)
{
	struct dma_fence *fence, *found = NULL;
	struct dma_resv_iter cursor;

	dma_resv_iter_begin(&cursor, resv, dma_resv_usage_rw(write));
	dma_resv_for_each_fence_unlocked(&cursor, fence) {
		if (wanted(fence, context)) {
			found = dma_fence_get(fence);
			break;
		}
	}
	dma_resv_iter_end(&cursor);
	return found;
}

#else

/* Under the object's lock. Looks inside the arrays that neat_resv_prepare() makes. */
static inline struct dma_fence *neat_resv_walk(struct dma_resv *resv, bool write,
					       neat_fence_filter *wanted, void *context)
{
	struct dma_resv_list *list = rcu_dereference_protected(resv->fence, true);
	unsigned int shared = write && list ? list->shared_count : 0, i, j;

	for (i = 0; i <= shared; i++) {
		struct dma_fence *fence = i ? rcu_dereference_protected(list->shared[i - 1], true) :
					      rcu_dereference_protected(resv->fence_excl, true);
		struct dma_fence_array *array = fence ? to_dma_fence_array(fence) : NULL;
		struct dma_fence **leaves = array ? array->fences : &fence;

		for (j = 0; fence && j < (array ? array->num_fences : 1); j++)
			if (!dma_fence_is_signaled(leaves[j]) && wanted(leaves[j], context))
				return leaves[j];
	}
	return NULL;
}

struct neat_fence_set {
	struct dma_fence **fences;	/* NULL: only count */
	unsigned int count;
};

static inline bool neat_fence_set_add(struct dma_fence *fence, void *context)
{
	struct neat_fence_set *set = context;

	if (set->fences)
		set->fences[set->count] = dma_fence_get(fence);
	set->count++;
	return false;
}

/*
 * A writer's fence replaces all others here. Jobs on other ranges of the buffer
 * may still be running, so theirs go into an array with it.
 */
static inline struct dma_fence *neat_resv_prepare(struct dma_resv *resv, struct dma_fence **fences,
						  unsigned int count, bool write)
{
	struct neat_fence_set set = {};
	struct dma_fence_array *array;
	unsigned int i;
	int err;

	if (!write) {
		err = dma_resv_reserve_shared(resv, count);
		return err ? ERR_PTR(err) : dma_fence_get(fences[count - 1]);
	}
	neat_resv_walk(resv, true, neat_fence_set_add, &set);
	if (!set.count && count == 1)
		return dma_fence_get(fences[0]);

	set.fences = kcalloc(set.count + count, sizeof(*set.fences), GFP_KERNEL);
	if (!set.fences)
		return ERR_PTR(-ENOMEM);
	set.count = 0;
	neat_resv_walk(resv, true, neat_fence_set_add, &set);
	for (i = 0; i < count; i++)
		neat_fence_set_add(fences[i], &set);
	array = dma_fence_array_create(set.count, set.fences, dma_fence_context_alloc(1), 1, false);
	if (!array) {
		while (set.count--)
			dma_fence_put(set.fences[set.count]);
		kfree(set.fences);
		return ERR_PTR(-ENOMEM);
	}
	return &array->base;
}

static inline void neat_resv_add(struct dma_resv *resv, struct dma_fence *fence, bool write)
{
	if (write)
		dma_resv_add_excl_fence(resv, fence);
	else
		dma_resv_add_shared_fence(resv, fence);
}

static inline struct dma_fence *neat_resv_find(struct dma_resv *resv, bool write, bool locked,
					       neat_fence_filter *wanted, void *context)
{
	struct dma_fence *fence;

	if (!locked)
		dma_resv_lock(resv, NULL);
	fence = dma_fence_get(neat_resv_walk(resv, write, wanted, context));
	if (!locked)
		dma_resv_unlock(resv);
	return fence;
}

#endif
#endif
