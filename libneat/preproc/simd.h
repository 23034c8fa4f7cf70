/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_SIMD_H
#define NEAT_SIMD_H

/*
 * HAVE_NEON: this build has NEON code. Where the build's own target lacks NEON, GCC can still
 * compile some functions for OPTIONAL_NEON, which are used only if the CPU has it. That FPU
 * replaces the build's, so it must have all the features of that one.
 */
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
/* The NEON code casts between lanes of different widths. */
#elif defined(__ARM_NEON)
#define HAVE_NEON
#elif defined(__arm__) && __ARM_ARCH >= 7 && defined(__ARM_FP) && !defined(__clang__)
#define HAVE_NEON
#if __ARM_ARCH >= 8
#define OPTIONAL_NEON "fpu=neon-fp-armv8"
#elif defined(__ARM_FEATURE_FMA)
#define OPTIONAL_NEON "fpu=neon-vfpv4"
#elif __ARM_FP & 2 /* half precision */
#define OPTIONAL_NEON "fpu=neon-fp16"
#else
#define OPTIONAL_NEON "fpu=neon"
#endif
#endif

#endif
