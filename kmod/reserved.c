// SPDX-License-Identifier: GPL-2.0-only
/* The backings "reserved:NAME": memory that the device tree keeps from the kernel. */
#include <linux/highmem.h>
#include <linux/io.h>
#include <linux/of.h>
#include <linux/of_address.h>
#include <linux/of_reserved_mem.h>

#include "internal.h"

struct region {
	struct neat_backing backing;
	char name[NEAT_ABI_NAME_SIZE];
	struct device_node *node;
	unsigned long pfn;
	struct neat_extents extents;	/* its segments */
};

static DEFINE_MUTEX(extents_lock);

static struct region *to_region(const struct neat_backing *backing)
{
	return container_of(backing, struct region, backing);
}

static void reserved_empty(struct neat_segment *segment)
{
	if (segment->window)
		memunmap(segment->window);
	mutex_lock(&extents_lock);
	neat_extent_give(&to_region(segment->backing)->extents, &segment->place);
	mutex_unlock(&extents_lock);
}

static int reserved_fill(struct neat_segment *segment)
{
	struct region *region = to_region(segment->backing);
	unsigned long pfn, i;
	int err;

	mutex_lock(&extents_lock);
	err = neat_extent_take(&region->extents, &segment->place, segment->page_count);
	mutex_unlock(&extents_lock);
	if (err)
		return -ENOMEM;
	pfn = region->pfn + segment->place.first;
	for (i = 0; i < segment->page_count; i++)
		segment->pages[i] = pfn_to_page(pfn + i);

	/* Cache maintenance goes through the linear map, so without one nothing may be cached. */
	if (region->backing.no_map) {
		segment->flags |= NEAT_ABI_SEGMENT_UNCACHED;
		segment->window = memremap(PFN_PHYS(pfn), neat_bytes(segment->page_count),
					   MEMREMAP_WC);
		if (!segment->window) {
			reserved_empty(segment);
			return -ENOMEM;
		}
	}
	/* Zero it all now: an engine reaches every page, and another user may have had them. */
	neat_backing_clear(segment, 0, segment->page_count);
	return 0;
}

/* Whether any range of @node, a child of /reserved-memory, overlaps @memory. */
static bool overlaps(struct device_node *node, const struct reserved_mem *memory)
{
	const struct reserved_mem *first = of_reserved_mem_lookup(node);
	phys_addr_t last = memory->base + memory->size - 1;
	struct resource range;
	int i;

	if (first && first->size && first->base <= last &&
	    memory->base <= first->base + first->size - 1)
		return true;
	for (i = 1; !of_address_to_resource(node, i, &range); i++)
		if (range.start <= last && memory->base <= range.end)
			return true;
	return false;
}

/* The kernel only logs an overlap. The other region may be firmware's, and we would zero it. */
static bool overlaps_another(struct device_node *node, const struct reserved_mem *memory)
{
	struct device_node *other;
	bool found = false;

	for_each_available_child_of_node(node->parent, other)
		found |= other != node && overlaps(other, memory);
	return found;
}

/* Why neat can't have the region, or NULL. */
static const char *objection(struct device_node *node, const struct reserved_mem *memory)
{
	bool no_map = of_property_read_bool(node, "no-map");
	unsigned long pfn, end;

	if (!memory || !memory->size)
		return "it is no region of /reserved-memory, or could not be reserved";
	if (of_property_read_bool(node, "reusable") || of_find_property(node, "compatible", NULL))
		return "the kernel or a driver allocates from it; drop 'compatible' and 'reusable'";
	if (!PAGE_ALIGNED(memory->base) || !PAGE_ALIGNED(memory->size))
		return "it is not made of whole pages";
	end = PHYS_PFN(memory->base) + PHYS_PFN(memory->size);
	if (overlaps_another(node, memory))
		return "it overlaps another region";
	for (pfn = PHYS_PFN(memory->base); pfn < end; pfn++) {
		/* The DMA API and DMA-BUF importers both want a struct page. */
		if (!pfn_valid(pfn))
			return "the kernel has no pages for it; put it in /memory or drop 'no-map'";
		/* memblock allows a double reservation, and the other owner may have freed it. */
		if (!no_map && !PageReserved(pfn_to_page(pfn)))
			return "the kernel uses it; move it off the initrd, the kernel and CMA";
	}
	return NULL;
}

/* The backing for a node of /reserved-memory, or NULL after logging why not. Only at load. */
const struct neat_backing *neat_reserved_get(struct device_node *node)
{
	const struct reserved_mem *memory = of_reserved_mem_lookup(node);
	struct neat_backing *other;
	struct region *region;
	const char *reason;

	list_for_each_entry(other, &neat_backings, node)
		if (other->reserved && to_region(other)->node == node)
			return other;
	region = kzalloc(sizeof(*region), GFP_KERNEL);
	if (!region)
		return NULL;
	reason = objection(node, memory);
	if (snprintf(region->name, sizeof(region->name), "reserved:%pOFn", node) >=
	    sizeof(region->name))
		reason = "its name is too long";
	list_for_each_entry(other, &neat_backings, node)
		if (!strcmp(other->name, region->name))
			reason = "another region has its name";
	if (reason) {
		pr_err("neat: can't use %pOF: %s\n", node, reason);
		kfree(region);
		return NULL;
	}

	region->node = of_node_get(node);
	region->pfn = PHYS_PFN(memory->base);
	neat_extents_init(&region->extents, PHYS_PFN(memory->size));
	region->backing = (struct neat_backing){
		.name = region->name,
		.contiguous = true,
		.reserved = true,
		.no_map = of_property_read_bool(node, "no-map"),
		.fill = reserved_fill,
		.empty = reserved_empty,
	};
	/* Cached memory is many times faster, so it is tried first. */
	list_for_each_entry(other, &neat_backings, node)
		if (other->no_map > region->backing.no_map)
			break;
	list_add_tail(&region->backing.node, &other->node);
	return &region->backing;
}

u64 neat_reserved_largest_free(const struct neat_backing *backing)
{
	unsigned long pages;

	mutex_lock(&extents_lock);
	pages = neat_extents_largest_gap(&to_region(backing)->extents);
	mutex_unlock(&extents_lock);
	return neat_bytes(pages);
}

/* No segment is left. */
void neat_reserved_exit(void)
{
	struct neat_backing *backing, *next;

	list_for_each_entry_safe(backing, next, &neat_backings, node) {
		if (!backing->reserved)
			continue;
		list_del(&backing->node);
		of_node_put(to_region(backing)->node);
		kfree(to_region(backing));
	}
}
