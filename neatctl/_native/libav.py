"""The fields of FFmpeg's structures that PyAV does not expose, or can't read safely.

No header says which FFmpeg a wheel carries. So each field is found once, by a value that it is
known to hold, and a search that fails raises UnsupportedError.
"""

import contextlib
import ctypes
import functools
import os
import struct
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

from neatctl.errors import UnsupportedError

_WORD = struct.calcsize("P")
_DISPLAY_MATRIX, _MASTERING_DISPLAY, _CONTENT_LIGHT = 6, 11, 14  # enum AVFrameSideDataType
# AVFrame starts with data[8], linesize[8], extended_data, width, height, nb_samples and format.
_FRAME_HEAD_BYTES = struct.calcsize("8P8iP4i")
_FRAME_BYTES_SEARCHED = 384


class FrameTags(NamedTuple):
    """Fields of an AVFrame, with FFmpeg's values. Side data that it lacks is empty."""

    aspect_numerator: int
    aspect_denominator: int
    color_range: int
    color_primaries: int
    color_trc: int
    colorspace: int
    chroma_location: int
    display_matrix: bytes
    mastering_display: bytes
    content_light: bytes


def frame_tags(frame: Any) -> FrameTags:
    """Read the tags of an `av.VideoFrame`.

    PyAV's own `side_data` frees each entry's metadata twice, which crashes on an ICC profile.
    """
    pointer_offset, fields = _frame_layout()
    address = ctypes.c_size_t.from_address(id(frame) + pointer_offset).value
    values = list(fields.unpack(ctypes.string_at(address, fields.size)))
    get_side_data = _library().av_frame_get_side_data
    for kind in (_DISPLAY_MATRIX, _MASTERING_DISPLAY, _CONTENT_LIGHT):
        entry = get_side_data(address, kind)  # An AVFrameSideData starts with type, data, size.
        values.append(ctypes.string_at(*_read("iPN", entry)[1:]) if entry else b"")
    return FrameTags._make(values)


def codec_context(decoder: Any) -> int:
    """Return the address of the AVCodecContext of an `av.CodecContext`."""
    av_class = _library().avcodec_get_class()
    return _find_pointer(decoder, lambda address: peek_words(address, 1) == [av_class])[1]


def container_crop(decoder: Any) -> tuple[int, ...]:
    """Return the pixels that the container hides at the top, bottom, left and right."""
    data = _stream_side_data(decoder, b"Frame Cropping")
    return struct.unpack_from("<4I", data) if len(data) >= 16 else (0, 0, 0, 0)


def container_matrix(decoder: Any) -> bytes:
    """Return the container's display matrix, which is empty if it has none."""
    return _stream_side_data(decoder, b"Display Matrix")


def dolby_vision(decoder: Any) -> tuple[int, ...] | None:
    """Return a Dolby Vision stream's profile, and the id of what its base layer conforms to."""
    data = _stream_side_data(decoder, b"DOVI configuration record")
    return struct.unpack_from("2xB4xB", data) if len(data) >= 8 else None


def copy_parameters(decoder: Any, other: Any) -> None:
    """Give another decoder of the same codec, not yet open, all that the container told this."""
    with _parameters(decoder) as parameters:
        if _library().avcodec_parameters_to_context(codec_context(other), parameters):
            raise MemoryError


def _stream_side_data(decoder: Any, name: bytes) -> bytes:
    library = _library()
    if library.avcodec_version() >> 16 < 61:  # Before FFmpeg 7, the layout below differs.
        return b""
    with _parameters(decoder) as parameters:
        # AVCodecParameters: type, id, tag, extradata and its size, side data and its count.
        *_, entries, count = _read("3iPiPi", parameters)
        for index in range(count):
            data, size, kind = _read("PNi", entries + index * 3 * _WORD)  # AVPacketSideData
            if library.av_packet_side_data_name(kind) == name:
                return ctypes.string_at(data, size)
    return b""


@contextlib.contextmanager
def _parameters(decoder: Any) -> Iterator[int]:
    """Yield the address of an AVCodecParameters with a copy of the decoder's."""
    library, context = _library(), codec_context(decoder)
    parameters = ctypes.c_void_p(library.avcodec_parameters_alloc())
    try:
        if not parameters.value or library.avcodec_parameters_from_context(parameters, context):
            raise MemoryError
        yield parameters.value
    finally:
        library.avcodec_parameters_free(ctypes.byref(parameters))


def peek_words(address: int, count: int) -> list[int]:
    """Read words through the kernel, for which a bad address is an error and not a crash."""
    reader, writer = os.pipe()
    try:
        size = os.write(writer, (ctypes.c_size_t * count).from_address(address))
        return [word for (word,) in struct.iter_unpack("P", os.read(reader, size))]
    except OSError:
        return []
    finally:
        os.close(reader)
        os.close(writer)


def _read(fields: str, address: int) -> tuple[Any, ...]:
    return struct.unpack(fields, ctypes.string_at(address, struct.calcsize(fields)))


def _not_found(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} of PyAV {import_module('av').__version__} is not laid out as neat expects. "
        "Install a version from 14.1 to 18.1"
    )


def _find_pointer(instance: Any, is_wanted: Callable[[int], bool]) -> tuple[int, int]:
    """Return the offset and the value of a pointer that one of PyAV's objects holds."""
    for index, address in enumerate(
        _read(f"{type(instance).__basicsize__ // _WORD}P", id(instance))
    ):
        if address and is_wanted(address):
            return index * _WORD, address
    raise _not_found(f"the {type(instance).__name__}")


@functools.cache
def _frame_layout() -> tuple[int, struct.Struct]:
    """Return where a VideoFrame has its AVFrame, and where that has the fields of FrameTags."""
    frame = import_module("av").VideoFrame(16, 16, "gray")
    pixels = [frame.planes[0].buffer_ptr]
    offset, address = _find_pointer(frame, lambda address: peek_words(address, 1) == pixels)
    frame.pict_type, frame.color_range, frame.colorspace = 3, 1, 9
    content = ctypes.string_at(address, _FRAME_BYTES_SEARCHED)
    # The aspect ratio, 0/1 in a new frame, follows pict_type. Unspecified colour tags are 2.
    pict_type = content.find(struct.pack("3i", 3, 0, 1), _FRAME_HEAD_BYTES)
    colour = content.find(struct.pack("5i", 1, 2, 2, 9, 0), _FRAME_HEAD_BYTES)
    if not 0 < pict_type < colour:
        raise _not_found("the AVFrame")
    return offset, struct.Struct(f"{pict_type + 4}x2i{colour - pict_type - 12}x5i")


@functools.cache
def _library() -> Any:
    """The FFmpeg that PyAV is linked to. Its calls here are short, so they keep the GIL."""
    library = ctypes.PyDLL(import_module("av.codec.context").__file__)
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    for name, result, *arguments in (
        ("av_frame_get_side_data", pointer, pointer, integer),
        ("av_packet_side_data_name", ctypes.c_char_p, integer),
        ("avcodec_get_class", pointer),
        ("avcodec_parameters_alloc", pointer),
        ("avcodec_parameters_from_context", integer, pointer, pointer),
        ("avcodec_parameters_to_context", integer, pointer, pointer),
    ):
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
