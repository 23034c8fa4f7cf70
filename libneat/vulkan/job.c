// SPDX-License-Identifier: Apache-2.0
/* The objects for one kind of image and tensor, and the submission of each frame. */
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "device.h"

struct vulkan_job {
	struct vulkan_device *device;
	struct bound_buffer tables;
	VkPipeline pipeline;
	uint32_t groups_across, groups_down;

	pthread_mutex_t lock; /* guards the fields below, for a whole run */
	VkDescriptorPool set_pool;
	VkDescriptorSet set;
	VkCommandPool command_pool;
	VkCommandBuffer commands;
	VkFence done;
};

/* Make the buffer for the tables, and map it. */
static VkResult create_tables(struct vulkan_job *job, size_t size, void **address)
{
	const VkBufferCreateInfo create = {
		.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
		.size = size,
		.usage = VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT,
	};
	VkMemoryAllocateInfo request = { .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO };
	struct bound_buffer *tables = &job->tables;
	VkDevice handle = job->device->handle;
	VkMemoryRequirements needs;
	VkResult result = vkCreateBuffer(handle, &create, NULL, &tables->buffer);

	if (result)
		return result;
	vkGetBufferMemoryRequirements(handle, tables->buffer, &needs);
	request.allocationSize = needs.size;
	/* Vulkan promises every ordinary buffer such a type. */
	request.memoryTypeIndex = device_memory_type(job->device, needs.memoryTypeBits,
						     VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
							     VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
	result = vkAllocateMemory(handle, &request, NULL, &tables->memory);
	result = result ?: vkBindBufferMemory(handle, tables->buffer, tables->memory, 0);
	return result ?: vkMapMemory(handle, tables->memory, 0, VK_WHOLE_SIZE, 0, address);
}

static VkResult create_set(struct vulkan_job *job)
{
	static const VkDescriptorPoolSize sizes[] = {
		{ VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 1 },
		{ VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, BINDINGS - 1 },
	};
	const VkDescriptorPoolCreateInfo pool = {
		.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
		.maxSets = 1,
		.poolSizeCount = 2,
		.pPoolSizes = sizes,
	};
	VkDescriptorSetAllocateInfo request = {
		.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
		.descriptorSetCount = 1,
		.pSetLayouts = &job->device->set_layout,
	};
	VkResult result = vkCreateDescriptorPool(job->device->handle, &pool, NULL, &job->set_pool);

	request.descriptorPool = job->set_pool;
	return result ?: vkAllocateDescriptorSets(job->device->handle, &request, &job->set);
}

static VkResult create_commands(struct vulkan_job *job)
{
	const VkCommandPoolCreateInfo pool = {
		.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
		.flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
		.queueFamilyIndex = job->device->family,
	};
	VkCommandBufferAllocateInfo request = {
		.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
		.commandBufferCount = 1,
	};
	const VkFenceCreateInfo fence = { .sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO };
	VkDevice handle = job->device->handle;
	VkResult result = vkCreateCommandPool(handle, &pool, NULL, &job->command_pool);

	request.commandPool = job->command_pool;
	result = result ?: vkAllocateCommandBuffers(handle, &request, &job->commands);
	return result ?: vkCreateFence(handle, &fence, NULL, &job->done);
}

int vulkan_job_create(struct vulkan_device *device, const struct neat_preprocessor *preprocessor,
		      const uint64_t *plane_offsets, uint64_t tensor_offset,
		      struct vulkan_job **out)
{
	struct variant variant = tables_variant(preprocessor);
	struct vulkan_job *job;
	VkPipeline pipeline;
	VkResult result;
	void *tables;
	int err = vulkan_job_check(preprocessor) ?: pipeline_get(device, &variant, &pipeline);

	if (err)
		return err;
	job = malloc(sizeof(*job));
	if (!job)
		return fail_no_memory();
	*job = (struct vulkan_job){
		.device = device,
		.tables.device = device,
		.pipeline = pipeline,
		.groups_across = howmany(runs_in_row(&preprocessor->tiling), GROUP_SIDE),
		.groups_down = howmany(preprocessor->tiling.height, GROUP_SIDE),
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	result = create_tables(job, tables_size(preprocessor), &tables);
	result = result ?: create_set(job);
	result = result ?: create_commands(job);
	if (result) {
		vulkan_job_destroy(job);
		return device_check(device, result, "prepare a job");
	}
	tables_fill(tables, preprocessor, plane_offsets, tensor_offset);
	*out = job;
	return 0;
}

void vulkan_job_destroy(struct vulkan_job *job)
{
	if (job && job->device->pid == getpid()) {
		vkDestroyFence(job->device->handle, job->done, NULL);
		vkDestroyCommandPool(job->device->handle, job->command_pool, NULL);
		vkDestroyDescriptorPool(job->device->handle, job->set_pool, NULL);
		bound_buffer_free(&job->tables);
	}
	free(job);
}

static void bind_buffers(struct vulkan_job *job, VkBuffer image, VkBuffer tensor)
{
	const VkDescriptorBufferInfo buffers[BINDINGS] = {
		[BINDING_PARAMETERS] = { job->tables.buffer, 0, sizeof(struct parameters) },
		[BINDING_FILTERS] = { job->tables.buffer, 0, VK_WHOLE_SIZE },
		[BINDING_IMAGE] = { image, 0, VK_WHOLE_SIZE },
		[BINDING_TENSOR] = { tensor, 0, VK_WHOLE_SIZE },
	};
	VkWriteDescriptorSet writes[BINDINGS];

	for (uint32_t i = 0; i < BINDINGS; i++)
		writes[i] = (VkWriteDescriptorSet){
			.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
			.dstSet = job->set,
			.dstBinding = i,
			.descriptorCount = 1,
			.descriptorType = binding_type(i),
			.pBufferInfo = &buffers[i],
		};
	vkUpdateDescriptorSets(job->device->handle, BINDINGS, writes, 0, NULL);
}

/* Take a buffer from its users outside Vulkan, or give it back. This is what flushes GPU caches. */
static void transfer(struct vulkan_job *job, VkBuffer buffer, VkAccessFlags access, bool acquires)
{
	const VkPipelineStageFlags shader = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
	const uint32_t inside = job->device->family, outside = job->device->outside_family;
	const VkBufferMemoryBarrier barrier = {
		.sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
		.srcAccessMask = acquires ? 0 : access,
		.dstAccessMask = acquires ? access : 0,
		.srcQueueFamilyIndex = acquires ? outside : inside,
		.dstQueueFamilyIndex = acquires ? inside : outside,
		.buffer = buffer,
		.size = VK_WHOLE_SIZE,
	};

	vkCmdPipelineBarrier(job->commands, acquires ? VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT : shader,
			     acquires ? shader : VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, 0, 0, NULL,
			     1, &barrier, 0, NULL);
}

static VkResult record(struct vulkan_job *job, VkBuffer image, VkBuffer tensor)
{
	const VkAccessFlags reads = VK_ACCESS_SHADER_READ_BIT;
	const VkAccessFlags updates = reads | VK_ACCESS_SHADER_WRITE_BIT;
	const VkCommandBufferBeginInfo begin = {
		.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
		.flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT,
	};
	const VkMemoryBarrier to_host = {
		.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
		.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
		.dstAccessMask = VK_ACCESS_HOST_READ_BIT,
	};
	VkResult result = vkResetCommandPool(job->device->handle, job->command_pool, 0)
				  ?: vkBeginCommandBuffer(job->commands, &begin);

	if (result)
		return result;
	bind_buffers(job, image, tensor);
	transfer(job, image, reads, true);
	transfer(job, tensor, updates, true);
	vkCmdBindPipeline(job->commands, VK_PIPELINE_BIND_POINT_COMPUTE, job->pipeline);
	vkCmdBindDescriptorSets(job->commands, VK_PIPELINE_BIND_POINT_COMPUTE, job->device->layout,
				0, 1, &job->set, 0, NULL);
	vkCmdDispatch(job->commands, job->groups_across, job->groups_down, 1);
	vkCmdPipelineBarrier(job->commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
			     VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, NULL, 0, NULL);
	transfer(job, image, reads, false);
	transfer(job, tensor, updates, false);
	return vkEndCommandBuffer(job->commands);
}

static VkResult submit_and_wait(struct vulkan_job *job)
{
	struct vulkan_device *device = job->device;
	const VkSubmitInfo submit = {
		.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
		.commandBufferCount = 1,
		.pCommandBuffers = &job->commands,
	};
	VkResult result = vkResetFences(device->handle, 1, &job->done);

	pthread_mutex_lock(&device->lock);
	result = result ?: vkQueueSubmit(device->queue, 1, &submit, job->done);
	if (result == VK_ERROR_DEVICE_LOST) /* After any other error, nothing was queued. */
		vkQueueWaitIdle(device->queue);
	pthread_mutex_unlock(&device->lock);
	if (result)
		return result;
	/*
	 * Only these two results mean that the device has stopped using the buffers. The kernel's
	 * watchdog turns a hang into a lost device.
	 */
	do
		result = vkWaitForFences(device->handle, 1, &job->done, VK_TRUE, UINT64_MAX);
	while (result != VK_SUCCESS && result != VK_ERROR_DEVICE_LOST);
	return result;
}

int vulkan_job_run(struct vulkan_job *job, const struct vulkan_operand *image,
		   const struct vulkan_operand *tensor)
{
	struct vulkan_device *device = job->device;
	VkBuffer source, target;
	VkResult result;
	int err = import_get(device, image, &source) ?: import_get(device, tensor, &target);

	if (err)
		return err;
	pthread_mutex_lock(&job->lock);
	result = record(job, source, target) ?: submit_and_wait(job);
	pthread_mutex_unlock(&job->lock);
	return device_check(device, result, "run the shader");
}
