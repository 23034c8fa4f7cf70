// SPDX-License-Identifier: Apache-2.0
#include "damage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

uint64_t seed, scribbles, packets;

static void scribble_in(void *bytes, size_t length)
{
	size_t at = below(&seed, length);

	if (below(&seed, 16))
		spoil(&seed, bytes, length);
	else
		memset((char *)bytes + at, below(&seed, 2) ? 0 : draw(&seed),
		       below(&seed, length - at));
	scribbles++;
}

void scribble_on_table(struct neat_segment *segment)
{
	struct host_link *host = host_of(segment->link);
	struct header *header = host->header;
	const struct {
		void *bytes;
		size_t length;
	} parts[] = {
		{ header, offsetof(struct header, info) },
		{ &header->info, offsetof(struct neat_segment_info, engines[1]) },
		{ header->slots, 4 * sizeof(struct slot) },
		{ header->weak, sizeof(*header) - offsetof(struct header, weak) },
		{ host->entries, 4 * sizeof(struct entry) },
		{ host->entries, 16 * sizeof(struct entry) },
		{ host->runs.used, runs_bytes(host->runs.pages) },
		{ header, host->data - (char *)header },
	};
	int part = below(&seed, LENGTH(parts));

	scribble_in(parts[part].bytes, parts[part].length);
}

void scribble_on_queue(struct connection *connection)
{
	struct ring_slot *slot = slot_at(connection, draw(&seed));
	struct ring *ring = connection->ring;
	const struct {
		void *bytes;
		size_t length;
	} parts[] = {
		{ &ring->tail, 8 },
		{ &ring->want_message, 12 },
		{ ring->returned, 16 },
		{ slot, 8 + sizeof(slot->header) },
		{ &slot->view, offsetof(struct neat_view, shape[2]) },
		{ slot->view.strides, 16 },
		{ &slot->view.image, sizeof(slot->view.image) },
		{ ring, (char *)ring->slots[0].meta - (char *)ring },
	};
	int part = below(&seed, LENGTH(parts));

	scribble_in(parts[part].bytes, parts[part].length);
}

void send_bad_packet(int socket, uint32_t kind, struct neat_buffer *buffer)
{
	struct packet packet = PACKET(kind, .count = 2);
	int strays[] = { memfd_create("stray", 0), open("/dev/null", O_RDWR), dup(socket), -1 };
	int *stray = &strays[below(&seed, LENGTH(strays))],
	    *fd = &packet.fds[below(&seed, PACKET_FDS)];

	if (buffer) {
		segment_lock(buffer->segment);
		token_make(buffer, false, true, &packet);
		segment_unlock(buffer->segment);
	}
	if (below(&seed, 2)) {
		spoil(&seed, &packet.kind, offsetof(struct packet, fds) - sizeof(packet.magic));
	} else if (stray != &strays[2]) {
		close_fd(fd);
		*fd = dup(*stray);
	}
	packet.magic = WIRE_MAGIC;
	if (below(&seed, 4))
		packet_send(socket, &packet);
	else
		send(socket, &packet, below(&seed, sizeof(packet) + 1),
		     MSG_DONTWAIT | MSG_NOSIGNAL);
	packet_close(&packet);
	for (size_t i = 0; i < LENGTH(strays); i++)
		close_fd(&strays[i]);
	packets++;
}
