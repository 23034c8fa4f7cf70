// SPDX-License-Identifier: Apache-2.0
/*
 * Damages a segment's table, a channel's queue and the packets on its socket, while using them.
 * A call may then fail, but must end in time, and must not lead outside the segment's data.
 *
 * scribble SEED ROUNDS
 */
#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "damage.h"

#define PAGES 100
#define GUARD (64 << 20)

static uint64_t calls, errors;
static struct neat_segment *segment;
static struct neat_pool *pool;
static struct neat_publisher *publisher;
static struct neat_subscriber *subscriber;
static struct neat_buffer *held[4];

/* ASan does not watch mappings, so each of libneat's gets a wide margin that faults. */
void *__real_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *address, size_t length);

void *__wrap_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	char *room = __real_mmap(NULL, length + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
				 -1, 0);

	CHECK(!address && room != MAP_FAILED);
	return __real_mmap(room + GUARD, length, protection, flags | MAP_FIXED, fd, offset);
}

int __wrap_munmap(void *address, size_t length)
{
	return __real_munmap((char *)address - GUARD, length + 2 * GUARD);
}

static bool tried(int result)
{
	calls++;
	errors += result < 0 && result != -ETIMEDOUT;
	CHECK(result >= 0 || *neat_last_error());
	return result >= 0;
}

static struct connection *first_connection(void)
{
	struct connection *connection = NULL;
	struct peer *peer;

	endpoint_lock(&publisher->endpoint);
	peer = LIST_FIRST(&publisher->peers);
	if (peer)
		connection = connection_get(peer->connection);
	endpoint_unlock(&publisher->endpoint);
	return connection;
}

static void damage(int target)
{
	struct connection *connection = first_connection();

	if (target == 0)
		scribble_on_table(segment);
	else if (connection && target == 1)
		scribble_on_queue(connection);
	else if (connection)
		send_bad_packet(connection->socket, below(&seed, PACKET_BUFFER + 1), held[0]);
	if (connection)
		connection_put(connection);
}

static void check_info(const struct neat_segment_info *info)
{
	CHECK(info->engine_count <= NEAT_ENGINES_MAX && info->cpu <= NEAT_CPU_NONE);
	for (uint32_t i = 0; i < info->engine_count; i++)
		CHECK(*(const char *)&info->engines[i].read_only >> 1 == 0);
	for (const char *c = info->name; *c; c++)
		CHECK(*c > ' ' && *c <= '~');
}

/* Touch the last byte that the buffer, and a view of it, claim to have. */
static void keep(struct neat_buffer *buffer, const struct neat_view *view)
{
	struct neat_buffer **place = &held[below(&seed, LENGTH(held))];
	struct host_link *host = host_of(buffer->segment->link);
	uint64_t nbytes = neat_buffer_get_nbytes(buffer), span = 0;
	struct neat_mapping *mapping;

	check_info(&host->link.info);
	if (view && view->size && view->image.format) {
		WORKS(neat_image_layout((struct neat_image[]){ view->image }, &span, NULL));
	} else if (view && view->size) {
		span = view->offset + view->item_bytes;
		for (uint32_t axis = 0; axis < view->axes; axis++)
			span += view->strides[axis] > 0
					? (view->shape[axis] - 1) * view->strides[axis]
					: 0;
	}
	CHECK(span <= nbytes);
	if (tried(neat_buffer_map(buffer, NEAT_READ, 0, 0, 0, MS, &mapping))) {
		const volatile char *data = neat_mapping_get_data(mapping);

		CHECK(data >= host->data &&
		      nbytes <= (uint64_t)(host->data + PAGES * getpagesize() - data));
		(void)data[nbytes - 1];
		tried(neat_mapping_close(mapping));
	}
	neat_buffer_release(*place);
	*place = buffer;
}

static int check_hold(const struct neat_hold *hold, void *unused)
{
	CHECK(strlen(hold->command) < sizeof(hold->command));
	return 0;
}

static int hand_over(struct neat_buffer *buffer)
{
	struct neat_view view = { sizeof(view),	       4, "<i4", .axes = 2, .shape = { 4, 8 },
				  .strides = { 32, 4 } };
	struct neat_message message = { sizeof(message), 4, buffer, &view, "meta" };

	if (below(&seed, 2)) {
		view.image = (struct neat_image){ sizeof(view.image), NEAT_FORMAT_NV12, 8, 8 };
		WORKS(neat_image_layout(&view.image, NULL, NULL));
	}
	return neat_publisher_send(publisher, &message, 0);
}

