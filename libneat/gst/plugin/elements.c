// SPDX-License-Identifier: Apache-2.0
/* Registers neatsink and neatsrc, and has the properties that both take. */
#include "elements.h"

gboolean elements_register(GstPlugin *plugin)
{
	return gst_element_register(plugin, "neatsink", GST_RANK_NONE, channel_sink_get_type()) &&
	       gst_element_register(plugin, "neatsrc", GST_RANK_NONE, channel_src_get_type());
}

static void set_property(GObject *object, guint offset, const GValue *value,
			 GParamSpec *spec G_GNUC_UNUSED)
{
	void *field = G_STRUCT_MEMBER_P(object, offset);

	GST_OBJECT_LOCK(object);
	if (G_VALUE_HOLDS_STRING(value)) {
		g_free(*(char **)field);
		*(char **)field = g_value_dup_string(value);
	} else if (G_VALUE_HOLDS_BOOLEAN(value)) {
		*(bool *)field = g_value_get_boolean(value);
	} else if (G_VALUE_HOLDS_DOUBLE(value)) {
		*(double *)field = g_value_get_double(value);
	} else {
		*(guint *)field = g_value_get_uint(value);
	}
	GST_OBJECT_UNLOCK(object);
}

static void get_property(GObject *object, guint offset, GValue *value,
			 GParamSpec *spec G_GNUC_UNUSED)
{
	void *field = G_STRUCT_MEMBER_P(object, offset);

	GST_OBJECT_LOCK(object);
	if (G_VALUE_HOLDS_STRING(value))
		g_value_set_string(value, *(char **)field);
	else if (G_VALUE_HOLDS_BOOLEAN(value))
		g_value_set_boolean(value, *(bool *)field);
	else if (G_VALUE_HOLDS_DOUBLE(value))
		g_value_set_double(value, *(double *)field);
	else if (G_VALUE_HOLDS_UINT64(value))
		g_value_set_uint64(value, *(guint64 *)field);
	else
		g_value_set_uint(value, *(guint *)field);
	GST_OBJECT_UNLOCK(object);
}

void endpoint_class_init(GObjectClass *class, guint offset, const char *pad,
			 GstPadDirection direction)
{
	g_autoptr(GstCaps) caps = picture_caps();

	class->set_property = set_property;
	class->get_property = get_property;
	g_object_class_install_property(class, offset + offsetof(struct endpoint, channel),
					g_param_spec_string("channel", "Channel",
							    "The name of the channel", NULL,
							    PROPERTY_FLAGS));
	g_object_class_install_property(
		class, offset + offsetof(struct endpoint, group),
		g_param_spec_string("group", "Group",
				    "The group whose users share the channel (NULL = this user)",
				    NULL, PROPERTY_FLAGS));
	g_object_class_install_property(
		class, offset + offsetof(struct endpoint, copies),
		g_param_spec_uint64("copies", "Copies", "How many frames this element has copied",
				    0, G_MAXUINT64, 0, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
	gst_element_class_add_pad_template(
		GST_ELEMENT_CLASS(class),
		gst_pad_template_new(pad, direction, GST_PAD_ALWAYS, caps));
}

bool endpoint_get_names(GstElement *element, const struct endpoint *endpoint, char **channel,
			char **group)
{
	GST_OBJECT_LOCK(element);
	*channel = g_strdup(endpoint->channel);
	*group = g_strdup(endpoint->group);
	GST_OBJECT_UNLOCK(element);
	if (!*channel)
		GST_ELEMENT_ERROR(element, RESOURCE, NOT_FOUND,
				  ("No channel is named. Set one, as in channel=cam0"), (NULL));
	return *channel;
}

void endpoint_count_copy(GstElement *element, struct endpoint *endpoint, const char *why)
{
	bool is_first;

	GST_OBJECT_LOCK(element);
	is_first = !endpoint->copies++;
	GST_OBJECT_UNLOCK(element);
	if (is_first)
		GST_ELEMENT_WARNING(element, STREAM, FORMAT, ("Frames are copied: %s", why),
				    (NULL));
	g_object_notify(G_OBJECT(element), "copies");
}

GstBus *endpoint_watch_bus(GstElement *element,
			   void (*handler)(GstBus *bus, GstMessage *message, void *element))
{
	g_autoptr(GstObject) top = gst_object_ref(element);
	GstBus *bus;

	for (GstObject *parent; (parent = gst_object_get_parent(top)); top = parent)
		gst_object_unref(top);
	bus = gst_element_get_bus(GST_ELEMENT(top));
	if (bus) {
		gst_bus_enable_sync_message_emission(bus);
		g_signal_connect_object(bus, "sync-message", G_CALLBACK(handler), element, 0);
	}
	return bus;
}

void endpoint_unwatch_bus(GstElement *element, GstBus **bus)
{
	if (!*bus)
		return;
	g_signal_handlers_disconnect_by_data(*bus, element);
	gst_bus_disable_sync_message_emission(*bus);
	gst_clear_object(bus);
}

void endpoint_clear(struct endpoint *endpoint)
{
	g_free(endpoint->channel);
	g_free(endpoint->group);
}
