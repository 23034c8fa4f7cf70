/* SPDX-License-Identifier: Apache-2.0 */
#ifndef NEAT_TONEMAP_H
#define NEAT_TONEMAP_H

#include "colour.h"

/*
 * A function on 0 to CURVE_END, as one cubic for each unit interval. Eight intervals let SIMD code
 * pick the coefficients with a register shuffle, where a look-up table would need a load per lane.
 */
#define CURVE_PIECES 8
/* Short of CURVE_PIECES by more than the error of an approximate fourth root. */
#define CURVE_END 7.99

struct curve {
	float coefficients[4][CURVE_PIECES]; /* of x^0 to x^3 */
};

/*
 * The constants of the tone_map() kernel, in the order of its steps. Light is scaled so that the
 * source's peak is CURVE_END^4, which makes its fourth root the argument of a curve.
 */
struct tone_map {
	struct mix signal[3];	    /* samples to R', G' and B', from 0 to CURVE_END at the peak */
	struct curve root_of_light; /* R', G' or B' to the square root of its linear light */
	bool hlg;		    /* the light is the scene's, and needs @ootf */
	float luminance[3];	    /* the shares of R, G and B */
	struct curve ootf;	    /* fourth root of the luminance to the gain of HLG's OOTF */
	struct curve eetf; /* fourth root of max(R, G, B) to the gain that gives SDR light */
	float gamut[3][3]; /* the image's primaries to BT.709's */
	float black;	   /* the SDR display's black, with its white at 1 */
	float encode[4];   /* a cubic from the fourth root of SDR light to a sample */
};

/* Whether @image is HDR, or has colours in other primaries than BT.709's. */
bool tone_map_applies(const struct neat_image *image);

void tone_map_init(struct tone_map *map, const struct neat_image *image);

#endif
