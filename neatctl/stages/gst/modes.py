"""What a camera can give, and which of that to ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from neatctl.errors import InvalidArgumentError
from neatctl.memory.image import pixel_format

USUAL_SIZE = 1920, 1080
USUAL_RATE = 30
JPEG, JPEG_CAPS = "MJPG", "image/jpeg"
# 29.97 frames a second will do for 30.
_RATE_TOLERANCE = 0.002


class Mode(NamedTuple):
    """A format, in one size or in ranges of them."""

    format: str
    """neat's name, or the camera's own if `native` is empty."""
    native: str
    """GStreamer's name, if neat reads the format."""
    widths: range
    heights: range
    rates: tuple[Fraction, ...] = ()
    """Frames a second, slowest first, where the camera lists them."""
    fourcc: int = 0
    separate: bool = False
    """Each plane has a buffer of its own."""
    current: bool = False
    """It is the format of the signal at an input such as HDMI, so it needs no scaling."""

    @property
    def size(self) -> str:
        smallest, largest = (f"{self.widths[end]}x{self.heights[end]}" for end in (0, -1))
        return smallest if smallest == largest else f"{smallest} to {largest}"

    @property
    def size_and_rates(self) -> str:
        rates = ", ".join(f"{float(rate):.4g}" for rate in self.rates)
        return f"{self.size} at {rates} fps" if rates else self.size


class Wish(NamedTuple):
    """None leaves a value to the camera."""

    width: int | None = None
    height: int | None = None
    fps: float | None = None
    format: str | None = None

    def __str__(self) -> str:
        size = f"{self.width or '?'}x{self.height or '?'}" if self.width or self.height else ""
        rate = f"at {self.fps:g} fps" if self.fps else ""
        return " ".join(filter(None, (size, self.format, rate))) or "a format that neat reads"


class Choice(NamedTuple):
    mode: Mode
    width: int
    height: int
    rate: Fraction

    def caps(self, size: bool = True, rate: bool = True) -> str:
        fields = [
            JPEG_CAPS if self.mode.format == JPEG else f"video/x-raw,format={self.mode.native}"
        ]
        if size:
            fields.append(f"width={self.width},height={self.height}")
        if rate:
            fields.append(f"framerate={self.rate.numerator}/{self.rate.denominator}")
        return ",".join(fields)


def names(native: str) -> tuple[str, str]:
    """A `Mode`'s format and native name, from GStreamer's name."""
    if native == JPEG_CAPS:
        return JPEG, native
    try:
        return pixel_format(native).name, native
    except InvalidArgumentError:
        return native, ""


def choose(modes: Sequence[Mode], wish: Wish) -> Choice | None:
    """Of those that meet the wish, the nearest to the usual: in rate first, then in size."""
    choices = [choice for mode in modes if (choice := _fit(mode, wish))]
    return min(choices, key=_distance, default=None)


def _fit(mode: Mode, wish: Wish) -> Choice | None:
    if not mode.native or wish.format not in (None, mode.format):
        return None
    aspect = USUAL_SIZE[0] / USUAL_SIZE[1]
    width = wish.width or _nearest(mode.widths, (wish.height or USUAL_SIZE[1]) * aspect)
    height = wish.height or _nearest(mode.heights, width / aspect)
    if width not in mode.widths or height not in mode.heights:
        return None
    wanted = wish.fps or USUAL_RATE
    rates = mode.rates or (Fraction(wanted).limit_denominator(1001),)
    # The slowest that is fast enough, or else the fastest.
    rate = next(
        (rate for rate in rates if float(rate) >= wanted * (1 - _RATE_TOLERANCE)), rates[-1]
    )
    if wish.fps and abs(float(rate) / wanted - 1) > _RATE_TOLERANCE:
        return None
    return Choice(mode, width, height, rate)


def _nearest(sides: range, side: float) -> int:
    return sides[min(max(round((side - sides.start) / sides.step), 0), len(sides) - 1)]


def _distance(choice: Choice) -> tuple[float, ...]:
    return (
        choice.mode.separate,
        not choice.mode.current,
        max(USUAL_RATE - round(choice.rate), 0),
        abs(math.log(choice.width * choice.height / math.prod(USUAL_SIZE))),
        choice.mode.format == "GRAY8",
        math.inf if choice.mode.format == JPEG else pixel_format(choice.mode.format).code,
    )


def summarise(modes: Sequence[Mode]) -> list[tuple[str, list[Mode]]]:
    """Formats that come in the same sizes and rates share an entry."""
    by_format: dict[str, dict[object, Mode]] = {}
    for mode in modes:
        by_format.setdefault(mode.format, {})[mode.size, mode.rates] = mode
    groups: dict[tuple[object, ...], list[str]] = {}
    for name, sizes in by_format.items():
        groups.setdefault(tuple(sizes), []).append(name)
    return [(" ".join(group), [*by_format[group[0]].values()]) for group in groups.values()]


def listing(modes: Sequence[Mode]) -> str:
    """The modes that neat reads, for an error message."""
    lines = []
    for formats, sizes in summarise([mode for mode in modes if mode.native]):
        lines.append(f"  {formats}:")
        lines += [f"    {mode.size_and_rates}" for mode in sizes]
    return "\n".join(lines) or "  none that neat reads"
