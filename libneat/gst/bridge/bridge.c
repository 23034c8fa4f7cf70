// SPDX-License-Identifier: Apache-2.0
/* Creates, starts and closes a source's pipeline, and waits for what it does next. */
#include <gst/base/gstbasesrc.h>

#include "internal.h"

/* Poll for returned frames: no event tells when a holder in another process releases one. */
#define COLLECT_EVERY_US 5000

void bridge_fail(struct bridge *bridge, GstObject *origin, GError *error, const char *debug)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);
	GstElementFactory *factory = origin && GST_IS_ELEMENT(origin)
					     ? gst_element_get_factory(GST_ELEMENT(origin))
					     : NULL;

	/* Keep the first error, which is the cause. Later ones only say that the stream stopped. */
	if (!bridge->status.failure.message) {
		bridge->status.failure = (struct bridge_failure){
			.domain = g_strdup(g_quark_to_string(error->domain)),
			.code = error->code,
			.element = g_strdup(origin ? GST_OBJECT_NAME(origin) : ""),
			.factory = g_strdup(factory ? GST_OBJECT_NAME(factory) : ""),
			.message = g_strdup(error->message),
			.debug = g_strjoin("\n", debug ?: "", bridge->warning, NULL),
		};
		g_cond_broadcast(&bridge->changed);
	}
	g_error_free(error);
}

/* A synchronous handler, so that no main loop is needed and no messages pile up. */
static GstBusSyncReply on_message(GstBus *bus, GstMessage *message, void *context)
{
	struct bridge *bridge = context;
	g_autofree char *debug = NULL;
	GError *error;

	/* For neatsink and neatsrc: the bus emits no signal for a message that is dropped. */
	gst_bus_sync_signal_handler(bus, message, NULL);
	rtsp_note_message(bridge, message);
	switch (GST_MESSAGE_TYPE(message)) {
	case GST_MESSAGE_ERROR:
		gst_message_parse_error(message, &error, &debug);
		bridge_fail(bridge, GST_MESSAGE_SRC(message), error, debug);
		break;
	case GST_MESSAGE_WARNING:
		gst_message_parse_warning(message, &error, &debug);
		g_mutex_lock(&bridge->lock);
		g_free(bridge->warning);
		bridge->warning = g_strdup(error->message);
		g_mutex_unlock(&bridge->lock);
		g_error_free(error);
		break;
	case GST_MESSAGE_EOS:
		rtsp_fail_if_lost(bridge);
		g_mutex_lock(&bridge->lock);
		bridge->ended = true;
		g_cond_broadcast(&bridge->changed);
		g_mutex_unlock(&bridge->lock);
		break;
	default:
		break;
	}
	gst_message_unref(message);
	return GST_BUS_DROP;
}

static GstCaps *accepted_caps(GstElement *sink, const char *text)
{
	g_autoptr(GstCaps) known = gst_pad_get_pad_template_caps(sink->sinkpads->data);
	g_autoptr(GstCaps) wanted = text ? gst_caps_from_string(text) : gst_caps_new_any();

	return wanted ? gst_caps_intersect_full(wanted, known, GST_CAPS_INTERSECT_FIRST)
		      : gst_caps_new_empty();
}

struct bridge *bridge_new(const char *description)
{
	struct bridge *bridge = g_new0(struct bridge, 1);
	g_autoptr(GstBus) bus = NULL;
	GError *error = NULL;

	g_mutex_init(&bridge->lock);
	g_cond_init(&bridge->changed);
	bridge->settings = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
	bridge->in_flight = in_flight_new();
	bridge->pipeline =
		gst_parse_launch_full(description, NULL, GST_PARSE_FLAG_FATAL_ERRORS, &error);
	if (bridge->pipeline)
		gst_object_ref_sink(bridge->pipeline);
	if (error || !GST_IS_PIPELINE(bridge->pipeline)) {
		gst_clear_object(&bridge->pipeline);
		bridge_fail(bridge, NULL,
			    error
				    ?: g_error_new(GST_PARSE_ERROR, GST_PARSE_ERROR_SYNTAX,
						   "it is not a chain of elements"),
			    NULL);
		return bridge;
	}
	bus = gst_element_get_bus(bridge->pipeline);
	gst_bus_set_sync_handler(bus, on_message, bridge, NULL);
	return bridge;
}

