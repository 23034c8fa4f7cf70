// SPDX-License-Identifier: Apache-2.0
/* Segment names: files in the runtime folder, which is locked while one is made or removed. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "host.h"

#define OPEN_FLAGS (O_RDWR | O_CLOEXEC | O_NOFOLLOW)
#define FILE_NAME(name) strcat(strcpy((char[NEAT_NAME_MAX + sizeof(SUFFIX)]){ 0 }, name), SUFFIX)

/* Unlink the file if its maker died before it was ready, or its last owner has gone. */
static bool remove_if_lapsed(struct folder *folder, const char *name, int fd)
{
	const uint32_t lapsed = HOST_LAPSED;
	struct header header = { 0 };

	if (pread(fd, &header, offsetof(struct header, slots), 0) < 0 ||
	    (header.magic && header.magic != HOST_MAGIC) ||
	    (header.magic && header.info.flags & NEAT_SEGMENT_PERSISTENT) ||
	    byte_is_locked(fd, BYTE_OWNERS))
		return false;
	if (header.magic && pwrite(fd, &lapsed, sizeof(lapsed), offsetof(struct header, state)) < 0)
		return false;
	return !unlinkat(folder->fd, FILE_NAME(name), 0);
}

static int open_file(struct folder *folder, const char *name)
{
	int fd = openat(folder->fd, FILE_NAME(name), OPEN_FLAGS);

	if (fd < 0)
		return fail(errno, "can't open %.200s/%s" SUFFIX ": %m", folder->path, name);
	if (!remove_if_lapsed(folder, name, fd))
		return fd;
	close(fd);
	return -ENOENT;
}

/* Visit the live segments, except those of imports, and unlink the dead ones. */
static int sweep(struct folder *folder, neat_name_visitor *visit, void *context)
{
	DIR *files = opendir(folder->path);
	struct dirent *file;
	int err = 0;

	if (!files)
		return fail(errno, "can't read %.200s: %m", folder->path);
	while (!err && (file = readdir(files))) {
		const char *suffix = strrchr(file->d_name, '.');
		char name[NEAT_NAME_MAX + 1] = "";
		int fd;

		if (!suffix || strcmp(suffix, SUFFIX) || suffix - file->d_name > NEAT_NAME_MAX)
			continue;
		memcpy(name, file->d_name, suffix - file->d_name);
		fd = open_file(folder, name);
		if (fd >= 0)
			close(fd);
		if (fd != -ENOENT && visit && *name != '.')
			err = visit(name, context);
	}
	closedir(files);
	return err;
}

static bool has_room(int fd, uint64_t needed, struct statvfs *disk)
{
	return fstatvfs(fd, disk) || !disk->f_blocks || needed <= disk->f_bavail * disk->f_frsize;
}

static int count_name(const char *name, void *count)
{
	(void)name;
	++*(atomic_int *)count;
	return 0;
}

/* A sweep for every new segment would make the cost of many grow as their square. */
static void tidy(struct folder *folder, const struct neat_segment_info *info)
{
	static atomic_int unpaid; /* the segments that the last sweep visited, less 8 a creation */
	struct statvfs disk;
	int fd;

	if ((unpaid -= 8) < 0 || !has_room(folder->fd, table_file_size(info), &disk)) {
		unpaid = 0;
		sweep(folder, count_name, &unpaid);
	} else if ((fd = open_file(folder, info->name)) >= 0) {
		close(fd);
	}
}

/* Take every page now, so that a full tmpfs is an error here and not a SIGBUS later. */
static int reserve(struct folder *folder, int fd, const struct neat_segment_info *info)
{
	uint64_t needed = table_file_size(info);
	struct statvfs disk = { 0 };
	int err = ENOSPC;

	if (has_room(fd, needed, &disk))
		while ((err = posix_fallocate(fd, 0, needed)) == EINTR)
			;
	if (err == ENOSPC)
		return fail(
			ENOSPC,
			"segment '%s' needs %s, but %.200s has %s free of %s. Enlarge that "
			"tmpfs (in a container: --shm-size), or set NEAT_RUNTIME_DIR to another",
			info->name, SIZE_TEXT(needed), folder->path,
			SIZE_TEXT(disk.f_bavail * disk.f_frsize),
			SIZE_TEXT(disk.f_blocks * disk.f_frsize));
	if (err)
		return fail(err, "can't reserve %s for segment '%s' in %.200s: %m",
			    SIZE_TEXT(needed), info->name, folder->path);
	return 0;
}

/* @folder is needed only for a role that owns the name. */
static int attach(struct folder *folder, int fd, const struct neat_segment_info *info,
		  enum role role, struct link **link)
{
	struct host_link *host = calloc(1, sizeof(*host));
	int err;

