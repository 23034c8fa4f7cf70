// SPDX-License-Identifier: Apache-2.0
/* Listing and administering device engines, and copies by them. */
#include <inttypes.h>
#include <linux/sync_file.h>
#include <neat/engine.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "kernel.h"
#include "objects.h"

#define JOBS_NAMED 4

/* Check the engine's name, store it in @field, and open the device. */
static int open_for(const char *name, char field[NEAT_ABI_NAME_SIZE])
{
	const char *backend;
	int err = name_check("engine", name) ?: neat_backend_name(&backend);

	if (err)
		return err;
	if (strcmp(backend, kernel_backend.name))
		return fail(EOPNOTSUPP, "the host backend has no device engines. Load the kernel "
					"module (modprobe neat), and leave NEAT_BACKEND unset");
	strcpy(field, name);
	return kernel_open_device();
}

static int explain_admin(int err, const char *verb, const char *name)
{
	if (err == -EPERM)
		return fail(EPERM, "only root may %s an engine. Run it with sudo", verb);
	if (err == -ENOENT)
		return fail(ENOENT, "there is no engine '%s'. See: neatctl engines list", name);
	return fail(-err, "can't %s engine '%s': %m. See the kernel's log: dmesg", verb, name);
}

static int explain_bind(int err, const struct neat_ioc_engine *engine)
{
	switch (-err) {
	case EEXIST:
		return fail(EEXIST,
			    "the name '%s' is taken. Choose another, or see: neatctl engines list",
			    engine->name);
	case ENODEV:
		return fail(ENOENT,
			    "there is no device '%s'. Give a name from /sys/bus/pci/devices or "
			    "/sys/bus/platform/devices",
			    engine->device);
	case ENXIO:
		return fail(ENXIO,
			    "device '%s' has no driver, or one such as VFIO that manages its own "
			    "IOMMU domain. Bind it to uio_pci_generic or uio_pdrv_genirq first, or "
			    "give its driver DMA-BUF fds instead",
			    engine->device);
	case EBUSY:
		return fail(EBUSY, "device '%s' is an engine already. See: neatctl engines list",
			    engine->device);
	case EPROTO:
		return fail(
			EINVAL,
			"the IOMMU maps device '%s' as not coherent, which binding can't change. "
			"Mark the device's own node dma-coherent, or bind it without --coherent",
			engine->device);
	case ERANGE:
		return fail(EINVAL,
			    "this platform has no memory that %u address bits reach. Give more",
			    engine->dma_bits);
	case EINVAL:
		return fail(
			EINVAL,
			"the driver of engine '%s' sets its DMA mask and coherence. Bind it by its "
			"name alone",
			engine->name);
	default:
		return explain_admin(err, "bind", engine->name);
	}
}

int neat_engine_bind(const char *name, const char *device, uint32_t dma_bits, uint32_t flags)
{
	struct neat_ioc_engine engine = {
		.flags = flags & NEAT_BIND_COHERENT ? NEAT_ABI_ENGINE_COHERENT : 0,
		.dma_bits = dma_bits,
	};
	int err, fd;

	if (flags & ~NEAT_BIND_COHERENT)
		return fail(EOPNOTSUPP, "bind flags %#x are unknown to libneat " NEAT_VERSION,
			    flags);
	if (dma_bits && (dma_bits < 24 || dma_bits > 64))
		return fail(EINVAL, "a DMA mask can't have %u bits. Give 24 to 64", dma_bits);
	if (device && (!*device || strnlen(device, NEAT_NAME_MAX + 1) > NEAT_NAME_MAX))
		return fail(EINVAL,
			    "a device's name has 1 to %d bytes. Give one such as 0000:01:00.0",
			    NEAT_NAME_MAX);
	strcpy(engine.device, device ?: "");
	fd = open_for(name, engine.name);
	if (fd < 0)
		return fd;
	err = kernel_call(fd, ENGINE_BIND, &engine);
	close(fd);
	return err ? explain_bind(err, &engine) : 0;
}

