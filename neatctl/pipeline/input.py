"""How a model wants its picture: the contract that drives preprocessing."""

from __future__ import annotations

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import Any

from neatctl._native import choice
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.preprocess import DTYPES, FITS
from neatctl.memory.geometry import LAYOUTS, Quant, check_dtype
from neatctl.pipeline.spec import TensorSpec

_SIDE_MAX = 16384


@dataclass(frozen=True, kw_only=True)
class InputContract:
    """The tensor that a model takes, which holds (RGB / 255 - mean) / std.

    Without `quant`, a uint8 tensor holds plain pixels, and an int8 one pixels less 128.
    """

    size: tuple[int, int]
    """Width and height."""
    channels: int = 3
    """3, or 1 for a model that takes the luma."""
    layout: str = "NCHW"
    dtype: str = "float32"
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    bgr: bool = False
    fit: str = "stretch"
    pad: int = 114
    antialias: bool = False
    quant: Quant | None = None
    tile: tuple[int, int] | None = None
    """Height and width of a tile."""
    assumed: frozenset[str] = frozenset()
    """The fields whose values are only a guess."""

    def __post_init__(self) -> None:
        checked = {
            "size": check_sides("size", self.size),
            "tile": None if self.tile is None else check_sides("tile", self.tile),
            "mean": _check_channels("mean", self.mean),
            "std": _check_channels("std", self.std),
            "layout": choice(self.layout, "layout", LAYOUTS),
            "dtype": choice(_dtype_name(self.dtype), "dtype", DTYPES),
            "fit": choice(self.fit, "fit", FITS),
            "assumed": frozenset(self.assumed),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        for name in ("bgr", "antialias"):
            if (flag := getattr(self, name)) not in (True, False):
                raise InvalidArgumentError(f"{name} must be true or false, not {flag!r}")
        if self.channels not in (1, 3):
            raise InvalidArgumentError(f"channels must be 3 or 1, not {self.channels!r}")
        if self.channels == 1 and max(len(set(self.mean)), len(set(self.std))) > 1:
            raise InvalidArgumentError("the input is grey, so mean and std must be one number each")
        if self.pad not in range(256):
            raise InvalidArgumentError(f"pad must be a grey level from 0 to 255, not {self.pad!r}")
        if min(self.std) <= 0:
            raise InvalidArgumentError(f"std must be above 0, not {spell(self.std)}")
        object.__setattr__(self, "quant", self.spec.quant)

    @property
    def normalised(self) -> bool:
        """Whether mean and std apply."""
        return self.quant is not None or self.dtype.startswith("float")

    def _override(self, **values: Any) -> InputContract:
        """A copy with those of `values` that are not None. They no longer count as assumed."""
        given = {name: value for name, value in values.items() if value is not None}
        return dataclasses.replace(self, **given, assumed=self.assumed - set(given))

    @property
    def spec(self) -> TensorSpec:
        """The shape, dtype, layout, quantisation and tiles of the tensor."""
        width, height = self.size
        c = self.channels
        shape = (1, c, height, width) if self.layout == "NCHW" else (1, height, width, c)
        return TensorSpec(shape, self.dtype, layout=self.layout, quant=self.quant, tile=self.tile)


def spell(values: tuple[float, ...]) -> str:
    """Numbers as --mean takes them."""
    return ",".join(f"{value:.4g}" for value in (values[:1] if len(set(values)) == 1 else values))


def check_sides(name: str, value: Any) -> tuple[int, int]:
    sides = tuple(value) if isinstance(value, (tuple, list)) else (value, value)
    if len(sides) != 2 or not all(
        isinstance(side, numbers.Integral) and 1 <= int(side) <= _SIDE_MAX for side in sides
    ):
        raise InvalidArgumentError(
            f"{name} must be one or two whole numbers from 1 to {_SIDE_MAX}, not {value!r}"
        )
    return int(sides[0]), int(sides[1])


def _dtype_name(dtype: Any) -> str:
    return dtype if isinstance(dtype, str) else str(check_dtype(dtype))


def _check_channels(name: str, value: Any) -> tuple[float, ...]:
    try:
        values = (float(value),) if isinstance(value, numbers.Real) else tuple(map(float, value))
    except (TypeError, ValueError, OverflowError):
        values = ()
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise InvalidArgumentError(f"{name} must be one or three numbers, not {value!r}")
    if max(map(abs, values)) > 1:
        other = "the std" if name == "mean" else "the mean"
        raise InvalidArgumentError(
            f"{name} {','.join(f'{v:g}' for v in values)} looks meant for pixels in 0 to 255, but "
            f"it applies to pixels in 0 to 1. Divide it by 255: "
            f"{spell(tuple(v / 255 for v in values))}. Divide {other} too, so that a std of 1 "
            "becomes 1/255"
        )
    return values * (3 // len(values))
