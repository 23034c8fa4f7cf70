"""A geometry as the bytes of a `struct neat_view`, in which other processes read it."""

import functools
from typing import Any

import numpy as np

from neatctl._native import decode, ffi, lib, new_struct
from neatctl.errors import BackendError, UnsupportedError
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import (
    MATRICES,
    RANGES,
    SITINGS,
    TAGS,
    describe,
    image_fields,
    unpack_display,
)


@functools.lru_cache(maxsize=64)
def encode_view(geometry: Geometry) -> bytes:
    """Return the geometry as a `struct neat_view`."""
    dtype, image = geometry.dtype, geometry.image
    view = new_struct("neat_view")
    if len(dtype.str) >= len(view.dtype) or np.dtype(dtype.str) != dtype:
        raise UnsupportedError(
            f"a channel can't describe the dtype {dtype}. Send the tensor's .buffer, and view it "
            "with .tensor() on the other side"
        )
    view.item_bytes, view.dtype = dtype.itemsize, dtype.str.encode()
    view.layout = (geometry.layout or "").encode()
    view.axes, view.offset = len(geometry.storage_shape), geometry.offset
    view.shape, view.strides = geometry.storage_shape, geometry.strides
    if geometry.tile:
        view.untiled = geometry.shape
    if geometry.quant:
        view.scale = geometry.quant.scale
        view.zero_point = int(ffi.cast("int64_t", geometry.quant.zero_point))
    if image:
        view.assumed = sum(1 << TAGS.index(field) for field in image.assumed)
        described = new_struct("neat_image", **image_fields(image), offsets=image.offsets)
        view.image = described[0]
    return bytes(ffi.buffer(view))


@functools.lru_cache(maxsize=64)
def decode_view(data: bytes, nbytes: int) -> Geometry:
    """Return the geometry in a `struct neat_view` that libneat found to fit `nbytes`."""
    view = ffi.from_buffer("struct neat_view *", data)
    try:
        return _image_geometry(view, nbytes) if view.image.format else _tensor_geometry(view)
    except (ValueError, IndexError) as error:
        raise BackendError(f"a message is damaged, and was dropped: {error}") from error


def _image_geometry(view: Any, nbytes: int) -> Geometry:
    image = view.image
    planes = lib.neat_format_planes(image.format)
    described = describe(
        decode(lib.neat_format_name(image.format)),
        image.width,
        image.height,
        tuple(image.strides[0:planes]),
        tuple(image.offsets[0:planes]),
        MATRICES[image.matrix],
        RANGES[image.range],
        SITINGS[image.siting],
        image.rotation,
        image.mirror,
        tuple(field for bit, field in enumerate(TAGS) if view.assumed >> bit & 1),
        *unpack_display(image.display),
    )
    return Geometry.of_bytes(nbytes, described)


def _tensor_geometry(view: Any) -> Geometry:
    stored, strides = tuple(view.shape[0 : view.axes]), tuple(view.strides[0 : view.axes])
    dtype, layout = decode(view.dtype), decode(view.layout) or None
    shape, tile = stored, None
    if view.untiled[0]:
        shape = tuple(view.untiled)
        tile = (stored[3], stored[4]) if layout == "NHWC" else (stored[4], stored[5])
    zero_point = view.zero_point % 2**64 if dtype[1:2] == "u" else view.zero_point
    quant = (view.scale, zero_point) if view.scale else None
    geometry = Geometry.of(shape, dtype, strides, view.offset, quant, tile, layout)
    if geometry.storage_shape != stored or geometry.dtype.itemsize != view.item_bytes:
        raise ValueError("its shape, tiles and dtype do not agree")
    return geometry
