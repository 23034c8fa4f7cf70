// SPDX-License-Identifier: Apache-2.0
/*
 * Preloaded, this keeps two races in libcamera from crashing a guest with one CPU. It has no
 * #include, since the guest compiles it.
 */

#define QUEUE_REQUEST "_ZN9libcamera6Camera12queueRequestEPNS_7RequestE"
#define RTLD_LAZY 1
#define SCHED_FIFO 1

void *dlopen(const char *name, int flags);
void *dlsym(void *library, const char *name);
int dladdr(const void *address, const char *info[4]);
int sched_setscheduler(int thread, int policy, const int *priority);

int request_sequence(void) __asm__("_ZNK9libcamera7Request8sequenceEv");
int queue_request(void *camera, void *request) __asm__(QUEUE_REQUEST);

/* vimc's handler reads this, for its mock IPA alone, from a request that may have been freed. */
int request_sequence(void)
{
	return 0;
}

/* libcamerasrc notes a request only after this, so it must not lose the CPU until it has. */
int queue_request(void *camera, void *request)
{
	static int (*real)(void *camera, void *request);
	const char *caller[4];
	int priority = 1;

	if (!real && dladdr(__builtin_return_address(0), caller))
		real = dlsym(dlopen(caller[0], RTLD_LAZY), QUEUE_REQUEST);
	sched_setscheduler(0, SCHED_FIFO, &priority);
	return real(camera, request);
}
