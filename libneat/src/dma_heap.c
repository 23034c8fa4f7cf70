// SPDX-License-Identifier: Apache-2.0
#include "dma_heap.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <linux/udmabuf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "error.h"

#define DMA_HEAPS "/dev/dma_heap"
#define UDMABUF "/dev/udmabuf"
#define ION "/dev/ion"

/* ION's interface from Linux 4.12 until its removal in 5.11. Its header was never installed. */
struct ion_allocation {
	uint64_t length;
	uint32_t heap_mask, flags, fd, unused;
};

struct ion_heap {
	char name[32];
	uint32_t type, id, reserved[3];
};

struct ion_query {
	uint32_t count, reserved0;
	uint64_t heaps;
	uint32_t reserved1, reserved2;
};

#define ION_ALLOCATE _IOWR('I', 0, struct ion_allocation)
#define ION_QUERY _IOWR('I', 8, struct ion_query)
#define ION_CACHED 1
#define ION_HEAPS_MAX 32

static const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

bool dma_heap_is_ion(const char *backing)
{
	return after(backing, "ion:");
}

bool dma_heap_is_backing(const char *backing)
{
	return after(backing, "dmabuf:") || dma_heap_is_ion(backing);
}

static uint32_t ion_list(int device, struct ion_heap heaps[ION_HEAPS_MAX])
{
	struct ion_query query = { .count = ION_HEAPS_MAX, .heaps = (uintptr_t)heaps };
	uint32_t count = 0;

	memset(heaps, 0, ION_HEAPS_MAX * sizeof(*heaps));
	if (!ioctl(device, ION_QUERY, &query))
		while (count < ION_HEAPS_MAX && *heaps[count].name)
			count++;
	return count;
}

/* The heap's bit, or 0. "system" also finds "ion_system_heap". */
static uint32_t ion_find(int device, const char *name)
{
	struct ion_heap heaps[ION_HEAPS_MAX];
	char longer[NEAT_NAME_MAX + sizeof("ion__heap")];

	snprintf(longer, sizeof(longer), "ion_%s_heap", name);
	for (uint32_t i = ion_list(device, heaps); i--;)
		if (!strcmp(heaps[i].name, name) || !strcmp(heaps[i].name, longer))
			return UINT32_C(1) << heaps[i].id % 32;
	return 0;
}

static int open_device(const char *path, int flags)
{
	int device = open(path, flags | O_CLOEXEC);

	if (device >= 0 || errno == ENOENT)
		return device < 0 ? -ENOENT : device;
	return fail(errno, "can't open %s: %m. Join its group, or give it one with a udev rule",
		    path);
}

/* "cma" finds the default CMA heap under each name that kernels have given it. */
static int open_dma_heap(const char *name)
{
	const char *names[] = { name, "default_cma_region", "linux,cma", "reserved" };
	size_t count = strcmp(name, "cma") ? 1 : sizeof(names) / sizeof(*names);
	char path[sizeof(DMA_HEAPS) + NEAT_NAME_MAX + 1];
	int device = -ENOENT;

	if (!*name || *name == '.' || strchr(name, '/'))
		return -ENOENT;
	for (size_t i = 0; i < count && device == -ENOENT; i++) {
		snprintf(path, sizeof(path), DMA_HEAPS "/%s", names[i]);
		device = open_device(path, O_RDONLY);
	}
	return device;
}

static int open_heap(const char *backing)
{
	const char *ion_name = after(backing, "ion:");
	int device;

	if (!strcmp(backing, "dmabuf:udmabuf"))
		return open_device(UDMABUF, O_RDWR);
	if (!ion_name)
		return open_dma_heap(after(backing, "dmabuf:") ?: "");
	device = open_device(ION, O_RDONLY);
	if (device < 0 || ion_find(device, ion_name))
		return device;
	close(device);
	return -ENOENT;
}

int dma_heap_fail_unknown(const char *backing, const char *own)
{
	struct ion_heap heaps[ION_HEAPS_MAX];
	char names[512] = "";
	FILE *list = fmemopen(names, sizeof(names) - 1, "w");
	DIR *folder = opendir(DMA_HEAPS);
	int ion = open(ION, O_RDONLY | O_CLOEXEC);

	for (struct dirent *file; list && folder && (file = readdir(folder));)
		if (*file->d_name != '.')
			fprintf(list, ", dmabuf:%s", file->d_name);
	if (list && !access(UDMABUF, F_OK))
		fprintf(list, ", dmabuf:udmabuf");
	for (uint32_t i = ion < 0 ? 0 : ion_list(ion, heaps); list && i--;)
		fprintf(list, ", ion:%.32s", heaps[i].name);
	if (ion >= 0)
		close(ion);
	if (folder)
		closedir(folder);
	if (list)
		fclose(list);
	return fail(EOPNOTSUPP, "there is no backing '%s' here. Choose from: auto, %s%s", backing,
		    own, names);
}

