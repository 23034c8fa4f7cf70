"""Painting on a picture in its own pixel format, in the coordinates in which a player shows it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import neatctl as neat

Colour = tuple[float, float, float]
"""Red, green and blue, from 0 to 1."""

# The weights of red and of blue in the luma.
_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
# The signal level of white graphics, from ITU-R BT.2408. Full level would dazzle on an HDR screen.
_WHITE = {"sdr": 1.0, "pq": 0.58, "hlg": 0.75}
_TEN_BITS = {"P010": 6, "I010": 0, "I210": 0, "I410": 0}  # With their shift in a 16-bit word.


class Canvas:
    """Views of a mapped picture's components. What falls outside the picture is left out."""

    def __init__(self, image: neat.ImageFormat, planes: Sequence[NDArray[Any]]) -> None:
        self._image = image
        turned = bool(image.rotation % 180)
        self.width, self.height = (image.width, image.height)[:: -1 if turned else 1]
        self._components: list[tuple[str, NDArray[Any], int, int]] = []
        for name, samples in _components(image, planes).items():
            steps = [1 + (samples.shape[0] < image.height), 1 + (samples.shape[1] < image.width)]
            down, across = steps[:: -1 if turned else 1]
            self._components.append((name, self.upright(samples), down, across))

    def upright(self, stored: NDArray[Any]) -> NDArray[Any]:
        """View rows and columns that lie as the frame is stored, as a player shows them."""
        turned = np.rot90(stored, -self._image.rotation // 90)
        return turned[:, ::-1] if self._image.mirror else turned

    def place(self, points: ArrayLike) -> NDArray[np.float64]:
        """Map rows of (x, y) from the stored frame to the canvas."""
        x, y = np.asarray(points, np.float64).reshape(-1, 2).T
        width, height = self._image.width, self._image.height
        for _ in range(self._image.rotation // 90):
            x, y, width, height = height - y, x, height, width
        return np.stack([width - x if self._image.mirror else x, y], axis=1)

    def fill(self, left: int, top: int, right: int, bottom: int, colour: Colour) -> None:
        left, top = max(left, 0), max(top, 0)
        right, bottom = min(right, self.width), min(bottom, self.height)
        if left >= right or top >= bottom:
            return
        levels = self._levels(colour)
        for name, samples, down, across in self._components:
            rows = slice(top // down, -(-bottom // down))
            samples[rows, left // across : -(-right // across)] = levels[name]

    def blend(self, left: int, top: int, opacity: NDArray[np.float32], colour: Colour) -> None:
        """Mix the colour into the pixels from that corner on, each by its opacity, 0 to 1."""
        opacity = opacity[max(-top, 0) :, max(-left, 0) :]
        left, top = max(left, 0), max(top, 0)
        levels, unit = self._levels(colour), 1 << _TEN_BITS.get(self._image.format, 0)
        for name, samples, down, across in self._components:
            weights = opacity[-top % down :: down, -left % across :: across]
            area = samples[-(-top // down) :, -(-left // across) :]
            area = area[: weights.shape[0], : weights.shape[1]]
            weights = weights[: area.shape[0], : area.shape[1]]
            mixed = area + weights * (np.float32(levels[name]) - area)
            area[...] = np.rint(mixed / unit) * unit

    def _levels(self, colour: Colour) -> dict[str, int]:
        image = self._image
        return _levels(colour, image.format, image.matrix, image.range, image.transfer)


def _components(image: neat.ImageFormat, planes: Sequence[NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """An array of rows and columns for each of Y, U and V, or of R, G and B."""
    format, first = image.format, planes[0]
    if format == "GRAY8":
        return {"Y": first}
    if image.is_rgb:
        channels = planes if len(planes) > 1 else first.transpose(2, 0, 1)
        return dict(zip(format, channels, strict=False))
    if len(planes) == 1:  # The name lists the four bytes of two pixels.
        chroma = {c: first[:, format.index(c) // 2 :: 2, format.index(c) % 2] for c in "UV"}
        return {"Y": first[:, : image.width, format.index("Y")], **chroma}
    order = "VU" if format in ("NV21", "YV12") else "UV"
    pair = planes[1:] if len(planes) == 3 else planes[1].transpose(2, 0, 1)
    return {"Y": first, **dict(zip(order, pair, strict=True))}


@functools.lru_cache(maxsize=1024)
def _levels(colour: Colour, format: str, matrix: str, range: str, transfer: str) -> dict[str, int]:
    """The stored value of each component."""
    red, green, blue = (each * _WHITE[transfer] for each in colour)
    k_red, k_blue = _WEIGHTS[matrix]
    luma = k_red * red + (1 - k_red - k_blue) * green + k_blue * blue
    scale = 4 if format in _TEN_BITS else 1
    top = 256 * scale - 1
    black, span, swing = (0, top, top) if range == "full" else (scale * n for n in (16, 219, 224))
    levels = {n: black + span * v for n, v in zip("RGBY", (red, green, blue, luma), strict=True)}
    levels["U"] = 128 * scale + swing * (blue - luma) / (2 - 2 * k_blue)
    levels["V"] = 128 * scale + swing * (red - luma) / (2 - 2 * k_red)
    levels["A"] = top
    return {n: min(round(level), top) << _TEN_BITS.get(format, 0) for n, level in levels.items()}
