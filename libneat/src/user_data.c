// SPDX-License-Identifier: Apache-2.0
/* What an engine keeps for a buffer, such as its import of the buffer's DMA-BUF. */
#include <inttypes.h>
#include <stdlib.h>

#include "objects.h"

struct user_data {
	const void *key;
	void *data;
	void (*destroy)(void *data);
	struct user_data *next;
};

static void *find(const struct neat_buffer *buffer, const void *key)
{
	for (const struct user_data *each = buffer->user_data; each; each = each->next)
		if (each->key == key)
			return each->data;
	return NULL;
}

int neat_buffer_set_user_data(struct neat_buffer *buffer, const void *key, void *data,
			      void (*destroy)(void *data))
{
	struct user_data *added;
	bool taken;

	if (!data || !destroy)
		return fail(EINVAL, "a buffer's user data and its destructor can't be NULL");
	added = malloc(sizeof(*added));
	if (!added)
		return fail_no_memory();
	segment_lock(buffer->segment);
	taken = find(buffer, key);
	if (!taken) {
		*added = (struct user_data){ key, data, destroy, buffer->user_data };
		buffer->user_data = added;
	}
	segment_unlock(buffer->segment);
	if (!taken)
		return 0;
	free(added);
	return fail(EEXIST, "buffer %" PRIu64 " has user data for that key",
		    neat_buffer_get_id(buffer));
}

void *neat_buffer_get_user_data(struct neat_buffer *buffer, const void *key)
{
	void *data;

	segment_lock(buffer->segment);
	data = find(buffer, key);
	segment_unlock(buffer->segment);
	return data;
}

void user_data_destroy(struct neat_buffer *buffer)
{
	struct user_data *each;

	while ((each = buffer->user_data)) {
		buffer->user_data = each->next;
		each->destroy(each->data);
		free(each);
	}
}
