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

/* The properties of both elements, under the element's object lock. */
struct endpoint {
	char *channel, *group;
	guint64 copies;
};

/* elements.c */
gboolean elements_register(GstPlugin *plugin);
/*
 * Add the pad, and the properties of the struct endpoint at @offset in the element. The id of each
 * property, also of an element's own, is the offset of its field.
 */
void endpoint_class_init(GObjectClass *class, guint offset, const char *pad,
			 GstPadDirection direction);
/* Copies of the names, for g_free(). False, with an error posted, if there is no channel. */
bool endpoint_get_names(GstElement *element, const struct endpoint *endpoint, char **channel,
			char **group);
/* Count a copied frame. The first one posts a warning that says @why. */
void endpoint_count_copy(GstElement *element, struct endpoint *endpoint, const char *why);
/*
 * Call @handler for each message of the whole pipeline, before the application can pop it, unless
 * the application's own synchronous handler drops it. Returns the bus, or NULL if there is none.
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
