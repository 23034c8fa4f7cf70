// SPDX-License-Identifier: Apache-2.0
/*
 * libneat and the module, end to end, on the lab's Arm boards: for the one that has
 * no Python, and for a 32-bit process on a 64-bit kernel.
 *
 * Usage: selftest ENGINE BACKING..., where -BACKING is one that lies above 2 GiB.
 */
#include <errno.h>
#include <neat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == 0)

enum {
	NBYTES = 100000,
	/* A range that crosses a page of any size. */
	OFFSET = 65536 - 500,
	LENGTH = 1000,
};

static const int64_t TIMEOUT_NS = INT64_C(60000000000);

static void check(bool passed, const char *text, int line)
{
	if (passed)
		return;
	fprintf(stderr, "line %d: %s failed. The last error: %s\n", line, text, neat_last_error());
	exit(1);
}

static uint8_t pattern(size_t i, unsigned int seed)
{
	return seed ? i % 251 + seed : 0;
}

static void fill(struct neat_buffer *buffer, unsigned int seed)
{
	struct neat_mapping *mapping;

	OK(neat_buffer_map(buffer, NEAT_WRITE, 0, 0, 0, TIMEOUT_NS, &mapping));
	for (size_t i = 0; i < NBYTES; i++)
		((uint8_t *)neat_mapping_get_data(mapping))[i] = pattern(i, seed);
	OK(neat_mapping_close(mapping));
}

static bool holds(struct neat_buffer *buffer, size_t offset, size_t length, unsigned int seed)
{
	struct neat_mapping *mapping;
	bool same = true;

	OK(neat_buffer_map(buffer, NEAT_READ, offset, length, 0, TIMEOUT_NS, &mapping));
	for (size_t i = 0; i < length; i++)
		same &= ((uint8_t *)neat_mapping_get_data(mapping))[i] == pattern(offset + i, seed);
	OK(neat_mapping_close(mapping));
	return same;
}

static void test_recycled_memory_is_zeroed(struct neat_segment *segment)
{
	for (int round = 0; round < 2; round++) {
		struct neat_buffer *buffer;

		OK(neat_buffer_alloc(segment, NBYTES, &buffer));
		CHECK(holds(buffer, 0, NBYTES, 0));
		fill(buffer, 1);
		neat_buffer_release(buffer);
	}
}

static void test_the_engine_moves_bytes(const char *engine, struct neat_buffer *to,
					struct neat_buffer *from)
{
	struct neat_use *reading, *writing;

	fill(from, 2);
	fill(to, 3);
	OK(neat_buffer_use(from, engine, NEAT_READ, OFFSET, LENGTH, TIMEOUT_NS, &reading));
	OK(neat_buffer_use(to, engine, NEAT_WRITE, OFFSET, LENGTH, TIMEOUT_NS, &writing));
	OK(neat_engine_copy(engine, neat_use_get_paddr(writing), neat_use_get_paddr(reading),
			    LENGTH));
	OK(neat_use_end(writing));
	OK(neat_use_end(reading));
	CHECK(holds(to, 0, OFFSET, 3) && holds(to, OFFSET, LENGTH, 2));
	CHECK(holds(to, OFFSET + LENGTH, NBYTES - OFFSET - LENGTH, 3));

	fill(from, 4);
	OK(neat_engine_copy_buffer(engine, to, OFFSET, from, OFFSET, LENGTH, TIMEOUT_NS));
	CHECK(holds(to, OFFSET, LENGTH, 4));
}

/* An engine that is taken for coherent gets no cache maintenance, which QEMU would not show. */
static void test_nobody_is_taken_for_coherent(const char *engine, struct neat_buffer *buffer)
{
	struct neat_mapping *mapping;
	struct neat_use *use;

	OK(neat_buffer_map(buffer, NEAT_READ, 0, 0, 0, TIMEOUT_NS, &mapping));
	CHECK(neat_buffer_use(buffer, engine, NEAT_WRITE, 0, 0, TIMEOUT_NS, &use) == -EBUSY);
	CHECK(neat_buffer_use_fd(buffer, NEAT_WRITE, TIMEOUT_NS, &use) == -EBUSY);
	OK(neat_mapping_close(mapping));
}

