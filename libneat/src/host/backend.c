// SPDX-License-Identifier: Apache-2.0
/* The host backend: shared memory with no module, no daemon and no device engines. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clock.h"
#include "dma_heap.h"
#include "host.h"

static int host_create(const struct neat_segment_info *wanted, struct link **link)
{
	struct neat_segment_info info = *wanted;
	int err = 0;

	if (!strcmp(info.backing, "auto"))
		strcpy(info.backing, "heap");
	if (info.gid == (uint32_t)-1)
		info.gid = getegid();
	if (dma_heap_is_backing(info.backing))
		err = dma_heap_check(&info, "heap");
	else if (is_budget(&info))
		err = dma_heap_fail_unknown(info.backing,
					    "heap (the kernel module adds cma and reserved)");
	return err ?: folder_create(&info, link);
}

static int host_open(const char *name, bool peek, struct link **link)
{
	return folder_open(name, peek ? ROLE_PEEKER : ROLE_OWNER, link);
}

void host_detach(struct link *link)
{
	struct host_link *host = host_of(link);

	/* The link holds nothing by now, so spare the next reaper a walk. */
	if (host->slot_lock.slot >= 0 && !table_lock(host)) {
		host->header->slots[host->slot_lock.slot].pid = 0;
		byte_lock(host->slot_lock.fd, F_OFD_SETLK, F_UNLCK,
			  BYTE_SLOTS + host->slot_lock.slot);
		table_unlock(host);
	}
	if (host->header)
		munmap(host->header, host->file_size);
	if (host->slot_lock.fd >= 0)
		close(host->slot_lock.fd);
	free(host->held);
	free(host->folder);
	free(host);
}

static int lock_and_reap(struct host_link *host)
{
	int err = table_lock(host);

	if (!err)
		table_reap(host);
	return err;
}

/* Read the word only once: another process may change it after the check. */
static uint32_t read_at_most(const volatile uint32_t *shared, uint32_t limit)
{
	uint32_t value = *shared;

	return MIN(value, limit);
}

int host_get_usage(struct link *link, struct neat_segment_usage *usage)
{
	struct host_link *host = host_of(link);
	uint64_t page = host->page_size, pages = link->info.size / page;
	int err = lock_and_reap(host);

	if (err)
		return err;
	usage->used = read_at_most(&host->header->used_pages, pages) * page;
	usage->largest_free = read_at_most(runs_longest(&host->runs), pages) * page;
	if (host->held)
		usage->largest_free = link->info.size - usage->used;
	usage->buffers = read_at_most(&host->header->buffers, pages);
	for (int slot = 0; slot < HOST_SLOTS; slot++)
		usage->handles += !!host->header->slots[slot].pid;
	usage->syncs = host->header->syncs;
	usage->synced_bytes = host->header->synced_bytes;
	table_unlock(host);
	return 0;
}

static int visit_holders(struct host_link *host, uint32_t page, neat_hold_visitor *visit,
			 void *context)
{
	const struct entry *entry = &host->entries[page];
	struct neat_hold hold = {
		.buffer_id = entry->id,
		.offset = host->held ? 0 : (uint64_t)page * host->page_size,
		.nbytes = entry->nbytes,
		.age_ns = now_ns() - (uint64_t)entry->born_ns,
	};
	int err = 0;

	for (int word = 0; word < HOST_SLOTS / 64; word++) {
		for (uint64_t bits = entry->holders[word]; bits && !err; bits &= bits - 1) {
			struct slot *slot = &host->header->slots[word * 64 + __builtin_ctzll(bits)];

			hold.pid = slot->pid & INT32_MAX;
			memcpy(hold.command, slot->command, sizeof(hold.command) - 1);
			err = visit(&hold, context);
		}
	}
	/* Only a token has it. */
	return err || hold.pid ? err : visit(&hold, context);
}

int host_list_holds(struct link *link, neat_hold_visitor *visit, void *context)
{
	struct host_link *host = host_of(link);
	int err = lock_and_reap(host);
	uint32_t count = 0;

	if (err)
		return err;
	for (int page = 0; !err && (page = table_next(host, page, &count)) >= 0; page += count)
		err = visit_holders(host, page, visit, context);
	table_unlock(host);
	return err;
}

int host_fork_prepare(struct link *link, const uint64_t *ids, size_t count)
{
	struct host_link *host = host_of(link);
	struct slot_lock slot_lock = { .slot = -1 };
	int err;

	slot_lock.fd = reopen(host->slot_lock.fd);
	if (slot_lock.fd < 0)
		return -errno;
	err = table_lock_patiently(host);
	if (!err) {
		err = link->peeks ? 0 : table_claim_slot(host, &slot_lock);
		for (size_t i = 0; !err && i < count; i++) {
			int page = table_find(host, ids[i]);

			if (page >= 0)
				table_set_holder(host, page, slot_lock.slot, true);
		}
		table_unlock(host);
	}
	if (err)
		close(slot_lock.fd);
	else
		host->child_lock = slot_lock;
	return err;
}

void host_fork_finish(struct link *link, bool child)
{
	struct host_link *host = host_of(link);
	int theirs = child ? host->slot_lock.fd : host->child_lock.fd;

	if (theirs >= 0)
		close(theirs);
	if (child) {
		host->slot_lock = host->child_lock;
		host->owner = host->weak = false;
		if (host->slot_lock.slot >= 0)
			table_label_slot(host);
	}
	host->child_lock = (struct slot_lock){ .fd = -1, .slot = -1 };
}

