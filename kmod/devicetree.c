// SPDX-License-Identifier: GPL-2.0-only
/*
 * The regions, segments and engines that a device tree declares; the binding is
 * in dts/. A faulty node is logged and left out, so that the rest of a board works.
 */
#include <linux/module.h>
#include <linux/of.h>
#include <linux/pci.h>
#include <linux/platform_device.h>

#include "internal.h"

#define COMPATIBLE "neat,tensor-memory"

/* The node is static, so no platform driver binds it. This alias lets udev load the module. */
MODULE_ALIAS("of:N*T*C" COMPATIBLE);

static struct device_node *root;

static const char *const cpu_levels[] = {
	[NEAT_ABI_CPU_DIRECT] = "direct",
	[NEAT_ABI_CPU_EXPLICIT] = "explicit",
	[NEAT_ABI_CPU_NONE] = "none",
};

static void complain(struct device_node *node, const char *reason)
{
	pr_err("neat: ignoring %pOF: %s\n", node, reason);
}

static bool read_label(struct device_node *node, char *name)
{
	const char *label;

	if (!of_property_read_string(node, "label", &label) && neat_name_is_valid(label))
		return strscpy(name, label, NEAT_ABI_NAME_SIZE) > 0;
	complain(node, "it needs a 'label' of at most 63 letters, digits, '_', '.' and '-'");
	return false;
}

static const struct neat_backing *read_region(struct device_node *node, int index)
{
	struct device_node *region = of_parse_phandle(node, "memory-region", index);
	const struct neat_backing *backing = region ? neat_reserved_get(region) : NULL;

	of_node_put(region);
	return backing;
}

static bool has(const struct device_node *node, const char *property)
{
	return of_find_property(node, property, NULL);
}

/* Zero unless the property is exactly one cell. */
static u32 read_cell(const struct device_node *node, const char *property)
{
	u32 value;

	return of_property_read_variable_u32_array(node, property, &value, 1, 1) == 1 ? value : 0;
}

static bool read_tags(struct device_node *node, struct neat_ioc_segment *config)
{
	const char *text;

	if (has(node, "neat,engines") && of_property_count_strings(node, "neat,engines") <= 0)
		return false;
	while (!of_property_read_string_index(node, "neat,engines", config->tag_count, &text)) {
		const char *suffix = strchrnul(text, ':');
		struct neat_abi_tag *tag;

		if (config->tag_count == NEAT_ABI_TAGS_MAX || suffix - text >= NEAT_ABI_NAME_SIZE ||
		    (*suffix && strcmp(suffix, ":ro")))
			return false;
		tag = &config->tags[config->tag_count++];
		memcpy(tag->name, text, suffix - text);
		tag->flags = *suffix ? NEAT_ABI_TAG_READ_ONLY : 0;
	}
	return true;
}

/* Returns what is wrong with the node, or NULL. */
static const char *make_segment(struct device_node *node, struct neat_ioc_segment *config)
{
	const struct neat_backing *backing = read_region(node, 0);
	const char *level = cpu_levels[NEAT_ABI_CPU_DIRECT];
	struct neat_segment *segment;

	if (!backing)
		return "it needs a usable 'memory-region'";
	strscpy(config->backing, backing->name, sizeof(config->backing));
	config->nbytes = neat_reserved_largest_free(backing);
	if (!config->nbytes)
		return "its region has no room for it";
	if (has(node, "neat,size"))
		config->nbytes = read_cell(node, "neat,size");
	if (!config->nbytes)
		return "'neat,size' must be one cell, and not zero";
	/* A level that can't be read must not leave the segment open to the CPU. */
	if (has(node, "neat,cpu-access") &&
	    of_property_read_string(node, "neat,cpu-access", &level))
		level = "";
	config->cpu = match_string(cpu_levels, ARRAY_SIZE(cpu_levels), level);
	if (config->cpu > NEAT_ABI_CPU_NONE)
		return "'neat,cpu-access' must be direct, explicit or none";
	config->flags = NEAT_ABI_SEGMENT_PERSISTENT;
	if (of_property_read_bool(node, "neat,uncached"))
		config->flags |= NEAT_ABI_SEGMENT_UNCACHED;
	/* A device tree knows no users or groups, so the mode of /dev/neat decides. */
	config->permissions = 0666;

	segment = read_tags(node, config) ? neat_segment_make(config, GLOBAL_ROOT_GID) :
					    ERR_PTR(-EINVAL);
	switch (PTR_ERR_OR_ZERO(segment)) {
	case 0:
		neat_segment_disown(segment);
		neat_segment_put(segment);
		return NULL;
	case -EEXIST:
		return "another segment has its label";
	case -EINVAL:
		return "'neat,engines' must be at most 8 different names, each NAME or NAME:ro";
	default:
		return "its region has no room for it";
	}
}

