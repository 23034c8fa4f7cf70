// SPDX-License-Identifier: Apache-2.0
/* Properties are set as values, so that no name or URL is ever parsed as a description. */
#include "internal.h"

enum {
	ELEMENT,
	PROPERTY,
	VALUE,
};

void bridge_set(struct bridge *bridge, const char *element, const char *property, const char *value)
{
	const char *words[] = { element, property, value, NULL };

	g_ptr_array_add(bridge->settings, g_strdupv((char **)words));
}

static bool set(GstElement *element, const char *name, const char *text)
{
	GParamSpec *spec = g_object_class_find_property(G_OBJECT_GET_CLASS(element), name);
	g_auto(GValue) value = G_VALUE_INIT;

	if (!spec || !(spec->flags & G_PARAM_WRITABLE))
		return false;
	g_value_init(&value, spec->value_type);
	/* Deserializing would strip a string's quotes and backslashes. */
	if (G_VALUE_HOLDS_STRING(&value))
		g_value_set_string(&value, text);
	else if (!gst_value_deserialize(&value, text) || g_param_value_validate(spec, &value))
		return false;
	g_object_set_property(G_OBJECT(element), name, &value);
	return true;
}

static bool is_called(GstElement *element, const char *name)
{
	GstElementFactory *factory = gst_element_get_factory(element);

	return !g_strcmp0(name, GST_OBJECT_NAME(element)) ||
	       (factory && !g_strcmp0(name, GST_OBJECT_NAME(factory)));
}

void settings_check(struct bridge *bridge)
{
	for (guint i = 0; i < bridge->settings->len; i++) {
		char **words = bridge->settings->pdata[i];
		GList *item = GST_BIN_CHILDREN(bridge->pipeline);

		/* A bin may yet make an element of any name. */
		while (item && !GST_IS_BIN(item->data) && !is_called(item->data, words[ELEMENT]))
			item = item->next;
		if (!item)
			bridge_fail(
				bridge, NULL,
				g_error_new(GST_PARSE_ERROR, GST_PARSE_ERROR_COULD_NOT_SET_PROPERTY,
					    "properties are given for \"%s\", which is not in it",
					    words[ELEMENT]),
				NULL);
	}
}

/*
 * decodebin3 asks its source whether it can seek at the moment they are linked. The parser linked
 * them before filesrc had its location, so the answer was no, and decodebin3 would never start.
 */
void settings_relink(struct bridge *bridge)
{
	for (GList *item = GST_BIN_CHILDREN(bridge->pipeline); item; item = item->next) {
		g_autoptr(GstPad) sink = gst_element_get_static_pad(item->data, "sink");
		g_autoptr(GstPad) source = sink ? gst_pad_get_peer(sink) : NULL;

		if (source && is_called(item->data, "decodebin3") && gst_pad_unlink(source, sink))
			gst_pad_link(source, sink);
	}
}

void settings_apply(struct bridge *bridge, GstElement *element)
{
	for (guint i = 0; i < bridge->settings->len; i++) {
		char **words = bridge->settings->pdata[i];

		if (!is_called(element, words[ELEMENT]))
			continue;
		/* The value is not repeated, since it may be a password. */
		if (!set(element, words[PROPERTY], words[VALUE]))
			bridge_fail(bridge, GST_OBJECT(element),
				    g_error_new(GST_PARSE_ERROR,
						GST_PARSE_ERROR_COULD_NOT_SET_PROPERTY,
						"it has no property \"%s\" that takes this value",
						words[PROPERTY]),
				    NULL);
	}
}
