// SPDX-License-Identifier: Apache-2.0
#include "error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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

const char *neat_last_error(void)
{
	return last_error;
}
