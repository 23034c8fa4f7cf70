/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What a backend does: create, carve, map, sync and export. Reference counts,
 * argument checks, CPU levels, pools and fork are written once, above it.
 */
#ifndef NEAT_BACKEND_H
#define NEAT_BACKEND_H

#include <neat/memory.h>
#include <stdatomic.h>

/*
 * One attachment to one segment; a backend embeds it in its own state. The link
 * is the holder of buffers, so all that it holds comes back if the process dies.
 */
struct link {
	struct neat_segment_info info;
	const struct backend *variant; /* if not NULL, replaces the backend that made the link */
	bool peeks;		       /* it is no owner, is not counted, and holds nothing */
};

/* Bits of a buffer's status word. While none is set, mapping a buffer needs no backend call. */
enum {
	STATUS_SHARED = 1, /* more than one holder: links, strong exports, the quarantine */
	STATUS_BUSY = 2,   /* an engine has it, or may have */
	STATUS_SYNC = 4,   /* CPU access needs cache maintenance */
};

/* A link's hold on one buffer. A link holds a buffer at most once. */
struct hold {
	uint64_t id;
	uint64_t nbytes;
	uint64_t offset;		/* within the segment */
	const _Atomic uint32_t *status; /* valid while the link is; NULL: ask get_status() */
	bool read_only;
};

/* A range of a buffer, already checked, and what is done to it. */
struct access {
	uint64_t offset;
	uint64_t length;
	enum neat_mode mode;
	bool stays_open;   /* for cpu_end(): a view lives on, and another cpu_end() will follow */
	bool read_only_fd; /* for an external engine: even though the buffer is writable */
};

/* One engine's access to a range. */
struct job {
	struct access access;
	const char *engine; /* NULL: an external engine */
	bool cpu_dirty;	    /* a writable mapping is live: flush the range first */
	bool cpu_live;	    /* a mapping would go stale: refuse with -EBUSY unless coherent */
	uint64_t paddr;	    /* out: of access.offset */
	uint64_t cookie;    /* out: the backend's name for the job */
};

/* A hold that is no link's, and can cross a socket. Its fds are the caller's to close. */
struct token {
	uint64_t id;
	int fd;
	int memory_fd; /* a second one, or -1 */
	bool weak;     /* it, and the hold that it becomes, do not set STATUS_SHARED */
	bool read_only;
};

/*
 * Each call returns 0, or a negative errno through fail(). Calls on one link are
 * serialised by the caller, but for get_status() and the cpu_* and job_* calls.
 */
struct backend {
	const char *name;

	/* @info holds checked values; backing may be "auto", and gid -1 for the default. */
	int (*create)(const struct neat_segment_info *info, struct link **link);
	int (*open)(const char *name, bool peek, struct link **link);
	int (*list)(neat_name_visitor *visit, void *context);
	/*
	 * Remove the name, and refuse further carving with -ESTALE. Returns -ETXTBSY, with no
	 * message, if @if_idle is set and the segment is in use.
	 */
	int (*destroy)(struct link *link, bool if_idle);
	/* Stop keeping the name of a transient segment alive. The link stays usable. */
	void (*disown)(struct link *link);
	void (*detach)(struct link *link);

	/* These two first drop the holds of dead processes. */
	int (*get_usage)(struct link *link, struct neat_segment_usage *usage);
	int (*list_holds)(struct link *link, neat_hold_visitor *visit, void *context);

	/*
	 * Before fork(): open a second, disowned attachment that holds @ids. After
	 * it, also if that failed: the parent closes the new one, and the child the
	 * old one. Addresses and status words stay valid in both.
	 */
	int (*fork_prepare)(struct link *link, const uint64_t *ids, size_t count);
	void (*fork_finish)(struct link *link, bool child);

	/* Make a zeroed buffer. Returns -ENOSPC, with no message, if no free run is long enough. */
	int (*carve)(struct link *link, uint64_t nbytes, struct hold *hold);
	int (*hold)(struct link *link, uint64_t id, struct hold *hold);
	void (*drop)(struct link *link, const struct hold *hold);
	/* Optional: stop the hold from counting. Returns whether the buffer still has a holder. */
	bool (*weaken)(struct link *link, const struct hold *hold);
	uint32_t (*get_status)(struct link *link, const struct hold *hold);

	/* The whole buffer; the caller keeps the address until it drops the buffer. */
	int (*mmap)(struct link *link, const struct hold *hold, void **address);
	void (*munmap)(struct link *link, const struct hold *hold, void *address);

	/* cpu_begin() needs STATUS_BUSY or STATUS_SYNC to be called, and cpu_end() STATUS_SYNC. */
	int (*cpu_begin)(struct link *link, const struct hold *hold, const struct access *access,
			 bool wait, int64_t timeout_ns);
	int (*cpu_end)(struct link *link, const struct hold *hold, const struct access *access);
	/* Under SYNC: from now on the CPU touches the buffer without those two. */
	int (*cpu_untrack)(struct link *link, const struct hold *hold);
	int (*job_begin)(struct link *link, const struct hold *hold, struct job *job,
			 int64_t timeout_ns);
	int (*job_end)(struct link *link, const struct hold *hold, const struct job *job);
	/* Only for device engines: quarantine a job, and end one that may be quarantined. */
	int (*job_abort)(struct link *link, const struct job *job);
	int (*job_end_aborted)(struct link *link, const struct job *job);

	/* A NULL @engine is the segment's first device engine. */
	int (*get_paddr)(struct link *link, const struct hold *hold, const char *engine,
			 uint64_t *paddr);
	/* A @weak fd keeps the memory safe but does not set STATUS_SHARED, so pools recycle. */
	int (*export)(struct link *link, const struct hold *hold, enum neat_mode mode, bool weak,
		      int *fd);
	/* Whether anything outside this link refers to the DMA-BUF behind its weak export @fd. */
	bool (*export_is_held)(struct link *link, const struct hold *hold, int fd);
	/* Make a disowned link that holds the buffer: neat's own keeps its id and segment. */
	int (*import)(int fd, struct link **link, struct hold *hold);

	/* Make the token's fds. */
	int (*lend)(struct link *link, const struct hold *hold, struct token *token);
	/* Optional: can this link, which an earlier token made, redeem this one too? */
	bool (*accepts)(struct link *link, const struct token *token);
	/* Hold its buffer in *@link, or in a new, disowned link if that is NULL. */
	int (*redeem)(const struct token *token, struct link **link, struct hold *hold);
};

extern const struct backend host_backend;
extern const struct backend kernel_backend;

#endif
