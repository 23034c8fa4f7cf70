// SPDX-License-Identifier: Apache-2.0
/* Compiles the variants of the shader. The device keeps them. */
#include <stddef.h>

#include "device.h"
#include "preprocess.spv.h"

/* Make those that the device lacks yet of the objects that all variants share. */
static VkResult create_shared(struct vulkan_device *device)
{
	VkDescriptorSetLayoutBinding bindings[BINDINGS];
	const VkDescriptorSetLayoutCreateInfo set = {
		.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
		.bindingCount = BINDINGS,
		.pBindings = bindings,
	};
	const VkPipelineLayoutCreateInfo layout = {
		.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
		.setLayoutCount = 1,
		.pSetLayouts = &device->set_layout,
	};
	const VkShaderModuleCreateInfo shader = {
		.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
		.codeSize = sizeof(preprocess_spirv),
		.pCode = preprocess_spirv,
	};
	VkDevice handle = device->handle;
	VkResult result = VK_SUCCESS;

	for (uint32_t i = 0; i < BINDINGS; i++)
		bindings[i] = (VkDescriptorSetLayoutBinding){
			.binding = i,
			.descriptorType = binding_type(i),
			.descriptorCount = 1,
			.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
		};
	if (!device->set_layout)
		result = vkCreateDescriptorSetLayout(handle, &set, NULL, &device->set_layout);
	if (!result && !device->layout)
		result = vkCreatePipelineLayout(handle, &layout, NULL, &device->layout);
	if (!result && !device->shader)
		result = vkCreateShaderModule(handle, &shader, NULL, &device->shader);
	return result;
}

static VkResult compile(struct vulkan_device *device, const struct variant *variant,
			VkPipeline *pipeline)
{
	static const VkSpecializationMapEntry constants[] = {
		{ 0, offsetof(struct variant, dtype), sizeof(uint32_t) },
		{ 1, offsetof(struct variant, arrangement), sizeof(uint32_t) },
		{ 2, offsetof(struct variant, sampling), sizeof(uint32_t) },
		{ 3, offsetof(struct variant, hdr), sizeof(VkBool32) },
	};
	const VkSpecializationInfo specialization = { 4, constants, sizeof(*variant), variant };
	const VkComputePipelineCreateInfo create = {
		.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
		.stage = {
			.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
			.stage = VK_SHADER_STAGE_COMPUTE_BIT,
			.module = device->shader,
			.pName = "main",
			.pSpecializationInfo = &specialization,
		},
		.layout = device->layout,
	};

	return vkCreateComputePipelines(device->handle, VK_NULL_HANDLE, 1, &create, NULL, pipeline);
}

int pipeline_get(struct vulkan_device *device, const struct variant *variant, VkPipeline *pipeline)
{
	VkPipeline *kept = &device->pipelines[variant->dtype][variant->arrangement]
					     [variant->sampling][variant->hdr];
	VkResult result = VK_SUCCESS;

	pthread_mutex_lock(&device->lock);
	if (!*kept)
		result = create_shared(device) ?: compile(device, variant, kept);
	*pipeline = *kept;
	pthread_mutex_unlock(&device->lock);
	return device_check(device, result, "compile the shader");
}
