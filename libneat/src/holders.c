// SPDX-License-Identifier: Apache-2.0
/* Who holds a segment's buffers: as a list, and as a phrase for errors. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "objects.h"

#define HOLDERS_NAMED 3

static int append_hold(const struct neat_hold *hold, void *stream)
{
	return fwrite(hold, sizeof(*hold), 1, stream) ? 0 : fail_no_memory();
}

/* The caller frees *@holds, even if this fails. */
static int collect(struct neat_segment *segment, struct neat_hold **holds, size_t *count)
{
	char *bytes = NULL;
	size_t size = 0;
	FILE *stream = open_memstream(&bytes, &size);
	int err = stream ? segment->backend->list_holds(segment->link, append_hold, stream)
			 : fail_no_memory();

	if (stream && fclose(stream) && !err)
		err = fail_no_memory();
	*holds = (struct neat_hold *)bytes;
	*count = err ? 0 : size / sizeof(**holds);
	return err;
}

int neat_segment_list_holds(struct neat_segment *segment, neat_hold_visitor *visit, void *context)
{
	struct neat_hold *holds;
	size_t count;
	int err;

	segment_lock(segment);
	err = collect(segment, &holds, &count);
	segment_unlock(segment);
	for (size_t i = 0; !err && i < count; i++)
		err = visit(&holds[i], context);
	free(holds);
	return err;
}

static int compare_pids(const void *a, const void *b)
{
	return ((const struct neat_hold *)b)->pid - ((const struct neat_hold *)a)->pid;
}

static void name_holder(FILE *stream, const struct neat_hold *hold, size_t count, bool first)
{
	if (first)
		fprintf(stream, "%zu %s held by ", count, count == 1 ? "buffer is" : "buffers are");
	else
		fprintf(stream, ", %zu by ", count);
	if (!hold->pid)
		fprintf(stream, "a DMA-BUF, a device or the quarantine");
	else
		fprintf(stream, "pid %d (%.16s)", hold->pid,
			hold->pid == getpid() ? "this process" : hold->command);
}

/* Writes "12 buffers are held by pid 812 (viewer), 1 by ...", or nothing if none is. */
int holders_describe(struct neat_segment *segment, buffer_filter *wanted, void *context,
		     bool others_only, char *text, size_t capacity)
{
	size_t count, kept = 0, named = 0;
	struct neat_hold *holds;
	pid_t self = getpid();
	int err = collect(segment, &holds, &count);
	FILE *stream;

	text[0] = text[capacity - 1] = '\0';
	for (size_t i = 0; i < count; i++)
		if (!(others_only && holds[i].pid == self) &&
		    (!wanted || wanted(segment, holds[i].buffer_id, context)))
			holds[kept++] = holds[i];

	stream = kept ? fmemopen(text, capacity - 1, "w") : NULL;
	if (stream) {
		size_t first = 0;

		qsort(holds, kept, sizeof(*holds), compare_pids);
		for (size_t end = 0; first < kept && named < HOLDERS_NAMED; first = end) {
			while (end < kept && holds[end].pid == holds[first].pid)
				end++;
			name_holder(stream, &holds[first], end - first, !named++);
		}
		if (first < kept)
			fprintf(stream, ", %zu by others", kept - first);
		fclose(stream);
	} else if (kept) {
		err = fail_no_memory();
	}
	free(holds);
	return err;
}