static int fail_has_jobs(int fd, const char *name)
{
	struct neat_abi_hold holds[JOBS_NAMED];
	struct neat_ioc_engine_jobs jobs = { .holds = (uintptr_t)holds, .count = JOBS_NAMED };
	char text[JOBS_NAMED * 96] = "";
	size_t length = 0;

	strcpy(jobs.name, name);
	if (kernel_call(fd, ENGINE_JOBS, &jobs))
		jobs.count = 0;
	for (uint32_t i = 0; i < jobs.count; i++)
		length += snprintf(text + length, sizeof(text) - length,
				   "%s pid %d (%.16s) has buffer %" PRIu64 "%s", i ? "," : ":",
				   holds[i].pid, holds[i].command, (uint64_t)holds[i].id,
				   holds[i].flags & NEAT_ABI_HOLD_QUARANTINED ? " in quarantine"
									      : "");
	if (jobs.running + jobs.quarantined > jobs.count)
		snprintf(text + length, sizeof(text) - length, ", and %u more",
			 jobs.running + jobs.quarantined - jobs.count);
	return fail(EBUSY,
		    "engine '%s' has jobs, and no IOMMU to stop their DMA%s.\n"
		    "Stop the device, end those programs and run: neatctl engines reset %s. Or "
		    "unbind with --force, which keeps the buffers in quarantine",
		    name, text, name);
}

static int unbind(const char *name, uint32_t flags)
{
	struct neat_ioc_engine engine = { .flags = flags };
	int err, fd = open_for(name, engine.name);

	if (fd < 0)
		return fd;
	err = kernel_call(fd, ENGINE_UNBIND, &engine);
	if (err)
		err = err == -EBUSY ? fail_has_jobs(fd, name) : explain_admin(err, "unbind", name);
	close(fd);
	return err;
}

int neat_engine_unbind(const char *name)
{
	return unbind(name, 0);
}

int neat_engine_force_unbind(const char *name)
{
	return unbind(name, NEAT_ABI_UNBIND_FORCE);
}

int neat_engine_reset(const char *name)
{
	struct neat_ioc_engine engine = { 0 };
	int err, fd = open_for(name, engine.name);

	if (fd < 0)
		return fd;
	err = kernel_call(fd, ENGINE_RESET, &engine);
	close(fd);
	if (err == -EPERM)
		return fail(EPERM,
			    "this user has no job in the quarantine of engine '%s'. Only root may "
			    "end others' jobs, or have a driver reset its device. Run it with sudo",
			    name);
	return err ? explain_admin(err, "reset", name) : 0;
}

int neat_engine_list(neat_name_visitor *visit, void *context)
{
	struct neat_ioc_next next = { 0 };
	const char *backend;
	int fd, err = neat_backend_name(&backend);

	if (err || strcmp(backend, kernel_backend.name))
		return err;
	fd = kernel_open_device();
	if (fd < 0)
		return fd;
	while (!err) {
		err = kernel_call(fd, ENGINE_NEXT, &next);
		if (err) {
			err = err == -ENOENT ? 0 : explain_call(err, "list the engines");
			break;
		}
		err = visit(next.name, context);
	}
	close(fd);
	return err;
}

int neat_engine_query(const char *name, struct neat_engine_info *info)
{
	struct neat_ioc_engine_jobs jobs = { 0 };
	struct neat_ioc_engine engine = { 0 };
	int err, fd = open_for(name, engine.name);

	if (fd < 0)
		return fd;
	strcpy(jobs.name, name);
	err = kernel_call(fd, ENGINE_QUERY, &engine) ?: kernel_call(fd, ENGINE_JOBS, &jobs);
	close(fd);
	if (err)
		return err == -ENOENT ? explain_admin(err, "query", name)
				      : explain_call(err, "query the engine");
	*info = (struct neat_engine_info){
		.dma_bits = engine.dma_bits,
		.jobs = jobs.running + jobs.quarantined,
		.quarantined = jobs.quarantined,
		.coherent = engine.flags & NEAT_ABI_ENGINE_COHERENT,
		.iommu = engine.flags & NEAT_ABI_ENGINE_IOMMU,
		.driver = engine.flags & NEAT_ABI_ENGINE_DRIVER,
		.can_copy = engine.flags & NEAT_ABI_ENGINE_COPY,
	};
	strcpy(info->name, engine.name);
	strcpy(info->device, engine.device);
	return 0;
}

