// SPDX-License-Identifier: GPL-2.0-only
/* Segments' names: who may make, find and remove them, and how long they last. */
#include <linux/cred.h>

#include "internal.h"

/* See internal.h for what it guards. */
DEFINE_MUTEX(neat_lock);
/* Every segment that has memory, with a name or not, since each may be mapped. */
DEFINE_XARRAY_ALLOC1(neat_segments);

static struct neat_segment *find(const char *name)
{
	struct neat_segment *segment;
	unsigned long index;

	lockdep_assert_held(&neat_lock);
	xa_for_each(&neat_segments, index, segment)
		if (segment->named && !strcmp(segment->name, name))
			return segment;
	return NULL;
}

/* The caller's rights, as an enum neat_abi_mode, or zero. */
u32 neat_segment_rights(const struct neat_segment *segment)
{
	u32 bits = segment->permissions;

	if (uid_eq(current_fsuid(), segment->uid))
		bits >>= 6;
	else if (in_group_p(segment->gid))
		bits >>= 3;
	if ((bits & 06) == 06 || ns_capable_noaudit(&init_user_ns, CAP_DAC_OVERRIDE))
		return NEAT_ABI_READ_WRITE;
	return bits & 04 ? NEAT_ABI_READ : 0;
}

/* Returns whether the name held a reference, which the caller must put. */
static bool remove_name(struct neat_segment *segment)
{
	if (!segment->named)
		return false;
	segment->named = false;
	neat_netlink_event(NEAT_NL_SEGMENT_REMOVED, segment->name, NULL, 0);
	return segment->flags & NEAT_ABI_SEGMENT_PERSISTENT;
}

void neat_segment_disown(struct neat_segment *segment)
{
	mutex_lock(&neat_lock);
	if (!--segment->owners && !(segment->flags & NEAT_ABI_SEGMENT_PERSISTENT))
		remove_name(segment);
	mutex_unlock(&neat_lock);
}

/* A link that is being opened is an owner already, but not yet counted among the links. */
static bool has_other_users(struct neat_segment *segment, const struct neat_link *link)
{
	return segment->extents.count || segment->owners > link->owner ||
	       atomic_read(&segment->links) > !link->peeks;
}

/* With @sole_user, only if nothing else uses the segment. */
static int destroy(struct neat_segment *segment, const struct neat_link *sole_user)
{
	bool busy, put;

	mutex_lock(&neat_lock);
	mutex_lock(&segment->lock);
	busy = sole_user && has_other_users(segment, sole_user);
	segment->destroyed |= !busy;
	mutex_unlock(&segment->lock);
	put = !busy && remove_name(segment);
	mutex_unlock(&neat_lock);
	if (put)
		neat_segment_put(segment);
	return busy ? -EBUSY : 0;
}

static int publish(struct neat_segment *segment, s32 *bad_tag)
{
	unsigned int i;
	int err;

	if (find(segment->name))
		return -EEXIST;
	err = neat_segment_register(segment);
	if (err)
		return err;
	for (i = 0; i < segment->tag_count; i++) {
		struct neat_engine *engine = neat_engine_find(segment->tags[i].name);

		if (engine && engine->bound)
			err = neat_tag_map(segment, &segment->tags[i], engine);
		if (err) {
			*bad_tag = i;
			return err;
		}
	}
	if (segment->flags & NEAT_ABI_SEGMENT_PERSISTENT)
		kref_get(&segment->ref);
	segment->named = true;
	segment->owners = 1;
	neat_netlink_event(NEAT_NL_SEGMENT_CREATED, segment->name, NULL, 0);
	return 0;
}

static struct neat_segment *make_on(const struct neat_ioc_segment *config,
				    const struct neat_backing *backing, kgid_t gid, s32 *bad_tag)
{
	struct neat_segment *segment = neat_segment_create(config, backing, gid);
	int err;

	if (IS_ERR(segment))
		return segment;
	mutex_lock(&neat_lock);
	err = publish(segment, bad_tag);
	mutex_unlock(&neat_lock);
	if (err)
		neat_segment_put(segment);
	return err ? ERR_PTR(err) : segment;
}

/* A named segment with one owner, on the first backing that has room and its engines reach. */
struct neat_segment *neat_segment_make(struct neat_ioc_segment *config, kgid_t gid)
{
	struct neat_segment *segment, *first = NULL;
	const struct neat_backing *backing;
	int err = neat_segment_check(config);
	bool contiguous = false;
	unsigned int i;
	s32 unused;

