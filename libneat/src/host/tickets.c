// SPDX-License-Identifier: Apache-2.0
/*
 * A ticket is a new descriptor of the segment's file, with a lock on a byte that
 * stands for one buffer. So it holds the buffer wherever the descriptor is, even
 * inside a socket, and it reaches a segment that has lost its name.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

static off_t ticket_byte(const struct host_link *host, uint32_t page, uint32_t kind)
{
	return BYTE_JOBS + (off_t)host->runs.pages * kind + page;
}

static uint32_t kind_of(const struct ticket *ticket)
{
	return ticket->weak ? TICKET_WEAK : TICKET_STRONG;
}

static void review(struct host_link *host, uint32_t page)
{
	uint32_t kinds = 0;

	for (uint32_t kind = TICKET_WEAK; kind <= TICKET_STRONG; kind++)
		if (host->entries[page].tickets & kind &&
		    byte_is_locked(host->seat.fd, ticket_byte(host, page, kind)))
			kinds |= kind;
	host->entries[page].tickets = kinds;
	table_settle(host, page);
}

void tickets_reap(struct host_link *host)
{
	uint32_t count = 0, left = 0;

	if (!host->header->has_tickets)
		return;
	for (int page = 0; (page = table_next(host, page, &count)) >= 0; page += count) {
		if (host->entries[page].tickets)
			review(host, page);
		left |= host->entries[page].tickets;
	}
	host->header->has_tickets = left;
}

int host_lend(struct link *link, const struct extent *extent, struct ticket *ticket)
{
	struct host_link *host = host_of(link);
	uint32_t page = page_of(link, extent), kind = kind_of(ticket);
	int err;

	ticket->fd = reopen(host->seat.fd);
	if (ticket->fd >= 0 && host->held)
		ticket->memory_fd = fcntl(host->held[page].fd, F_DUPFD_CLOEXEC, 0);
	if (ticket->fd < 0 || (host->held && ticket->memory_fd < 0) ||
	    byte_lock(ticket->fd, F_OFD_SETLK, F_RDLCK, ticket_byte(host, page, kind)))
		return fail(errno, "can't make an fd for buffer %" PRIu64 ": %m", extent->id);
	err = table_lock(host);
	if (err)
		return err;
	host->header->has_tickets = true;
	host->entries[page].tickets |= kind;
	table_settle(host, page);
	table_unlock(host);
	return 0;
}

bool host_accepts(struct link *link, const struct ticket *ticket)
{
	struct host_link *host = host_of(link);
	struct stat ours, theirs;

	return host->ticketed && host->weak == ticket->weak &&
	       host->read_only == ticket->read_only && !fstat(host->seat.fd, &ours) &&
	       !fstat(ticket->fd, &theirs) && ours.st_ino == theirs.st_ino &&
	       ours.st_dev == theirs.st_dev;
}

static int keep_memory(struct link *link, const struct ticket *ticket, const struct extent *extent)
{
	struct held *held = held_of(link, extent);
	int fd;

	if (held->inode == dmabuf_inode(ticket->memory_fd) && held->inode)
		return 0;
	if (!dmabuf_inode(ticket->memory_fd) ||
	    (uint64_t)lseek(ticket->memory_fd, 0, SEEK_END) < extent->nbytes)
		return fail(EPROTO, "buffer %" PRIu64 " came without its DMA-BUF", ticket->id);
	fd = fcntl(ticket->memory_fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return fail(errno, "can't keep the fd of buffer %" PRIu64 ": %m", ticket->id);
	held_set_fd(held, fd);
	return 0;
}

static int hold(struct host_link *host, const struct ticket *ticket, struct extent *extent)
{
	int page, err = table_lock(host);

	if (err)
		return err;
	page = table_find(host, ticket->id);
	if (page < 0)
		err = fail(EPROTO, "buffer %" PRIu64 " is not in its segment", ticket->id);
	else
		host_describe(host, page, extent);
	if (!err && host->held)
		err = keep_memory(&host->link, ticket, extent);
	if (!err) {
		table_set_weak(host, host->seat.slot, host->weak);
		table_set_holder(host, page, host->seat.slot, true);
		/* Now, since the sender may not have closed its copy yet. */
		byte_lock(ticket->fd, F_OFD_SETLK, F_UNLCK,
			  ticket_byte(host, page, kind_of(ticket)));
		review(host, page);
	}
	table_unlock(host);
	return err;
}

int host_redeem(const struct ticket *ticket, struct link **link, struct extent *extent)
{
	struct host_link *host;
	int err;

	if (*link)
		return hold(host_of(*link), ticket, extent);
	err = folder_attach_fd(ticket->fd, link);
	if (err)
		return err;
	host = host_of(*link);
	host->ticketed = true;
	host->weak = ticket->weak;
	host->read_only = ticket->read_only;
	if (host->read_only && host->data && mprotect(host->data, (*link)->info.size, PROT_READ))
		err = fail(errno, "can't map segment '%s' read-only: %m", host->name);
	err = err ?: hold(host, ticket, extent);
	if (err)
		host_detach(*link);
	return err;
}
