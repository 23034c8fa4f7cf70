"""Transparency, which a viewer shows and preprocessing ignores."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from neatctl.memory.tensor import Tensor

Pixels = NDArray[np.uint8]


def transparency(frame: Any, picture: Tensor) -> Pixels | None:
    """Return a PyAV frame's alpha, or None if it has none or is opaque.

    `picture` is the frame, borrowed or converted.
    """
    format = frame.format
    if not (format.has_palette or any(each.is_alpha for each in format.components)):
        return None
    if format.name in ("rgba", "bgra", "argb", "abgr"):
        alpha = packed_alpha(picture)
    else:
        alpha = frame.to_ndarray(format="rgba")[..., 3]
    return alpha if is_transparent(alpha) else None


def packed_alpha(picture: Tensor) -> Pixels:
    """View the A of a picture in RGBA, BGRA, ARGB or ABGR."""
    assert picture.image is not None
    return picture.map().planes[0][..., picture.image.format.index("A")]


def is_transparent(alpha: Pixels) -> bool:
    """An alpha of 0 throughout counts as none: 32-bit AVIs and screen captures leave it unset."""
    return bool(alpha.min() < 255 and alpha.any())


def over_white(pixels: Pixels, alpha: Pixels) -> Pixels:
    ink = (255 - pixels).astype(np.uint16) * alpha[..., None]
    return 255 - ((ink + 127) // 255).astype(np.uint8)
