// SPDX-License-Identifier: GPL-2.0-only
/*
 * Exports one page, slowly, and logs an error for what would trip a dma-heap: a sync
 * while an attachment is being made or undone. Its ioctl returns a new DMA-BUF. With a
 * non-zero argument, that has the exporter name of videobuf2-dma-sg, which the lab lacks.
 */
#include <linux/delay.h>
#include <linux/dma-buf.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

#include "compat.h"

static atomic_t inside;

static bool stall, stalled;
module_param(stall, bool, 0644);
MODULE_PARM_DESC(stall, "begin_cpu_access waits while this is set");
module_param(stalled, bool, 0444);
MODULE_PARM_DESC(stalled, "one is waiting");

/* The sleep lets the others run, so that one CPU shows the race as well as two. */
static void enter(const char *what)
{
	if (atomic_inc_return(&inside) > 1)
		pr_err("neat_exporter: %s beside another operation\n", what);
	msleep(20);
}

static void leave(void)
{
	atomic_dec(&inside);
}

static int exporter_attach(struct dma_buf *dmabuf, struct dma_buf_attachment *attachment)
{
	enter("attach");
	return 0;
}

static struct sg_table *exporter_map(struct dma_buf_attachment *attachment,
				     enum dma_data_direction direction)
{
	struct sg_table *sgt = kmalloc(sizeof(*sgt), GFP_KERNEL | __GFP_NOFAIL);

	sg_alloc_table(sgt, 1, GFP_KERNEL | __GFP_NOFAIL);
	sg_set_page(sgt->sgl, attachment->dmabuf->priv, PAGE_SIZE, 0);
	WARN_ON(dma_map_sgtable(attachment->dev, sgt, direction, DMA_ATTR_SKIP_CPU_SYNC));
	leave();
	return sgt;
}

static void exporter_unmap(struct dma_buf_attachment *attachment, struct sg_table *sgt,
			   enum dma_data_direction direction)
{
	enter("unmap");
	dma_unmap_sgtable(attachment->dev, sgt, direction, DMA_ATTR_SKIP_CPU_SYNC);
	sg_free_table(sgt);
	kfree(sgt);
}

static void exporter_detach(struct dma_buf *dmabuf, struct dma_buf_attachment *attachment)
{
	leave();
}

static int exporter_sync(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	enter("sync");
	/* As a GPU's driver does, for lockdep to see. */
	dma_resv_lock(dmabuf->resv, NULL);
	dma_resv_unlock(dmabuf->resv);
	leave();
	return 0;
}

static int exporter_begin(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	while (READ_ONCE(stall)) {
		WRITE_ONCE(stalled, true);
		msleep(20);
	}
	WRITE_ONCE(stalled, false);
	return exporter_sync(dmabuf, direction);
}

static void exporter_release(struct dma_buf *dmabuf)
{
	__free_page(dmabuf->priv);
}

static const struct dma_buf_ops exporter_ops = {
	.attach = exporter_attach,
	.map_dma_buf = exporter_map,
	.unmap_dma_buf = exporter_unmap,
	.detach = exporter_detach,
	.begin_cpu_access = exporter_begin,
	.end_cpu_access = exporter_sync,
	.release = exporter_release,
};

static long exporter_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;
	int fd;

	if (argument)
		info.exp_name = "videobuf2_dma_sg";
	info.ops = &exporter_ops;
	info.size = PAGE_SIZE;
	info.flags = O_RDWR;
	info.priv = alloc_page(GFP_KERNEL | __GFP_ZERO | __GFP_NOFAIL);
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf)) {
		__free_page(info.priv);
		return PTR_ERR(dmabuf);
	}
	fd = dma_buf_fd(dmabuf, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(dmabuf);
	return fd;
}

static const struct file_operations exporter_fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = exporter_ioctl,
};

static struct miscdevice exporter = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "neat-exporter",
	.fops = &exporter_fops,
};
module_misc_device(exporter);

MODULE_DESCRIPTION("A DMA-BUF exporter for neat's tests");
MODULE_LICENSE("GPL");
MODULE_INFO(import_ns, "DMA_BUF");
