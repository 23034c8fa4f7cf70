// SPDX-License-Identifier: GPL-2.0-only
/* The ioctl table and dispatcher, and the argument checks that several ioctls share. */
#include <linux/ctype.h>
#include <linux/file.h>
#include <linux/nospec.h>
#include <linux/uaccess.h>

#include "internal.h"

enum {
	ATTACHED = BIT(0),	/* the link must have a segment */
	ATTACHES = BIT(1),	/* it must have none; runs under link->lock */
	REPLIES = BIT(2),
	ADMIN = BIT(3),
};

struct neat_ioctl {
	int (*run)(struct neat_call *call);
	u16 size;
	u16 min_size;	/* as first released */
	u16 fd_offset;	/* where a new fd goes, or zero */
	u16 traits;
	u32 flags;
};

union neat_argument {
	struct neat_ioc_plain plain;
	struct neat_ioc_segment segment;
	struct neat_ioc_next next;
	struct neat_ioc_holds holds;
	struct neat_ioc_fork fork;
	struct neat_ioc_buffer buffer;
	struct neat_ioc_export export;
	struct neat_ioc_address address;
	struct neat_ioc_cpu cpu;
	struct neat_ioc_job job;
	struct neat_ioc_job_end job_end;
	struct neat_ioc_engine engine;
	struct neat_ioc_engine_jobs engine_jobs;
	struct neat_ioc_engine_copy engine_copy;
	struct neat_ioc_buffer_copy buffer_copy;
};

