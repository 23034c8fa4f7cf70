// SPDX-License-Identifier: Apache-2.0
/*
 * Runs the jobs that drivers.py sends, so that the same tests reach every CPU's kernels. Each plane
 * and the tensor lie against a page that faults when touched.
 */
#include <neat/memory.h>
#include <neat/postprocess.h>
#include <neat/preprocess.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "alias.h"

/* The bytes of the tensor and of each plane follow. */
struct request {
	struct neat_image image;
	struct neat_tensor tensor;
	struct neat_preprocess_options options;
	struct neat_box box;
	uint64_t has_box;      /* else the whole image */
	uint64_t guard_before; /* else after */
	uint64_t tensor_bytes, plane_bytes[NEAT_PLANES_MAX];
};

struct guarded {
	char *mapping, *data;
	size_t length;
};

/* The driver is linked without libneat's segments, so no memory has a second address. */
bool alias_any(const void *address, address_test *test, const void *context)
{
	return test((uintptr_t)address, context);
}

static struct guarded receive(size_t bytes, int guard_before)
{
	size_t page = getpagesize(), room = (bytes + page - 1) / page * page;
	struct guarded block = { .length = room + 2 * page };

	block.mapping = mmap(NULL, block.length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (block.mapping == MAP_FAILED ||
	    (room && mprotect(block.mapping + page, room, PROT_READ | PROT_WRITE)))
		abort();
	block.data = block.mapping + page + (guard_before ? 0 : room - bytes);
	if (fread(block.data, 1, bytes, stdin) != bytes)
		abort();
	return block;
}

static int run(const struct neat_preprocessor *job, const struct request *request,
	       const void *const *planes, void *out, struct neat_affine *affine)
{
	if (request->has_box)
		return neat_preprocessor_run_regions(job, planes, &request->box, 1, out, 0, affine);
	return neat_preprocessor_run(job, planes, out) ?: neat_preprocessor_affine(job, affine);
}

static void serve(const struct request *request)
{
	struct guarded out = receive(request->tensor_bytes, request->guard_before);
	struct guarded planes[NEAT_PLANES_MAX];
	const void *tops[NEAT_PLANES_MAX];
	struct neat_affine affine = { .size = sizeof(affine) };
	struct neat_preprocessor *job;

	for (int i = 0; i < NEAT_PLANES_MAX; i++) {
		planes[i] = receive(request->plane_bytes[i], request->guard_before);
		tops[i] = planes[i].data + request->image.offsets[i];
	}
	if (neat_preprocessor_create(&request->image, &request->tensor, &request->options, &job) ||
	    run(job, request, tops, out.data, &affine)) {
		fprintf(stderr, "%s\n", neat_last_error());
		exit(1);
	}
	neat_preprocessor_destroy(job);
	fwrite(&affine, sizeof(affine), 1, stdout);
	fwrite(out.data, 1, request->tensor_bytes, stdout);

	munmap(out.mapping, out.length);
	for (int i = 0; i < NEAT_PLANES_MAX; i++)
		munmap(planes[i].mapping, planes[i].length);
}

/* Read a head, the size of its data and the data. Write the candidates that it has. */
static int decode_head(void)
{
	struct neat_detection *found;
	struct neat_head head;
	uint64_t bytes;
	int count;

	if (!fread(&head, sizeof(head), 1, stdin) || !fread(&bytes, sizeof(bytes), 1, stdin))
		abort();
	found = calloc(head.candidates, sizeof(*found));
	count = neat_head_decode(&head, receive(bytes, false).data, found);
	if (count > 0)
		fwrite(found, sizeof(*found), count, stdout);
	free(found);
	return count < 0;
}

int main(int argc, char **argv)
{
	struct request request;

	if (argc > 1 && !strcmp(argv[1], "head"))
		return decode_head();
	puts(neat_simd());
	while (!fflush(stdout) && fread(&request, sizeof(request), 1, stdin))
		serve(&request);
	return 0;
}
