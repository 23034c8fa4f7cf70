// SPDX-License-Identifier: Apache-2.0
/* How the ends of a channel find each other: by sockets in the runtime folder. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "endpoint.h"
#include "runtime_dir.h"

#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

/* Through /proc, since the folder's own path may be too long for a socket's. */
static struct sockaddr_un address_of(const struct endpoint *endpoint, const char *name,
				     const char *role)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%.63s@%.15s",
		 endpoint->folder, name, role);
	return address;
}

static int connect_to(struct sockaddr_un address, int type)
{
	int err, fd = socket(AF_UNIX, type | SOCKET_FLAGS, 0);

	if (fd >= 0 && !connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return fd;
	err = -errno;
	close_fd(&fd);
	return err;
}

int rendezvous_connect(struct endpoint *endpoint, const char *role)
{
	return connect_to(address_of(endpoint, endpoint->name, role), SOCK_SEQPACKET);
}

int rendezvous_accept(struct endpoint *endpoint)
{
	return accept4(endpoint->listener, NULL, NULL, SOCKET_FLAGS);
}

/* Return the next socket's role, and put its channel in @name. Closes @files at the end. */
static const char *next_socket(DIR *files, char name[NEAT_NAME_MAX + 1])
{
	for (struct dirent *file; files && (file = readdir(files));) {
		const char *at = strchr(file->d_name, '@');

		if ((file->d_type != DT_SOCK && file->d_type != DT_UNKNOWN) || !at ||
		    at - file->d_name > NEAT_NAME_MAX || strlen(at) > sizeof(role_name))
			continue;
		*(char *)mempcpy(name, file->d_name, at - file->d_name) = '\0';
		return at + 1;
	}
	if (files)
		closedir(files);
	return NULL;
}

static DIR *open_folder(const struct endpoint *endpoint)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", endpoint->folder);
	return opendir(path);
}

static bool is_subscriber(const struct endpoint *endpoint, const char *name, const char *role)
{
	return !strcmp(name, endpoint->name) && strcmp(role, ROLE_PUBLISHER);
}

void rendezvous_visit_subscribers(struct endpoint *endpoint,
				  void (*visit)(struct endpoint *endpoint, const char *role))
{
	DIR *files = open_folder(endpoint);
	char name[NEAT_NAME_MAX + 1];

	for (const char *role; (role = next_socket(files, name));)
		if (is_subscriber(endpoint, name, role))
			visit(endpoint, role);
}

/* Count this channel's subscribers. With @probe, first remove the sockets of dead processes. */
static int sweep(struct endpoint *endpoint, bool probe)
{
	DIR *files = open_folder(endpoint);
	char name[NEAT_NAME_MAX + 1];
	int subscribers = 0;

	for (const char *role; (role = next_socket(files, name));) {
		struct sockaddr_un address = address_of(endpoint, name, role);
		/* SOCK_DGRAM is the wrong type: a live socket gives EPROTOTYPE, unwoken. */
		int fd = probe ? connect_to(address, SOCK_DGRAM) : -1;

		/* EACCES: another user died between the bind and the chmod of bind_locked(). */
		if (fd == -ECONNREFUSED || (fd == -EACCES && endpoint->gid != NO_GROUP))
			unlink(address.sun_path);
		else
			subscribers += is_subscriber(endpoint, name, role);
		close_fd(&fd);
	}
	return subscribers;
}

/* Connecting needs write permission, which the umask takes away. */
static int open_to_group(const struct endpoint *endpoint, const char *path)
{
	return endpoint->gid == NO_GROUP ? 0 : fchmodat(AT_FDCWD, path, 0660, AT_SYMLINK_NOFOLLOW);
}

static int bind_locked(struct endpoint *endpoint, bool publisher)
{
	struct sockaddr_un address = address_of(endpoint, endpoint->name, endpoint->role);
	int subscribers = publisher ? 0 : sweep(endpoint, false);

	/* If each of many subscribers probed the others, their cost would grow as their square. */
	if (subscribers < 8 || subscribers >= NEAT_SUBSCRIBERS_MAX)
		subscribers = sweep(endpoint, true);
	if (subscribers >= NEAT_SUBSCRIBERS_MAX && !publisher)
		return fail(
			EUSERS,
			"channel '%s' has %d subscribers, which is the limit. Close one, or have "
			"one send the frames on through another channel",
			endpoint->name, NEAT_SUBSCRIBERS_MAX);
	endpoint->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
	if (endpoint->listener >= 0 &&
	    !bind(endpoint->listener, (struct sockaddr *)&address, sizeof(address)) &&
	    !open_to_group(endpoint, address.sun_path) &&
	    !listen(endpoint->listener, 2 * NEAT_SUBSCRIBERS_MAX))
		return 0;
	if (errno == EADDRINUSE && publisher)
		return fail(
			EEXIST,
			"channel '%s' has a publisher already. Close it, or choose another name",
			endpoint->name);
	return fail(errno, "can't make a socket for channel '%s': %m", endpoint->name);
}

int rendezvous_listen(struct endpoint *endpoint, const char *role)
{
	bool publisher = !strcmp(role, ROLE_PUBLISHER);
	struct folder folder;
	uint32_t number;
	int err = endpoint->gid == NO_GROUP ? folder_lock(&folder, NULL)
					    : folder_lock_group(&folder, endpoint->gid);

	if (err)
		return err;
	if (getrandom(&number, sizeof(number), GRND_NONBLOCK) != sizeof(number))
		number = now_ns();
	snprintf(endpoint->role, sizeof(endpoint->role), publisher ? "%s" : "%s%08x", role, number);
	endpoint->folder = openat(folder.fd, ".", O_PATH | O_CLOEXEC);
	if (endpoint->folder < 0)
		err = fail(errno, "can't open channel '%s': %m", endpoint->name);
	else
		err = bind_locked(endpoint, publisher);
	folder_unlock(&folder);
	return err;
}

/* Needs no lock on the folder: nobody else removes a live socket. */
void rendezvous_leave(struct endpoint *endpoint)
{
	unlink(address_of(endpoint, endpoint->name, endpoint->role).sun_path);
	close_fd(&endpoint->listener);
}