int dma_heap_check(const struct neat_segment_info *info, const char *own)
{
	int device = open_heap(info->backing);

	if (device < 0)
		return device == -ENOENT ? dma_heap_fail_unknown(info->backing, own) : device;
	close(device);
	if (info->flags & (NEAT_SEGMENT_PINNABLE | NEAT_SEGMENT_UNCACHED))
		return fail(EOPNOTSUPP,
			    "backing '%s' makes its own mappings, so they can't be %s. Use 'heap'",
			    info->backing,
			    info->flags & NEAT_SEGMENT_PINNABLE ? "pinnable" : "uncached");
	return 0;
}

/* Make a udmabuf of the memfd @pages, and start and end one CPU access to it. */
static int udmabuf_create(int device, int pages, uint64_t length, uint64_t direction)
{
	struct udmabuf_create request = {
		.memfd = pages,
		.flags = UDMABUF_FLAGS_CLOEXEC,
		.size = length,
	};
	int fd = ioctl(device, UDMABUF_CREATE, &request);

	if (fd < 0)
		return -errno;
	if (!ioctl(fd, DMA_BUF_IOCTL_SYNC, &(struct dma_buf_sync){ direction }))
		ioctl(fd, DMA_BUF_IOCTL_SYNC,
		      &(struct dma_buf_sync){ DMA_BUF_SYNC_END | direction });
	return fd;
}

/*
 * A udmabuf keeps a DMA mapping in the direction of its first sync, so that must be both.
 * But such a sync invalidates, and the kernel's zeroes are still in the CPU's cache. So a
 * temporary udmabuf of the same pages flushes them first.
 */
static int udmabuf_alloc(int device, uint64_t length)
{
	int fd, pages = memfd_create("neat", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (pages < 0)
		return -errno;
	if (ftruncate(pages, length) || fcntl(pages, F_ADD_SEALS, F_SEAL_SHRINK))
		fd = -errno;
	else
		fd = udmabuf_create(device, pages, length, DMA_BUF_SYNC_WRITE);
	if (fd >= 0) {
		close(fd);
		fd = udmabuf_create(device, pages, length, DMA_BUF_SYNC_RW);
	}
	close(pages);
	return fd;
}

static int alloc_from(int device, const struct neat_segment_info *info, uint64_t length)
{
	struct dma_heap_allocation_data request = { .len = length, .fd_flags = O_RDWR | O_CLOEXEC };
	const char *ion_name = after(info->backing, "ion:");

	if (!strcmp(info->backing, "dmabuf:udmabuf"))
		return udmabuf_alloc(device, length);
	if (ion_name) {
		struct ion_allocation ion = {
			.length = length,
			.heap_mask = ion_find(device, ion_name),
			.flags = ION_CACHED,
		};

		return ioctl(device, ION_ALLOCATE, &ion) ? -errno : (int)ion.fd;
	}
	return ioctl(device, DMA_HEAP_IOCTL_ALLOC, &request) ? -errno : (int)request.fd;
}

int dma_heap_alloc(const struct neat_segment_info *info, uint64_t nbytes)
{
	uint64_t page = getpagesize();
	int fd, device = open_heap(info->backing);

	if (device < 0)
		return device == -ENOENT ? dma_heap_fail_unknown(info->backing, "heap") : device;
	fd = alloc_from(device, info, (nbytes + page - 1) / page * page);
	close(device);
	if (fd == -EMFILE)
		return fail(EMFILE,
			    "each buffer of backing '%s' takes an fd, and this process has no "
			    "more. Raise the limit (ulimit -n)",
			    info->backing);
	if (fd < 0)
		return fail(
			ENOMEM,
			"backing '%s' can't give %s for segment '%s': %s. Free some of its memory, "
			"or raise its limit (the boot argument cma= or udmabuf.size_limit_mb=)",
			info->backing, SIZE_TEXT(nbytes), info->name, strerror(-fd));
	return fd;
}

long dmabuf_count_refs(int fd)
{
	char text[512] = "", *count;
	int file;

	snprintf(text, sizeof(text), "/proc/self/fdinfo/%d", fd);
	file = open(text, O_RDONLY | O_CLOEXEC);
	if (file < 0)
		return LONG_MAX;
	count = read(file, text, sizeof(text) - 1) > 0 ? strstr(text, "\ncount:") : NULL;
	close(file);
	return count ? atol(count + strlen("\ncount:")) : LONG_MAX;
}
