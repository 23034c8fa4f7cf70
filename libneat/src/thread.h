/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_THREAD_H
#define NEAT_THREAD_H

#include <pthread.h>
#include <signal.h>

/* As pthread_create(), for a thread that the application's signals are not for. */
static inline int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, before;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return err;
}

#endif
