/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_SIMD_H
#define NEAT_SIMD_H

/*
 * Whether this build has NEON code. GCC can put it in a program for any Armv7, which then uses it
 * only if the CPU has NEON. Other compilers need -mfpu=neon.
 */
#if defined(__ARM_NEON) || (__ARM_ARCH >= 7 && defined(__ARM_FP) && !defined(__clang__))
#define HAVE_NEON
#endif

#endif
