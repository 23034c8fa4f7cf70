// SPDX-License-Identifier: Apache-2.0
/*
 * The memory behind the bridge's pool. Only the source knows how large its frames are and
 * how many it needs, and only the plan where they should lie. So a source that finds no
 * buffer waits, while the thread that pulls is asked for more.
 */
#include <errno.h>

#include "internal.h"

void supply_clear(struct bridge *bridge)
{
	g_slist_free_full(g_steal_pointer(&bridge->pools), (GDestroyNotify)neat_pool_close);
}

static bool take(struct bridge *bridge, gsize nbytes, struct neat_buffer **buffer)
{
	if (nbytes != bridge->pool_nbytes)
		return false;
	for (GSList *item = bridge->pools; item; item = item->next)
		if (!neat_pool_acquire(item->data, 0, buffer))
			return true;
	return false;
}

int supply_carve(void *context, gsize nbytes, struct neat_buffer **buffer)
{
	struct bridge *bridge = context;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);

	while (!bridge->closing) {
		if (take(bridge, nbytes, buffer))
			return 0;
		if (!bridge->status.wanted) {
			/* Now, so that a segment need not have room for two modes at once. */
			if (nbytes != bridge->pool_nbytes)
				supply_clear(bridge);
			bridge->status.wanted = nbytes;
			g_cond_broadcast(&bridge->changed);
		}
		g_cond_wait(&bridge->changed, &bridge->lock);
	}
	/*
	 * gst-libav 1.22 follows a NULL pointer if it is refused a buffer while it drains. Others
	 * are refused, since a camera may take all of the pool's memory for DMA-BUFs.
	 */
	return g_atomic_int_get(&bridge->has_libav) ? CARVE_PLAIN : -ECANCELED;
}

int bridge_supply(struct bridge *bridge, void *segment, uint32_t count, uint64_t nbytes)
{
	struct neat_pool *pool;
	int err = neat_pool_create(segment, count, nbytes, &pool);

	if (err)
		return err;
	g_mutex_lock(&bridge->lock);
	bridge->pools = g_slist_append(bridge->pools, pool);
	bridge->pool_nbytes = nbytes;
	bridge->status.wanted = 0;
	g_cond_broadcast(&bridge->changed);
	g_mutex_unlock(&bridge->lock);
	return 0;
}
