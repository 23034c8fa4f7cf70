/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The host backend keeps a segment in one file: a header, an entry for each page,
 * the free runs, then the data. A budget, whose buffers are DMA-BUFs, has no data,
 * and each of its buffers takes one entry, whatever its size.
 *
 * All locks are OFD locks on bytes of that file, since the kernel drops them when
 * their owner dies, in any PID namespace. They are taken on a descriptor of their
 * own, which is never mapped: a mapping would keep them alive in a forked child.
 */
#ifndef NEAT_HOST_H
#define NEAT_HOST_H

#include <limits.h>
#include <string.h>
#include <sys/types.h>

#include "backend.h"
#include "error.h"
#include "runs.h"
#include "runtime_dir.h"

#define SUFFIX ".segment"
#define HOST_MAGIC UINT64_C(0x337465736e746165) /* changes with the layout */
#define HOST_SLOTS 256				/* links to one segment */

enum lock_byte {
	BYTE_TABLE,			     /* exclusive while the table is read or written */
	BYTE_OWNERS,			     /* shared by the links that keep the name alive */
	BYTE_SLOTS,			     /* one for each slot: exclusive while its link lives */
	BYTE_JOBS = BYTE_SLOTS + HOST_SLOTS, /* one for each entry: held by its use_fd jobs */
					     /* Then as many for each kind of token. */
};

enum token_kind {
	TOKEN_WEAK = 1,
	TOKEN_STRONG = 2,
};

enum host_state {
	HOST_NAMED,
	HOST_LAPSED, /* the last owner has gone; links that remain still work */
	HOST_DESTROYED,
};

struct slot {
	int32_t pid; /* 0: vacant */
	char command[16];
};

struct header {
	_Atomic uint64_t magic; /* written last */
	uint64_t next_serial;
	uint32_t page_size;
	_Atomic uint32_t state;
	_Atomic uint32_t dirty; /* left set by a process that died while it changed the table */
	uint32_t high_water;	/* pages from here on have never been handed out */
	uint32_t used_pages;
	uint32_t buffers;
	struct neat_segment_info info;
	struct slot slots[HOST_SLOTS];
	uint64_t weak[HOST_SLOTS / 64]; /* the slots whose holds do not make a buffer shared */
	uint32_t has_tokens;
	uint32_t padding;
	_Atomic uint64_t syncs;
	_Atomic uint64_t synced_bytes;
};

/* Describes the buffer that starts at its page. Counts, runs and status derive from these. */
struct entry {
	_Atomic uint64_t id; /* 0: none starts here. Modulo the segment's pages, it is this page. */
	uint64_t nbytes;
	int64_t born_ns;
	uint64_t inode; /* of its DMA-BUF, in a budget */
	uint64_t holders[HOST_SLOTS / 64];
	_Atomic uint32_t status;
	uint32_t tokens; /* the kinds that there may be */
};

/* A descriptor for locks, and the slot that it keeps alive. */
struct slot_lock {
	int fd;
	int slot;
};

struct host_link {
	struct link link;
	char name[NEAT_NAME_MAX + 1]; /* of the file; an import's segment has no name */
	struct slot_lock slot_lock;
	struct slot_lock child_lock; /* during fork() */
	bool owner;
	char *folder; /* NULL if a token made the link */
	struct header *header;
	size_t file_size;
	size_t page_size;
	struct entry *entries;
	struct runs runs;
	char *data;
	struct held *held; /* in a budget: one for each entry */
	bool first_importer;
	bool from_token; /* made by a token, which set these two: */
	bool weak, read_only;
};

/* This link's fd and state for one buffer of a budget. */
struct held {
	uint64_t inode; /* 0: @fd is not open */
	int fd;
	int jobs;	      /* readers, or -1 for a writer */
	_Atomic int own_refs; /* fds and mappings of the DMA-BUF that are no holders */
	_Atomic bool exported;
	_Atomic bool started;	/* the exporter is owed a DMA_BUF_SYNC_END */
	_Atomic int writers;	/* open mappings */
	_Atomic bool untracked; /* its address was given out, outside any mapping */
};

#define STAND_IN_BACKING "dmabuf"

static inline bool is_budget(const struct neat_segment_info *info)
{
	return strcmp(info->backing, "heap");
}

static inline struct host_link *host_of(struct link *link)
{
	return (struct host_link *)link;
}

