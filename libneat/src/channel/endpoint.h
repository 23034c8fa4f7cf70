/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What publishers and subscribers share: a listening socket in the runtime folder,
 * and a thread that handles connections, hang-ups and the end of loans. Messages
 * do not pass through that thread.
 *
 * The publisher makes each connection, so a publisher that starts late reaches
 * every subscriber with its first message. A subscriber that starts late connects
 * to the publisher's socket only as a doorbell, to make it search the folder again.
 *
 * An endpoint's mutex is taken before the registry's. Each fd of a channel is made
 * and closed under one of the mutexes that fork() takes, since a child that kept a
 * copy would hide its parent's death.
 */
#ifndef NEAT_ENDPOINT_H
#define NEAT_ENDPOINT_H

#include "wire.h"

#define NO_GROUP UINT32_MAX

#define ROLE_PUBLISHER "publisher"
#define ROLE_ALL "all."
#define ROLE_LATEST "latest."

/* A socket is called CHANNEL@ROLE, and a subscriber's role ends with a random number. */
typedef char role_name[sizeof(ROLE_LATEST) + 8];

struct endpoint;

struct endpoint_ops {
	/*
	 * The thread's work, without the lock; @woken: one of its fds woke it.
	 * Returns the milliseconds until the next call, or -1 to wait for an fd.
	 */
	int (*service)(struct endpoint *endpoint, bool woken);
	/* These two under the lock. */
	bool (*is_idle)(struct endpoint *endpoint);
	void (*close_in_child)(struct endpoint *endpoint); /* in a forked child: close every fd */
};

/* The first member of a malloc()ed publisher or subscriber, which is freed with it. */
struct endpoint {
	pthread_mutex_t lock;
	const struct endpoint_ops *ops;
	char name[NEAT_NAME_MAX + 1];
	role_name role;
	uint32_t gid; /* of the group that shares the channel, or NO_GROUP */
	int folder, listener;
	int events; /* the thread's epoll */
	int wakeup; /* an eventfd in @events */
	pthread_t thread;
	bool closed;
	bool detached; /* closed; the thread frees it once no loan is out */
	bool inherited;
	LIST_ENTRY(endpoint) listed;
};

/* rendezvous.c */
int rendezvous_listen(struct endpoint *endpoint, const char *role);
void rendezvous_leave(struct endpoint *endpoint);
int rendezvous_connect(struct endpoint *endpoint, const char *role);
int rendezvous_accept(struct endpoint *endpoint);
void rendezvous_visit_subscribers(struct endpoint *endpoint,
				  void (*visit)(struct endpoint *endpoint, const char *role));

/* endpoint.c. This mutex covers the list of endpoints, and is the first that fork() takes. */
void forks_lock(void);
void forks_unlock(void);
/* Opening frees @endpoint if it fails. */
int endpoint_open(struct endpoint *endpoint, const struct endpoint_ops *ops, const char *name,
		  const char *group, const char *role);
int endpoint_watch(struct endpoint *endpoint, int socket);
void endpoint_unwatch(struct endpoint *endpoint, int socket);
void endpoint_wake(struct endpoint *endpoint);
void endpoint_close_unlock(struct endpoint *endpoint);

static inline void endpoint_lock(struct endpoint *endpoint)
{
	pthread_mutex_lock(&endpoint->lock);
}

static inline void endpoint_unlock(struct endpoint *endpoint)
{
	pthread_mutex_unlock(&endpoint->lock);
}

/* Returns with the lock only if it succeeds. */
static inline int endpoint_enter(struct endpoint *endpoint)
{
	if (endpoint->inherited)
		return fail(EPERM,
			    "this end of channel '%s' belongs to the process that forked this one. "
			    "Open the channel here",
			    endpoint->name);
	endpoint_lock(endpoint);
	return 0;
}

#endif
