/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_ALIAS_H
#define NEAT_ALIAS_H

#include <stdbool.h>
#include <stdint.h>

typedef bool address_test(uintptr_t address, const void *context);

/*
 * Whether @test holds for @address, or for another address at which libneat maps the same byte.
 * Each handle on a segment maps its buffers separately. @test runs with libneat's locks held.
 */
bool alias_any(const void *address, address_test *test, const void *context);

#endif
