// SPDX-License-Identifier: Apache-2.0
/* The CPU's access to a buffer. */
#include <stdlib.h>
#include <string.h>

#include "objects.h"

static int add_mapping(struct neat_buffer *buffer, struct access *access, bool no_wait,
		       int64_t timeout_ns, struct neat_mapping **out)
{
	struct neat_segment *segment = buffer->segment;
	const uint64_t offset = access->offset;
	const enum neat_mode mode = access->mode;
	struct neat_mapping *mapping;
	int err;

	if (segment->link->info.cpu == NEAT_CPU_NONE)
		return fail(EACCES,
			    "segment '%s' is closed to the CPU (cpu=none). To map its buffers, "
			    "create it with cpu=explicit",
			    segment_name(segment));
	err = access_check(buffer, access) ?: buffer_mmap(buffer);
	if (!err && !no_wait && !LIST_EMPTY(&buffer->uses))
		err = access_check_own_uses(buffer, access);
	if (!err && !no_wait && buffer->sent_range.length)
		err = readers_wait(buffer, access, timeout_ns);
	if (err)
		return err;

	mapping = segment->spare_mapping ?: malloc(sizeof(*mapping));
	if (!mapping)
		return fail_no_memory();
	segment->spare_mapping = NULL;
	mapping->buffer = buffer;
	/* Field by field: copying the struct just after its fields were stored stalls the CPU. */
	mapping->access =
		(struct access){ .offset = offset, .length = access->length, .mode = mode };
	mapping->data = (char *)buffer->address + offset;
	mapping->no_wait = no_wait;
	mapping->finished = false;
	mapping->sent = false;
	mapping->label[0] = '\0';
	LIST_INSERT_HEAD(&buffer->mappings, mapping, sibling);
	buffer->refs++;
	*out = mapping;
	return 0;
}

static void remove_mapping(struct neat_mapping *mapping)
{
	struct neat_buffer *buffer = mapping->buffer;
	struct neat_segment *segment = buffer->segment;

	segment_lock(segment);
	LIST_REMOVE(mapping, sibling);
	if (segment->spare_mapping)
		free(mapping);
	else
		segment->spare_mapping = mapping;
	buffer_put_unlock(buffer);
}

int neat_buffer_map(struct neat_buffer *buffer, enum neat_mode mode, uint64_t offset,
		    uint64_t length, uint32_t flags, int64_t timeout_ns, struct neat_mapping **out)
{
	struct access access = { .offset = offset, .length = length, .mode = mode };
	struct neat_segment *segment = buffer->segment;
	bool no_wait = flags & NEAT_MAP_NO_WAIT;
	struct neat_mapping *mapping = NULL;
	uint32_t status;
	int err;

	if (flags & ~NEAT_MAP_NO_WAIT)
		return fail(EOPNOTSUPP, "map flags %#x are unknown to libneat " NEAT_VERSION,
			    flags);
	segment_lock(segment);
	err = add_mapping(buffer, &access, no_wait, timeout_ns, &mapping);
	status = err ? 0 : buffer_status(buffer);
	segment_unlock(segment);

	if (status & (STATUS_BUSY | STATUS_SYNC)) {
		err = segment->backend->cpu_begin(segment->link, &buffer->hold, &access, !no_wait,
						  timeout_ns);
		if (err)
			remove_mapping(mapping);
	}
	if (!err)
		*out = mapping;
	return err;
}

static int hand_back(struct neat_mapping *mapping, bool stays_open)
{
	struct neat_buffer *buffer = mapping->buffer;
	struct neat_segment *segment = buffer->segment;
	struct access access;

	if (buffer->state != HOLD_TAKEN || !(buffer_status(buffer) & STATUS_SYNC))
		return 0;
	access = mapping->access;
	access.stays_open = stays_open;
	return segment->backend->cpu_end(segment->link, &buffer->hold, &access);
}

int neat_mapping_finish(struct neat_mapping *mapping)
{
	segment_lock(mapping->buffer->segment);
	mapping->finished = true;
	segment_unlock(mapping->buffer->segment);
	return hand_back(mapping, true);
}

int neat_mapping_close(struct neat_mapping *mapping)
{
	int err;

	if (!mapping)
		return 0;
	/* Flush even after neat_mapping_finish(), since the view may have been written since. */
	err = hand_back(mapping, false);
	remove_mapping(mapping);
	return err;
}

void *neat_mapping_get_data(const struct neat_mapping *mapping)
{
	return mapping->data;
}

uint64_t neat_mapping_get_length(const struct neat_mapping *mapping)
{
	return mapping->access.length;
}

void neat_mapping_set_label(struct neat_mapping *mapping, const char *label)
{
	size_t length = strlen(label), room = sizeof(mapping->label) - 1;

	/* Keep the end of a long label, which has the file's name and the line number. */
	segment_lock(mapping->buffer->segment);
	strcpy(mapping->label, length > room ? label + length - room : label);
	segment_unlock(mapping->buffer->segment);
}

/*
 * Accesses through a bare address are announced to nobody, so the backend must assume
 * them for the rest of the buffer's life. Without SYNC there is no need to say so: the
 * kernel assumes as much of any buffer that is exported or gains an engine later.
 */
static int untrack(struct neat_buffer *buffer)
{
	struct neat_segment *segment = buffer->segment;
	int err;

	if (buffer->untracked || !(buffer_status(buffer) & STATUS_SYNC))
		return 0;
	err = segment->backend->cpu_untrack(segment->link, &buffer->hold);
	buffer->untracked = !err;
	return err;
}

int neat_buffer_get_vaddr(struct neat_buffer *buffer, void **vaddr)
{
	struct neat_segment *segment = buffer->segment;
	struct neat_mapping *mapping;
	int err = 0;

	*vaddr = NULL;
	segment_lock(segment);
	if (segment->link->info.cpu == NEAT_CPU_DIRECT) {
		err = buffer_take(buffer) ?: buffer_mmap(buffer) ?: untrack(buffer);
		buffer->address_given |= !err;
		*vaddr = err ? NULL : buffer->address;
	} else {
		LIST_FOREACH (mapping, &buffer->mappings, sibling)
			if (!mapping->finished)
				*vaddr = buffer->address;
	}
	segment_unlock(segment);
	return err;
}
