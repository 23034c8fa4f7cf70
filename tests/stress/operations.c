// SPDX-License-Identifier: Apache-2.0
/* What a worker does. Each call lists the errors that a race can rightly give it. */
#include <sys/socket.h>
#include <sys/wait.h>

#include "worker.h"

#define HANG (60000 * MS)
#define BRIEFLY (MS / 5)
#define STEP 512

struct neat_segment *segment_get(const struct process *process, const char *name)
{
	struct neat_segment_config config = {
		sizeof(config),
		.nbytes = 4 << 20,
		.name = name,
		.backing = process->backing,
		.engines = (const char *[]){ process->engine, NULL },
	};
	struct neat_segment *segment;

	while (!WORKS(neat_segment_open(name, &segment), ENOENT) &&
	       !WORKS(neat_segment_create(&config, &segment), EEXIST))
		;
	return segment;
}

static struct neat_mapping *map(struct neat_buffer *buffer, enum neat_mode mode)
{
	struct neat_mapping *mapping;

	WORKS(neat_buffer_map(buffer, mode, 0, 0, 0, HANG, &mapping));
	return mapping;
}

static bool shows(struct neat_mapping *mapping, uint64_t token)
{
	const uint64_t *words = neat_mapping_get_data(mapping);

	for (size_t at = 0; at < neat_mapping_get_length(mapping) / 8; at += STEP / 8)
		if (words[at] != token)
			return false;
	return true;
}

static void verify(struct thread *thread, struct item *item)
{
	item->view = item->view ?: map(item->buffer, NEAT_READ);
	CHECK(shows(item->view, item->token));
	if (below(&thread->seed, 2)) {
		WORKS(neat_mapping_close(item->view));
		item->view = NULL;
	}
}

static void release(struct thread *thread, struct item *item)
{
	struct neat_mapping *view = item->view ?: map(item->buffer, NEAT_READ);

	/* The view alone must keep it. */
	neat_buffer_release(item->buffer);
	CHECK(shows(view, item->token));
	WORKS(neat_mapping_close(view));
	*item = (struct item){ 0 };
}

static void keep(struct thread *thread, struct item *item, struct neat_buffer *buffer,
		 uint64_t token)
{
	if (item->buffer)
		release(thread, item);
	*item = (struct item){ .buffer = buffer, .token = token };
	verify(thread, item);
}

static void fill(struct thread *thread, struct item *item, struct neat_buffer *buffer, bool fresh)
{
	struct neat_mapping *mapping = map(buffer, NEAT_READ_WRITE);
	uint64_t *words = neat_mapping_get_data(mapping), token = draw(&thread->seed);

	CHECK(!fresh || shows(mapping, 0));
	for (size_t at = 0; at < neat_mapping_get_length(mapping) / 8; at += STEP / 8)
		words[at] = token;
	WORKS(neat_mapping_close(mapping));
	keep(thread, item, buffer, token);
}

static void allocate(struct thread *thread, struct item *item)
{
	struct neat_buffer *buffer;

	WORKS(neat_buffer_alloc(thread->process->segment, 8 + below(&thread->seed, 12000),
				&buffer));
	fill(thread, item, buffer, true);
}

static void acquire(struct thread *thread, struct item *item)
{
	struct neat_buffer *buffer;

	if (WORKS(neat_pool_acquire(thread->process->pool, BRIEFLY, &buffer), ETIMEDOUT))
		fill(thread, item, buffer, false);
}

static void share(struct thread *thread, struct item *item)
{
	keep(thread, item, neat_buffer_ref(thread->process->common), 0);
}

