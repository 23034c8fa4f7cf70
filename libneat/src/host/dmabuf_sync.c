// SPDX-License-Identifier: Apache-2.0
/*
 * Ordering and cache maintenance for a DMA-BUF, without the kernel module. An access
 * waits for drivers' fences with poll(), for another link's use_fd job through a byte
 * lock, and for this link's through a count. DMA_BUF_IOCTL_SYNC does the maintenance.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/dma-buf.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>

#include "clock.h"
#include "dma_heap.h"
#include "host.h"

/* Elsewhere, userspace can't learn whether a device is coherent. */
#if defined(__x86_64__) || defined(__i386__)
#define ALWAYS_COHERENT true
#else
#define ALWAYS_COHERENT false
#endif

/* Guards held->jobs: the calls in this file run outside the segment's lock. */
static pthread_mutex_t jobs_lock = PTHREAD_MUTEX_INITIALIZER;

void dmabuf_forget_jobs(struct host_link *host)
{
	pthread_mutex_init(&jobs_lock, NULL);
	for (uint32_t page = 0; page < host->runs.pages; page++) {
		if (host->held[page].inode) {
			host->held[page].jobs = 0;
			host->held[page].started = false;
		}
	}
}

static bool try_acquire(struct host_link *host, uint32_t page, bool write, bool as_job)
{
	struct flock lock = {
		.l_type = write ? F_WRLCK : F_RDLCK,
		.l_start = BYTE_JOBS + page,
		.l_len = 1,
	};
	struct held *held = &host->held[page];
	struct pollfd fences = { .fd = held->fd, .events = write ? POLLOUT : POLLIN };
	bool ours;

	pthread_mutex_lock(&jobs_lock);
	ours = (write ? !held->jobs : held->jobs >= 0) && poll(&fences, 1, 0) > 0;
	if (ours && as_job)
		ours = !fcntl(host->slot_lock.fd, F_OFD_SETLK, &lock);
	else if (ours)
		ours = fcntl(host->slot_lock.fd, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK;
	if (ours && as_job)
		held->jobs = write ? -1 : held->jobs + 1;
	pthread_mutex_unlock(&jobs_lock);
	return ours;
}

static int wait_and_acquire(struct link *link, const struct hold *hold, enum neat_mode mode,
			    bool as_job, int64_t timeout_ns)
{
	const struct timespec pause = to_timespec(NS_PER_MS / 2);
	int64_t start = now_ns();

	while (!try_acquire(host_of(link), page_of(link, hold), mode & NEAT_WRITE, as_job)) {
		if (timeout_ns >= 0 && now_ns() - start >= timeout_ns)
			return fail(ETIMEDOUT,
				    "an engine still has buffer %" PRIu64
				    ". Wait longer, or find out "
				    "why its job does not end",
				    hold->id);
		if (nanosleep(&pause, NULL))
			return fail(EINTR, "a signal ended the wait for buffer %" PRIu64, hold->id);
	}
	return 0;
}

/*
 * Some exporters count starts and ends, while a view may be flushed many times and
 * a forked child ends what its parent began. So the pairs are made here.
 */
static int sync_end(int fd)
{
	/* Both directions, since on 32-bit Arm the end of a mere read invalidates. */
	struct dma_buf_sync sync = { DMA_BUF_SYNC_END | DMA_BUF_SYNC_RW };

	while (ioctl(fd, DMA_BUF_IOCTL_SYNC, &sync))
		if (errno != EINTR && errno != EAGAIN)
			return -errno;
	return 0;
}

static int sync_start(int fd, uint64_t direction)
{
	struct dma_buf_sync sync = { DMA_BUF_SYNC_START | direction };

	while (ioctl(fd, DMA_BUF_IOCTL_SYNC, &sync)) {
		/* The kernel waits for fences after the exporter has counted the start. */
		if (errno == EINTR)
			sync_end(fd);
		else if (errno != EAGAIN)
			return -errno;
	}
	return 0;
}

static int flush(struct held *held)
{
	/* A start in any other direction would invalidate, and drop the CPU's writes. */
	int err = atomic_exchange(&held->started, false) ? 0
							 : sync_start(held->fd, DMA_BUF_SYNC_WRITE);

	return err ?: sync_end(held->fd);
}

/* Count a sync, or explain its error. */
static int count_sync(struct link *link, const struct hold *hold, int err)
{
	struct host_link *host = host_of(link);
	uint64_t page = host->page_size;

	if (err)
		return fail(-err, "the exporter of buffer %" PRIu64 " can't sync it: %s", hold->id,
			    strerror(-err));
	host->header->syncs++;
	host->header->synced_bytes += (hold->nbytes + page - 1) / page * page;
	return 0;
}

/* Whether the CPU's cache may hold writes to the buffer that no mapping has flushed yet. */
static bool may_be_dirty(struct link *link, const struct hold *hold)
{
	const struct held *held = held_of(link, hold);
	bool imported = !*link->info.name;

	return held->writers > 0 || held->untracked || held->exported || imported ||
	       host_of(link)->entries[page_of(link, hold)].status & STATUS_SHARED;
}

int dmabuf_cpu_begin(struct link *link, const struct hold *hold, const struct access *access,
		     bool wait, int64_t timeout_ns)
{
	struct held *held = held_of(link, hold);
	bool write = access->mode & NEAT_WRITE;
	int err = wait ? wait_and_acquire(link, hold, access->mode, false, timeout_ns) : 0;

	if (err)
		return err;
	/*
	 * The start invalidates the whole buffer, other mappings' writes included. It must
	 * for a write too, or a partial one would spoil the bytes beside it.
	 */
	err = may_be_dirty(link, hold) ? flush(held) : 0;
	err = err ?: sync_start(held->fd, write ? DMA_BUF_SYNC_RW : DMA_BUF_SYNC_READ);
	/* ION warns if a process dies between a start and its end, so end it at once there. */
	if (!err && (dma_heap_is_ion(link->info.backing) || atomic_exchange(&held->started, true)))
		err = sync_end(held->fd);
	held->writers += !err && write;
	return count_sync(link, hold, err);
}

int dmabuf_cpu_end(struct link *link, const struct hold *hold, const struct access *access)
{
	struct held *held = held_of(link, hold);

	if (!(access->mode & NEAT_WRITE))
		return atomic_exchange(&held->started, false)
			       ? count_sync(link, hold, sync_end(held->fd))
			       : 0;
	held->writers -= !access->stays_open;
	return count_sync(link, hold, flush(held));
}

/* For a reader that has a bare address, and so will not map again. */
static int invalidate(struct link *link, const struct hold *hold)
{
	const struct access read = { .mode = NEAT_READ };

	return dmabuf_cpu_begin(link, hold, &read, false, 0) ?: dmabuf_cpu_end(link, hold, &read);
}

int dmabuf_cpu_untrack(struct link *link, const struct hold *hold)
{
	held_of(link, hold)->untracked = true;
	return invalidate(link, hold);
}

int dmabuf_job_begin(struct link *link, const struct hold *hold, struct job *job,
		     int64_t timeout_ns)
{
	bool dirty = job->cpu_dirty || may_be_dirty(link, hold);

	if (job->engine)
		return host_get_paddr(link, hold, job->engine, &job->paddr);
	if (job->cpu_live && !ALWAYS_COHERENT)
		return -EBUSY;
	return (dirty ? count_sync(link, hold, flush(held_of(link, hold))) : 0)
		       ?: wait_and_acquire(link, hold, job->access.mode, true, timeout_ns);
}

int dmabuf_job_end(struct link *link, const struct hold *hold, const struct job *job)
{
	struct host_link *host = host_of(link);
	uint32_t page = page_of(link, hold);
	struct held *held = &host->held[page];
	int err = 0;

	/* The engine may be a driver that writes with the CPU, as uvcvideo does. */
	if (job->access.mode & NEAT_WRITE)
		err = held->untracked ? invalidate(link, hold)
				      : count_sync(link, hold, flush(held));
	pthread_mutex_lock(&jobs_lock);
	held->jobs = job->access.mode & NEAT_WRITE ? 0 : held->jobs - 1;
	if (!held->jobs)
		byte_lock(host->slot_lock.fd, F_OFD_SETLK, F_UNLCK, BYTE_JOBS + page);
	pthread_mutex_unlock(&jobs_lock);
	return err;
}
