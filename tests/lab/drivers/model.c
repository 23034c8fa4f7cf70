// SPDX-License-Identifier: GPL-2.0-only
/*
 * QEMU's memory is coherent, so a missing flush or invalidate goes unseen there.
 * This cache is direct-mapped, and large enough to evict next to nothing. So a
 * written line reaches memory only by a flush, and a line is read again only
 * after an invalidate, which also drops what was not flushed. As in hardware,
 * both work on whole lines.
 */
#include <linux/bitmap.h>
#include <linux/device.h>
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/sched.h>
#include <linux/sizes.h>
#include <linux/vmalloc.h>

#include "memory.h"
#include "model.h"

#define BLOCKS		(SZ_16M / PAGE_SIZE)
#define BLOCK_LINES	(PAGE_SIZE / LINE_SIZE)

/* The state of one page's worth of lines. */
struct block {
	dma_addr_t address;
	DECLARE_BITMAP(valid, BLOCK_LINES);
	DECLARE_BITMAP(dirty, BLOCK_LINES);
};

struct model {
	struct device *dev;
	struct mutex lock; /* guards all below */
	struct block blocks[BLOCKS];
	u8 data[BLOCKS][PAGE_SIZE];
	u8 bounce[PAGE_SIZE];
};

/* The part of a range that lies in its first page, and the lines that this touches. */
struct span {
	dma_addr_t page;
	size_t offset, size;
	unsigned int index, first, end;
};

static struct span span_of(dma_addr_t address, size_t size)
{
	struct span span = { .offset = offset_in_page(address) };

	span.page = address - span.offset;
	span.size = min_t(size_t, size, PAGE_SIZE - span.offset);
	span.index = (address >> PAGE_SHIFT) & (BLOCKS - 1);
	span.first = span.offset / LINE_SIZE;
	span.end = DIV_ROUND_UP(span.offset + span.size, LINE_SIZE);
	return span;
}

static void copy_line(u8 *to, const u8 *from, unsigned int line)
{
	memcpy(to + line * LINE_SIZE, from + line * LINE_SIZE, LINE_SIZE);
}

static int write_back(struct model *model, struct span span)
{
	struct block *block = &model->blocks[span.index];
	unsigned int line = find_next_bit(block->dirty, span.end, span.first);
	u8 *memory;

	if (block->address != span.page || line == span.end)
		return 0;
	memory = memory_page(model->dev, span.page);
	if (!memory)
		return -EFAULT;
	for (; line < span.end; line++)
		if (__test_and_clear_bit(line, block->dirty))
			copy_line(memory, model->data[span.index], line);
	return 0;
}

/* Bring the lines of @span in, and return the cache's copy of its first byte. */
static u8 *fill(struct model *model, struct span span)
{
	struct block *block = &model->blocks[span.index];
	unsigned int line;
	u8 *memory;

	if (block->address != span.page) {
		int err = write_back(model, span_of(block->address, PAGE_SIZE));

		*block = (struct block){ .address = span.page };
		if (err)
			return NULL;
	}
	memory = memory_page(model->dev, span.page);
	if (!memory)
		return NULL;
	for (line = span.first; line < span.end; line++)
		if (!__test_and_set_bit(line, block->valid))
			copy_line(model->data[span.index], memory, line);
	return model->data[span.index] + span.offset;
}

int model_copy(struct model *model, dma_addr_t to, dma_addr_t from, size_t size)
{
	mutex_lock(&model->lock);
	while (size) {
		struct span span = span_of(to, span_of(from, size).size);
		u8 *bytes = fill(model, span_of(from, span.size));

		if (!bytes)
			break;
		/* The two pages may compete for one block. */
		memcpy(model->bounce, bytes, span.size);
		bytes = fill(model, span);
		if (!bytes)
			break;
		memcpy(bytes, model->bounce, span.size);
		bitmap_set(model->blocks[span.index].dirty, span.first, span.end - span.first);
		to += span.size;
		from += span.size;
		size -= span.size;
		cond_resched();
	}
	mutex_unlock(&model->lock);
	return size ? -EFAULT : 0;
}

int model_flush(struct model *model, dma_addr_t address, size_t size)
{
	struct span span;
	int err = 0;

	mutex_lock(&model->lock);
	for (; size && !err; address += span.size, size -= span.size) {
		span = span_of(address, size);
		err = write_back(model, span);
	}
	mutex_unlock(&model->lock);
	return err;
}

void model_invalidate(struct model *model, dma_addr_t address, size_t size)
{
	struct block *block;
	struct span span;

	mutex_lock(&model->lock);
	for (; size; address += span.size, size -= span.size) {
		span = span_of(address, size);
		block = &model->blocks[span.index];
		if (block->address == span.page) {
			bitmap_clear(block->valid, span.first, span.end - span.first);
			bitmap_clear(block->dirty, span.first, span.end - span.first);
		}
	}
	mutex_unlock(&model->lock);
}

void model_empty(struct model *model)
{
	mutex_lock(&model->lock);
	memset(model->blocks, 0, sizeof(model->blocks));
	mutex_unlock(&model->lock);
}

static void model_free(void *model)
{
	vfree(model);
}

struct model *devm_model_create(struct device *dev)
{
	struct model *model = vmalloc(sizeof(*model));

	if (!model || devm_add_action_or_reset(dev, model_free, model))
		return NULL;
	model->dev = dev;
	mutex_init(&model->lock);
	model_empty(model);
	return model;
}
