/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What neat offers the driver of a device that works on its buffers. The driver
 * registers the device as an engine, and brackets each piece of DMA with a job;
 * neat does the mapping, the ordering and the cache maintenance.
 *
 * Every function here may sleep: end jobs from a threaded interrupt or a work.
 */
#ifndef NEAT_ENGINE_H
#define NEAT_ENGINE_H

#include <linux/bits.h>
#include <linux/dma-direction.h>
#include <linux/types.h>

struct device;
struct dma_buf;
struct dma_fence;
struct neat_engine;
struct neat_job;

/**
 * struct neat_engine_ops - what neat asks of a driver; each is optional
 * @flush: write the engine's own dirty cache lines in the range to memory
 * @invalidate: forget the engine's own cache lines in the range. Like @flush it
 *	is given any byte range, which it rounds outwards to whole lines. Both
 *	run on the way to signalling fences, so they must not allocate memory,
 *	wait for a job or call neat.
 * @reset: stop all DMA, and return 0 only once it has stopped. It may run beside
 *	@copy, which should then fail.
 * @copy: move bytes between two of the engine's addresses, and return once the
 *	device is done. -ETIMEDOUT says that it may not be. This is how
 *	`neatctl selftest` proves the DMA path.
 *
 * All may sleep, may run at the same time, and get &neat_engine_config.data.
 */
struct neat_engine_ops {
	void (*flush)(void *data, dma_addr_t paddr, size_t length);
	void (*invalidate)(void *data, dma_addr_t paddr, size_t length);
	int (*reset)(void *data);
	int (*copy)(void *data, dma_addr_t to, dma_addr_t from, size_t length);
};

/*
 * Call the DMA API's syncs although the platform calls the device coherent. They
 * then maintain nothing: this is for models of a cache, which trace them.
 */
#define NEAT_ENGINE_NO_SNOOP	BIT(0)

/**
 * struct neat_engine_config - how a driver describes its engine
 * @name: what segments' tags call it; copied
 * @ops: may be NULL
 * @data: the first argument of @ops
 * @flags: NEAT_ENGINE_NO_SNOOP
 * @cache_line: bytes in a line of the engine's own cache: a power of two up to
 *	a page, or 0. Ranges that share a line are taken to overlap.
 * @timeout_ms: how long a job may run before its fence fails with -ETIMEDOUT
 *	and its buffer is quarantined; 0 means ten seconds
 */
struct neat_engine_config {
	const char *name;
	const struct neat_engine_ops *ops;
	void *data;
	unsigned int flags;
	unsigned int cache_line;
	unsigned int timeout_ms;
};

/**
 * devm_neat_engine_register() - make a device an engine until its driver unbinds
 * @dev: the device that does the DMA, with its DMA mask set
 * @config: the engine
 *
 * Call it last in probe. When the driver unbinds, neat waits for its jobs, calls
 * the reset op and revokes the mappings. All that is before remove(), while the
 * device has power. From then on no op is called, and neat_jobs_begin() fails.
 *
 * Return: the engine, or an ERR_PTR(): -EEXIST if the name is taken, -ENXIO if the
 * device is attached to an IOMMU domain that is not the DMA API's.
 */
struct neat_engine *devm_neat_engine_register(struct device *dev,
					      const struct neat_engine_config *config);

/**
 * struct neat_job_request - one range that a piece of DMA will touch
 * @dmabuf: the buffer, as userspace passed it: one of neat's or a foreign one
 * @offset: the range's first byte
 * @length: its length
 * @direction: DMA_TO_DEVICE if the engine only reads
 * @job: out: valid until neat_jobs_end()
 */
struct neat_job_request {
	struct dma_buf *dmabuf;
	u64 offset;
	u64 length;
	enum dma_data_direction direction;
	struct neat_job *job;
};

/**
 * neat_jobs_begin() - take all the ranges of a piece of DMA, or none
 * @engine: the engine
 * @requests: the ranges, which must not conflict with each other. A foreign
 *	DMA-BUF counts as a whole.
 * @count: how many
 * @timeout: jiffies to wait for conflicting jobs and fences
 *
 * Waits while it holds nothing, so two callers can't deadlock. Then it maintains
 * the caches, and adds each job's fence to its buffer. A job holds its buffer,
 * so the caller may put the DMA-BUFs, and its process may die.
 *
 * Memory reclaim may wait for those fences. So allocate before this call, and use
 * no GFP_KERNEL between it and neat_jobs_end().
 *
 * Return: 0; -EACCES if the tags or a read-only DMA-BUF forbid it, -ENODEV if
 * the engine was unbound, -ETIMEDOUT, -EINTR, or another error of
 * NEAT_IOC_JOB_BEGIN.
 */
int neat_jobs_begin(struct neat_engine *engine, struct neat_job_request *requests,
		    unsigned int count, long timeout);

/* The engine's address of the job's first byte. The range is contiguous. */
dma_addr_t neat_job_paddr(const struct neat_job *job);

/* The fence that ending the job signals. Take a reference to keep it. */
struct dma_fence *neat_job_fence(const struct neat_job *job);

/**
 * neat_jobs_end() - say that the device is done, and signal the fences in order
 * @requests: as neat_jobs_begin() left them
 * @count: how many
 * @error: 0, or a negative errno for the fences. -ETIMEDOUT says that the device
 *	may still be running, and quarantines the buffers until the engine is
 *	reset.
 */
void neat_jobs_end(struct neat_job_request *requests, unsigned int count, int error);

#endif
