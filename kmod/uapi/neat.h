/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
#ifndef _UAPI_NEAT_H
#define _UAPI_NEAT_H

#include <linux/ioctl.h>
#include <linux/types.h>

/**
 * DOC: Links
 *
 * One read-write open of /dev/neat is a link. It attaches to one segment, once,
 * and is the holder of buffers: closing it, or dying, drops all that it holds.
 *
 * mmap() at a held buffer's offset maps that buffer, or part of it. mmap() at
 * NEAT_ABI_STATUS_OFFSET maps the segment's status words, read-only: one __u32
 * for each page, of which a buffer uses that of its first page. Both must be
 * MAP_SHARED. A mapping keeps its memory from being reused, but is no holder,
 * and keeps neither the link nor the segment's name alive.
 */

/**
 * DOC: Calling convention
 *
 * Every argument starts with its own size, and has one layout for 32-bit and
 * 64-bit callers. Structures only grow: a longer one is accepted if the part
 * that this kernel does not know is zero. Names end with a NUL. A timeout is in
 * nanoseconds; a negative one waits without limit. Any call may fail with:
 *
 * - ENOTTY: the call is unknown.
 * - EFAULT: the argument cannot be read or written. Nothing was done, unless it
 *   was unmapped during the call; then the link keeps what the call made.
 * - EINVAL: the size is too small, or a field has a wrong value.
 * - E2BIG: the size exceeds a page, or the unknown part is not zero.
 * - EOPNOTSUPP: a flag is unknown, or a reserved field is not zero.
 * - EOVERFLOW: a sum or a rounded size does not fit 64 bits.
 * - ENOTCONN: the call needs an attached link.
 * - EISCONN: the call attaches, and the link is attached already.
 * - ENOENT: the link holds no such buffer, or nothing has that name.
 * - EACCES: permissions, tags, the CPU level or a read-only hold forbid it.
 * - EPERM: the call needs a capability.
 * - ENOMEM: the kernel is out of memory.
 *
 * A call that waits may also fail with ETIMEDOUT, with EINTR, or with EIO if
 * what it waits for is quarantined.
 */

#define NEAT_ABI_NAME_SIZE	64
#define NEAT_ABI_TAGS_MAX	8
#define NEAT_ABI_SIZE_MAX	(1ULL << 38)
#define NEAT_ABI_STATUS_OFFSET	(1ULL << 40)

/**
 * enum neat_abi_status - bits of a buffer's status word
 * @NEAT_ABI_STATUS_SHARED: it has more than one holder: links, strong exports,
 *	drivers' jobs, the quarantine
 * @NEAT_ABI_STATUS_BUSY: an engine has it, or may have: call NEAT_IOC_CPU_BEGIN
 * @NEAT_ABI_STATUS_SYNC: call NEAT_IOC_CPU_BEGIN and NEAT_IOC_CPU_END
 * @NEAT_ABI_STATUS_EPOCH: a count that changes when an engine maps or unmaps the
 *	segment. Until it does, a named engine's address of any buffer is its offset
 *	plus the same base, but in budgets and stand-ins. Read it before calling
 *	NEAT_IOC_BUFFER_ADDRESS. Zero promises nothing.
 */
enum neat_abi_status {
	NEAT_ABI_STATUS_SHARED = 1 << 0,
	NEAT_ABI_STATUS_BUSY = 1 << 1,
	NEAT_ABI_STATUS_SYNC = 1 << 2,
	NEAT_ABI_STATUS_EPOCH = 0x7fffff00,
};

enum neat_abi_mode {
	NEAT_ABI_READ = 1,
	NEAT_ABI_WRITE = 2,
	NEAT_ABI_READ_WRITE = 3,
};

enum neat_abi_cpu {
	NEAT_ABI_CPU_DIRECT,
	NEAT_ABI_CPU_EXPLICIT,
	NEAT_ABI_CPU_NONE,
};

/**
 * enum neat_abi_segment_flags - how a segment lives and is mapped
 * @NEAT_ABI_SEGMENT_PERSISTENT: the name stays until NEAT_IOC_SEGMENT_DESTROY.
 *	Otherwise it stays while a link that created or opened it owns it.
 * @NEAT_ABI_SEGMENT_UNCACHED: CPU mappings are write-combined
 * @NEAT_ABI_SEGMENT_PINNABLE: the owner's mappings can be pinned, as O_DIRECT
 *	does. Only for a cached heap segment, from which only its owner carves.
 * @NEAT_ABI_SEGMENT_PEEK: only for OPEN. The link is no owner, is not counted in
 *	&neat_ioc_segment.links, and gets no buffers: for tools that watch.
 */