static int explain_copy(int err, const char *name)
{
	switch (-err) {
	case ENXIO:
		return fail(EOPNOTSUPP,
			    "engine '%s' can't copy: that needs a driver with a copy operation",
			    name);
	case EPERM:
		return fail(EPERM, "only root may copy by address. Copy between buffers instead");
	case ENODEV:
		return explain_engine(err, name, "");
	case EINVAL:
	case EOVERFLOW:
		return fail(-err,
			    "engine '%s' refuses that copy. Give a length above 0, and two ranges "
			    "that are in bounds and apart",
			    name);
	default:
		return fail(-err,
			    "the copy by engine '%s' failed: %m. Run: neatctl engines reset %s",
			    name, name);
	}
}

int neat_engine_copy(const char *name, uint64_t to, uint64_t from, uint64_t length)
{
	struct neat_ioc_engine_copy copy = { .to = to, .from = from, .length = length };
	int err, fd = open_for(name, copy.engine);

	if (fd < 0)
		return fd;
	err = kernel_call(fd, ENGINE_COPY, &copy);
	close(fd);
	return err ? explain_copy(err, name) : 0;
}

static int explain_start(int err, const struct neat_ioc_buffer_copy *copy, struct neat_buffer *to)
{
	switch (-err) {
	case ENXIO:
	case EINVAL:
	case EOVERFLOW:
		return explain_copy(err, copy->engine);
	case EACCES:
		return fail(
			EACCES,
			"engine '%s' may not make that copy. Name it in the tags of both segments, "
			"and without ':ro' in the destination's",
			copy->engine);
	case ETIMEDOUT:
	case EINTR:
	case EIO:
	case EBUSY:
		return explain_wait(err, to->hold.id);
	default:
		return explain_engine(err, copy->engine, segment_name(to->segment));
	}
}

static int await_copy(const struct neat_ioc_buffer_copy *copy, uint64_t buffer_id, int64_t start)
{
	int64_t left = copy->timeout_ns - (now_ns() - start);
	struct timespec timeout = to_timespec(left > 0 ? left : 0);
	struct pollfd fence = { .fd = copy->fence_fd, .events = POLLIN };
	struct sync_file_info info = { 0 };
	int ready = ppoll(&fence, 1, copy->timeout_ns < 0 ? NULL : &timeout, NULL);

	if (ready <= 0)
		return explain_wait(ready ? -errno : -ETIMEDOUT, buffer_id);
	if (ioctl(copy->fence_fd, SYNC_IOC_FILE_INFO, &info))
		return explain_call(-errno, "read the copy's result");
	return info.status < 0 ? explain_copy(info.status, copy->engine) : 0;
}

int neat_engine_copy_buffer(const char *name, struct neat_buffer *to, uint64_t to_offset,
			    struct neat_buffer *from, uint64_t from_offset, uint64_t length,
			    int64_t timeout_ns)
{
	struct neat_ioc_buffer_copy copy = {
		.to_fd = -1,
		.from_fd = -1,
		.to_offset = to_offset,
		.from_offset = from_offset,
		.length = length,
		.timeout_ns = timeout_ns,
	};
	int64_t start = now_ns();
	int err, fd = open_for(name, copy.engine);

	if (fd < 0)
		return fd;
	err = neat_buffer_export(to, NEAT_READ_WRITE, &copy.to_fd)
		      ?: neat_buffer_export(from, NEAT_READ, &copy.from_fd);
	if (!err && (err = kernel_call(fd, BUFFER_COPY, &copy)))
		err = explain_start(err, &copy, to);
	if (copy.to_fd >= 0)
		close(copy.to_fd);
	if (copy.from_fd >= 0)
		close(copy.from_fd);
	close(fd);
	if (err)
		return err;
	err = await_copy(&copy, to->hold.id, start);
	close(copy.fence_fd);
	return err;
}
