"""What a PyAV frame says of its pixels, colour and orientation."""

import functools
import math
import operator
import struct
import sys
from typing import Any

from neatctl._native import choice, lib, libav
from neatctl.errors import InvalidArgumentError, UnsupportedError
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import TRANSFERS as TRANSFER_NAMES
from neatctl.memory.image import describe, pixel_format, plane_shapes, usual_matrix

# By FFmpeg's AVColorSpace and AVColorRange. FCC and SMPTE 240M get their near neighbours.
_MATRICES = {1: "bt709", 4: "bt601", 5: "bt601", 6: "bt601", 7: "bt709", 9: "bt2020", 10: "bt2020"}
_RANGES = {1: "limited", 2: "full"}
_SITINGS = {1: "left", 2: "center", 3: "topleft"}  # By AVChromaLocation.
TRANSFERS = {16: "pq", 18: "hlg"}  # By the codes of ITU-T H.273, which FFmpeg uses too.
PRIMARIES = {1: "bt709", 9: "bt2020", 11: "dci-p3", 12: "display-p3"}
# Frames with these tags would come out in false colours, or far too dark or bright.
_OTHER_MATRICES = {
    8: "YCgCo",
    11: "SMPTE 2085",
    12: "derived from its primaries",
    13: "derived from its primaries",
    14: "ICtCp",
    15: "IPT-C2, as in Dolby Vision profile 5",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
_OTHER_TRANSFERS = {8: "linear", 9: "logarithmic", 10: "logarithmic"}
_STRIDE, _ADDRESS = operator.attrgetter("line_size"), operator.attrgetter("buffer_ptr")


def is_video_frame(source: object) -> bool:
    """Tell a PyAV frame without importing PyAV."""
    av = sys.modules.get("av")
    return av is not None and isinstance(source, av.VideoFrame)


def check_colour(tags: libav.FrameTags, matrix: str | None, transfer: str | None) -> None:
    """Refuse a matrix or a curve that neat can't apply, unless the caller overrides that tag."""
    if not matrix and (name := _OTHER_MATRICES.get(tags.colorspace)):
        raise UnsupportedError(
            f"the frame's colour matrix is {name}, which neat can't apply. Convert the video to "
            "BT.709 or, if that tag is wrong, give the matrix (--matrix)"
        )
    if not transfer and (name := _OTHER_TRANSFERS.get(tags.color_trc)):
        raise UnsupportedError(
            f"the frame's transfer curve is {name}, which neat can't apply. Convert it to BT.709 "
            'or sRGB, or give transfer="sdr" (--transfer sdr) to take its values as they are'
        )


def read(frame: Any, *overrides: Any) -> tuple[Geometry, tuple[int, ...]]:
    """Return a frame's layout, and its planes' addresses. `overrides` are as for `borrow`."""
    planes = frame.planes
    strides, tags = tuple(map(_STRIDE, planes)), libav.frame_tags(frame)
    size = frame.width, frame.height
    geometry, count = _describe(frame.format.name, *size, strides, tags, *overrides)
    return geometry, tuple(map(_ADDRESS, planes[:count]))


@functools.lru_cache(maxsize=64)
def _describe(
    name: str,
    width: int,
    height: int,
    strides: tuple[int, ...],
    tags: libav.FrameTags,
    format: str | None,
    matrix: str | None,
    range: str | None,
    siting: str | None,
    rotation: int | None,
    mirror: bool | None,
    pixel_aspect: float | None,
    transfer: str | None,
    peak_nits: float | None,
    primaries: str | None,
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
    check_colour(tags, matrix, transfer)
    if not transfer:  # A caller who overrides the curve overrides the primaries that go with it.
        primaries = primaries or PRIMARIES.get(tags.color_primaries)
    matrix = matrix or _MATRICES.get(tags.colorspace)
    range = range or _RANGES.get(tags.color_range)
    is_rgb = sys.modules["av"].VideoFormat(name).is_rgb
    is_jpeg, is_gray = name.startswith("yuvj"), name.startswith("gray")
    untagged = {
        "matrix": not (matrix or is_rgb or is_gray),
        "range": not (range or is_rgb or is_jpeg),
    }
    transfer = choice(transfer or TRANSFERS.get(tags.color_trc, "sdr"), "transfer", TRANSFER_NAMES)
    matrix = matrix or (usual_matrix(width, height) if transfer == "sdr" else "bt2020")
    assumed = tuple(field for field, missing in untagged.items() if missing)
    turn, flipped = orientation(tags.display_matrix)
    image = describe(
        name,
        width,
        height,
        strides[:count],
        (0,) * count,
        matrix,
        range,
        siting or _SITINGS.get(tags.chroma_location),
        turn if rotation is None else rotation,
        flipped if mirror is None else mirror,
        assumed,
        _pixel_aspect(tags) if pixel_aspect is None else pixel_aspect,
        transfer,
        _peak_nits(tags) if peak_nits is None and transfer == "pq" else peak_nits,
        primaries,
    )
    if format is not None and pixel_format(format).name != image.format:
        raise InvalidArgumentError(f"the frame is {name}, not {format}. Leave the format out")
    nbytes = sum(abs(stride) * p.shape[0] for stride, p in zip(strides, planes, strict=False))
    return Geometry.of_bytes(nbytes, image), count


def _pixel_aspect(tags: libav.FrameTags) -> float:
    """A ratio that is unknown, or too extreme to be meant, gives square pixels."""
    ratio = tags.aspect_numerator / (tags.aspect_denominator or 1)
    return ratio if 1 / lib.NEAT_PIXEL_ASPECT_MAX <= ratio <= lib.NEAT_PIXEL_ASPECT_MAX else 1.0


def _peak_nits(tags: libav.FrameTags) -> float | None:
    """Return the content's brightest light (MaxCLL), or else the mastering display's."""
    peaks = list(struct.unpack_from("I", tags.content_light)) if tags.content_light else []
    if tags.mastering_display:
        numerator, denominator, _, is_set = struct.unpack_from("72x4i", tags.mastering_display)
        if is_set and denominator:
            peaks.append(numerator / denominator)
    return next((peak for peak in peaks if 100 <= peak <= lib.NEAT_PEAK_NITS_MAX), None)


def orientation(display: bytes) -> tuple[int, bool]:
    """Read the display matrix, since PyAV's `rotation` reports a mirror as half a turn."""
    if len(display) < 36:
        return 0, False
    a, b, _, c, d = struct.unpack_from("=5i", display)
    mirror = a * d - b * c < 0
    return round(math.atan2(b, -a if mirror else a) / (math.pi / 2)) % 4 * 90, mirror
