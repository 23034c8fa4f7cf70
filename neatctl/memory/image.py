"""Pixel formats, colour, and where the planes of an image lie."""

import functools
import numbers
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neatctl._native import check, choice, decode, encode, ffi, integer, lib, new_struct
from neatctl.errors import InvalidArgumentError

# In the order of libneat's enums.
MATRICES = ("bt601", "bt709", "bt2020")
RANGES = ("limited", "full")
SITINGS = ("left", "center", "topleft")
TRANSFERS = ("sdr", "pq", "hlg")
PRIMARIES = ("bt709", "bt2020", "display-p3", "dci-p3")
# The fields of `ImageFormat` that say how to show its samples, in the order of neat_view's
# `assumed` bits. Each is also an argument of `describe`, `Tensor.borrow` and `Segment.image`.
TAGS = (
    "matrix",
    "range",
    "siting",
    "rotation",
    "mirror",
    "pixel_aspect",
    "transfer",
    "peak_nits",
    "primaries",
)
RGB_FORMATS = ("RGB", "BGR", "RGBA", "BGRA", "ARGB", "ABGR", "RGBP", "BGRP", "GBRP")


class Plane(NamedTuple):
    """The visible part of a plane: (rows, columns), or (rows, columns, channels)."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    row_bytes: int

    def strides(self, row_stride: int) -> tuple[int, ...]:
        """Return the strides of an array over the plane."""
        return (row_stride, self.row_bytes // self.shape[1], self.dtype.itemsize)[: len(self.shape)]


@dataclass(frozen=True)
class ImageFormat:
    """How to read an image.

    `width` and `height` are as stored. To make the image upright, turn it clockwise by
    `rotation`, then swap left and right if `mirror`. `assumed` names the fields that the source
    did not state. The `offsets` of a borrowed image are 0: its planes lie anywhere.

    `pixel_aspect` is a stored pixel's width / height. `transfer` is "sdr", "pq" or "hlg".
    `peak_nits` is the brightest light in a PQ image, if the source states it. `primaries` is
    "bt709" (sRGB's), "bt2020", "display-p3" or "dci-p3".
    """

    format: str
    width: int
    height: int
    strides: tuple[int, ...]
    offsets: tuple[int, ...]
    matrix: str = "bt709"
    range: str = "limited"
    siting: str = "left"
    rotation: int = 0
    mirror: bool = False
    assumed: tuple[str, ...] = ()
    pixel_aspect: float = 1.0
    transfer: str = "sdr"
    peak_nits: float | None = None
    primaries: str = "bt709"

    @property
    def is_rgb(self) -> bool:
        """Whether the samples are red, green and blue, and not YUV or grey."""
        return self.format in RGB_FORMATS

    @property
    def planes(self) -> tuple[Plane, ...]:
        """The shape and dtype of each plane."""
        return plane_shapes(self.format, self.width, self.height)


class PixelFormat(NamedTuple):
    """A row of libneat's table of formats."""

    code: int
    name: str
    planes: int
    range: str


def pixel_format(name: str) -> PixelFormat:
    """Look a format up by neat's, FFmpeg's, GStreamer's or V4L2's name."""
    usual_range = ffi.new("enum neat_range *")
    code = check(lib.neat_format_parse(encode(name), usual_range))
    own_name = decode(lib.neat_format_name(code))
    return PixelFormat(code, own_name, lib.neat_format_planes(code), RANGES[usual_range[0]])


def image_tags(image: ImageFormat) -> dict[str, Any]:
    """Return the keyword arguments that give another image the same colour and orientation."""
    return {name: getattr(image, name) for name in TAGS}


def image_fields(image: ImageFormat) -> dict[str, Any]:
    """Return the fields of its `struct neat_image`, apart from the size and the offsets."""
    return {
        "format": pixel_format(image.format).code,
        "width": image.width,
        "height": image.height,
        "matrix": MATRICES.index(image.matrix),
        "range": RANGES.index(image.range),
        "siting": SITINGS.index(image.siting),
        "rotation": image.rotation,
        "mirror": image.mirror,
        "display": _pack_display(
            image.pixel_aspect, image.transfer, image.peak_nits or 0, image.primaries
        ),
        "strides": image.strides,
    }


@functools.lru_cache(maxsize=64)
def _pack_display(
    pixel_aspect: float, transfer: str, peak_nits: float, primaries: str | None
) -> int:
    image = ffi.new("struct neat_image *")
    check(lib.neat_image_set_pixel_aspect(image, pixel_aspect))
    check(lib.neat_image_set_transfer(image, TRANSFERS.index(transfer), peak_nits))
    if primaries:
        check(lib.neat_image_set_primaries(image, PRIMARIES.index(primaries)))
    return int(image.display)


@functools.lru_cache(maxsize=64)
def unpack_display(display: int) -> tuple[float, str, float | None, str]:
    """Return the pixel aspect, transfer, peak and primaries in a `struct neat_image`'s display."""
    image = ffi.new("struct neat_image *", {"display": display})
    return (
        lib.neat_image_get_pixel_aspect(image),
        TRANSFERS[lib.neat_image_get_transfer(image)],
        lib.neat_image_get_peak_nits(image) or None,
        PRIMARIES[lib.neat_image_get_primaries(image)],
    )


def positive_number(value: object, what: str) -> float:
    """Return `value` as a float, after checking that it is a finite number above 0."""
    if not isinstance(value, numbers.Real) or value <= 0 or not value < sys.float_info.max:
        raise InvalidArgumentError(f"{what} is {value!r}. Give a number above 0")
    return float(value)


def _struct(format: str, width: int, height: int) -> Any:
    image = new_struct("neat_image", format=pixel_format(format).code)
    image.width = integer(width, "width", 1, lib.NEAT_DIMENSION_MAX)
    image.height = integer(height, "height", 1, lib.NEAT_DIMENSION_MAX)
    return image


@functools.lru_cache(maxsize=256)
def plane_shapes(format: str, width: int, height: int) -> tuple[Plane, ...]:
    """Return the planes of an image of that format and size."""
    image = _struct(format, width, height)
    plane = new_struct("neat_plane")
    planes = []
    for index in range(lib.neat_format_planes(image.format)):
        check(lib.neat_image_plane(image, index, plane))
        shape: tuple[int, ...] = (plane.rows, plane.columns)
        if plane.channels > 1:
            shape += (plane.channels,)
        row_bytes = plane.columns * plane.channels * plane.sample_bytes
        planes.append(Plane(shape, np.dtype(f"<u{plane.sample_bytes}"), row_bytes))
    return tuple(planes)


def describe(
    format: str,
    width: int,
    height: int,
    strides: tuple[int, ...],
    offsets: tuple[int, ...],
    matrix: str | None = None,
    range: str | None = None,
    siting: str | None = None,
    rotation: int | None = None,
    mirror: bool | None = None,
    assumed: tuple[str, ...] = (),
    pixel_aspect: float | None = None,
    transfer: str | None = None,
    peak_nits: float | None = None,
    primaries: str | None = None,
) -> ImageFormat:
    """Return an `ImageFormat` with validated tags. A tag that is None gets its default."""
    known = pixel_format(format)
    turn = integer(rotation or 0, "rotation", -270, 360) % 360
    if turn % 90:
        raise InvalidArgumentError(f"rotation is {rotation}. Choose from: 0, 90, 180, 270")
    # Round these as libneat does, so that an image compares equal after crossing a channel.
    display = _pack_display(
        1.0 if pixel_aspect is None else positive_number(pixel_aspect, "pixel_aspect"),
        "sdr" if transfer is None else choice(transfer, "transfer", TRANSFERS),
        0.0 if peak_nits is None else positive_number(peak_nits, "peak_nits"),
        None if primaries is None else choice(primaries, "primaries", PRIMARIES),
    )
    return ImageFormat(
        known.name,
        width,
        height,
        strides,
        offsets,
        choice(matrix or "bt709", "matrix", MATRICES),
        choice(range or known.range, "range", RANGES),
        choice(siting or "left", "siting", SITINGS),
        turn,
        bool(mirror),
        assumed,
        *unpack_display(display),
    )


def as_sequence(values: Any) -> Any:
    """Wrap a lone number in a tuple, and return a sequence as it is."""
    return values if isinstance(values, Sequence) or np.ndim(values) else (values,)


def lay_out(
    width: int,
    height: int,
    format: str,
    strides: Sequence[int] | int | None = None,
    offsets: Sequence[int] | int | None = None,
    matrix: str | None = None,
    range: str | None = None,
    siting: str | None = None,
    rotation: int | None = None,
    mirror: bool | None = None,
    pixel_aspect: float | None = None,
    transfer: str | None = None,
    peak_nits: float | None = None,
    primaries: str | None = None,
) -> tuple[ImageFormat, int, int]:
    """Lay an image out in one buffer. Return it, the bytes it spans, and the bytes to allocate."""
    image = _struct(format, width, height)
    count = lib.neat_format_planes(image.format)
    for field, given in (("strides", strides), ("offsets", offsets)):
        values = [0] * count if given is None else as_sequence(given)
        if len(values) != count:
            raise InvalidArgumentError(
                f"{format} has {count} planes, but {field} has {len(values)}. Give one for each"
            )
        setattr(image, field, [integer(value, f"one of the {field}") for value in values])
    sizes = ffi.new("uint64_t[2]")
    check(lib.neat_image_layout(image, sizes, sizes + 1))
    placed = tuple(image.strides[0:count]), tuple(image.offsets[0:count])
    display = pixel_aspect, transfer, peak_nits, primaries
    tags: Any = matrix, range, siting, rotation, mirror, (), *display
    return describe(format, image.width, image.height, *placed, *tags), sizes[0], sizes[1]


def usual_matrix(width: int, height: int) -> str:
    """Return the matrix that players assume for untagged video: BT.709 for HD, else BT.601."""
    return "bt709" if width >= 1280 or height > 576 else "bt601"
