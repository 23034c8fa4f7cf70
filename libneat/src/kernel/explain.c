// SPDX-License-Identifier: Apache-2.0
/* Turns the module's errnos into messages that give the cause and the remedy. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "kernel.h"

int explain_call(int err, const char *action)
{
	switch (-err) {
	case EMFILE:
		return fail(EMFILE,
			    "can't %s: this process has too many files open. Each segment, import "
			    "and export takes one: close some, or raise ulimit -n",
			    action);
	case ENOMEM:
		return fail(ENOMEM,
			    "can't %s: out of memory. Free some, or raise the cgroup's limit",
			    action);
	case ENOTTY:
	case E2BIG:
	case EOPNOTSUPP:
		return fail(EOPNOTSUPP,
			    "can't %s: the module is older than libneat " NEAT_VERSION
			    ". Update it",
			    action);
	case EBADF:
		return fail(
			EBADF,
			"can't %s: the segment's fd was closed, or fork() could not copy it. Open "
			"the segment again",
			action);
	default:
		return fail(-err, "can't %s: %m", action);
	}
}

int explain_quota(uint64_t nbytes)
{
	return fail(
		EDQUOT,
		"%s more would pass this user's quota. Release buffers or segments, or have root "
		"raise /sys/module/neat/parameters/quota_mb",
		SIZE_TEXT(nbytes));
}

static unsigned int dma_bits_of(const char *engine)
{
	struct neat_ioc_engine query = { 0 };
	int fd = kernel_open_device();

	if (fd < 0)
		return 0;
	strcpy(query.name, engine);
	(void)kernel_call(fd, ENGINE_QUERY, &query);
	close(fd);
	return query.dma_bits;
}

/* An empty @engine is the segment's first; an empty @segment is a foreign DMA-BUF's stand-in. */
int explain_engine(int err, const char *engine, const char *segment)
{
	char memory[NEAT_NAME_MAX + 16] = "the imported DMA-BUF";

	if (*segment)
		snprintf(memory, sizeof(memory), "segment '%s'", segment);
	if (err == -ENODEV && !*engine)
		return fail(ENODEV,
			    "%s has no device engine that is bound. See: neatctl engines list",
			    memory);

	switch (-err) {
	case ENODEV:
		return fail(
			ENODEV,
			"there is no device engine '%s'. Load its driver, or run: neatctl engines "
			"bind %s DEVICE",
			engine, engine);
	case EACCES:
		return fail(
			EACCES,
			"the tags of %s, or a read-only hold, deny engine '%s' that access. Name "
			"the engine, without ':ro', when you create the segment",
			memory, engine);
	case EMEDIUMTYPE:
		return fail(EOPNOTSUPP,
			    "engine '%s' has no IOMMU, and %s is scattered pages. Use contiguous "
			    "memory: backing=cma",
			    engine, memory);
	case ERANGE:
		return fail(
			EOPNOTSUPP,
			"engine '%s' has no IOMMU, and its %u-bit DMA mask does not reach %s; a "
			"bounce buffer would be a hidden copy. Place the CMA area lower, as with "
			"cma=256M@0-4G, or bind the engine with its true --dma-bits",
			engine, dma_bits_of(engine), memory);
	case EADDRNOTAVAIL:
		return fail(
			ENOSPC,
			"engine '%s' has no free run of addresses for %s under its %u-bit DMA "
			"mask. Make the segment smaller, or destroy others that name the engine",
			engine, memory, dma_bits_of(engine));
	case EDQUOT:
		return fail(
			EDQUOT,
			"mapping %s would pass this user's quota. Release other imports, or have "
			"root raise /sys/module/neat/parameters/quota_mb",
			memory);
	case EXDEV:
		return fail(
			EXDEV,
			"the driver of engine '%s' has attached an IOMMU domain of its own, where "
			"neat's addresses mean nothing. Give that driver DMA-BUF fds instead",
			engine);
	case EMLINK:
		return fail(
			EMLINK,
			"%s has too many jobs, or is mapped by more than %d engines. End some jobs",
			memory, NEAT_ENGINES_MAX);
	default:
		return explain_call(err, "hand the buffer to the engine");
	}
}

