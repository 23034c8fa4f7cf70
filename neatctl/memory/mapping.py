"""The CPU's access to a buffer, as numpy arrays."""

import enum
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neatctl._native import _frames, encode
from neatctl.errors import InvalidArgumentError, ReleasedError
from neatctl.memory.image import ImageFormat


class MapMode(enum.IntEnum):
    """What the CPU or an engine does with a buffer."""

    READ = 1
    WRITE = 2
    READ_WRITE = 3


def check_mode(mode: MapMode) -> MapMode:
    """Return the mode, or say what the modes are."""
    if mode.__class__ is MapMode:
        return mode
    try:
        return MapMode(mode)
    except ValueError:
        raise InvalidArgumentError(
            f"{mode!r} is not a mode. Use MapMode.READ, MapMode.WRITE or MapMode.READ_WRITE"
        ) from None


class Mapping(_frames.Mapping):
    """CPU access to a buffer or a tensor, from its `map`. Close it, or use it in a `with`.

    An array that outlives the mapping stays valid, and keeps the buffer from being reused.
    """

    __slots__ = ()

    @property
    def planes(self) -> tuple[NDArray[Any], ...]:
        """The visible pixels of each plane of an image."""
        image, memory = self._image(), self.array
        return tuple(
            np.ndarray(plane.shape, plane.dtype, memory, offset, plane.strides(stride))
            for plane, offset, stride in zip(
                image.planes, image.offsets, image.strides, strict=True
            )
        )

    @property
    def plane_addresses(self) -> tuple[int, ...]:
        """This process's address of the first row of each plane of an image."""
        return tuple(map(self.address.__add__, self._image().offsets))

    def _live(self) -> Any:
        data = self._data
        if data is None:
            raise ReleasedError("this mapping is closed. Map the buffer again")
        return data

    def _image(self) -> ImageFormat:
        if self._geometry is None or self._geometry.image is None:
            raise InvalidArgumentError(
                "only an image has planes. Use .array, or describe the pixels with .image()"
            )
        return self._geometry.image

    @staticmethod
    def _call_site() -> bytes:
        """The file and line, outside this package, that is making a mapping. C calls this."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
            frame = frame.f_back
        return encode(f"{frame.f_code.co_filename}:{frame.f_lineno}")


_frames.provide(Mapping=Mapping, ndarray=np.ndarray, modes=(None, *MapMode))
