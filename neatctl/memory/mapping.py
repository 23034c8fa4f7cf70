"""The CPU's access to a buffer, as numpy arrays."""

import enum
import sys
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from neatctl.memory._native import check, encode, ffi, lib, restarting
from neatctl.memory.errors import InvalidArgumentError, ReleasedError
from neatctl.memory.geometry import BYTES, Geometry
from neatctl.memory.image import ImageFormat

if TYPE_CHECKING:
    from typing_extensions import Self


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


class Mapping:
    """CPU access to a buffer or a tensor, from its `map`. Close it, or use it in a `with`.

    An array that outlives the mapping stays valid, and keeps the buffer from being reused.
    """

    __slots__ = ("_closer", "_data", "_geometry", "_length", "mode")

    def __init__(self, data: Any, geometry: Geometry | None, length: int, mode: MapMode) -> None:
        self._data = data
        self._geometry = geometry
        self._length = length
        self._closer: _Closer | None = None
        self.mode = mode

    @property
    def array(self) -> NDArray[Any]:
        """The tensor's elements, or the bytes of a buffer or an image. Read-only under READ."""
        memory = ffi.buffer(self._live(), self._length)
        if self.mode is MapMode.READ:
            # Over a read-only memoryview, numpy refuses to be made writable again.
            memory = memoryview(memory).toreadonly()
        array = np.frombuffer(memory, BYTES)
        g = self._geometry
        if g is None:
            return array
        return np.ndarray(g.storage_shape, g.dtype, array, g.offset - g.start, g.strides)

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
    def address(self) -> int:
        """This process's address of the first element."""
        g = self._geometry
        return int(ffi.cast("uintptr_t", self._live())) + (g.offset - g.start if g else 0)

    @property
    def plane_addresses(self) -> tuple[int, ...]:
        """This process's address of the first row of each plane of an image."""
        address = self.address
        return tuple(address + offset for offset in self._image().offsets)

    @property
    def plane_strides(self) -> tuple[int, ...]:
        """The bytes from one row to the next, in each plane of an image."""
        return self._image().strides

    def close(self) -> None:
        """Flush what was written, and let go. May be repeated."""
        data, closer = self._data, self._closer
        self._data = self._closer = None
        if data is None or closer is None:
            return
        survivor = weakref.ref(data)
        del data
        data = survivor()  # Keeps the C mapping open during the call below.
        result = closer.result if data is None else lib.neat_mapping_finish(closer.mapping)
        if result:
            check(result)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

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


class _Closer:
    """Closes the C mapping when the pointer to its data goes, which every view refers to."""

    __slots__ = ("mapping", "result")
    mapping: Any
    result: int

    def __call__(self, _: object) -> None:
        self.result = lib.neat_mapping_close(self.mapping)


def open_mapping(
    buffer: Any,
    mode: MapMode,
    offset: int,
    length: int,
    flags: int,
    timeout_ns: int,
    geometry: Geometry | None,
    labelled: bool,
) -> Mapping:
    """Map a range of a `struct neat_buffer`."""
    out = ffi.new("struct neat_mapping **")
    try:
        result = restarting(
            lib.neat_buffer_map, buffer, mode, offset, length, flags, timeout_ns, out
        )
        del buffer
        if result:
            check(result)
    except BaseException:
        lib.neat_mapping_close(out[0])
        raise
    closer = _Closer()
    closer.mapping, closer.result = out[0], 0
    data = ffi.gc(lib.neat_mapping_get_data(closer.mapping), closer)
    if labelled:
        lib.neat_mapping_set_label(closer.mapping, encode(_call_site()))
    mapping = Mapping(data, geometry, length, mode)
    mapping._closer = closer
    return mapping


def _call_site() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
