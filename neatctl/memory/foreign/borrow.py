"""Memory that something else owns: a numpy array, or a decoder's frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neatctl.errors import AccessError, InvalidArgumentError, ReleasedError, UnsupportedError
from neatctl.memory.foreign import pyav
from neatctl.memory.geometry import Geometry, check_dtype, guess_layout
from neatctl.memory.image import TAGS, ImageFormat, Plane, describe, pixel_format, plane_shapes
from neatctl.memory.mapping import MapMode, Mapping, check_mode

_READ = MapMode.READ


class _Foreign(NamedTuple):
    source: Any  # keeps the memory alive
    array: NDArray[Any] | None  # None if the planes are separate allocations
    addresses: tuple[int, ...]


class _Pointer:
    """Lets numpy view an address, and keeps the owner of that memory alive for the view."""

    def __init__(self, owner: Any, address: int, plane: Plane, stride: int, readonly: bool) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, readonly),
            "shape": plane.shape,
            "typestr": plane.dtype.str,
            "strides": plane.strides(stride),
        }


class _BorrowedMapping(Mapping):
    __slots__ = ()

    @property
    def array(self) -> NDArray[Any]:
        foreign: _Foreign = self._live()
        if foreign.array is None:
            raise UnsupportedError("the planes of this image are separate. Use map(...).planes")
        view = foreign.array.view()
        if self.mode is MapMode.READ:
            view.flags.writeable = False
        return view

    @property
    def planes(self) -> tuple[NDArray[Any], ...]:
        foreign, image = self._live(), self._image()
        return tuple(
            np.asarray(_Pointer(foreign.source, address, plane, stride, self.mode is MapMode.READ))
            for address, plane, stride in zip(
                foreign.addresses, image.planes, image.strides, strict=True
            )
        )

    @property
    def address(self) -> int:
        return int(self._live().addresses[0])

    @property
    def plane_addresses(self) -> tuple[int, ...]:
        self._image()
        foreign: _Foreign = self._data or self._live()
        return foreign.addresses


class Borrowed:
    """Takes the place of a TensorBuffer under a borrowed tensor."""

    __slots__ = ("_foreign", "_protected", "_readonly")

    def __init__(self, foreign: _Foreign | None, readonly: bool) -> None:
        self._foreign = foreign
        self._readonly = readonly
        self._protected = False  # Read-only for now: the stages of a pipeline share it.

    @property
    def readonly(self) -> bool:
        return self._readonly or self._protected

    def share(self, *, readonly: bool = False) -> "Borrowed":
        return Borrowed(self._live(), bool(readonly) or self.readonly)

    def release(self) -> None:
        self._foreign = None

    def _live(self) -> _Foreign:
        foreign = self._foreign
        if foreign is None:
            raise ReleasedError("this borrowed tensor was released. Borrow its source again")
        return foreign

    def map(self, mode: MapMode | None, geometry: Geometry) -> Mapping:
        if mode is None:
            mode = _READ if self.readonly else MapMode.READ_WRITE
        elif mode is not _READ:
            mode = check_mode(mode)
        if mode is not _READ and self.readonly:
            raise AccessError(
                "this tensor is borrowed read-only (a decoder may still predict from its frames). "
                "Map it with MapMode.READ, and write to a tensor of your own. A stage that "
                "changes its input must say in_place=True in its contract"
            )
        return _BorrowedMapping(self._foreign or self._live(), geometry, mode)


def borrow(source: Any, format: str | None, *colour: Any) -> tuple[Borrowed, Geometry]:
    """Describe `source`; `colour` has a value, or None, for each of `TAGS`."""
    if pyav.is_video_frame(source):
        geometry, addresses = pyav.read(source, format, *colour)
        return Borrowed(_Foreign(source, None, addresses), True), geometry
    if format is None:
        if any(value is not None for value in colour):
            raise InvalidArgumentError("only an image has colour or rotation. Give its format too")
        array = _as_array(source)
        foreign = _Foreign(array, array, (array.ctypes.data,))
        return Borrowed(foreign, not array.flags.writeable), _geometry(array)

    whole = None if isinstance(source, list | tuple) else _as_array(source)
    planes = [_as_array(plane) for plane in source] if whole is None else _split(whole, format)
    width, height = _check_planes(planes, format)
    # numpy gives an axis of length 1 any stride.
    strides = tuple(p.strides[0] if len(p) > 1 else p[0].nbytes for p in planes)
    tags = dict(zip(TAGS, colour, strict=True))
    image = describe(format, width, height, strides, (0,) * len(planes), **tags)
    foreign = _Foreign(planes, whole, tuple(plane.ctypes.data for plane in planes))
    memory = Borrowed(foreign, not all(plane.flags.writeable for plane in planes))
    if whole is None:
        return memory, Geometry.of_bytes(sum(plane.nbytes for plane in planes), image)
    return memory, replace(_geometry(whole), image=image)


def crop_image(
    mapping: Mapping, top: int, bottom: int, left: int, right: int
) -> tuple[Borrowed, Geometry]:
    """Borrow a mapped image without these margins."""
    image, corners = crop_corners(mapping._image(), top, bottom, left, right)
    planes = [
        plane[row : row + part.shape[0], column : column + part.shape[1]]
        for plane, part, (row, column) in zip(mapping.planes, image.planes, corners, strict=True)
    ]
    memory = Borrowed(_Foreign(planes, None, tuple(plane.ctypes.data for plane in planes)), True)
    return memory, Geometry.of_bytes(sum(plane.nbytes for plane in planes), image)


def crop_corners(
    image: ImageFormat, top: int, bottom: int, left: int, right: int
) -> tuple[ImageFormat, list[tuple[int, int]]]:
    """Return the image at its cropped size, and the row and column where each plane then starts.

    Margins that leave nothing are ignored.
    """
    if image.format in ("YUYV", "UYVY", "YVYU"):  # A row starts with a whole pair of pixels.
        left += left % 2
    width, height = image.width - left - right, image.height - top - bottom
    if width < 1 or height < 1:
        top, left, width, height = 0, 0, image.width, image.height
    corners = [
        (top if rows >= image.height else top // 2, left if columns >= image.width else left // 2)
        for rows, columns, *_ in (plane.shape for plane in image.planes)
    ]
    return replace(image, width=width, height=height), corners


def _as_array(source: Any) -> NDArray[Any]:
    """Return a view of its own, so that a later change to the source's shape can't mislead."""
    try:
        if isinstance(source, np.ndarray):
            array = source.view(np.ndarray)
        elif hasattr(source, "__dlpack__"):
            array = np.from_dlpack(source)
        else:
            array = np.asarray(memoryview(source))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InvalidArgumentError(
            f"can't borrow a {type(source).__name__} without a copy. Give a numpy array, a PyAV "
            "video frame, or an object that exports CPU memory through DLPack or a buffer"
        ) from error
    check_dtype(array.dtype)
    return array


def _geometry(array: NDArray[Any]) -> Geometry:
    shape, layout = array.shape, guess_layout(array.shape)
    return Geometry(shape, array.dtype, shape, array.strides, 0, 0, array.nbytes, layout=layout)


def _split(array: NDArray[Any], format: str) -> list[NDArray[Any]]:
    """Find the planes in one array: the only one, a stack of them, or their rows end to end."""
    count = pixel_format(format).planes
    if count == 1:
        return [array]
    if array.ndim == 3 and len(array) == count:
        return list(array)
    if array.ndim == 2 and array.size:
        rows, width = array.shape
        rows_per_luma_row = sum(np.prod(p.shape) for p in plane_shapes(format, 2, 2)) / 4
        shapes = [p.shape for p in plane_shapes(format, width, int(rows / rows_per_luma_row) or 1)]
        sizes = [int(np.prod(shape)) for shape in shapes]
        if sum(sizes) == array.size and array.flags.c_contiguous:
            parts = np.split(array.reshape(-1), np.cumsum(sizes)[:-1])
            return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        if sum(sizes) == array.size and all(np.prod(shape[1:]) == width for shape in shapes):
            return np.split(array, np.cumsum([shape[0] for shape in shapes])[:-1])
    raise InvalidArgumentError(
        f"can't find the {count} planes of {format} in an array of shape {array.shape}. Give their "
        "rows end to end in one contiguous array, or a list of one array for each plane"
    )


def _check_planes(planes: Sequence[NDArray[Any]], format: str) -> tuple[int, int]:
    """Return the width and height, if the arrays are that image's planes, with packed rows."""
    first = planes[0] if planes else np.empty(0)
    if first.ndim not in (2, 3) or not first.size:
        raise InvalidArgumentError(f"an array of shape {first.shape} is not a plane of {format}")
    height, width = first.shape[:2]
    wanted = plane_shapes(format, width, height)
    if len(planes) != len(wanted) or any(
        array.dtype != plane.dtype
        or array.shape not in (plane.shape, (*plane.shape, 1), _rows_of(plane))
        for array, plane in zip(planes, wanted, strict=True)
    ):
        given = ", ".join(f"{array.dtype} {array.shape}" for array in planes)
        needed = ", ".join(f"{plane.dtype} {plane.shape}" for plane in wanted)
        raise InvalidArgumentError(f"{width}x{height} {format} needs {needed}, but got {given}")
    for array in planes:
        if not array[0].flags.c_contiguous or (
            len(array) > 1 and abs(array.strides[0]) < array[0].nbytes
        ):
            raise InvalidArgumentError(
                f"can't borrow an image with strides {array.strides}: the pixels of a row must lie "
                "side by side. Use numpy.ascontiguousarray, or say BGR or a rotation instead"
            )
    return width, height


def _rows_of(plane: Plane) -> tuple[int, int]:
    return plane.shape[0], plane.row_bytes // plane.dtype.itemsize
