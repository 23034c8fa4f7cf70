// SPDX-License-Identifier: Apache-2.0
/* Segments whose buffers are DMA-BUFs: from a kernel heap, or imported. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/dma-buf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dma_heap.h"
#include "host.h"

#define DMA_BUF_FS 0x444d4142

/* 0 unless @fd is a DMA-BUF. */
uint64_t dmabuf_inode(int fd)
{
	struct statfs filesystem;
	struct stat status;

	if (fstatfs(fd, &filesystem) || filesystem.f_type != DMA_BUF_FS || fstat(fd, &status))
		return 0;
	return status.st_ino;
}

/* Close the old fd, and take over @fd, which may be -1. */
void held_set_fd(struct held *held, int fd)
{
	if (held->inode)
		close(held->fd);
	*held = (struct held){ .inode = dmabuf_inode(fd), .fd = fd, .own_refs = 1 };
}

static void budget_drop(struct link *link, const struct hold *hold)
{
	held_set_fd(held_of(link, hold), -1);
	host_drop(link, hold);
}

/* SEGMENT:ID, for /sys/kernel/debug/dma_buf. The segment's name is cut to fit. */
static void set_name(int fd, const char *segment, uint64_t id)
{
	char name[DMA_BUF_NAME_LEN];
	int length = snprintf(name, sizeof(name), ":%" PRIu64, id);
	size_t kept = strnlen(segment, sizeof(name) - 1 - length);

	memmove(name + kept, name, length + 1);
	memcpy(name, segment, kept);
	ioctl(fd, DMA_BUF_SET_NAME, name);
}

static int budget_carve(struct link *link, uint64_t nbytes, struct hold *hold)
{
	int fd, err;

	if (!*link->info.name)
		return fail(EOPNOTSUPP, "nothing can be carved from an imported DMA-BUF");
	err = host_carve(link, nbytes, hold);
	if (err)
		return err;
	fd = dma_heap_alloc(&link->info, nbytes);
	if (fd >= 0 && !dmabuf_inode(fd)) {
		close(fd);
		fd = fail(EOPNOTSUPP, "backing '%s' needs Linux 5.3 or later", link->info.backing);
	}
	if (fd < 0) {
		host_drop(link, hold);
		return fd;
	}
	set_name(fd, link->info.name, hold->id);
	held_set_fd(held_of(link, hold), fd);
	host_of(link)->entries[page_of(link, hold)].inode = dmabuf_inode(fd);
	return 0;
}

/* Copy a process's fd of the DMA-BUF, which /proc can show but can't open. */
static int fetch_from(pid_t pid, uint64_t inode)
{
	int process = syscall(SYS_pidfd_open, pid, 0), fd = -1;
	struct stat status;
	char path[32];
	DIR *fds;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	fds = process < 0 ? NULL : opendir(path);
	for (struct dirent *file; fd < 0 && fds && (file = readdir(fds));) {
		if (fstatat(dirfd(fds), file->d_name, &status, 0) || status.st_ino != inode)
			continue;
		fd = syscall(SYS_pidfd_getfd, process, atoi(file->d_name), 0);
		if (fd >= 0 && dmabuf_inode(fd) != inode) {
			close(fd);
			fd = -1;
		}
	}
	if (fds)
		closedir(fds);
	if (process >= 0)
		close(process);
	return fd;
}

static int budget_hold(struct link *link, uint64_t id, struct hold *hold)
{
	struct host_link *host = host_of(link);
	int fd = -1, err = host_hold(link, id, hold);
	const struct entry *entry;

	if (err)
		return err;
	entry = &host->entries[page_of(link, hold)];
	/* A forked child has kept its parent's fds for this. */
	if (entry->inode && held_of(link, hold)->inode == entry->inode)
		return 0;
	for (int slot = 0; fd < 0 && slot < HOST_SLOTS; slot++)
		if (slot != host->slot_lock.slot && entry->holders[slot / 64] >> slot % 64 & 1)
			fd = fetch_from(host->header->slots[slot].pid, entry->inode);
	held_set_fd(held_of(link, hold), fd);
	if (fd >= 0 && (uint64_t)lseek(fd, 0, SEEK_END) >= hold->nbytes)
		return 0;
	budget_drop(link, hold);
	return fail(EACCES,
		    "buffer %" PRIu64 " is a DMA-BUF, and this process may not take its fd from "
		    "the holder (see kernel.yama.ptrace_scope). Send it through a Channel, or load "
		    "the kernel module",
		    id);
}

