// SPDX-License-Identifier: Apache-2.0
/*
 * The memory behind the bridge's GstBufferPool. Only the source knows how large its frames are, and
 * only the plan knows where they should lie. So a streaming thread that finds no free buffer waits,
 * while bridge_pull() asks its caller for a pool. The caller owns the pools.
 */
#include <errno.h>

#include "internal.h"

static bool acquire(struct bridge *bridge, gsize nbytes, struct neat_buffer **buffer)
{
	if (nbytes != bridge->pool_nbytes)
		return false;
	for (GSList *item = bridge->pools; item; item = item->next)
		if (!neat_pool_acquire(item->data, 0, buffer))
			return true;
	return false;
}

int pools_alloc(void *context, gsize nbytes, struct neat_buffer **buffer)
{
	struct bridge *bridge = context;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);

	while (!bridge->closing) {
		if (acquire(bridge, nbytes, buffer))
			return 0;
		if (!bridge->status.needed_nbytes) {
			/* The caller will close the pools of the old size. */
			if (nbytes != bridge->pool_nbytes)
				g_clear_slist(&bridge->pools, NULL);
			bridge->status.needed_nbytes = nbytes;
			g_cond_broadcast(&bridge->changed);
		}
		g_cond_wait(&bridge->changed, &bridge->lock);
	}
	/*
	 * gst-libav 1.22 follows a NULL pointer if it is refused a buffer while it drains. Others
	 * are refused, since a camera may take all of the pool's memory for DMA-BUFs.
	 */
	return g_atomic_int_get(&bridge->has_libav) ? ALLOC_SYSTEM_MEMORY : -ECANCELED;
}

void bridge_add_pool(struct bridge *bridge, void *pool, uint64_t nbytes)
{
	g_mutex_lock(&bridge->lock);
	bridge->pools = g_slist_append(bridge->pools, pool);
	bridge->pool_nbytes = nbytes;
	bridge->status.needed_nbytes = 0;
	g_cond_broadcast(&bridge->changed);
	g_mutex_unlock(&bridge->lock);
}
