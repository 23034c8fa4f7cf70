// SPDX-License-Identifier: Apache-2.0
/* Turns what a caller asks of a new segment into checked values. */
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "objects.h"

#define FIRST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define KNOWN_FLAGS (NEAT_SEGMENT_PERSISTENT | NEAT_SEGMENT_UNCACHED | NEAT_SEGMENT_PINNABLE)
#define SEGMENT_SIZE_MAX (UINT64_C(256) << 30)

int name_check(const char *kind, const char *name)
{
	size_t length = name ? strnlen(name, NEAT_NAME_MAX + 1) : 0;

	if (!length)
		return fail(EINVAL, "the %s name is empty. Give one, such as 'cam0'", kind);
	if (length > NEAT_NAME_MAX)
		return fail(EINVAL, "%s name '%.20s...' is too long: the limit is %d bytes", kind,
			    name, NEAT_NAME_MAX);
	if (!strchr(FIRST_CHARACTERS, name[0]) || name[strspn(name, FIRST_CHARACTERS ".-")])
		return fail(EINVAL,
			    "'%s' is not a valid %s name. Use ASCII letters, digits and '_', and "
			    "after the first character also '.' and '-'",
			    name, kind);
	return 0;
}

static int add_tag(struct neat_segment_info *info, const char *text)
{
	struct neat_engine_tag *tag = &info->engines[info->engine_count];
	char name[NEAT_NAME_MAX + sizeof(":ro") + 1] = "";
	char *suffix;
	int err;

	if (info->engine_count == NEAT_ENGINES_MAX)
		return fail(EINVAL, "a segment can name at most %d engines", NEAT_ENGINES_MAX);
	strncat(name, text, sizeof(name) - 1);
	suffix = strchr(name, ':');
	if (suffix && strcmp(suffix, ":ro"))
		return fail(EINVAL,
			    "'%s' is not an engine tag. Write NAME, or NAME:ro for read-only",
			    name);
	if (suffix)
		*suffix = '\0';
	err = name_check("engine", name);
	if (err)
		return err;
	for (uint32_t i = 0; i < info->engine_count; i++)
		if (!strcmp(info->engines[i].name, name))
			return fail(EINVAL, "engine '%s' is named twice. Name it once", name);
	strcpy(tag->name, name);
	tag->read_only = suffix;
	info->engine_count++;
	return 0;
}

int group_find(const char *name, uint32_t *gid)
{
	struct group entry, *found = NULL;
	char scratch[16384], *end;
	unsigned long number = strtoul(name, &end, 10);

	getgrnam_r(name, &entry, scratch, sizeof(scratch), &found);
	if (!found && (end == name || *end || number >= UINT32_MAX))
		return fail(EINVAL, "there is no group '%.40s'. See: getent group", name);
	*gid = found ? found->gr_gid : number;
	return 0;
}

static int check_values(const struct neat_segment_config *config)
{
	const char *backing = config->backing;

	if (!config->nbytes)
		return fail(EINVAL, "a segment's size can't be 0. Give one such as 16M");
	if (config->nbytes > SEGMENT_SIZE_MAX)
		return fail(EINVAL, "%s is too large: a segment holds at most %s",
			    SIZE_TEXT(config->nbytes), SIZE_TEXT(SEGMENT_SIZE_MAX));
	if ((unsigned)config->cpu > NEAT_CPU_NONE)
		return fail(EINVAL, "%d is not an enum neat_cpu", config->cpu);
	if (config->flags & ~KNOWN_FLAGS)
		return fail(EOPNOTSUPP, "segment flags %#x are unknown to libneat " NEAT_VERSION,
			    config->flags & ~KNOWN_FLAGS);
	if (config->permissions & ~0666)
		return fail(EINVAL, "permissions %#o have bits other than read and write. Try 0660",
			    config->permissions);
	if (backing && strnlen(backing, NEAT_NAME_MAX + 1) > NEAT_NAME_MAX)
		return fail(EINVAL, "backing '%.20s...' is too long: the limit is %d bytes",
			    backing, NEAT_NAME_MAX);
	return name_check("segment", config->name);
}

int config_check(const struct neat_segment_config *config, struct neat_segment_info *info)
{
	uint64_t page = getpagesize();
	int err = struct_check(config, sizeof(*config), "neat_segment_config")
			  ?: check_values(config);

	if (err)
		return err;

	*info = (struct neat_segment_info){
		.size = (config->nbytes + page - 1) / page * page,
		.flags = config->flags,
		.permissions = config->permissions,
		.uid = geteuid(),
		.gid = -1,
		.cpu = config->cpu,
	};
	if (!info->permissions)
		info->permissions = config->flags & NEAT_SEGMENT_PERSISTENT ? 0660 : 0600;
	strcpy(info->name, config->name);
	strcpy(info->backing, config->backing ? config->backing : "auto");
	for (const char *const *tag = config->engines; tag && *tag && !err; tag++)
		err = add_tag(info, *tag);
	if (!err && config->group)
		err = group_find(config->group, &info->gid);
	return err;
}
