// SPDX-License-Identifier: Apache-2.0
/* Steers the video decoders of a source's pipeline, and notes which frames they decode in place. */
#include "internal.h"

/* One for each decoder. Used on its streaming thread only. */
struct decoder {
	struct bridge *bridge;
	const char *factory;
	bool autoplugged; /* decodebin chose it */
	bool is_libav, is_jpegdec;
	bool started; /* it has been given a key frame */
	bool priming;
	guint64 offset, offset_end; /* of the latest packet */
};

/* Both decodebin and decodebin3 try their next decoder if one does not accept the caps. */
static GstPadProbeReturn refuse_caps(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *info,
				     void *context G_GNUC_UNUSED)
{
	if (GST_QUERY_TYPE(info->data) != GST_QUERY_ACCEPT_CAPS)
		return GST_PAD_PROBE_OK;
	gst_query_set_accept_caps_result(info->data, FALSE);
	return GST_PAD_PROBE_HANDLED;
}

/* WebM keeps its alpha in a second stream, which only the bins such as vp9alphadecodebin read. */
static GstPadProbeReturn refuse_alpha(GstPad *pad, GstPadProbeInfo *info, void *context)
{
	gboolean has_alpha = FALSE;
	GstCaps *caps;

	if (GST_QUERY_TYPE(info->data) != GST_QUERY_ACCEPT_CAPS)
		return GST_PAD_PROBE_OK;
	gst_query_parse_accept_caps(info->data, &caps);
	if (gst_caps_get_size(caps))
		gst_structure_get_boolean(gst_caps_get_structure(caps, 0), "codec-alpha",
					  &has_alpha);
	return has_alpha ? refuse_caps(pad, info, context) : GST_PAD_PROBE_OK;
}

/*
 * qtdemux 1.22 reports every MP4 that has a colour box as limited range, and gst-libav then ignores
 * the range in the bitstream. With the range unknown it reads the bitstream, as FFmpeg does.
 */
static GstEvent *forget_limited_range(GstEvent *event)
{
	g_autoptr(GstCaps) changed = NULL;
	g_autofree char *text = NULL;
	GstVideoColorimetry colour;
	const char *stated;
	GstCaps *caps;

	gst_event_parse_caps(event, &caps);
	stated = gst_structure_get_string(gst_caps_get_structure(caps, 0), "colorimetry");
	if (!stated || !gst_video_colorimetry_from_string(&colour, stated) ||
	    colour.range != GST_VIDEO_COLOR_RANGE_16_235)
		return event;
	text = g_strdup_printf("0:%d:%d:%d", colour.matrix, colour.transfer, colour.primaries);
	changed = gst_caps_copy(caps);
	gst_caps_set_simple(changed, "colorimetry", G_TYPE_STRING, text, NULL);
	gst_event_unref(event);
	return gst_event_new_caps(changed);
}

static GstPadProbeReturn on_event(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *info, void *context)
{
	struct decoder *decoder = context;

	if (GST_EVENT_TYPE(info->data) != GST_EVENT_CAPS)
		return GST_PAD_PROBE_OK;
	if (decoder->is_libav)
		info->data = forget_limited_range(info->data);
	/* decodebin may add several decoders and remove them. The one that gets caps is in use. */
	g_mutex_lock(&decoder->bridge->lock);
	decoder->bridge->status.decoder = decoder->factory;
	decoder->bridge->status.autoplugged = decoder->autoplugged;
	g_mutex_unlock(&decoder->bridge->lock);
	return GST_PAD_PROBE_OK;
}

static bool has_whole_pictures(GstPad *pad)
{
	g_autoptr(GstCaps) caps = gst_pad_get_current_caps(pad);

	return caps &&
	       g_strcmp0(gst_structure_get_string(gst_caps_get_structure(caps, 0), "alignment"),
			 "nal");
}

/*
 * gst-libav asks for a pool only when its first picture is done, and then copies into the pool that
 * picture and all that it has begun. So decode the first key frame once beforehand, and discard it.
 */
static void prime(struct decoder *decoder, GstPad *pad, GstBuffer *key_frame)
{
	decoder->priming = true;
	if (gst_pad_chain(pad, gst_buffer_copy(key_frame)) == GST_FLOW_OK) {
		/* The only event at which a decoder pushes all its pictures and then carries on. */
		gst_pad_send_event(pad, gst_video_event_new_still_frame(TRUE));
		gst_pad_send_event(pad, gst_video_event_new_still_frame(FALSE));
	}
	decoder->priming = false;
}

