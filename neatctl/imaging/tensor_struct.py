"""Describes a model's tensor to libneat's preprocessing and detessellation."""

import functools
from typing import Any

from neatctl._native import integer, lib, new_struct
from neatctl.errors import InvalidArgumentError, UnsupportedError
from neatctl.memory.geometry import LAYOUTS, Geometry, guess_layout, is_packed

DTYPES = ("float32", "float16", "int8", "uint8")  # In the order of libneat's enum.


@functools.lru_cache(maxsize=64)
def tensor_struct(geometry: Geometry) -> Any:
    """Describe one item of a batch as a `struct neat_tensor`."""
    g = geometry
    if g.dtype not in DTYPES:
        raise UnsupportedError(f"the tensor is {g.dtype}. Use float32, float16, int8 or uint8")
    shape = (1,) * (4 - len(g.shape)) + g.shape
    layout = g.layout or guess_layout(shape)
    if layout is None or len(g.shape) < 2:
        raise InvalidArgumentError(
            f"a tensor of shape {g.shape} can't hold an image. Give (1, C, H, W) or (1, H, W, C), "
            "with 1 or 3 channels"
        )
    planar = layout == "NCHW"
    sizes = [integer(length, "a side of the tensor", 1, 2**31 - 1) for length in shape[1:]]
    channels, height, width = sizes if planar else (sizes[2], *sizes[:2])
    item = new_struct(
        "neat_tensor",
        dtype=DTYPES.index(g.dtype),
        layout=LAYOUTS.index(layout),
        channels=channels,
        height=height,
        width=width,
    )
    if g.quant:
        item.scale, item.zero_point = g.quant
        if not item.scale:
            raise InvalidArgumentError(f"a scale of {g.quant.scale} is too small for float32")
    if g.tile:
        item.tile_height, item.tile_width = (
            integer(side, "a side of a tile", 1, lib.NEAT_DIMENSION_MAX) for side in g.tile
        )
        inner, outer = 1, []
    else:
        # libneat reads a stride of 0 as packed; an axis of length 1 may have any stride.
        strides = (0,) * (4 - len(g.shape)) + g.strides
        inner = -1 if planar else -2  # The axes from here on must be packed.
        axes = {"row_stride": -2, "channel_stride": -3} if planar else {"row_stride": -3}
        outer = [(field, strides[axis]) for field, axis in axes.items() if shape[axis] > 1]
    if any(stride <= 0 for _, stride in outer) or not is_packed(
        g.storage_shape[inner:], g.strides[inner:], g.dtype.itemsize
    ):
        raise InvalidArgumentError(
            f"can't use a tensor of shape {g.shape} with strides {g.strides}. The pixels of a row, "
            "or the tiles, must lie side by side, and no stride may be 0 or negative"
        )
    for field, stride in outer:
        setattr(item, field, stride)
    return item
