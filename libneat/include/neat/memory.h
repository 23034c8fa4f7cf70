/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Segments, buffers, mappings and pools.
 *
 * A call that can fail returns 0 or a negative errno, and leaves a sentence for
 * people in neat_last_error(). Besides those that it lists, any such call may give:
 *
 * * -EINVAL: a name, size, mode or range is not valid.
 * * -EOPNOTSUPP: a flag is unknown, or the kernel module is older than the library.
 * * -ENOMEM, -EMFILE: the process is out of memory or of file descriptors.
 * * -ESTALE: the buffer came through fork(), and the parent has released it since.
 *
 * Every call is thread-safe. Handles may be closed in any order: each object keeps
 * alive what it depends on. A timeout is in nanoseconds; a negative one waits
 * without limit.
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

/**
 * neat_version() - get the library's version
 *
 * Return: A static string such as "0.1.0".
 */
const char *neat_version(void);

/**
 * neat_last_error() - get the reason why this thread's last failed call failed
 *
 * Return: A sentence for people. It is valid until the thread's next failure.
 */
const char *neat_last_error(void);

/**
 * neat_backend_name() - learn which backend this process uses
 * @name: receives a static string: "kernel" if /dev/neat exists, else "host"
 *
 * NEAT_BACKEND forces one. The first choice that succeeds holds for the life of the
 * process.
 *
 * Return: 0, or
 * * -EINVAL: NEAT_BACKEND names no backend.
 * * -ENODEV: /dev/neat is missing, but NEAT_BACKEND or /etc/neat/segments.toml asks for it.
 */
int neat_backend_name(const char **name);

/**
 * neat_size_parse() - read a size
 * @text: such as "16M", "1.5 GiB", "16mb" or "0x1000"; units are powers of 1024
 * @bytes: receives the size
 *
 * Return: 0, or -EINVAL if @text is no size or does not fit 64 bits.
 */
int neat_size_parse(const char *text, uint64_t *bytes);

/**
 * neat_size_format() - write a size for people, such as "3.0 MiB"
 * @bytes: the size
 * @text: receives the string
 * @capacity: of @text; 16 bytes are enough
 *
 * Return: @text.
 */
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

/**
 * neat_segment_create() - make a segment
 * @config: its settings
 * @segment: receives a handle, for neat_segment_close()
 *
 * Unless the segment is persistent, its name goes when the last process closes it or dies,
 * and its memory when the last buffer is released too.
 *
 * Return: 0, or
 * * -EEXIST: the name is taken.
 * * -ENOSPC, -ENOMEM, -EDQUOT: there is no memory or address space for it, or no quota.
 * * -EOPNOTSUPP: the backend lacks the backing, or an engine can't reach its memory.
 * * -EPERM: the caller is not in the group.
 */
int neat_segment_create(const struct neat_segment_config *config, struct neat_segment **segment);

/**
 * neat_segment_open() - open a segment that any process made
 * @name: the segment
 * @segment: receives a handle, for neat_segment_close()
 *
 * Return: 0, or
 * * -ENOENT: there is no such segment.
 * * -EACCES: its permissions keep the caller out.
 */
int neat_segment_open(const char *name, struct neat_segment **segment);

/**
 * neat_segment_peek() - open a segment only to describe or destroy it
 * @name: the segment
 * @segment: receives a handle, for neat_segment_close()
 *
 * The handle gives no buffers, keeps no name alive and does not count as a user of the
 * segment, so a monitor disturbs no application.
 *
 * Return: as neat_segment_open().
 */
int neat_segment_peek(const char *name, struct neat_segment **segment);

/**
 * neat_segment_destroy() - remove a segment's name, and refuse further allocation
 * @segment: a handle, which must still be closed
 * @force: go on even if other processes hold buffers
 *
 * Live buffers stay valid.
 *
 * Return: 0, or
 * * -EBUSY: another process holds buffers, and @force is false.
 * * -EPERM: the caller is neither the segment's creator nor root.
 */
int neat_segment_destroy(struct neat_segment *segment, bool force);

/**
 * neat_segment_destroy_if_idle() - destroy a segment unless it is in use
 * @segment: a handle, which must still be closed
 *
 * The check and the removal are one atomic step.
 *
 * Return: 0, or
 * * -EBUSY: the segment has a buffer, or another handle that does not peek.
 * * -EPERM: the caller is neither the segment's creator nor root.
 */
