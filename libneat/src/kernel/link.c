// SPDX-License-Identifier: Apache-2.0
/* Links to segments: one open of /dev/neat each. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

#define SAME(a, b) _Static_assert((int)(a) == (int)(b), "passed to the kernel as it is")
SAME(NEAT_NAME_MAX + 1, NEAT_ABI_NAME_SIZE);
SAME(NEAT_ENGINES_MAX, NEAT_ABI_TAGS_MAX);
SAME(NEAT_CPU_EXPLICIT, NEAT_ABI_CPU_EXPLICIT);
SAME(NEAT_CPU_NONE, NEAT_ABI_CPU_NONE);
SAME(NEAT_READ, NEAT_ABI_READ);
SAME(NEAT_WRITE, NEAT_ABI_WRITE);
SAME(NEAT_SEGMENT_PERSISTENT, NEAT_ABI_SEGMENT_PERSISTENT);
SAME(NEAT_SEGMENT_UNCACHED, NEAT_ABI_SEGMENT_UNCACHED);
SAME(NEAT_SEGMENT_PINNABLE, NEAT_ABI_SEGMENT_PINNABLE);
SAME(STATUS_SHARED, NEAT_ABI_STATUS_SHARED);
SAME(STATUS_BUSY, NEAT_ABI_STATUS_BUSY);
SAME(STATUS_SYNC, NEAT_ABI_STATUS_SYNC);

int kernel_open_device(void)
{
	int fd = open("/dev/neat", O_RDWR | O_CLOEXEC);

	if (fd >= 0)
		return fd;
	if (errno == EACCES || errno == EPERM)
		return fail(EACCES, "this user may not open /dev/neat. Join its group (usermod -aG "
				    "neat USER, then log in again), or set NEAT_BACKEND=host");
	if (errno == ENOENT || errno == ENODEV || errno == ENXIO)
		return fail(ENODEV, "/dev/neat has no module behind it. Run: modprobe neat");
	return explain_call(-errno, "open /dev/neat");
}

static void read_info(struct neat_segment_info *info, const struct neat_ioc_segment *from)
{
	memcpy(info->name, from->name, sizeof(info->name));
	memcpy(info->backing, from->backing, sizeof(info->backing));
	info->size = from->nbytes;
	info->flags = from->flags;
	info->permissions = from->permissions;
	info->uid = from->uid;
	info->gid = from->gid;
	info->cpu = from->cpu;
	info->engine_count = from->tag_count;
	for (uint32_t i = 0; i < from->tag_count; i++) {
		memcpy(info->engines[i].name, from->tags[i].name, NEAT_ABI_NAME_SIZE);
		info->engines[i].read_only = from->tags[i].flags & NEAT_ABI_TAG_READ_ONLY;
	}
}

/* Wrap an attached @fd. It stays the caller's if this fails. */
static int wrap(int fd, const struct neat_ioc_segment *segment, struct link **link)
{
	struct kernel_link *kernel = calloc(1, sizeof(*kernel));
	void *status;

	if (!kernel)
		return explain_call(-ENOMEM, "open the segment");
	/* The nameless segment of an imported DMA-BUF has one buffer, and so one status word. */
	kernel->status_bytes =
		sizeof(uint32_t) * (*segment->name ? segment->nbytes / getpagesize() : 1);
	status =
		mmap(NULL, kernel->status_bytes, PROT_READ, MAP_SHARED, fd, NEAT_ABI_STATUS_OFFSET);
	if (status == MAP_FAILED) {
		int err = explain_call(-errno, "map the segment's status words");

		free(kernel);
		return err;
	}
	kernel->status = status;
	kernel->fd = fd;
	kernel->child_fd = -1;
	read_info(&kernel->link.info, segment);
	*link = &kernel->link;
	return 0;
}

int kernel_create(const struct neat_segment_info *info, struct link **link)
{
	struct neat_ioc_segment segment = {
		.flags = info->flags,
		.nbytes = info->size,
		.cpu = info->cpu,
		.permissions = info->permissions,
		.gid = info->gid,
		.tag_count = info->engine_count,
		.bad_tag = -1,
	};
	struct neat_ioc_plain plain = { 0 };
	int err = dma_heap_is_backing(info->backing) ? dma_heap_check(info, kernel_own_backings())
						     : 0;
	int fd = err ?: kernel_open_device();

	if (fd < 0)
		return fd;
	memcpy(segment.name, info->name, sizeof(segment.name));
	memcpy(segment.backing, info->backing, sizeof(segment.backing));
	for (uint32_t i = 0; i < info->engine_count; i++) {
		memcpy(segment.tags[i].name, info->engines[i].name, NEAT_ABI_NAME_SIZE);
		segment.tags[i].flags = info->engines[i].read_only ? NEAT_ABI_TAG_READ_ONLY : 0;
	}
	err = kernel_call(fd, SEGMENT_CREATE, &segment);
	if (err)
		err = explain_create(err, info, segment.bad_tag);
	else if ((err = wrap(fd, &segment, link)))
		(void)kernel_call(fd, SEGMENT_DESTROY, &plain);
	if (err)
		close(fd);
	return err;
}

