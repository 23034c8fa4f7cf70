/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The objects behind the public handles.
 *
 * One mutex per segment guards the segment, its buffers, their mappings and jobs,
 * and its pools. The registry's mutex is taken before it. No callback of the
 * application runs under either, since it may call back in, or fork. The exception is
 * the destructor of user data, which may do neither.
 */
#ifndef NEAT_OBJECTS_H
#define NEAT_OBJECTS_H

#include <pthread.h>
#include <sys/queue.h>

#include "backend.h"
#include "error.h"

struct neat_segment {
	const struct backend *backend;
	struct link *link;
	pthread_mutex_t lock;
	size_t refs;	  /* the handle, and one for each buffer and open pool */
	void *by_id;	  /* tsearch() tree of the buffers that are not HOLD_GONE */
	void *by_address; /* likewise, of the buffers that are mapped */
	LIST_HEAD(, neat_buffer) buffers;
	struct neat_mapping *spare_mapping; /* the last one closed, reused to save a malloc() */
	bool fork_failed;
	LIST_ENTRY(neat_segment) registered;
};

enum hold_state {
	HOLD_TAKEN,
	HOLD_INHERITED, /* from before a fork(); the child takes its hold at the first access */
	HOLD_GONE,	/* the parent released it before the child took its hold */
};

struct neat_buffer;
struct reader;

/*
 * A layer above the core may let other processes read a buffer without a hold that the backend
 * counts. It tells the core through the two structs below. Their calls run under the segment's
 * lock.
 */
struct reader_ops {
	/* The pid of the process, or -1 while it is not reading. */
	int (*get_pid)(const struct reader *reader);
	/* Check now whether the process has died, and if so stop counting it as reading. */
	bool (*reap)(struct reader *reader);
	/* The core has taken the reader off the buffer's list. */
	void (*detached)(struct reader *reader);
};

/* In the sender: one process that the buffer was sent to. */
struct reader {
	const struct reader_ops *ops;
	LIST_ENTRY(reader) sibling;
};

struct origin_ops {
	/* A reference on the buffer was dropped. */
	void (*put)(struct neat_buffer *buffer);
	void (*free)(struct neat_buffer *buffer);
	/* Whether a child of fork() needs a hold of its own, even if it has no view. */
	bool (*needs_hold_at_fork)(const struct neat_buffer *buffer);
	void (*after_fork_in_child)(struct neat_buffer *buffer);
	/* In a child: whether the sender may have reused the buffer since the fork(). */
	bool (*is_stale)(const struct neat_buffer *buffer);
};

/* In the receiver: the way back to the sender. The buffer owns it. */
struct origin {
	const struct origin_ops *ops;
};

struct neat_buffer {
	struct hold hold; /* must be first: @by_id compares the id at its start */
	struct neat_segment *segment;
	size_t refs; /* handles, mappings and jobs; 0 while idle in a pool */
	enum hold_state state;
	void *address;
	void *snapshot;	    /* during a fork() that could not give the child a hold */
	bool address_given; /* outside any mapping, so it counts as a view at fork() */
	bool untracked;	    /* the backend knows that the address was given out */
	int use_fds[2];	    /* read-only and writable; or -1 */
	bool awaits_driver; /* hold_for_driver() has one of @refs */
	LIST_HEAD(, neat_mapping) mappings;
	LIST_HEAD(, neat_use) uses;
	struct neat_pool *pool;
	uint32_t pool_index;
	uint32_t pool_generation; /* how often it has returned to the pool since a fork() */
	void (*on_release)(void *context);
	void *release_context;
	struct user_data *user_data; /* a list */
	bool own;  /* this process carved it, or brought it in from outside neat */
	bool sent; /* it has had a reader */
	LIST_HEAD(, reader) readers;
	struct access sent_range; /* covers all that readers may be reading; or has no length */
	int64_t blocked_since_ns; /* when a writer began to wait for them, or 0 */
	struct origin *origin;	  /* or NULL */
	LIST_ENTRY(neat_buffer) sibling;
};

struct neat_mapping {
	struct neat_buffer *buffer;
	struct access access;
	void *data;
	bool no_wait;
	bool finished;
	bool sent; /* its bytes were sent to a reader while it was open */
	char label[96];
	LIST_ENTRY(neat_mapping) sibling;
};

struct neat_use {
	struct neat_buffer *buffer;   /* NULL once aborted: then the quarantine holds it */
	struct neat_segment *segment; /* once aborted, with a reference of its own */
	struct job job;
	bool writable_fd; /* for an external engine: which of the buffer's use_fds it gets */
	char engine[NEAT_NAME_MAX + 1];
	pthread_t thread;
	bool scoped;	/* @thread, which began it, is also the one that will end it */
	bool inherited; /* the job is the parent's to end */
	LIST_ENTRY(neat_use) sibling;
};

