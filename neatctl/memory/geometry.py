"""How a tensor's elements lie in a buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neatctl._native import choice, integer
from neatctl.errors import InvalidArgumentError
from neatctl.memory.image import ImageFormat, as_sequence

DIMENSIONS_MAX = 32
LAYOUTS = ("NCHW", "NHWC")  # In the order of libneat's enum.
BYTES = np.dtype(np.uint8)


class Quant(NamedTuple):
    """Stored integers stand for `(stored - zero_point) * scale`."""

    scale: float
    zero_point: int = 0


class _OutsideError(InvalidArgumentError, IndexError):
    """An index that a tensor does not have."""


@dataclass(frozen=True)
class Geometry:
    """A validated layout. `strides` match `storage_shape`, and the bytes span [start, end)."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    storage_shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    start: int
    end: int
    quant: Quant | None = None
    tile: tuple[int, int] | None = None
    layout: str | None = None
    image: ImageFormat | None = None

    @classmethod
    def of_bytes(cls, nbytes: int, image: ImageFormat | None = None) -> "Geometry":
        """Return the layout of a whole allocation, which may hold an image."""
        return cls((nbytes,), BYTES, (nbytes,), (1,), 0, 0, nbytes, image=image)

    @classmethod
    def of(
        cls,
        shape: Sequence[int] | int,
        dtype: DTypeLike,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        quant: tuple[float, int] | None = None,
        tile: tuple[int, int] | None = None,
        layout: str | None = None,
    ) -> "Geometry":
        """Check a caller's description of a tensor."""
        logical = _integers(shape, "shape", 1)
        element = check_dtype(dtype)
        order = guess_layout(logical) if layout is None else _check_layout(layout, logical)
        storage = logical
        if tile is not None:
            order = order or "NCHW"
            tile, storage = _tiled(logical, order, tile)
        if strides is None:
            steps = [element.itemsize * math.prod(storage[i + 1 :]) for i in range(len(storage))]
        else:
            steps = list(_integers(strides, "strides", -(2**62)))
        if len(steps) != len(storage):
            raise InvalidArgumentError(
                f"strides {tuple(steps)} do not go with shape {storage}. Give one for each axis"
            )
        integer(math.prod(storage) * element.itemsize, f"the size of shape {logical}")
        offset = integer(offset, "offset")
        reach = [(length - 1) * step for length, step in zip(storage, steps, strict=True)]
        start = offset + sum(each for each in reach if each < 0)
        end = offset + sum(each for each in reach if each > 0) + element.itemsize
        scaling = None if quant is None else _check_quant(quant, element)
        return cls(
            logical, element, storage, tuple(steps), offset, start, end, scaling, tile, order
        )

    def locate(self, index: Sequence[int] | int) -> tuple[int, ...]:
        """Turn an index into `shape` into one into `storage_shape`."""
        at = _integers(index, "index", -(2**62))
        if len(at) != len(self.shape) or any(
            not -length <= i < length for i, length in zip(at, self.shape, strict=True)
        ):
            raise _OutsideError(f"index {at} is outside shape {self.shape}")
        at = tuple(i % length for i, length in zip(at, self.shape, strict=True))
        if self.tile is None:
            return at
        n, c, y, x = at if self.layout == "NCHW" else (at[0], at[3], at[1], at[2])
        (ty, y), (tx, x) = divmod(y, self.tile[0]), divmod(x, self.tile[1])
        return (n, ty, tx, c, y, x) if self.layout == "NCHW" else (n, ty, tx, y, x, c)


def guess_layout(shape: tuple[int, ...]) -> str | None:
    """Return NCHW or NHWC if the shape is that of colour or grey images."""
    if len(shape) == 4:
        for channels in (3, 1):
            if channels in (shape[1], shape[3]):
                return "NCHW" if shape[1] == channels else "NHWC"
    return None


def is_packed(shape: Sequence[int], strides: Sequence[int], item_bytes: int) -> bool:
    """Whether the elements lie in C order, with no gaps. An axis of length 1 has any stride."""
    step = item_bytes
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            return False
        step *= length
    return True


def check_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return the dtype, if its elements are plain data."""
    try:
        element: np.dtype[Any] | None = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError, OverflowError):
        element = None
    # A Python object's pointer in shared memory would crash another process that read it.
    if element is None or element.hasobject or element.subdtype or not element.itemsize:
        raise InvalidArgumentError(
            f"{dtype!r} is not a dtype that a tensor can hold. Give one such as float32 or int8"
        )
    return element


def _integers(values: Any, what: str, low: int) -> tuple[int, ...]:
    values = as_sequence(values)
    if len(values) > DIMENSIONS_MAX:
        raise InvalidArgumentError(f"{what} has {len(values)} axes: the limit is {DIMENSIONS_MAX}")
    return tuple(integer(value, f"an entry of the {what}", low) for value in values)


def _check_layout(layout: str, shape: tuple[int, ...]) -> str:
    layout = choice(layout, "layout", LAYOUTS)
    if len(shape) != 4:
        raise InvalidArgumentError(
            f"layout {layout} needs 4 axes, but the shape is {shape}. Leave the layout out"
        )
    return layout


def _tiled(
    shape: tuple[int, ...], layout: str, tile: tuple[int, int]
) -> tuple[tuple[int, int], tuple[int, ...]]:
    sides = _integers(tile, "tile", 1)
    if len(sides) != 2 or len(shape) != 4:
        raise InvalidArgumentError(
            f"tile {sides} does not go with shape {shape}. Give (height, width), and 4 axes"
        )
    th, tw = sides
    n, c, h, w = shape if layout == "NCHW" else (shape[0], shape[3], shape[1], shape[2])
    inside = (c, th, tw) if layout == "NCHW" else (th, tw, c)
    return (th, tw), (n, -(-h // th), -(-w // tw), *inside)


def _check_quant(quant: tuple[float, int], dtype: np.dtype[Any]) -> Quant:
    try:
        scale, zero_point = float(quant[0]), quant[1]
    except (TypeError, ValueError, LookupError, OverflowError):
        scale, zero_point = math.nan, 0
    if not 0 < scale < math.inf or len(quant) != 2:
        raise InvalidArgumentError(f"quant is {quant!r}. Give (scale, zero_point), scale above 0")
    if dtype.kind not in "iu":
        raise InvalidArgumentError(f"{dtype} can't be quantised. Use int8 or uint8, or drop quant")
    limits = np.iinfo(dtype)
    return Quant(scale, integer(zero_point, "zero_point", limits.min, limits.max))