	if (err)
		return ERR_PTR(err);
	mutex_lock(&neat_lock);
	/* publish() decides; this only spares a loser the allocation. */
	segment = find(config->name);
	for (i = 0; i < config->tag_count; i++) {
		const struct neat_engine *engine = neat_engine_find(config->tags[i].name);

		contiguous |= engine && !engine->iommu;
	}
	mutex_unlock(&neat_lock);
	if (segment)
		return ERR_PTR(-EEXIST);

	/* Only userspace can allocate from these heaps, so their segments are budgets. */
	if (str_has_prefix(config->backing, "dmabuf:") || str_has_prefix(config->backing, "ion:"))
		return make_on(config, NULL, gid, &config->bad_tag);
	list_for_each_entry(backing, &neat_backings, node) {
		if (!neat_backing_suits(backing, config, contiguous))
			continue;
		segment = make_on(config, backing, gid, first ? &unused : &config->bad_tag);
		if (!IS_ERR(segment))
			return segment;
		first = first ?: segment;
		if (PTR_ERR(segment) != -ENOMEM && PTR_ERR(segment) != -ERANGE)
			break;
	}
	return first ?: ERR_PTR(-ENODEV);
}

static int choose_group(const struct neat_link *link, u32 wanted, kgid_t *gid)
{
	*gid = wanted == (u32)-1 ? link->device_gid : make_kgid(current_user_ns(), wanted);
	if (!gid_valid(*gid))
		return -EINVAL;
	if (gid_eq(*gid, link->device_gid) || in_group_p(*gid) || capable(CAP_CHOWN))
		return 0;
	return -EPERM;
}

int neat_ioctl_segment_create(struct neat_call *call)
{
	struct neat_ioc_segment *arg = call->arg;
	struct neat_segment *segment;
	kgid_t gid;
	int err;

	arg->bad_tag = -1;
	if (!neat_name_is_valid(arg->name))
		return -EINVAL;
	err = choose_group(call->link, arg->gid, &gid);
	if (err)
		return err;
	segment = neat_segment_make(arg, gid);
	if (IS_ERR(segment))
		return PTR_ERR(segment);
	neat_link_attach(call->link, segment, NEAT_ABI_READ_WRITE, true);
	neat_segment_describe(segment, arg);
	return 0;
}

int neat_ioctl_segment_open(struct neat_call *call)
{
	struct neat_ioc_segment *arg = call->arg;
	bool peeks = arg->flags & NEAT_ABI_SEGMENT_PEEK;
	struct neat_segment *segment;
	u32 rights;

	if (!neat_name_is_valid(arg->name))
		return -EINVAL;
	mutex_lock(&neat_lock);
	segment = find(arg->name);
	rights = segment ? neat_segment_rights(segment) : 0;
	if (rights) {
		kref_get(&segment->ref);
		segment->owners += !peeks;
	}
	mutex_unlock(&neat_lock);
	if (!rights)
		return segment ? -EACCES : -ENOENT;
	call->link->peeks = peeks;
	neat_link_attach(call->link, segment, peeks ? 0 : rights, !peeks);
	neat_segment_describe(segment, arg);
	return 0;
}

int neat_ioctl_segment_query(struct neat_call *call)
{
	neat_segment_describe(call->segment, call->arg);
	return 0;
}

int neat_ioctl_segment_destroy(struct neat_call *call)
{
	const struct neat_ioc_plain *arg = call->arg;
	struct neat_link *link = call->link;
	int err;

	if (!uid_eq(current_fsuid(), call->segment->uid) && !capable(CAP_SYS_ADMIN))
		return -EPERM;
	mutex_lock(&link->lock);
	err = destroy(call->segment, arg->flags & NEAT_ABI_DESTROY_IF_IDLE ? link : NULL);
	mutex_unlock(&link->lock);
	return err;
}

int neat_ioctl_segment_next(struct neat_call *call)
{
	struct neat_ioc_next *arg = call->arg;
	struct neat_segment *segment;
	unsigned long index;
	int err = -ENOENT;

	mutex_lock(&neat_lock);
	xa_for_each_start(&neat_segments, index, segment, min_t(u64, arg->cursor, U32_MAX)) {
		if (segment->named && neat_segment_rights(segment)) {
			strscpy(arg->name, segment->name, sizeof(arg->name));
			arg->cursor = index + 1;
			err = 0;
			break;
		}
	}
	mutex_unlock(&neat_lock);
	return err;
}

/* Only persistent names still refer to a segment. */
void neat_registry_exit(void)
{
	struct neat_segment *segment;
	unsigned long index;

	xa_for_each(&neat_segments, index, segment)
		destroy(segment, NULL);
}