struct bridge *bridge_create(const char *description, const char *caps, bool offer_pool)
{
	/* The sink goes in the description, so that the parser links decodebin's late pads. */
	g_autofree char *whole = g_strconcat(description, " ! " SINK_NAME " name=" SINK_NAME, NULL);
	struct bridge *bridge = bridge_new(whole);
	g_autoptr(GstElement) sink = NULL;

	if (!bridge->pipeline)
		return bridge;
	sink = gst_bin_get_by_name(GST_BIN(bridge->pipeline), SINK_NAME);
	if (!sink || G_OBJECT_TYPE(sink) != sink_get_type()) {
		gst_clear_object(&bridge->pipeline);
		bridge_fail(bridge, NULL,
			    g_error_new(GST_PARSE_ERROR, GST_PARSE_ERROR_SYNTAX,
					"it does not end in an element that gives frames"),
			    NULL);
		return bridge;
	}
	bridge->allocator = offer_pool ? allocator_new(pools_alloc, bridge) : NULL;
	bridge->caps = accepted_caps(sink, caps);
	sink_attach(sink, bridge);
	return bridge;
}

static void set_flag(struct bridge *bridge, bool *flag)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);

	*flag = true;
	g_cond_broadcast(&bridge->changed);
}

static void set_up_element(struct bridge *bridge, GstElement *element)
{
	GstElementFactory *factory = gst_element_get_factory(element);
	const char *kind = factory ? GST_OBJECT_NAME(factory) : "";

	/* In this order, so that the user's properties stand. */
	if (bridge->feed)
		feed_set_up_element(element);
	else
		decoders_watch(bridge, element);
	settings_apply(bridge, element);
	if (!strcmp(kind, "rtpjitterbuffer"))
		rtsp_watch_jitter_buffer(bridge, element);
	if (!strcmp(kind, "libcamerasrc"))
		bridge->has_libcamera = true;
}

static void on_present(const GValue *element, void *bridge)
{
	set_up_element(bridge, g_value_get_object(element));
}

static void on_added(GstBin *top G_GNUC_UNUSED, GstBin *bin G_GNUC_UNUSED, GstElement *element,
		     void *bridge)
{
	set_up_element(bridge, element);
}

void bridge_start(struct bridge *bridge)
{
	GstStateChangeReturn result;
	GstIterator *elements;

	if (!bridge->pipeline)
		return;
	settings_check(bridge);
	elements = gst_bin_iterate_recurse(GST_BIN(bridge->pipeline));
	gst_iterator_foreach(elements, on_present, bridge);
	gst_iterator_free(elements);
	if (bridge->status.failure.message)
		return;
	g_signal_connect(bridge->pipeline, "deep-element-added", G_CALLBACK(on_added), bridge);
	settings_relink(bridge);

	result = gst_element_set_state(bridge->pipeline, GST_STATE_PAUSED);
	g_mutex_lock(&bridge->lock);
	bridge->status.live = result == GST_STATE_CHANGE_NO_PREROLL;
	g_mutex_unlock(&bridge->lock);
	if (result != GST_STATE_CHANGE_FAILURE)
		result = gst_element_set_state(bridge->pipeline, GST_STATE_PLAYING);
	if (result == GST_STATE_CHANGE_FAILURE)
		bridge_fail(bridge, NULL,
			    g_error_new(GST_CORE_ERROR, GST_CORE_ERROR_STATE_CHANGE,
					"an element would not start, and gave no reason"),
			    NULL);
}

static void describe_element(const GValue *value, void *text)
{
	GstElement *element = g_value_get_object(value);
	GstElementFactory *factory = gst_element_get_factory(element);
	g_autofree char *uri = NULL;

	if (!factory)
		return;
	if (GST_IS_BASE_SRC(element) && GST_IS_URI_HANDLER(element))
		uri = gst_uri_handler_get_uri(GST_URI_HANDLER(element));
	g_string_append_printf(text, "%s\t%s\t%s\n", GST_OBJECT_NAME(factory),
			       gst_element_get_metadata(element, GST_ELEMENT_METADATA_KLASS) ?: "",
			       uri && g_str_has_prefix(uri, "file:") ? uri : "");
}

