/* SPDX-License-Identifier: Apache-2.0 */
/* The folder in which processes find each other's files and sockets, and its lock. */
#ifndef NEAT_RUNTIME_DIR_H
#define NEAT_RUNTIME_DIR_H

#include <limits.h>
#include <stdint.h>
#include <sys/types.h>

struct folder {
	int fd;
	char path[PATH_MAX];
};

/* Open and lock @path, or for NULL this user's runtime folder, which is made if need be. */
int folder_lock(struct folder *folder, const char *path);
/* The same for the folder that the members of a group share. The caller is one of them. */
int folder_lock_group(struct folder *folder, gid_t gid);
void folder_unlock(struct folder *folder);

/*
 * Sleep between two attempts at the lock of the @kind of object called @name. Start with
 * *@start at 0. -EBUSY: the attempts have gone on for too long.
 */
int lock_pause(int64_t *start, const char *kind, const char *name);

#endif
