// SPDX-License-Identifier: Apache-2.0
/*
 * Drive a DMA controller from C, through UIO. The device is QEMU's edu, where a
 * board would have logic in an FPGA. In the lab:
 *
 *   make guest-programs
 *   tests/lab/run -- sh -c 'neatctl engines bind fpga 0000:00:12.0 --dma-bits 28 &&
 *                           build/examples/uio_dma fpga'
 */
#define _DEFAULT_SOURCE
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <neat.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The device's registers, as indices of 32-bit words, and its own buffer. */
enum {
	SOURCE = 0x80 / 4,
	DESTINATION = 0x88 / 4,
	COUNT = 0x90 / 4,
	COMMAND = 0x98 / 4
};
enum {
	RUN = 1,
	TO_MEMORY = 2,
	SCRATCH = 0x40000
};
enum {
	PCI_COMMAND = 4,
	BUS_MASTER = 4
};
enum {
	NBYTES = 256
};

static void check(int result)
{
	if (result < 0)
		errx(1, "%s", neat_last_error());
}

static int open_attribute(const char *device, const char *name)
{
	char path[256];
	int fd;

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/%s", device, name);
	fd = open(path, O_RDWR);
	if (fd < 0)
		err(1, "%s", path);
	return fd;
}

/* The register-level driver is these two functions. It knows nothing of neat. */
static volatile uint32_t *edu_open(const char *device)
{
	int bar = open_attribute(device, "resource0"), config = open_attribute(device, "config");
	void *registers = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, bar, 0);
	char path[256];
	uint8_t command;
	glob_t nodes;

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/uio/*", device);
	if (glob(path, 0, NULL, &nodes))
		errx(1, "%s has no UIO driver", device);
	snprintf(path, sizeof(path), "/dev%s", strrchr(nodes.gl_pathv[0], '/'));
	globfree(&nodes);
	/* Never closed: uio_pci_generic turns DMA off when it is, so also if the process dies. */
	if (open(path, O_RDWR) < 0)
		err(1, "%s", path);

	if (registers == MAP_FAILED || pread(config, &command, 1, PCI_COMMAND) != 1)
		err(1, "%s", device);
	command |= BUS_MASTER;
	if (pwrite(config, &command, 1, PCI_COMMAND) != 1)
		err(1, "%s", device);
	close(bar);
	close(config);
	return registers;
}

/* Returns false if the device is still running after ten seconds. */
static bool edu_transfer(volatile uint32_t *registers, uint32_t to, uint32_t from, uint32_t command)
{
	registers[SOURCE] = from;
	registers[DESTINATION] = to;
	registers[COUNT] = NBYTES;
	registers[COMMAND] = command;
	for (int tries = 0; tries < 1000 && registers[COMMAND] & RUN; tries++)
		usleep(10000);
	return !(registers[COMMAND] & RUN);
}

static void copy(const struct neat_engine_info *engine, struct neat_buffer *to,
		 struct neat_buffer *from)
{
	volatile uint32_t *registers = edu_open(engine->device);
	struct neat_use *reading, *writing;

	check(neat_buffer_use(from, engine->name, NEAT_READ, 0, NBYTES, -1, &reading));
	check(neat_buffer_use(to, engine->name, NEAT_WRITE, 0, NBYTES, -1, &writing));
	if (!edu_transfer(registers, SCRATCH, neat_use_get_paddr(reading), RUN) ||
	    !edu_transfer(registers, neat_use_get_paddr(writing), SCRATCH, RUN | TO_MEMORY)) {
		/* The device may yet touch both buffers, so they must not be reused. */
		neat_use_abandon(reading);
		neat_use_abandon(writing);
		errx(1, "no answer. Stop the device, then run: neatctl engines reset %s",
		     engine->name);
	}
	check(neat_use_end(reading));
	check(neat_use_end(writing));
}

static int print_engine(const char *name, void *unused)
{
	struct neat_engine_info engine;

	(void)unused;
	check(neat_engine_query(name, &engine));
	printf("%s: device %s, %" PRIu32 " bits, driven from %s\n", engine.name, engine.device,
	       engine.dma_bits, engine.driver ? "the kernel" : "userspace");
	return 0;
}

int main(int argc, char **argv)
{
	const char *tags[] = { argv[1], NULL };
	const struct neat_segment_config config = {
		.size = sizeof(config),
		.name = "uio-example",
		.nbytes = 1 << 20,
		.engines = tags,
	};
	struct neat_buffer *sent, *received;
	struct neat_engine_info engine;
	struct neat_segment *segment;
	struct neat_mapping *mapping;
	unsigned int sum = 0;
	uint8_t *bytes;

	if (argc != 2) {
		check(neat_engine_list(print_engine, NULL));
		errx(2, "give the name of an engine that is bound to an edu device on UIO");
	}
	check(neat_engine_query(argv[1], &engine));
	check(neat_segment_create(&config, &segment));
	check(neat_buffer_alloc(segment, NBYTES, &sent));
	check(neat_buffer_alloc(segment, NBYTES, &received));

	check(neat_buffer_map(sent, NEAT_WRITE, 0, 0, 0, -1, &mapping));
	bytes = neat_mapping_get_data(mapping);
	for (int i = 0; i < NBYTES; i++)
		bytes[i] = i;
	check(neat_mapping_close(mapping));

	copy(&engine, received, sent);

	check(neat_buffer_map(received, NEAT_READ, 0, 0, 0, -1, &mapping));
	bytes = neat_mapping_get_data(mapping);
	for (int i = 0; i < NBYTES; i++)
		sum += bytes[i];
	check(neat_mapping_close(mapping));
	printf("%s moved %d bytes; the sum is %u\n", engine.name, NBYTES, sum);

	neat_buffer_release(received);
	neat_buffer_release(sent);
	neat_segment_close(segment);
	return 0;
}
