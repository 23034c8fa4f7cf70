// SPDX-License-Identifier: Apache-2.0
/* The checks that both ends make of a message. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "wire.h"

int message_check_size(const struct neat_message *message)
{
	if (message->size == sizeof(*message))
		return 0;
	return fail(EINVAL, "the message's size is %u. Set it to sizeof(struct neat_message)",
		    message->size);
}

/* Whether the tensor lies within @nbytes. If so, *@range is the bytes that it spans. */
static bool tensor_fits(const struct neat_view *view, uint64_t nbytes, struct access *range)
{
	int64_t low = view->offset, high = view->offset;

	if (view->offset > nbytes)
		return false;
	for (uint32_t axis = 0; axis < view->axes; axis++) {
		int64_t reach, *end = view->strides[axis] < 0 ? &low : &high;

		if (!view->shape[axis] ||
		    __builtin_mul_overflow(view->shape[axis] - 1, view->strides[axis], &reach) ||
		    __builtin_add_overflow(*end, reach, end))
			return false;
	}
	if (low < 0 || (uint64_t)high + view->item_bytes > nbytes)
		return false;
	*range = (struct access){ .offset = low, .length = high - low + view->item_bytes };
	return true;
}

static int check_image(const struct neat_view *view, uint64_t nbytes, struct access *range)
{
	struct neat_image image = view->image;
	uint64_t span;
	int err;

	/* The struct is embedded, so a larger size can't mean that more fields follow. */
	if (image.size != sizeof(image))
		return fail(EINVAL,
			    "the view's image has size %u. Set it to sizeof(struct neat_image)",
			    image.size);
	err = neat_image_layout(&image, &span, NULL);
	if (!err && memcmp(&image, &view->image, sizeof(image)))
		return fail(EINVAL, "the view's image lacks strides or offsets. Complete it with "
				    "neat_image_layout()");
	if (!err && span > nbytes)
		return fail(EINVAL,
			    "the image spans %" PRIu64 " bytes, but the buffer has %" PRIu64, span,
			    nbytes);
	if (err)
		return err;
	range->offset = span;
	for (int plane = 0; plane < neat_format_planes(image.format); plane++)
		range->offset =
			MIN(range->offset, image.strides[plane] < 0 ? 0 : image.offsets[plane]);
	range->length = span - range->offset;
	return 0;
}

int view_check(const struct neat_view *view, uint64_t nbytes, struct access *range)
{
	if (view->size != sizeof(*view))
		return fail(EINVAL, "the view's size is %u. Set it to sizeof(struct neat_view)",
			    view->size);
	if (view->axes > NEAT_AXES_MAX || view->dtype[sizeof(view->dtype) - 1] ||
	    view->layout[sizeof(view->layout) - 1])
		return fail(EINVAL, "a view has up to %d axes, and its texts end with a NUL",
			    NEAT_AXES_MAX);
	if (view->image.format)
		return check_image(view, nbytes, range);
	if (!view->item_bytes || !tensor_fits(view, nbytes, range))
		return fail(EINVAL,
			    "the view is empty, or does not lie within the buffer's %" PRIu64
			    " bytes. Check its item_bytes, shape, strides and offset",
			    nbytes);
	return 0;
}