int kernel_open(const char *name, bool peek, struct link **link)
{
	struct neat_ioc_segment segment = { .flags = peek ? NEAT_ABI_SEGMENT_PEEK : 0 };
	int err, fd = kernel_open_device();

	if (fd < 0)
		return fd;
	strcpy(segment.name, name);
	err = kernel_call(fd, SEGMENT_OPEN, &segment);
	if (err == -EACCES)
		fail(EACCES,
		     "the permissions of segment '%s' keep this user out. Have its owner create it "
		     "with a group or permissions that let you in, or pass you a DMA-BUF fd",
		     name);
	else
		err = err ? explain_call(err, "open the segment") : wrap(fd, &segment, link);
	if (err)
		close(fd);
	else
		(*link)->peeks = peek;
	return err;
}

int kernel_attach_imported(int fd, struct link **link)
{
	struct neat_ioc_segment segment = { 0 };
	int err = kernel_call(fd, SEGMENT_QUERY, &segment);

	return err ? explain_call(err, "import the DMA-BUF") : wrap(fd, &segment, link);
}

int kernel_list(neat_name_visitor *visit, void *context)
{
	struct neat_ioc_next next = { 0 };
	int result = 0, err = 0, fd = kernel_open_device();

	if (fd < 0)
		return fd;
	while (!result && !(err = kernel_call(fd, SEGMENT_NEXT, &next)))
		result = visit(next.name, context);
	close(fd);
	return err && err != -ENOENT ? explain_call(err, "list the segments") : result;
}

int kernel_destroy(struct link *link, bool if_idle)
{
	struct neat_ioc_plain plain = { .flags = if_idle ? NEAT_ABI_DESTROY_IF_IDLE : 0 };
	int err = kernel_call(kernel_of(link)->fd, SEGMENT_DESTROY, &plain);

	if (err == -EBUSY)
		return -ETXTBSY;
	if (err == -EPERM)
		return fail(EPERM,
			    "segment '%s' belongs to uid %u. Destroy it as that user or as root",
			    link->info.name, link->info.uid);
	return err ? explain_call(err, "destroy the segment") : 0;
}

void kernel_disown(struct link *link)
{
	struct neat_ioc_plain plain = { 0 };

	(void)kernel_call(kernel_of(link)->fd, LINK_DISOWN, &plain);
}

void kernel_detach(struct link *link)
{
	struct kernel_link *kernel = kernel_of(link);

	munmap((void *)kernel->status, kernel->status_bytes);
	if (kernel->fd >= 0)
		close(kernel->fd);
	free(kernel);
}

int kernel_get_usage(struct link *link, struct neat_segment_usage *usage)
{
	struct neat_ioc_segment segment = { 0 };
	int err = kernel_call(kernel_of(link)->fd, SEGMENT_QUERY, &segment);

	if (err)
		return explain_call(err, "read the segment's usage");
	usage->used = segment.used;
	usage->largest_free = segment.largest_free;
	usage->buffers = segment.buffers;
	usage->handles = segment.links;
	usage->syncs = segment.syncs;
	usage->synced_bytes = segment.synced_bytes;
	return 0;
}

static int visit_hold(const struct neat_abi_hold *from, neat_hold_visitor *visit, void *context)
{
	struct neat_hold hold = {
		.buffer_id = from->id,
		.offset = from->offset,
		.nbytes = from->nbytes,
		.age_ns = from->age_ns,
		.pid = from->pid,
	};

	memcpy(hold.command, from->command, sizeof(hold.command));
	return visit(&hold, context);
}

int kernel_list_holds(struct link *link, neat_hold_visitor *visit, void *context)
{
	struct neat_abi_hold batch[64];
	struct neat_ioc_holds holds = { .holds = (uintptr_t)batch };
	int err;

	do {
		holds.count = sizeof(batch) / sizeof(*batch);
		err = kernel_call(kernel_of(link)->fd, SEGMENT_HOLDS, &holds);
		if (err)
			return explain_call(err, "list the segment's buffers");
		for (uint32_t i = 0; i < holds.count && !err; i++)
			err = visit_hold(&batch[i], visit, context);
	} while (holds.count && !err);
	return err;
}

int kernel_fork_prepare(struct link *link, const uint64_t *ids, size_t count)
{
	struct neat_ioc_fork twin = { .ids = (uintptr_t)ids, .count = count };
	int err = kernel_call(kernel_of(link)->fd, LINK_FORK, &twin);

	kernel_of(link)->child_fd = err ? -1 : twin.fd;
	return err;
}

void kernel_fork_finish(struct link *link, bool child)
{
	struct kernel_link *kernel = kernel_of(link);
	int theirs = child ? kernel->fd : kernel->child_fd;
	struct neat_ioc_plain plain = { 0 };

	if (theirs >= 0)
		close(theirs);
	if (child) {
		kernel->fd = kernel->child_fd;
		(void)kernel_call(kernel->fd, LINK_ADOPT, &plain);
	}
	kernel->child_fd = -1;
}
