// SPDX-License-Identifier: Apache-2.0
/*
 * Spoils plane layouts, views and segment configs. What libneat accepts is checked the slow way.
 *
 * parsers SEED ROUNDS
 */
#include <inttypes.h>

#include "channel/wire.h"
#include "harness.h"

#define SMALL 4096

static uint64_t seed, accepted;

static struct neat_image some_image(void)
{
	struct neat_image image = { sizeof(image), 1 + below(&seed, NEAT_FORMAT_GBRP),
				    1 + below(&seed, 9), 1 + below(&seed, 9) };

	for (int i = 0, placed = below(&seed, 2); i < neat_format_planes(image.format); i++) {
		image.strides[i] = below(&seed, 2) ? 40 : below(&seed, 48);
		image.offsets[i] = placed * below(&seed, 400);
	}
	return image;
}

/* Each visible byte lies within @span, and belongs to one plane alone. */
static void check_planes(const struct neat_image *image, uint64_t span)
{
	bool taken[SMALL] = { false };

	for (int i = 0; i < neat_format_planes(image->format); i++) {
		struct neat_plane plane = { sizeof(plane) };
		uint64_t row_bytes;

		WORKS(neat_image_plane(image, i, &plane));
		row_bytes = plane.columns * plane.channels * plane.sample_bytes;
		CHECK(image->strides[i] > 0 && (uint64_t)image->strides[i] >= row_bytes);
		CHECK(!((image->strides[i] | image->offsets[i]) % plane.sample_bytes));
		CHECK(image->offsets[i] + (__int128)image->strides[i] * (plane.rows - 1) +
			      row_bytes <=
		      span);
		for (uint64_t n = 0; span <= SMALL && n < plane.rows * row_bytes; n++) {
			bool *byte = &taken[image->offsets[i] + n / row_bytes * image->strides[i] +
					    n % row_bytes];

			CHECK(!*byte);
			*byte = true;
		}
	}
}

static void fuzz_layout(void)
{
	struct neat_image image = some_image();
	uint64_t span, nbytes;

	/* A caller's own struct is as long as its size says. */
	for (int left = below(&seed, 3); left; left--)
		spoil(&seed, &image.format, sizeof(image) - sizeof(image.size));
	if (!WORKS(neat_image_layout(&image, &span, &nbytes), EINVAL))
		return;
	CHECK(span <= nbytes);
	check_planes(&image, span);
	accepted++;
}

static void fuzz_view(void)
{
	struct neat_view view = { sizeof(view), 1 << below(&seed, 4), "|V8",
				  .axes = below(&seed, 4) };
	uint64_t nbytes = 1 + below(&seed, SMALL);
	__int128 low, high;

	view.offset = below(&seed, nbytes);
	for (uint32_t axis = 0; axis < view.axes; axis++) {
		view.shape[axis] = 1 + below(&seed, 6);
		view.strides[axis] = (int)below(&seed, 200) - 100;
	}
	if (below(&seed, 2)) {
		view.image = some_image();
		neat_image_layout(&view.image, NULL, NULL);
	}
	for (int left = below(&seed, 3); left; left--) {
		if (view.image.format && below(&seed, 4))
			spoil(&seed, &view.image, sizeof(view.image));
		else if (below(&seed, 2))
			spoil(&seed, below(&seed, 2) ? (void *)view.shape : view.strides, 24);
		else
			spoil(&seed, &view, offsetof(struct neat_view, shape));
	}
	if (!WORKS(view_check(&view, nbytes, &(struct access){ 0 }), EINVAL))
		return;
	accepted++;
	CHECK(strlen(view.dtype) < sizeof(view.dtype) && strlen(view.layout) < sizeof(view.layout));
	if (view.image.format) {
		check_planes(&view.image, nbytes);
		return;
	}
	low = high = view.offset;
	for (uint32_t axis = 0; axis < view.axes; axis++) {
		CHECK(view.shape[axis]);
		*(view.strides[axis] < 0 ? &low : &high) +=
			(__int128)(view.shape[axis] - 1) * view.strides[axis];
	}
	CHECK(low >= 0 && high + view.item_bytes <= nbytes);
}

/* On the heap, and no longer than it must be, so that ASan sees a read past its end. */
static char *some_text(void)
{
	static const char *const pieces[] = {
		"mla", "a",  "0",    "7",	    "_",
		".",   "-",  ":ro",  ":",	    "/",
		" ",   "%n", "\xc2", "\xc2\xa0",    "0x",
		"K",   "i",  "byte", "99999999999", "thirty-one-characters-of-a-name",
	};
	char text[256] = "";

	for (int left = below(&seed, 6); left; left--)
		strcat(text, pieces[below(&seed, below(&seed, 2) ? 3 : LENGTH(pieces))]);
	return strdup(text);
}

static void fuzz_config(void)
{
	char *texts[2 + NEAT_ENGINES_MAX + 2] = { NULL };
	struct {
		struct neat_segment_config config;
		uint64_t newer;
	} given = { { sizeof(given) - below(&seed, 10), .nbytes = 4096 }, !below(&seed, 10) };
	struct neat_segment_info info;
	uint64_t bytes;

	for (int i = 0, count = 2 + below(&seed, below(&seed, 8) ? 3 : NEAT_ENGINES_MAX + 2);
	     i < count; i++)
		texts[i] = some_text();
	given.config.name = texts[0];
	given.config.backing = texts[1];
	given.config.engines = (const char *const *)&texts[2];
	if (below(&seed, 2))
		spoil(&seed,
		      below(&seed, 2) ? (void *)&given.config.nbytes : &given.config.permissions,
		      8);
	if (!below(&seed, 50))
		given.config.size = UINT32_MAX;
	WORKS(neat_size_parse(texts[1], &bytes), EINVAL);
	if (WORKS(config_check(&given.config, &info), EINVAL, E2BIG, EOPNOTSUPP)) {
		CHECK(given.config.size >= sizeof(given.config));
		CHECK(given.config.size == sizeof(given.config) || !given.newer);
		CHECK(info.size >= given.config.nbytes && info.size &&
		      !(info.size % getpagesize()));
		CHECK(!strcmp(info.name, texts[0]) && !strpbrk(info.name, "/ %:") &&
		      *info.name != '.');
		CHECK(info.engine_count <= NEAT_ENGINES_MAX && !texts[2 + info.engine_count]);
		accepted++;
	}
	for (size_t i = 0; i < LENGTH(texts); i++)
		free(texts[i]);
}

int main(int argc, char **argv)
{
	void (*const fuzzers[])(void) = { fuzz_layout, fuzz_view, fuzz_config };

	seed = strtoull(argv[1], NULL, 0);
	for (size_t i = 0; i < LENGTH(fuzzers); i++, accepted = 0) {
		for (int round = atoi(argv[2]); round; round--)
			fuzzers[i]();
		printf("%" PRIu64 "\n", accepted);
	}
	return 0;
}