static void declare_segment(struct device_node *node)
{
	struct neat_ioc_segment *config = kzalloc(sizeof(*config), GFP_KERNEL);
	const char *reason;

	if (config && read_label(node, config->name)) {
		reason = make_segment(node, config);
		if (reason)
			complain(node, reason);
	}
	kfree(config);
}

/* With @dev locked, or without one. */
static void declare_engine(struct device_node *node, struct device *dev)
{
	struct neat_ioc_engine config = {};
	int err;

	if (!read_label(node, config.name))
		return;
	/* As an engine without a device, one behind an IOMMU would be given physical addresses. */
	if (!dev && has(node, "neat,device")) {
		complain(node, "its 'neat,device' points to no node");
		return;
	}
	config.dma_bits = read_cell(node, "neat,dma-bits");
	if (has(node, "neat,dma-bits") && (config.dma_bits < 24 || config.dma_bits > 64)) {
		complain(node, "'neat,dma-bits' must be from 24 to 64");
		return;
	}
	if (of_property_read_bool(node, "dma-coherent"))
		config.flags = NEAT_ABI_ENGINE_COHERENT;
	err = dev ? neat_bind_locked(dev, &config, false) : neat_bind_deviceless(&config);
	if (err)
		pr_err("neat: can't bind %pOF: %pe\n", node, ERR_PTR(err));
}

static bool is_engine(const struct device *dev)
{
	bool found;

	mutex_lock(&neat_lock);
	found = neat_device_is_engine(dev);
	mutex_unlock(&neat_lock);
	return found;
}

/* Declare the engines whose 'neat,device' is @dev, or with NULL those that have none. */
static void declare_engines(struct device *dev)
{
	struct device_node *node;

	/* A driver may hand its node down to a child, which does no DMA. */
	if (dev && (!dev->of_node || (dev->parent && dev->parent->of_node == dev->of_node)))
		return;
	/* An engine that the device's driver registered takes precedence. */
	if (dev && is_engine(dev))
		return;
	for_each_available_child_of_node(root, node) {
		struct device_node *device = of_parse_phandle(node, "neat,device", 0);

		if (of_node_name_prefix(node, "engine-") && device == (dev ? dev->of_node : NULL))
			declare_engine(node, dev);
		of_node_put(device);
	}
}

/* A device's DMA is set up when it gets its driver, which may be long after we load. */
static int bus_event(struct notifier_block *block, unsigned long event, void *dev)
{
	if (event == BUS_NOTIFY_BOUND_DRIVER)
		declare_engines(dev);
	return NOTIFY_DONE;
}

static int visit_device(struct device *dev, void *unused)
{
	device_lock(dev);
	if (dev->driver)
		declare_engines(dev);
	device_unlock(dev);
	return 0;
}

static struct {
	typeof(platform_bus_type) *bus;
	struct notifier_block block;
} buses[] = {
	{ &platform_bus_type, { .notifier_call = bus_event } },
#ifdef CONFIG_PCI
	{ &pci_bus_type, { .notifier_call = bus_event } },
#endif
};

void neat_devicetree_init(void)
{
	struct device_node *node;
	int i;

	root = of_find_compatible_node(NULL, NULL, COMPATIBLE);
	if (!root || !of_device_is_available(root)) {
		of_node_put(root);
		root = NULL;
		return;
	}
	for (i = 0; i < of_count_phandle_with_args(root, "memory-region", NULL); i++)
		read_region(root, i);
	/* Segments first: an engine that can't reach one must not keep it from the others. */
	for_each_available_child_of_node(root, node)
		if (of_node_name_prefix(node, "segment-") && has(node, "neat,size"))
			declare_segment(node);
	/* Those without a size come last, since overlays do not keep the order of nodes. */
	for_each_available_child_of_node(root, node) {
		if (of_node_name_prefix(node, "segment-") && !has(node, "neat,size"))
			declare_segment(node);
		if (!of_node_name_prefix(node, "segment-") && !of_node_name_prefix(node, "engine-"))
			complain(node, "its name must start with 'segment-' or 'engine-'");
	}
	declare_engines(NULL);
	for (i = 0; i < ARRAY_SIZE(buses); i++) {
		bus_register_notifier(buses[i].bus, &buses[i].block);
		bus_for_each_dev(buses[i].bus, NULL, NULL, visit_device);
	}
}

/* The declared segments and engines are removed together with all the others. */
void neat_devicetree_exit(void)
{
	int i;

	for (i = 0; root && i < ARRAY_SIZE(buses); i++)
		bus_unregister_notifier(buses[i].bus, &buses[i].block);
	of_node_put(root);
}
