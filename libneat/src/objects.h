/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The objects behind the public handles.
 *
 * One mutex per segment guards the segment, its buffers, their mappings and uses,
 * and its pools. The registry's mutex is taken before it. No callback of the
 * application runs under either, since it may call back in, or fork.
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
	size_t refs; /* the handle, and one for each buffer and open pool */
	void *by_id; /* tsearch() tree of the buffers that are not HOLD_GONE */
	LIST_HEAD(, neat_buffer) buffers;
	struct neat_mapping *spare_mapping; /* saves the frame path a malloc() */
	bool fork_failed;
	LIST_ENTRY(neat_segment) registered;
};

enum hold_state {
	HOLD_TAKEN,
	HOLD_INHERITED, /* known from before a fork(), and taken at the first use */
	HOLD_GONE,	/* the parent let go first */
};

struct neat_buffer {
	struct extent extent; /* first: the tree's key is the id that it starts with */
	struct neat_segment *segment;
	size_t refs; /* handles, mappings and uses; 0 while idle in a pool */
	enum hold_state state;
	void *address;
	void *snapshot;	    /* during a fork() that could not give the child a hold */
	bool address_given; /* outside any mapping, so it counts as a view at fork() */
	int use_fd;	    /* or -1 */
	LIST_HEAD(, neat_mapping) mappings;
	LIST_HEAD(, neat_use) uses;
	struct neat_pool *pool;
	uint32_t pool_index;
	uint32_t pool_turn;
	void (*on_release)(void *context);
	void *release_context;
	bool own;		 /* this process carved it, or brought it in from outside neat */
	bool sent;		 /* through a channel, ever */
	LIST_HEAD(, loan) loans; /* those that stand */
	struct receipt *receipt; /* if it came through a channel */
	LIST_ENTRY(neat_buffer) sibling;
};

struct neat_mapping {
	struct neat_buffer *buffer;
	struct access access;
	void *data;
	bool no_wait;
	bool finished;
	char label[96];
	LIST_ENTRY(neat_mapping) sibling;
};

struct neat_use {
	struct neat_buffer *buffer;
	struct job job;
	char engine[NEAT_NAME_MAX + 1];
	pthread_t thread;
	bool inherited; /* the job is the parent's to end */
	LIST_ENTRY(neat_use) sibling;
};

/* fork.c */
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
int config_check(const struct neat_segment_config *config, struct neat_segment_info *info);

/* holders.c, under the segment's lock. Only buffers that @wanted accepts are counted. */
typedef bool buffer_filter(struct neat_segment *segment, uint64_t id, void *context);
int holders_describe(struct neat_segment *segment, buffer_filter *wanted, void *context,
		     bool others_only, char *text, size_t capacity);

/* buffer.c, under the segment's lock. Adopting drops @extent if it fails. */
int buffer_adopt(struct neat_segment *segment, const struct extent *extent,
		 struct neat_buffer **buffer);
int buffer_carve(struct neat_segment *segment, uint64_t nbytes, struct neat_buffer **buffer);
struct neat_buffer *buffer_find(struct neat_segment *segment, uint64_t id);
int buffer_take_inherited(struct neat_buffer *buffer);
int buffer_mmap(struct neat_buffer *buffer);
void buffer_munmap(struct neat_buffer *buffer);
void buffer_forget(struct neat_buffer *buffer);
void buffer_free(struct neat_buffer *buffer);
void buffer_put_unlock(struct neat_buffer *buffer);

/* access.c, under the segment's lock. */
int access_check(struct neat_buffer *buffer, struct access *access);
int access_check_own_uses(struct neat_buffer *buffer, const struct access *access);

/* dmabuf.c: let go of the last reference once other processes have. */
void import_release_later(struct neat_buffer *buffer);

/* pool.c, under the segment's lock. */
bool pool_take_back(struct neat_buffer *buffer);
bool pool_has_reused(const struct neat_buffer *buffer);
void pool_note_fork(struct neat_pool *pool, bool child);

/* channel/endpoint.c: around the registry's own part of a fork(). */
void channels_before_fork(void);
void channels_after_fork(bool child);

/* channel/loan.c, under the segment's lock. */
/* The pid of a subscriber that has not returned the buffer, or -1. */
int loans_get_holder(const struct neat_buffer *buffer);
/* See to dead subscribers now, without waiting for the publisher's thread. */
void loans_reap(struct neat_buffer *buffer);
void loans_revoke(struct neat_buffer *buffer);
/* Needs no lock. A thread that has just received a message is likely to acquire a buffer next. */
void loans_prefetch(void);

/* channel/receipt.c, under the segment's lock. */
void receipt_note_put(struct neat_buffer *buffer);
void receipt_free(struct receipt *receipt);
bool receipt_needs_hold_at_fork(const struct receipt *receipt);
void receipt_inherit(struct neat_buffer *buffer);
bool receipt_was_returned(const struct receipt *receipt);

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

	if (buffer->extent.status)
		return atomic_load(buffer->extent.status);
	return segment->backend->get_status(segment->link, &buffer->extent);
}

/* Under the segment's lock: whether a subscriber or any other link has it. */
static inline bool buffer_is_elsewhere(const struct neat_buffer *buffer)
{
	/* In this order: a subscriber may pass the buffer on just before it returns it. */
	return (!LIST_EMPTY(&buffer->loans) && loans_get_holder(buffer) >= 0) ||
	       buffer_status(buffer) & STATUS_SHARED;
}

static inline bool access_overlaps(const struct access *a, const struct access *b)
{
	return a->offset < b->offset + b->length && b->offset < a->offset + a->length;
}

#endif
