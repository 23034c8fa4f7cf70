"""How a model wants its picture: the contract that drives preprocessing."""

from __future__ import annotations

import copy
import dataclasses
import math
import numbers
from dataclasses import dataclass, field
from typing import Any

from neatctl._native import choice, integer
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.preprocess import FITS, INTERPOLATIONS
from neatctl.imaging.tensor_struct import DTYPES
from neatctl.memory.geometry import LAYOUTS, Quant, check_dtype
from neatctl.pipeline.spec import TensorSpec

_SIDE_MAX = 16384
_CROP_PCT_MIN = 0.01
_NORMALISATION_MAX = 1.5  # Above 1, since a model may divide its pixels by 256.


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
    crop_pct: float | None = None
    """The fraction of each side that is kept, at the centre, after a crop or a stretch."""
    interpolation: str = "bilinear"
    quant: Quant | None = None
    channel_quant: tuple[Quant, ...] = ()
    """A scale and a zero point for each channel of the tensor, in place of `quant`."""
    tile: tuple[int, int] | None = None
    """Height and width of a tile."""
    assumed: frozenset[str] = frozenset()
    """The fields that nothing has stated. `Preprocess` refuses to assume both mean and std."""
    unsupported: tuple[tuple[str, str], ...] = ()
    """The fields that the model needs a value for which can't be had, each with the reason."""
    size_from_frame: tuple[int, int | None, int] | None = None
    """Keep the frame's aspect: the shorter side, a limit on the longer, and a divisor of both."""
    padding: int = field(default=0, compare=False)
    """The bytes to allocate after the tensor, for a runtime that reads past its end."""
    batch: int | None = field(default=1, compare=False)
    """How many pictures the model takes at once, or None if it takes any number."""

    def __post_init__(self) -> None:
        checked = {
            "size": check_sides("size", self.size),
            "tile": None if self.tile is None else check_sides("tile", self.tile),
            "mean": _check_channels("mean", self.mean),
            "std": _check_channels("std", self.std),
            "layout": choice(self.layout, "layout", LAYOUTS),
            "dtype": choice(_dtype_name(self.dtype), "dtype", DTYPES),
            "fit": choice(self.fit, "fit", FITS),
            "interpolation": choice(self.interpolation, "interpolation", INTERPOLATIONS),
            "channel_quant": tuple(Quant(*each) for each in self.channel_quant),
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
            raise InvalidArgumentError(f"std must be above 0, not {format_numbers(self.std)}")
        if (pct := self.crop_pct) is not None:
            if not (isinstance(pct, numbers.Real) and _CROP_PCT_MIN <= pct <= 1):
                raise InvalidArgumentError(
                    f"crop_pct must be a fraction up to 1, such as 0.875, not {pct!r}"
                )
            if self.fit == "letterbox":
                raise InvalidArgumentError("a letterbox crops nothing. Drop crop_pct, or the fit")
        if self.channel_quant and (self.quant or len(self.channel_quant) != self.channels):
            raise InvalidArgumentError("channel_quant needs one entry a channel, and no quant")
        for each in self.channel_quant:
            TensorSpec((1,), self.dtype, quant=each)  # Checks it.
        if self.batch is not None:
            integer(self.batch, "batch", 1)
        for limit in filter(None, self.size_from_frame or ()):
            integer(limit, "an edge of the size", 1, _SIDE_MAX)
        object.__setattr__(self, "quant", self.spec.quant)

    @property
    def normalised(self) -> bool:
        """Whether mean and std apply."""
        return bool(self.quant or self.channel_quant) or self.dtype.startswith("float")

    def _override(self, **values: Any) -> InputContract:
        """A copy with those of `values` that are not None, which then count as stated.

        `assumed` and `unsupported` are added to what is left of the old ones.
        """
        given = {name: value for name, value in values.items() if value is not None}
        if "crop_pct" in given and "fit" in self.assumed:
            given.setdefault("fit", "crop")
        # Each of these belongs to the value that is being replaced.
        if "fit" in given and choice(given["fit"], "fit", FITS) != self.fit:
            given.setdefault("crop_pct", None)
        if "size" in given:
            given.setdefault("size_from_frame", None)
        left = tuple(entry for entry in self.unsupported if entry[0] not in given)
        given["unsupported"] = left + given.get("unsupported", ())
        given["assumed"] = (self.assumed - given.keys()) | given.get("assumed", set())
        return dataclasses.replace(self, **given)

    def _with_one_scale(self) -> InputContract:
        """An equivalent contract with `channel_quant` folded into the mean and the std."""
        if not self.channel_quant:
            return self
        by_colour = self.channel_quant[:: -1 if self.bgr else 1] * (3 // self.channels)
        common = max(by_colour)
        channels = list(zip(self.mean, self.std, by_colour, strict=True))
        folded = copy.copy(self)  # Not checked again: a folded mean may lie outside 0 to 1.
        vars(folded).update(
            mean=tuple(
                m - (q.zero_point - common.zero_point) * q.scale * s for m, s, q in channels
            ),
            std=tuple(s * q.scale / common.scale for _, s, q in channels),
            quant=common,
            channel_quant=(),
        )
        return folded

    @property
    def spec(self) -> TensorSpec:
        """The shape, dtype, layout, quantisation and tiles of the tensor for one picture."""
        return self.batch_spec(1)

    def batch_spec(self, count: int) -> TensorSpec:
        """The same for a batch of `count` pictures."""
        width, height = self.size
        c = self.channels
        shape = (count, c, height, width) if self.layout == "NCHW" else (count, height, width, c)
        form: Any = {name: getattr(self, name) for name in ("layout", "quant", "tile", "padding")}
        return TensorSpec(shape, self.dtype, **form)


def format_numbers(values: tuple[float, ...]) -> str:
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
    if max(map(abs, values)) > _NORMALISATION_MAX:
        other = "the std" if name == "mean" else "the mean"
        raise InvalidArgumentError(
            f"{name} {','.join(f'{v:g}' for v in values)} looks meant for pixels in 0 to 255, but "
            f"it applies to pixels in 0 to 1. Divide it by 255: "
            f"{format_numbers(tuple(v / 255 for v in values))}. Divide {other} too, "
            "so that a std of 1 becomes 1/255"
        )
    return values * (3 // len(values))
