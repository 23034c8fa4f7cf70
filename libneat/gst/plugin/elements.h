/* SPDX-License-Identifier: Apache-2.0 */
/* What neatsink and neatsrc share. */
#ifndef NEAT_GST_ELEMENTS_H
#define NEAT_GST_ELEMENTS_H

#include "bridge/frame.h"

/* A channel's waits can't be cancelled, so they are made in slices of this length. */
#define SLICE_NS (50 * (int64_t)GST_MSECOND)

#define PROPERTY_FLAGS (G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS)

/* An event that precedes the EOS of a stream that is not whole. */
#define INCOMPLETE_EVENT "neat-incomplete"

/* The properties of both elements. Each numbers its own from PROP_OWN. */
enum {
	PROP_CHANNEL = 1,
	PROP_GROUP,
	PROP_COPIES,
	PROP_OWN,
};

/* Their values, under the element's object lock. */
struct endpoint {
	char *channel, *group;
	guint64 copies;
};

/* elements.c */
gboolean elements_register(GstPlugin *plugin);
void endpoint_install_properties(GObjectClass *class);
void endpoint_set_property(struct endpoint *endpoint, guint id, const GValue *value);
void endpoint_get_property(const struct endpoint *endpoint, guint id, GValue *value);
/* Copies of the names, for g_free(). False, with an error posted, if there is no channel. */
bool endpoint_get_names(GstElement *element, const struct endpoint *endpoint, char **channel,
			char **group);
/* Count a copied frame. The first one posts a warning that says @why. */
void endpoint_count_copy(GstElement *element, struct endpoint *endpoint, const char *why);
/*
 * Call @handler for each message of the whole pipeline, before the application can pop it. Does
 * nothing for messages that the application's own synchronous handler drops. NULL if there is no
 * bus.
 */
GstBus *endpoint_watch_bus(GstElement *element,
			   void (*handler)(GstBus *bus, GstMessage *message, void *element));
void endpoint_unwatch_bus(GstElement *element, GstBus **bus);
void endpoint_clear(struct endpoint *endpoint);

/* memory.c: an allocator over the segment @name, or over private ones for NULL. NULL on error. */
GstAllocator *memory_new_allocator(GstElement *element, const char *name);

GType channel_sink_get_type(void);
GType channel_src_get_type(void);

#endif
