// SPDX-License-Identifier: Apache-2.0
/* Registers neatsink and neatsrc, and has the properties that both take. */
#include "elements.h"

gboolean elements_register(GstPlugin *plugin)
{
	return gst_element_register(plugin, "neatsink", GST_RANK_NONE, channel_sink_get_type()) &&
	       gst_element_register(plugin, "neatsrc", GST_RANK_NONE, channel_src_get_type());
}

void endpoint_install_properties(GObjectClass *class)
{
	g_object_class_install_property(class, PROP_CHANNEL,
					g_param_spec_string("channel", "Channel",
							    "The name of the channel", NULL,
							    PROPERTY_FLAGS));
	g_object_class_install_property(
		class, PROP_GROUP,
		g_param_spec_string("group", "Group",
				    "The group whose users share the channel (NULL = this user)",
				    NULL, PROPERTY_FLAGS));
	g_object_class_install_property(
		class, PROP_COPIES,
		g_param_spec_uint64("copies", "Copies", "How many frames this element has copied",
				    0, G_MAXUINT64, 0, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
}

void endpoint_set_property(struct endpoint *endpoint, guint id, const GValue *value)
{
	char **name = id == PROP_CHANNEL ? &endpoint->channel : &endpoint->group;

	g_free(*name);
	*name = g_value_dup_string(value);
}

void endpoint_get_property(const struct endpoint *endpoint, guint id, GValue *value)
{
	if (id == PROP_COPIES)
		g_value_set_uint64(value, endpoint->copies);
	else
		g_value_set_string(value, id == PROP_CHANNEL ? endpoint->channel : endpoint->group);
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
