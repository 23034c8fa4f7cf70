// SPDX-License-Identifier: GPL-2.0-only
/* Listings and events, over generic netlink. */
#include <linux/cred.h>
#include <net/genetlink.h>

#include "internal.h"

static struct genl_family family;

/* The state of one call of a dump, which fills one skb. */
struct dump {
	struct sk_buff *skb;
	struct netlink_callback *cb;
	struct neat_segment *segment;
	bool admin;
};

/* Where the dump's next call starts; kept in netlink_callback.ctx. */
struct position {
	unsigned long index;
	u64 cursor;
} __packed;

static int put_u64(struct sk_buff *skb, int type, u64 value)
{
	return nla_put_u64_64bit(skb, type, value, NEAT_NL_A_PAD);
}

static void *begin(const struct dump *dump, enum neat_nl_command command)
{
	return genlmsg_put(dump->skb, NETLINK_CB(dump->cb->skb).portid, dump->cb->nlh->nlmsg_seq,
			   &family, NLM_F_MULTI, command);
}

/* Returns 1 if the message did not fit. */
static int finish(struct sk_buff *skb, void *header, bool full)
{
	if (full)
		genlmsg_cancel(skb, header);
	else
		genlmsg_end(skb, header);
	return full;
}

static bool put_tags(struct sk_buff *skb, const struct neat_ioc_segment *info)
{
	char text[NEAT_ABI_NAME_SIZE + sizeof(":ro")];
	unsigned int i;

	for (i = 0; i < info->tag_count; i++) {
		snprintf(text, sizeof(text), "%s%s", info->tags[i].name,
			 info->tags[i].flags & NEAT_ABI_TAG_READ_ONLY ? ":ro" : "");
		if (nla_put_string(skb, NEAT_NL_A_TAG, text))
			return true;
	}
	return false;
}

static int put_segment(const struct dump *dump, struct neat_segment *segment)
{
	void *header = begin(dump, NEAT_NL_GET_SEGMENTS);
	struct sk_buff *skb = dump->skb;
	struct neat_ioc_segment info;

	neat_segment_describe(segment, &info);
	return finish(skb, header, !header ||
		      nla_put_string(skb, NEAT_NL_A_SEGMENT, info.name) ||
		      nla_put_string(skb, NEAT_NL_A_BACKING, info.backing) ||
		      nla_put_u32(skb, NEAT_NL_A_FLAGS, info.flags) ||
		      nla_put_u32(skb, NEAT_NL_A_CPU, info.cpu) ||
		      nla_put_u32(skb, NEAT_NL_A_PERMISSIONS, info.permissions) ||
		      nla_put_u32(skb, NEAT_NL_A_UID, info.uid) ||
		      nla_put_u32(skb, NEAT_NL_A_GID, info.gid) ||
		      put_u64(skb, NEAT_NL_A_NBYTES, info.nbytes) ||
		      put_u64(skb, NEAT_NL_A_USED, info.used) ||
		      put_u64(skb, NEAT_NL_A_LARGEST_FREE, info.largest_free) ||
		      put_u64(skb, NEAT_NL_A_BUFFERS, info.buffers) ||
		      put_u64(skb, NEAT_NL_A_SYNCS, info.syncs) ||
		      put_u64(skb, NEAT_NL_A_SYNCED_BYTES, info.synced_bytes) ||
		      put_tags(skb, &info));
}

static bool put_address(struct sk_buff *skb, const char *engine, dma_addr_t paddr)
{
	struct nlattr *nest = nla_nest_start(skb, NEAT_NL_A_ADDRESS);

	if (!nest || nla_put_string(skb, NEAT_NL_A_ENGINE, engine) ||
	    put_u64(skb, NEAT_NL_A_PADDR, paddr))
		return true;
	nla_nest_end(skb, nest);
	return false;
}

/* Only for a caller who could hold the buffer by its id, and so ask for its addresses. */
static bool put_addresses(const struct dump *dump, const struct neat_buffer *buffer)
{
	struct neat_segment *segment = dump->segment;
	bool full = false;
	dma_addr_t paddr;
	unsigned int i;

	if (!dump->admin && !uid_eq(buffer->uid, current_fsuid()))
		return false;
	down_read(&segment->tag_lock);
	for (i = 0; i < segment->tag_count && !full; i++) {
		const struct neat_engine *engine = segment->tags[i].engine;

		if (engine && !neat_tag_paddr(buffer, i, engine, &paddr))
			full = put_address(dump->skb, engine->name, paddr);
	}
	up_read(&segment->tag_lock);
	return full;
}

static int put_hold(const struct neat_buffer *buffer, const struct neat_abi_hold *hold,
		    void *context)
{
	const struct dump *dump = context;
	void *header = begin(dump, NEAT_NL_GET_HOLDS);
	struct sk_buff *skb = dump->skb;

	return finish(skb, header, !header ||
		      nla_put_string(skb, NEAT_NL_A_SEGMENT, dump->segment->name) ||
		      nla_put_string(skb, NEAT_NL_A_COMMAND, hold->command) ||
		      nla_put_u32(skb, NEAT_NL_A_PID, hold->pid) ||
		      nla_put_u32(skb, NEAT_NL_A_FLAGS, hold->flags) ||
		      put_u64(skb, NEAT_NL_A_BUFFER_ID, hold->id) ||
		      put_u64(skb, NEAT_NL_A_OFFSET, hold->offset) ||
		      put_u64(skb, NEAT_NL_A_NBYTES, hold->nbytes) ||
		      put_u64(skb, NEAT_NL_A_AGE_NS, hold->age_ns) ||
		      put_addresses(dump, buffer));
}

