// SPDX-License-Identifier: Apache-2.0
/* The kernel backend's calls on buffers, mappings and jobs, and its table of operations. */
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

static void describe(struct link *link, const struct neat_ioc_buffer *buffer, struct hold *hold)
{
	*hold = (struct hold){
		.id = buffer->id,
		.nbytes = buffer->nbytes,
		.offset = buffer->offset,
		.status = &kernel_of(link)->status[buffer->offset / getpagesize()],
		.read_only = !(buffer->mode & NEAT_ABI_WRITE),
	};
}

static int kernel_carve(struct link *link, uint64_t nbytes, struct hold *hold)
{
	struct neat_ioc_buffer buffer = { .nbytes = nbytes };
	bool budget = dma_heap_is_backing(link->info.backing);
	int err;

	buffer.fd = budget ? dma_heap_alloc(&link->info, nbytes) : -1;
	if (budget && buffer.fd < 0)
		return buffer.fd;
	err = kernel_call(kernel_of(link)->fd, BUFFER_CARVE, &buffer);
	if (budget)
		close(buffer.fd);

	switch (-err) {
	case 0:
		describe(link, &buffer, hold);
		return 0;
	case ESTALE:
		return fail(ESTALE, "segment '%s' was destroyed. Create it again", link->info.name);
	case EDQUOT:
		return explain_quota(nbytes);
	case EACCES:
		return fail(EACCES,
			    "this user may not allocate from segment '%s': %s. Create a segment of "
			    "your own",
			    link->info.name,
			    link->info.flags & NEAT_SEGMENT_PINNABLE
				    ? "it is pinnable, and so for its owner alone"
				    : "that needs write permission");
	default:
		return explain_call(err, "allocate a buffer");
	}
}

static int kernel_hold(struct link *link, uint64_t id, struct hold *hold)
{
	struct neat_ioc_buffer buffer = { .id = id };
	int err = kernel_call(kernel_of(link)->fd, BUFFER_HOLD, &buffer);

	if (err == -EACCES)
		return fail(EACCES,
			    "buffer %" PRIu64 " is another user's, and an id gives no access. Have "
			    "its owner export it, and import the DMA-BUF fd",
			    id);
	if (err)
		return explain_call(err, "open the buffer");
	describe(link, &buffer, hold);
	return 0;
}

static int import(int dmabuf, uint32_t flags, struct link **link, struct hold *hold)
{
	struct neat_ioc_buffer buffer = { .flags = flags, .fd = dmabuf };
	int err, fd = kernel_open_device();

	if (fd < 0)
		return fd;
	err = kernel_call(fd, BUFFER_IMPORT, &buffer);
	if (err == -EBADF)
		fail(EBADF,
		     "fd %d is not a DMA-BUF. Pass one from export_dmabuf(), a dma-heap, V4L2 or DRM; "
		     "udmabuf makes one from a memfd",
		     dmabuf);
	else
		err = err ? explain_call(err, "import the DMA-BUF")
			  : kernel_attach_imported(fd, link);
	if (err)
		close(fd);
	else
		describe(*link, &buffer, hold);
	return err;
}

static int kernel_import(int dmabuf, struct link **link, struct hold *hold)
{
	return import(dmabuf, 0, link, hold);
}

static int kernel_redeem(const struct token *token, struct link **link, struct hold *hold)
{
	return import(token->fd, token->weak ? NEAT_ABI_IMPORT_WEAK : 0, link, hold);
}

static void kernel_drop(struct link *link, const struct hold *hold)
{
	struct neat_ioc_buffer buffer = { .id = hold->id };

	(void)kernel_call(kernel_of(link)->fd, BUFFER_DROP, &buffer);
}

static bool kernel_weaken(struct link *link, const struct hold *hold)
{
	struct neat_ioc_buffer buffer = { .flags = NEAT_ABI_DROP_WEAKEN, .id = hold->id };

	return kernel_call(kernel_of(link)->fd, BUFFER_DROP, &buffer) == -EBUSY;
}

