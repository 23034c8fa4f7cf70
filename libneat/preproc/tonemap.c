// SPDX-License-Identifier: Apache-2.0
/*
 * HDR to SDR. The signal becomes display light by ITU-R BT.2100. BT.2390's EETF compresses the
 * largest of R, G and B, and the other two keep their ratios to it, which keeps the hue (the
 * "maxRGB" method of BT.2408). The result is converted to BT.709 primaries, clipped, and encoded
 * for a BT.1886 display.
 *
 * SDR with other primaries takes the same steps. Its light is that of the BT.1886 display, and the
 * EETF leaves it as it is.
 */
#include "tonemap.h"

#include <math.h>

#include "format.h"

/* SDR white is put at BT.2408's HDR reference white. */
#define SDR_WHITE_NITS 203.0
/* With this contrast, BT.1886's curve is within two levels of sRGB's, as in still pictures. */
#define SDR_BLACK 0.001
#define SDR_GAMMA 2.4

/* HLG has no absolute levels. This is BT.2100's reference display, and its system gamma. */
#define HLG_PEAK_NITS 1000.0
#define HLG_GAMMA 1.2
#define HLG_A 0.17883277
#define HLG_B 0.28466892
#define HLG_C 0.55991073

#define PQ_M1 (2610.0 / 16384)
#define PQ_M2 (2523.0 / 32)
#define PQ_C1 (3424.0 / 4096)
#define PQ_C2 (2413.0 / 128)
#define PQ_C3 (2392.0 / 128)

/*
 * Linear light to BT.709's, derived from each standard's primaries. DCI's white is adapted to D65
 * by the Bradford transform.
 */
static const double to_bt709[][3][3] = {
	[NEAT_PRIMARIES_BT709] = { { 1, 0, 0 }, { 0, 1, 0 }, { 0, 0, 1 } },
	[NEAT_PRIMARIES_BT2020] = {
		{ 1.660491, -0.587641, -0.072850 },
		{ -0.124550, 1.132900, -0.008349 },
		{ -0.018151, -0.100579, 1.118730 },
	},
	[NEAT_PRIMARIES_DISPLAY_P3] = {
		{ 1.224940, -0.224940, 0.000000 },
		{ -0.042057, 1.042057, 0.000000 },
		{ -0.019638, -0.078636, 1.098274 },
	},
	[NEAT_PRIMARIES_DCI_P3] = {
		{ 1.157516, -0.154962, -0.002554 },
		{ -0.041500, 1.045568, -0.004068 },
		{ -0.018050, -0.078578, 1.096628 },
	},
};
static const double bt709_luminance[3] = { 0.212639, 0.715169, 0.072192 };

static double pq_to_nits(double signal)
{
	double power = pow(signal, 1 / PQ_M2);

	return NEAT_PEAK_NITS_MAX *
	       pow(fmax(power - PQ_C1, 0) / (PQ_C2 - PQ_C3 * power), 1 / PQ_M1);
}

static double nits_to_pq(double nits)
{
	double power = pow(nits / NEAT_PEAK_NITS_MAX, PQ_M1);

	return pow((PQ_C1 + PQ_C2 * power) / (1 + PQ_C3 * power), PQ_M2);
}

/* The functions to fit take @x from 0 to 1, and the source's @peak in nits. */
typedef double function(double x, double peak);

static double pq_root_of_light(double x, double peak)
{
	return CURVE_END * CURVE_END * sqrt(pq_to_nits(x * nits_to_pq(peak)) / peak);
}

static double hlg_root_of_light(double x, double peak __attribute__((unused)))
{
	double light = x <= 0.5 ? x * x / 3 : (exp((x - HLG_C) / HLG_A) + HLG_B) / 12;

	return CURVE_END * CURVE_END * sqrt(light);
}

/* This includes the display's black, without which the root would be too steep to fit at 0. */
static double sdr_root_of_light(double x, double peak __attribute__((unused)))
{
	double lift = pow(SDR_BLACK, 1 / SDR_GAMMA);

	return CURVE_END * CURVE_END * pow(lift + x * (1 - lift), SDR_GAMMA / 2);
}

static double ootf_gain(double x, double peak __attribute__((unused)))
{
	return pow(x, 4 * (HLG_GAMMA - 1));
}

