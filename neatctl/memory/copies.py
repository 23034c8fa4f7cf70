"""The copies that a program asks a tensor for: `to`, `clone` and `contiguous`."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from neatctl.errors import InvalidArgumentError, NeatError
from neatctl.memory.geometry import Geometry, is_packed
from neatctl.memory.image import image_tags, lay_out
from neatctl.memory.mapping import MapMode
from neatctl.memory.process import observers
from neatctl.memory.segment import Segment
from neatctl.memory.tensor import Tensor

_PROCESS = "this process's memory"


def to_segment(source: Tensor, segment: Segment | str) -> Tensor:
    if isinstance(segment, str):
        with Segment.open(segment) as opened:
            return to_segment(source, opened)
    if not isinstance(segment, Segment):
        raise InvalidArgumentError(f"to() takes a Segment or its name, not {segment!r}")
    if source.segment is not None and source.segment.name == segment.name:
        return source.share()
    with _opened(segment) as opened:
        return _fill(_allocate_in(opened, source), source, "to")


def duplicate(source: Tensor, method: str) -> Tensor:
    """Copy into the source's own segment if that can be done, and else into plain memory."""
    target = None
    if source.segment is not None:
        # A pipeline's segment is full by design, and another user's may not be open to this one.
        with contextlib.suppress(NeatError), _opened(source.segment) as segment:
            target = _allocate_in(segment, source)
    return _fill(target or _allocate_plain(source), source, method)


def is_contiguous(tensor: Tensor) -> bool:
    """Whether the elements lie in C order, or a picture's planes and rows end to end."""
    if (image := tensor.image) is None:
        packed = is_packed(tensor.storage_shape, tensor.strides, tensor.dtype.itemsize)
        return packed or not tensor.nbytes
    offsets = image.offsets
    if tensor.borrowed:
        with tensor.map(MapMode.READ) as mapping:
            offsets = mapping.plane_addresses
    wanted, _, _ = lay_out(image.width, image.height, image.format)
    found = image.strides, tuple(offset - offsets[0] for offset in offsets)
    return found == (wanted.strides, wanted.offsets)


@contextlib.contextmanager
def _opened(segment: Segment) -> Iterator[Segment]:
    """The segment of a tensor that came from another process is only a description."""
    with contextlib.nullcontext(segment) if segment._handle else Segment.open(segment.name) as own:
        yield own


def _allocate_in(segment: Segment, like: Tensor) -> Tensor:
    if (image := like.image) is not None:
        return segment.image(image.width, image.height, image.format, **image_tags(image))
    form = like.quant, like.tile, like.layout
    return segment.tensor(like.shape, like.dtype, None, 0, *form)


def _allocate_plain(like: Tensor) -> Tensor:
    if (image := like.image) is None:
        plain = Tensor.borrow(np.empty(like.storage_shape, like.dtype))
        form = {name: getattr(like, name) for name in ("shape", "quant", "tile", "layout")}
        return Tensor(plain._memory, dataclasses.replace(plain._geometry, **form), owner=True)
    if len(like.shape) > 1:  # It was borrowed as one array, whose shape the copy keeps.
        return Tensor.borrow(np.empty(like.shape, like.dtype), image.format, **image_tags(image))
    packed, _, nbytes = lay_out(image.width, image.height, image.format)
    memory = np.empty(nbytes, np.uint8)
    planes = [
        np.ndarray(plane.shape, plane.dtype, memory, offset, plane.strides(stride))
        for plane, offset, stride in zip(packed.planes, packed.offsets, packed.strides, strict=True)
    ]
    return Tensor.borrow(planes if planes[1:] else planes[0], image.format, **image_tags(image))


def _fill(target: Tensor, source: Tensor, method: str) -> Tensor:
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(target.release)
        with contextlib.ExitStack() as stack:
            old = stack.enter_context(source.map(MapMode.READ))
            new = stack.enter_context(target.map(MapMode.WRITE))
            for observer in observers.copies:
                nbytes = _visible_bytes(source._geometry)
                stack.enter_context(observer(method, _place(source), _place(target), nbytes))
            if source.image is None:
                new.array[...] = old.array
            for index in range(len(source.image.strides) if source.image else 0):
                new.planes[index][...] = old.planes[index]
        on_failure.pop_all()
    return target


def _visible_bytes(geometry: Geometry) -> int:
    if geometry.image is None:
        return int(np.prod(geometry.storage_shape)) * geometry.dtype.itemsize
    return sum(plane.shape[0] * plane.row_bytes for plane in geometry.image.planes)


def _place(tensor: Tensor) -> str:
    return _PROCESS if tensor.segment is None else tensor.segment.name or "a DMA-BUF"
