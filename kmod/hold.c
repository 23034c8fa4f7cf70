// SPDX-License-Identifier: GPL-2.0-only
/* A hold records that a link has a buffer. A link can map, export or use only what it holds. */
#include <linux/cred.h>

#include "internal.h"

enum {
	WRITABLE = BIT(0),
	WEAK = BIT(1),	/* it is not counted among the buffer's holders */
	BY_ID = BIT(2),	/* taken by id: refused if the buffer has no holder left */
};

static struct neat_hold *find_hold(const struct neat_link *link, struct neat_buffer *buffer)
{
	struct neat_hold *hold;

	if (buffer)
		list_for_each_entry(hold, &buffer->holds, buffer_node)
			if (hold->link == link)
				return hold;
	return NULL;
}

static struct neat_buffer *get_held(struct neat_link *link, struct neat_buffer *buffer,
				    bool *writable)
{
	struct neat_hold *hold = find_hold(link, buffer);

	if (!hold)
		return NULL;
	*writable = hold->kind & WRITABLE;
	kref_get(&buffer->ref);
	return buffer;
}

/* A reference to the buffer @id if @link holds it, else NULL. */
struct neat_buffer *neat_hold_get(struct neat_link *link, u64 id, bool *writable)
{
	struct neat_buffer *buffer;

	mutex_lock(&link->segment->lock);
	buffer = get_held(link, neat_buffer_find(link->segment, id), writable);
	mutex_unlock(&link->segment->lock);
	return buffer;
}

/* The same for the buffer that has the segment's page @page. */
struct neat_buffer *neat_hold_get_at(struct neat_link *link, unsigned long page, bool *writable)
{
	struct neat_buffer *buffer;

	mutex_lock(&link->segment->lock);
	buffer = neat_buffer_from(link->segment, page);
	buffer = buffer && buffer->extent.first <= page ? get_held(link, buffer, writable) : NULL;
	mutex_unlock(&link->segment->lock);
	return buffer;
}

static int add_hold(struct neat_link *link, struct neat_buffer *buffer, unsigned int kind)
{
	struct neat_hold *hold = kmalloc(sizeof(*hold), GFP_KERNEL_ACCOUNT);
	int err = 0;

	if (!hold)
		return -ENOMEM;
	*hold = (struct neat_hold){ .link = link, .buffer = buffer, .kind = kind };

	mutex_lock(&buffer->segment->lock);
	mutex_lock(&buffer->lock);
	if (find_hold(link, buffer)) {
		err = -EEXIST;
	} else if ((kind & BY_ID) && !buffer->holders) {
		err = -ENOENT;
	} else {
		kref_get(&buffer->ref);
		list_add_tail(&hold->link_node, &link->holds);
		list_add_tail(&hold->buffer_node, &buffer->holds);
		buffer->holders += !(kind & WEAK);
		neat_buffer_publish_status(buffer);
	}
	mutex_unlock(&buffer->lock);
	mutex_unlock(&buffer->segment->lock);
	if (err)
		kfree(hold);
	return err;
}

int neat_hold_add(struct neat_link *link, struct neat_buffer *buffer, bool writable)
{
	return add_hold(link, buffer, writable ? WRITABLE : 0);
}

/* Entered with segment->lock, which it releases. */
static void drop_and_unlock(struct neat_hold *hold)
{
	struct neat_buffer *buffer = hold->buffer;

	list_del(&hold->link_node);
	list_del(&hold->buffer_node);
	mutex_unlock(&buffer->segment->lock);

	mutex_lock(&buffer->lock);
	neat_cpu_forget(buffer, hold->link);
	buffer->holders -= !(hold->kind & WEAK);
	neat_buffer_publish_status(buffer);
	mutex_unlock(&buffer->lock);
	neat_buffer_put(buffer);
	kfree(hold);
}

void neat_holds_drop_all(struct neat_link *link)
{
	while (!list_empty(&link->holds)) {
		mutex_lock(&link->segment->lock);
		drop_and_unlock(list_first_entry(&link->holds, struct neat_hold, link_node));
		cond_resched();
	}
}

