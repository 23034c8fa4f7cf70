// SPDX-License-Identifier: GPL-2.0-only
/* A segment's memory, from first page to last reference. Its name is in registry.c. */
#include <linux/cred.h>
#include <linux/mm.h>
#include <linux/vmalloc.h>

#include "internal.h"

static struct neat_segment *segment_alloc(u64 nbytes, bool stand_in)
{
	struct neat_segment *segment = kzalloc(sizeof(*segment), GFP_KERNEL_ACCOUNT);

	if (!segment)
		return NULL;
	kref_init(&segment->ref);
	mutex_init(&segment->lock);
	init_rwsem(&segment->tag_lock);
	segment->buffers = RB_ROOT;
	segment->uid = current_fsuid();
	segment->gid = current_fsgid();
	segment->cache_line = 1;
	segment->page_count = DIV_ROUND_UP_ULL(nbytes, PAGE_SIZE);
	neat_extents_init(&segment->extents, stand_in ? 1 : segment->page_count);
	segment->status = __vmalloc(neat_status_bytes(segment),
				    GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	if (!segment->status) {
		kfree(segment);
		return NULL;
	}
	return segment;
}

static void segment_free(struct neat_segment *segment)
{
	vfree(segment->status);
	kfree(segment);
}

static int check_tags(const struct neat_ioc_segment *config)
{
	unsigned int i, j;

	if (config->tag_count > NEAT_ABI_TAGS_MAX)
		return -EINVAL;
	for (i = 0; i < config->tag_count; i++) {
		const struct neat_abi_tag *tag = &config->tags[i];

		if ((tag->flags & ~NEAT_ABI_TAG_READ_ONLY) || tag->reserved)
			return -EOPNOTSUPP;
		if (!neat_name_is_valid(tag->name))
			return -EINVAL;
		for (j = 0; j < i; j++)
			if (!strcmp(tag->name, config->tags[j].name))
				return -EINVAL;
	}
	return 0;
}

int neat_segment_check(const struct neat_ioc_segment *config)
{
	if (!memchr(config->backing, 0, sizeof(config->backing)))
		return -EINVAL;
	if (!config->nbytes || config->cpu > NEAT_ABI_CPU_NONE || config->permissions > 0777)
		return -EINVAL;
	if (config->nbytes > U64_MAX - (PAGE_SIZE - 1))
		return -EOVERFLOW;
	if (config->nbytes > NEAT_ABI_SIZE_MAX)
		return -EFBIG;
	return check_tags(config);
}

static void configure(struct neat_segment *segment, const struct neat_ioc_segment *config)
{
	unsigned int i;

	strscpy(segment->name, config->name, sizeof(segment->name));
	segment->flags = config->flags;
	segment->cpu = config->cpu;
	segment->permissions = config->permissions;
	segment->tag_count = config->tag_count;
	for (i = 0; i < config->tag_count; i++) {
		strscpy(segment->tags[i].name, config->tags[i].name, NEAT_ABI_NAME_SIZE);
		segment->tags[i].read_only = config->tags[i].flags & NEAT_ABI_TAG_READ_ONLY;
	}
}

/* The segment has its pages, but is not registered, named or mapped. A budget has no @backing. */
struct neat_segment *neat_segment_create(const struct neat_ioc_segment *config,
					 const struct neat_backing *backing, kgid_t gid)
{
	u64 nbytes = ALIGN(config->nbytes, (u64)PAGE_SIZE);
	struct neat_segment *segment;
	int err;

	if (!backing && (config->flags & ~NEAT_ABI_SEGMENT_PERSISTENT))
		return ERR_PTR(-EINVAL);
	/* Only heap pages have reference counts of their own, and a pin maps them cached. */
	if ((config->flags & NEAT_ABI_SEGMENT_PINNABLE) &&
	    (backing->contiguous || (config->flags & NEAT_ABI_SEGMENT_UNCACHED)))
		return ERR_PTR(-EINVAL);
	err = neat_quota_charge(current_fsuid(), nbytes, 1);
	if (err)
		return ERR_PTR(err);

	/* Refuse a segment that can't fit before allocating it empties the page cache. */
	err = -ENOMEM;
	if (!(backing && backing->reserved) && nbytes > neat_bytes(max(si_mem_available(), 0L)))
		goto uncharge;
	segment = segment_alloc(nbytes, false);
	if (!segment)
		goto uncharge;
	configure(segment, config);
	segment->gid = gid;
	segment->backing = backing;
	strscpy(segment->backing_name, backing ? backing->name : config->backing,
		sizeof(segment->backing_name));
	err = backing ? neat_backing_fill(segment) : 0;
	if (!err)
		return segment;

	segment_free(segment);
uncharge:
	neat_quota_uncharge(current_fsuid(), nbytes, 1);
	return ERR_PTR(err);
}

/* Not registered. Its memory is the exporter's, so nobody's quota is charged. */
struct neat_segment *neat_segment_create_stand_in(u64 nbytes)
{
	struct neat_segment *segment;