int neat_segment_destroy_if_idle(struct neat_segment *segment);

/**
 * neat_segment_close() - close a handle; buffers and pools from it stay valid
 * @segment: the handle, or NULL
 */
void neat_segment_close(struct neat_segment *segment);

/**
 * neat_segment_get_info() - get what never changes about a segment
 * @segment: the segment
 *
 * Return: A description that is valid while @segment is.
 */
const struct neat_segment_info *neat_segment_get_info(const struct neat_segment *segment);

/**
 * neat_segment_get_usage() - get how much of a segment all processes use
 * @segment: the segment
 * @usage: receives the figures
 *
 * Return: 0 or a negative errno.
 */
int neat_segment_get_usage(struct neat_segment *segment, struct neat_segment_usage *usage);

/**
 * neat_segment_list() - visit the name of each segment that the caller may open
 * @visit: called for each name, with no lock held
 * @context: passed to @visit
 *
 * Return: 0, a negative errno, or the first value other than 0 that @visit returned.
 */
int neat_segment_list(neat_name_visitor *visit, void *context);

/**
 * neat_segment_list_holds() - visit each hold on a segment's buffers, by offset
 * @segment: the segment
 * @visit: called for each hold, with no lock held
 * @context: passed to @visit
 *
 * Return: 0, a negative errno, or the first value other than 0 that @visit returned.
 */
int neat_segment_list_holds(struct neat_segment *segment, neat_hold_visitor *visit, void *context);

/* Buffers */

/**
 * neat_buffer_alloc() - carve a zeroed, page-aligned buffer
 * @segment: where from
 * @nbytes: its size, not 0
 * @buffer: receives a reference, for neat_buffer_release()
 *
 * Return: 0, or
 * * -ENOSPC: no free run of pages is long enough. The message names the holders.
 * * -EDQUOT: the user's quota is spent.
 * * -ESTALE: the segment was destroyed.
 * * -EACCES: the caller lacks write permission, or the handle only peeks.
 */
int neat_buffer_alloc(struct neat_segment *segment, uint64_t nbytes, struct neat_buffer **buffer);

/**
 * neat_buffer_open() - hold a buffer that another process of this user holds
 * @segment: the buffer's segment
 * @buffer_id: from neat_buffer_get_id()
 * @buffer: receives a reference, for neat_buffer_release()
 *
 * Return: 0, or
 * * -ENOENT: the buffer is gone.
 * * -EACCES: another user carved it, or the handle only peeks.
 */
int neat_buffer_open(struct neat_segment *segment, uint64_t buffer_id, struct neat_buffer **buffer);

/**
 * neat_buffer_import() - hold the memory behind a DMA-BUF
 * @fd: the DMA-BUF, which stays the caller's; a read-only one gives a read-only buffer
 * @on_release: NULL, or called once, from any thread, after the last holder in any process
 *	has released the buffer; not called if the import fails
 * @context: passed to @on_release
 * @buffer: receives a reference, for neat_buffer_release()
 *
 * Return: 0, or -EBADF if @fd is no DMA-BUF.
 */
int neat_buffer_import(int fd, void (*on_release)(void *context), void *context,
		       struct neat_buffer **buffer);

/**
 * neat_buffer_ref() - take one more reference, which needs its own neat_buffer_release()
 * @buffer: the buffer
 *
 * Return: @buffer.
 */
struct neat_buffer *neat_buffer_ref(struct neat_buffer *buffer);

/**
 * neat_buffer_release() - drop a reference
 * @buffer: the buffer, or NULL
 *
 * The memory is reused once no reference, mapping, job or export holds it, in any process.
 */
void neat_buffer_release(struct neat_buffer *buffer);

/**
 * neat_buffer_get_id() - get a buffer's id
 * @buffer: the buffer
 *
 * Return: An id that is the same in every process, and is never given to another buffer.
 */
uint64_t neat_buffer_get_id(const struct neat_buffer *buffer);

/**
 * neat_buffer_get_nbytes() - get a buffer's size
 * @buffer: the buffer
 *
 * Return: The bytes that were asked for, not rounded to pages.
 */
uint64_t neat_buffer_get_nbytes(const struct neat_buffer *buffer);

/**
 * neat_buffer_is_read_only() - learn whether this process may only read a buffer
 * @buffer: the buffer
 *
 * Return: true if it came through a read-only DMA-BUF, channel or segment handle.
 */