enum neat_abi_segment_flags {
	NEAT_ABI_SEGMENT_PERSISTENT = 1 << 0,
	NEAT_ABI_SEGMENT_UNCACHED = 1 << 1,
	NEAT_ABI_SEGMENT_PINNABLE = 1 << 2,
	NEAT_ABI_SEGMENT_PEEK = 1 << 3,
};

#define NEAT_ABI_TAG_READ_ONLY	(1 << 0)

/**
 * struct neat_abi_tag - an engine that may reach a segment
 * @name: the engine, which need not be bound yet
 * @flags: NEAT_ABI_TAG_READ_ONLY
 * @reserved: zero
 */
struct neat_abi_tag {
	char name[NEAT_ABI_NAME_SIZE];
	__u32 flags;
	__u32 reserved;
};

/**
 * struct neat_ioc_segment - NEAT_IOC_SEGMENT_CREATE, _OPEN and _QUERY
 * @size: sizeof(struct neat_ioc_segment)
 * @flags: enum neat_abi_segment_flags. OPEN takes only NEAT_ABI_SEGMENT_PEEK and
 *	QUERY none, so clear those of a reply before passing it in again.
 * @name: letters, digits, '_', and after the first also '.' and '-'. Empty for
 *	the stand-in that holds a foreign DMA-BUF.
 * @backing: a line of /sys/class/misc/neat/backings: "heap", "cma" or
 *	"reserved:REGION". "reserved" is the first region that has room and that the
 *	bound engines reach. "auto" is heap, or if a bound engine has no IOMMU, the
 *	first such of cma and the regions. A no-map region makes a segment uncached.
 *	"dmabuf:HEAP" and "ion:HEAP" make a budget, which has no memory of its
 *	own and can be neither uncached nor pinnable.
 * @nbytes: rounded up to whole pages; at most NEAT_ABI_SIZE_MAX
 * @cpu: enum neat_abi_cpu
 * @permissions: as for chmod. Read allows opening, and write carving.
 * @uid: out: the creator
 * @gid: a group of the caller, or -1 for that of /dev/neat
 * @tag_count: how many of @tags are set
 * @bad_tag: out, when CREATE fails: the tag that could not be mapped, or -1
 * @tags: the engines
 * @used: out: bytes carved, in whole pages
 * @largest_free: out: the longest free run
 * @buffers: out: how many are carved
 * @syncs: out: how often a cache, the CPU's or an engine's, has been flushed or
 *	invalidated over a range of its buffers
 * @synced_bytes: out: the sum of those ranges
 * @links: out: how many are attached to it, but for those that peek
 *
 * CREATE makes a segment, OPEN finds one by @name, and both attach the link as
 * an owner. QUERY describes the link's segment. All three fill every field.
 *
 * CREATE fails with EEXIST if the name is taken, ENODEV if the backing is
 * unknown, EFBIG if @nbytes is past the limit, EDQUOT if the user's quota is
 * spent, and EMLINK if the user has too many segments. For @bad_tag it gives:
 *
 * - EMEDIUMTYPE: the pages are scattered and the engine has no IOMMU.
 * - ERANGE: the pages lie beyond the engine's DMA mask, or would be bounced.
 * - EADDRNOTAVAIL: the engine's address space has no run that long.
 */
struct neat_ioc_segment {
	__u32 size;
	__u32 flags;
	char name[NEAT_ABI_NAME_SIZE];
	char backing[NEAT_ABI_NAME_SIZE];
	__aligned_u64 nbytes;
	__u32 cpu;
	__u32 permissions;
	__u32 uid;
	__u32 gid;
	__u32 tag_count;
	__s32 bad_tag;
	struct neat_abi_tag tags[NEAT_ABI_TAGS_MAX];
	__aligned_u64 used;
	__aligned_u64 largest_free;
	__aligned_u64 buffers;
	__aligned_u64 syncs;
	__aligned_u64 synced_bytes;
	__aligned_u64 links;
};

/**
 * enum neat_abi_destroy_flags - for NEAT_IOC_SEGMENT_DESTROY
 * @NEAT_ABI_DESTROY_IF_IDLE: fail with EBUSY if the segment has a buffer, or a
 *	link that is not this one and does not peek. None can come meanwhile.
 */
