"""Descriptions of tensors that do not exist yet."""

from __future__ import annotations

import dataclasses
import math
import mmap
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from neatctl.errors import InvalidArgumentError
from neatctl.memory.geometry import Geometry, Quant, check_dtype, is_packed
from neatctl.memory.image import TAGS, ImageFormat, as_sequence, lay_out
from neatctl.memory.sizes import whole_pages
from neatctl.memory.tensor import Tensor


@dataclass(frozen=True)
class TensorSpec:
    """What a tensor will be: enough to allocate it, and for the next stage to plan by.

    A dimension of None is known only at run time, so the stage that writes it allocates it.
    """

    shape: tuple[int | None, ...]
    dtype: Any = "float32"
    _: KW_ONLY
    name: str = ""
    layout: str | None = None
    quant: Quant | None = None
    tile: tuple[int, int] | None = None
    image: ImageFormat | None = None
    """Set for a picture, which travels as `Sample.frame`."""
    dense: bool = True
    """False if it may be strided, or have padded rows."""
    padding: int = field(default=0, repr=False)
    """The bytes to allocate after the last element, for a reader that reads past it."""
    labels: tuple[str, ...] = field(default=(), repr=False)
    """The names of the classes that it scores."""
    metadata: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """The metadata of the model that writes it, which tells a decoder how to read it."""
    storage_shape: tuple[int | None, ...] = field(init=False, repr=False)
    """Its shape as it lies in memory, which differs from `shape` if it is tiled."""
    nbytes: int | None = field(init=False, repr=False)
    """Its size when packed, or None if a dimension is unknown."""

    def __post_init__(self) -> None:
        shape: Any = tuple(as_sequence(self.shape))
        known = None not in shape
        if self.tile and not known:
            raise InvalidArgumentError(f"a tiled tensor needs a known shape, not {shape}")
        sides = [1 if side is None else side for side in shape]
        checked = Geometry.of(sides, self.dtype, None, 0, self.quant, self.tile, self.layout)
        for name, value in {
            "shape": checked.shape if known else shape,
            "dtype": check_dtype(self.dtype),
            "layout": checked.layout if known or self.layout else None,
            "quant": checked.quant,
            "tile": checked.tile,
            "labels": tuple(self.labels),
            "storage_shape": checked.storage_shape if known else shape,
            "nbytes": checked.end if known else None,
        }.items():
            object.__setattr__(self, name, value)

    @classmethod
    def picture(
        cls,
        width: int,
        height: int,
        format: str,
        *,
        matrix: str = "bt709",
        range: str | None = None,
        siting: str = "left",
        rotation: int = 0,
        mirror: bool = False,
        pixel_aspect: float = 1.0,
        transfer: str = "sdr",
        peak_nits: float | None = None,
        primaries: str | None = None,
    ) -> TensorSpec:
        """Describe a packed picture. The arguments are as for `Segment.image`."""
        display = pixel_aspect, transfer, peak_nits, primaries
        tags = matrix, range, siting, rotation, mirror, *display
        image, _, nbytes = lay_out(width, height, format, None, None, *tags)
        return cls((nbytes,), "uint8", image=image)

    @classmethod
    def of(cls, tensor: Tensor, name: str = "") -> TensorSpec:
        """Describe a tensor, leaving out where its bytes happen to lie."""
        if (image := tensor.image) is not None:
            packed = cls.picture(**_picture_arguments(image))
            assert packed.image is not None
            image = dataclasses.replace(packed.image, assumed=image.assumed)
            return dataclasses.replace(packed, name=name, image=image, dense=False)
        return cls(
            tuple(side or None for side in tensor.shape),
            tensor.dtype,
            name=name,
            layout=tensor.layout,
            quant=tensor.quant,
            tile=tensor.tile,
            dense=is_dense(tensor),
        )

    def __str__(self) -> str:
        if self.image is not None:
            return f"{self.image.width}x{self.image.height} {self.image.format}"
        shape = "x".join("?" if side is None else str(side) for side in self.shape) or "scalar"
        return f"{shape} {self.dtype}{' tiled' if self.tile else ''}"


def allocation(spec: TensorSpec, stride: int = 1) -> dict[str, Any]:
    """The arguments with which `Segment.pool` makes such tensors, their rows padded to `stride`."""
    rows = row_strides(spec, stride)
    if spec.image is not None:
        return _picture_arguments(spec.image) | ({"strides": rows} if stride > 1 else {})
    sides: Any = spec.storage_shape
    axis, strides, step = _row_axis(spec), list[int](), spec.dtype.itemsize
    for index in reversed(range(len(sides))):
        step = rows[0] if index == axis else step
        strides.insert(0, step)
        step *= sides[index]
    names = "shape", "dtype", "quant", "tile", "layout", "padding"
    return {name: getattr(spec, name) for name in names} | {"strides": strides}


def row_strides(thing: TensorSpec | Tensor, stride: int = 1) -> tuple[int, ...]:
    """The bytes from row to row in each plane: of a tensor as it is, or of a spec once padded.

    What has only one axis has no second row, and so suits any stride.
    """
    axis = _row_axis(thing)
    if thing.image is None and axis < 0:
        return (mmap.PAGESIZE,)
    if isinstance(thing, Tensor):
        return thing.image.strides if thing.image else (thing.strides[axis],)
    sides: Any = thing.storage_shape[axis + 1 :]
    rows = [p.row_bytes for p in thing.image.planes] if thing.image else [math.prod(sides)]
    return tuple(-(-row * thing.dtype.itemsize // stride) * stride for row in rows)


def _row_axis(thing: TensorSpec | Tensor) -> int:
    return len(thing.storage_shape) - (3 if thing.layout == "NHWC" else 2)


def _picture_arguments(image: ImageFormat) -> dict[str, Any]:
    return {name: getattr(image, name) for name in ("width", "height", "format", *TAGS)}


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements lie in C order, with no gaps."""
    if (image := tensor.image) is not None:
        packed, _, _ = lay_out(image.width, image.height, image.format)
        lies = image.strides, image.offsets
        return not tensor.borrowed and lies == (packed.strides, packed.offsets)
    return (
        is_packed(tensor.storage_shape, tensor.strides, tensor.dtype.itemsize) or not tensor.nbytes
    )


def footprint(spec: TensorSpec, stride: int = 1) -> int:
    """What one such tensor takes from its segment: whole pages."""
    nbytes = spec.nbytes or 0
    if stride > 1:
        lay = allocation(spec, stride)
        lay.pop("padding", None)
        nbytes = lay_out(**lay)[2] if spec.image else Geometry.of(**lay).end
    return whole_pages(nbytes + spec.padding)
