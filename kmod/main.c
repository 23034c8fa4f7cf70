// SPDX-License-Identifier: GPL-2.0-only
/* neat: named memory segments that the CPU and the devices share. See uapi/neat.h. */
#include <linux/miscdevice.h>
#include <linux/module.h>

#include "internal.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

static ssize_t backings_show(struct device *dev, struct device_attribute *attribute, char *text)
{
	const struct neat_backing *backing;
	int length = 0;

	list_for_each_entry(backing, &neat_backings, node)
		length += sysfs_emit_at(text, length, "%s\n", backing->name);
	return length;
}
static DEVICE_ATTR_RO(backings);

static struct attribute *neat_attrs[] = {
	&dev_attr_backings.attr,
	NULL
};
ATTRIBUTE_GROUPS(neat);

static struct miscdevice neat_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "neat",
	.fops = &neat_link_fops,
	.groups = neat_groups,
	.mode = 0660,
};

static void remove_objects(void)
{
	neat_devicetree_exit();
	neat_registry_exit();
	neat_bind_exit();
	neat_reserved_exit();
}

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
	/* Before /dev/neat appears, so that its first user finds the board's segments. */
	neat_devicetree_init();
	err = misc_register(&neat_device);
	if (err)
		goto exit_objects;
	return 0;

exit_objects:
	remove_objects();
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
	remove_objects();
	neat_netlink_exit();
	neat_backing_exit();
	/* A task that freed the last fence may have been preempted on its way out of our code. */
	synchronize_rcu_tasks();
}
module_exit(neat_exit);

MODULE_DESCRIPTION("Tensor memory that the CPU and the devices share");
MODULE_LICENSE("GPL");
MODULE_VERSION("0.1.0");
/* MODULE_IMPORT_NS(), spelt so that it works before and after that took a string. */
MODULE_INFO(import_ns, "DMA_BUF");