enum neat_abi_destroy_flags {
	NEAT_ABI_DESTROY_IF_IDLE = 1 << 0,
};

/**
 * struct neat_ioc_plain - NEAT_IOC_SEGMENT_DESTROY, NEAT_IOC_LINK_DISOWN, _ADOPT
 * @size: sizeof(struct neat_ioc_plain)
 * @flags: for DESTROY, enum neat_abi_destroy_flags; else zero
 *
 * DESTROY removes the name and ends carving; live buffers stay. It is for the
 * segment's creator or CAP_SYS_ADMIN, and may be repeated. DISOWN stops the link
 * from keeping the name alive. ADOPT makes listings show the calling process as
 * the link's holder.
 */
struct neat_ioc_plain {
	__u32 size;
	__u32 flags;
};

/**
 * struct neat_ioc_next - NEAT_IOC_SEGMENT_NEXT and NEAT_IOC_ENGINE_NEXT
 * @size: sizeof(struct neat_ioc_next)
 * @flags: zero
 * @cursor: zero at first, then as the last call left it
 * @name: out: the next segment that the caller may open, or the next engine that
 *	is bound. ENOENT ends the walk.
 */
struct neat_ioc_next {
	__u32 size;
	__u32 flags;
	__aligned_u64 cursor;
	char name[NEAT_ABI_NAME_SIZE];
};

#define NEAT_ABI_HOLD_QUARANTINED	(1 << 0)

/**
 * struct neat_abi_hold - one link's hold on one buffer
 * @id: the buffer
 * @offset: within the segment
 * @nbytes: as carved
 * @age_ns: since it was carved
 * @pid: the holder; 0 if no link holds it, or none in the caller's namespace
 * @flags: NEAT_ABI_HOLD_QUARANTINED
 * @command: the holder's name
 */
struct neat_abi_hold {
	__aligned_u64 id;
	__aligned_u64 offset;
	__aligned_u64 nbytes;
	__aligned_u64 age_ns;
	__s32 pid;
	__u32 flags;
	char command[16];
};

/**
 * struct neat_ioc_holds - NEAT_IOC_SEGMENT_HOLDS
 * @size: sizeof(struct neat_ioc_holds)
 * @flags: zero
 * @cursor: zero at first, then as the last call left it
 * @holds: pointer to an array of struct neat_abi_hold, filled by offset
 * @count: in: the array's length, not zero. Out: how many were stored; zero
 *	ends the walk.
 * @reserved: zero
 */
struct neat_ioc_holds {
	__u32 size;
	__u32 flags;
	__aligned_u64 cursor;
	__aligned_u64 holds;
	__u32 count;
	__u32 reserved;
};

/**
 * struct neat_ioc_fork - NEAT_IOC_LINK_FORK
 * @size: sizeof(struct neat_ioc_fork)
 * @flags: zero
 * @ids: pointer to an array of the __u64 ids of buffers that this link holds,
 *	each once
 * @count: the array's length
 * @fd: out: a new link with this one's rights, no owner, that holds @ids. None
 *	of its holds is weak.
 */
struct neat_ioc_fork {
	__u32 size;
	__u32 flags;
	__aligned_u64 ids;
	__u32 count;
	__s32 fd;
};

#define NEAT_ABI_IMPORT_WEAK	(1 << 0)
#define NEAT_ABI_DROP_WEAKEN	(1 << 1)

/**
 * struct neat_ioc_buffer - NEAT_IOC_BUFFER_CARVE, _HOLD, _IMPORT and _DROP
 * @size: sizeof(struct neat_ioc_buffer)
 * @flags: for IMPORT, NEAT_ABI_IMPORT_WEAK: the hold gives every right, but does
 *	not count towards NEAT_ABI_STATUS_SHARED, so a pool may reuse the buffer.
 *	For DROP, NEAT_ABI_DROP_WEAKEN: keep the hold, but make it weak. The call
 *	gives EBUSY while the buffer still has a holder, and may be repeated.
 * @id: in for HOLD and DROP. The same in every process, and never reused.
 * @nbytes: in for CARVE
 * @offset: out: within the segment, and for mmap()
 * @fd: in for IMPORT, and for CARVE from a budget: a DMA-BUF
 * @mode: out: NEAT_ABI_READ or NEAT_ABI_READ_WRITE, what the hold allows
 *
 * CARVE makes a zeroed, page-aligned buffer. ENOSPC: no free run is long
 * enough. ESTALE: the segment was destroyed. EDQUOT: the segment is another
 * user's, and the caller's quota is spent. From a budget, the buffer is @fd: a
 * writable foreign DMA-BUF of at least @nbytes that is not a buffer yet, charged
 * whole. Its @offset only names it, and it is mapped from its start.
 *
 * HOLD takes a buffer that something still holds, and that the caller's user
 * carved, unless the caller has CAP_SYS_ADMIN. EEXIST: this link holds it.
 *
 * IMPORT attaches the link, not as an owner. One of neat's own DMA-BUFs, or a
 * foreign one that is a buffer already, gives that buffer and its segment; any
 * other gets a new id and a stand-in segment. EBADF: @fd is no DMA-BUF.
 */
