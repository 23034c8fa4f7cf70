// SPDX-License-Identifier: Apache-2.0
/*
 * Acquire, map, unmap and release a frame of a warm pool, beside malloc() and free() of 64 bytes.
 * Prints the seconds of each.
 */
#include <pthread.h>
#include <unistd.h>

#include "bench.h"

#define CALLS 10000
#define ROUNDS 10000 /* several seconds, to outlast a burst of background load */

static struct neat_pool *pool;
/* Keeps the compiler from optimising the allocation away. */
static void *volatile address;

static inline void by_pool(void)
{
	struct neat_mapping *mapping;
	struct neat_buffer *buffer;

	check(neat_pool_acquire(pool, -1, &buffer));
	check(neat_buffer_map(buffer, NEAT_WRITE, 0, 0, 0, -1, &mapping));
	address = neat_mapping_get_data(mapping);
	check(neat_mapping_close(mapping));
	neat_buffer_release(buffer);
}

static inline void by_malloc(void)
{
	address = malloc(64);
	free(address);
}

static inline void time_round(void (*call)(void), double *best)
{
	double start = now();

	for (int i = 0; i < CALLS; i++)
		call();
	keep_best(best, (now() - start) / CALLS);
}

static void race(void)
{
	double ours = 0, theirs = 0;

	for (int i = 0; i < ROUNDS; i++) {
		time_round(by_pool, &ours);
		time_round(by_malloc, &theirs);
	}
	printf("%g %g\n", ours, theirs);
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

int main(void)
{
	char name[32];
	struct neat_segment_config config = { sizeof(config), .nbytes = 16 << 20, .name = name };
	struct neat_segment *segment;
	pthread_t thread;

	snprintf(name, sizeof(name), "bench-%d", getpid());
	check(neat_segment_create(&config, &segment));
	check(neat_pool_create(segment, 4, FRAME_BYTES, &pool));
	/* Until there is a second thread, glibc leaves the atomic instructions out of its locks. */
	if (pthread_create(&thread, NULL, idle, NULL))
		return 1;
	race();
	neat_pool_close(pool);
	neat_segment_close(segment);
	return 0;
}
