// SPDX-License-Identifier: Apache-2.0
#include "error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define STRUCT_MAX 4096

static _Thread_local char last_error[768];

int fail(int code, const char *format, ...)
{
	/* A scratch copy lets a message quote the one before it. */
	char message[sizeof(last_error)];
	va_list arguments;

	va_start(arguments, format);
	errno = code;
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	strcpy(last_error, message);
	return -code;
}

int struct_check(const void *given, size_t known, const char *name)
{
	uint32_t size = *(const uint32_t *)given;

	if (size < known || size > STRUCT_MAX)
		return fail(EINVAL, "struct %s has size %u: set it to sizeof(struct %s)", name,
			    size, name);
	for (size_t i = known; i < size; i++)
		if (((const char *)given)[i])
			return fail(E2BIG, "struct %s sets a field that needs a newer libneat",
				    name);
	return 0;
}

const char *neat_last_error(void)
{
	return last_error;
}