/* Light below the knee is kept. Above it, a Hermite spline in PQ ends flat at SDR white. */
static double eetf_gain(double x, double peak)
{
	double nits = pow(x, 4) * peak, top = nits_to_pq(peak), white = nits_to_pq(SDR_WHITE_NITS);
	double knee = 1.5 * white - 0.5 * top, signal = nits_to_pq(nits);
	double gain = peak / SDR_WHITE_NITS / pow(CURVE_END, 4);

	if (signal <= knee || top <= white)
		return gain;
	signal = white - (white - knee) * pow(fmax(top - signal, 0) / (top - knee), 3);
	return gain * pq_to_nits(signal) / nits;
}

static double sdr_sample(double x, double peak __attribute__((unused)))
{
	double lift = pow(SDR_BLACK, 1 / SDR_GAMMA);

	return (pow(x, 4 / SDR_GAMMA) - lift) / (1 - lift) * 255 * 256 - SAMPLE_BIAS;
}

/* The cubic that equals @f(x / @scale) at the Chebyshev-Lobatto nodes of @low to @high. */
static void fit_cubic(double cubic[4], function *f, double peak, double low, double high,
		      double scale)
{
	const double quarter = (high - low) / 4;
	const double nodes[] = { low, low + quarter, high - quarter, high };

	for (int i = 0; i < 4; i++)
		cubic[i] = f(nodes[i] / scale, peak);
	/* Newton's divided differences, and from those the coefficients of the powers of x. */
	for (int order = 1; order < 4; order++)
		for (int i = 3; i >= order; i--)
			cubic[i] = (cubic[i] - cubic[i - 1]) / (nodes[i] - nodes[i - order]);
	for (int node = 2; node >= 0; node--)
		for (int i = node; i < 3; i++)
			cubic[i] -= nodes[node] * cubic[i + 1];
}

static void fit_curve(struct curve *curve, function *f, double peak)
{
	for (int piece = 0; piece < CURVE_PIECES; piece++) {
		double cubic[4];

		fit_cubic(cubic, f, peak, piece, fmin(piece + 1, CURVE_END), CURVE_END);
		for (int i = 0; i < 4; i++)
			curve->coefficients[i][piece] = cubic[i];
	}
}

bool tone_map_applies(const struct neat_image *image)
{
	return neat_image_get_transfer(image) != NEAT_TRANSFER_SDR ||
	       (neat_image_get_primaries(image) != NEAT_PRIMARIES_BT709 &&
		format_find(image->format)->model != MODEL_GRAY);
}

void tone_map_init(struct tone_map *map, const struct neat_image *image)
{
	const double(*gamut)[3] = to_bt709[neat_image_get_primaries(image)];
	double peak = SDR_WHITE_NITS, top = 1, cubic[4];
	function *root_of_light = sdr_root_of_light;

	*map = (struct tone_map){ .black = SDR_BLACK };
	switch (neat_image_get_transfer(image)) {
	case NEAT_TRANSFER_PQ:
		peak = fmax(neat_image_get_peak_nits(image) ?: NEAT_PEAK_NITS_MAX, SDR_WHITE_NITS);
		top = nits_to_pq(peak);
		root_of_light = pq_root_of_light;
		break;
	case NEAT_TRANSFER_HLG:
		map->hlg = true;
		peak = HLG_PEAK_NITS;
		root_of_light = hlg_root_of_light;
		break;
	case NEAT_TRANSFER_SDR:
		map->black = 0; /* The light has it already, and the gamut matrix keeps greys. */
		break;
	}
	colour_signal(map->signal, image, CURVE_END / top);
	fit_curve(&map->root_of_light, root_of_light, peak);
	fit_curve(&map->ootf, ootf_gain, peak);
	fit_curve(&map->eetf, eetf_gain, peak);
	for (int c = 0; c < 3; c++) {
		for (int i = 0; i < 3; i++) {
			map->gamut[c][i] = gamut[c][i] * (1 - map->black);
			map->luminance[i] += bt709_luminance[c] * gamut[c][i];
		}
	}
	fit_cubic(cubic, sdr_sample, peak, pow(SDR_BLACK, 0.25), 1, 1);
	for (int i = 0; i < 4; i++)
		map->encode[i] = cubic[i];
}
