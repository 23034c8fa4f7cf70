"""The way back from a model's coordinates to the image's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neatctl.errors import InvalidArgumentError


@dataclass(frozen=True)
class Affine:
    """Where `preprocess` put an image.

    Coordinates are (x, y), and (0, 0) is the outer corner of the first pixel. The source is the
    image as stored, before its rotation and mirror.
    """

    matrix: tuple[tuple[float, float, float], tuple[float, float, float]]
    """Takes (x, y, 1) in the tensor to (x, y) in the source."""
    content: tuple[int, int, int, int]
    """The left, top, width and height of the part of the tensor that is not padding."""
    source_size: tuple[int, int]
    """The width and height of the source."""
    tensor_size: tuple[int, int] | None = None
    """The width and height of the tensor. None: `content` is at its centre."""

    def to_source(self, points: ArrayLike) -> NDArray[np.float64]:
        """Map points of shape (..., 2) to the source. Those in the padding land outside it."""
        matrix = np.array(self.matrix)
        mapped: NDArray[np.float64] = _points(points) @ matrix[:, :2].T + matrix[:, 2]
        return mapped


def _points(points: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(points, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"points must be (x, y) pairs of numbers: {error}") from None
    if array.shape == (0,):
        return array.reshape(0, 2)
    if array.shape[-1:] != (2,):
        raise InvalidArgumentError(
            f"points have shape {array.shape}, but their last axis must be (x, y). "
            "For boxes, give boxes.reshape(-1, 2, 2)"
        )
    return array
