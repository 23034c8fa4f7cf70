// SPDX-License-Identifier: Apache-2.0
/* The process's helper threads. They start when first needed, and sleep between jobs. */
#include "workers.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>

#define CACHE_LINE 64

static struct pool {
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t wake, done;
	void (*work)(void *); /* NULL while there is no job */
	void *argument;
	unsigned int started;
	unsigned int seats; /* how many more threads may join the job */
	unsigned int busy;
} pool;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t scratch_key;
static bool ready;

/* Also runs in a forked child, which has none of the threads, and maybe a lock that one held. */
static void reset(void)
{
	pool = (struct pool){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
		.done = PTHREAD_COND_INITIALIZER,
	};
}

static void set_up(void)
{
	reset();
	ready = !pthread_key_create(&scratch_key, free) && !pthread_atfork(NULL, NULL, reset);
}

static void *serve(void *unused)
{
	pthread_setname_np(pthread_self(), "neat-preproc");
	pthread_mutex_lock(&pool.lock);
	for (;;) {
		while (!pool.seats)
			pthread_cond_wait(&pool.wake, &pool.lock);
		pool.seats--;
		pool.busy++;
		pthread_mutex_unlock(&pool.lock);
		/* The job can't change while a thread is busy. */
		pool.work(pool.argument);
		pthread_mutex_lock(&pool.lock);
		if (!--pool.busy)
			pthread_cond_signal(&pool.done);
	}
	return unused;
}

/* If the system refuses a thread, those that exist do its share. */
static void grow(unsigned int wanted)
{
	sigset_t all, before;
	pthread_t thread;

	/* Signals are for the application's threads, except those that a fault raises. */
	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	for (; pool.started < wanted && !pthread_create(&thread, NULL, serve, NULL); pool.started++)
		pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* A second caller works alone: waiting for the helpers would be no faster. */
static bool offer(void (*work)(void *), void *argument, unsigned int helpers)
{
	bool idle;

	pthread_mutex_lock(&pool.lock);
	idle = !pool.work;
	if (idle) {
		if (pool.started < helpers)
			grow(helpers);
		pool.work = work;
		pool.argument = argument;
		pool.seats = helpers;
	}
	pthread_mutex_unlock(&pool.lock);
	while (idle && helpers--)
		pthread_cond_signal(&pool.wake);
	return idle;
}

void workers_run(void (*work)(void *), void *argument, unsigned int threads)
{
	bool shared;

	pthread_once(&once, set_up);
	shared = ready && threads > 1 && offer(work, argument, threads - 1);
	work(argument);
	if (!shared)
		return;
	pthread_mutex_lock(&pool.lock);
	pool.seats = 0;
	while (pool.busy)
		pthread_cond_wait(&pool.done, &pool.lock);
	pool.work = NULL;
	pthread_mutex_unlock(&pool.lock);
}

unsigned int workers_cpus(void)
{
	cpu_set_t cpus;

	return sched_getaffinity(0, sizeof(cpus), &cpus) ? 1 : CPU_COUNT(&cpus);
}

void *workers_scratch(size_t bytes)
{
	void *old, *block;

	pthread_once(&once, set_up);
	if (!ready)
		return NULL;
	/* The first cache line of a block holds its size. */
	old = pthread_getspecific(scratch_key);
	if (old && *(size_t *)old >= bytes)
		return old + CACHE_LINE;
	if (posix_memalign(&block, CACHE_LINE, CACHE_LINE + bytes))
		return NULL;
	if (pthread_setspecific(scratch_key, block)) {
		free(block);
		return NULL;
	}
	free(old);
	*(size_t *)block = bytes;
	return block + CACHE_LINE;
}