/* A segment and a pool that are gone before their buffer is. */
static void visit(struct thread *thread, struct item *item)
{
	char name[NEAT_NAME_MAX + 1];
	struct neat_segment *segment;
	struct neat_buffer *buffer;
	struct neat_pool *pool;

	snprintf(name, sizeof(name), "%s-brief", thread->process->name);
	segment = segment_get(thread->process, name);
	if (WORKS(neat_pool_create(segment, 2, 100, &pool), ESTALE)) {
		WORKS(neat_pool_acquire(pool, 0, &buffer));
		neat_pool_close(pool);
		fill(thread, item, buffer, true);
	}
	if (!below(&thread->seed, 3))
		WORKS(neat_segment_destroy(segment, below(&thread->seed, 2)), EBUSY);
	neat_segment_close(segment);
}

static int count_hold(const struct neat_hold *hold, void *segment)
{
	CHECK(hold->nbytes && hold->offset < neat_segment_get_info(segment)->size);
	return 0;
}

static int look_at(const char *name, void *unused)
{
	struct neat_segment_usage usage;
	struct neat_segment *segment;

	/* A visitor may call back in. */
	if (WORKS(neat_segment_open(name, &segment), ENOENT)) {
		WORKS(neat_segment_get_usage(segment, &usage));
		WORKS(neat_segment_list_holds(segment, count_hold, segment));
		neat_segment_close(segment);
	}
	return 0;
}

static void list(struct thread *thread, struct item *item)
{
	WORKS(neat_segment_list(look_at, NULL));
}

static void open_by_id(struct thread *thread, struct item *item)
{
	const char *name = neat_segment_get_info(neat_buffer_get_segment(item->buffer))->name;
	struct neat_segment *segment;
	struct neat_buffer *buffer;

	if (strcmp(name, thread->process->name))
		return;
	WORKS(neat_segment_open(name, &segment));
	/*
	 * Without the module, a DMA-BUF's fd must be taken from a holder, which may be leaving.
	 * With it, an id finds no buffer that only the subscribers of a gone publisher hold.
	 */
	if (WORKS(neat_buffer_open(segment, neat_buffer_get_id(item->buffer), &buffer),
		  strcmp(thread->process->backing, "heap")			      ? EACCES
		  : thread->process->engine && neat_buffer_is_read_only(item->buffer) ? ENOENT
										      : 0))
		keep(thread, item, buffer, item->token);
	neat_segment_close(segment);
}

static void subscribe(struct thread *thread, struct item *item)
{
	char channel[NEAT_NAME_MAX + 1];

	snprintf(channel, sizeof(channel), "%s-%u", thread->process->name,
		 below(&thread->seed, WORKERS));
	neat_subscriber_close(thread->subscriber);
	WORKS(neat_subscriber_open(channel, below(&thread->seed, 2), &thread->subscriber));
}

/* The item may be one that was received: then this is a relay. */
static void publish(struct thread *thread, struct item *item)
{
	struct neat_message message = { sizeof(message), sizeof(item->token), item->buffer,
					.meta = &item->token };

	WORKS(neat_publisher_send(thread->process->publisher, &message, BRIEFLY), ETIMEDOUT);
}

static void receive(struct thread *thread, struct item *item)
{
	uint64_t token;
	struct neat_message message = { sizeof(message), sizeof(token), .meta = &token };

	if (!thread->subscriber)
		subscribe(thread, item);
	if (WORKS(neat_subscriber_recv(thread->subscriber, BRIEFLY, &message), ETIMEDOUT)) {
		keep(thread, item, message.buffer, token);
		atomic_fetch_add_explicit(&thread->process->report->received, 1,
					  memory_order_relaxed);
	}
}

/* For a while, only the socket holds it. */
static void pass(struct thread *thread, struct item *item)
{
	uint64_t token = item->token;
	struct neat_buffer *buffer;
	int ends[2];

	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	WORKS(neat_buffer_send(item->buffer, ends[0]));
	release(thread, item);
	acquire(thread, item);
	WORKS(neat_buffer_recv(ends[1], &buffer));
	keep(thread, item, buffer, token);
	close(ends[0]);
	close(ends[1]);
}

