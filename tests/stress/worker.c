// SPDX-License-Identifier: Apache-2.0
/*
 * One of a group of processes whose threads do random work on the same segments and channels.
 * When its stdin ends, it checks that all it lent has come back, and that it leaks no fd.
 *
 * worker REPORT NAME PLACE SEED THREADS FUSE BACKING [ENGINE]
 */
#include "worker.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#define POOL 4

static atomic_bool done;

static void *work(void *argument)
{
	struct thread *thread = argument;

	while (!done) {
		fuse_next_operation();
		operate(thread);
		atomic_fetch_add_explicit(&thread->process->report->operations, 1,
					  memory_order_relaxed);
	}
	let_go(thread);
	return NULL;
}

int main(int argc, char **argv)
{
	struct process process = { .name = argv[2], .backing = argv[7], .engine = argv[8] };
	int count = atoi(argv[5]), file = open(argv[1], O_RDWR), fds = count_fds();
	uint64_t seed = strtoull(argv[4], NULL, 0);
	struct thread threads[count];
	pthread_t ids[count];
	char channel[NEAT_NAME_MAX + 1];

	process.report =
		mmap(NULL, sizeof(struct report), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	CHECK(process.report != MAP_FAILED);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
	/* The sanitizers' own locks are not safe across a fork() with threads. */
	process.may_fork = true;
#endif
	process.report->doing = 'o';
	fuse_light(strtoull(argv[6], NULL, 0), process.report);
	process.segment = segment_get(&process, process.name);
	WORKS(neat_buffer_alloc(process.segment, 8, &process.common));
	WORKS(neat_pool_create(process.segment, POOL, 5000, &process.pool));
	snprintf(channel, sizeof(channel), "%s-%s", process.name, argv[3]);
	/* A child that the last one forked as it was killed has its socket for a moment. */
	EVENTUALLY(WORKS(neat_publisher_open(channel, 2, &process.publisher), EEXIST));

	for (int i = 0; i < count; i++) {
		threads[i] = (struct thread){ .process = &process, .seed = draw(&seed) };
		CHECK(!pthread_create(&ids[i], NULL, work, &threads[i]));
	}
	getchar();
	done = true;
	for (int i = 0; i < count; i++)
		pthread_join(ids[i], NULL);

	EVENTUALLY(neat_pool_get_available(process.pool) == POOL);
	neat_publisher_close(process.publisher);
	neat_buffer_release(process.common);
	neat_pool_close(process.pool);
	neat_segment_close(process.segment);
	EVENTUALLY(count_fds() == fds);
	return 0;
}
