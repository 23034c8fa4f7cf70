// SPDX-License-Identifier: Apache-2.0
/*
 * Stands in for a vendor's H.264 decoder that outranks gst-libav's. It gives white 64x48 NV12.
 * fake_decoder_play() says how: "nvmm" in a vendor's own memory, "tiled" with a DRM modifier as
 * VA-API marks it, "afbc" compressed unless its property arm-afbc is turned off.
 */
#include <gst/video/gstvideodecoder.h>
#include <string.h>

static const char *behaviour;

typedef struct {
	GstVideoDecoder parent;
	gboolean afbc;
} FakeDecoder;
typedef GstVideoDecoderClass FakeDecoderClass;

G_DEFINE_TYPE(FakeDecoder, decoder, GST_TYPE_VIDEO_DECODER)

static GstFlowReturn handle_frame(GstVideoDecoder *base, GstVideoCodecFrame *frame)
{
	static guint64 intel_y_tiled = 0x0100000000000002;
	GstVideoCodecState *state =
		gst_video_decoder_set_output_state(base, GST_VIDEO_FORMAT_NV12, 64, 48, NULL);
	gsize size = state->info.size;

	state->caps = gst_video_info_to_caps(&state->info);
	if (!strcmp(behaviour, "nvmm"))
		gst_caps_set_features(state->caps, 0, gst_caps_features_from_string("memory:NVMM"));
	if (((FakeDecoder *)base)->afbc)
		gst_caps_set_simple(state->caps, "arm-afbc", G_TYPE_INT, 1, NULL);
	gst_video_codec_state_unref(state);
	if (!gst_video_decoder_negotiate(base)) {
		gst_video_decoder_release_frame(base, frame);
		return GST_FLOW_NOT_NEGOTIATED;
	}
	frame->output_buffer = gst_buffer_new_allocate(NULL, size, NULL);
	gst_buffer_memset(frame->output_buffer, 0, 235, size);
	if (!strcmp(behaviour, "tiled"))
		gst_mini_object_set_qdata(
			GST_MINI_OBJECT(gst_buffer_peek_memory(frame->output_buffer, 0)),
			g_quark_from_static_string("DRMModifier"), &intel_y_tiled, NULL);
	return gst_video_decoder_finish_frame(base, frame);
}

/* It has memory of its own, as hardware decoders do. */
static gboolean decide_allocation(GstVideoDecoder *base, GstQuery *query)
{
	while (gst_query_get_n_allocation_pools(query))
		gst_query_remove_nth_allocation_pool(query, 0);
	while (gst_query_get_n_allocation_params(query))
		gst_query_remove_nth_allocation_param(query, 0);
	return GST_VIDEO_DECODER_CLASS(decoder_parent_class)->decide_allocation(base, query);
}

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
	((FakeDecoder *)object)->afbc = g_value_get_boolean(value);
}

static void decoder_class_init(FakeDecoderClass *class)
{
	static GstStaticPadTemplate sink = GST_STATIC_PAD_TEMPLATE(
		"sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS("video/x-h264"));
	static GstStaticPadTemplate source =
		GST_STATIC_PAD_TEMPLATE("src", GST_PAD_SRC, GST_PAD_ALWAYS,
					GST_STATIC_CAPS("video/x-raw; video/x-raw(memory:NVMM)"));
	GstElementClass *element = GST_ELEMENT_CLASS(class);

	G_OBJECT_CLASS(class)->set_property = set_property;
	g_object_class_install_property(
		G_OBJECT_CLASS(class), 1,
		g_param_spec_boolean("arm-afbc", NULL, NULL, FALSE, G_PARAM_WRITABLE));
	gst_element_class_set_static_metadata(element, "Fake", "Codec/Decoder/Video",
					      "A decoder for tests", "neat");
	gst_element_class_add_static_pad_template(element, &sink);
	gst_element_class_add_static_pad_template(element, &source);
	class->handle_frame = handle_frame;
	class->decide_allocation = decide_allocation;
}

static void decoder_init(FakeDecoder *self)
{
	self->afbc = !strcmp(behaviour, "afbc");
}

/* NULL takes it out of decodebin's choice. */
void fake_decoder_play(const char *how)
{
	static GstPluginFeature *feature;

	if (!feature) {
		gst_element_register(NULL, "fakedec", GST_RANK_NONE, decoder_get_type());
		feature = gst_registry_lookup_feature(gst_registry_get(), "fakedec");
	}
	behaviour = g_intern_string(how);
	gst_plugin_feature_set_rank(feature, how ? GST_RANK_PRIMARY + 100 : GST_RANK_NONE);
}
