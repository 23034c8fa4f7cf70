"""A tensor: a typed view of a buffer, or of memory that something else owns."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from neatctl._native import _frames, integer
from neatctl.errors import AccessError, InvalidArgumentError, NeatError, UnsupportedError
from neatctl.memory.foreign.borrow import Borrowed, borrow
from neatctl.memory.geometry import Geometry, Quant
from neatctl.memory.image import ImageFormat
from neatctl.memory.mapping import MapMode, Mapping

if TYPE_CHECKING:
    from neatctl.memory.buffer import TensorBuffer
    from neatctl.memory.segment import Segment

_DLPACK_CPU = 1


@functools.cache
def _as_buffer_error(kind: type) -> type[NeatError]:
    """Return a subclass that is also the BufferError with which DLPack refuses an export."""

    def reduce(error: NeatError) -> tuple[Any, ...]:  # Pickle can't import this class.
        return kind, error.args, error.__dict__

    members = {"__module__": kind.__module__, "__reduce__": reduce}
    return type(kind.__name__, (kind, BufferError), members)


@functools.lru_cache(maxsize=1024)
def _narrowed(g: Geometry, start: int, shape: tuple[int, ...]) -> Geometry:
    offset = g.offset + start * g.strides[0]
    return Geometry.of(shape, g.dtype, g.strides, offset, g.quant, g.tile, g.layout)


class Tensor(_frames.Tensor):
    """A view of a buffer, from a segment, a buffer, a pool or `Tensor.borrow`.

    The elements of an image are its bytes; `map(...).planes` gives its pixels.
    """

    __slots__ = ("__weakref__",)

    @classmethod
    def borrow(
        cls,
        source: Any,
        format: str | None = None,
        *,
        matrix: str | None = None,
        range: str | None = None,
        siting: str | None = None,
        rotation: int | None = None,
        mirror: bool | None = None,
        pixel_aspect: float | None = None,
        transfer: str | None = None,
        peak_nits: float | None = None,
        primaries: str | None = None,
    ) -> "Tensor":
        """View an array or a PyAV frame without copying it. A frame is read-only.

        With `format`, an array, or a sequence of one array per plane, is an image. The other
        arguments override what a frame says of itself.
        """
        display = pixel_aspect, transfer, peak_nits, primaries
        tags = matrix, range, siting, rotation, mirror, *display
        memory, geometry = borrow(source, format, *tags)
        return cls(memory, geometry, True)

    @property
    def buffer(self) -> "TensorBuffer | None":
        """The buffer under the tensor; None if it is borrowed."""
        return None if isinstance(self._memory, Borrowed) else self._memory

    @property
    def segment(self) -> "Segment | None":
        """The buffer's segment; None if the tensor is borrowed."""
        return None if isinstance(self._memory, Borrowed) else self._memory.segment

    @property
    def borrowed(self) -> bool:
        """Whether something other than neat owns the memory."""
        return isinstance(self._memory, Borrowed)

    @property
    def readonly(self) -> bool:
        """Whether the tensor may only be read."""
        return self._memory.readonly

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape, whether or not the tensor is tiled."""
        return self._geometry.shape

    @property
    def storage_shape(self) -> tuple[int, ...]:
        """The shape of the arrays over it: `shape`, unless it is tiled.

        Tiled NCHW is (N, tiles down, tiles across, C, tile height, tile width); tiled NHWC has
        C last. Tiles at the edges are padded to full size.
        """
        return self._geometry.storage_shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored elements."""
        return self._geometry.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes between neighbours along each axis of `storage_shape`."""
        return self._geometry.strides

    @property
    def offset(self) -> int:
        """The bytes from the start of the buffer to the first element."""
        return self._geometry.offset

    @property
    def nbytes(self) -> int:
        """The bytes in the stored elements."""
        return math.prod(self._geometry.storage_shape) * self._geometry.dtype.itemsize

    @property
    def quant(self) -> Quant | None:
        """The scale and zero point of a quantised tensor."""
        return self._geometry.quant

    @property
    def tile(self) -> tuple[int, int] | None:
        """The height and width of the tiles of a tiled tensor."""
        return self._geometry.tile

    @property
    def layout(self) -> str | None:
        """NCHW or NHWC, as given or as the shape suggests."""
        return self._geometry.layout

    @property
    def image(self) -> ImageFormat | None:
        """The format, size and colour of an image."""
        return self._geometry.image

    @property
    def meta(self) -> Any:
        """What was sent with it through a channel, or None."""
        return None if self.buffer is None else self.buffer.meta

    @property
    def timestamp_ns(self) -> int | None:
        """The time that was sent with it through a channel, or None."""
        return None if self.buffer is None else self.buffer.timestamp_ns

    @property
    def sequence(self) -> int | None:
        """How many items its publisher had sent before it, or None."""
        return None if self.buffer is None else self.buffer.sequence

    def peek(self, index: Sequence[int] | int) -> Any:
        """Return one stored element. Needs a `direct` segment."""
        mapping, at = self._map_element(index, MapMode.READ, "peek")
        with mapping:
            return mapping.array[at].item()

    def poke(self, index: Sequence[int] | int, value: Any) -> None:
        """Store one element. Needs a `direct` segment."""
        mapping, at = self._map_element(index, MapMode.WRITE, "poke")
        with mapping:
            try:
                mapping.array[at] = value
            except (OverflowError, TypeError, ValueError) as error:
                raise InvalidArgumentError(f"can't store {value!r} as {self.dtype}") from error

    def share(self, *, readonly: bool = False) -> "Tensor":
        """Return a second hold on the tensor, which is released on its own.

        With `readonly`, or if this hold is read-only, nothing can be written through it.
        """
        return Tensor(self._memory.share(readonly=readonly), self._geometry, owner=True)

    __copy__ = share

    def narrow(self, start: int, length: int) -> "Tensor":
        """View `length` items of the first axis from `start` on, such as a part of a batch."""
        g = self._geometry
        if g.image is not None or not g.shape:
            raise InvalidArgumentError(f"{self!r} has no axis of items to narrow")
        start = integer(start, "start", 0, g.shape[0] - 1)
        shape = (integer(length, "length", 1, g.shape[0] - start), *g.shape[1:])
        if not self.borrowed:
            return Tensor(self._memory, _narrowed(g, start, shape), False)
        part = Tensor.borrow(self.map().array[start : start + length])
        kept = replace(part._geometry, shape=shape, quant=g.quant, tile=g.tile, layout=g.layout)
        return Tensor(part._memory, kept, True)

    def to(self, segment: "Segment | str") -> "Tensor":
        """Copy the tensor into a segment, packed. If it is there already, `share` it."""
        from neatctl.memory import copies

        return copies.to_segment(self, segment)

    def clone(self) -> "Tensor":
        """Return a packed, writable copy.

        The copy is in the same segment if that has room, and otherwise in plain memory, as is the
        copy of a borrowed tensor.
        """
        from neatctl.memory import copies

        return copies.duplicate(self, "clone")

    def contiguous(self) -> "Tensor":
        """`clone` the tensor if it is strided or has padded rows, and otherwise `share` it."""
        from neatctl.memory import copies

        return self.share() if copies.is_contiguous(self) else copies.duplicate(self, "contiguous")

    def __reduce__(self) -> tuple[Any, ...]:
        from neatctl.memory.pickling.reducers import reduce_to_bytes

        return reduce_to_bytes(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Return a view, whose mapping lasts as long as it does. Needs a `direct` segment."""
        self._need_direct("export")
        array = self.map().array
        if dtype is None or array.dtype == dtype:
            return array.copy() if copy else array
        if copy is False:
            raise InvalidArgumentError(f"{self.dtype} can't be read as {dtype} without a copy")
        return array.astype(dtype)

    def __dlpack__(self, **options: Any) -> Any:
        try:
            if min(self.strides, default=0) < 0 and not options.get("copy"):
                # Some consumers abort the process on them.
                raise UnsupportedError(
                    "negative strides can't go through DLPack. Use numpy.asarray"
                )
            return self.__array__().__dlpack__(**options)
        except NeatError as error:
            kind: type = type(error)
            refusal = _as_buffer_error(kind)(*error.args)
            refusal.errno = error.errno
            raise refusal from None

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def __repr__(self) -> str:
        image, segment = self.image, self.segment
        what = f"{self.dtype} {self.shape}"
        if image is not None:
            what = f"{image.format} {image.width}x{image.height}"
        return f"<Tensor {what}, {'borrowed' if segment is None else f'in {segment.name!r}'}>"

    def _need_direct(self, verb: str) -> None:
        segment = self.segment
        if segment is not None and segment.cpu != "direct":
            way = "Use `with tensor.map(...)`, or create" if segment.cpu == "explicit" else "Create"
            raise AccessError(
                f"can't {verb} a tensor in segment '{segment.name}', whose CPU level is "
                f"{segment.cpu}. {way} the segment with cpu='direct'"
            )

    def _map_element(
        self, index: Sequence[int] | int, mode: MapMode, verb: str
    ) -> tuple[Mapping, tuple[int, ...]]:
        self._need_direct(verb)
        g = self._geometry
        at = g.locate(index)
        if self.borrowed:
            return self.map(mode), at
        # Only these bytes are synced, and only an engine that has them is waited for.
        start = g.offset + sum(i * step for i, step in zip(at, g.strides, strict=True))
        one = Geometry((), g.dtype, (), (), start, start, start + g.dtype.itemsize)
        return Tensor(self._memory, one, owner=False).map(mode), ()


_frames.provide(Tensor=Tensor)
