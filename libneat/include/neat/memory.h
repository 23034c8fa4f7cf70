/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Segments, buffers, mappings and pools.
 *
 * A call that can fail returns 0 or a negative errno, and leaves a sentence for
 * people in neat_last_error(). Every call is thread-safe. Handles may be closed
 * in any order: each object keeps alive what it depends on. Closing NULL does
 * nothing. A timeout is in nanoseconds; a negative one waits without limit.
 */
#ifndef NEAT_MEMORY_H
#define NEAT_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct neat_segment;
struct neat_buffer;
struct neat_mapping;
struct neat_use;
struct neat_pool;

enum {
	NEAT_NAME_MAX = 63,    /* bytes in the name of a segment, engine or backing */
	NEAT_ENGINES_MAX = 8,  /* engine tags on one segment */
	NEAT_POOL_MAX = 65536, /* buffers in one pool */
};

/* What the CPU may do with the buffers of a segment. */
enum neat_cpu {
	NEAT_CPU_DIRECT,   /* touch them at any time */
	NEAT_CPU_EXPLICIT, /* touch them only inside a mapping */
	NEAT_CPU_NONE,	   /* never touch them */
};

enum neat_mode {
	NEAT_READ = 1,
	NEAT_WRITE = 2,
	NEAT_READ_WRITE = 3,
};

/* The library's version, such as "0.1.0". */
const char *neat_version(void);

/* Why this thread's last failed call failed. Valid until its next failure. */
const char *neat_last_error(void);

/*
 * Store "kernel" if /dev/neat exists, else "host". NEAT_BACKEND forces one. The
 * first choice that succeeds holds for the life of the process.
 */
int neat_backend_name(const char **name);

/* Read a size such as "16M", "1.5 GiB", "16mb" or "0x1000". Units are powers of 1024. */
int neat_size_parse(const char *text, uint64_t *bytes);

/* Write a size such as "3.0 MiB" into @text, and return @text. 16 bytes are enough. */
const char *neat_size_format(uint64_t bytes, char *text, size_t capacity);

/* Segments */

enum neat_segment_flags {
	NEAT_SEGMENT_PERSISTENT = 1, /* stays until it is destroyed */
	NEAT_SEGMENT_UNCACHED = 2,   /* CPU mappings bypass the cache: for descriptor rings */
	NEAT_SEGMENT_PINNABLE = 4,   /* mappings work with O_DIRECT and V4L2 USERPTR */
};

struct neat_segment_config {
	uint32_t size; /* sizeof(struct neat_segment_config) */
	enum neat_cpu cpu;
	uint64_t nbytes;	    /* rounded up to whole pages; at most 256 GiB */
	const char *name;	    /* letters, digits, '_', and after the first '.' and '-' */
	const char *backing;	    /* such as "heap", "cma", "reserved"; NULL for "auto" */
	const char *const *engines; /* NULL-terminated; "NAME", or "NAME:ro" for read-only */
	const char *group;	    /* NULL: the group of /dev/neat */
	uint32_t permissions;	    /* as for chmod; 0: 0660 if persistent, else 0600 */
	uint32_t flags;		    /* enum neat_segment_flags */
};

struct neat_engine_tag {
	char name[NEAT_NAME_MAX + 1];
	bool read_only;
};

/* What never changes about a segment. Owned by the library; fields may be appended. */
struct neat_segment_info {
	char name[NEAT_NAME_MAX + 1]; /* empty for the stand-in that holds a foreign DMA-BUF */
	char backing[NEAT_NAME_MAX + 1];
	uint64_t size;
	uint32_t flags;
	uint32_t permissions;
	uint32_t uid;
	uint32_t gid;
	enum neat_cpu cpu;
	uint32_t engine_count;
	struct neat_engine_tag engines[NEAT_ENGINES_MAX];
};

/* Its size is fixed: new fields take the place of @reserved. */
struct neat_segment_usage {
	uint64_t used; /* bytes, in whole pages */
	uint64_t largest_free;
	uint64_t buffers;
	uint64_t syncs; /* cache flushes and invalidates so far, by all processes */
	uint64_t synced_bytes;
	uint64_t handles; /* open on it in all processes, but for those that peek */
	uint64_t reserved[2];
};

