"""A buffer: one allocation that the CPU and the engines both see."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from neatctl.memory._native import adopt, check, encode, ffi, integer, lib, nanoseconds, restarting
from neatctl.memory.errors import InvalidArgumentError, ReleasedError
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import lay_out
from neatctl.memory.mapping import MapMode, Mapping, check_mode, open_mapping
from neatctl.memory.tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import Self

    from neatctl.memory.segment import Segment

# The on_release callbacks that C still points to.
_pending: set[Any] = set()


def adopt_buffer(call: Callable[..., int], *args: Any) -> Any:
    """Return the handle on the `struct neat_buffer` that a call makes."""
    return adopt("struct neat_buffer **", lib.neat_buffer_release, call, *args)


class TensorBuffer:
    """A hold on a buffer, from `Segment.alloc` or a pool.

    The hold ends at `release`, at the end of a `with`, or with the last reference to this
    object. The memory is reused once no process, mapping, view or engine holds it.
    """

    __slots__ = ("__weakref__", "_handle", "_id", "_nbytes", "_segment")

    def __init__(self, handle: Any, segment: "Segment") -> None:
        self._handle = handle
        self._segment = segment
        self._id: int = lib.neat_buffer_get_id(handle)
        self._nbytes: int = lib.neat_buffer_get_nbytes(handle)

    @classmethod
    def import_dmabuf(
        cls, fd: int, on_release: Callable[[], object] | None = None
    ) -> "TensorBuffer":
        """Hold the memory behind a DMA-BUF; `fd` stays the caller's.

        `on_release` is called once, from any thread, after the last holder in any process.
        """
        from neatctl.memory.segment import Segment

        fd = integer(fd, "fd", 0, 2**31 - 1)
        if on_release is None:
            handle = adopt_buffer(lib.neat_buffer_import, fd, ffi.NULL, ffi.NULL)
        elif not callable(on_release):
            raise InvalidArgumentError(f"on_release is {on_release!r}. Give a function, or None")
        else:
            context = ffi.new_handle(on_release)
            handle = adopt_buffer(lib.neat_buffer_import, fd, lib.on_release, context)
            _pending.add(context)
        return cls(handle, Segment(lib.neat_buffer_get_segment(handle), is_open=False))

    @property
    def buffer_id(self) -> int:
        """The same in every process, and never reused."""
        return self._id

    @property
    def nbytes(self) -> int:
        """The size that was asked for."""
        return self._nbytes

    @property
    def segment(self) -> "Segment":
        """The segment that the buffer was carved from."""
        return self._segment

    @property
    def readonly(self) -> bool:
        """Whether this process may only read the buffer."""
        return bool(lib.neat_buffer_is_read_only(self._live()))

    @property
    def paddr(self) -> int | None:
        """The address for the segment's first device engine, or None if it has none."""
        paddr = ffi.new("uint64_t *")
        result = lib.neat_buffer_get_paddr(self._live(), ffi.NULL, paddr)
        if result == -errno.ENODEV:
            return None
        check(result)
        return int(paddr[0])

    @property
    def vaddr(self) -> int | None:
        """This process's address, or None while the CPU may not touch the buffer."""
        vaddr = ffi.new("void **")
        check(lib.neat_buffer_get_vaddr(self._live(), vaddr))
        return int(ffi.cast("uintptr_t", vaddr[0])) or None

    @property
    def triple(self) -> tuple[int, int | None, int | None]:
        """`(buffer_id, paddr, vaddr)`."""
        return self._id, self.paddr, self.vaddr

    def paddr_for(self, engine: str) -> int:
        """Return the address by which that device engine reaches the buffer."""
        paddr = ffi.new("uint64_t *")
        check(lib.neat_buffer_get_paddr(self._live(), encode(engine), paddr))
        return int(paddr[0])

    def map(
        self,
        mode: MapMode = MapMode.READ_WRITE,
        offset: int = 0,
        length: int | None = None,
        *,
        wait: bool = True,
        timeout: float | None = None,
    ) -> Mapping:
        """Give the CPU a range, once the engines are done with it and the caches are in step.

        With `wait=False`, do not wait for engines: to read behind a cyclic DMA.
        """
        if offset or length is not None:
            offset, length = self._range(offset, length)
            return self._map(mode, offset, length, wait, timeout, None)
        return self._map(mode, 0, self._nbytes, wait, timeout, None)

    @contextmanager
    def use(
        self,
        engine: str,
        mode: MapMode = MapMode.READ_WRITE,
        offset: int = 0,
        length: int | None = None,
        *,
        timeout: float | None = None,
    ) -> Iterator[int]:
        """Hand a range to a device engine for a `with` block, which gets the range's paddr."""
        arguments = encode(engine), check_mode(mode), *self._range(offset, length)
        with self._using(lib.neat_buffer_use, *arguments, nanoseconds(timeout)) as use:
            yield lib.neat_use_get_paddr(use)

    @contextmanager
    def use_fd(
        self, mode: MapMode = MapMode.READ_WRITE, *, timeout: float | None = None
    ) -> Iterator[int]:
        """Hand the buffer to an external engine for a `with` block, which gets a DMA-BUF fd.

        The fd is the same each time, so runtimes can cache it. Do not close it.
        """
        with self._using(lib.neat_buffer_use_fd, check_mode(mode), nanoseconds(timeout)) as use:
            yield lib.neat_use_get_fd(use)

    def export_dmabuf(self, mode: MapMode | None = None) -> int:
        """Return a new DMA-BUF fd, which holds the buffer until it is closed.

        It is read-only under `MapMode.READ`, or if the buffer is.
        """
        if mode is None:
            mode = MapMode.READ if self.readonly else MapMode.READ_WRITE
        fd = ffi.new("int *")
        check(lib.neat_buffer_export(self._live(), check_mode(mode), fd))
        return int(fd[0])

    def tensor(
        self,
        shape: Sequence[int] | int,
        dtype: DTypeLike,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        quant: tuple[float, int] | None = None,
        tile: tuple[int, int] | None = None,
        layout: str | None = None,
    ) -> Tensor:
        """View the buffer as a tensor. `strides` and `offset` are in bytes."""
        geometry = Geometry.of(shape, dtype, strides, offset, quant, tile, layout)
        self._check_fit(f"a {geometry.dtype} tensor {geometry.shape}", geometry.start, geometry.end)
        return Tensor(self, geometry, owner=False)

    def image(
        self,
        width: int,
        height: int,
        format: str,
        strides: Sequence[int] | None = None,
        offsets: Sequence[int] | None = None,
        matrix: str = "bt709",
        range: str | None = None,
        **orientation: Any,
    ) -> Tensor:
        """View the buffer as an image. The arguments are those of `Segment.image`."""
        image, span, _ = lay_out(
            width, height, format, strides, offsets, matrix=matrix, range=range, **orientation
        )
        self._check_fit(f"a {width}x{height} {image.format} image", 0, span)
        return Tensor(self, Geometry.of_bytes(self._nbytes, image), owner=False)

    def share(self) -> "TensorBuffer":
        """Return a second hold on the buffer, which is released on its own."""
        return TensorBuffer(self._live(), self._segment)

    def release(self) -> None:
        """End this hold. May be repeated."""
        self._handle = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._handle = None

    def __repr__(self) -> str:
        state = ", released" if self._handle is None else ""
        return f"<TensorBuffer {self._id}, {self._nbytes} bytes in {self._segment.name!r}{state}>"

    def _live(self) -> Any:
        handle = self._handle
        if handle is None:
            raise ReleasedError(
                f"buffer {self._id} was released. Keep it, or share() it, until done"
            )
        return handle

    def _range(self, offset: int, length: int | None) -> tuple[int, int]:
        offset = integer(offset, "offset", 0, self._nbytes - 1)
        rest = self._nbytes - offset
        return offset, rest if length is None else integer(length, "length", 1, rest)

    def _check_fit(self, what: str, start: int, end: int) -> None:
        self._live()
        if start < 0 or end > self._nbytes:
            raise InvalidArgumentError(
                f"{what} spans bytes {start} to {end}, but the buffer has {self._nbytes}. "
                "Use a larger buffer, or check the strides and offsets"
            )

    def _map(
        self,
        mode: MapMode,
        offset: int,
        length: int,
        wait: bool,
        timeout: float | None,
        geometry: Geometry | None,
    ) -> Mapping:
        mode = check_mode(mode)
        flags = 0 if wait else lib.NEAT_MAP_NO_WAIT
        limit = -1 if timeout is None else nanoseconds(timeout)
        labelled = self._segment._labels_views
        return open_mapping(self._live(), mode, offset, length, flags, limit, geometry, labelled)

    @contextmanager
    def _using(self, call: Callable[..., int], *args: Any) -> Iterator[Any]:
        out = ffi.new("struct neat_use **")
        try:
            check(restarting(call, self._live(), *args, out))
            yield out[0]
        finally:
            check(lib.neat_use_end(out[0]))


def _on_release(context: Any) -> None:
    callback = ffi.from_handle(context)
    _pending.discard(context)
    callback()


ffi.def_extern("on_release")(_on_release)
