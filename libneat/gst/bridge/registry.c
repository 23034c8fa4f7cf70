// SPDX-License-Identifier: Apache-2.0
/* Starts GStreamer, and tells what it has: elements, and the cameras that they know. */
#include "internal.h"
#include "plugin/elements.h"

static void *start(void *unused G_GNUC_UNUSED)
{
	GError *error = NULL;

	if (!gst_init_check(NULL, NULL, &error))
		return error ? error->message : "gst_init() failed";
	gst_element_register(NULL, SINK_NAME, GST_RANK_NONE, sink_get_type());
	gst_element_register(NULL, CAMERA_NAME, GST_RANK_NONE, camera_get_type());
	/* In place of the plugin's, which would bring a second libneat into the process. */
	elements_register(NULL);
	return NULL;
}

const char *bridge_init(void)
{
	static GOnce once = G_ONCE_INIT;

	return g_once(&once, start, NULL);
}

char *bridge_version(void)
{
	guint major, minor, micro, nano;

	gst_version(&major, &minor, &micro, &nano);
	return g_strdup_printf("%u.%u.%u", major, minor, micro);
}

void bridge_free_text(char *text)
{
	g_free(text);
}

bool bridge_has(const char *factory, const char *property)
{
	g_autoptr(GstElement) element = gst_element_factory_make(factory, NULL);

	if (!element)
		return false;
	gst_object_ref_sink(element);
	return !property || g_object_class_find_property(G_OBJECT_GET_CLASS(element), property);
}

static void add_range(GString *text, const GstStructure *mode, const char *side)
{
	const GValue *value = gst_structure_get_value(mode, side);

	if (value && GST_VALUE_HOLDS_INT_RANGE(value))
		g_string_append_printf(text, " %d %d", gst_value_get_int_range_min(value),
				       gst_value_get_int_range_max(value));
	else if (value && G_VALUE_HOLDS_INT(value))
		g_string_append_printf(text, " %d %d", g_value_get_int(value),
				       g_value_get_int(value));
	else
		g_string_append_printf(text, " 1 %d", NEAT_DIMENSION_MAX);
}

static void add_device(void *device, void *text)
{
	g_autofree char *name = gst_device_get_display_name(device);
	g_autoptr(GstCaps) caps =
		gst_caps_normalize(gst_device_get_caps(device) ?: gst_caps_new_empty());

	g_string_append_printf(text, "%s\n", g_strdelimit(name, "\t\n", ' '));
	for (guint i = 0; i < gst_caps_get_size(caps); i++) {
		const GstStructure *mode = gst_caps_get_structure(caps, i);
		const char *format = gst_structure_has_name(mode, "video/x-raw")
					     ? gst_structure_get_string(mode, "format")
					     : NULL;

		g_string_append_printf(text, "\t%s", format ?: gst_structure_get_name(mode));
		add_range(text, mode, "width");
		add_range(text, mode, "height");
		g_string_append_c(text, '\n');
	}
}

char *bridge_list_devices(const char *name)
{
	g_autoptr(GstDeviceProvider) provider = gst_device_provider_factory_get_by_name(name);
	GList *devices = provider ? gst_device_provider_get_devices(provider) : NULL;
	GString *text = g_string_new("");

	g_list_foreach(devices, add_device, text);
	g_list_free_full(devices, gst_object_unref);
	return g_string_free(text, FALSE);
}