static void export(struct thread *thread, struct item *item)
{
	enum neat_mode mode = neat_buffer_is_read_only(item->buffer) ? NEAT_READ : NEAT_READ_WRITE;
	struct neat_buffer *buffer;
	int fd;

	if (!WORKS(neat_buffer_export(item->buffer, mode, &fd), EOPNOTSUPP))
		return;
	WORKS(neat_buffer_import(fd, NULL, NULL, &buffer));
	close(fd);
	/* A stand-in has the DMA-BUF's size, which is whole pages. */
	if (neat_buffer_get_id(buffer) == neat_buffer_get_id(item->buffer))
		keep(thread, item, buffer, item->token);
	else
		neat_buffer_release(buffer);
}

static void use(struct thread *thread, struct item *item)
{
	const char *engine = below(&thread->seed, 2) ? thread->process->engine : NULL;
	struct neat_use *use;

	if (engine ? WORKS(neat_buffer_use(item->buffer, engine, NEAT_READ, 0, 0, HANG, &use),
			   ENODEV)
		   : WORKS(neat_buffer_use_fd(item->buffer, NEAT_READ, HANG, &use), EOPNOTSUPP)) {
		verify(thread, item);
		WORKS(neat_use_end(use), ENODEV);
	}
}

static void copy(struct thread *thread, struct item *item)
{
	uint64_t nbytes = neat_buffer_get_nbytes(item->buffer);
	const char *engine = thread->process->engine;
	struct neat_buffer *to;

	if (!engine)
		return;
	WORKS(neat_buffer_alloc(thread->process->segment, nbytes, &to));
	if (WORKS(neat_engine_copy_buffer(engine, to, 0, item->buffer, 0, nbytes, HANG), ENODEV,
		  ECANCELED))
		keep(thread, item, to, item->token);
	else
		neat_buffer_release(to);
}

/* The child's view must stay as it is while the parent moves on. */
static void split(struct thread *thread, struct item *item)
{
	pid_t child;
	int status;

	if (!thread->process->may_fork)
		return;
	item->view = item->view ?: map(item->buffer, NEAT_READ);
	child = fork();
	if (!child) {
		usleep(500);
		CHECK(shows(item->view, item->token));
		_exit(0);
	}
	release(thread, item);
	acquire(thread, item);
	CHECK(waitpid(child, &status, 0) == child && !status);
}

static const struct operation {
	void (*run)(struct thread *thread, struct item *item);
	int weight;
	bool needs_buffer;
	char doing; /* allocating, mapping, sending, or other */
} operations[] = {
	{ allocate, 8, false, 'a' }, { acquire, 10, false, 'a' }, { visit, 2, false, 'a' },
	{ release, 8, true, 'a' },   { verify, 8, true, 'm' },	  { open_by_id, 2, true, 'm' },
	{ export, 3, true, 'm' },    { use, 3, true, 'm' },	  { copy, 3, true, 'm' },
	{ publish, 20, true, 's' },  { receive, 24, false, 's' }, { subscribe, 1, false, 's' },
	{ pass, 2, true, 's' },	     { list, 1, false, 'o' },	  { split, 1, true, 'o' },
	{ share, 4, false, 'm' },
};

void operate(struct thread *thread)
{
	struct item *item = &thread->items[below(&thread->seed, LENGTH(thread->items))];
	const struct operation *chosen;

	do
		chosen = &operations[below(&thread->seed, LENGTH(operations))];
	while (below(&thread->seed, 24) >= chosen->weight ||
	       (chosen->needs_buffer && !item->buffer));
	atomic_store_explicit(&thread->process->report->doing, chosen->doing, memory_order_relaxed);
	chosen->run(thread, item);
}

void let_go(struct thread *thread)
{
	neat_subscriber_close(thread->subscriber);
	for (size_t i = 0; i < LENGTH(thread->items); i++)
		if (thread->items[i].buffer)
			release(thread, &thread->items[i]);
}
