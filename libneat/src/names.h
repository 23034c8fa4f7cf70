/* SPDX-License-Identifier: Apache-2.0 */
/* A copy of the segments' names, so that they can be visited outside the backend's locks. */
#ifndef NEAT_NAMES_H
#define NEAT_NAMES_H

#include "backend.h"

struct names {
	char *text; /* strings, end to end */
	size_t size;
};

int names_collect(const struct backend *backend, struct names *names);

/* Also frees them. */
int names_visit(struct names *names, neat_name_visitor *visit, void *context);

#endif
