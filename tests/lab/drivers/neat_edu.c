// SPDX-License-Identifier: GPL-2.0-only
/*
 * A whole engine driver, for QEMU's edu device; docs/engines.md walks through it.
 * It has no DMA mapping, cache maintenance or fence of its own: neat does those.
 */
#include <linux/dma-buf.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/nospec.h>
#include <linux/pci.h>
#include <linux/rwsem.h>
#include <linux/uaccess.h>

#include "edu.h"
#include "engine.h"

/* The driver's own interface, on /dev/neat-edu. An accelerator's would be "run this model". */
struct edu_request {
	__u32 unit;
	__s32 to_fd;
	__s32 from_fd;
	__u32 to_offset;
	__u32 from_offset;
	__u32 length;
};

#define EDU_IOC_COPY	_IOW('E', 0xed, struct edu_request)

#define FIRST_SLOT	0x10

/* Each has another mask, so that one's address is no good to the other. */
static const struct {
	const char *name;
	unsigned int dma_bits;
} units[] = {
	{ "mla", 32 },
	{ "ev74", 31 },
};

struct edu {
	void __iomem *regs;
	struct neat_engine *engine;
	struct mutex lock; /* the device does one transfer at a time */
	atomic_t resets;
};

static struct edu *edus[ARRAY_SIZE(units)];
static DECLARE_RWSEM(edus_lock); /* read for a whole request, so that remove() waits for it */

static int edu_copy(void *data, dma_addr_t to, dma_addr_t from, size_t length)
{
	struct edu *edu = data;
	int resets = atomic_read(&edu->resets);
	size_t done, count;
	int err = 0;

	mutex_lock(&edu->lock);
	for (done = 0; done < length && !err; done += count) {
		count = min_t(size_t, length - done, EDU_BUFFER_SIZE);
		if (atomic_read(&edu->resets) != resets)
			err = -ECANCELED;
		if (!err)
			err = edu_transfer(edu->regs, EDU_BUFFER, from + done, count,
					   EDU_DMA_FROM_MEMORY);
		if (!err)
			err = edu_transfer(edu->regs, to + done, EDU_BUFFER, count,
					   EDU_DMA_TO_MEMORY);
	}
	mutex_unlock(&edu->lock);
	return err;
}

/* The device cannot abort a transfer, so start no more and see the last one out. */
static int edu_reset(void *data)
{
	struct edu *edu = data;
	int err;

	atomic_inc(&edu->resets);
	mutex_lock(&edu->lock);
	err = edu_wait(edu->regs);
	mutex_unlock(&edu->lock);
	return err;
}

/* The device has no cache of its own, so it needs no flush or invalidate. */
static const struct neat_engine_ops edu_ops = {
	.reset = edu_reset,
	.copy = edu_copy,
};

static int edu_run(struct edu *edu, const struct edu_request *request)
{
	struct dma_buf *from = dma_buf_get(request->from_fd), *to = dma_buf_get(request->to_fd);
	struct neat_job_request ranges[] = {
		{ from, request->from_offset, request->length, DMA_TO_DEVICE },
		{ to, request->to_offset, request->length, DMA_FROM_DEVICE },
	};
	int err = PTR_ERR_OR_ZERO(from) ?: PTR_ERR_OR_ZERO(to);

	if (!err)
		err = neat_jobs_begin(edu->engine, ranges, ARRAY_SIZE(ranges), 5 * HZ);
	if (!IS_ERR(from))
		dma_buf_put(from);
	if (!IS_ERR(to))
		dma_buf_put(to);
	if (err)
		return err;

	err = edu_copy(edu, neat_job_paddr(ranges[1].job), neat_job_paddr(ranges[0].job),
		       request->length);
	/* After -ETIMEDOUT the device may yet touch either buffer, so neat quarantines them. */
	neat_jobs_end(ranges, ARRAY_SIZE(ranges), err);
	return err;
}

static long edu_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct edu_request request;
	struct edu *edu;
	int err;

	if (command != EDU_IOC_COPY)
		return -ENOTTY;
	if (copy_from_user(&request, (void __user *)argument, sizeof(request)))
		return -EFAULT;
	if (request.unit >= ARRAY_SIZE(edus))
		return -ENODEV;

	down_read(&edus_lock);
	edu = edus[array_index_nospec(request.unit, ARRAY_SIZE(edus))];
	err = edu ? edu_run(edu, &request) : -ENODEV;
	up_read(&edus_lock);
	return err;
}

static const struct file_operations edu_fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = edu_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice edu_misc = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "neat-edu",
	.fops = &edu_fops,
	.mode = 0666,
};

static void edu_publish(struct pci_dev *pdev, struct edu *edu)
{
	down_write(&edus_lock);
	edus[PCI_SLOT(pdev->devfn) - FIRST_SLOT] = edu;
	up_write(&edus_lock);
}

static int edu_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	unsigned int unit = PCI_SLOT(pdev->devfn) - FIRST_SLOT;
	struct neat_engine_config config = { .ops = &edu_ops };
	unsigned int bits;
	struct edu *edu;
	int err;

	if (unit >= ARRAY_SIZE(units))
		return -ENODEV;

	edu = devm_kzalloc(&pdev->dev, sizeof(*edu), GFP_KERNEL);
	if (!edu)
		return -ENOMEM;
	mutex_init(&edu->lock);
	err = pcim_enable_device(pdev);
	if (err)
		return err;
	edu->regs = pcim_iomap(pdev, 0, 0);
	if (!edu->regs)
		return -ENOMEM;
	/* Without an IOMMU, a platform may promise no memory under a narrower mask. */
	bits = device_iommu_mapped(&pdev->dev) ? units[unit].dma_bits : 32;
	err = dma_set_mask_and_coherent(&pdev->dev, DMA_BIT_MASK(bits));
	if (err)
		return err;
	pci_set_master(pdev);

	config.name = units[unit].name;
	config.data = edu;
	edu->engine = devm_neat_engine_register(&pdev->dev, &config);
	if (IS_ERR(edu->engine))
		return PTR_ERR(edu->engine);
	edu_publish(pdev, edu);
	return 0;
}

static void edu_remove(struct pci_dev *pdev)
{
	edu_publish(pdev, NULL);
}

static const struct pci_device_id edu_ids[] = {
	{ PCI_DEVICE(EDU_VENDOR, EDU_DEVICE) },
	{ }
};

static struct pci_driver edu_driver = {
	.name = "neat_edu",
	.id_table = edu_ids,
	.probe = edu_probe,
	.remove = edu_remove,
};

static int __init edu_init(void)
{
	int err = pci_register_driver(&edu_driver);

	if (err)
		return err;
	err = misc_register(&edu_misc);
	if (err)
		pci_unregister_driver(&edu_driver);
	return err;
}
module_init(edu_init);

static void __exit edu_exit(void)
{
	misc_deregister(&edu_misc);
	pci_unregister_driver(&edu_driver);
}
module_exit(edu_exit);

MODULE_DESCRIPTION("neat engine driver for QEMU's edu device");
MODULE_INFO(import_ns, "DMA_BUF"); /* MODULE_IMPORT_NS(), for any kernel */
MODULE_LICENSE("GPL");