#define IOCTL(name, handler, type, last, ...)					\
	[_IOC_NR(NEAT_IOC_##name)] = {						\
		.run = neat_ioctl_##handler,					\
		.size = sizeof_field(union neat_argument, type),		\
		.min_size = offsetofend(struct neat_ioc_##type, last),		\
		__VA_ARGS__							\
	}

static const struct neat_ioctl ioctls[] = {
	IOCTL(SEGMENT_CREATE, segment_create, segment, links, .traits = ATTACHES | REPLIES,
	      .flags = NEAT_ABI_SEGMENT_PERSISTENT | NEAT_ABI_SEGMENT_UNCACHED |
		       NEAT_ABI_SEGMENT_PINNABLE),
	IOCTL(SEGMENT_OPEN, segment_open, segment, links, .traits = ATTACHES | REPLIES,
	      .flags = NEAT_ABI_SEGMENT_PEEK),
	IOCTL(SEGMENT_QUERY, segment_query, segment, links, .traits = ATTACHED | REPLIES),
	IOCTL(SEGMENT_DESTROY, segment_destroy, plain, flags, .traits = ATTACHED,
	      .flags = NEAT_ABI_DESTROY_IF_IDLE),
	IOCTL(SEGMENT_NEXT, segment_next, next, name, .traits = REPLIES),
	IOCTL(SEGMENT_HOLDS, segment_holds, holds, reserved, .traits = ATTACHED | REPLIES),
	IOCTL(LINK_DISOWN, link_disown, plain, flags, .traits = ATTACHED),
	IOCTL(LINK_ADOPT, link_adopt, plain, flags, .traits = ATTACHED),
	IOCTL(LINK_FORK, link_fork, fork, fd, .traits = ATTACHED | REPLIES,
	      .fd_offset = offsetof(struct neat_ioc_fork, fd)),
	IOCTL(BUFFER_CARVE, buffer_carve, buffer, mode, .traits = ATTACHED | REPLIES),
	IOCTL(BUFFER_HOLD, buffer_hold, buffer, mode, .traits = ATTACHED | REPLIES),
	IOCTL(BUFFER_IMPORT, buffer_import, buffer, mode, .traits = ATTACHES | REPLIES,
	      .flags = NEAT_ABI_IMPORT_WEAK),
	IOCTL(BUFFER_DROP, buffer_drop, buffer, mode, .traits = ATTACHED,
	      .flags = NEAT_ABI_DROP_WEAKEN),
	IOCTL(BUFFER_EXPORT, buffer_export, export, fd, .traits = ATTACHED | REPLIES,
	      .flags = NEAT_ABI_EXPORT_WEAK, .fd_offset = offsetof(struct neat_ioc_export, fd)),
	IOCTL(BUFFER_ADDRESS, buffer_address, address, paddr, .traits = ATTACHED | REPLIES),
	IOCTL(BUFFER_COPY, buffer_copy, buffer_copy, reserved, .traits = REPLIES,
	      .fd_offset = offsetof(struct neat_ioc_buffer_copy, fence_fd)),
	IOCTL(CPU_BEGIN, cpu_begin, cpu, timeout_ns, .traits = ATTACHED,
	      .flags = NEAT_ABI_CPU_NO_WAIT | NEAT_ABI_CPU_UNTRACKED),
	IOCTL(CPU_END, cpu_end, cpu, timeout_ns, .traits = ATTACHED,
	      .flags = NEAT_ABI_CPU_STAY_OPEN),
	IOCTL(JOB_BEGIN, job_begin, job, job, .traits = ATTACHED | REPLIES,
	      .flags = NEAT_ABI_JOB_CPU_DIRTY | NEAT_ABI_JOB_CPU_LIVE),
	IOCTL(JOB_END, job_end, job_end, job, .traits = ATTACHED,
	      .flags = NEAT_ABI_JOB_END_ABORT),
	IOCTL(ENGINE_BIND, engine_bind, engine, reserved, .traits = ADMIN,
	      .flags = NEAT_ABI_ENGINE_COHERENT),
	IOCTL(ENGINE_UNBIND, engine_unbind, engine, reserved, .traits = ADMIN,
	      .flags = NEAT_ABI_UNBIND_FORCE),
	IOCTL(ENGINE_RESET, engine_reset, engine, reserved),
	IOCTL(ENGINE_QUERY, engine_query, engine, reserved, .traits = REPLIES),
	IOCTL(ENGINE_COPY, engine_copy, engine_copy, length),
	IOCTL(ENGINE_NEXT, engine_next, next, name, .traits = REPLIES),
	IOCTL(ENGINE_JOBS, engine_jobs, engine_jobs, reserved, .traits = REPLIES),
};

static int run(const struct neat_ioctl *ioctl, struct neat_call *call)
{
	struct neat_link *link = call->link;
	int err;

	if ((ioctl->traits & ADMIN) && !capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (ioctl->traits & ATTACHES) {
		if (mutex_lock_killable(&link->lock))
			return -EINTR;
		err = link->segment ? -EISCONN : ioctl->run(call);
		mutex_unlock(&link->lock);
		return err;
	}
	/* Pairs with neat_link_attach(). */
	call->segment = smp_load_acquire(&link->segment);
	if ((ioctl->traits & ATTACHED) && !call->segment)
		return -ENOTCONN;
	return ioctl->run(call);
}

long neat_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	void __user *user = (void __user *)argument;
	union neat_argument arg;
	struct neat_call call = { .link = file->private_data, .arg = &arg };
	const struct neat_ioctl *ioctl;
	unsigned int number = _IOC_NR(command);
	int err, fd = -1;
	u32 size;

	if (command != _IO(NEAT_IOC_TYPE, number) || number >= ARRAY_SIZE(ioctls))
		return -ENOTTY;
	ioctl = &ioctls[array_index_nospec(number, ARRAY_SIZE(ioctls))];

	if (copy_from_user(&size, user, sizeof(size)))
		return -EFAULT;
	if (size < ioctl->min_size)
		return -EINVAL;
	if (size > PAGE_SIZE)
		return -E2BIG;
	err = copy_struct_from_user(&arg, ioctl->size, user, size);
	if (err)
		return err;
	if (arg.plain.flags & ~ioctl->flags)
		return -EOPNOTSUPP;

	/* Check first that the reply can be stored, so that no handler has to undo its work. */
	size = min_t(u32, size, ioctl->size);
	if ((ioctl->traits & REPLIES) && copy_to_user(user, &arg, size))
		return -EFAULT;
	if (ioctl->fd_offset) {
		fd = get_unused_fd_flags(O_CLOEXEC);
		if (fd < 0)
			return fd;
	}

	err = run(ioctl, &call);
	if (!err && fd >= 0)
		memcpy(call.arg + ioctl->fd_offset, &fd, sizeof(fd));
	if ((ioctl->traits & REPLIES) && copy_to_user(user, &arg, size))
		err = -EFAULT;

	if (fd >= 0 && !err) {
		fd_install(fd, call.file);
	} else if (fd >= 0) {
		put_unused_fd(fd);
		if (call.file)
			fput(call.file);
	}
	return err;
}

/* Reads at most NEAT_ABI_NAME_SIZE bytes. */
bool neat_name_is_valid(const char *name)
{
	unsigned int i;

	for (i = 0; i < NEAT_ABI_NAME_SIZE && name[i]; i++) {
		char c = name[i];

		if (!(isascii(c) && isalnum(c)) && c != '_' && !(i && (c == '.' || c == '-')))
			return false;
	}
	return i > 0 && i < NEAT_ABI_NAME_SIZE;
}

long neat_timeout(s64 ns)
{
	if (ns <= 0)
		return ns ? MAX_SCHEDULE_TIMEOUT : 0;
	/* Add one jiffy to round up, and one because the current jiffy is partly over. */
	return min_t(u64, nsecs_to_jiffies64(ns) + 2, MAX_SCHEDULE_TIMEOUT);
}

int neat_access_init(struct neat_access *access, const struct neat_buffer *buffer, u64 offset,
		     u64 length, bool write)
{
	access->write = write;
	access->range.start = offset;
	if (check_add_overflow(offset, length, &access->range.end))
		return -EOVERFLOW;
	return length && access->range.end <= buffer->nbytes ? 0 : -EINVAL;
}

/* Check an access against the link's hold, and return the buffer with a reference. */
struct neat_buffer *neat_access_get(struct neat_link *link, const struct neat_abi_access *from,
				    struct neat_access *access)
{
	struct neat_buffer *buffer;
	bool writable;
	int err;

	if (from->reserved)
		return ERR_PTR(-EOPNOTSUPP);
	if (!from->mode || from->mode > NEAT_ABI_READ_WRITE)
		return ERR_PTR(-EINVAL);
	buffer = neat_hold_get(link, from->id, &writable);
	if (!buffer)
		return ERR_PTR(-ENOENT);
	err = neat_access_init(access, buffer, from->offset, from->length,
			       from->mode & NEAT_ABI_WRITE);
	if (!err && access->write && !writable)
		err = -EACCES;
	if (err) {
		neat_buffer_put(buffer);
		return ERR_PTR(err);
	}
	return buffer;
}