char *bridge_list_elements(struct bridge *bridge)
{
	g_autoptr(GstIterator) elements = gst_bin_iterate_recurse(GST_BIN(bridge->pipeline));
	GString *text = g_string_new("");

	while (gst_iterator_foreach(elements, describe_element, text) == GST_ITERATOR_RESYNC) {
		gst_iterator_resync(elements);
		g_string_truncate(text, 0);
	}
	return g_string_free(text, FALSE);
}

static int find_unseekable_source(const void *value, const void *unused G_GNUC_UNUSED)
{
	GstElement *element = g_value_get_object(value);
	g_autoptr(GstQuery) query = gst_query_new_seeking(GST_FORMAT_BYTES);
	gboolean seekable = FALSE;

	if (!GST_IS_BASE_SRC(element))
		return 1;
	if (gst_element_query(element, query))
		gst_query_parse_seeking(query, NULL, &seekable, NULL, NULL);
	return seekable;
}

bool bridge_can_restart(struct bridge *bridge)
{
	g_auto(GValue) found = G_VALUE_INIT;
	g_autoptr(GstIterator) elements = NULL;

	if (!bridge->pipeline || bridge->status.live)
		return true;
	elements = gst_bin_iterate_recurse(GST_BIN(bridge->pipeline));
	return !gst_iterator_find_custom(elements, find_unseekable_source, &found, NULL);
}

static enum bridge_event poll_event(struct bridge *bridge, struct bridge_frame **frame)
{
	if (bridge->interrupted)
		return BRIDGE_INTERRUPTED;
	/* Before any queued frame, since a camera drops frames while it waits for buffers. */
	if (bridge->status.needed_nbytes)
		return BRIDGE_NEEDS_BUFFERS;
	if ((*frame = g_queue_pop_head(&bridge->frames))) {
		g_cond_broadcast(&bridge->changed);
		return BRIDGE_FRAME;
	}
	if (bridge->status.failure.message)
		return BRIDGE_FAILED;
	return bridge->ended ? BRIDGE_END : BRIDGE_QUIET;
}

enum bridge_event bridge_pull(struct bridge *bridge, int64_t timeout_ns,
			      struct bridge_frame **frame)
{
	int64_t deadline = g_get_monotonic_time() + timeout_ns / 1000;

	for (;;) {
		guint held = in_flight_collect(bridge->in_flight);
		g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&bridge->lock);
		enum bridge_event event = poll_event(bridge, frame);
		int64_t now = g_get_monotonic_time();

		bridge->status.in_flight = held;
		if (event != BRIDGE_QUIET || now >= deadline)
			return event;
		g_cond_wait_until(&bridge->changed, &bridge->lock,
				  held ? MIN(deadline, now + COLLECT_EVERY_US) : deadline);
	}
}

void bridge_get_status(struct bridge *bridge, struct bridge_status *status)
{
	g_mutex_lock(&bridge->lock);
	*status = bridge->status;
	g_mutex_unlock(&bridge->lock);
	status->imports = in_flight_count_imports(bridge->in_flight);
}

void bridge_interrupt(struct bridge *bridge)
{
	set_flag(bridge, &bridge->interrupted);
}

void bridge_close(struct bridge *bridge)
{
	struct bridge_failure *failure = &bridge->status.failure;

	set_flag(bridge, &bridge->closing);
	/* In two steps: libcamerasrc must have its buffers back before it lets the camera go. */
	if (bridge->pipeline && GST_STATE(bridge->pipeline) != GST_STATE_NULL)
		gst_element_set_state(bridge->pipeline, GST_STATE_READY);
	g_queue_clear_full(&bridge->frames, (GDestroyNotify)bridge_frame_free);
	in_flight_free(bridge->in_flight);
	if (bridge->pipeline)
		gst_element_set_state(bridge->pipeline, GST_STATE_NULL);
	g_clear_pointer(&bridge->feed, feed_free);
	gst_clear_object(&bridge->pipeline);
	gst_clear_object(&bridge->allocator);
	gst_clear_caps(&bridge->caps);
	g_slist_free(bridge->pools);
	g_ptr_array_unref(bridge->settings);
	g_slist_free(bridge->avoided);
	g_free(bridge->warning);
	g_free(failure->domain);
	g_free(failure->element);
	g_free(failure->factory);
	g_free(failure->message);
	g_free(failure->debug);
	g_cond_clear(&bridge->changed);
	g_mutex_clear(&bridge->lock);
	g_free(bridge);
}