static int kernel_mmap(struct link *link, const struct hold *hold, void **address)
{
	int protection = hold->read_only ? PROT_READ : PROT_READ | PROT_WRITE;
	void *mapped = MAP_FAILED;

	errno = ENOMEM;
	if (hold->nbytes == (size_t)hold->nbytes)
		mapped = mmap(NULL, hold->nbytes, protection, MAP_SHARED, kernel_of(link)->fd,
			      hold->offset);
	if (mapped == MAP_FAILED && errno == ENOMEM)
		return fail(
			ENOMEM,
			"this process has no room to map %s more. Each buffer that it has touched "
			"is one mapping: release some, or raise the sysctl vm.max_map_count",
			SIZE_TEXT(hold->nbytes));
	if (mapped == MAP_FAILED)
		return explain_call(-errno, "map the buffer");
	*address = mapped;
	return 0;
}

static void kernel_munmap(struct link *link, const struct hold *hold, void *address)
{
	(void)link;
	munmap(address, hold->nbytes);
}

static struct neat_abi_access access_of(const struct hold *hold, const struct access *access)
{
	return (struct neat_abi_access){
		.id = hold->id,
		.offset = access->offset,
		.length = access->length,
		.mode = access->mode,
	};
}

static int kernel_cpu_begin(struct link *link, const struct hold *hold, const struct access *access,
			    bool wait, int64_t timeout_ns)
{
	struct neat_ioc_cpu cpu = {
		.flags = wait ? 0 : NEAT_ABI_CPU_NO_WAIT,
		.access = access_of(hold, access),
		.timeout_ns = timeout_ns,
	};
	int err = kernel_call(kernel_of(link)->fd, CPU_BEGIN, &cpu);

	if (err == -EMLINK)
		return fail(EMLINK,
			    "buffer %" PRIu64
			    " has too many ranges mapped for writing. Close some, "
			    "or map one range that covers them",
			    hold->id);
	return err ? explain_wait(err, hold->id) : 0;
}

static int kernel_cpu_end(struct link *link, const struct hold *hold, const struct access *access)
{
	struct neat_ioc_cpu cpu = {
		.flags = access->stays_open ? NEAT_ABI_CPU_STAY_OPEN : 0,
		.access = access_of(hold, access),
	};
	int err = kernel_call(kernel_of(link)->fd, CPU_END, &cpu);

	return err ? explain_call(err, "flush the mapping") : 0;
}

static int kernel_cpu_untrack(struct link *link, const struct hold *hold)
{
	struct neat_ioc_cpu cpu = {
		.flags = NEAT_ABI_CPU_UNTRACKED,
		.access = { .id = hold->id, .length = hold->nbytes, .mode = NEAT_READ },
	};
	int err = kernel_call(kernel_of(link)->fd, CPU_BEGIN, &cpu);

	return err ? explain_call(err, "give out the buffer's address") : 0;
}

static int kernel_job_begin(struct link *link, const struct hold *hold, struct job *job,
			    int64_t timeout_ns)
{
	struct neat_ioc_job request = {
		.flags = (job->cpu_dirty ? NEAT_ABI_JOB_CPU_DIRTY : 0) |
			 (job->cpu_live ? NEAT_ABI_JOB_CPU_LIVE : 0),
		.access = access_of(hold, &job->access),
		.timeout_ns = timeout_ns,
	};
	int err;

	strcpy(request.engine, job->engine ?: "");
	err = kernel_call(kernel_of(link)->fd, JOB_BEGIN, &request);
	job->paddr = request.paddr;
	job->cookie = request.job;
	if (err == -ETIMEDOUT || err == -EINTR || err == -EIO || err == -EBUSY)
		return explain_wait(err, hold->id);
	return err ? explain_engine(err, request.engine, link->info.name) : 0;
}

static int kernel_job_end(struct link *link, const struct hold *hold, const struct job *job)
{
	struct neat_ioc_job_end end = { .job = job->cookie };
	int err = kernel_call(kernel_of(link)->fd, JOB_END, &end);

	if (err == -ENODEV)
		return fail(ENODEV,
			    "engine '%s' was unbound while it had buffer %" PRIu64
			    ", so its work may "
			    "be unfinished. Bind it, and do the work again",
			    job->engine, hold->id);
	return err ? explain_call(err, "end the job") : 0;
}

