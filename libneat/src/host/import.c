// SPDX-License-Identifier: Apache-2.0
/*
 * Finds the segment of a DMA-BUF. A foreign one gets a hidden segment, the stand-in,
 * named after its inode, so that all its importers share one table.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "host.h"
#include "names.h"

struct search {
	uint64_t inode;
	uint64_t nbytes;
	struct link *link;
	struct hold *hold;
};

/* Hold the entry of the DMA-BUF; a stand-in gets one. Detaches the link unless that works. */
static int hold_by_inode(struct link *link, struct search *search)
{
	struct host_link *host = host_of(link);
	int page = -1, err = host->held ? table_lock(host) : -ENOENT;
	uint32_t count = 0, first = 0;

	if (!err) {
		table_reap(host);
		while ((page = table_next(host, page + 1, &count)) >= 0 &&
		       host->entries[page].inode != search->inode)
			;
		if (page < 0 && *host->name == '.' &&
		    !table_carve(host, search->nbytes, &first, &count)) {
			page = first;
			host->entries[page].inode = search->inode;
			host->first_importer = true;
		}
		if (page >= 0) {
			table_set_holder(host, page, host->slot_lock.slot, true);
			host_describe(host, page, search->hold);
		}
		table_unlock(host);
	}
	if (page >= 0) {
		search->link = link;
		return 0;
	}
	host_disown(link);
	host_detach(link);
	return err ?: -ENOENT;
}

/* One of a budget's own buffers keeps its id and its segment. */
static int search_budget(const char *name, void *search)
{
	struct link *link;

	return !folder_open(name, ROLE_HOLDER, &link) && !hold_by_inode(link, search);
}

static int search_stand_in(struct search *search)
{
	uint64_t page = getpagesize();
	struct neat_segment_info info = {
		.backing = STAND_IN_BACKING,
		.size = (search->nbytes + page - 1) / page * page,
		.permissions = 0600,
		.uid = geteuid(),
		.gid = getegid(),
	};
	struct link *link;
	int err;

	snprintf(info.name, sizeof(info.name), ".dmabuf-%" PRIu64, search->inode);
	do
		err = folder_open(info.name, ROLE_OWNER, &link);
	while (err == -ENOENT && (err = folder_create(&info, &link)) == -EEXIST);
	err = err ?: hold_by_inode(link, search);
	if (!err)
		link->info.name[0] = '\0';
	return err;
}

int host_import(int fd, struct link **link, struct hold *hold)
{
	struct search search = { .inode = dmabuf_inode(fd), .hold = hold };
	struct names names;
	int own, err;

	if (!search.inode)
		return fail(EBADF,
			    "fd %d is not a DMA-BUF. Give one that a driver or a heap exported",
			    fd);
	own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (own < 0)
		return fail(errno, "can't keep fd %d: %m", fd);
	search.nbytes = lseek(own, 0, SEEK_END);
	if (!names_collect(&host_backend, &names))
		names_visit(&names, search_budget, &search);
	err = search.link ? 0 : search_stand_in(&search);
	if (err) {
		close(own);
		return err;
	}
	*link = search.link;
	hold->nbytes = hold->nbytes < search.nbytes ? hold->nbytes : search.nbytes;
	hold->read_only = (fcntl(own, F_GETFL) & O_ACCMODE) == O_RDONLY;
	held_set_fd(held_of(*link, hold), own);
	return 0;
}
