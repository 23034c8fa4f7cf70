// SPDX-License-Identifier: GPL-2.0-only
/* Uses a DMA-BUF as a camera or GPU driver would: through the DMA-BUF API alone. */
#include <linux/dma-buf.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/platform_device.h>
#include <linux/sync_file.h>
#include <linux/uaccess.h>

#include "compat.h"

#define IMPORTER_MAP	_IO(0xEE, 0)	/* until close; @value: direction in, entries out */
#define IMPORTER_FILL	_IO(0xEE, 1)	/* with @value, through a kernel mapping */
#define IMPORTER_READ_FENCE	_IO(0xEE, 2)	/* add the sync_file @value, as a reader's */
#define IMPORTER_WRITE_FENCE	_IO(0xEE, 3)

struct request {
	s32 fd;
	u32 value;
	char device[16];
	u64 address;
};

struct import {
	struct dma_buf_attachment *attachment;
	struct sg_table *sgt;
	enum dma_data_direction direction;
};

static int map(struct import *import, struct dma_buf *dmabuf, struct request *request)
{
	struct dma_buf_attachment *attachment;
	struct device *dev;

	request->device[sizeof(request->device) - 1] = '\0';
	if (import->attachment || !valid_dma_direction(request->value))
		return -EINVAL;
	dev = bus_find_device_by_name(&pci_bus_type, NULL, request->device) ?:
	      bus_find_device_by_name(&platform_bus_type, NULL, request->device);
	if (!dev)
		return -ENODEV;
	attachment = dma_buf_attach(dmabuf, dev);
	put_device(dev);
	if (IS_ERR(attachment))
		return PTR_ERR(attachment);
	import->direction = request->value;
	import->sgt = dma_buf_map_attachment_unlocked(attachment, import->direction);
	if (IS_ERR(import->sgt)) {
		dma_buf_detach(dmabuf, attachment);
		return PTR_ERR(import->sgt);
	}
	get_dma_buf(dmabuf);
	import->attachment = attachment;
	request->address = sg_dma_address(import->sgt->sgl);
	request->value = import->sgt->nents;
	return 0;
}

static int fill(struct dma_buf *dmabuf, u8 value)
{
	struct iosys_map map;
	int err;

	dma_resv_lock(dmabuf->resv, NULL);
	err = dma_buf_vmap(dmabuf, &map);
	if (!err) {
		memset(map.vaddr, value, dmabuf->size);
		dma_buf_vunmap(dmabuf, &map);
	}
	dma_resv_unlock(dmabuf->resv);
	return err;
}

static int add_fence(struct dma_buf *dmabuf, int fd, bool write)
{
	struct dma_fence *prepared, *fence = sync_file_get_fence(fd);
	int err;

	if (!fence)
		return -EBADF;
	dma_resv_lock(dmabuf->resv, NULL);
	prepared = neat_resv_prepare(dmabuf->resv, &fence, 1, write);
	err = PTR_ERR_OR_ZERO(prepared);
	if (!err) {
		neat_resv_add(dmabuf->resv, prepared, write);
		dma_fence_put(prepared);
	}
	dma_resv_unlock(dmabuf->resv);
	dma_fence_put(fence);
	return err;
}

static long importer_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct request request;
	struct dma_buf *dmabuf;
	int err = -ENOTTY;

	if (copy_from_user(&request, (void __user *)argument, sizeof(request)))
		return -EFAULT;
	dmabuf = dma_buf_get(request.fd);
	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);
	if (command == IMPORTER_MAP)
		err = map(file->private_data, dmabuf, &request);
	else if (command == IMPORTER_FILL)
		err = fill(dmabuf, request.value);
	else if (command == IMPORTER_READ_FENCE || command == IMPORTER_WRITE_FENCE)
		err = add_fence(dmabuf, request.value, command == IMPORTER_WRITE_FENCE);
	dma_buf_put(dmabuf);
	return copy_to_user((void __user *)argument, &request, sizeof(request)) ? -EFAULT : err;
}

static int importer_open(struct inode *inode, struct file *file)
{
	struct import *import = kzalloc(sizeof(*import), GFP_KERNEL);

	file->private_data = import;
	return import ? 0 : -ENOMEM;
}

static int importer_release(struct inode *inode, struct file *file)
{
	struct import *import = file->private_data;

	if (import->attachment) {
		struct dma_buf *dmabuf = import->attachment->dmabuf;

		dma_buf_unmap_attachment_unlocked(import->attachment, import->sgt,
						  import->direction);
		dma_buf_detach(dmabuf, import->attachment);
		dma_buf_put(dmabuf);
	}
	kfree(import);
	return 0;
}

static const struct file_operations importer_fops = {
	.owner = THIS_MODULE,
	.open = importer_open,
	.release = importer_release,
	.unlocked_ioctl = importer_ioctl,
};

static struct miscdevice importer = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "neat-importer",
	.fops = &importer_fops,
};
module_misc_device(importer);

MODULE_DESCRIPTION("A DMA-BUF importer for neat's tests");
MODULE_LICENSE("GPL");
MODULE_INFO(import_ns, "DMA_BUF");
