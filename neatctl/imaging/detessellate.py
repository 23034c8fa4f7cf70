"""From a model's tiled or quantised output to plain floats."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from neatctl._native import check, ffi, lib
from neatctl.errors import InvalidArgumentError, UnsupportedError
from neatctl.imaging.tensor_struct import tensor_struct
from neatctl.memory.geometry import is_packed
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor


def detessellate(tensor: Tensor, out: Tensor | NDArray[Any]) -> None:
    """Untile and dequantise `tensor` into `out`, which is packed float32 of the same shape."""
    tensor = tensor if isinstance(tensor, Tensor) else Tensor.borrow(tensor)
    out = out if isinstance(out, Tensor) else Tensor.borrow(out)
    packed = is_packed(out.storage_shape, out.strides, out.dtype.itemsize)
    if out.dtype != np.float32 or out.shape != tensor.shape or out.tile or not packed:
        raise InvalidArgumentError(
            f"can't detessellate into {out!r}. Give packed, untiled float32 of shape {tensor.shape}"
        )
    if tensor.dtype.kind not in "iuf":
        raise UnsupportedError(f"can't read {tensor.dtype} as float32. Give integers or floats")
    item = tensor_struct(tensor._geometry) if tensor.tile else None
    with tensor.map(MapMode.READ) as source, out.map(MapMode.WRITE) as target:
        if _overlaps(tensor, source.address, target.address, out.nbytes):
            raise InvalidArgumentError("the output overlaps the tensor. Give it memory of its own")
        if item is None:
            scale, zero_point = tensor.quant or (1, 0)
            np.subtract(source.array, zero_point, out=target.array, dtype=np.float32)
            if scale != 1:
                np.multiply(target.array, np.float32(scale), out=target.array)
            return
        for index in range(tensor.shape[0]):
            data = ffi.cast("void *", source.address + index * tensor.strides[0])
            floats = ffi.cast("float *", target.address + index * out.strides[0])
            check(lib.neat_detessellate(item, data, floats))


def _overlaps(tensor: Tensor, address: int, other: int, other_bytes: int) -> bool:
    """Whether other memory lies between the lowest and highest bytes of a tensor at `address`."""
    reaches = [(n - 1) * step for n, step in zip(tensor.storage_shape, tensor.strides, strict=True)]
    start = address + sum(reach for reach in reaches if reach < 0)
    span = sum(map(abs, reaches)) + tensor.dtype.itemsize
    own, theirs = ffi.cast("void *", start), ffi.cast("void *", other)
    return bool(lib.neat_overlaps(own, span, theirs, other_bytes))