/* fork.c. Call it before adding handlers whose locks are taken ahead of the core's. */
void fork_watch(void);

/* registry.c */
int registry_lock_backend(const struct backend **backend);
void registry_lock(void);
void registry_unlock(void);
void registry_add(struct neat_segment *segment);
/* The segment after @segment, or the first. It may have no references left. */
struct neat_segment *registry_next(struct neat_segment *segment);

/* segment.c. Adopting needs the registry's lock, and detaches @link if it fails. */
int segment_adopt(const struct backend *backend, struct link *link, struct neat_segment **segment);
void segment_put_unlock(struct neat_segment *segment);

/* config.c */
int name_check(const char *kind, const char *name);
/* Look a group up by its name or its number. */
int group_find(const char *name, uint32_t *gid);
int config_check(const struct neat_segment_config *config, struct neat_segment_info *info);

/* holders.c, under the segment's lock. Only buffers that @wanted accepts are counted. */
typedef bool buffer_filter(struct neat_segment *segment, uint64_t id, void *context);
int holders_describe(struct neat_segment *segment, buffer_filter *wanted, void *context,
		     bool others_only, char *text, size_t capacity);

/* buffer.c, under the segment's lock. Adopting drops @hold if it fails. */
int buffer_adopt(struct neat_segment *segment, const struct hold *hold,
		 struct neat_buffer **buffer);
int buffer_carve(struct neat_segment *segment, uint64_t nbytes, struct neat_buffer **buffer);
struct neat_buffer *buffer_find(struct neat_segment *segment, uint64_t id);
struct neat_buffer *buffer_find_mapped(struct neat_segment *segment, const void *address);
int buffer_take_inherited(struct neat_buffer *buffer);
int buffer_mmap(struct neat_buffer *buffer);
void buffer_munmap(struct neat_buffer *buffer);
void buffer_forget(struct neat_buffer *buffer);
void buffer_free(struct neat_buffer *buffer);
void buffer_put_unlock(struct neat_buffer *buffer);

/* access.c, under the segment's lock. */
int access_check(struct neat_buffer *buffer, struct access *access);
int access_check_own_uses(struct neat_buffer *buffer, const struct access *access);

/* user_data.c, under the segment's lock. */
void user_data_destroy(struct neat_buffer *buffer);

/* dmabuf.c: drop the last reference once no other process holds the buffer. */
void import_release_later(struct neat_buffer *buffer);
/* Under the segment's lock: keep the buffer until no driver has its writable use_fds entry. */
void hold_for_driver(struct neat_buffer *buffer);

/* pool.c, under the segment's lock. */
bool pool_take_back(struct neat_buffer *buffer);
bool pool_has_reused(const struct neat_buffer *buffer);
void pool_note_fork(struct neat_pool *pool, bool child);

/* sharing.c, under the segment's lock. */
/* The pid of a process that is reading the buffer, or -1. */
int readers_get_pid(const struct neat_buffer *buffer);
/* Stop counting the readers that have died. */
void readers_reap(struct neat_buffer *buffer);
void readers_detach(struct neat_buffer *buffer);
/* Note that @range is being sent. */
void readers_add_range(struct neat_buffer *buffer, const struct access *range);
/* Whether @range was sent before, and has been mapped for writing ever since. */
bool readers_may_have_lost(const struct neat_buffer *buffer, const struct access *range);
/* Wait until no reader would see @access change its bytes. Drops the lock meanwhile. */
int readers_wait(struct neat_buffer *buffer, const struct access *access, int64_t timeout_ns);

static inline void segment_lock(struct neat_segment *segment)
{
	pthread_mutex_lock(&segment->lock);
}

static inline void segment_unlock(struct neat_segment *segment)
{
	pthread_mutex_unlock(&segment->lock);
}

static inline const char *segment_name(const struct neat_segment *segment)
{
	return segment->link->info.name;
}

static inline int buffer_take(struct neat_buffer *buffer)
{
	return buffer->state == HOLD_TAKEN ? 0 : buffer_take_inherited(buffer);
}

static inline uint32_t buffer_status(const struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;

	if (buffer->hold.status)
		return atomic_load(buffer->hold.status);
	return segment->backend->get_status(segment->link, &buffer->hold);
}

/* Under the segment's lock: whether a reader or any other link has it. */
static inline bool buffer_is_elsewhere(const struct neat_buffer *buffer)
{
	/* In this order: a reader may pass the buffer on just before it is done with it. */
	return (!LIST_EMPTY(&buffer->readers) && readers_get_pid(buffer) >= 0) ||
	       buffer_status(buffer) & STATUS_SHARED;
}

static inline bool access_overlaps(const struct access *a, const struct access *b)
{
	return a->offset < b->offset + b->length && b->offset < a->offset + a->length;
}

#endif
