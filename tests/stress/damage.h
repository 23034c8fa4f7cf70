/* SPDX-License-Identifier: Apache-2.0 */
/* What a faulty peer does, aimed at the fields that matter. */
#ifndef STRESS_DAMAGE_H
#define STRESS_DAMAGE_H

#include "channel/publisher.h"
#include "harness.h"
#include "host/host.h"

extern uint64_t seed, scribbles, packets;

void scribble_on_table(struct neat_segment *segment);
void scribble_on_queue(struct connection *connection);
/* A true token for @buffer, unless that is NULL, with false fields, fds or length. */
void send_bad_packet(int socket, uint32_t kind, struct neat_buffer *buffer);

#endif
