// SPDX-License-Identifier: Apache-2.0
#include "names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"

static int append(const char *name, void *stream)
{
	return fwrite(name, strlen(name) + 1, 1, stream) ? 0 : fail_no_memory();
}

int names_collect(const struct backend *backend, struct names *names)
{
	FILE *stream = open_memstream(&names->text, &names->size);
	int err;

	if (!stream)
		return fail_no_memory();
	err = backend->list(append, stream);
	if (fclose(stream) && !err)
		err = fail_no_memory();
	if (err)
		free(names->text);
	return err;
}

int names_visit(struct names *names, neat_name_visitor *visit, void *context)
{
	int result = 0;

	for (size_t at = 0; !result && at < names->size; at += strlen(names->text + at) + 1)
		result = visit(names->text + at, context);
	free(names->text);
	return result;
}
