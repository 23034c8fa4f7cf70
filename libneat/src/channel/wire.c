// SPDX-License-Identifier: Apache-2.0
#include "wire.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(PACKET_FDS * sizeof(int))];
};

void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

void packet_close(struct packet *packet)
{
	for (int i = 0; i < PACKET_FDS; i++)
		close_fd(&packet->fds[i]);
}

int packet_send(int socket, struct packet *packet)
{
	struct iovec bytes = { packet, sizeof(*packet) };
	struct msghdr message = { .msg_iov = &bytes, .msg_iovlen = 1 };
	union control control = { .room = { 0 } };
	size_t count = 0;

	packet->magic = WIRE_MAGIC;
	for (int i = 0; i < PACKET_FDS; i++)
		if (packet->fds[i] >= 0)
			memcpy(CMSG_DATA(&control.header) + count++ * sizeof(int), &packet->fds[i],
			       sizeof(int));
	if (count) {
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(count * sizeof(int));
	}
	if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return 0;
	return fail(errno == ECONNRESET ? EPIPE : errno, "can't pass a buffer's fd on: %m");
}

int packet_recv(int socket, struct packet *packet)
{
	struct packet got = { 0 };
	struct iovec bytes = { &got, sizeof(got) };
	union control control = { .room = { 0 } };
	struct msghdr message = {
		.msg_iov = &bytes,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(PACKET_FDS * sizeof(int)),
	};
	int fds[PACKET_FDS], count = 0, used = 0;
	ssize_t length;

	/* The kernel reports ECONNRESET once, ahead of packets that still wait. */
	do
		length = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	while (length < 0 && errno == ECONNRESET);
	if (length < 0 && errno != EAGAIN)
		return fail(errno, "can't read from fd %d: %m", socket);
	/* An empty packet that brings fds is no hang-up, and they must be closed. */
	if (length < 0 || (!length && !message.msg_controllen))
		return length ? -EAGAIN : -EPIPE;
	if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
		count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(fds, CMSG_DATA(&control.header), count * sizeof(int));
	for (int i = 0; i < PACKET_FDS; i++)
		if (got.fds[i] >= 0)
			got.fds[i] = used++ < count ? fds[used - 1] : -1;
	if (length == sizeof(got) && got.magic == WIRE_MAGIC && used == count &&
	    !(message.msg_flags & MSG_TRUNC)) {
		*packet = got;
		return 0;
	}
	while (count)
		close(fds[--count]);
	if (message.msg_flags & MSG_CTRUNC)
		return fail(EMFILE, "this process has no fd left for a buffer. Release some, or "
				    "raise the limit (ulimit -n)");
	return fail(EPROTO,
		    "the other side sent a damaged packet, or runs another version of neat");
}

struct connection *connection_new(int socket)
{
	struct connection *connection = malloc(sizeof(*connection));

	if (connection)
		*connection = (struct connection){ .refs = 1, .socket = socket, .signal = -1 };
	else
		close(socket);
	return connection;
}

static size_t ring_bytes(uint32_t slots)
{
	return sizeof(struct ring) + slots * sizeof(struct ring_slot);
}

static int map_ring(struct connection *connection, int fd, uint32_t slots)
{
	void *ring = mmap(NULL, ring_bytes(slots), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (ring == MAP_FAILED)
		return fail(errno, "can't map a channel's queue: %m");
	connection->ring = ring;
	connection->slots = slots;
	return 0;
}

int connection_offer(struct connection *connection, uint32_t depth, uint64_t sequence)
{
	int err, fd = memfd_create("neat-channel", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct packet hello = PACKET(PACKET_HELLO, .number = sequence, .count = 2);

	while (hello.count < depth)
		hello.count *= 2;
	hello.fds[FD_RING] = fd;
	hello.fds[FD_SIGNAL] = connection->signal = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (fd < 0 || connection->signal < 0 || ftruncate(fd, ring_bytes(hello.count)) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL))
		err = fail(errno, "can't make a channel's queue: %m");
	else
		err = map_ring(connection, fd, hello.count);
	/* Stamp each slot as if used once already, so that it always has just two valid stamps. */
	for (uint64_t i = 0; !err && i < hello.count; i++)
		slot_at(connection, i)->stamp = i + 1 - hello.count;
	err = err ?: packet_send(connection->socket, &hello);
	close_fd(&fd);
	return err;
}

int connection_accept(struct connection *connection, struct packet *hello)
{
	int fd = hello->fds[FD_RING], seals = fcntl(fd, F_GET_SEALS);
	uint32_t slots = hello->count;
	struct stat status;

	/* Without the seal, the other side could shrink the memfd and cause a SIGBUS here. */
	if (connection->ring || slots < 2 || slots > NEAT_DEPTH_MAX || slots & (slots - 1) ||
	    seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    (uint64_t)status.st_size < ring_bytes(slots) || hello->fds[FD_SIGNAL] < 0)
		return fail(EPROTO, "the publisher offered a queue that is not sound");
	connection->signal = hello->fds[FD_SIGNAL];
	hello->fds[FD_SIGNAL] = -1;
	return map_ring(connection, fd, slots);
}

bool connection_is_dead(const struct connection *connection)
{
	struct pollfd socket = { .fd = connection->socket };

	return poll(&socket, 1, 0) > 0 && socket.revents & POLLHUP;
}

void connection_close_fds(struct connection *connection)
{
	close_fd(&connection->socket);
	close_fd(&connection->signal);
}

void connection_put(struct connection *connection)
{
	if (atomic_fetch_sub(&connection->refs, 1) > 1)
		return;
	connection_close_fds(connection);
	if (connection->ring)
		munmap(connection->ring, ring_bytes(connection->slots));
	free(connection);
}

int futex_wait(_Atomic uint32_t *word, uint32_t value, int64_t timeout_ns)
{
	/* SYS_futex takes two longs, which is not a struct timespec if time_t is wider. */
	long timeout[2] = { 0, timeout_ns < SLEEP_MAX_NS ? timeout_ns : SLEEP_MAX_NS };

	if (syscall(SYS_futex, word, FUTEX_WAIT, value, timeout) && errno == EINTR)
		return fail(EINTR, "a signal ended the wait");
	return 0;
}

void futex_wake(_Atomic uint32_t *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX);
}
