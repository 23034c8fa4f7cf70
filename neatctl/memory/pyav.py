"""What a PyAV frame says of its pixels, colour and orientation."""

import functools
import math
import operator
import struct
import sys
from importlib import import_module
from typing import Any

from neatctl.errors import InvalidArgumentError, UnsupportedError
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import describe, pixel_format, plane_shapes, usual_matrix

# By FFmpeg's AVColorSpace and AVColorRange. FCC and SMPTE 240M get their near neighbours.
_MATRICES = {1: "bt709", 4: "bt601", 5: "bt601", 6: "bt601", 7: "bt709", 9: "bt2020", 10: "bt2020"}
_RANGES = {1: "limited", 2: "full"}
_STRIDE, _ADDRESS = operator.attrgetter("line_size"), operator.attrgetter("buffer_ptr")


def is_video_frame(source: object) -> bool:
    """Tell a PyAV frame without importing PyAV."""
    av = sys.modules.get("av")
    return av is not None and isinstance(source, av.VideoFrame)


def read(frame: Any, *overrides: Any) -> tuple[Geometry, tuple[int, ...]]:
    """Return a frame's layout, and its planes' addresses. `overrides` are as for `borrow`."""
    planes = frame.planes
    # `frame.side_data` would tie the frame into a cycle, and so keep it until a collection.
    side_data = _side_data_type()(frame)
    display = side_data.get("DISPLAYMATRIX") if side_data else None
    geometry, count = _describe(
        frame.format.name,
        frame.width,
        frame.height,
        tuple(map(_STRIDE, planes)),
        frame.colorspace,
        frame.color_range,
        None if display is None else bytes(display),
        *overrides,
    )
    return geometry, tuple(map(_ADDRESS, planes[:count]))


@functools.cache
def _side_data_type() -> Any:
    return import_module("av.sidedata.sidedata").SideDataContainer


@functools.lru_cache(maxsize=64)
def _describe(
    name: str,
    width: int,
    height: int,
    strides: tuple[int, ...],
    colorspace: int,
    color_range: int,
    display: bytes | None,
    format: str | None,
    matrix: str | None,
    range: str | None,
    siting: str | None,
    rotation: int | None,
    mirror: bool | None,
) -> tuple[Geometry, int]:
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
    matrix, range = matrix or _MATRICES.get(colorspace), range or _RANGES.get(color_range)
    is_rgb = sys.modules["av"].VideoFormat(name).is_rgb
    is_jpeg, is_gray = name.startswith("yuvj"), name.startswith("gray")
    untagged = {
        "matrix": not (matrix or is_rgb or is_gray),
        "range": not (range or is_rgb or is_jpeg),
    }
    matrix = matrix or usual_matrix(width, height)
    assumed = tuple(field for field, missing in untagged.items() if missing)
    turn, flipped = _orientation(display)
    image = describe(
        name,
        width,
        height,
        strides[:count],
        (0,) * count,
        matrix,
        range,
        siting,
        turn if rotation is None else rotation,
        flipped if mirror is None else mirror,
        assumed,
    )
    if format is not None and pixel_format(format).name != image.format:
        raise InvalidArgumentError(f"the frame is {name}, not {format}. Leave the format out")
    nbytes = sum(abs(stride) * p.shape[0] for stride, p in zip(strides, planes, strict=False))
    return Geometry.of_bytes(nbytes, image), count


def _orientation(display: bytes | None) -> tuple[int, bool]:
    """Read the display matrix, since PyAV's `rotation` reports a mirror as half a turn."""
    if display is None:
        return 0, False
    a, b, _, c, d = struct.unpack_from("=5i", display)
    mirror = a * d - b * c < 0
    return round(math.atan2(b, -a if mirror else a) / (math.pi / 2)) % 4 * 90, mirror
