// SPDX-License-Identifier: Apache-2.0
/* Chooses a Vulkan device, and opens it. It needs no optional feature. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICES_MAX 16
#define FAMILIES_MAX 16

#define INSTALL_DRIVER "Install the GPU's driver: on Debian or Ubuntu, mesa-vulkan-drivers"

int device_check(const struct vulkan_device *device, VkResult result, const char *what)
{
	const char *name = device->info.name;

	switch (result) {
	case VK_SUCCESS:
		return 0;
	case VK_ERROR_OUT_OF_HOST_MEMORY:
	case VK_ERROR_OUT_OF_DEVICE_MEMORY:
		return fail(ENOMEM, "the Vulkan device %s has no memory to %s", name, what);
	case VK_ERROR_DEVICE_LOST:
		return fail(EIO,
			    "the Vulkan device %s was lost, and can't %s. See dmesg, and restart "
			    "the program",
			    name, what);
	default:
		return fail(EIO, "the Vulkan device %s can't %s: VkResult %d", name, what, result);
	}
}

int device_memory_type(const struct vulkan_device *device, uint32_t types,
		       VkMemoryPropertyFlags flags)
{
	VkPhysicalDeviceMemoryProperties memory;

	vkGetPhysicalDeviceMemoryProperties(device->physical, &memory);
	for (uint32_t i = 0; i < memory.memoryTypeCount; i++)
		if (types & 1u << i && (memory.memoryTypes[i].propertyFlags & flags) == flags)
			return i;
	return -1;
}

void bound_buffer_free(const struct bound_buffer *bound)
{
	vkDestroyBuffer(bound->device->handle, bound->buffer, NULL);
	vkFreeMemory(bound->device->handle, bound->memory, NULL);
}

static bool has_extension(VkPhysicalDevice physical, const char *name)
{
	VkExtensionProperties *all;
	uint32_t count = 0;
	bool found = false;

	vkEnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
	all = calloc(count, sizeof(*all));
	if (all && vkEnumerateDeviceExtensionProperties(physical, NULL, &count, all) >= 0)
		for (uint32_t i = 0; i < count; i++)
			found |= !strcmp(all[i].extensionName, name);
	free(all);
	return found;
}

static int compute_family(VkPhysicalDevice physical)
{
	VkQueueFamilyProperties families[FAMILIES_MAX];
	uint32_t count = FAMILIES_MAX;

	vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
	for (uint32_t i = 0; i < count; i++)
		if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)
			return i;
	return -1;
}

/* Fill in @info. Returns what the device lacks, or NULL. */
static const char *examine(VkPhysicalDevice physical, struct vulkan_info *info)
{
	VkPhysicalDeviceProperties properties;

	vkGetPhysicalDeviceProperties(physical, &properties);
	snprintf(info->name, sizeof(info->name), "%s", properties.deviceName);
	info->software = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
	info->imports_dmabufs =
		has_extension(physical, VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME);
	info->imports_host_pointers =
		has_extension(physical, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);
	if (properties.apiVersion < VK_API_VERSION_1_1)
		return "Vulkan 1.1";
	if (compute_family(physical) < 0)
		return "a compute queue";
	if (!info->imports_dmabufs && !info->imports_host_pointers)
		return "both VK_EXT_external_memory_dma_buf and VK_EXT_external_memory_host";
	return NULL;
}

static int choose(struct vulkan_device *device)
{
	VkPhysicalDevice all[DEVICES_MAX];
	uint32_t count = DEVICES_MAX;
	int gpu_error = 0, err = 0;

	if (vkEnumeratePhysicalDevices(device->instance, &count, all) < 0 || !count)
		return fail(EOPNOTSUPP, "Vulkan finds no device. " INSTALL_DRIVER
					"; and check that this user may open /dev/dri/renderD*");
	for (uint32_t i = 0; i < count; i++) {
		struct vulkan_info info;
		const char *lack = examine(all[i], &info);

		if (lack) {
			err = fail(EOPNOTSUPP,
				   "the Vulkan device %s lacks %s. Install a newer driver",
				   info.name, lack);
			gpu_error = info.software ? gpu_error : err;
		} else if (!device->physical || (device->info.software && !info.software)) {
			device->physical = all[i];
			device->info = info;
		}
	}
	if (!device->physical)
		return err;
	/* Software in place of a GPU that is there would hide the reason for being slow. */
	return device->info.software ? gpu_error : 0;
}

