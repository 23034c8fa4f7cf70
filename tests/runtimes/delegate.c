// SPDX-License-Identifier: Apache-2.0
/*
 * An external LiteRT delegate that takes over a whole graph of one float input and one float output
 * of the same size, and computes output = input * gain. The option "gain" is required.
 *
 * The structures follow tflite/core/c/common.h, up to the last member that is used here.
 */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct int_array {
	int size;
	int data[];
};

struct delegate;
struct context;

struct node {
	struct int_array *inputs, *outputs;
};

struct tensor {
	int type;
	float *data;
	struct int_array *dims;
	float scale;
	int32_t zero_point;
	int allocation_type;
	size_t bytes;
	const void *allocation, *name, *delegate;
	int buffer_handle;
	char data_is_stale, is_variable;
	struct {
		int type;
		void *params;
	} quantization;
	const void *sparsity, *dims_signature;
};

struct registration {
	void *init, *free, *prepare;
	int (*invoke)(struct context *context, struct node *node);
	void *profiling_string;
	int32_t builtin_code;
	const char *custom_name;
	int version;
	void *external, *async_kernel;
	uint64_t inplace_operator;
};

struct context {
	size_t tensors_size;
	int (*get_execution_plan)(struct context *context, struct int_array **plan);
	struct tensor *tensors;
	void *impl, *resize_tensor, *report_error, *add_tensors, *get_node_and_registration;
	int (*replace_nodes)(struct context *context, struct registration registration,
			     const struct int_array *nodes, struct delegate *delegate);
};

struct delegate {
	void *data;
	int (*prepare)(struct context *context, struct delegate *delegate);
	void *copy_from_handle, *copy_to_handle, *free_handle;
	int64_t flags;
	void *opaque_builder;
};

static float gain;

static int invoke(struct context *context, struct node *node)
{
	const struct tensor *input = &context->tensors[node->inputs->data[0]];
	struct tensor *output = &context->tensors[node->outputs->data[0]];

	for (size_t i = 0; i < output->bytes / sizeof(float); i++)
		output->data[i] = input->data[i] * gain;
	return 0;
}

/* A gain of 0 stands for a device that refuses the graph. */
static int prepare(struct context *context, struct delegate *delegate)
{
	struct registration kernel = { .invoke = invoke, .custom_name = "gain", .version = 1 };
	struct int_array *plan;

	if (gain == 0 || context->get_execution_plan(context, &plan))
		return 1;
	return context->replace_nodes(context, kernel, plan, delegate);
}

struct delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count,
					       void (*report_error)(const char *))
{
	struct delegate *delegate;

	if (count != 1 || strcmp(keys[0], "gain")) {
		report_error("the only option is gain");
		return NULL;
	}
	gain = strtof(values[0], NULL);
	delegate = calloc(1, sizeof(*delegate));
	if (delegate)
		delegate->prepare = prepare;
	return delegate;
}

void tflite_plugin_destroy_delegate(struct delegate *delegate)
{
	free(delegate);
}
