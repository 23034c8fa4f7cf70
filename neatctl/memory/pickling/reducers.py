"""How tensors and buffers pickle: as a hold for multiprocessing, and otherwise as their bytes."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from neatctl.errors import ReleasedError
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.geometry import Geometry
from neatctl.memory.pickling import handover
from neatctl.memory.process import observers
from neatctl.memory.tensor import Tensor

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]


def reduce_to_bytes(tensor: Tensor) -> Recipe:
    """Carry the elements, out of band under protocol 5. They arrive as a borrowed tensor."""
    with tensor.map() as mapping:
        arrays = mapping.planes if tensor.image else (mapping.array,)
    for observer in observers.pickles:
        observer(sum(array.nbytes for array in arrays))
    return _borrow, ([np.asarray(array, order="C") for array in arrays], tensor._geometry)


def _borrow(arrays: list[NDArray[Any]], was: Geometry) -> Tensor:
    if was.image is None:
        plain = Tensor.borrow(arrays[0])
        kept = {field: getattr(was, field) for field in ("shape", "quant", "tile", "layout")}
    else:
        plain = Tensor.borrow(arrays, was.image.format)
        assert plain.image
        placed = replace(was.image, strides=plain.image.strides, offsets=plain.image.offsets)
        kept = {"image": placed}
    return Tensor(plain._memory, replace(plain._geometry, **kept), owner=True)


def reduce_to_hold(item: Tensor | TensorBuffer) -> Recipe:
    """Carry a hold of the receiver's own. A borrowed tensor has only its bytes to give."""
    buffer, geometry = (item.buffer, item._geometry) if isinstance(item, Tensor) else (item, None)
    if buffer is None:
        assert isinstance(item, Tensor)
        return reduce_to_bytes(item)
    try:
        claim = handover.deposit(buffer)
    except ReleasedError:
        # A queue pickles on a thread, where an error would only leave the receiver waiting.
        if threading.current_thread().name != "QueueFeederThread":
            raise
        return _raise_released, (buffer.buffer_id,)
    extras = buffer._meta, buffer._timestamp_ns, buffer._sequence
    return _collect, (claim, geometry, extras, buffer.readonly)


def _collect(
    claim: tuple[bytes, bytes],
    geometry: Geometry | None,
    extras: tuple[bytes | None, int, int],
    readonly: bool,
) -> Tensor | TensorBuffer:
    buffer = handover.collect(*claim).share(readonly=readonly)
    buffer._meta, buffer._timestamp_ns, buffer._sequence = extras
    return buffer if geometry is None else Tensor(buffer, geometry, owner=True)


def _raise_released(buffer_id: int) -> NoReturn:
    raise ReleasedError(
        f"the sender released buffer {buffer_id} before its queue had sent it. There, use "
        "put(item.share()), or drop the item without calling release()"
    )
