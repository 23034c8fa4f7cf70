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
	pthread_cond_t wake;  /* signalled when a job wants helpers */
	pthread_cond_t done;  /* signalled when @busy falls to 0 */
	void (*work)(void *); /* NULL while there is no job */
	void *argument;
	unsigned int started;	     /* threads that exist */
	unsigned int helpers_wanted; /* how many more threads may join the job */
	unsigned int busy;	     /* threads that are running the job */
} pool;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t scratch_key;
static bool ready; /* the scratch key and the fork handler are in place */

/* Also the fork handler: a child has no helper threads, and may inherit the mutex locked. */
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

static void *helper_main(void *unused)
{
	pthread_setname_np(pthread_self(), "neat-preproc");
	pthread_mutex_lock(&pool.lock);
	for (;;) {
		while (!pool.helpers_wanted)
			pthread_cond_wait(&pool.wake, &pool.lock);
		pool.helpers_wanted--;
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

/* Start threads until there are @wanted. If that fails, the job runs on fewer. */
static void start_threads(unsigned int wanted)
{
	sigset_t all, before;
	pthread_t thread;

	/* Signals are for the application's threads, except those that a fault raises. */
	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	for (; pool.started < wanted && !pthread_create(&thread, NULL, helper_main, NULL);
	     pool.started++)
		pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Wake @helpers threads for a job. Returns false if they have one: waiting would be no faster. */
static bool start_job(void (*work)(void *), void *argument, unsigned int helpers)
{
	bool idle;

	pthread_mutex_lock(&pool.lock);
	idle = !pool.work;
	if (idle) {
		if (pool.started < helpers)
			start_threads(helpers);
		pool.work = work;
		pool.argument = argument;
		pool.helpers_wanted = helpers;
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
	shared = ready && threads > 1 && start_job(work, argument, threads - 1);
	work(argument);
	if (!shared)
		return;
	pthread_mutex_lock(&pool.lock);
	pool.helpers_wanted = 0;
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
