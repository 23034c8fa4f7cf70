// SPDX-License-Identifier: GPL-2.0-only
/*
 * User mappings. A VMA pins its file, and the link's file must close when its
 * fd does, so each VMA is handed a file of its own that pins only the memory.
 */
#include <linux/anon_inodes.h>
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/module.h>

#include "internal.h"

static int buffer_view_release(struct inode *inode, struct file *file)
{
	neat_buffer_put(file->private_data);
	return 0;
}

static int status_view_release(struct inode *inode, struct file *file)
{
	neat_segment_put(file->private_data);
	return 0;
}

static const struct file_operations buffer_view_fops = {
	.owner = THIS_MODULE,
	.release = buffer_view_release,
};

static const struct file_operations status_view_fops = {
	.owner = THIS_MODULE,
	.release = status_view_release,
};

static struct file *view_create(const struct file_operations *fops, void *object, struct kref *ref)
{
	struct file *file = anon_inode_getfile("[neat]", fops, object, O_RDWR);

	if (!IS_ERR(file))
		kref_get(ref);
	return file;
}

/* Give the VMA its file unless @err is set. fput() defers its work until the VMA is gone. */
static int view_install(struct vm_area_struct *vma, struct file *view, int err)
{
	if (!err)
		vma_set_file(vma, view);
	fput(view);
	return err;
}

/* A private mapping would copy on write, which is neither shared nor refused. */
static int check_protection(struct vm_area_struct *vma, bool writable)
{
	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	if (writable)
		return 0;
	if (vma->vm_flags & VM_WRITE)
		return -EACCES;
	vm_flags_clear(vma, VM_MAYWRITE);
	return 0;
}

/* As bare frames, which get_user_pages() refuses: a pin would outlive the buffer. */
static int insert_frames(struct vm_area_struct *vma, struct page **pages)
{
	unsigned long count = vma_pages(vma), i, run;
	int err = 0;

	for (i = 0; i < count && !err; i += run) {
		run = neat_run_length(pages + i, count - i);
		err = remap_pfn_range(vma, vma->vm_start + (i << PAGE_SHIFT), page_to_pfn(pages[i]),
				      run << PAGE_SHIFT, vma->vm_page_prot);
	}
	return err;
}

static int check_buffer(struct neat_buffer *buffer, struct vm_area_struct *vma, unsigned long page,
			bool writable)
{
	int err;

	if (buffer->segment->cpu == NEAT_ABI_CPU_NONE)
		return -EACCES;
	if (page >= buffer->page_count || vma_pages(vma) > buffer->page_count - page)
		return -EINVAL;
	err = check_protection(vma, writable);
	/* The VMA gets the exporter's writable file, which remap_file_pages() would map anew. */
	if (!err && buffer->foreign && !writable)
		vm_flags_clear(vma, VM_SHARED);
	return err;
}

/* Map one of neat's own buffers from its page @page on. The VMA's file must pin the buffer. */
static int insert_buffer(struct neat_buffer *buffer, struct vm_area_struct *vma, unsigned long page,
			 bool pinnable)
{
	struct page **pages = buffer->segment->pages + buffer->extent.first + page;
	unsigned long count = vma_pages(vma);

	vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
	if (buffer->segment->flags & NEAT_ABI_SEGMENT_UNCACHED)
		vma->vm_page_prot = pgprot_writecombine(vma->vm_page_prot);
	if (!pinnable)
		return insert_frames(vma, pages);
	vm_flags_set(vma, VM_MIXEDMAP);
	return vm_insert_pages(vma, vma->vm_start, pages, &count);
}

/*
 * dma_buf_mmap() without its locking. From 6.2 to 6.5 it takes the reservation lock,
 * which the core has taken already for our export, and the two DMA-BUFs share it.
 */
static int forward_to_exporter(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	struct file *ours = vma->vm_file;
	int err;

	if (!dmabuf->ops->mmap)
		return -EINVAL;
	get_file(ours);
	vma_set_file(vma, dmabuf->file);
	err = dmabuf->ops->mmap(dmabuf, vma);
	if (err)
		vma_set_file(vma, ours);
	fput(ours);
	return err;
}

/* The mmap operation of an export. */
int neat_mmap_export(struct neat_buffer *buffer, struct vm_area_struct *vma, bool writable)
{
	int err = check_buffer(buffer, vma, vma->vm_pgoff, writable);

	if (err)
		return err;
	return buffer->foreign ? forward_to_exporter(buffer->foreign->dmabuf, vma) :
				 insert_buffer(buffer, vma, vma->vm_pgoff, false);
}

static int mmap_held(struct neat_buffer *buffer, struct vm_area_struct *vma, bool writable)
{
	unsigned long page = vma->vm_pgoff - buffer->extent.first;
	struct neat_segment *segment = buffer->segment;
	bool pinnable = (segment->flags & NEAT_ABI_SEGMENT_PINNABLE) &&
			uid_eq(current_fsuid(), segment->uid);
	int err = check_buffer(buffer, vma, page, writable);
	struct file *view;

	if (err)
		return err;
	/* Foreign memory is mapped, and pinned, by its own file. */
	if (buffer->foreign)
		return dma_buf_mmap(buffer->foreign->dmabuf, vma, page);
	view = view_create(&buffer_view_fops, buffer, &buffer->ref);
	if (IS_ERR(view))
		return PTR_ERR(view);
	return view_install(vma, view, insert_buffer(buffer, vma, page, pinnable));
}

static int mmap_status(struct neat_segment *segment, struct vm_area_struct *vma)
{
	unsigned long i;
	struct file *view;
	int err;

	if (vma_pages(vma) > neat_status_bytes(segment) >> PAGE_SHIFT)
		return -EINVAL;
	err = check_protection(vma, false);
	if (err)
		return err;
	view = view_create(&status_view_fops, segment, &segment->ref);
	if (IS_ERR(view))
		return PTR_ERR(view);
	vm_flags_set(vma, VM_DONTEXPAND);
	for (i = 0; i < vma_pages(vma) && !err; i++)
		err = remap_pfn_range(vma, vma->vm_start + (i << PAGE_SHIFT),
				      vmalloc_to_pfn((void *)segment->status + (i << PAGE_SHIFT)),
				      PAGE_SIZE, vma->vm_page_prot);
	return view_install(vma, view, err);
}

int neat_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct neat_link *link = file->private_data;
	/* Pairs with neat_link_attach(). */
	struct neat_segment *segment = smp_load_acquire(&link->segment);
	struct neat_buffer *buffer;
	bool writable;
	int err;

	if (!segment)
		return -ENOTCONN;
	if (vma->vm_pgoff == NEAT_ABI_STATUS_OFFSET >> PAGE_SHIFT)
		return mmap_status(segment, vma);
	buffer = neat_hold_get_at(link, vma->vm_pgoff, &writable);
	if (!buffer)
		return -ENOENT;
	err = mmap_held(buffer, vma, writable);
	neat_buffer_put(buffer);
	return err;
}
