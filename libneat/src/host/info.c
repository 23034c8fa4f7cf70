// SPDX-License-Identifier: Apache-2.0
/* What a segment's file says of itself, which is checked before anything is mapped. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

static bool is_text(const char text[NEAT_NAME_MAX + 1])
{
	int length = 0;

	while (length < NEAT_NAME_MAX && text[length] > ' ' && text[length] <= '~')
		length++;
	return !text[length];
}

static bool is_sound(const struct neat_segment_info *info, uint64_t file_size)
{
	uint64_t page = getpagesize();
	bool sound = is_text(info->name) && *info->name && is_text(info->backing) && info->size &&
		     !(info->size % page) && info->size / page <= INT32_MAX / 2 &&
		     table_file_size(info) == file_size && info->engine_count <= NEAT_ENGINES_MAX &&
		     (unsigned)info->cpu <= NEAT_CPU_NONE;

	/* A bool that is neither 0 nor 1 can be looked at only as a byte. */
	for (int i = 0; sound && i < NEAT_ENGINES_MAX; i++)
		sound = is_text(info->engines[i].name) &&
			*(const unsigned char *)&info->engines[i].read_only <= 1;
	return sound;
}

int info_read(const char *folder, const char *name, int fd, struct neat_segment_info *info)
{
	struct header header = { 0 };
	struct stat status;

	if (pread(fd, &header, offsetof(struct header, slots), 0) <= 0 || fstat(fd, &status) ||
	    header.magic != HOST_MAGIC || header.page_size != (uint32_t)getpagesize() ||
	    !is_sound(&header.info, status.st_size)) {
		name = name ?: is_text(header.info.name) ? header.info.name : "?";
		return fail(EUCLEAN,
			    "segment '%s' is damaged, or was made by another version of neat. Stop "
			    "its users, and remove %.200s/%s" SUFFIX,
			    name, folder, name);
	}
	*info = header.info;
	if (name)
		strcpy(info->name, name);
	return 0;
}
