// SPDX-License-Identifier: Apache-2.0
/* Finds the other addresses of a buffer that this process has mapped more than once. */
#include "alias.h"

#include "objects.h"

/* Find the buffer that is mapped at @address. The caller holds the registry's lock. */
static bool locate(const void *address, uint64_t *id, uintptr_t *offset)
{
	struct neat_segment *segment = NULL;
	struct neat_buffer *buffer = NULL;

	while (!buffer && (segment = registry_next(segment))) {
		segment_lock(segment);
		buffer = buffer_find_mapped(segment, address);
		if (buffer) {
			*id = buffer->hold.id;
			*offset = (uintptr_t)address - (uintptr_t)buffer->address;
		}
		segment_unlock(segment);
	}
	return buffer;
}

bool alias_any(const void *address, address_test *test, const void *context)
{
	struct neat_segment *segment = NULL;
	bool found = false, mapped;
	uintptr_t offset = 0;
	uint64_t id = 0;

	registry_lock();
	mapped = locate(address, &id, &offset);
	while (mapped && !found && (segment = registry_next(segment))) {
		struct neat_buffer *buffer;

		segment_lock(segment);
		buffer = buffer_find(segment, id);
		if (buffer && buffer->address)
			found = test((uintptr_t)buffer->address + offset, context);
		segment_unlock(segment);
	}
	registry_unlock();
	return found || test((uintptr_t)address, context);
}
