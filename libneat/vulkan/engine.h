/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Preprocessing as a Vulkan 1.1 compute shader, for the Python module _neat_vulkan.
 *
 * The calls are thread-safe. One that fails returns a negative errno and sets neat_last_error().
 */
#ifndef NEAT_VULKAN_ENGINE_H
#define NEAT_VULKAN_ENGINE_H

#include <stdbool.h>
#include <stdint.h>

struct neat_buffer;
struct neat_preprocessor;
struct vulkan_device;
struct vulkan_job;

struct vulkan_info {
	char name[256];
	bool software; /* it runs on the CPU, as lavapipe does */
	bool imports_dmabufs;
	bool imports_host_pointers;
};

/* A buffer that the caller has handed over for the whole of vulkan_job_run(). */
struct vulkan_operand {
	struct neat_buffer *buffer;
	int fd;	       /* from neat_buffer_use_fd(), or -1 */
	void *address; /* if there is no fd: of a mapping of the whole buffer */
};

/**
 * vulkan_probe() - Describe the device that vulkan_device_open() would choose.
 * @info: Receives the description.
 *
 * That is the first GPU that can run the shader on imported memory, or else a software device.
 *
 * Return: 0, or -EOPNOTSUPP if there is none.
 */
int vulkan_probe(struct vulkan_info *info);

/**
 * vulkan_device_open() - Open that device for the rest of the process's life.
 * @info: Receives its description.
 * @device: Receives the device. A child of fork() must open its own.
 *
 * There is no call to close it, since any buffer may have an import that belongs to it.
 *
 * Return: 0, -EOPNOTSUPP, -ENOMEM or -EIO.
 */
int vulkan_device_open(struct vulkan_info *info, struct vulkan_device **device);

/**
 * vulkan_job_check() - Test whether the shader can do what a preprocessor does.
 * @preprocessor: The preprocessor.
 *
 * Return: 0, or -EOPNOTSUPP with a message that says which part it can't do.
 */
int vulkan_job_check(const struct neat_preprocessor *preprocessor);

/**
 * vulkan_job_create() - Give a preprocessor's tables to the device.
 * @device: The device.
 * @preprocessor: The preprocessor. The job keeps no pointer to it.
 * @plane_offsets: Where the top row of each of the image's planes lies in its buffer.
 * @tensor_offset: Where the tensor's first element lies in its buffer.
 * @job: Receives the job.
 *
 * Return: 0, an error of vulkan_job_check(), -ENOMEM or -EIO.
 */
int vulkan_job_create(struct vulkan_device *device, const struct neat_preprocessor *preprocessor,
		      const uint64_t *plane_offsets, uint64_t tensor_offset,
		      struct vulkan_job **job);

/* Free a job that no thread is running. @job may be NULL. */
void vulkan_job_destroy(struct vulkan_job *job);

/**
 * vulkan_job_run() - Fill a tensor from an image, in one submission.
 * @job: The job.
 * @image: The image's buffer, which must hold all of its planes.
 * @tensor: The tensor's buffer, likewise.
 *
 * A buffer is imported at its first job, and the import is freed with the buffer. No signal ends
 * the wait for the device, so whatever this returns, the device has finished with both buffers.
 *
 * Return: 0, -EOPNOTSUPP if the device can't import a buffer, -ENOMEM or -EIO.
 */
int vulkan_job_run(struct vulkan_job *job, const struct vulkan_operand *image,
		   const struct vulkan_operand *tensor);

#endif
