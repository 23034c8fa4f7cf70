/* SPDX-License-Identifier: Apache-2.0 */
/* For the Python bindings: who else has a buffer. */
#ifndef NEAT_SHARING_H
#define NEAT_SHARING_H

#include <neat/memory.h>

/* Whether a process that these bytes were sent to has yet to release them. */
bool buffer_is_being_read(struct neat_buffer *buffer, uint64_t offset, uint64_t length);

#endif
