/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Device engines. These calls need the kernel module, and give -EOPNOTSUPP on
 * the host backend. Errors are reported as in <neat/memory.h>.
 */
#ifndef NEAT_LIB_ENGINE_H
#define NEAT_LIB_ENGINE_H

#include <neat/memory.h>

#ifdef __cplusplus
extern "C" {
#endif

enum neat_bind_flags {
	NEAT_BIND_COHERENT = 1, /* the device snoops the CPU's caches, whatever firmware says */
};

/*
 * Make @device, the sysfs name of a PCI or platform device that has a driver,
 * the engine @name. A NULL @device is logic with no device and no IOMMU, or the
 * unbound engine that a driver registered under @name. A @dma_bits of 0 keeps
 * the device's mask, or means 32. Like the next two, it needs CAP_SYS_ADMIN.
 */
int neat_engine_bind(const char *name, const char *device, uint32_t dma_bits, uint32_t flags);

/* Revoke the engine's mappings and end its jobs. Buffers stay valid. */
int neat_engine_unbind(const char *name);

/*
 * Give back the buffers quarantined for the engine. Its driver stops the device
 * first; a device driven from userspace must have been stopped by the caller.
 */
int neat_engine_reset(const char *name);

/*
 * Have the engine move bytes between two of its addresses, and wait. Nothing is
 * checked or synced, so call it inside neat_buffer_use(). Needs CAP_SYS_RAWIO.
 * -EOPNOTSUPP: the engine's driver offers no copy.
 */
int neat_engine_copy(const char *name, uint64_t to, uint64_t from, uint64_t length);

/*
 * The same between two buffers, as a job of the engine's driver: checked, ordered,
 * synced, and open to any user. After -ETIMEDOUT or -EINTR the copy may still be
 * running, and later mappings and uses wait for it.
 */
int neat_engine_copy_buffer(const char *name, struct neat_buffer *to, uint64_t to_offset,
			    struct neat_buffer *from, uint64_t from_offset, uint64_t length,
			    int64_t timeout_ns);

#ifdef __cplusplus
}
#endif

#endif
