// SPDX-License-Identifier: Apache-2.0
/*
 * Two processes that poll, passing a 3 MB frame or one cache line back and forth.
 * Prints the one-way latency of each in seconds: the best of interleaved rounds.
 */
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

#define TRIPS 1000
#define ROUNDS 8000 /* several seconds, to outlast a burst of background load */
#define TIMEOUT_NS INT64_C(30000000000)

static struct neat_pool *pool;
static struct neat_publisher *publisher;
static struct neat_subscriber *subscriber;
static _Atomic uint64_t *lines;
static uint64_t count;
static int side;

static void send_frame(void)
{
	struct neat_message message = { .size = sizeof(message), .timestamp_ns = -1 };

	check(neat_pool_acquire(pool, TIMEOUT_NS, &message.buffer));
	check(neat_publisher_send(publisher, &message, TIMEOUT_NS));
	neat_buffer_release(message.buffer);
}

static void recv_frame(void)
{
	struct neat_message message = { .size = sizeof(message) };

	check(neat_subscriber_recv(subscriber, TIMEOUT_NS, &message));
	neat_buffer_release(message.buffer);
}

/* Each side writes its own cache line, just as each end of a channel writes its own ring. */
static void send_line(void)
{
	atomic_store_explicit(&lines[side * 32], ++count, memory_order_release);
}

static void recv_line(void)
{
	while (atomic_load_explicit(&lines[!side * 32], memory_order_acquire) < count + side)
		;
}

static void time_round(void (*send)(void), void (*recv)(void), double *best)
{
	double start = now();

	for (int trip = 0; trip < TRIPS; trip++) {
		(side ? recv : send)();
		(side ? send : recv)();
	}
	keep_best(best, (now() - start) / TRIPS / 2);
}

int main(void)
{
	char names[2][32];
	struct neat_segment_config config = { sizeof(config), .nbytes = 16 << 20 };
	struct neat_segment *segment;
	double frame = 0, line = 0;
	int status = 0;

	lines = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (int i = 0; i < 2; i++)
		snprintf(names[i], sizeof(names[i]), "bench-%d-%d", getpid(), i);
	side = !fork();
	config.name = names[side];
	check(neat_segment_create(&config, &segment));
	check(neat_pool_create(segment, 4, FRAME_BYTES, &pool));
	check(neat_subscriber_open(names[!side], NEAT_SUBSCRIBER_POLL, &subscriber));
	check(neat_publisher_open(names[side], 16, &publisher));
	check(neat_publisher_wait(publisher, 1, TIMEOUT_NS));
	for (int i = 0; i < ROUNDS; i++) {
		time_round(send_frame, recv_frame, &frame);
		time_round(send_line, recv_line, &line);
	}
	neat_publisher_close(publisher);
	neat_subscriber_close(subscriber);
	neat_pool_close(pool);
	neat_segment_close(segment);
	if (!side && wait(&status) > 0)
		printf("%g %g\n", frame, line);
	return !!status;
}
