/* SPDX-License-Identifier: Apache-2.0 */
/* For the GStreamer bridge and the Python bindings: who else has a buffer. */
#ifndef NEAT_SHARING_H
#define NEAT_SHARING_H

#include <neat/memory.h>

/* Whether anything but the caller's one reference holds @buffer, in any process. */
bool buffer_has_other_holders(struct neat_buffer *buffer);

/* Whether a process that these bytes were sent to has yet to release them. */
bool buffer_is_being_read(struct neat_buffer *buffer, uint64_t offset, uint64_t length);

#endif
