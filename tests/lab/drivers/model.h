/* SPDX-License-Identifier: GPL-2.0-only */
/* A software model of a device that reaches memory through a write-back cache. */
#ifndef NEAT_LAB_MODEL_H
#define NEAT_LAB_MODEL_H

#include <linux/types.h>

struct device;
struct model;

struct model *devm_model_create(struct device *dev);

/* These take the device's addresses, and give -EFAULT for one that is not mapped. */
int model_copy(struct model *model, dma_addr_t to, dma_addr_t from, size_t size);
int model_flush(struct model *model, dma_addr_t address, size_t size);
void model_invalidate(struct model *model, dma_addr_t address, size_t size);

/* Forget every line, as a power cycle would. */
void model_empty(struct model *model);

#endif
