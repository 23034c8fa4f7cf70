"""What a viewer does to a picture and preprocessing does not: wide gamuts, and transparency."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neatctl.memory.tensor import Tensor

Pixels = NDArray[np.uint8]

# From linear light in these primaries, by their codes in ITU-T H.273, to BT.709's. DCI's white is
# adapted to D65 by the Bradford transform.
_TO_BT709 = {
    9: ((1.6605, -0.5876, -0.0729), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1188)),
    11: ((1.1575, -0.1550, -0.0025), (-0.0415, 1.0456, -0.0041), (-0.0180, -0.0786, 1.0966)),
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0982)),
}
_WHITE = 65535  # Linear light is kept in 16 bits, so that a table can encode it.
_BAND_ROWS = 32  # The floats of this many rows stay in the CPU's cache.


def to_srgb(pixels: Pixels, primaries: int) -> Pixels:
    """Convert RGB from one of `WIDE_PRIMARIES`. Colours outside sRGB's gamut are clipped."""
    decode, encode = _srgb_curve()
    matrix, out = np.array(_TO_BT709[primaries], np.float32), np.empty_like(pixels)
    for top in range(0, len(pixels), _BAND_ROWS):
        band = np.s_[top : top + _BAND_ROWS]
        light = decode.take(pixels[band]) @ matrix.T
        out[band] = encode.take(light.clip(0, _WHITE).astype(np.uint16))
    return out


def transparency(frame: Any, picture: Tensor) -> Pixels | None:
    """Return a PyAV frame's alpha, or None if it has none or is opaque.

    `picture` is the frame, borrowed or converted. An alpha of 0 throughout counts as none: 32-bit
    AVIs and screen captures leave that byte unset.
    """
    format = frame.format
    if not (format.has_palette or any(each.is_alpha for each in format.components)):
        return None
    if format.name in ("rgba", "bgra", "argb", "abgr"):
        alpha: Pixels = picture.map().planes[0][..., format.name.index("a")]
    else:
        alpha = frame.to_ndarray(format="rgba")[..., 3]
    return alpha if alpha.min() < 255 and alpha.any() else None


def over_white(pixels: Pixels, alpha: Pixels) -> Pixels:
    ink = (255 - pixels).astype(np.uint16) * alpha[..., None]
    return 255 - ((ink + 127) // 255).astype(np.uint8)


@functools.cache
def _srgb_curve() -> tuple[NDArray[np.float32], Pixels]:
    """Tables from a level to linear light, and from linear light to the nearest level."""
    halves = np.arange(511) / 510
    light = _WHITE * np.where(halves < 0.04045, halves / 12.92, ((halves + 0.055) / 1.055) ** 2.4)
    levels = np.searchsorted(light[1::2], np.arange(_WHITE + 1))
    return light[::2].astype(np.float32), levels.astype(np.uint8)
