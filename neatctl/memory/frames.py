"""What a PyAV frame says of its pixels, colour and orientation."""

import functools
import math
import struct
import sys
from importlib import import_module
from typing import Any

from neatctl.memory.errors import InvalidArgumentError, UnsupportedError
from neatctl.memory.image import ImageFormat, describe, pixel_format, plane_shapes

# By FFmpeg's AVColorSpace and AVColorRange. FCC and SMPTE 240M get their near neighbours.
_MATRICES = {1: "bt709", 4: "bt601", 5: "bt601", 6: "bt601", 7: "bt709", 9: "bt2020", 10: "bt2020"}
_RANGES = {1: "limited", 2: "full"}


def is_video_frame(source: object) -> bool:
    """Tell a PyAV frame without importing PyAV."""
    av = sys.modules.get("av")
    return av is not None and isinstance(source, av.VideoFrame)


def read(
    frame: Any,
    format: str | None,
    matrix: str | None,
    range: str | None,
    siting: str | None,
    rotation: int | None,
    mirror: bool | None,
) -> tuple[ImageFormat, tuple[int, ...], int]:
    """Return a frame's format with those overrides, its planes' addresses, and their bytes."""
    planes, name = frame.planes, frame.format.name
    turn, flipped = _orientation(frame)
    image = _describe(
        name,
        frame.format.is_rgb,
        frame.width,
        frame.height,
        tuple(plane.line_size for plane in planes),
        matrix or _MATRICES.get(frame.colorspace),
        range or _RANGES.get(frame.color_range),
        siting,
        turn if rotation is None else rotation,
        flipped if mirror is None else mirror,
    )
    if format is not None and pixel_format(format).name != image.format:
        raise InvalidArgumentError(f"the frame is {name}, not {format}. Leave the format out")
    planes = planes[: len(image.strides)]
    return image, tuple(p.buffer_ptr for p in planes), sum(abs(p.buffer_size) for p in planes)


@functools.lru_cache(maxsize=64)
def _describe(
    name: str,
    is_rgb: bool,
    width: int,
    height: int,
    strides: tuple[int, ...],
    matrix: str | None,
    range: str | None,
    *rest: Any,
) -> ImageFormat:
    try:
        count = pixel_format(name).planes
    except InvalidArgumentError:
        raise UnsupportedError(
            f"neat does not read {name} frames in place. Convert them first, as a pipeline does: "
            "frame.reformat(format='rgb24')"
        ) from None
    planes = plane_shapes(name, width, height)
    if any(abs(stride) < p.row_bytes for stride, p in zip(strides, planes, strict=False)):
        raise UnsupportedError(f"the rows of this {width}x{height} {name} frame are cut short")
    is_jpeg, is_gray = name.startswith("yuvj"), name.startswith("gray")
    untagged = {
        "matrix": not (matrix or is_rgb or is_gray),
        "range": not (range or is_rgb or is_jpeg),
    }
    # As players do: high definition is BT.709, and the rest BT.601.
    matrix = matrix or ("bt709" if width >= 1280 or height > 576 else "bt601")
    assumed = tuple(field for field, missing in untagged.items() if missing)
    siting, rotation, mirror = rest
    return describe(
        name,
        width,
        height,
        strides[:count],
        (0,) * count,
        matrix,
        range,
        siting,
        rotation,
        mirror,
        assumed,
    )


def _orientation(frame: Any) -> tuple[int, bool]:
    """Read the display matrix, since PyAV's `rotation` reports a mirror as half a turn."""
    # `frame.side_data` would tie the frame into a cycle, and so keep it until a collection.
    matrix = import_module("av.sidedata.sidedata").SideDataContainer(frame).get("DISPLAYMATRIX")
    if matrix is None:
        return 0, False
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    mirror = a * d - b * c < 0
    return round(math.atan2(b, -a if mirror else a) / (math.pi / 2)) % 4 * 90, mirror
