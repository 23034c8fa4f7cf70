// SPDX-License-Identifier: Apache-2.0
/*
 * The pixel aspect, transfer, peak luminance and primaries of an image. struct neat_image can't
 * grow, so they share its 32-bit display field, in which 0 means square pixels, SDR and BT.709.
 */
#include <math.h>

#include "error.h"
#include "image.h"

#define TERM_MAX 1024 /* of the pixel aspect, as a fraction */
#define NITS_STEP 10

/* Only PQ has a peak, so one number holds both: CURVE_PQ plus the peak in units of NITS_STEP. */
enum {
	CURVE_SDR,
	CURVE_HLG,
	CURVE_PQ,
};

union display {
	uint32_t word;
	struct {
		uint32_t primaries : 2;
		uint32_t curve : 10;
		uint32_t numerator : 10;   /* less 1 */
		uint32_t denominator : 10; /* less 1 */
	};
};

static int check_transfer(unsigned int transfer, double peak_nits)
{
	if (transfer > NEAT_TRANSFER_HLG)
		return fail(EINVAL, "unknown transfer number %u", transfer);
	if (!(peak_nits >= 0 && peak_nits <= NEAT_PEAK_NITS_MAX))
		return fail(EINVAL, "a peak luminance must be up to %d nits, not %g",
			    NEAT_PEAK_NITS_MAX, peak_nits);
	return 0;
}

static int check_pixel_aspect(double aspect)
{
	if (!(aspect >= 1.0 / NEAT_PIXEL_ASPECT_MAX && aspect <= NEAT_PIXEL_ASPECT_MAX))
		return fail(EINVAL, "a pixel's width / height must be from 1/%d to %d, not %g",
			    NEAT_PIXEL_ASPECT_MAX, NEAT_PIXEL_ASPECT_MAX, aspect);
	return 0;
}

int image_check_display(const struct neat_image *image)
{
	int err = check_transfer(neat_image_get_transfer(image), neat_image_get_peak_nits(image));

	return err ?: check_pixel_aspect(neat_image_get_pixel_aspect(image));
}

int neat_image_set_pixel_aspect(struct neat_image *image, double aspect)
{
	union display display = { image->display };
	double least_error = INFINITY;
	int err = check_pixel_aspect(aspect);

	if (err)
		return err;
	for (int denominator = 1; denominator <= TERM_MAX && least_error > 0; denominator++) {
		double numerator = fmin(fmax(round(aspect * denominator), 1), TERM_MAX);
		double error = fabs(numerator / denominator - aspect);

		if (error < least_error) {
			least_error = error;
			display.numerator = (int)numerator - 1;
			display.denominator = denominator - 1;
		}
	}
	image->display = display.word;
	return 0;
}

double neat_image_get_pixel_aspect(const struct neat_image *image)
{
	union display display = { image->display };

	return (display.numerator + 1.0) / (display.denominator + 1.0);
}

int neat_image_set_transfer(struct neat_image *image, enum neat_transfer transfer, double peak_nits)
{
	union display display = { image->display };
	int err = check_transfer(transfer, peak_nits);

	if (err)
		return err;
	if (transfer == NEAT_TRANSFER_PQ)
		display.curve = CURVE_PQ + (int)ceil(peak_nits / NITS_STEP);
	else
		display.curve = transfer == NEAT_TRANSFER_HLG ? CURVE_HLG : CURVE_SDR;
	display.primaries = display.curve ? NEAT_PRIMARIES_BT2020 : NEAT_PRIMARIES_BT709;
	image->display = display.word;
	return 0;
}

enum neat_transfer neat_image_get_transfer(const struct neat_image *image)
{
	union display display = { image->display };

	if (display.curve >= CURVE_PQ)
		return NEAT_TRANSFER_PQ;
	return display.curve == CURVE_HLG ? NEAT_TRANSFER_HLG : NEAT_TRANSFER_SDR;
}

double neat_image_get_peak_nits(const struct neat_image *image)
{
	union display display = { image->display };

	return display.curve >= CURVE_PQ ? (display.curve - CURVE_PQ) * NITS_STEP : 0;
}

int neat_image_set_primaries(struct neat_image *image, enum neat_primaries primaries)
{
	union display display = { image->display };

	if ((unsigned int)primaries > NEAT_PRIMARIES_DCI_P3)
		return fail(EINVAL, "unknown primaries number %u", primaries);
	display.primaries = primaries;
	image->display = display.word;
	return 0;
}

enum neat_primaries neat_image_get_primaries(const struct neat_image *image)
{
	return (union display){ image->display }.primaries;
}