struct neat_ioc_buffer {
	__u32 size;
	__u32 flags;
	__aligned_u64 id;
	__aligned_u64 nbytes;
	__aligned_u64 offset;
	__s32 fd;
	__u32 mode;
};

#define NEAT_ABI_EXPORT_WEAK	(1 << 0)

/**
 * struct neat_ioc_export - NEAT_IOC_BUFFER_EXPORT
 * @size: sizeof(struct neat_ioc_export)
 * @flags: NEAT_ABI_EXPORT_WEAK: keep the memory safe, but be no holder
 * @id: the buffer
 * @mode: enum neat_abi_mode; NEAT_ABI_READ binds importing drivers too: it has no
 *	vmap, and a device without an IOMMU can map it only as DMA_TO_DEVICE
 * @fd: out: a new fd, close-on-exec. If the caller has an export of the buffer open
 *	with the same @flags and @mode, it is another fd of that DMA-BUF.
 */
struct neat_ioc_export {
	__u32 size;
	__u32 flags;
	__aligned_u64 id;
	__u32 mode;
	__s32 fd;
};

/**
 * struct neat_ioc_address - NEAT_IOC_BUFFER_ADDRESS
 * @size: sizeof(struct neat_ioc_address)
 * @flags: zero
 * @id: the buffer
 * @engine: empty for the first bound engine in the tags. Out: the one chosen.
 * @paddr: out: the engine's address of the buffer
 *
 * ENODEV: the engine is not bound. EACCES: it is not in the tags. EMEDIUMTYPE,
 * ERANGE, EADDRNOTAVAIL: it could not map the segment, as for CREATE. EMLINK:
 * NEAT_ABI_TAGS_MAX other engines have mapped this foreign DMA-BUF. EDQUOT: an
 * import is charged when it is first mapped, and the importer's quota is spent.
 */
struct neat_ioc_address {
	__u32 size;
	__u32 flags;
	__aligned_u64 id;
	char engine[NEAT_ABI_NAME_SIZE];
	__aligned_u64 paddr;
};

/**
 * struct neat_abi_access - a range of a buffer, and what is done to it
 * @id: the buffer
 * @offset: any byte of it
 * @length: not zero, and within the buffer
 * @mode: enum neat_abi_mode
 * @reserved: zero
 */
struct neat_abi_access {
	__aligned_u64 id;
	__aligned_u64 offset;
	__aligned_u64 length;
	__u32 mode;
	__u32 reserved;
};

/**
 * enum neat_abi_cpu_flags - for the two ends of a CPU access
 * @NEAT_ABI_CPU_NO_WAIT: for BEGIN: do not wait for engines
 * @NEAT_ABI_CPU_STAY_OPEN: for END: the range may be written again, until a
 *	last END without this flag
 * @NEAT_ABI_CPU_UNTRACKED: for BEGIN, which then does nothing else and needs no
 *	END: the CPU may touch the buffer without these calls for the rest of its
 *	life. Each job's range is flushed before it, and invalidated after a write.
 */
enum neat_abi_cpu_flags {
	NEAT_ABI_CPU_NO_WAIT = 1 << 0,
	NEAT_ABI_CPU_STAY_OPEN = 1 << 1,
	NEAT_ABI_CPU_UNTRACKED = 1 << 2,
};

