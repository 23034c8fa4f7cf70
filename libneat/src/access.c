// SPDX-License-Identifier: Apache-2.0
/* The checks that mappings, jobs and exports share. */
#include <inttypes.h>

#include "objects.h"

/* Also takes the hold on an inherited buffer, and turns a length of 0 into the rest. */
int access_check(struct neat_buffer *buffer, struct access *access)
{
	uint64_t nbytes = buffer->hold.nbytes;

	if (access->mode < NEAT_READ || access->mode > NEAT_READ_WRITE)
		return fail(EINVAL, "%d is not a mode. Use READ, WRITE or READ_WRITE",
			    access->mode);
	if (access->offset >= nbytes)
		return fail(EINVAL, "offset %" PRIu64 " is outside the buffer's %" PRIu64 " bytes",
			    access->offset, nbytes);
	if (access->length > nbytes - access->offset)
		return fail(EINVAL,
			    "%" PRIu64 " bytes from offset %" PRIu64
			    " end outside the buffer's %" PRIu64 " bytes",
			    access->length, access->offset, nbytes);
	if (access->mode & NEAT_WRITE && buffer->hold.read_only)
		return fail(EACCES,
			    "buffer %" PRIu64 " is read-only in this process. Use READ, or write "
			    "to a buffer of your own",
			    buffer->hold.id);
	if (!access->length)
		access->length = nbytes - access->offset;
	return buffer_take(buffer);
}

/* Refuse an access that would wait for a job which only the calling thread is going to end. */
int access_check_own_uses(struct neat_buffer *buffer, const struct access *access)
{
	struct neat_use *use;

	LIST_FOREACH (use, &buffer->uses, sibling)
		if (use->scoped && !use->inherited && pthread_equal(use->thread, pthread_self()) &&
		    (use->job.access.mode | access->mode) & NEAT_WRITE &&
		    access_overlaps(&use->job.access, access))
			return fail(EDEADLK,
				    "this thread has handed these bytes of buffer %" PRIu64
				    " to %s. End that job first, or map them without waiting",
				    buffer->hold.id, use->job.engine ?: "an external engine");
	return 0;
}
