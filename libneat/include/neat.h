/* SPDX-License-Identifier: Apache-2.0 */
/* libneat: tensor memory that the CPU and the devices share. */
#ifndef NEAT_H
#define NEAT_H

#include <neat/channel.h>
#include <neat/engine.h>
#include <neat/image.h>
#include <neat/memory.h>
#include <neat/postprocess.h>
#include <neat/preprocess.h>

#endif