/**
 * struct neat_ioc_cpu - NEAT_IOC_CPU_BEGIN and NEAT_IOC_CPU_END
 * @size: sizeof(struct neat_ioc_cpu)
 * @flags: enum neat_abi_cpu_flags
 * @access: the same for both calls
 * @timeout_ns: for BEGIN
 *
 * BEGIN waits for the jobs and fences that conflict, then invalidates the range.
 * END flushes it if it was written, else invalidates it; it needs no BEGIN.
 * EMLINK: too many ranges of the buffer are open for writing.
 */
struct neat_ioc_cpu {
	__u32 size;
	__u32 flags;
	struct neat_abi_access access;
	__s64 timeout_ns;
};

/**
 * enum neat_abi_job_flags - what the caller knows about its own mappings
 * @NEAT_ABI_JOB_CPU_DIRTY: one may have written the range: flush it first
 * @NEAT_ABI_JOB_CPU_LIVE: one would go stale: EBUSY unless the engine is coherent
 */
enum neat_abi_job_flags {
	NEAT_ABI_JOB_CPU_DIRTY = 1 << 0,
	NEAT_ABI_JOB_CPU_LIVE = 1 << 1,
};

/**
 * struct neat_ioc_job - NEAT_IOC_JOB_BEGIN
 * @size: sizeof(struct neat_ioc_job)
 * @flags: enum neat_abi_job_flags
 * @access: what the engine will do
 * @timeout_ns: for the jobs and fences that conflict
 * @engine: empty for an external engine, which is given a DMA-BUF
 * @paddr: out: the engine's address of the range
 * @job: out: for NEAT_IOC_JOB_END
 *
 * Hands a range to a device that userspace drives. Errors are those of
 * NEAT_IOC_BUFFER_ADDRESS, EBUSY, EMLINK if the buffer has too many jobs, and
 * EXDEV if the device's driver has attached an IOMMU domain of its own. Closing
 * the link aborts its jobs, as NEAT_ABI_JOB_END_ABORT does.
 */
struct neat_ioc_job {
	__u32 size;
	__u32 flags;
	struct neat_abi_access access;
	__s64 timeout_ns;
	char engine[NEAT_ABI_NAME_SIZE];
	__aligned_u64 paddr;
	__aligned_u64 job;
};

#define NEAT_ABI_JOB_END_ABORT	(1 << 0)

/**
 * struct neat_ioc_job_end - NEAT_IOC_JOB_END
 * @size: sizeof(struct neat_ioc_job_end)
 * @flags: NEAT_ABI_JOB_END_ABORT: the device may still be running
 * @job: one of this link's, or one that the caller's user aborted
 *
 * Says that the device is done. The job is gone even if the call gives ENODEV,
 * which says that the engine was unbound meanwhile.
 *
 * An abort takes the job from the link. A device engine's job is then quarantined,
 * with its buffer, until it is ended without the flag or the engine is reset; after
 * a reset, ending it gives ENOENT. An external engine's job just ends.
 */
struct neat_ioc_job_end {
	__u32 size;
	__u32 flags;
	__aligned_u64 job;
};

/**
 * enum neat_abi_engine_flags - what is known about an engine
 * @NEAT_ABI_ENGINE_COHERENT: it needs no cache maintenance
 * @NEAT_ABI_ENGINE_IOMMU: an IOMMU translates its addresses
 * @NEAT_ABI_ENGINE_DRIVER: its driver registered it
 * @NEAT_ABI_ENGINE_COPY: it takes NEAT_IOC_ENGINE_COPY and NEAT_IOC_BUFFER_COPY
 */
enum neat_abi_engine_flags {
	NEAT_ABI_ENGINE_COHERENT = 1 << 0,
	NEAT_ABI_ENGINE_IOMMU = 1 << 1,
	NEAT_ABI_ENGINE_DRIVER = 1 << 2,
	NEAT_ABI_ENGINE_COPY = 1 << 3,
};

#define NEAT_ABI_UNBIND_FORCE	(1 << 0)