static void use(void)
{
	static char meta[NEAT_META_MAX];
	struct neat_view view;
	struct neat_message message = { sizeof(message), sizeof(meta), .view = &view,
					.meta = meta };
	struct neat_buffer *buffer, *some = held[below(&seed, LENGTH(held))];
	struct neat_segment_usage usage;
	struct neat_segment *second;
	int ends[2];

	switch (below(&seed, 10)) {
	case 0:
		if (tried(neat_buffer_alloc(segment, 128 + below(&seed, 40000), &buffer)))
			keep(buffer, NULL);
		break;
	case 1:
		if (!tried(neat_segment_open(segment_name(segment), &second)))
			break;
		if (some && tried(neat_buffer_open(second, neat_buffer_get_id(some), &buffer)))
			keep(buffer, NULL);
		tried(neat_segment_list_holds(second, check_hold, NULL));
		if (tried(neat_segment_get_usage(second, &usage)))
			CHECK(usage.used <= PAGES * (uint64_t)getpagesize() &&
			      usage.buffers <= PAGES);
		neat_segment_close(second);
		break;
	case 2:
		CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
		send_bad_packet(ends[0], PACKET_BUFFER, some);
		if (tried(neat_buffer_recv(ends[1], &buffer)))
			keep(buffer, NULL);
		close(ends[0]);
		close(ends[1]);
		break;
	case 3:
		/* Sent back into its own channel, an item would keep its subscriber's socket open.
		 */
		if (some && !some->origin)
			tried(hand_over(some));
		break;
	case 4 ... 6:
		if (tried(neat_pool_acquire(pool, 0, &buffer))) {
			tried(hand_over(buffer));
			neat_buffer_release(buffer);
		}
		break;
	default:
		if (tried(neat_subscriber_recv(subscriber, below(&seed, 2) * MS / 20, &message)))
			keep(message.buffer, &view);
	}
}

/* A forked child still has the table and the queue mapped, and writes while a call reads. */
static pid_t start_scribbler(int target)
{
	struct connection *connection = first_connection();
	pid_t child = fork();

	for (alarm(child ? 120 : 10); !child; usleep(below(&seed, 20)))
		target ? scribble_on_queue(connection) : scribble_on_table(segment);
	connection_put(connection);
	return child;
}

static void *publish_one(void *unused)
{
	struct neat_buffer *buffer;

	WORKS(neat_pool_acquire(pool, -1, &buffer));
	while (!WORKS(hand_over(buffer), EPROTO))
		;
	neat_buffer_release(buffer);
	return NULL;
}

/* Damage that looks sane leaves the publisher waiting for its pool, and the subscriber for it. */
static void deadlock(bool skip)
{
	struct neat_message message = { sizeof(message) };
	struct connection *connection = first_connection();
	struct neat_buffer *others[7];
	pthread_t thread;

	for (size_t i = 0; i < LENGTH(others); i++)
		WORKS(neat_pool_acquire(pool, 0, &others[i]));
	publish_one(NULL);
	if (skip) {
		connection->ring->tail++;
	} else {
		WORKS(neat_subscriber_recv(subscriber, -1, &message));
		neat_buffer_release(message.buffer);
		connection->ring->returned[0] = 0;
	}
	connection_put(connection);
	CHECK(!pthread_create(&thread, NULL, publish_one, NULL));
	CHECK(neat_subscriber_recv(subscriber, -1, &message) == -EPROTO);
	pthread_join(thread, NULL);
	for (size_t i = 0; i < LENGTH(others); i++)
		neat_buffer_release(others[i]);
}

static void play_round(int round)
{
	int target = round % 3, flags = round < 2 ? 0 : below(&seed, 2);
	char name[32];
	struct neat_segment_config config = { sizeof(config), .nbytes = PAGES * getpagesize(),
					      .name = name,
					      .engines = (const char *[]){ "mla", NULL } };
	pid_t scribbler = 0;

	alarm(120);
	snprintf(name, sizeof(name), "scribbled-%d", round);
	WORKS(neat_segment_create(&config, &segment));
	WORKS(neat_pool_create(segment, 8, 128, &pool));
	WORKS(neat_subscriber_open(name, flags, &subscriber));
	WORKS(neat_publisher_open(name, 2, &publisher));
	CHECK(below(&seed, 2) || neat_subscriber_get_fd(subscriber) >= 0);
	if (round < 2)
		deadlock(round);
	else if (target < 2 && !below(&seed, 8))
		scribbler = start_scribbler(target);
	for (int step = 0, rarity = 1 + below(&seed, 12); step < 150; step++) {
		if (!scribbler && !below(&seed, rarity))
			damage(target);
		use();
	}
	if (scribbler) {
		kill(scribbler, SIGKILL);
		CHECK(waitpid(scribbler, NULL, 0) == scribbler);
	}
	for (size_t i = 0; i < LENGTH(held); held[i++] = NULL)
		neat_buffer_release(held[i]);
	neat_subscriber_close(subscriber);
	/* However the queue looks, a subscriber that has gone keeps nothing. */
	if (target)
		EVENTUALLY(neat_pool_get_available(pool) == 8);
	neat_publisher_close(publisher);
	neat_pool_close(pool);
	WORKS(neat_segment_destroy(segment, true));
	neat_segment_close(segment);
}

int main(int argc, char **argv)
{
	int fds = count_fds();

	seed = strtoull(argv[1], NULL, 0);
	for (int round = 0; round < atoi(argv[2]); round++) {
		play_round(round);
		EVENTUALLY(count_fds() == fds);
	}
	printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", scribbles, packets, calls,
	       errors);
	return 0;
}