static uint32_t budget_get_status(struct link *link, const struct hold *hold)
{
	struct host_link *host = host_of(link);
	struct held *held = held_of(link, hold);
	bool shared = host->entries[page_of(link, hold)].status & STATUS_SHARED;

	/* Only one importer may wait for the others, or they would wait for each other. */
	if (!*link->info.name)
		shared &= host->first_importer;
	else if (!shared && held->exported)
		shared = held->exported = dmabuf_count_refs(held->fd) > held->own_refs;
	return STATUS_BUSY | STATUS_SYNC | (shared ? STATUS_SHARED : 0);
}

static int budget_mmap(struct link *link, const struct hold *hold, void **address)
{
	struct held *held = held_of(link, hold);
	int protection = hold->read_only ? PROT_READ : PROT_READ | PROT_WRITE;
	void *mapped = mmap(NULL, hold->nbytes, protection, MAP_SHARED, held->fd, 0);

	if (mapped == MAP_FAILED)
		return fail(errno == ENOMEM ? ENOMEM : EACCES,
			    "the exporter of buffer %" PRIu64
			    " does not let the CPU map it: %s. Hand "
			    "it to an engine instead",
			    hold->id, strerror(errno));
	held->own_refs++;
	*address = mapped;
	return 0;
}

static void budget_munmap(struct link *link, const struct hold *hold, void *address)
{
	munmap(address, hold->nbytes);
	held_of(link, hold)->own_refs--;
}

static int budget_export(struct link *link, const struct hold *hold, enum neat_mode mode, bool weak,
			 int *fd)
{
	struct held *held = held_of(link, hold);

	if (mode == NEAT_READ && !hold->read_only)
		return fail(EOPNOTSUPP,
			    "a writable DMA-BUF can't be made read-only without the kernel "
			    "module. Export it with READ_WRITE");
	*fd = fcntl(held->fd, F_DUPFD_CLOEXEC, 0);
	if (*fd < 0)
		return fail(errno, "can't export buffer %" PRIu64 ": %m", hold->id);
	held->own_refs += weak;
	held->exported |= !weak;
	return 0;
}

/* An import's references can't be told from its owner's, which may wait for this process. */
static bool budget_export_is_held(struct link *link, const struct hold *hold, int fd)
{
	return *link->info.name && dmabuf_count_refs(fd) > held_of(link, hold)->own_refs;
}

static void budget_fork_finish(struct link *link, bool child)
{
	host_fork_finish(link, child);
	if (child) {
		host_of(link)->first_importer = false;
		dmabuf_forget_jobs(host_of(link));
	}
}

static void budget_detach(struct link *link)
{
	struct host_link *host = host_of(link);

	for (uint32_t page = 0; page < host->runs.pages; page++)
		if (host->held[page].inode)
			close(host->held[page].fd);
	/* An import's link owns its hidden segment until it detaches. */
	host_disown(link);
	host_detach(link);
}

const struct backend host_budget_backend = {
	.name = "host",
	.destroy = host_destroy,
	.disown = host_disown,
	.detach = budget_detach,
	.get_usage = host_get_usage,
	.list_holds = host_list_holds,
	.fork_prepare = host_fork_prepare,
	.fork_finish = budget_fork_finish,
	.carve = budget_carve,
	.hold = budget_hold,
	.drop = budget_drop,
	.get_status = budget_get_status,
	.mmap = budget_mmap,
	.munmap = budget_munmap,
	.cpu_begin = dmabuf_cpu_begin,
	.cpu_end = dmabuf_cpu_end,
	.cpu_untrack = dmabuf_cpu_untrack,
	.job_begin = dmabuf_job_begin,
	.job_end = dmabuf_job_end,
	.get_paddr = host_get_paddr,
	.export = budget_export,
	.export_is_held = budget_export_is_held,
	.lend = host_lend,
	.accepts = host_accepts,
	.redeem = host_redeem,
};
