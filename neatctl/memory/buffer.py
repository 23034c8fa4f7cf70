"""A buffer: one allocation that the CPU and the engines both see."""

import errno
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.typing import DTypeLike

from neatctl._native import _frames, address_of, adopt, check, encode, ffi, integer, lib
from neatctl.errors import AccessError, BackendError, InvalidArgumentError, ReleasedError
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import lay_out
from neatctl.memory.job import Begin, Job, Use, begin_job
from neatctl.memory.mapping import MapMode, check_mode
from neatctl.memory.process import layouts
from neatctl.memory.tensor import Tensor

if TYPE_CHECKING:
    from neatctl.memory.segment import Segment

# The on_release callbacks that C still points to.
_pending: set[Any] = set()


def adopt_buffer(segment: "Segment", call: Callable[..., int], *args: Any) -> "TensorBuffer":
    """Return a hold on the buffer that a call on `segment` makes."""
    handle = adopt("struct neat_buffer **", lib.neat_buffer_release, call, *args)
    return TensorBuffer._at(address_of(handle), segment)


def received_buffer(call: Callable[..., int], *args: Any) -> "TensorBuffer":
    """Return a hold on a buffer that a call imports or receives, with a Segment to describe it."""
    from neatctl.memory.segment import segment_at

    handle = adopt("struct neat_buffer **", lib.neat_buffer_release, call, *args)
    segment = segment_at(address_of(lib.neat_buffer_get_segment(handle)))
    return TensorBuffer._at(address_of(handle), segment)


