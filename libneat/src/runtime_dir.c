// SPDX-License-Identifier: Apache-2.0
#include "runtime_dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clock.h"
#include "error.h"

#define LOCK_TIMEOUT_S 5

/* Sleep a little before the next try at a lock, or fail. @start is 0 at first. */
int lock_pause(int64_t *start, const char *kind, const char *name)
{
	int64_t now = now_ns(), waited = now - (*start = *start ?: now);
	struct timespec pause = to_timespec(MIN(waited / 8, NS_PER_MS));

	if (waited > LOCK_TIMEOUT_S * NS_PER_S)
		return fail(EBUSY,
			    "another process has kept %s '%.200s' locked for %d seconds. If it is "
			    "stopped, by Ctrl-Z or a debugger, resume it or end it",
			    kind, name, LOCK_TIMEOUT_S);
	nanosleep(&pause, NULL);
	return 0;
}

void folder_unlock(struct folder *folder)
{
	/* Not left to close(): a child of vfork() shares the lock until it execs. */
	flock(folder->fd, LOCK_UN);
	close(folder->fd);
}

/* Closes the folder if it fails. */
static int take_lock(struct folder *folder)
{
	for (int64_t start = 0; flock(folder->fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;) {
		if (lock_pause(&start, "folder", folder->path)) {
			close(folder->fd);
			return -EBUSY;
		}
	}
	return 0;
}

int folder_lock(struct folder *folder, const char *path)
{
	const char *configured = path ?: getenv("NEAT_RUNTIME_DIR");
	bool is_default = !configured || !*configured;
	char fallback[32];
	struct stat status;

	snprintf(fallback, sizeof(fallback), "/dev/shm/neat-%u", geteuid());
	configured = is_default ? fallback : configured;
	folder->fd = -1;
	/* Anyone can plant a link under the default name. */
	if (path || !mkdir(configured, 0700) || errno == EEXIST)
		folder->fd = open(configured, O_RDONLY | O_DIRECTORY | O_CLOEXEC |
						      (is_default ? O_NOFOLLOW : 0));
	if (folder->fd < 0)
		return fail(
			ENODEV,
			"can't use %.200s for segments: %s. Set NEAT_RUNTIME_DIR to a folder of "
			"yours on a tmpfs",
			configured, strerror(errno));
	if (fstat(folder->fd, &status) || status.st_uid != geteuid() || status.st_mode & S_IWOTH ||
	    !realpath(configured, folder->path)) {
		close(folder->fd);
		return fail(EACCES,
			    "%.200s belongs to another user, or anyone may write to it. Set "
			    "NEAT_RUNTIME_DIR to a folder that is yours alone",
			    configured);
	}
	return take_lock(folder);
}

/* Made under another name, so that no other member finds it before it is the group's. */
static int make_group_folder(const char *path, gid_t gid)
{
	char draft[] = "/dev/shm/.neat-group-XXXXXX";
	int err = 0;

	if (!mkdtemp(draft))
		return fail(ENODEV, "can't make %s: %s", path, strerror(errno));
	if (chown(draft, -1, gid) || chmod(draft, S_ISGID | 0770) ||
	    renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE)) {
		if (errno != EEXIST)
			err = fail(ENODEV, "can't make %s: %s", path, strerror(errno));
		rmdir(draft);
	}
	return err;
}

int folder_lock_group(struct folder *folder, gid_t gid)
{
	struct stat status;
	int err = 0;

	snprintf(folder->path, sizeof(folder->path), "/dev/shm/neat-group-%u", gid);
	if (lstat(folder->path, &status))
		err = make_group_folder(folder->path, gid);
	if (err)
		return err;
	/* Anyone can plant something under this name, but only a member can give it the group. */
	folder->fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
	if (folder->fd < 0 && errno != EACCES && errno != ENOTDIR && errno != ELOOP)
		return fail(errno, "can't open %.200s: %m", folder->path);
	if (folder->fd >= 0 && !fstat(folder->fd, &status) && status.st_gid == gid &&
	    (status.st_mode & 07777) == (S_ISGID | 0770))
		return take_lock(folder);
	if (folder->fd >= 0)
		close(folder->fd);
	return fail(EACCES,
		    "%.200s is not a folder of group %u with mode 2770. Have root remove it",
		    folder->path, gid);
}