/* One process's hold on one buffer. Owned by the library; fields may be appended. */
struct neat_hold {
	uint64_t buffer_id;
	uint64_t offset; /* within the segment */
	uint64_t nbytes;
	uint64_t age_ns; /* since the buffer was carved */
	int32_t pid;	 /* 0 if only a DMA-BUF, a device or the quarantine holds it */
	char command[16];
};

/* A visitor returns 0 to go on; any other value ends the walk and is returned. */
typedef int neat_name_visitor(const char *name, void *context);
typedef int neat_hold_visitor(const struct neat_hold *hold, void *context);

/*
 * Make a segment. Unless it is persistent, its name goes when the last process
 * closes it or dies, and its memory when the last buffer is released too.
 * -EEXIST: the name is taken. -ENOSPC, -ENOMEM, -EDQUOT: no memory for it.
 */
int neat_segment_create(const struct neat_segment_config *config, struct neat_segment **segment);

/* Open the segment that any process made under @name. -ENOENT: there is none. */
int neat_segment_open(const char *name, struct neat_segment **segment);

/*
 * Open it only to describe or destroy it. The handle gives no buffers, keeps no
 * name alive and is no use of the segment, so watching disturbs no application.
 */
int neat_segment_peek(const char *name, struct neat_segment **segment);

/*
 * Remove the name and refuse further allocation. Live buffers stay valid, and
 * the handle must still be closed. -EBUSY: another process holds buffers, and
 * @force is false.
 */
int neat_segment_destroy(struct neat_segment *segment, bool force);

/* As that, but -EBUSY if it has a buffer or another handle. None can come meanwhile. */
int neat_segment_destroy_if_idle(struct neat_segment *segment);

void neat_segment_close(struct neat_segment *segment);
const struct neat_segment_info *neat_segment_get_info(const struct neat_segment *segment);
int neat_segment_get_usage(struct neat_segment *segment, struct neat_segment_usage *usage);

/* Visit the name of each segment. */
int neat_segment_list(neat_name_visitor *visit, void *context);

/* Visit each hold on the segment's buffers, by offset. */
int neat_segment_list_holds(struct neat_segment *segment, neat_hold_visitor *visit, void *context);

/* Buffers */

/* Carve a zeroed, page-aligned buffer. -ENOSPC: no free run is long enough. */
int neat_buffer_alloc(struct neat_segment *segment, uint64_t nbytes, struct neat_buffer **buffer);

/* Hold a buffer that another process of this user holds. -ENOENT: it is gone. */
int neat_buffer_open(struct neat_segment *segment, uint64_t buffer_id, struct neat_buffer **buffer);

/*
 * Hold the memory behind a DMA-BUF; @fd stays the caller's. @on_release, if not
 * NULL, is called once, from any thread, after the last holder in any process
 * has let go.
 */
int neat_buffer_import(int fd, void (*on_release)(void *context), void *context,
		       struct neat_buffer **buffer);

/* Take one more reference. Each needs its own neat_buffer_release(). */
struct neat_buffer *neat_buffer_ref(struct neat_buffer *buffer);
void neat_buffer_release(struct neat_buffer *buffer);

uint64_t neat_buffer_get_id(const struct neat_buffer *buffer);
uint64_t neat_buffer_get_nbytes(const struct neat_buffer *buffer);
bool neat_buffer_is_read_only(const struct neat_buffer *buffer);

/* The buffer's segment: valid while the buffer is, and not to be closed. */
struct neat_segment *neat_buffer_get_segment(const struct neat_buffer *buffer);

/*
 * The address by which @engine reaches the buffer; NULL means the segment's
 * first device engine. -ENODEV: no such device engine. -EACCES: not in the tags.
 */
int neat_buffer_get_paddr(struct neat_buffer *buffer, const char *engine, uint64_t *paddr);

/* This process's address of the buffer, or NULL while the CPU may not touch it. */
int neat_buffer_get_vaddr(struct neat_buffer *buffer, void **vaddr);

/* Make a new DMA-BUF fd, which holds the buffer until it is closed. */
int neat_buffer_export(struct neat_buffer *buffer, enum neat_mode mode, int *fd);

/* CPU access */

enum neat_map_flags {
	NEAT_MAP_NO_WAIT = 1, /* do not wait for engines: to read behind a cyclic DMA */
};