class TensorBuffer(_frames.TensorBuffer):
    """A hold on a buffer, from `Segment.alloc` or a pool.

    The hold ends at `release`, at the end of a `with`, or with the last reference to this
    object. The memory is reused once no process, mapping, view or engine holds it.
    """

    __slots__ = ("__weakref__", "_decoded_meta")

    @classmethod
    def import_dmabuf(
        cls, fd: int, on_release: Callable[[], object] | None = None
    ) -> "TensorBuffer":
        """Hold the memory behind a DMA-BUF; `fd` stays the caller's.

        `on_release` is called once, from any thread, after the last holder in any process.
        """
        fd = integer(fd, "fd", 0, 2**31 - 1)
        if on_release is None:
            return received_buffer(lib.neat_buffer_import, fd, ffi.NULL, ffi.NULL)
        if not callable(on_release):
            raise InvalidArgumentError(f"on_release is {on_release!r}. Give a function, or None")
        context = ffi.new_handle(on_release)
        buffer = received_buffer(lib.neat_buffer_import, fd, lib.on_release, context)
        _pending.add(context)
        return buffer

    @property
    def meta(self) -> Any:
        """What was sent with it through a channel, or None."""
        if not hasattr(self, "_decoded_meta"):
            try:
                self._decoded_meta = None if self._meta is None else json.loads(self._meta)
            except (ValueError, RecursionError) as error:
                raise BackendError(f"the meta of this item is not JSON: {error}") from error
        return self._decoded_meta

    @property
    def timestamp_ns(self) -> int | None:
        """The time that was sent with it through a channel, or None."""
        return None if self._timestamp_ns < 0 else self._timestamp_ns

    @property
    def sequence(self) -> int | None:
        """How many items its publisher had sent before it, or None."""
        return None if self._sequence < 0 else self._sequence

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
        return address_of(vaddr[0]) or None

    @property
    def triple(self) -> tuple[int, int | None, int | None]:
        """`(buffer_id, paddr, vaddr)`."""
        return self.buffer_id, self.paddr, self.vaddr

    def paddr_for(self, engine: str) -> int:
        """Return the address by which that device engine reaches the buffer."""
        paddr = ffi.new("uint64_t *")
        check(lib.neat_buffer_get_paddr(self._live(), encode(engine), paddr))
        return int(paddr[0])

    def begin(
        self,
        engine: str,
        mode: MapMode = MapMode.READ_WRITE,
        offset: int = 0,
        length: int | None = None,
        *,
        timeout: float | None = None,
    ) -> Job:
        """Hand a range to a device engine until the job's `end`, which any thread may call.

        An access that conflicts with the job waits for it, also in the thread that began it.
        """
        arguments = encode(engine), self._check_mode(mode), *self._range(offset, length)
        return begin_job(self._bind(engine, lib.neat_buffer_begin, *arguments), timeout)

    def use(
        self,
        engine: str,
        mode: MapMode = MapMode.READ_WRITE,
        offset: int = 0,
        length: int | None = None,
        *,
        timeout: float | None = None,
        stop: Callable[[], object] | None = None,
    ) -> AbstractContextManager[int]:
        """Hand a range to a device engine for a `with` block, which gets the range's paddr.

        The device must be done when the block ends normally. If the block raises, `stop()` is
        called, and must return only once the device has halted. Without `stop`, or if it raises
        too, the buffer is quarantined until `reset_engine`.
        """
        arguments = encode(engine), self._check_mode(mode), *self._range(offset, length)
        return Use(self._bind(engine, lib.neat_buffer_use, *arguments), timeout, stop)

    def use_fd(
        self,
        mode: MapMode = MapMode.READ_WRITE,
        *,
        timeout: float | None = None,
        trusted: bool = False,
        stop: Callable[[], object] | None = None,
    ) -> AbstractContextManager[int]:
        """Hand the buffer to an external engine for a `with` block, which gets a DMA-BUF fd.

        The fd is the same each time, so runtimes can cache it. Do not close it.
        A read-only hold gives a read-only fd, which some drivers can't read. `trusted` vouches
        that the driver will only read, and gives it a writable one; that raises `AccessError`
        if the buffer came read-only from another process.

        If the block raises, `stop()` is called as for `use`. Without it, a buffer that the engine
        may write is not reused until the engine's driver has dropped the DMA-BUF.
        """
        mode = self._check_mode(mode)
        # A pipeline protects a buffer only while its own stages share it, and trusts those.
        if mode is MapMode.READ and (trusted or (self.readonly and not self._protected)):
            begin = self._bind("fd", lib.neat_buffer_use_fd_to_read, bool(trusted))
        else:
            begin = self._bind("fd", lib.neat_buffer_use_fd, mode)
        return Use(begin, timeout, stop)

    def export_dmabuf(self, mode: MapMode | None = None) -> int:
        """Return a new DMA-BUF fd, which holds the buffer until it is closed.

        It is read-only under `MapMode.READ`, or if the buffer is.
        """
        if mode is None:
            mode = MapMode.READ if self.readonly else MapMode.READ_WRITE
        fd = ffi.new("int *")
        check(lib.neat_buffer_export(self._live(), self._check_mode(mode), fd))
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
        *,
        siting: str = "left",
        rotation: int = 0,
        mirror: bool = False,
        pixel_aspect: float = 1.0,
        transfer: str = "sdr",
        peak_nits: float | None = None,
        primaries: str | None = None,
    ) -> Tensor:
        """View the buffer as an image. The arguments are those of `Segment.image`."""
        display = pixel_aspect, transfer, peak_nits, primaries
        tags = matrix, range, siting, rotation, mirror, *display
        image, span, _ = lay_out(width, height, format, strides, offsets, *tags)
        self._check_fit(f"a {width}x{height} {image.format} image", 0, span)
        layouts.note_picture(self.buffer_id, geometry := Geometry.of_bytes(self.nbytes, image))
        return Tensor(self, geometry, owner=False)

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise InvalidArgumentError("a buffer has no dtype or shape. Use its .tensor() or .map()")

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor(self, Geometry.of_bytes(self.nbytes), owner=False).__reduce__()

    def __repr__(self) -> str:
        state = "" if self._address else ", released"
        return (
            f"<TensorBuffer {self.buffer_id}, {self.nbytes} bytes in {self.segment.name!r}{state}>"
        )

    def _live(self) -> Any:
        """Return a cffi handle with its own hold, which outlasts a `release` by another thread."""
        hold = self.share()
        return ffi.gc(ffi.cast("struct neat_buffer *", hold._address), hold.__exit__)

    def _raise_released(self) -> NoReturn:
        raise ReleasedError(
            f"buffer {self.buffer_id} was released. Keep it, or share() it, until done"
        )

    def _raise_readonly(self) -> NoReturn:
        raise AccessError(
            f"buffer {self.buffer_id} is read-only here, since others read it too. Use "
            "MapMode.READ, and write to a tensor of your own. A stage that changes its input "
            "must say in_place=True in its contract"
        )

    def _check_mode(self, mode: MapMode) -> MapMode:
        mode = check_mode(mode)
        # libneat itself refuses, with its own reason, what the whole process may only read.
        refused = mode is not MapMode.READ and self.readonly
        if refused and not lib.neat_buffer_is_read_only(self._live()):
            self._raise_readonly()
        return mode

    def _range(self, offset: int, length: int | None) -> tuple[int, int]:
        offset = integer(offset, "offset", 0, self.nbytes - 1)
        rest = self.nbytes - offset
        return offset, rest if length is None else integer(length, "length", 1, rest)

    def _check_fit(self, what: str, start: int, end: int) -> None:
        if not self._address:
            self._raise_released()
        if start < 0 or end > self.nbytes:
            raise InvalidArgumentError(
                f"{what} spans bytes {start} to {end}, but the buffer has {self.nbytes}. "
                "Use a larger buffer, or check the strides and offsets"
            )

    def _bind(self, engine: str, call: Callable[..., int], *args: Any) -> Begin:
        where = engine, self.segment, self.nbytes
        return Begin(lambda timeout_ns, out: call(self._live(), *args, timeout_ns, out), where)


def _on_release(context: Any) -> None:
    callback = ffi.from_handle(context)
    _pending.discard(context)
    callback()


def _reduce_to_hold(item: Tensor | TensorBuffer) -> Any:
    from neatctl.memory.pickling.reducers import reduce_to_hold

    return reduce_to_hold(item)


ffi.def_extern("on_release")(_on_release)
_frames.provide(TensorBuffer=TensorBuffer)
ForkingPickler.register(TensorBuffer, _reduce_to_hold)
ForkingPickler.register(Tensor, _reduce_to_hold)
