// SPDX-License-Identifier: GPL-2.0-only
/* neat: named memory segments that the CPU and the devices share. See uapi/neat.h. */
#include <linux/miscdevice.h>
#include <linux/module.h>

#include "internal.h"

static struct miscdevice neat_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "neat",
	.fops = &neat_link_fops,
	.mode = 0660,
};

static int __init neat_init(void)
{
	int err;

	neat_buffer_init();
	err = neat_backing_init();
	if (err)
		return err;
	err = neat_copy_init();
	if (err)
		goto exit_backing;
	err = neat_netlink_init();
	if (err)
		goto exit_copy;
	err = misc_register(&neat_device);
	if (err)
		goto exit_netlink;
	return 0;

exit_netlink:
	neat_netlink_exit();
exit_copy:
	neat_copy_exit();
exit_backing:
	neat_backing_exit();
	return err;
}
module_init(neat_init);

/* Links, mappings, DMA-BUFs, jobs and fences pin the module, so what is left is idle. */
static void __exit neat_exit(void)
{
	misc_deregister(&neat_device);
	neat_copy_exit();
	neat_registry_exit();
	neat_bind_exit();
	neat_netlink_exit();
	neat_backing_exit();
}
module_exit(neat_exit);

MODULE_DESCRIPTION("Tensor memory that the CPU and the devices share");
MODULE_LICENSE("GPL");
NEAT_IMPORT_DMA_BUF;
