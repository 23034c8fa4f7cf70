// SPDX-License-Identifier: Apache-2.0
/*
 * In the lab: from nothing to a zeroed 3 MB buffer that a device can reach, by neat and by the
 * system dma-heap. Prints for each the seconds until the address is known, when a buffer is wanted
 * once a frame. Then, for each, the seconds of a buffer's whole life when they come back to back,
 * which leaves neat's worker no idle time to zero freed pages in.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/dma-heap.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "bench.h"

#define ROUNDS 150 /* several seconds, to outlast a burst of background load */
#define BURST 8
#define FRAME_US 33333
#define ENGINE "mla"
#define DEVICE "0000:00:10.0"

/* As in tests/kmod/drivers/neat_importer.c. */
#define IMPORTER_MAP _IO(0xEE, 0)

struct request {
	int32_t fd;
	uint32_t direction;
	char device[16];
	uint64_t address;
};

static struct neat_segment *segment;
static int heap;

static int must(int result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static double by_neat(void)
{
	double start = now(), took;
	struct neat_buffer *buffer;
	uint64_t paddr;

	check(neat_buffer_alloc(segment, FRAME_BYTES, &buffer));
	check(neat_buffer_get_paddr(buffer, ENGINE, &paddr));
	took = now() - start;
	neat_buffer_release(buffer);
	return took;
}

static double by_heap(void)
{
	struct dma_heap_allocation_data allocation = { .len = FRAME_BYTES, .fd_flags = O_RDWR };
	int importer = must(open("/dev/neat-importer", O_RDONLY), "/dev/neat-importer");
	struct request request = { .device = DEVICE };
	double start = now(), took;

	must(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &allocation), "allocating");
	request.fd = allocation.fd;
	must(ioctl(importer, IMPORTER_MAP, &request), "mapping");
	took = now() - start;
	close(importer);
	close(allocation.fd);
	return took;
}

int main(void)
{
	struct neat_segment_config config = {
		sizeof(config),
		.nbytes = 16 << 20,
		.name = "bench",
		.engines = (const char *[]){ ENGINE, NULL },
	};
	double (*ways[])(void) = { by_neat, by_heap }, ready[2] = { 0 }, whole[2] = { 0 };

	heap = must(open("/dev/dma_heap/system", O_RDONLY), "/dev/dma_heap/system");
	check(neat_segment_create(&config, &segment));
	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < 2; i++) {
			double start;

			usleep(FRAME_US);
			keep_best(&ready[i], ways[i]());
			start = now();
			for (int k = 0; k < BURST; k++)
				ways[i]();
			keep_best(&whole[i], (now() - start) / BURST);
		}
	}
	neat_segment_close(segment);
	printf("%g %g %g %g\n", ready[0], ready[1], whole[0], whole[1]);
	return 0;
}
