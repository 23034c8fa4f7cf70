"""A segment: a named region that buffers are carved from."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, overload

from numpy.typing import DTypeLike

from neatctl._native import adopt, check, encode, ffi, integer, lib
from neatctl.errors import InvalidArgumentError, ReleasedError
from neatctl.memory.buffer import TensorBuffer, adopt_buffer
from neatctl.memory.creation import create_segment
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import lay_out
from neatctl.memory.pool import Pool
from neatctl.memory.process import layouts
from neatctl.memory.sizes import parse_size
from neatctl.memory.status import SegmentStatus, describe_segment, segment_status
from neatctl.memory.tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import Self


class Segment:
    """A handle on a segment, from `Segment.create` or `Segment.open`.

    Buffers, pools and views stay valid after it is closed.
    """

    def __init__(self, handle: Any, is_open: bool = True) -> None:
        self._info = describe_segment(handle)
        self._handle = handle if is_open else None
        # A BusyError names the line that mapped the buffer. Recording that line is slow, so do
        # it only where a job could raise that error.
        self._labels_views = bool(self.engines or not is_open or os.environ.get("NEAT_STRICT"))

    @classmethod
    def create(
        cls,
        name: str,
        size: int | str,
        backing: str = "auto",
        cpu: str = "direct",
        engines: Iterable[str] = (),
        persistent: bool = False,
        *,
        uncached: bool = False,
        pinnable: bool = False,
        permissions: int | None = None,
        group: str | int | None = None,
    ) -> "Self":
        """Make a segment. Unless it is `persistent`, it goes with its last user.

        `cpu` is "direct", "explicit" or "none". `engines` holds tags: "mla", or "mla:ro" for an
        engine that may only read. `uncached` mappings suit descriptor rings, and `pinnable` ones
        work with O_DIRECT and V4L2 USERPTR. `permissions` are as for chmod.
        """
        handle = create_segment(
            name, size, backing, cpu, engines, persistent, uncached, pinnable, permissions, group
        )
        return cls(handle)

    @classmethod
    def open(cls, name: str) -> "Self":
        """Open the segment that any process made under that name."""
        kind = "struct neat_segment **"
        return cls(adopt(kind, lib.neat_segment_close, lib.neat_segment_open, encode(name)))

    @property
    def name(self) -> str:
        """Empty for the stand-in that holds a foreign DMA-BUF."""
        return self._info.name

    @property
    def size(self) -> int:
        """In bytes, rounded up to whole pages."""
        return self._info.size

    @property
    def backing(self) -> str:
        """Where its pages come from."""
        return self._info.backing

    @property
    def cpu(self) -> str:
        """What the CPU may do: "direct", "explicit" or "none"."""
        return self._info.cpu

    @property
    def engines(self) -> tuple[str, ...]:
        """Its engine tags."""
        return self._info.engines

    @property
    def persistent(self) -> bool:
        """Whether it stays until it is destroyed."""
        return self._info.persistent

    def status(self) -> SegmentStatus:
        """Return how much of the segment is in use, by all processes."""
        return segment_status(self._live())

    def alloc(self, nbytes: int | str) -> TensorBuffer:
        """Carve a zeroed, page-aligned buffer."""
        nbytes = parse_size(nbytes)
        return adopt_buffer(self, lib.neat_buffer_alloc, self._live(), nbytes)

    def buffer(self, buffer_id: int) -> TensorBuffer:
        """Hold a buffer that another process of this user holds."""
        buffer_id = integer(buffer_id, "buffer_id", 0, 2**64 - 1)
        return adopt_buffer(self, lib.neat_buffer_open, self._live(), buffer_id)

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
        """Carve a tensor. `quant` is (scale, zero_point), and `tile` is (height, width)."""
        geometry = _from_start(Geometry.of(shape, dtype, strides, offset, quant, tile, layout))
        return Tensor(self.alloc(geometry.end), geometry, owner=True)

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
        """Carve a buffer for an image, packed unless each plane's stride or offset is given.

        `range` defaults to "limited" for YUV, else "full". `siting` is that of the chroma:
        "left", "center" or "topleft". For the other arguments, see `ImageFormat`.
        """
        display = pixel_aspect, transfer, peak_nits, primaries
        tags = matrix, range, siting, rotation, mirror, *display
        geometry = _image_geometry(width, height, format, strides, offsets, *tags)
        buffer = self.alloc(geometry.end)
        layouts.note_picture(buffer.buffer_id, geometry)
        return Tensor(buffer, geometry, owner=True)

    @overload
    def pool(self, count: int, nbytes: int | str) -> Pool[TensorBuffer]: ...
    @overload
    def pool(self, count: int, **item: Any) -> Pool[Tensor]: ...
    def pool(self, count: int, nbytes: int | str | None = None, **item: Any) -> Pool[Any]:
        """Carve `count` items for reuse: all of them, or none.

        Give `nbytes` for buffers, the arguments of `tensor` for tensors, or those of `image`.
        `padding` adds that many bytes to the end of each item.
        """
        padding = integer(item.pop("padding", 0), "padding")
        count = integer(count, "a pool's count", 1, lib.NEAT_POOL_MAX)
        geometry = None
        if nbytes is None and {"shape", "dtype"} <= item.keys() and "format" not in item:
            geometry = _from_start(Geometry.of(**item))
        elif (
            nbytes is None and {"width", "height", "format"} <= item.keys() and "shape" not in item
        ):
            geometry = _image_geometry(**item)
        elif nbytes is None or item:
            raise InvalidArgumentError(
                "say what the pool holds, in one way: nbytes; shape and dtype; or width, height "
                "and format"
            )
        size = (geometry.end if geometry else parse_size(nbytes or 0)) + padding
        kind, close = "struct neat_pool **", lib.neat_pool_close
        handle = adopt(kind, close, lib.neat_pool_create, self._live(), count, size)
        return Pool(handle, self, count, size, geometry)

    def destroy(self, force: bool = False) -> None:
        """Remove the name, and close this handle. Live buffers stay valid.

        Raises `BusyError` if another process holds buffers, unless `force` is set.
        """
        check(lib.neat_segment_destroy(self._live(), bool(force)))
        self.close()

    def close(self) -> None:
        """Close this handle. May be repeated."""
        self._handle = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a handle on segment '{self.name}' can't be pickled. Send its name, for Segment.open"
        )

    def __repr__(self) -> str:
        state = ", closed" if self._handle is None else ""
        return f"<Segment {self.name!r}, {self.size} bytes, cpu={self.cpu}{state}>"

    def _live(self) -> Any:
        handle = self._handle
        if handle is None:
            raise ReleasedError(f"this handle on segment '{self.name}' is closed. Use Segment.open")
        return handle


def segment_at(address: int) -> Segment:
    """Return a closed Segment that describes the segment of an imported or received buffer."""
    return Segment(ffi.cast("struct neat_segment *", address), is_open=False)


def _from_start(geometry: Geometry) -> Geometry:
    if geometry.start < 0:
        raise InvalidArgumentError(
            f"strides {geometry.strides} reach before the buffer. Give an offset of at least "
            f"{geometry.offset - geometry.start}"
        )
    return geometry


def _image_geometry(*args: Any, **kwargs: Any) -> Geometry:
    image, _, nbytes = lay_out(*args, **kwargs)
    return Geometry.of_bytes(nbytes, image)