/* Give the caller's link a hold, and fill in the reply. Consumes a reference to @buffer. */
static int reply(struct neat_call *call, struct neat_buffer *buffer, unsigned int kind)
{
	struct neat_ioc_buffer *arg = call->arg;
	int err = add_hold(call->link, buffer, kind);

	if (!err) {
		arg->id = buffer->id;
		arg->nbytes = buffer->nbytes;
		arg->offset = neat_buffer_offset(buffer);
		arg->mode = kind & WRITABLE ? NEAT_ABI_READ_WRITE : NEAT_ABI_READ;
	}
	neat_buffer_put(buffer);
	return err;
}

int neat_ioctl_buffer_carve(struct neat_call *call)
{
	const struct neat_ioc_buffer *arg = call->arg;
	struct neat_buffer *buffer;

	if (!(call->link->rights & NEAT_ABI_WRITE))
		return -EACCES;
	buffer = call->segment->backing ? neat_buffer_carve(call->segment, arg->nbytes, NULL) :
					  neat_foreign_carve(call->segment, arg->fd, arg->nbytes);
	return IS_ERR(buffer) ? PTR_ERR(buffer) : reply(call, buffer, WRITABLE);
}

int neat_ioctl_buffer_hold(struct neat_call *call)
{
	const struct neat_ioc_buffer *arg = call->arg;
	unsigned int kind = call->link->rights & NEAT_ABI_WRITE ? BY_ID | WRITABLE : BY_ID;
	struct neat_buffer *buffer;
	int err = 0;

	if (!call->link->rights)
		return -EACCES;
	mutex_lock(&call->segment->lock);
	buffer = neat_buffer_find(call->segment, arg->id);
	if (!buffer)
		err = -ENOENT;
	else if (!uid_eq(current_fsuid(), buffer->uid) && !capable(CAP_SYS_ADMIN))
		err = -EACCES;
	else
		kref_get(&buffer->ref);
	mutex_unlock(&call->segment->lock);
	return err ?: reply(call, buffer, kind);
}

int neat_ioctl_buffer_import(struct neat_call *call)
{
	const struct neat_ioc_buffer *arg = call->arg;
	struct dma_buf *dmabuf = dma_buf_get(arg->fd);
	unsigned int kind = arg->flags & NEAT_ABI_IMPORT_WEAK ? WEAK : 0;
	struct neat_segment *segment;
	struct neat_buffer *buffer;
	u32 rights;
	int err;

	if (IS_ERR(dmabuf))
		return -EBADF;
	if (dmabuf->file->f_mode & FMODE_WRITE)
		kind |= WRITABLE;
	buffer = neat_buffer_from_dmabuf(dmabuf);
	dma_buf_put(dmabuf);
	if (IS_ERR(buffer))
		return PTR_ERR(buffer);

	segment = buffer->segment;
	kref_get(&segment->ref);
	err = reply(call, buffer, kind);
	if (err) {
		neat_segment_put(segment);
		return err;
	}
	/* An import's nameless segment grants nothing: only the fd's mode counts. */
	rights = neat_segment_is_stand_in(segment) ? 0 : neat_segment_rights(segment);
	neat_link_attach(call->link, segment, rights, false);
	return 0;
}

/* Entered with segment->lock, which it releases. */
static int weaken_and_unlock(struct neat_hold *hold)
{
	struct neat_buffer *buffer = hold->buffer;
	int err;

	mutex_lock(&buffer->lock);
	buffer->holders -= !(hold->kind & WEAK);
	hold->kind |= WEAK;
	neat_buffer_publish_status(buffer);
	err = buffer->holders ? -EBUSY : 0;
	mutex_unlock(&buffer->lock);
	mutex_unlock(&buffer->segment->lock);
	return err;
}

int neat_ioctl_buffer_drop(struct neat_call *call)
{
	const struct neat_ioc_buffer *arg = call->arg;
	struct neat_hold *hold;

	mutex_lock(&call->segment->lock);
	hold = find_hold(call->link, neat_buffer_find(call->segment, arg->id));
	if (!hold) {
		mutex_unlock(&call->segment->lock);
		return -ENOENT;
	}
	if (arg->flags & NEAT_ABI_DROP_WEAKEN)
		return weaken_and_unlock(hold);
	drop_and_unlock(hold);
	return 0;
}