static int kernel_job_abort(struct link *link, const struct job *job)
{
	struct neat_ioc_job_end end = { .flags = NEAT_ABI_JOB_END_ABORT, .job = job->cookie };
	int err = kernel_call(kernel_of(link)->fd, JOB_END, &end);

	return err ? explain_call(err, "abort the job") : 0;
}

static int kernel_job_end_aborted(struct link *link, const struct job *job)
{
	struct neat_ioc_job_end end = { .job = job->cookie };
	int err = kernel_call(kernel_of(link)->fd, JOB_END, &end);

	/* ENOENT: a reset or an unbind has ended it already. */
	return err && err != -ENOENT ? explain_call(err, "end the job") : 0;
}

/*
 * The cached base address for @engine, or for the first tag if that is NULL. Returns NULL
 * for a segment of DMA-BUFs, which has no base because each buffer is mapped by itself.
 */
static struct base *base_of(struct link *link, const char *engine)
{
	const struct neat_segment_info *info = &link->info;

	if (!*info->name || dma_heap_is_backing(info->backing))
		return NULL;
	for (uint32_t tag = 0; tag < info->engine_count; tag++)
		if (!engine || !strcmp(info->engines[tag].name, engine))
			return &kernel_of(link)->bases[tag];
	return NULL;
}

static int kernel_get_paddr(struct link *link, const struct hold *hold, const char *engine,
			    uint64_t *paddr)
{
	struct neat_ioc_address address = { .id = hold->id };
	uint32_t epoch = atomic_load(hold->status) & NEAT_ABI_STATUS_EPOCH;
	struct base *base = base_of(link, engine);
	int err;

	if (base && epoch && base->epoch == epoch) {
		*paddr = base->paddr + hold->offset;
		return 0;
	}
	strcpy(address.engine, engine ?: "");
	err = kernel_call(kernel_of(link)->fd, BUFFER_ADDRESS, &address);
	if (err)
		return explain_engine(err, address.engine, link->info.name);
	base = base_of(link, address.engine);
	if (base)
		*base = (struct base){ epoch, address.paddr - hold->offset };
	*paddr = address.paddr;
	return 0;
}

static int kernel_export(struct link *link, const struct hold *hold, enum neat_mode mode, bool weak,
			 int *fd)
{
	struct neat_ioc_export export = {
		.flags = weak ? NEAT_ABI_EXPORT_WEAK : 0,
		.id = hold->id,
		.mode = mode,
	};
	int err = kernel_call(kernel_of(link)->fd, BUFFER_EXPORT, &export);

	if (err)
		return explain_call(err, "export the buffer");
	*fd = export.fd;
	return 0;
}

static bool kernel_export_is_held(struct link *link, const struct hold *hold, int fd)
{
	(void)link;
	(void)hold;
	return dmabuf_count_refs(fd) > 1;
}

static int kernel_lend(struct link *link, const struct hold *hold, struct token *token)
{
	enum neat_mode mode = token->read_only ? NEAT_READ : NEAT_READ_WRITE;

	return kernel_export(link, hold, mode, token->weak, &token->fd);
}

const struct backend kernel_backend = {
	.name = "kernel",
	.create = kernel_create,
	.open = kernel_open,
	.list = kernel_list,
	.destroy = kernel_destroy,
	.disown = kernel_disown,
	.detach = kernel_detach,
	.get_usage = kernel_get_usage,
	.list_holds = kernel_list_holds,
	.fork_prepare = kernel_fork_prepare,
	.fork_finish = kernel_fork_finish,
	.carve = kernel_carve,
	.hold = kernel_hold,
	.drop = kernel_drop,
	.weaken = kernel_weaken,
	.mmap = kernel_mmap,
	.munmap = kernel_munmap,
	.cpu_begin = kernel_cpu_begin,
	.cpu_end = kernel_cpu_end,
	.cpu_untrack = kernel_cpu_untrack,
	.job_begin = kernel_job_begin,
	.job_end = kernel_job_end,
	.job_abort = kernel_job_abort,
	.job_end_aborted = kernel_job_end_aborted,
	.get_paddr = kernel_get_paddr,
	.export = kernel_export,
	.export_is_held = kernel_export_is_held,
	.import = kernel_import,
	.lend = kernel_lend,
	.redeem = kernel_redeem,
};