const char *kernel_own_backings(void)
{
	static _Thread_local char names[256];
	FILE *list = fopen("/sys/class/misc/neat/backings", "re");
	char name[NEAT_NAME_MAX + 1];
	size_t length = 0;

	while (list && length < sizeof(names) && fscanf(list, "%63s", name) == 1)
		length += snprintf(names + length, sizeof(names) - length, length ? ", %s" : "%s",
				   name);
	if (list)
		fclose(list);
	/* A container may have the device and no sysfs. */
	return length ? names : "heap, cma";
}

static bool meminfo_has(const char *field)
{
	FILE *file = fopen("/proc/meminfo", "re");
	bool found = false;
	char line[128];

	while (file && !found && fgets(line, sizeof(line), file))
		found = !strncmp(line, field, strlen(field));
	if (file)
		fclose(file);
	return found;
}

static const char *contiguous_advice(void)
{
	if (!meminfo_has("CmaTotal:"))
		return "this kernel has no CMA, and gives a few MiB at most. Use a reserved region, "
		       "or a kernel with CONFIG_DMA_CMA";
	if (meminfo_has("HighTotal:"))
		return "the CMA area must have room, and lie in low memory. Boot with "
		       "cma=SIZE@0-END, or use a reserved region";
	return "see CmaFree in /proc/meminfo, and boot with a larger cma=SIZE";
}

static int explain_no_memory(const struct neat_segment_info *info)
{
	bool contiguous = !strcmp(info->backing, "cma") ||
			  (!strcmp(info->backing, "auto") && info->engine_count);

	if (!strncmp(info->backing, "reserved", strlen("reserved")))
		return fail(ENOMEM,
			    "'%s' has no free run of %s for segment '%s'. Make it smaller, destroy "
			    "another there, or enlarge the region in the device tree",
			    info->backing, SIZE_TEXT(info->size), info->name);
	return fail(ENOMEM, "there is no %s of memory for segment '%s'. Make it smaller%s%s",
		    SIZE_TEXT(info->size), info->name,
		    contiguous ? "; if it must be contiguous, " : ", free memory, or raise ",
		    contiguous ? contiguous_advice() : "the cgroup's memory.max");
}

int explain_create(int err, const struct neat_segment_info *info, int bad_tag)
{
	if (bad_tag >= 0 && bad_tag < NEAT_ENGINES_MAX)
		return explain_engine(err, info->engines[bad_tag].name, info->name);

	switch (-err) {
	case ENOMEM:
		return explain_no_memory(info);
	case EDQUOT:
		return explain_quota(info->size);
	case EMLINK:
		return fail(EDQUOT,
			    "this user has the most segments allowed. Destroy some, or carve "
			    "more buffers from each");
	case ENODEV:
		return dma_heap_fail_unknown(info->backing, kernel_own_backings());
	case EPERM:
		return fail(EPERM, "this user is not in group %u. Choose one of its own groups",
			    info->gid);
	case EINVAL:
		if (info->flags & NEAT_SEGMENT_PINNABLE)
			return fail(EINVAL, "only a cached heap segment can be pinnable. Use "
					    "backing=heap, without uncached");
	}
	return explain_call(err, "create the segment");
}

int explain_wait(int err, uint64_t buffer_id)
{
	switch (-err) {
	case ETIMEDOUT:
		return fail(ETIMEDOUT,
			    "an engine still has buffer %" PRIu64
			    ". Wait longer, or see who has it: neatctl buffers list",
			    buffer_id);
	case EINTR:
		return fail(EINTR, "a signal ended the wait for buffer %" PRIu64 ". Call again",
			    buffer_id);
	case EIO:
		return fail(
			EIO,
			"buffer %" PRIu64 " is quarantined: a job on it was aborted, timed out or "
			"lost its process, so a device may still be using it. Stop the device, then "
			"end that job or run: neatctl engines reset NAME",
			buffer_id);
	case EBUSY:
		return fail(EBUSY,
			    "buffer %" PRIu64
			    " is mapped for writing, and without cache coherence an "
			    "engine's writes would make that view stale. Close the mapping first",
			    buffer_id);
	default:
		return explain_call(err, "wait for the buffer");
	}
}
