// SPDX-License-Identifier: Apache-2.0
/* Once a pool's buffers have crossed, seccomp kills this process at any system call. */
#undef NDEBUG
#include <assert.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <neat.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct neat_pool *pool;
static struct neat_publisher *publisher;
static struct neat_subscriber *subscriber;

static void hand_over(void)
{
	struct neat_message message = { .size = sizeof(message) };
	struct neat_mapping *mapping;

	assert(!neat_pool_acquire(pool, -1, &message.buffer));
	assert(!neat_publisher_send(publisher, &message, -1));
	neat_buffer_release(message.buffer);
	assert(!neat_subscriber_recv(subscriber, -1, &message));
	assert(!neat_buffer_map(message.buffer, NEAT_READ, 0, 0, 0, -1, &mapping));
	neat_buffer_release(message.buffer);
	assert(!neat_mapping_close(mapping));
}

int main(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_exit_group, 1, 0),
		BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof(rules) / sizeof(*rules), rules };
	struct neat_segment_config config = { sizeof(config), .name = "channel-quiet",
					      .nbytes = 1 << 20 };
	struct neat_segment *segment;

	assert(!neat_segment_create(&config, &segment));
	assert(!neat_pool_create(segment, 2, 100, &pool));
	assert(!neat_subscriber_open("quiet", 0, &subscriber));
	assert(!neat_publisher_open("quiet", 4, &publisher));
	hand_over();
	/* The channel's threads go to sleep; one that had a mutex would cost a futex call. */
	sleep(1);
	assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
	for (int frame = 0; frame < 100000; frame++)
		hand_over();
	_exit(0);
}