bool neat_buffer_is_read_only(const struct neat_buffer *buffer);

/**
 * neat_buffer_has_other_holders() - learn whether a buffer may be filled again
 * @buffer: a buffer that this process allocated or imported
 *
 * Return: true if anything but the caller's one reference holds it, in any live process.
 */
bool neat_buffer_has_other_holders(struct neat_buffer *buffer);

/**
 * neat_buffer_get_segment() - get the segment that a buffer is in
 * @buffer: the buffer
 *
 * Return: A handle that is valid while @buffer is. Do not close it.
 */
struct neat_segment *neat_buffer_get_segment(const struct neat_buffer *buffer);

/**
 * neat_buffer_get_paddr() - get the address by which a device engine reaches a buffer
 * @buffer: the buffer
 * @engine: the engine, or NULL for the segment's first that is bound
 * @paddr: receives the address, which is valid until the engine is unbound
 *
 * This does no cache maintenance: let the device work only during a job.
 *
 * Return: 0, or
 * * -ENODEV: no such device engine is bound.
 * * -EACCES: the engine is not in the segment's tags.
 * * -EOPNOTSUPP: the memory is scattered or out of reach, and the engine has no IOMMU.
 * * -ENOSPC, -EDQUOT: the engine's address space or the user's quota is spent.
 */
int neat_buffer_get_paddr(struct neat_buffer *buffer, const char *engine, uint64_t *paddr);

/**
 * neat_buffer_get_vaddr() - get this process's address of a buffer
 * @buffer: the buffer
 * @vaddr: receives the address, or NULL while the CPU may not touch the buffer
 *
 * On a NEAT_CPU_DIRECT segment, every later job assumes that the address is in use, and
 * syncs its range.
 *
 * Return: 0, or -ENOMEM if the process has no room for the mapping.
 */
int neat_buffer_get_vaddr(struct neat_buffer *buffer, void **vaddr);

/**
 * neat_buffer_export() - make a DMA-BUF fd, which holds the buffer until it is closed
 * @buffer: the buffer
 * @mode: NEAT_READ makes the fd read-only
 * @fd: receives the fd, which is close-on-exec and the caller's to close
 *
 * Return: 0, or
 * * -EACCES: @mode writes, and the buffer is read-only.
 * * -EOPNOTSUPP: the host backend can't export this backing, or not read-only.
 */
int neat_buffer_export(struct neat_buffer *buffer, enum neat_mode mode, int *fd);

/**
 * neat_buffer_set_user_data() - Keep something for as long as this process has the buffer.
 * @buffer: The buffer. The data is no hold on it, and stays while it is idle in a pool.
 * @key: Any address of the caller's, which tells its data from others'.
 * @data: For example, a driver's import of the buffer. Not NULL.
 * @destroy: Called once with @data, from any thread, before the buffer's mapping and the fd of
 *	neat_buffer_use_fd() go. A child of fork() calls it for its own copy. It runs under a
 *	lock, so it must not call libneat or fork, or wait for a thread that may.
 *
 * Return: 0, -EEXIST if the buffer has data for @key, -EINVAL or -ENOMEM.
 */
int neat_buffer_set_user_data(struct neat_buffer *buffer, const void *key, void *data,
			      void (*destroy)(void *data));

/**
 * neat_buffer_get_user_data() - Find what neat_buffer_set_user_data() kept.
 * @buffer: The buffer.
 * @key: The key.
 *
 * Return: the data, or NULL.
 */
void *neat_buffer_get_user_data(struct neat_buffer *buffer, const void *key);

/* CPU access */

enum neat_map_flags {
	NEAT_MAP_NO_WAIT = 1, /* do not wait for engines: to read behind a cyclic DMA */
};

/**
 * neat_buffer_map() - give the CPU a range of a buffer
 * @buffer: the buffer, which the mapping holds
 * @mode: what the CPU will do
 * @offset: the first byte
 * @length: bytes, or 0 for the rest of the buffer
 * @flags: enum neat_map_flags
 * @timeout_ns: how long to wait for the jobs and fences that conflict
 * @mapping: receives a handle, for neat_mapping_close()
 *
 * It waits, and then does the cache maintenance. Mappings never wait for each other.
 *
 * Return: 0, or
 * * -EACCES: the segment's CPU level or a read-only buffer forbids it.
 * * -ETIMEDOUT, -EINTR: the wait ran out, or a signal ended it.
 * * -EDEADLK: a job from this thread's neat_buffer_use() or neat_buffer_use_fd() conflicts.
 * * -EIO: a quarantined job may still write to the range.
 */