/**
 * struct neat_ioc_engine - NEAT_IOC_ENGINE_BIND, _UNBIND, _RESET and _QUERY
 * @size: sizeof(struct neat_ioc_engine)
 * @flags: enum neat_abi_engine_flags. BIND takes NEAT_ABI_ENGINE_COHERENT as
 *	the caller's word. UNBIND takes NEAT_ABI_UNBIND_FORCE, and the others zero.
 * @name: as for a segment
 * @device: for BIND, the sysfs name of a PCI or platform device; empty for
 *	logic that has no device and no IOMMU
 * @dma_bits: for BIND, 24 to 64; zero keeps the device's mask, or means 32
 * @reserved: zero
 *
 * QUERY fills every field. BIND and UNBIND need CAP_SYS_ADMIN.
 *
 * BIND maps each segment that names the engine. EEXIST: the name is bound.
 * ENODEV: no such device. ENXIO: it has no driver, or one that manages its own
 * IOMMU domain. EBUSY: it is an engine already. ERANGE: the platform refuses
 * @dma_bits. EPROTO: its IOMMU was set up as not coherent, which the flag can't
 * change. An engine that its driver registered is bound again by its name.
 *
 * UNBIND waits for the driver's jobs, revokes the mappings, and ends all other
 * jobs. With neither an IOMMU nor a driver that can reset the device, nothing stops
 * their DMA: the call gives EBUSY, or with NEAT_ABI_UNBIND_FORCE quarantines them.
 *
 * RESET has the driver stop the device, or without one takes the caller's word that
 * it has stopped. Then it ends the quarantined jobs of that name, also those left
 * by an earlier binding. Without CAP_SYS_ADMIN it always takes the caller's word,
 * and ends only jobs that the caller's user began with NEAT_IOC_JOB_BEGIN. EPERM:
 * there is none, and the capability would have made a difference.
 */
struct neat_ioc_engine {
	__u32 size;
	__u32 flags;
	char name[NEAT_ABI_NAME_SIZE];
	char device[NEAT_ABI_NAME_SIZE];
	__u32 dma_bits;
	__u32 reserved;
};

/**
 * struct neat_ioc_engine_jobs - NEAT_IOC_ENGINE_JOBS
 * @size: sizeof(struct neat_ioc_engine_jobs)
 * @flags: zero
 * @name: the engine
 * @holds: pointer to an array of struct neat_abi_hold. Each gets a job's buffer and
 *	the process that began it. Other users' jobs need CAP_SYS_ADMIN.
 * @count: in: the array's length, which may be zero. Out: how many were stored,
 *	which is at most 64.
 * @running: out: how many jobs of all users are running
 * @quarantined: out: how many are quarantined
 * @reserved: zero
 */
struct neat_ioc_engine_jobs {
	__u32 size;
	__u32 flags;
	char name[NEAT_ABI_NAME_SIZE];
	__aligned_u64 holds;
	__u32 count;
	__u32 running;
	__u32 quarantined;
	__u32 reserved;
};

/**
 * struct neat_ioc_engine_copy - NEAT_IOC_ENGINE_COPY
 * @size: sizeof(struct neat_ioc_engine_copy)
 * @flags: zero
 * @engine: the engine
 * @to: an address of the engine's
 * @from: another
 * @length: bytes, not zero
 *
 * Has the engine move bytes, and waits. The addresses are not checked and no
 * cache is maintained, so it needs CAP_SYS_RAWIO, and jobs around it. ENODEV:
 * the engine is not bound. ENXIO: it cannot copy. The driver may add others.
 */
struct neat_ioc_engine_copy {
	__u32 size;
	__u32 flags;
	char engine[NEAT_ABI_NAME_SIZE];
	__aligned_u64 to;
	__aligned_u64 from;
	__aligned_u64 length;
};

/**
 * struct neat_ioc_buffer_copy - NEAT_IOC_BUFFER_COPY
 * @size: sizeof(struct neat_ioc_buffer_copy)
 * @flags: zero
 * @engine: the engine
 * @to_fd: a writable DMA-BUF
 * @from_fd: a DMA-BUF
 * @to_offset: within @to_fd
 * @from_offset: within @from_fd; the two ranges must not overlap, nor lie in the
 *	same foreign DMA-BUF
 * @length: bytes, not zero
 * @timeout_ns: for the jobs and fences that conflict
 * @fence_fd: out: a sync_file, which signals with the copy's result
 * @reserved: zero
 *
 * Starts the same copy as two jobs of the engine's driver, and needs no
 * privilege. Errors are those of NEAT_IOC_JOB_BEGIN, EBADF and ENXIO.
 */
struct neat_ioc_buffer_copy {
	__u32 size;
	__u32 flags;
	char engine[NEAT_ABI_NAME_SIZE];
	__s32 to_fd;
	__s32 from_fd;
	__aligned_u64 to_offset;
	__aligned_u64 from_offset;
	__aligned_u64 length;
	__s64 timeout_ns;
	__s32 fence_fd;
	__u32 reserved;
};

