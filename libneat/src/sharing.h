/* SPDX-License-Identifier: Apache-2.0 */
/* For the GStreamer bridge, which gives a frame back to its source when the last reader is done. */
#ifndef NEAT_SHARING_H
#define NEAT_SHARING_H

#include <neat/memory.h>

/* Whether anything but the caller's one reference holds @buffer, in any process. */
bool buffer_has_other_holders(struct neat_buffer *buffer);

#endif
