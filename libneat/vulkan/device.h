/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_VULKAN_DEVICE_H
#define NEAT_VULKAN_DEVICE_H

#include <pthread.h>
#include <sys/types.h>
#include <vulkan/vulkan_core.h>

#include "engine.h"
#include "error.h"
#include "tables.h"

/* The shader's bindings. */
enum {
	BINDING_PARAMETERS,
	BINDING_FILTERS,
	BINDING_IMAGE,
	BINDING_TENSOR,
	BINDINGS,
};

static inline VkDescriptorType binding_type(uint32_t binding)
{
	return binding == BINDING_PARAMETERS ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
					     : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}

struct vulkan_device {
	struct vulkan_info info;
	pid_t pid; /* a child of fork() has none of the driver's threads, and must not call it */
	VkInstance instance;
	VkPhysicalDevice physical;
	VkDevice handle;
	uint32_t family;
	/* The queue family that owns an imported buffer between jobs. */
	uint32_t outside_family;
	uint32_t buffer_bytes_max;
	VkDeviceSize host_alignment;
	VkDescriptorSetLayout set_layout;
	VkPipelineLayout layout;
	VkShaderModule shader;

	pthread_mutex_t lock; /* guards the fields below */
	VkQueue queue;
	VkPipeline pipelines[DTYPES][ARRANGEMENTS][SAMPLINGS][2]; /* by variant; made on demand */
};

/* A buffer with the memory that is bound to it. */
struct bound_buffer {
	struct vulkan_device *device;
	VkBuffer buffer;
	VkDeviceMemory memory;
};

/* device.c */
/* Return 0 for VK_SUCCESS. Else fail, with a message that the device could not do @what. */
int device_check(const struct vulkan_device *device, VkResult result, const char *what);
/* The first of the memory types in the mask @types that has all of @flags, or -1. */
int device_memory_type(const struct vulkan_device *device, uint32_t types,
		       VkMemoryPropertyFlags flags);
void bound_buffer_free(const struct bound_buffer *bound);

/* pipeline.c */
int pipeline_get(struct vulkan_device *device, const struct variant *variant, VkPipeline *pipeline);

/* import.c. The import lasts as long as the operand's buffer. */
int import_get(struct vulkan_device *device, const struct vulkan_operand *operand,
	       VkBuffer *buffer);

#endif
