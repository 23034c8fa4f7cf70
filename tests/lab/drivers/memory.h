/* SPDX-License-Identifier: GPL-2.0-only */
/* Memory, as the modelled engines see it. */
#ifndef NEAT_LAB_MEMORY_H
#define NEAT_LAB_MEMORY_H

#include <linux/types.h>

#define LINE_SIZE	64

struct device;

/* The page at one of @dev's addresses, or NULL if none is mapped there. */
u8 *memory_page(struct device *dev, dma_addr_t address);

/* Switch the model of the CPU's cache off. */
void memory_stop(void);

#endif
