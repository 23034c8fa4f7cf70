/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Device engines: devices that reach buffers by DMA.
 *
 * Errors are reported as in <neat/memory.h>. Besides those that each call lists,
 * one that takes a name gives -EINVAL if it is not valid, and -EOPNOTSUPP on the
 * host backend, which has no device engines.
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

/* An engine at one moment. Its size is fixed: new fields take the place of @reserved. */
struct neat_engine_info {
	char name[NEAT_NAME_MAX + 1];
	char device[NEAT_NAME_MAX + 1]; /* its name in sysfs; empty if it has none */
	uint32_t dma_bits;		/* the width of its addresses */
	uint32_t jobs;			/* running or quarantined, of all processes */
	uint32_t quarantined;
	bool coherent; /* it needs no cache maintenance */
	bool iommu;    /* an IOMMU translates its addresses */
	bool driver;   /* a kernel driver registered it */
	bool can_copy; /* that driver offers neat_engine_copy() */
	uint64_t reserved[4];
};

/**
 * neat_engine_list() - visit the name of each engine that is bound
 * @visit: called for each name; never on the host backend
 * @context: passed to @visit
 *
 * Return: 0, or the first value other than 0 that @visit returned.
 */
int neat_engine_list(neat_name_visitor *visit, void *context);

/**
 * neat_engine_query() - describe an engine
 * @name: the engine
 * @info: receives the description
 *
 * Return: 0, or -ENOENT if no engine of that name is bound.
 */
int neat_engine_query(const char *name, struct neat_engine_info *info);

/**
 * neat_engine_bind() - make a device an engine, and map the segments that name it
 * @name: what segments' tags call the engine
 * @device: the sysfs name of a PCI or platform device that has a driver. NULL means
 *	logic with no device and no IOMMU, or the unbound engine that a driver
 *	registered as @name.
 * @dma_bits: the width of its addresses, 24 to 64; 0 keeps the device's, or means 32
 * @flags: enum neat_bind_flags
 *
 * Return: 0, or
 * * -EPERM: the caller lacks CAP_SYS_ADMIN.
 * * -EEXIST: the name is taken.
 * * -ENOENT: there is no such device.
 * * -ENXIO: the device has no driver, or one with an IOMMU domain of its own.
 * * -EBUSY: the device is an engine already.
 * * -EINVAL: the platform or the engine's driver rules out @dma_bits or @flags.
 */
int neat_engine_bind(const char *name, const char *device, uint32_t dma_bits, uint32_t flags);

/**
 * neat_engine_unbind() - revoke an engine's mappings and end its jobs
 * @name: the engine
 *
 * Buffers stay valid.
 *
 * Return: 0, or
 * * -EPERM: the caller lacks CAP_SYS_ADMIN.
 * * -ENOENT: no engine of that name is bound.
 * * -EBUSY: it has jobs, and neither an IOMMU nor a driver's reset to stop their
 *   DMA. neat_last_error() names their processes.
 */
int neat_engine_unbind(const char *name);

/**
 * neat_engine_force_unbind() - unbind an engine, and quarantine the jobs that can't be stopped
 * @name: the engine
 *
 * Such jobs keep their buffers until neat_use_end() or neat_engine_reset().
 *
 * Return: as neat_engine_unbind(), but never -EBUSY.
 */
int neat_engine_force_unbind(const char *name);

/**
 * neat_engine_reset() - end an engine's quarantined jobs, and so give back their buffers
 * @name: the engine, which may have been unbound since
 *
 * With CAP_SYS_ADMIN it ends the jobs of all users, and first has the engine's driver,
 * if any, stop the device. Without it, it ends those of the caller's user. Unless a
 * driver does so, the caller must have stopped the device.
 *
 * Return: 0, an error of the driver's reset, or
 * * -ENOENT: no engine of that name is bound or has quarantined jobs.
 * * -EPERM: the caller's user has no such job, and the rest needs CAP_SYS_ADMIN.
 */
int neat_engine_reset(const char *name);

/**
 * neat_engine_copy() - have an engine move bytes between two of its addresses, and wait
 * @name: the engine
 * @to: the destination's paddr
 * @from: the source's paddr
 * @length: bytes, not 0
 *
 * Nothing is checked or synced, so call it while both ranges have a job.
 *
 * Return: 0, an error of the driver's copy, or
 * * -EPERM: the caller lacks CAP_SYS_RAWIO.
 * * -ENODEV: no engine of that name is bound.
 * * -EOPNOTSUPP: the engine's driver offers no copy.
 */
int neat_engine_copy(const char *name, uint64_t to, uint64_t from, uint64_t length);

/**
 * neat_engine_copy_buffer() - have an engine copy between two buffers, and wait
 * @name: the engine
 * @to: the destination
 * @to_offset: the first byte to write
 * @from: the source
 * @from_offset: the first byte to read; the two ranges must not overlap
 * @length: bytes, not 0
 * @timeout_ns: for the wait and the copy together
 *
 * The copy is a job of the engine's driver: it is checked, ordered and synced, and
 * needs no privilege.
 *
 * Return: 0, an error of neat_buffer_use() or of the driver's copy, or -EOPNOTSUPP if
 * the driver offers none. After -ETIMEDOUT or -EINTR the copy may still be running,
 * and later mappings and jobs wait for it.
 */
int neat_engine_copy_buffer(const char *name, struct neat_buffer *to, uint64_t to_offset,
			    struct neat_buffer *from, uint64_t from_offset, uint64_t length,
			    int64_t timeout_ns);

#ifdef __cplusplus
}
#endif

#endif
