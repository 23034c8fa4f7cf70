// SPDX-License-Identifier: Apache-2.0
/* Segment handles: creating, opening, listing and destroying segments. */
#include <stdlib.h>

#include "names.h"
#include "objects.h"

int segment_adopt(const struct backend *backend, struct link *link, struct neat_segment **out)
{
	struct neat_segment *segment = calloc(1, sizeof(*segment));

	backend = link->variant ?: backend;
	if (!segment) {
		backend->disown(link);
		backend->detach(link);
		return fail_no_memory();
	}
	segment->backend = backend;
	segment->link = link;
	segment->refs = 1;
	pthread_mutex_init(&segment->lock, NULL);
	registry_add(segment);
	*out = segment;
	return 0;
}

void segment_put_unlock(struct neat_segment *segment)
{
	size_t refs = --segment->refs;

	segment_unlock(segment);
	if (refs)
		return;
	registry_lock();
	LIST_REMOVE(segment, registered);
	segment->backend->detach(segment->link);
	registry_unlock();
	pthread_mutex_destroy(&segment->lock);
	free(segment->spare_mapping);
	free(segment);
}

/* Create a segment, or open @name if @info is NULL. The registry's lock keeps fork() out. */
static int attach(const struct neat_segment_info *info, const char *name, bool peek,
		  struct neat_segment **segment)
{
	const struct backend *backend;
	struct link *link;
	int err = registry_lock_backend(&backend);

	if (err)
		return err;
	err = info ? backend->create(info, &link) : backend->open(name, peek, &link);
	if (!err)
		err = segment_adopt(backend, link, segment);
	registry_unlock();

	if (err == -EEXIST)
		return fail(EEXIST,
			    "segment '%s' exists already. Open it, choose another name, or run: "
			    "neatctl segments destroy %s",
			    name, name);
	if (err == -ENOENT)
		return fail(ENOENT, "there is no segment '%s'. See: neatctl segments list", name);
	return err;
}

int neat_segment_create(const struct neat_segment_config *config, struct neat_segment **segment)
{
	struct neat_segment_info info;

	return config_check(config, &info) ?: attach(&info, info.name, false, segment);
}

int neat_segment_open(const char *name, struct neat_segment **segment)
{
	return name_check("segment", name) ?: attach(NULL, name, false, segment);
}

int neat_segment_peek(const char *name, struct neat_segment **segment)
{
	return name_check("segment", name) ?: attach(NULL, name, true, segment);
}

int neat_segment_destroy(struct neat_segment *segment, bool force)
{
	char holders[256] = "";
	int err;

	registry_lock();
	segment_lock(segment);
	err = force ? 0 : holders_describe(segment, NULL, NULL, true, holders, sizeof(holders));
	if (*holders)
		err = fail(EBUSY,
			   "segment '%s' is in use: %s. Stop them, or force it; their buffers stay "
			   "valid until they are released",
			   segment_name(segment), holders);
	err = err ?: segment->backend->destroy(segment->link, false);
	segment_unlock(segment);
	registry_unlock();
	return err;
}

int neat_segment_destroy_if_idle(struct neat_segment *segment)
{
	int err;

	registry_lock();
	segment_lock(segment);
	err = segment->backend->destroy(segment->link, true);
	segment_unlock(segment);
	registry_unlock();
	if (err == -ETXTBSY)
		return fail(EBUSY, "segment '%s' is in use. Stop its users, and try again",
			    segment_name(segment));
	return err;
}

void neat_segment_close(struct neat_segment *segment)
{
	if (!segment)
		return;
	registry_lock();
	segment_lock(segment);
	segment->backend->disown(segment->link);
	registry_unlock();
	segment_put_unlock(segment);
}

const struct neat_segment_info *neat_segment_get_info(const struct neat_segment *segment)
{
	return &segment->link->info;
}

int neat_segment_get_usage(struct neat_segment *segment, struct neat_segment_usage *usage)
{
	int err;

	*usage = (struct neat_segment_usage){ 0 };
	segment_lock(segment);
	err = segment->backend->get_usage(segment->link, usage);
	segment_unlock(segment);
	return err;
}

int neat_segment_list(neat_name_visitor *visit, void *context)
{
	const struct backend *backend;
	struct names names;
	int err = registry_lock_backend(&backend);

	if (err)
		return err;
	err = names_collect(backend, &names);
	registry_unlock();
	return err ?: names_visit(&names, visit, context);
}
