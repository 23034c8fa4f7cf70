// SPDX-License-Identifier: Apache-2.0
/* What is process-wide: the choice of backend, and the list of open segments. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "objects.h"

#define DEVICE "/dev/neat"
#define CONFIG "/etc/neat/segments.toml"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, neat_segment) segments = LIST_HEAD_INITIALIZER(segments);
static const struct backend *chosen;

__attribute__((constructor)) static void start(void)
{
	fork_watch();
}

static int choose(void)
{
	const char *forced = getenv("NEAT_BACKEND");

	if (forced && !*forced)
		forced = NULL;
	if (forced && !strcasecmp(forced, "host")) {
		chosen = &host_backend;
		return 0;
	}
	if (forced && strcasecmp(forced, "kernel"))
		return fail(EINVAL,
			    "NEAT_BACKEND is '%.40s'. Set it to host or kernel, or unset it",
			    forced);
	if (!access(DEVICE, F_OK)) {
		chosen = &kernel_backend;
		return 0;
	}
	if (forced || !access(CONFIG, F_OK))
		return fail(ENODEV,
			    "%s, but " DEVICE
			    " is missing. Load the module (modprobe neat), or set "
			    "NEAT_BACKEND=host to work without device engines",
			    forced ? "NEAT_BACKEND is kernel" : CONFIG " exists");
	chosen = &host_backend;
	return 0;
}

/* Take the registry's lock and get the backend. On failure the lock is not held. */
int registry_lock_backend(const struct backend **backend)
{
	int err;

	registry_lock();
	err = chosen ? 0 : choose();
	*backend = chosen;
	if (err)
		registry_unlock();
	return err;
}

void registry_lock(void)
{
	pthread_mutex_lock(&lock);
}

void registry_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

void registry_add(struct neat_segment *segment)
{
	LIST_INSERT_HEAD(&segments, segment, registered);
}

struct neat_segment *registry_next(struct neat_segment *segment)
{
	return segment ? LIST_NEXT(segment, registered) : LIST_FIRST(&segments);
}

int neat_backend_name(const char **name)
{
	const struct backend *backend;
	int err = registry_lock_backend(&backend);

	if (err)
		return err;
	registry_unlock();
	*name = backend->name;
	return 0;
}

const char *neat_version(void)
{
	return NEAT_VERSION;
}