static int put_engine(const struct dump *dump, struct neat_engine *engine)
{
	unsigned int quarantined = neat_quarantine_walk(engine->name, NULL, NULL);
	void *header = begin(dump, NEAT_NL_GET_ENGINES);
	struct sk_buff *skb = dump->skb;
	struct neat_ioc_engine info;

	neat_engine_describe(engine, &info);
	return finish(skb, header, !header ||
		      nla_put_string(skb, NEAT_NL_A_ENGINE, info.name) ||
		      nla_put_string(skb, NEAT_NL_A_DEVICE, info.device) ||
		      nla_put_u32(skb, NEAT_NL_A_FLAGS, info.flags) ||
		      nla_put_u32(skb, NEAT_NL_A_DMA_BITS, info.dma_bits) ||
		      put_u64(skb, NEAT_NL_A_JOBS_BEGUN, atomic64_read(&engine->jobs_begun)) ||
		      nla_put_u32(skb, NEAT_NL_A_JOBS, READ_ONCE(engine->running) + quarantined) ||
		      nla_put_u32(skb, NEAT_NL_A_QUARANTINED, quarantined));
}

static int dump_segments_or_holds(struct sk_buff *skb, struct netlink_callback *cb, bool holds)
{
	struct position *position = (void *)cb->ctx;
	struct dump dump = { .skb = skb, .cb = cb };
	struct neat_segment *segment;
	unsigned long index;
	int full = 0;

	dump.admin = ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN);
	mutex_lock(&neat_lock);
	xa_for_each_start(&neat_segments, index, segment, position->index) {
		u64 cursor = index == position->index ? position->cursor : 0;

		dump.segment = segment;
		if (segment->named && !holds)
			full = put_segment(&dump, segment);
		else if (segment->named && neat_segment_rights(segment))
			full = neat_holds_walk(segment, &cursor, put_hold, &dump);
		position->index = full ? index : index + 1;
		position->cursor = full ? cursor : 0;
		if (full)
			break;
	}
	mutex_unlock(&neat_lock);
	return skb->len;
}

static int dump_segments(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dump_segments_or_holds(skb, cb, false);
}

static int dump_holds(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dump_segments_or_holds(skb, cb, true);
}

static int dump_engines(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct position *position = (void *)cb->ctx;
	const struct dump dump = { .skb = skb, .cb = cb };
	struct neat_engine *engine;
	unsigned long index = 0;

	mutex_lock(&neat_lock);
	list_for_each_entry(engine, &neat_engines, node) {
		if (index++ < position->index)
			continue;
		if (engine->bound && put_engine(&dump, engine))
			break;
		position->index = index;
	}
	mutex_unlock(&neat_lock);
	return skb->len;
}

/* A listener that misses an event for want of memory reads ENOBUFS, as for a full socket. */
void neat_netlink_event(enum neat_nl_command command, const char *segment, const char *engine,
			u64 buffer_id)
{
	/* The fences of other jobs may be about to signal, and reclaim can wait for those. */
	gfp_t gfp = command == NEAT_NL_QUARANTINED ? GFP_ATOMIC | __GFP_NOWARN : GFP_KERNEL;
	struct sk_buff *skb;
	void *header;

	if (!genl_has_listeners(&family, &init_net, 0))
		return;
	skb = genlmsg_new(3 * nla_total_size(NEAT_ABI_NAME_SIZE), gfp);
	header = skb ? genlmsg_put(skb, 0, 0, &family, 0, command) : NULL;
	if (finish(skb, header, !header ||
		   (segment && nla_put_string(skb, NEAT_NL_A_SEGMENT, segment)) ||
		   (engine && nla_put_string(skb, NEAT_NL_A_ENGINE, engine)) ||
		   (buffer_id && put_u64(skb, NEAT_NL_A_BUFFER_ID, buffer_id)))) {
		nlmsg_free(skb);
		genl_set_err(&family, &init_net, 0, 0, -ENOBUFS);
		return;
	}
	genlmsg_multicast(&family, skb, 0, 0, gfp);
}

static const struct genl_small_ops operations[] = {
	{ .cmd = NEAT_NL_GET_SEGMENTS, .dumpit = dump_segments },
	{ .cmd = NEAT_NL_GET_HOLDS, .dumpit = dump_holds },
	{ .cmd = NEAT_NL_GET_ENGINES, .dumpit = dump_engines },
};

static const struct genl_multicast_group groups[] = {
	{ .name = NEAT_NL_GROUP },
};

static struct genl_family family __ro_after_init = {
	.name = NEAT_NL_FAMILY,
	.version = NEAT_NL_VERSION,
	.module = THIS_MODULE,
	.netnsok = true,
	.parallel_ops = true,
	.small_ops = operations,
	.n_small_ops = ARRAY_SIZE(operations),
	.mcgrps = groups,
	.n_mcgrps = ARRAY_SIZE(groups),
};

int __init neat_netlink_init(void)
{
	BUILD_BUG_ON(sizeof(struct position) > sizeof_field(struct netlink_callback, ctx));
	return genl_register_family(&family);
}

void neat_netlink_exit(void)
{
	genl_unregister_family(&family);
}