/* Fill in the instance, the physical device and the info. The instance stays after a failure. */
static int find(struct vulkan_device *device)
{
	const VkApplicationInfo application = {
		.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
		.pEngineName = "neat",
		.apiVersion = VK_API_VERSION_1_1,
	};
	const VkInstanceCreateInfo create = {
		.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
		.pApplicationInfo = &application,
	};
	VkInstance instance;
	VkResult result = vkCreateInstance(&create, NULL, &instance);

	if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
		return fail(EOPNOTSUPP, "Vulkan has no driver. " INSTALL_DRIVER);
	if (result)
		return fail(EOPNOTSUPP, "Vulkan can't start: VkResult %d. See: vulkaninfo", result);
	device->instance = instance;
	return choose(device);
}

int vulkan_probe(struct vulkan_info *info)
{
	struct vulkan_device device = { 0 };
	int err = find(&device);

	*info = device.info;
	vkDestroyInstance(device.instance, NULL);
	return err;
}

static void read_limits(struct vulkan_device *device)
{
	VkPhysicalDeviceExternalMemoryHostPropertiesEXT host = {
		.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT,
	};
	VkPhysicalDeviceProperties2 all = {
		.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
		.pNext = device->info.imports_host_pointers ? &host : NULL,
	};

	vkGetPhysicalDeviceProperties2(device->physical, &all);
	device->buffer_bytes_max = all.properties.limits.maxStorageBufferRange;
	device->host_alignment = host.minImportedHostPointerAlignment;
}

static int create_device(struct vulkan_device *device)
{
	const char *extensions[4];
	const VkDeviceQueueCreateInfo queue = {
		.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
		.queueFamilyIndex = compute_family(device->physical),
		.queueCount = 1,
		.pQueuePriorities = &(const float){ 1 },
	};
	VkDeviceCreateInfo create = {
		.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
		.queueCreateInfoCount = 1,
		.pQueueCreateInfos = &queue,
		.ppEnabledExtensionNames = extensions,
	};
	uint32_t count = 0;

	if (device->info.imports_dmabufs) {
		extensions[count++] = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
		extensions[count++] = VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME;
	}
	if (device->info.imports_host_pointers)
		extensions[count++] = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
	device->family = queue.queueFamilyIndex;
	device->outside_family = VK_QUEUE_FAMILY_EXTERNAL;
	if (has_extension(device->physical, VK_EXT_QUEUE_FAMILY_FOREIGN_EXTENSION_NAME)) {
		extensions[count++] = VK_EXT_QUEUE_FAMILY_FOREIGN_EXTENSION_NAME;
		device->outside_family = VK_QUEUE_FAMILY_FOREIGN_EXT;
	}
	create.enabledExtensionCount = count;
	return device_check(
		device, vkCreateDevice(device->physical, &create, NULL, &device->handle), "open");
}

int vulkan_device_open(struct vulkan_info *info, struct vulkan_device **out)
{
	struct vulkan_device *device = calloc(1, sizeof(*device));
	int err;

	if (!device)
		return fail_no_memory();
	err = find(device) ?: create_device(device);
	if (err) {
		vkDestroyInstance(device->instance, NULL);
		free(device);
		return err;
	}
	read_limits(device);
	vkGetDeviceQueue(device->handle, device->family, 0, &device->queue);
	pthread_mutex_init(&device->lock, NULL);
	device->pid = getpid();
	*info = device->info;
	*out = device;
	return 0;
}
