// SPDX-License-Identifier: Apache-2.0
#include "kernels.h"

#include <pthread.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/auxv.h>

static const struct kernels *chosen = &plain_kernels;

static void choose(void)
{
	const char *wanted = getenv("NEAT_SIMD");

	if (wanted && !strcasecmp(wanted, "off"))
		return;
#if defined(__x86_64__)
	/* Some compilers can't test for F16C, but every CPU with AVX2 and FMA has it. */
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
		chosen = &avx2_kernels;
#elif defined(HAVE_NEON) && defined(__aarch64__)
	chosen = &neon_kernels; /* part of the Linux ABI */
#elif defined(HAVE_NEON)
	if (getauxval(AT_HWCAP) & HWCAP_ARM_NEON)
		chosen = &neon_kernels;
#endif
}

const struct kernels *kernels_get(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose);
	return chosen;
}

const char *neat_simd(void)
{
	return kernels_get()->name;
}