/* The numbers carry no size, so that they stay the same as structures grow. */
#define NEAT_IOC_TYPE			0xB9
#define NEAT_IOC_SEGMENT_CREATE		_IO(NEAT_IOC_TYPE, 0x00)
#define NEAT_IOC_SEGMENT_OPEN		_IO(NEAT_IOC_TYPE, 0x01)
#define NEAT_IOC_SEGMENT_QUERY		_IO(NEAT_IOC_TYPE, 0x02)
#define NEAT_IOC_SEGMENT_DESTROY	_IO(NEAT_IOC_TYPE, 0x03)
#define NEAT_IOC_SEGMENT_NEXT		_IO(NEAT_IOC_TYPE, 0x04)
#define NEAT_IOC_SEGMENT_HOLDS		_IO(NEAT_IOC_TYPE, 0x05)
#define NEAT_IOC_LINK_DISOWN		_IO(NEAT_IOC_TYPE, 0x06)
#define NEAT_IOC_LINK_ADOPT		_IO(NEAT_IOC_TYPE, 0x07)
#define NEAT_IOC_LINK_FORK		_IO(NEAT_IOC_TYPE, 0x08)
#define NEAT_IOC_BUFFER_CARVE		_IO(NEAT_IOC_TYPE, 0x09)
#define NEAT_IOC_BUFFER_HOLD		_IO(NEAT_IOC_TYPE, 0x0a)
#define NEAT_IOC_BUFFER_IMPORT		_IO(NEAT_IOC_TYPE, 0x0b)
#define NEAT_IOC_BUFFER_DROP		_IO(NEAT_IOC_TYPE, 0x0c)
#define NEAT_IOC_BUFFER_EXPORT		_IO(NEAT_IOC_TYPE, 0x0d)
#define NEAT_IOC_BUFFER_ADDRESS		_IO(NEAT_IOC_TYPE, 0x0e)
#define NEAT_IOC_BUFFER_COPY		_IO(NEAT_IOC_TYPE, 0x0f)
#define NEAT_IOC_CPU_BEGIN		_IO(NEAT_IOC_TYPE, 0x10)
#define NEAT_IOC_CPU_END		_IO(NEAT_IOC_TYPE, 0x11)
#define NEAT_IOC_JOB_BEGIN		_IO(NEAT_IOC_TYPE, 0x12)
#define NEAT_IOC_JOB_END		_IO(NEAT_IOC_TYPE, 0x13)
#define NEAT_IOC_ENGINE_BIND		_IO(NEAT_IOC_TYPE, 0x14)
#define NEAT_IOC_ENGINE_UNBIND		_IO(NEAT_IOC_TYPE, 0x15)
#define NEAT_IOC_ENGINE_RESET		_IO(NEAT_IOC_TYPE, 0x16)
#define NEAT_IOC_ENGINE_QUERY		_IO(NEAT_IOC_TYPE, 0x17)
#define NEAT_IOC_ENGINE_COPY		_IO(NEAT_IOC_TYPE, 0x18)
#define NEAT_IOC_ENGINE_NEXT		_IO(NEAT_IOC_TYPE, 0x19)
#define NEAT_IOC_ENGINE_JOBS		_IO(NEAT_IOC_TYPE, 0x1a)

/**
 * DOC: Generic netlink
 *
 * The family only reports. Its three requests are dumps without attributes. Anyone
 * may list segments and engines; holds are listed for the segments that the caller
 * may open. A buffer's addresses are shown only to the user who carved it, and to
 * CAP_SYS_ADMIN. Events go to the multicast group NEAT_NL_GROUP, in the initial
 * network namespace.
 */
#define NEAT_NL_FAMILY	"neat"
#define NEAT_NL_VERSION	1
#define NEAT_NL_GROUP	"events"

/**
 * enum neat_nl_command - requests and events
 * @NEAT_NL_UNSPEC: unused
 * @NEAT_NL_GET_SEGMENTS: dump: a message for each named segment
 * @NEAT_NL_GET_HOLDS: dump: a message for each hold, by segment and offset
 * @NEAT_NL_GET_ENGINES: dump: a message for each bound engine
 * @NEAT_NL_SEGMENT_CREATED: event, with SEGMENT
 * @NEAT_NL_SEGMENT_REMOVED: event, with SEGMENT: its name is gone
 * @NEAT_NL_ENGINE_BOUND: event, with ENGINE
 * @NEAT_NL_ENGINE_UNBOUND: event, with ENGINE
 * @NEAT_NL_ENGINE_RESET: event, with ENGINE
 * @NEAT_NL_QUARANTINED: event, with SEGMENT, ENGINE and BUFFER_ID
 */