static GstPadProbeReturn on_packet(GstPad *pad, GstPadProbeInfo *info, void *context)
{
	GstBuffer *packet = GST_PAD_PROBE_INFO_BUFFER(info);
	struct decoder *decoder = context;
	bool is_delta = GST_BUFFER_FLAG_IS_SET(packet, GST_BUFFER_FLAG_DELTA_UNIT);

	decoder->offset = GST_BUFFER_OFFSET(packet);
	decoder->offset_end = GST_BUFFER_OFFSET_END(packet);
	if (decoder->started)
		return GST_PAD_PROBE_OK;
	g_mutex_lock(&decoder->bridge->lock);
	decoder->bridge->status.awaits_key_frame = is_delta;
	g_mutex_unlock(&decoder->bridge->lock);
	/* A stream joined between key frames would decode to grey pictures until the next one. */
	if (is_delta)
		return GST_PAD_PROBE_DROP;
	decoder->started = true;
	if (decoder->is_libav && has_whole_pictures(pad))
		prime(decoder, pad, packet);
	return GST_PAD_PROBE_OK;
}

static GstPadProbeReturn on_picture(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *info, void *context)
{
	GstBuffer *picture = GST_PAD_PROBE_INFO_BUFFER(info);
	struct decoder *decoder = context;
	struct wrapper *wrapper;

	if (decoder->priming)
		return GST_PAD_PROBE_DROP;
	wrapper = gst_buffer_n_memory(picture) ? wrapper_find(gst_buffer_peek_memory(picture, 0))
					       : NULL;
	/* jpegdec decodes a few rows at a time, straight into the buffer that it pushes. */
	if (wrapper && (decoder->is_jpegdec || wrapper_was_decoded_in_place(wrapper)))
		wrapper_note_decoded(wrapper);
	/* It pushes each picture as it gets the packet, but drops the camera's frame number. */
	if (decoder->is_jpegdec && gst_buffer_is_writable(picture)) {
		GST_BUFFER_OFFSET(picture) = decoder->offset;
		GST_BUFFER_OFFSET_END(picture) = decoder->offset_end;
	}
	return GST_PAD_PROBE_OK;
}

static void turn_off(GstElement *element, const char *property)
{
	GParamSpec *spec = g_object_class_find_property(G_OBJECT_GET_CLASS(element), property);

	if (spec && spec->value_type == G_TYPE_BOOLEAN && spec->flags & G_PARAM_WRITABLE)
		g_object_set(element, property, FALSE, NULL);
}

void bridge_avoid_decoder(struct bridge *bridge, const char *factory)
{
	bridge->avoided = g_slist_prepend(bridge->avoided, (void *)g_intern_string(factory));
}

void decoders_watch(struct bridge *bridge, GstElement *element)
{
	GstElementFactory *factory = gst_element_get_factory(element);
	g_autoptr(GstPad) sink = gst_element_get_static_pad(element, "sink");
	g_autoptr(GstPad) source = gst_element_get_static_pad(element, "src");
	struct decoder *decoder;

	if (!factory || !sink || !source ||
	    !gst_element_factory_list_is_type(factory,
					      GST_ELEMENT_FACTORY_TYPE_DECODER |
						      GST_ELEMENT_FACTORY_TYPE_MEDIA_VIDEO |
						      GST_ELEMENT_FACTORY_TYPE_MEDIA_IMAGE))
		return;
	decoder = g_new0(struct decoder, 1);
	g_object_set_data_full(G_OBJECT(element), "neat-decoder", decoder, g_free);
	decoder->bridge = bridge;
	decoder->factory = g_intern_string(GST_OBJECT_NAME(factory));
	decoder->autoplugged = GST_ELEMENT_PARENT(element) != bridge->pipeline;
	decoder->is_libav = g_str_has_prefix(decoder->factory, "avdec_");
	decoder->is_jpegdec = !strcmp(decoder->factory, "jpegdec");

	if (decoder->autoplugged && g_slist_find(bridge->avoided, decoder->factory)) {
		gst_pad_add_probe(sink, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM, refuse_caps, NULL,
				  NULL);
		return;
	}
	if (decoder->autoplugged && !GST_IS_BIN(element))
		gst_pad_add_probe(sink, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM, refuse_alpha, NULL,
				  NULL);
	/* Rockchip's images turn frame compression on for every program, in the environment. */
	if (decoder->autoplugged) {
		turn_off(element, "arm-afbc");
		turn_off(element, "fbc");
	}
	if (decoder->is_libav) {
		/* Else a stream that refreshes a stripe at a time starts with partly grey frames.
		 */
		turn_off(element, "output-corrupt");
		g_atomic_int_set(&bridge->has_libav, true);
	}
	gst_pad_add_probe(sink, GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, on_event, decoder, NULL);
	gst_pad_add_probe(sink, GST_PAD_PROBE_TYPE_BUFFER, on_packet, decoder, NULL);
	if (decoder->is_libav || decoder->is_jpegdec)
		gst_pad_add_probe(source, GST_PAD_PROBE_TYPE_BUFFER, on_picture, decoder, NULL);
}
