// SPDX-License-Identifier: Apache-2.0
/* Threads send, relay, receive, open and close on one channel. Built with the sanitizers. */
#undef NDEBUG
#include <assert.h>
#include <errno.h>
#include <neat.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROUNDS 12
#define FRAMES 60
#define MS 1000000

static struct neat_segment *segment;
static atomic_bool done;
static atomic_int received;

static void *publish_frames(void *publisher)
{
	struct neat_view view = { sizeof(view), .item_bytes = 4, .dtype = "<i4" };
	struct neat_pool *pool;

	assert(!neat_pool_create(segment, 3, sizeof(int), &pool));
	for (int frame = 0; frame < FRAMES; frame++) {
		struct neat_message message = { sizeof(message), sizeof(frame), .view = &view,
						.meta = &frame };
		struct neat_mapping *mapping;

		if (frame % 7)
			assert(!neat_pool_acquire(pool, -1, &message.buffer));
		else
			assert(!neat_buffer_alloc(segment, sizeof(int), &message.buffer));
		assert(!neat_buffer_map(message.buffer, NEAT_WRITE, 0, 0, 0, -1, &mapping));
		memcpy(neat_mapping_get_data(mapping), &frame, sizeof(frame));
		assert(!neat_mapping_close(mapping));
		view.offset = 1;
		assert(neat_publisher_send(publisher, &message, -1) == -EINVAL);
		view.offset = 0;
		assert(!neat_publisher_send(publisher, &message, -1));
		neat_buffer_release(message.buffer);
	}
	neat_pool_close(pool);
	return NULL;
}

static void check_and_release(struct neat_buffer *buffer, int frame)
{
	struct neat_mapping *mapping;

	assert(!neat_buffer_map(buffer, NEAT_READ, 0, 0, 0, -1, &mapping));
	neat_buffer_release(buffer);
	assert(!memcmp(neat_mapping_get_data(mapping), &frame, sizeof(frame)));
	assert(!neat_mapping_close(mapping));
	received++;
}

/* Number 0 is the relay, and number 1 listens to it. */
static void *subscribe(void *argument)
{
	unsigned int number = (uintptr_t)argument, seed = number;

	while (!done) {
		struct neat_publisher *relay = NULL;
		struct neat_subscriber *subscriber;
		struct neat_buffer *last = NULL;
		int frame, last_frame = 0;

		assert(!neat_subscriber_open(number == 1 ? "relayed" : "race", rand_r(&seed) % 4,
					     &subscriber));
		assert(number || !neat_publisher_open("relayed", 2, &relay));
		assert(rand_r(&seed) % 2 || neat_subscriber_get_fd(subscriber) >= 0);
		for (int left = rand_r(&seed) % 50; left; left--) {
			struct neat_message message = { sizeof(message), sizeof(frame),
							.meta = &frame };
			int err = neat_subscriber_recv(subscriber, MS, &message);

			if (err == -ETIMEDOUT)
				continue;
			assert(!err && (!relay || !neat_publisher_send(relay, &message, -1)));
			if (last)
				check_and_release(last, last_frame);
			last = message.buffer;
			last_frame = frame;
		}
		neat_subscriber_close(subscriber);
		neat_publisher_close(relay);
		if (last)
			check_and_release(last, last_frame);
	}
	return NULL;
}

int main(void)
{
	struct neat_segment_config config = { sizeof(config), .name = "channel-race",
					      .nbytes = 8 << 20 };
	struct neat_segment_usage usage;
	pthread_t subscribers[4], sender;

	assert(!neat_segment_create(&config, &segment));
	for (uintptr_t i = 0; i < 4; i++)
		assert(!pthread_create(&subscribers[i], NULL, subscribe, (void *)i));
	for (int round = 0; round < ROUNDS; round++) {
		struct neat_publisher *publisher;

		assert(!neat_publisher_open("race", 1 + round % 3, &publisher));
		assert(neat_publisher_wait(publisher, 2, -1) >= 2);
		assert(!pthread_create(&sender, NULL, publish_frames, publisher));
		publish_frames(publisher);
		pthread_join(sender, NULL);
		neat_publisher_close(publisher);
	}
	done = true;
	for (int i = 0; i < 4; i++)
		pthread_join(subscribers[i], NULL);
	/* A closed relay's thread lets go a moment after its subscriber. */
	for (int tries = 3000; tries && !neat_segment_get_usage(segment, &usage) && usage.used;
	     tries--)
		usleep(10000);
	assert(received && !usage.used);
	neat_segment_close(segment);
	return 0;
}