enum neat_nl_command {
	NEAT_NL_UNSPEC,
	NEAT_NL_GET_SEGMENTS,
	NEAT_NL_GET_HOLDS,
	NEAT_NL_GET_ENGINES,
	NEAT_NL_SEGMENT_CREATED,
	NEAT_NL_SEGMENT_REMOVED,
	NEAT_NL_ENGINE_BOUND,
	NEAT_NL_ENGINE_UNBOUND,
	NEAT_NL_ENGINE_RESET,
	NEAT_NL_QUARANTINED,
};

/**
 * enum neat_nl_attribute - attributes of segments (S), holds (H) and engines (E)
 * @NEAT_NL_A_UNSPEC: unused
 * @NEAT_NL_A_PAD: aligns a u64
 * @NEAT_NL_A_SEGMENT: string, S H: the segment's name
 * @NEAT_NL_A_ENGINE: string, E: the engine's name
 * @NEAT_NL_A_FLAGS: u32, S H E: the flags of the matching ioctl structure
 * @NEAT_NL_A_NBYTES: u64, S H
 * @NEAT_NL_A_BACKING: string, S
 * @NEAT_NL_A_CPU: u32, S: enum neat_abi_cpu
 * @NEAT_NL_A_PERMISSIONS: u32, S
 * @NEAT_NL_A_UID: u32, S
 * @NEAT_NL_A_GID: u32, S
 * @NEAT_NL_A_TAG: string, S, once for each tag: "NAME" or "NAME:ro"
 * @NEAT_NL_A_USED: u64, S
 * @NEAT_NL_A_LARGEST_FREE: u64, S
 * @NEAT_NL_A_BUFFERS: u64, S
 * @NEAT_NL_A_BUFFER_ID: u64, H
 * @NEAT_NL_A_OFFSET: u64, H
 * @NEAT_NL_A_AGE_NS: u64, H
 * @NEAT_NL_A_PID: u32, H
 * @NEAT_NL_A_COMMAND: string, H
 * @NEAT_NL_A_DEVICE: string, E: empty for logic that has no device
 * @NEAT_NL_A_DMA_BITS: u32, E
 * @NEAT_NL_A_JOBS: u32, E: jobs that are running or quarantined
 * @NEAT_NL_A_QUARANTINED: u32, E: those that are quarantined
 * @NEAT_NL_A_SYNCS: u64, S
 * @NEAT_NL_A_SYNCED_BYTES: u64, S
 * @NEAT_NL_A_JOBS_BEGUN: u64, E: all jobs so far
 * @NEAT_NL_A_ADDRESS: nested, H, once for each engine that has the buffer mapped, in
 *	the order of the tags: ENGINE and PADDR
 * @NEAT_NL_A_PADDR: u64, in ADDRESS: that engine's address of the buffer
 */
enum neat_nl_attribute {
	NEAT_NL_A_UNSPEC,
	NEAT_NL_A_PAD,
	NEAT_NL_A_SEGMENT,
	NEAT_NL_A_ENGINE,
	NEAT_NL_A_FLAGS,
	NEAT_NL_A_NBYTES,
	NEAT_NL_A_BACKING,
	NEAT_NL_A_CPU,
	NEAT_NL_A_PERMISSIONS,
	NEAT_NL_A_UID,
	NEAT_NL_A_GID,
	NEAT_NL_A_TAG,
	NEAT_NL_A_USED,
	NEAT_NL_A_LARGEST_FREE,
	NEAT_NL_A_BUFFERS,
	NEAT_NL_A_BUFFER_ID,
	NEAT_NL_A_OFFSET,
	NEAT_NL_A_AGE_NS,
	NEAT_NL_A_PID,
	NEAT_NL_A_COMMAND,
	NEAT_NL_A_DEVICE,
	NEAT_NL_A_DMA_BITS,
	NEAT_NL_A_JOBS,
	NEAT_NL_A_QUARANTINED,
	NEAT_NL_A_SYNCS,
	NEAT_NL_A_SYNCED_BYTES,
	NEAT_NL_A_JOBS_BEGUN,
	NEAT_NL_A_ADDRESS,
	NEAT_NL_A_PADDR,
};

#endif