int neat_buffer_map(struct neat_buffer *buffer, enum neat_mode mode, uint64_t offset,
		    uint64_t length, uint32_t flags, int64_t timeout_ns,
		    struct neat_mapping **mapping);

/**
 * neat_mapping_get_data() - get the address of a mapping's first byte
 * @mapping: the mapping
 *
 * Return: An address that is valid until neat_mapping_close().
 */
void *neat_mapping_get_data(const struct neat_mapping *mapping);

/**
 * neat_mapping_get_length() - get a mapping's length
 * @mapping: the mapping
 *
 * Return: The length in bytes.
 */
uint64_t neat_mapping_get_length(const struct neat_mapping *mapping);

/**
 * neat_mapping_set_label() - say what to call a mapping in error messages
 * @mapping: the mapping
 * @label: such as a file and line; its last 95 bytes are copied
 */
void neat_mapping_set_label(struct neat_mapping *mapping, const char *label);

/**
 * neat_mapping_finish() - flush as closing would, but keep the address valid
 * @mapping: the mapping, which must still be closed
 *
 * This is for a language binding whose arrays can outlive their scope.
 *
 * Return: 0, or a negative errno if the flush failed.
 */
int neat_mapping_finish(struct neat_mapping *mapping);

/**
 * neat_mapping_close() - flush what was written, and free the handle
 * @mapping: the mapping, or NULL
 *
 * Return: 0, or a negative errno if the flush failed. The handle is freed either way.
 */
int neat_mapping_close(struct neat_mapping *mapping);

/* Jobs: an engine's access to a range. A struct neat_use is the handle of one. */

/**
 * neat_buffer_use() - begin a device engine's job, which this thread will end
 * @buffer: the buffer, which the job holds
 * @engine: the device engine
 * @mode: what the device will do
 * @offset: the first byte
 * @length: bytes, or 0 for the rest of the buffer
 * @timeout_ns: how long to wait for the jobs and fences that conflict
 * @use: receives the job's handle, for neat_use_end() or neat_use_abandon()
 *
 * It waits, and then does the cache maintenance. If the process dies before the job ends,
 * the job is aborted.
 *
 * Return: 0, or
 * * an error of neat_buffer_map() or neat_buffer_get_paddr().
 * * -EBUSY: the engine is not coherent (or NEAT_STRICT=1), and its writes would make an
 *   open mapping stale.
 * * -EXDEV: the device's driver has attached an IOMMU domain of its own.
 */
int neat_buffer_use(struct neat_buffer *buffer, const char *engine, enum neat_mode mode,
		    uint64_t offset, uint64_t length, int64_t timeout_ns, struct neat_use **use);

/**
 * neat_buffer_begin() - begin a device engine's job, which any thread may end
 * @buffer: the buffer, which the job holds
 * @engine: the device engine
 * @mode: what the device will do
 * @offset: the first byte
 * @length: bytes, or 0 for the rest of the buffer
 * @timeout_ns: how long to wait for the jobs and fences that conflict
 * @use: receives the job's handle, for neat_use_end() or neat_use_abandon()
 *
 * This is for rings and interrupt threads. It differs from neat_buffer_use() in one way: if
 * the calling thread then makes an access that conflicts, that waits for the job instead of
 * failing with -EDEADLK.
 *
 * Return: as neat_buffer_use().
 */
int neat_buffer_begin(struct neat_buffer *buffer, const char *engine, enum neat_mode mode,
		      uint64_t offset, uint64_t length, int64_t timeout_ns, struct neat_use **use);

/**
 * neat_buffer_use_fd() - begin an external engine's job on a whole buffer
 * @buffer: the buffer, which the job holds
 * @mode: what the engine will do
 * @timeout_ns: how long to wait for the jobs and fences that conflict
 * @use: receives the job's handle, for neat_use_get_fd() and neat_use_end()
 *
 * An external engine is a driver or runtime that takes a DMA-BUF fd.
 *
 * Return: 0, an error of neat_buffer_map() or neat_buffer_export(), or -EBUSY as for
 * neat_buffer_use().
 */