/*
 * Give the CPU @length bytes from @offset; a @length of 0 means the rest. Waits
 * for the engines that conflict, then does the cache maintenance. The CPU is one
 * party, so mappings never wait for each other.
 * -EACCES: the CPU level or a read-only buffer forbids it. -ETIMEDOUT, -EINTR.
 * -EDEADLK: this thread's own neat_use is in the way.
 */
int neat_buffer_map(struct neat_buffer *buffer, enum neat_mode mode, uint64_t offset,
		    uint64_t length, uint32_t flags, int64_t timeout_ns,
		    struct neat_mapping **mapping);

void *neat_mapping_get_data(const struct neat_mapping *mapping);
uint64_t neat_mapping_get_length(const struct neat_mapping *mapping);

/* Say what to call the mapping in errors. The text is copied. */
void neat_mapping_set_label(struct neat_mapping *mapping, const char *label);

/*
 * Do the maintenance of closing, but keep the address valid and the buffer held:
 * for a binding whose views can outlive their scope. Closing must still follow.
 */
int neat_mapping_finish(struct neat_mapping *mapping);

/* Flush what was written and let go. The handle is gone even if this fails. */
int neat_mapping_close(struct neat_mapping *mapping);

/* Engine access */

/*
 * Hand a range to a device engine until neat_use_end(). Errors are those of
 * neat_buffer_map() and neat_buffer_get_paddr(), and -EBUSY: the engine is not
 * coherent (or NEAT_STRICT=1), and its writes would make a live mapping stale.
 */
int neat_buffer_use(struct neat_buffer *buffer, const char *engine, enum neat_mode mode,
		    uint64_t offset, uint64_t length, int64_t timeout_ns, struct neat_use **use);

int neat_buffer_begin(struct neat_buffer *buffer, const char *engine, enum neat_mode mode,
		      uint64_t offset, uint64_t length, int64_t timeout_ns, struct neat_use **use);

/* Hand the whole buffer to an external engine, which takes a DMA-BUF fd. */
int neat_buffer_use_fd(struct neat_buffer *buffer, enum neat_mode mode, int64_t timeout_ns,
		       struct neat_use **use);

/**
 * neat_buffer_use_fd_to_read() - Hand the whole buffer to an external engine that only reads.
 * @buffer: The buffer.
 * @trusted: If false, the fd is read-only; without the kernel module it has the DMA-BUF's
 *	own mode. If true, the fd is writable, and the caller vouches that the driver will not
 *	write. Drivers that read through a kernel mapping need that, as do those that map both
 *	directions for a device without an IOMMU.
 * @timeout_ns: How long to wait for conflicting jobs; negative waits without limit.
 * @use: Receives the handle, for neat_use_get_fd() and neat_use_end().
 *
 * Return: 0, or an error of neat_buffer_use_fd(). -EACCES: @trusted is set, and this
 * process has the buffer read-only.
 */
int neat_buffer_use_fd_to_read(struct neat_buffer *buffer, bool trusted, int64_t timeout_ns,
			       struct neat_use **use);

/* The engine's address of the first byte of the range. */
uint64_t neat_use_get_paddr(const struct neat_use *use);

/* The fd of neat_buffer_use_fd(): the buffer's own, the same each time. Do not close it. */
int neat_use_get_fd(const struct neat_use *use);

/* Say that the engine is done. The handle is gone even if this fails. */
int neat_use_end(struct neat_use *use);

/* Say that the device may still be running: quarantine the buffer. The handle stays. */
int neat_use_abort(struct neat_use *use);

/* Abort the job and free its handle. Only a reset of the engine can then end the quarantine. */
void neat_use_abandon(struct neat_use *use);

/* Pools */

/* Carve @count buffers, which are then reused without zeroing. All or nothing. */
int neat_pool_create(struct neat_segment *segment, uint32_t count, uint64_t nbytes,
		     struct neat_pool **pool);

/*
 * Take a buffer that nobody holds. It returns when its last holder, in any
 * process, lets go. -ETIMEDOUT: the error names the holders. No signal ends the wait.
 */
int neat_pool_acquire(struct neat_pool *pool, int64_t timeout_ns, struct neat_buffer **buffer);

/* How many buffers could be acquired now. */
uint32_t neat_pool_get_available(struct neat_pool *pool);

/* Free the idle buffers; the others go as they are released. */
void neat_pool_close(struct neat_pool *pool);

#ifdef __cplusplus
}
#endif

#endif
