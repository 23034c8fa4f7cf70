/* SPDX-License-Identifier: GPL-2.0-only */
/* QEMU's "edu" PCI device: a DMA controller between memory and a small buffer of its own. */
#ifndef NEAT_LAB_EDU_H
#define NEAT_LAB_EDU_H

#include <linux/io-64-nonatomic-lo-hi.h>
#include <linux/iopoll.h>

#define EDU_VENDOR		0x1234
#define EDU_DEVICE		0x11e8

#define EDU_DMA_SOURCE		0x80
#define EDU_DMA_DESTINATION	0x88
#define EDU_DMA_COUNT		0x90
#define EDU_DMA_COMMAND		0x98
#define  EDU_DMA_RUN		BIT(0)
#define  EDU_DMA_FROM_MEMORY	0
#define  EDU_DMA_TO_MEMORY	BIT(1)

#define EDU_BUFFER		0x40000
/* It has 4096 bytes, but QEMU 7.2 aborts if a transfer reaches the last. */
#define EDU_BUFFER_SIZE		4095

static inline int edu_wait(void __iomem *regs)
{
	u32 command;

	return readl_poll_timeout(regs + EDU_DMA_COMMAND, command, !(command & EDU_DMA_RUN),
				  10 * USEC_PER_MSEC, 30 * USEC_PER_SEC);
}

/* Takes 100 ms, whatever the size. */
static inline int edu_transfer(void __iomem *regs, u64 to, u64 from, u32 count, u32 direction)
{
	writeq(from, regs + EDU_DMA_SOURCE);
	writeq(to, regs + EDU_DMA_DESTINATION);
	writel(count, regs + EDU_DMA_COUNT);
	writel(EDU_DMA_RUN | direction, regs + EDU_DMA_COMMAND);
	return edu_wait(regs);
}

#endif
