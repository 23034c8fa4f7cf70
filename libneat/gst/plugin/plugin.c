// SPDX-License-Identifier: Apache-2.0
/* The entry point of libgstneat.so. */
#include "elements.h"

#define PACKAGE "neat"

GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, neat,
		  "Video frames to and from other processes, without a copy", elements_register,
		  NEAT_VERSION, "Apache 2.0", "neat", "Unknown package origin")