	if (nbytes > NEAT_ABI_SIZE_MAX)
		return ERR_PTR(-EFBIG);
	segment = segment_alloc(nbytes, true);
	if (!segment)
		return ERR_PTR(-ENOMEM);
	strscpy(segment->backing_name, "dmabuf", sizeof(segment->backing_name));
	segment->permissions = 0600;
	return segment;
}

/* From now on engines that come and go find the segment. */
int neat_segment_register(struct neat_segment *segment)
{
	int err;

	lockdep_assert_held(&neat_lock);
	err = xa_alloc(&neat_segments, &segment->index, segment, xa_limit_31b, GFP_KERNEL);
	/* xa_alloc() may have stored an index, and the release would erase another segment. */
	if (err)
		segment->index = 0;
	return err;
}

/* Entered with neat_lock, so a walk of neat_segments under that lock needs no reference. */
static void segment_release(struct kref *ref)
{
	struct neat_segment *segment = container_of(ref, struct neat_segment, ref);
	unsigned int i;

	if (segment->index)
		xa_erase(&neat_segments, segment->index);
	for (i = 0; i < segment->tag_count; i++)
		neat_tag_unmap(segment, &segment->tags[i]);
	mutex_unlock(&neat_lock);

	if (segment->backing)
		neat_backing_empty(segment);
	if (!neat_segment_is_stand_in(segment))
		neat_quota_uncharge(segment->uid, neat_bytes(segment->page_count), 1);
	segment_free(segment);
}

void neat_segment_put(struct neat_segment *segment)
{
	might_lock(&neat_lock);
	kref_put_mutex(&segment->ref, segment_release, &neat_lock);
}

void neat_segment_describe(struct neat_segment *segment, struct neat_ioc_segment *info)
{
	u32 size = info->size;
	unsigned int i;

	memset(info, 0, sizeof(*info));
	info->size = size;
	strscpy(info->name, segment->name, sizeof(info->name));
	strscpy(info->backing, segment->backing_name, sizeof(info->backing));
	info->flags = segment->flags;
	info->nbytes = neat_bytes(segment->page_count);
	info->cpu = segment->cpu;
	info->permissions = segment->permissions;
	info->uid = from_kuid_munged(current_user_ns(), segment->uid);
	info->gid = from_kgid_munged(current_user_ns(), segment->gid);
	info->bad_tag = -1;
	info->links = atomic_read(&segment->links);
	info->syncs = atomic64_read(&segment->syncs);
	info->synced_bytes = atomic64_read(&segment->synced_bytes);
	/* A stand-in's tags grant nothing; they only record which engines have mapped it. */
	info->tag_count = neat_segment_is_stand_in(segment) ? 0 : segment->tag_count;
	for (i = 0; i < info->tag_count; i++) {
		strscpy(info->tags[i].name, segment->tags[i].name, NEAT_ABI_NAME_SIZE);
		info->tags[i].flags = segment->tags[i].read_only ? NEAT_ABI_TAG_READ_ONLY : 0;
	}

	mutex_lock(&segment->lock);
	info->used = neat_bytes(segment->used_pages);
	info->largest_free = segment->backing ?
			     neat_bytes(neat_extents_largest_gap(&segment->extents)) :
			     info->nbytes - info->used;
	info->buffers = segment->extents.count;
	mutex_unlock(&segment->lock);
}