static void test_export_and_import(struct neat_buffer *buffer)
{
	struct neat_buffer *imported;
	uint8_t *bytes;
	int fd;

	fill(buffer, 5);
	OK(neat_buffer_export(buffer, NEAT_READ, &fd));
	CHECK(mmap(NULL, NBYTES, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
	bytes = mmap(NULL, NBYTES, PROT_READ, MAP_SHARED, fd, 0);
	CHECK(bytes != MAP_FAILED && bytes[OFFSET] == pattern(OFFSET, 5));
	OK(munmap(bytes, NBYTES));
	OK(neat_buffer_import(fd, NULL, NULL, &imported));
	CHECK(neat_buffer_get_id(imported) == neat_buffer_get_id(buffer));
	neat_buffer_release(imported);
	OK(close(fd));
}

static void test_another_process_shares_it(struct neat_buffer *buffer)
{
	uint64_t id = neat_buffer_get_id(buffer);
	int status;

	if (fork() == 0) {
		struct neat_segment *segment;
		struct neat_buffer *same;

		OK(neat_segment_open("selftest", &segment));
		CHECK(neat_buffer_open(segment, id ^ UINT64_C(1) << 40, &same) == -ENOENT);
		OK(neat_buffer_open(segment, id, &same));
		fill(same, 6);
		_exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0);
	CHECK(holds(buffer, 0, NBYTES, 6));
}

static int count_own(const struct neat_hold *hold, void *count)
{
	*(int *)count += hold->pid == getpid() && hold->nbytes == NBYTES;
	return 0;
}

static void test_pools_and_listing(struct neat_segment *segment)
{
	struct neat_buffer *first, *second;
	struct neat_pool *pool;
	int count = 0;

	OK(neat_pool_create(segment, 1, NBYTES, &pool));
	OK(neat_pool_acquire(pool, 0, &first));
	CHECK(neat_pool_acquire(pool, 1000000, &second) == -ETIMEDOUT);
	OK(neat_segment_list_holds(segment, count_own, &count));
	CHECK(count == 1);
	neat_buffer_release(first);
	CHECK(neat_pool_get_available(pool) == 1);
	neat_pool_close(pool);
	/* Cut to 32 bits, this would fit. */
	CHECK(neat_buffer_alloc(segment, (UINT64_C(1) << 32) + 4096, &first) == -ENOSPC);
}

static int create(const char *engine, const char *backing, struct neat_segment **segment)
{
	const struct neat_segment_config config = {
		.size = sizeof(config),
		.name = "selftest",
		/* More than the page allocator would give in place of CMA. */
		.nbytes = 12 << 20,
		.backing = backing,
		.engines = (const char *[]){ engine, NULL },
	};

	return neat_segment_create(&config, segment);
}

static void test_backing(const char *engine, const char *backing)
{
	struct neat_buffer *to, *from;
	struct neat_segment *segment;

	OK(create(engine, backing, &segment));
	test_recycled_memory_is_zeroed(segment);
	test_pools_and_listing(segment);
	OK(neat_buffer_alloc(segment, NBYTES, &to));
	OK(neat_buffer_alloc(segment, NBYTES, &from));
	test_the_engine_moves_bytes(engine, to, from);
	if (!(neat_segment_get_info(segment)->flags & NEAT_SEGMENT_UNCACHED))
		test_nobody_is_taken_for_coherent(engine, to);
	test_export_and_import(to);
	test_another_process_shares_it(from);
	printf("passed: %zu-bit, %s on %s\n", 8 * sizeof(void *), engine,
	       neat_segment_get_info(segment)->backing);
	fflush(stdout);
	neat_buffer_release(to);
	neat_buffer_release(from);
	neat_segment_close(segment);
}

static void test_it_is_beyond_31_bits(const char *backing)
{
	struct neat_segment *segment;

	/* Until 6.0, 32-bit Arm takes no mask that leaves out some of the memory. */
	if (neat_engine_bind("narrow", NULL, 31, 0)) {
		CHECK(strstr(neat_last_error(), "31 address bits"));
	} else {
		CHECK(create("narrow", backing, &segment) == -EOPNOTSUPP);
		CHECK(strstr(neat_last_error(), "31-bit DMA mask does not reach"));
		OK(neat_engine_unbind("narrow"));
	}
	printf("passed: a 31-bit engine is refused %s\n", backing);
}

int main(int argc, char **argv)
{
	const char *backend;

	if (argc < 3) {
		fprintf(stderr, "usage: %s ENGINE BACKING...\n", argv[0]);
		return 2;
	}
	OK(neat_backend_name(&backend));
	CHECK(!strcmp(backend, "kernel"));
	for (int i = 2; i < argc; i++)
		if (*argv[i] == '-')
			test_it_is_beyond_31_bits(argv[i] + 1);
		else
			test_backing(argv[1], argv[i]);
	return 0;
}
