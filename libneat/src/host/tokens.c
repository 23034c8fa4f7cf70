// SPDX-License-Identifier: Apache-2.0
/*
 * A token is a new descriptor of the segment's file, with a lock on a byte that
 * stands for one buffer. So it holds the buffer wherever the descriptor is, even
 * inside a socket, and it reaches a segment that has lost its name.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

static off_t token_byte(const struct host_link *host, uint32_t page, uint32_t kind)
{
	return BYTE_JOBS + (off_t)host->runs.pages * kind + page;
}

static uint32_t kind_of(const struct token *token)
{
	return token->weak ? TOKEN_WEAK : TOKEN_STRONG;
}

static void review(struct host_link *host, uint32_t page)
{
	uint32_t kinds = 0;

	for (uint32_t kind = TOKEN_WEAK; kind <= TOKEN_STRONG; kind++)
		if (host->entries[page].tokens & kind &&
		    byte_is_locked(host->slot_lock.fd, token_byte(host, page, kind)))
			kinds |= kind;
	host->entries[page].tokens = kinds;
	table_settle(host, page);
}

void tokens_reap(struct host_link *host)
{
	uint32_t count = 0, left = 0;

	if (!host->header->has_tokens)
		return;
	for (int page = 0; (page = table_next(host, page, &count)) >= 0; page += count) {
		if (host->entries[page].tokens)
			review(host, page);
		left |= host->entries[page].tokens;
	}
	host->header->has_tokens = left;
}

int host_lend(struct link *link, const struct hold *hold, struct token *token)
{
	struct host_link *host = host_of(link);
	uint32_t page = page_of(link, hold), kind = kind_of(token);
	int err;

	token->fd = reopen(host->slot_lock.fd);
	if (token->fd >= 0 && host->held)
		token->memory_fd = fcntl(host->held[page].fd, F_DUPFD_CLOEXEC, 0);
	if (token->fd < 0 || (host->held && token->memory_fd < 0) ||
	    byte_lock(token->fd, F_OFD_SETLK, F_RDLCK, token_byte(host, page, kind)))
		return fail(errno, "can't make an fd for buffer %" PRIu64 ": %m", hold->id);
	err = table_lock(host);
	if (err)
		return err;
	host->header->has_tokens = true;
	host->entries[page].tokens |= kind;
	table_settle(host, page);
	table_unlock(host);
	return 0;
}

bool host_accepts(struct link *link, const struct token *token)
{
	struct host_link *host = host_of(link);
	struct stat ours, theirs;

	return host->from_token && host->weak == token->weak &&
	       host->read_only == token->read_only && !fstat(host->slot_lock.fd, &ours) &&
	       !fstat(token->fd, &theirs) && ours.st_ino == theirs.st_ino &&
	       ours.st_dev == theirs.st_dev;
}

static int keep_memory(struct link *link, const struct token *token, const struct hold *hold)
{
	struct held *held = held_of(link, hold);
	int fd;

	if (held->inode == dmabuf_inode(token->memory_fd) && held->inode)
		return 0;
	if (!dmabuf_inode(token->memory_fd) ||
	    (uint64_t)lseek(token->memory_fd, 0, SEEK_END) < hold->nbytes)
		return fail(EPROTO, "buffer %" PRIu64 " came without its DMA-BUF", token->id);
	fd = fcntl(token->memory_fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return fail(errno, "can't keep the fd of buffer %" PRIu64 ": %m", token->id);
	held_set_fd(held, fd);
	return 0;
}

static int hold_token(struct host_link *host, const struct token *token, struct hold *hold)
{
	int page, err = table_lock(host);

	if (err)
		return err;
	page = table_find(host, token->id);
	if (page < 0)
		err = fail(EPROTO, "buffer %" PRIu64 " is not in its segment", token->id);
	else
		host_describe(host, page, hold);
	if (!err && host->held)
		err = keep_memory(&host->link, token, hold);
	if (!err) {
		table_set_weak(host, host->slot_lock.slot, host->weak);
		table_set_holder(host, page, host->slot_lock.slot, true);
		/* Now, since the sender may not have closed its copy yet. */
		byte_lock(token->fd, F_OFD_SETLK, F_UNLCK, token_byte(host, page, kind_of(token)));
		review(host, page);
	}
	table_unlock(host);
	return err;
}

int host_redeem(const struct token *token, struct link **link, struct hold *hold)
{
	struct host_link *host;
	int err;

	if (*link)
		return hold_token(host_of(*link), token, hold);
	err = folder_attach_fd(token->fd, link);
	if (err)
		return err;
	host = host_of(*link);
	host->from_token = true;
	host->weak = token->weak;
	host->read_only = token->read_only;
	if (host->read_only && host->data && mprotect(host->data, (*link)->info.size, PROT_READ))
		err = fail(errno, "can't map segment '%s' read-only: %m", host->name);
	err = err ?: hold_token(host, token, hold);
	if (err)
		host_detach(*link);
	return err;
}