static int check_usable(struct host_link *host)
{
	const char *name = host->link.info.name;
	struct stat status;
	/* In this order, since a name that lapses is marked before it is unlinked. */
	bool unlinked = !fstat(host->slot_lock.fd, &status) && !status.st_nlink;
	enum host_state state = host->header->state;

	if (host->read_only)
		return fail(EACCES, "this handle came with a read-only buffer. Open segment '%s'",
			    name);
	if (state == HOST_DESTROYED)
		return fail(ESTALE, "segment '%s' was destroyed. Create it again", name);
	if (unlinked && state == HOST_NAMED)
		return fail(ESTALE,
			    "the file of segment '%s' was removed from %.200s, as logind does at "
			    "logout. Create it again; RemoveIPC=no in logind.conf prevents this",
			    name, host->folder ?: "its folder");
	return 0;
}

void host_describe(struct host_link *host, uint32_t page, struct hold *hold)
{
	uint64_t offset = (uint64_t)page * host->page_size;
	uint64_t nbytes = *(volatile uint64_t *)&host->entries[page].nbytes;

	*hold = (struct hold){
		.id = host->entries[page].id,
		.nbytes = MIN(nbytes ?: 1, host->link.info.size - (host->held ? 0 : offset)),
		.offset = offset,
		.status = host->held ? NULL : &host->entries[page].status,
		.read_only = host->read_only,
	};
}

int host_carve(struct link *link, uint64_t nbytes, struct hold *hold)
{
	struct host_link *host = host_of(link);
	uint32_t page, dirty_pages;
	int err = check_usable(host) ?: table_lock(host);

	if (err)
		return err;
	err = table_carve(host, nbytes, &page, &dirty_pages);
	table_unlock(host);
	if (err)
		return err;
	host_describe(host, page, hold);
	hold->nbytes = nbytes;
	if (host->data)
		memset(host->data + hold->offset, 0, dirty_pages * host->page_size);
	return 0;
}

int host_hold(struct link *link, uint64_t id, struct hold *hold)
{
	struct host_link *host = host_of(link);
	/* A hold by id must not be weak. A weak link is read-only, so check_usable() fails. */
	int page, err = host->weak ? check_usable(host) : lock_and_reap(host);

	if (err)
		return err;
	page = table_find(host, id);
	if (page >= 0) {
		table_set_holder(host, page, host->slot_lock.slot, true);
		host_describe(host, page, hold);
	}
	table_unlock(host);
	return page < 0 ? page : 0;
}

void host_drop(struct link *link, const struct hold *hold)
{
	struct host_link *host = host_of(link);

	if (table_lock_patiently(host))
		return;
	table_set_holder(host, page_of(link, hold), host->slot_lock.slot, false);
	table_unlock(host);
}

static int host_mmap(struct link *link, const struct hold *hold, void **address)
{
	*address = host_of(link)->data + hold->offset;
	return 0;
}

/* The whole segment is mapped once, and the CPU is the only party: the rest has no work. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static void host_munmap(struct link *link, const struct hold *hold, void *address)
{
}

static int host_cpu_begin(struct link *link, const struct hold *hold, const struct access *access,
			  bool wait, int64_t timeout_ns)
{
	return 0;
}

static int host_cpu_end(struct link *link, const struct hold *hold, const struct access *access)
{
	return 0;
}

static int host_cpu_untrack(struct link *link, const struct hold *hold)
{
	return 0;
}

int host_get_paddr(struct link *link, const struct hold *hold, const char *engine, uint64_t *paddr)
{
	return fail(ENODEV, "the host backend has no device engines, so its buffers have no paddr. "
			    "Load the kernel module (modprobe neat) and bind the engine");
}

static int host_job_begin(struct link *link, const struct hold *hold, struct job *job,
			  int64_t timeout_ns)
{
	return host_get_paddr(link, hold, job->engine, &job->paddr);
}

static int host_export(struct link *link, const struct hold *hold, enum neat_mode mode, bool weak,
		       int *fd)
{
	return fail(EOPNOTSUPP,
		    "segment '%s' is a tmpfs file, which can't become a DMA-BUF. Create it with a "
		    "backing such as dmabuf:system, or load the kernel module (modprobe neat)",
		    link->info.name);
}

const struct backend host_backend = {
	.name = "host",
	.create = host_create,
	.open = host_open,
	.list = host_list,
	.destroy = host_destroy,
	.disown = host_disown,
	.detach = host_detach,
	.get_usage = host_get_usage,
	.list_holds = host_list_holds,
	.fork_prepare = host_fork_prepare,
	.fork_finish = host_fork_finish,
	.carve = host_carve,
	.hold = host_hold,
	.drop = host_drop,
	.mmap = host_mmap,
	.munmap = host_munmap,
	.cpu_begin = host_cpu_begin,
	.cpu_end = host_cpu_end,
	.cpu_untrack = host_cpu_untrack,
	.job_begin = host_job_begin,
	.get_paddr = host_get_paddr,
	.export = host_export,
	.import = host_import,
	.lend = host_lend,
	.accepts = host_accepts,
	.redeem = host_redeem,
};
