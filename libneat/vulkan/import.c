// SPDX-License-Identifier: Apache-2.0
/*
 * Makes a Vulkan buffer over a neat buffer's memory.
 *
 * The import is the neat buffer's user data. So it stays while the buffer is idle in a pool, and is
 * freed before the buffer's address or fd can be given to another.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "device.h"

#define DMABUF VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT
#define HOST_POINTER VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT

#define EXTENSION_CALL(device, name) ((PFN_##name)vkGetDeviceProcAddr((device)->handle, #name))

static void import_free(void *data)
{
	struct bound_buffer *import = data;

	if (import->device->pid == getpid())
		bound_buffer_free(import);
	free(import);
}

static VkResult allocate(struct bound_buffer *import, const void *source, VkDeviceSize size,
			 int type)
{
	const VkMemoryAllocateInfo request = {
		.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
		.pNext = source,
		.allocationSize = size,
		.memoryTypeIndex = type,
	};
	VkDeviceMemory memory;
	VkResult result;

	if (type < 0)
		return VK_ERROR_INVALID_EXTERNAL_HANDLE;
	result = vkAllocateMemory(import->device->handle, &request, NULL, &memory);
	if (!result)
		import->memory = memory;
	return result;
}

static VkResult import_dmabuf(struct bound_buffer *import, int fd, VkDeviceSize size,
			      uint32_t types)
{
	struct vulkan_device *device = import->device;
	VkMemoryFdPropertiesKHR allowed = { .sType = VK_STRUCTURE_TYPE_MEMORY_FD_PROPERTIES_KHR };
	VkImportMemoryFdInfoKHR source = {
		.sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
		.handleType = DMABUF,
	};
	VkResult result = EXTENSION_CALL(device, vkGetMemoryFdPropertiesKHR)(device->handle, DMABUF,
									     fd, &allowed);

	if (result)
		return result;
	/* The driver owns the fd once the import has succeeded. */
	source.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (source.fd < 0)
		return VK_ERROR_TOO_MANY_OBJECTS;
	result = allocate(import, &source, size,
			  device_memory_type(device, types & allowed.memoryTypeBits, 0));
	if (result)
		close(source.fd);
	return result;
}

static VkResult import_pointer(struct bound_buffer *import, void *address, VkDeviceSize size,
			       uint32_t types)
{
	struct vulkan_device *device = import->device;
	VkMemoryHostPointerPropertiesEXT allowed = {
		.sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT,
	};
	const VkImportMemoryHostPointerInfoEXT source = {
		.sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
		.handleType = HOST_POINTER,
		.pHostPointer = address,
	};

	if (((uintptr_t)address | size) % device->host_alignment)
		return VK_ERROR_INVALID_EXTERNAL_HANDLE;
	return EXTENSION_CALL(device, vkGetMemoryHostPointerPropertiesEXT)(
		       device->handle, HOST_POINTER, address, &allowed)
		       ?: allocate(import, &source, size,
				   device_memory_type(device, types & allowed.memoryTypeBits,
						      VK_MEMORY_PROPERTY_HOST_COHERENT_BIT));
}

static VkResult import_init(struct bound_buffer *import, const struct vulkan_operand *operand)
{
	uint64_t nbytes = neat_buffer_get_nbytes(operand->buffer);
	/* DMA-BUFs and mappings are whole pages, so the shader's last word is inside them. */
	VkDeviceSize size = roundup(nbytes, sysconf(_SC_PAGESIZE));
	const VkExternalMemoryBufferCreateInfo external = {
		.sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
		.handleTypes = operand->fd >= 0 ? DMABUF : HOST_POINTER,
	};
	const VkBufferCreateInfo create = {
		.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
		.pNext = &external,
		.size = roundup(nbytes, sizeof(uint32_t)),
		.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT,
	};
	VkDevice handle = import->device->handle;
	VkMemoryRequirements needs;
	VkResult result = vkCreateBuffer(handle, &create, NULL, &import->buffer);

	if (result)
		return result;
	/*
	 * The memory's size is given, so only the types count. For a buffer of whole pages v3dv
	 * asks for a little more, because its loads from uniform addresses prefetch. The shader's
	 * addresses in these buffers are not uniform.
	 */
	vkGetBufferMemoryRequirements(handle, import->buffer, &needs);
	result = operand->fd >= 0
			 ? import_dmabuf(import, operand->fd, size, needs.memoryTypeBits)
			 : import_pointer(import, operand->address, size, needs.memoryTypeBits);
	return result ?: vkBindBufferMemory(handle, import->buffer, import->memory, 0);
}

static int fail_import(const struct vulkan_device *device, const struct vulkan_operand *operand,
		       VkResult result)
{
	const char *advice = "Use a segment of another backing, or the CPU's engine";

	if (neat_buffer_is_read_only(operand->buffer))
		advice = "It came to this process read-only, which some drivers refuse. Preprocess "
			 "it in the process that owns it, or on the CPU";
	return fail(EOPNOTSUPP,
		    "the Vulkan device %s can't import buffer %" PRIu64 " as a %s: VkResult %d. %s",
		    device->info.name, neat_buffer_get_id(operand->buffer),
		    operand->fd >= 0 ? "DMA-BUF" : "host pointer", result, advice);
}

static int import_add(struct vulkan_device *device, const struct vulkan_operand *operand)
{
	uint64_t nbytes = neat_buffer_get_nbytes(operand->buffer);
	struct bound_buffer *import;
	VkResult result;
	int err;

	if (roundup(nbytes, sizeof(uint32_t)) > device->buffer_bytes_max)
		return fail(EOPNOTSUPP,
			    "the Vulkan device %s takes buffers of up to %s, not %s. Use the CPU's "
			    "engine",
			    device->info.name, SIZE_TEXT(device->buffer_bytes_max),
			    SIZE_TEXT(nbytes));
	import = calloc(1, sizeof(*import));
	if (!import)
		return fail_no_memory();
	import->device = device;
	result = import_init(import, operand);
	err = result ? fail_import(device, operand, result)
		     : neat_buffer_set_user_data(operand->buffer, device, import, import_free);
	if (err)
		import_free(import);
	/* Another thread has imported the buffer meanwhile. */
	return err == -EEXIST ? 0 : err;
}

int import_get(struct vulkan_device *device, const struct vulkan_operand *operand, VkBuffer *buffer)
{
	const struct bound_buffer *import = neat_buffer_get_user_data(operand->buffer, device);

	if (!import) {
		int err = import_add(device, operand);

		if (err)
			return err;
		import = neat_buffer_get_user_data(operand->buffer, device);
	}
	*buffer = import->buffer;
	return 0;
}
