// SPDX-License-Identifier: Apache-2.0
/* Threads race every memory call on one segment. Built with the sanitizers. */
#undef NDEBUG
#include <assert.h>
#include <errno.h>
#include <neat.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define THREADS 4
#define ROUNDS 1500

static struct neat_segment *segment;
static struct neat_pool *pool;

static int visit_hold(const struct neat_hold *hold, void *context)
{
	struct neat_segment_usage usage;

	/* A visitor may call back in. */
	assert(hold->nbytes);
	return neat_segment_get_usage(context, &usage);
}

/* Nobody else may write to a buffer while this thread holds it. */
static void write_and_release(struct neat_buffer *buffer, int mark)
{
	size_t nbytes = neat_buffer_get_nbytes(buffer);
	struct neat_mapping *mapping;
	unsigned char *bytes;

	assert(!neat_buffer_map(buffer, NEAT_READ_WRITE, 0, 0, 0, -1, &mapping));
	neat_buffer_release(buffer);
	bytes = memset(neat_mapping_get_data(mapping), mark, nbytes);
	sched_yield();
	assert(bytes[0] == mark && bytes[nbytes - 1] == mark);
	assert(!neat_mapping_close(mapping));
}

static void *work(void *argument)
{
	unsigned seed = (uintptr_t)argument, mark = seed;

	for (int round = 0; round < ROUNDS; round++) {
		struct neat_buffer *buffer, *second;
		struct neat_segment *other;
		struct neat_pool *brief;

		switch (rand_r(&seed) % 5) {
		case 0:
			assert(!neat_pool_acquire(pool, -1, &buffer));
			break;
		case 1:
			assert(!neat_buffer_alloc(segment, 1 + rand_r(&seed) % 9000, &buffer));
			assert(!neat_segment_list_holds(segment, visit_hold, segment));
			break;
		case 2:
			assert(!neat_pool_create(segment, 2, 100, &brief));
			assert(!neat_pool_acquire(brief, 0, &buffer));
			neat_pool_close(brief);
			break;
		case 3:
			assert(!neat_pool_acquire(pool, -1, &buffer));
			assert(!neat_segment_open("race", &other));
			assert(!neat_buffer_open(other, neat_buffer_get_id(buffer), &second));
			neat_segment_close(other);
			write_and_release(buffer, mark);
			neat_buffer_release(second);
			continue;
		default:
			assert(neat_pool_create(segment, 3, 1 << 20, &brief) == -ENOSPC);
			assert(strstr(neat_last_error(), "no room"));
			continue;
		}
		write_and_release(buffer, mark);
	}
	return NULL;
}

static void check_struct_sizes(void)
{
	struct {
		struct neat_segment_config config;
		uint64_t newer;
	} longer = { { .size = sizeof(longer), .name = "race", .nbytes = 1 << 20 }, 1 };

	assert(neat_segment_create(&longer.config, &segment) == -E2BIG);
	longer.config.size = sizeof(longer.config) - 1;
	assert(neat_segment_create(&longer.config, &segment) == -EINVAL);
	longer.config.size = sizeof(longer);
	longer.newer = 0;
	assert(!neat_segment_create(&longer.config, &segment));
}

int main(void)
{
	struct neat_segment_usage usage;
	pthread_t threads[THREADS];

	check_struct_sizes();
	assert(!neat_pool_create(segment, 2, 5000, &pool));
	for (uintptr_t i = 0; i < THREADS; i++)
		assert(!pthread_create(&threads[i], NULL, work, (void *)(i + 1)));
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	neat_pool_close(pool);
	assert(!neat_segment_get_usage(segment, &usage) && !usage.used);
	neat_segment_close(segment);
	assert(neat_segment_open("race", &segment) == -ENOENT);
	return 0;
}