int neat_buffer_use_fd(struct neat_buffer *buffer, enum neat_mode mode, int64_t timeout_ns,
		       struct neat_use **use);

/**
 * neat_buffer_use_fd_to_read() - begin the job of an external engine that only reads
 * @buffer: the buffer, which the job holds
 * @trusted: if false, the fd is read-only; without the kernel module it has the DMA-BUF's
 *	own mode. If true, the fd is writable, and the caller vouches that the driver will not
 *	write. Drivers that read through a kernel mapping need that, as do those that map both
 *	directions for a device without an IOMMU.
 * @timeout_ns: how long to wait for the jobs and fences that conflict
 * @use: receives the job's handle, for neat_use_get_fd() and neat_use_end()
 *
 * Return: 0, or an error of neat_buffer_use_fd(). -EACCES: @trusted is set, and this
 * process has the buffer read-only.
 */
int neat_buffer_use_fd_to_read(struct neat_buffer *buffer, bool trusted, int64_t timeout_ns,
			       struct neat_use **use);

/**
 * neat_use_get_paddr() - get a device engine's address of the first byte of its job
 * @use: the job
 *
 * Return: The address, from which the range is contiguous; 0 for an external engine.
 */
uint64_t neat_use_get_paddr(const struct neat_use *use);

/**
 * neat_use_get_fd() - get the DMA-BUF fd for an external engine's job
 * @use: the job
 *
 * Return: The buffer's own fd, which is the same for each such job: do not close it. -1 for
 * a device engine's job, or after an abort.
 */
int neat_use_get_fd(const struct neat_use *use);

/**
 * neat_use_end() - say that the engine is done, and free the handle
 * @use: the job, or NULL
 *
 * After neat_use_abort(), this ends the quarantine, unless a reset already has.
 *
 * Return: 0, or -ENODEV if the engine was unbound during the job, whose work may then be
 * unfinished. The handle is freed either way.
 */
int neat_use_end(struct neat_use *use);

/**
 * neat_use_abort() - say that the device may still be running
 * @use: the job, or NULL; it still needs neat_use_end() or neat_use_abandon()
 *
 * The job is quarantined until neat_use_end() or neat_engine_reset(). Meanwhile its buffer
 * is not freed, unmapped or handed out by a pool, and if the job writes, accesses to its
 * range fail with -EIO. May be repeated.
 *
 * An external engine's job ends instead. If it writes, this process holds the buffer until
 * the engine's driver has dropped the DMA-BUF, so that no pool hands it out before.
 *
 * Return: 0, or -EOPNOTSUPP if the module is too old. The job then stays running.
 */
int neat_use_abort(struct neat_use *use);

/**
 * neat_use_abandon() - abort a job, and free the handle
 * @use: the job, or NULL
 *
 * Only neat_engine_reset() can then end the quarantine.
 */
void neat_use_abandon(struct neat_use *use);

/* Pools */

/**
 * neat_pool_create() - carve buffers that are then reused without zeroing
 * @segment: where from
 * @count: how many, 1 to NEAT_POOL_MAX
 * @nbytes: the size of each
 * @pool: receives a handle, for neat_pool_close()
 *
 * It carves all of them, or none.
 *
 * Return: 0, or an error of neat_buffer_alloc().
 */
int neat_pool_create(struct neat_segment *segment, uint32_t count, uint64_t nbytes,
		     struct neat_pool **pool);

/**
 * neat_pool_acquire() - take a buffer that nobody holds
 * @pool: the pool
 * @timeout_ns: how long to wait for one; no signal ends the wait
 * @buffer: receives a reference, for neat_buffer_release()
 *
 * The buffer returns to the pool when its last holder, in any process, releases it.
 *
 * Return: 0, or
 * * -ETIMEDOUT: none came back in time. The message names the holders.
 * * -EPERM: the pool was inherited through fork().
 */
int neat_pool_acquire(struct neat_pool *pool, int64_t timeout_ns, struct neat_buffer **buffer);

/**
 * neat_pool_get_available() - count a pool's free buffers
 * @pool: the pool
 *
 * Return: How many could be acquired now.
 */
uint32_t neat_pool_get_available(struct neat_pool *pool);

/**
 * neat_pool_close() - free the idle buffers; the others go as they are released
 * @pool: the pool, or NULL
 */
void neat_pool_close(struct neat_pool *pool);

#ifdef __cplusplus
}
#endif

#endif
