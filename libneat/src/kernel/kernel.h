/* SPDX-License-Identifier: Apache-2.0 */
/* The kernel backend: each call is one ioctl of kmod/uapi/neat.h, with messages for errors. */
#ifndef NEAT_KERNEL_H
#define NEAT_KERNEL_H

#include <sys/ioctl.h>

#include "../../../kmod/uapi/neat.h"
#include "backend.h"
#include "dma_heap.h"
#include "error.h"

/* The module's backings as text, for messages. Valid until this thread's next call. */
const char *kernel_own_backings(void);

struct kernel_link {
	struct link link;
	int fd;	      /* -1 in a child for which fork_prepare() failed */
	int child_fd; /* from fork_prepare() to fork_finish() */
	const _Atomic uint32_t *status;
	size_t status_bytes;
	/* Each engine's address of the segment, cached while the status word has @epoch. */
	struct base {
		uint32_t epoch;
		uint64_t paddr;
	} bases[NEAT_ABI_TAGS_MAX];
};

static inline struct kernel_link *kernel_of(struct link *link)
{
	return (struct kernel_link *)link;
}

/* Returns 0 or a negative errno, and sets no error message. */
#define kernel_call(fd, name, argument)                                                            \
	((argument)->size = sizeof(*(argument)), ioctl(fd, NEAT_IOC_##name, argument) ? -errno : 0)

/* link.c */
int kernel_open_device(void);
int kernel_create(const struct neat_segment_info *info, struct link **link);
int kernel_open(const char *name, bool peek, struct link **link);
int kernel_attach_imported(int fd, struct link **link);
int kernel_list(neat_name_visitor *visit, void *context);
int kernel_destroy(struct link *link, bool if_idle);
void kernel_disown(struct link *link);
void kernel_detach(struct link *link);
int kernel_get_usage(struct link *link, struct neat_segment_usage *usage);
int kernel_list_holds(struct link *link, neat_hold_visitor *visit, void *context);
int kernel_fork_prepare(struct link *link, const uint64_t *ids, size_t count);
void kernel_fork_finish(struct link *link, bool child);

/* explain.c: each takes a negative errno, and returns one through fail(). */
int explain_call(int err, const char *action);
int explain_quota(uint64_t nbytes);
int explain_create(int err, const struct neat_segment_info *info, int bad_tag);
int explain_engine(int err, const char *engine, const char *segment);
int explain_wait(int err, uint64_t buffer_id);

#endif
