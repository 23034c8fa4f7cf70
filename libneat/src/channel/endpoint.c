// SPDX-License-Identifier: Apache-2.0
#include "endpoint.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, endpoint) endpoints = LIST_HEAD_INITIALIZER(endpoints);

static void close_fds(struct endpoint *endpoint)
{
	close_fd(&endpoint->listener);
	close_fd(&endpoint->folder);
	close_fd(&endpoint->events);
	close_fd(&endpoint->wakeup);
}

void forks_lock(void)
{
	pthread_mutex_lock(&lock);
}

void forks_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static void before_fork(void)
{
	struct endpoint *endpoint;

	forks_lock();
	LIST_FOREACH (endpoint, &endpoints, listed)
		endpoint_lock(endpoint);
}

/* A child never frees the endpoints that it inherits, since its buffers may point to them. */
static void after_fork(bool child)
{
	struct endpoint *endpoint;
	int fork_errno = errno;

	LIST_FOREACH (endpoint, &endpoints, listed) {
		if (child) {
			endpoint->inherited = true;
			endpoint->ops->close_in_child(endpoint);
			close_fds(endpoint);
		}
		endpoint_unlock(endpoint);
	}
	forks_unlock();
	errno = fork_errno;
}

static void after_fork_in_parent(void)
{
	after_fork(false);
}

static void after_fork_in_child(void)
{
	after_fork(true);
}

/* The last handler to be added is the first to run before a fork(), as the lock order needs. */
__attribute__((constructor)) static void add_fork_handlers(void)
{
	fork_watch();
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void endpoint_free(struct endpoint *endpoint)
{
	forks_lock();
	LIST_REMOVE(endpoint, listed);
	close_fds(endpoint);
	forks_unlock();
	pthread_mutex_destroy(&endpoint->lock);
	free(endpoint);
}

static void *run_thread(void *context)
{
	struct endpoint *endpoint = context;
	bool done = false, detached = false;
	int timeout_ms = -1;

	while (!done) {
		struct epoll_event events[16];
		bool woken = epoll_wait(endpoint->events, events, 16, timeout_ms) > 0;
		eventfd_t wakeups;

		if (woken)
			eventfd_read(endpoint->wakeup, &wakeups);
		timeout_ms = endpoint->ops->service(endpoint, woken);
		endpoint_lock(endpoint);
		done = endpoint->closed && endpoint->ops->is_idle(endpoint);
		detached = endpoint->detached;
		endpoint_unlock(endpoint);
	}
	if (detached)
		endpoint_free(endpoint);
	return NULL;
}

/* Edge-triggered, so that a socket which can't be served now does not make the thread spin. */
int endpoint_watch(struct endpoint *endpoint, int socket)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };

	if (socket < 0 || epoll_ctl(endpoint->events, EPOLL_CTL_ADD, socket, &event))
		return fail(errno, "can't watch channel '%s': %m", endpoint->name);
	return 0;
}

void endpoint_unwatch(struct endpoint *endpoint, int socket)
{
	epoll_ctl(endpoint->events, EPOLL_CTL_DEL, socket, NULL);
}

void endpoint_wake(struct endpoint *endpoint)
{
	if (endpoint->wakeup >= 0)
		eventfd_write(endpoint->wakeup, 1);
}

static int start_thread(struct endpoint *endpoint)
{
	int err;

	endpoint->events = epoll_create1(EPOLL_CLOEXEC);
	if (endpoint->events >= 0)
		endpoint->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	err = endpoint_watch(endpoint, endpoint->wakeup)
		      ?: endpoint_watch(endpoint, endpoint->listener);
	if (err)
		return err;
	err = thread_start(&endpoint->thread, run_thread, endpoint);
	return err ? fail(err, "can't start a thread for channel '%s': %m", endpoint->name) : 0;
}

static int join_group(struct endpoint *endpoint, const char *group, const char *backend)
{
	int err = group_find(group, &endpoint->gid);

	if (err)
		return err;
	/* There, the fd that brings one buffer would give write access to its whole segment. */
	if (strcmp(backend, "kernel"))
		return fail(EOPNOTSUPP,
			    "the %s backend can't share a channel between users. Load the neat "
			    "module, or run both ends as one user and give no group",
			    backend);
	if (geteuid() && getegid() != endpoint->gid && !group_member(endpoint->gid))
		return fail(EACCES,
			    "this process is not in the group '%.40s'. Add its user to that group, "
			    "and log in again",
			    group);
	return 0;
}

int endpoint_open(struct endpoint *endpoint, const struct endpoint_ops *ops, const char *name,
		  const char *group, const char *role)
{
	const char *backend;
	int err = name_check("channel", name) ?: neat_backend_name(&backend);

	endpoint->gid = NO_GROUP;
	if (!err && group)
		err = join_group(endpoint, group, backend);
	if (err) {
		free(endpoint);
		return err;
	}
	pthread_mutex_init(&endpoint->lock, NULL);
	strcpy(endpoint->name, name);
	endpoint->ops = ops;
	endpoint->folder = endpoint->listener = endpoint->events = endpoint->wakeup = -1;

	forks_lock();
	LIST_INSERT_HEAD(&endpoints, endpoint, listed);
	err = rendezvous_listen(endpoint, role);
	if (!err && (err = start_thread(endpoint)))
		rendezvous_leave(endpoint);
	forks_unlock();
	if (err)
		endpoint_free(endpoint);
	return err;
}

void endpoint_close_unlock(struct endpoint *endpoint)
{
	/* An on_release that the thread runs may close its publisher. */
	bool detached = !endpoint->ops->is_idle(endpoint) ||
			pthread_equal(endpoint->thread, pthread_self());

	endpoint->closed = true;
	endpoint->detached = detached;
	endpoint_wake(endpoint);
	if (detached)
		pthread_detach(endpoint->thread);
	endpoint_unlock(endpoint);
	if (detached)
		return;
	pthread_join(endpoint->thread, NULL);
	endpoint_free(endpoint);
}
