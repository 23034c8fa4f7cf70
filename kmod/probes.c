// SPDX-License-Identifier: GPL-2.0-only
/* Kbuild compiles each block by itself, and defines HAVE_<name> for those that compile. */
#include <linux/dma-buf.h>
#include <linux/mm.h>
#include <linux/module.h>

#ifdef PROBE_QUOTED_NAMESPACE
/* The older macro puts quotes of its own around the argument. */
#undef MODULE_INFO
#define MODULE_INFO(tag, info) static_assert(sizeof(info) == sizeof("X"))
MODULE_IMPORT_NS("X");
#endif

#ifdef PROBE_VM_FLAGS_SET
static_assert(sizeof(&vm_flags_set));
#endif

#ifdef PROBE_MAP_ATTACHMENT_UNLOCKED
static_assert(sizeof(&dma_buf_map_attachment_unlocked));
#endif
