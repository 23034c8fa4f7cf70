// SPDX-License-Identifier: Apache-2.0
/*
 * The CPU and external engines take turns on a DMA-BUF. Drivers' work shows as
 * its fences, another link's use_fd job as a lock, and this link's as a count.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/dma-buf.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "clock.h"
#include "host.h"

/* Elsewhere, userspace can't learn whether a device is coherent. */
#if defined(__x86_64__) || defined(__i386__)
#define ALWAYS_COHERENT true
#else
#define ALWAYS_COHERENT false
#endif

/* Guards the counts of jobs, since these calls are not serialised. */
static pthread_mutex_t jobs_lock = PTHREAD_MUTEX_INITIALIZER;

void turn_forget_jobs(struct host_link *host)
{
	pthread_mutex_init(&jobs_lock, NULL);
	for (uint32_t page = 0; page < host->runs.pages; page++)
		if (host->held[page].jobs)
			host->held[page].jobs = 0;
}

static bool try_turn(struct host_link *host, uint32_t page, bool write, bool as_job)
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
		ours = !fcntl(host->seat.fd, F_OFD_SETLK, &lock);
	else if (ours)
		ours = fcntl(host->seat.fd, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK;
	if (ours && as_job)
		held->jobs = write ? -1 : held->jobs + 1;
	pthread_mutex_unlock(&jobs_lock);
	return ours;
}

static int wait_for_turn(struct link *link, const struct extent *extent, enum neat_mode mode,
			 bool as_job, int64_t timeout_ns)
{
	const struct timespec pause = to_timespec(NS_PER_MS / 2);
	int64_t start = now_ns();

	while (!try_turn(host_of(link), page_of(link, extent), mode & NEAT_WRITE, as_job)) {
		if (timeout_ns >= 0 && now_ns() - start >= timeout_ns)
			return fail(ETIMEDOUT,
				    "an engine still has buffer %" PRIu64
				    ". Wait longer, or find out "
				    "why its job does not end",
				    extent->id);
		if (nanosleep(&pause, NULL))
			return fail(EINTR, "a signal ended the wait for buffer %" PRIu64,
				    extent->id);
	}
	return 0;
}

static int sync_cpu(struct link *link, const struct extent *extent, uint64_t edge,
		    enum neat_mode mode)
{
	/* Never WRITE alone: it does not invalidate, so a partial write would spoil other bytes. */
	struct dma_buf_sync sync = { edge |
				     (mode & NEAT_WRITE ? DMA_BUF_SYNC_RW : DMA_BUF_SYNC_READ) };

	while (ioctl(held_of(link, extent)->fd, DMA_BUF_IOCTL_SYNC, &sync))
		if (errno != EINTR && errno != EAGAIN)
			return fail(errno, "the exporter of buffer %" PRIu64 " can't sync it: %m",
				    extent->id);
	return 0;
}

int turn_cpu_begin(struct link *link, const struct extent *extent, const struct access *access,
		   bool wait, int64_t timeout_ns)
{
	int err = wait ? wait_for_turn(link, extent, access->mode, false, timeout_ns) : 0;

	return err ?: sync_cpu(link, extent, DMA_BUF_SYNC_START, access->mode);
}

int turn_cpu_end(struct link *link, const struct extent *extent, const struct access *access)
{
	return sync_cpu(link, extent, DMA_BUF_SYNC_END, access->mode);
}

int turn_job_begin(struct link *link, const struct extent *extent, struct job *job,
		   int64_t timeout_ns)
{
	if (job->engine)
		return host_get_paddr(link, extent, job->engine, &job->paddr);
	if (job->cpu_live && !ALWAYS_COHERENT)
		return -EBUSY;
	return (job->cpu_dirty ? sync_cpu(link, extent, DMA_BUF_SYNC_END, NEAT_WRITE) : 0)
		       ?: wait_for_turn(link, extent, job->access.mode, true, timeout_ns);
}

int turn_job_end(struct link *link, const struct extent *extent, const struct job *job)
{
	struct host_link *host = host_of(link);
	uint32_t page = page_of(link, extent);
	struct held *held = &host->held[page];

	pthread_mutex_lock(&jobs_lock);
	held->jobs = job->access.mode & NEAT_WRITE ? 0 : held->jobs - 1;
	if (!held->jobs)
		byte_lock(host->seat.fd, F_OFD_SETLK, F_UNLCK, BYTE_JOBS + page);
	pthread_mutex_unlock(&jobs_lock);
	return 0;
}
