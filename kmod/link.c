// SPDX-License-Identifier: GPL-2.0-only
/* A link: one open of /dev/neat, attached to one segment, and the holder of buffers. */
#include <linux/anon_inodes.h>
#include <linux/compat.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "internal.h"

static void set_holder(struct neat_link *link)
{
	put_pid(link->pid);
	link->pid = get_pid(task_tgid(current));
	get_task_comm(link->command, current->group_leader);
}

static struct neat_link *link_create(kgid_t device_gid)
{
	struct neat_link *link = kzalloc(sizeof(*link), GFP_KERNEL_ACCOUNT);

	if (!link)
		return NULL;
	mutex_init(&link->lock);
	xa_init_flags(&link->jobs, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&link->holds);
	link->device_gid = device_gid;
	set_holder(link);
	return link;
}

static void link_free(struct neat_link *link)
{
	if (link->segment) {
		/* Quarantine before dropping the holds, or a pool could see the buffer as free. */
		neat_link_abort_jobs(link);
		neat_holds_drop_all(link);
		if (link->owner)
			neat_segment_disown(link->segment);
		if (!link->peeks)
			atomic_dec(&link->segment->links);
		neat_segment_put(link->segment);
	}
	put_pid(link->pid);
	kfree(link);
}

/* Takes over a reference to @segment, and if @owner, one count of its owners. */
void neat_link_attach(struct neat_link *link, struct neat_segment *segment, u32 rights, bool owner)
{
	link->rights = rights;
	link->owner = owner;
	if (!link->peeks)
		atomic_inc(&segment->links);
	/* Other threads' ioctls and mmap() read these without link->lock. */
	smp_store_release(&link->segment, segment);
}

int neat_ioctl_link_disown(struct neat_call *call)
{
	struct neat_link *link = call->link;

	mutex_lock(&link->lock);
	if (link->owner)
		neat_segment_disown(call->segment);
	link->owner = false;
	mutex_unlock(&link->lock);
	return 0;
}

int neat_ioctl_link_adopt(struct neat_call *call)
{
	mutex_lock(&call->segment->lock);
	set_holder(call->link);
	mutex_unlock(&call->segment->lock);
	return 0;
}

static int copy_hold(struct neat_link *to, struct neat_link *from, const u64 __user *user)
{
	struct neat_buffer *buffer;
	bool writable;
	u64 id;
	int err;

	if (copy_from_user(&id, user, sizeof(id)))
		return -EFAULT;
	buffer = neat_hold_get(from, id, &writable);
	if (!buffer)
		return -ENOENT;
	err = neat_hold_add(to, buffer, writable);
	/* The child inherits the writable mappings, and can write without telling the module. */
	mutex_lock(&buffer->lock);
	if (!list_empty(&buffer->spans)) {
		neat_cache_untrack(buffer);
		buffer->untracked = true;
	}
	mutex_unlock(&buffer->lock);
	neat_buffer_put(buffer);
	return err == -EEXIST ? -EINVAL : err;
}

int neat_ioctl_link_fork(struct neat_call *call)
{
	const struct neat_ioc_fork *arg = call->arg;
	const u64 __user *ids = u64_to_user_ptr(arg->ids);
	struct neat_link *twin = link_create(call->link->device_gid);
	struct file *file;
	int err = 0;
	u32 i;

	if (!twin)
		return -ENOMEM;
	twin->peeks = call->link->peeks;
	kref_get(&call->segment->ref);
	neat_link_attach(twin, call->segment, call->link->rights, false);
	for (i = 0; i < arg->count && !err; i++) {
		err = copy_hold(twin, call->link, ids + i);
		cond_resched();
	}
	file = err ? ERR_PTR(err) : anon_inode_getfile("[neat]", &neat_link_fops, twin, O_RDWR);
	if (IS_ERR(file)) {
		link_free(twin);
		return PTR_ERR(file);
	}
	file->f_mode |= NEAT_FMODE_UNSIGNED_OFFSET;
	call->file = file;
	return 0;
}

static int link_open(struct inode *inode, struct file *file)
{
	if (!(file->f_mode & FMODE_READ) || !(file->f_mode & FMODE_WRITE))
		return -EACCES;
	file->f_mode |= NEAT_FMODE_UNSIGNED_OFFSET;
	file->private_data = link_create(inode->i_gid);
	return file->private_data ? nonseekable_open(inode, file) : -ENOMEM;
}

static int link_release(struct inode *inode, struct file *file)
{
	link_free(file->private_data);
	return 0;
}

const struct file_operations neat_link_fops = {
	.owner = THIS_MODULE,
	.open = link_open,
	.release = link_release,
	.unlocked_ioctl = neat_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = neat_mmap,
	NEAT_FOPS_UNSIGNED_OFFSET
};