	if (!host)
		return fail_no_memory();
	host->link.info = *info;
	host->link.peeks = role == ROLE_PEEKER;
	strcpy(host->name, info->name);
	host->slot_lock = host->child_lock = (struct slot_lock){ .fd = -1, .slot = -1 };
	host->folder = folder ? strdup(folder->path) : NULL;
	host->slot_lock.fd =
		folder ? openat(folder->fd, FILE_NAME(info->name), OPEN_FLAGS) : reopen(fd);
	if ((folder && !host->folder) || host->slot_lock.fd < 0)
		err = fail(errno, "can't open segment '%s': %m", info->name);
	else
		err = table_map(host, fd);
	if (!err && role == ROLE_MAKER)
		table_format(host);
	if (!err && role >= ROLE_HOLDER && !(err = table_lock(host))) {
		err = table_claim_slot(host, &host->slot_lock);
		table_unlock(host);
	}
	if (!err && role >= ROLE_OWNER &&
	    byte_lock(host->slot_lock.fd, F_OFD_SETLK, F_RDLCK, BYTE_OWNERS))
		err = fail(errno, "can't lock segment '%s': %m", info->name);
	if (err) {
		host_detach(&host->link);
		return err;
	}
	host->owner = role >= ROLE_OWNER;
	*link = &host->link;
	return 0;
}

int folder_create(const struct neat_segment_info *info, struct link **link)
{
	struct folder folder;
	int fd, err = folder_lock(&folder, NULL);

	if (err)
		return err;

	/* Files left by killed processes may hold this name, or the space for it. */
	tidy(&folder, info);
	fd = openat(folder.fd, FILE_NAME(info->name), OPEN_FLAGS | O_CREAT | O_EXCL, 0600);
	if (fd < 0) {
		err = fail(errno, "can't make a file in %.200s: %m", folder.path);
	} else {
		err = reserve(&folder, fd, info) ?: attach(&folder, fd, info, ROLE_MAKER, link);
		if (err)
			unlinkat(folder.fd, FILE_NAME(info->name), 0);
		close(fd);
	}
	folder_unlock(&folder);
	return err;
}

int folder_open(const char *name, enum role role, struct link **link)
{
	struct neat_segment_info info;
	struct folder folder;
	int fd, err = folder_lock(&folder, NULL);

	if (err)
		return err;
	err = fd = open_file(&folder, name);
	if (fd >= 0) {
		err = info_read(folder.path, name, fd, &info)
			      ?: attach(&folder, fd, &info, role, link);
		close(fd);
	}
	folder_unlock(&folder);
	return err;
}

int folder_attach_fd(int fd, struct link **link)
{
	struct neat_segment_info info;
	/* A mapping of @fd itself would keep its locks alive. */
	int err, own = reopen(fd);

	if (own < 0)
		return fail(errno, "can't open a buffer's segment: %m. Both processes must be one "
				   "user's, and on one backend");
	err = info_read("$NEAT_RUNTIME_DIR", NULL, own, &info)
		      ?: attach(NULL, own, &info, ROLE_HOLDER, link);
	close(own);
	if (!err && *info.name == '.')
		(*link)->info.name[0] = '\0';
	return err;
}

int host_list(neat_name_visitor *visit, void *context)
{
	struct folder folder;
	int err = folder_lock(&folder, NULL);

	if (err)
		return err;
	err = sweep(&folder, visit, context);
	folder_unlock(&folder);
	return err;
}

/* Check the inode: after a destroy, the name may belong to another segment. */
static bool has_name(struct host_link *host)
{
	struct stat status;

	return !fstat(host->slot_lock.fd, &status) && status.st_nlink;
}

/* The folder's lock keeps new links out: without a buffer, they can come only by name. */
static int check_idle(struct link *link)
{
	struct neat_segment_usage usage = { 0 };

	return host_get_usage(link, &usage)
		       ?: usage.buffers || usage.handles > !link->peeks ? -ETXTBSY
									: 0;
}

/* A link made from a token has no folder. The configured one may have another such name. */
static int remove_name(struct folder *folder, struct host_link *host)
{
	struct stat ours, named;

	if (fstat(host->slot_lock.fd, &ours) || !ours.st_nlink)
		return 0;
	if (fstatat(folder->fd, FILE_NAME(host->name), &named, 0) || named.st_ino != ours.st_ino ||
	    named.st_dev != ours.st_dev)
		return fail(ENOENT,
			    "segment '%s' is not in %.200s. Set NEAT_RUNTIME_DIR to its folder",
			    host->name, folder->path);
	if (unlinkat(folder->fd, FILE_NAME(host->name), 0))
		return fail(errno, "can't remove segment '%s': %m", host->name);
	return 0;
}

int host_destroy(struct link *link, bool if_idle)
{
	struct host_link *host = host_of(link);
	struct folder folder;
	int err = has_name(host) ? folder_lock(&folder, host->folder) : 1;

	if (!err) {
		err = (if_idle ? check_idle(link) : 0) ?: remove_name(&folder, host);
		folder_unlock(&folder);
	}
	if (err < 0)
		return err;
	atomic_store(&host->header->state, HOST_DESTROYED);
	return 0;
}

void host_disown(struct link *link)
{
	struct host_link *host = host_of(link);
	struct folder folder;

	if (!host->owner)
		return;
	host->owner = false;
	byte_lock(host->slot_lock.fd, F_OFD_SETLK, F_UNLCK, BYTE_OWNERS);
	if (!has_name(host) || folder_lock(&folder, host->folder))
		return;
	if (has_name(host))
		remove_if_lapsed(&folder, host->name, host->slot_lock.fd);
	folder_unlock(&folder);
}