/* Each role includes the ones before it. */
enum role {
	ROLE_PEEKER,
	ROLE_HOLDER, /* has a slot */
	ROLE_OWNER,  /* keeps the name alive */
	ROLE_MAKER,
};

/* info.c. A NULL @name is the one in the file. */
int info_read(const char *folder, const char *name, int fd, struct neat_segment_info *info);

/* folder.c: segment files by name. */
/* Attach, as no owner, to the segment whose file @fd is. */
int folder_attach_fd(int fd, struct link **link);
int folder_create(const struct neat_segment_info *info, struct link **link);
int folder_open(const char *name, enum role role, struct link **link);
int host_list(neat_name_visitor *visit, void *context);
int host_destroy(struct link *link, bool if_idle);
void host_disown(struct link *link);

/* table.c: the table of buffers and holders inside a segment's file. */
int byte_lock(int fd, int command, short type, off_t byte);
bool byte_is_locked(int fd, off_t byte);
/* A dup() would share the locks, and the file may have no name by now. */
int reopen(int fd);
uint64_t table_file_size(const struct neat_segment_info *info);
int table_map(struct host_link *host, int fd);
void table_format(struct host_link *host);
int table_lock(struct host_link *host);
/* Without a time limit: for work that can't report a failure. */
int table_lock_patiently(struct host_link *host);
void table_unlock(struct host_link *host);

/* The rest need table_lock(). */
int table_claim_slot(struct host_link *host, struct slot_lock *slot_lock);
void table_label_slot(struct host_link *host);
void table_reap(struct host_link *host);
int table_carve(struct host_link *host, uint64_t nbytes, uint32_t *page, uint32_t *dirty_pages);
int table_find(struct host_link *host, uint64_t id);
void table_set_holder(struct host_link *host, uint32_t page, int slot, bool holds);
void table_set_weak(struct host_link *host, int slot, bool weak);
/* Publish whether the buffer is shared, or free it if nobody holds it. */
void table_settle(struct host_link *host, uint32_t page);
void tokens_reap(struct host_link *host);
/* The first page of the next buffer at or after @page, or -1; @count is its pages. */
int table_next(struct host_link *host, uint32_t page, uint32_t *count);

/* backend.c: operations that budgets share with tmpfs segments. */
void host_detach(struct link *link);
int host_get_usage(struct link *link, struct neat_segment_usage *usage);
int host_list_holds(struct link *link, neat_hold_visitor *visit, void *context);
int host_fork_prepare(struct link *link, const uint64_t *ids, size_t count);
void host_fork_finish(struct link *link, bool child);
int host_carve(struct link *link, uint64_t nbytes, struct hold *hold);
int host_hold(struct link *link, uint64_t id, struct hold *hold);
void host_drop(struct link *link, const struct hold *hold);
void host_describe(struct host_link *host, uint32_t page, struct hold *hold);
int host_get_paddr(struct link *link, const struct hold *hold, const char *engine, uint64_t *paddr);

static inline uint32_t page_of(const struct link *link, const struct hold *hold)
{
	return hold->offset / ((const struct host_link *)link)->page_size;
}

static inline struct held *held_of(struct link *link, const struct hold *hold)
{
	return &host_of(link)->held[page_of(link, hold)];
}

/* budget.c: buffers that are DMA-BUFs. */
extern const struct backend host_budget_backend;
uint64_t dmabuf_inode(int fd);
void held_set_fd(struct held *held, int fd);

/* tokens.c */
int host_lend(struct link *link, const struct hold *hold, struct token *token);
bool host_accepts(struct link *link, const struct token *token);
int host_redeem(const struct token *token, struct link **link, struct hold *hold);

/* import.c */
int host_import(int fd, struct link **link, struct hold *hold);

/* dmabuf_sync.c: access to those DMA-BUFs by the CPU and by external engines. */
int dmabuf_cpu_begin(struct link *link, const struct hold *hold, const struct access *access,
		     bool wait, int64_t timeout_ns);
int dmabuf_cpu_end(struct link *link, const struct hold *hold, const struct access *access);
int dmabuf_cpu_untrack(struct link *link, const struct hold *hold);
int dmabuf_job_begin(struct link *link, const struct hold *hold, struct job *job,
		     int64_t timeout_ns);
int dmabuf_job_end(struct link *link, const struct hold *hold, const struct job *job);
void dmabuf_forget_jobs(struct host_link *host);

#endif
