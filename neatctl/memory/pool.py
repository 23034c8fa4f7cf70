"""A fixed set of buffers that are handed out again and again."""

from typing import TYPE_CHECKING, Any, TypeVar

from neatctl._native import _frames, address_of, lib
from neatctl.errors import ReleasedError
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.geometry import Geometry
from neatctl.memory.process import layouts
from neatctl.memory.tensor import Tensor

if TYPE_CHECKING:
    from neatctl.memory.segment import Segment

Item = TypeVar("Item", TensorBuffer, Tensor)


class Pool(_frames.Pool[Item]):
    """Buffers or tensors of one size, from `Segment.pool`. They are reused without zeroing."""

    def __init__(
        self, handle: Any, segment: "Segment", count: int, nbytes: int, geometry: Geometry | None
    ) -> None:
        self._attach(handle, address_of(handle), segment, geometry)
        self.segment = segment
        self.count = count
        self.nbytes = nbytes
        layouts.note_pool(self, geometry)

    @property
    def available(self) -> int:
        """How many items could be acquired now."""
        return int(lib.neat_pool_get_available(self._live()))

    def close(self) -> None:
        """Free the idle items; the others go as they are released. May be repeated."""
        self._handle = None

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Pool of {self.count} x {self.nbytes} bytes in {self.segment.name!r}>"

    def _live(self) -> Any:
        handle = self._handle
        if handle is None:
            raise ReleasedError("this pool is closed. Make another with Segment.pool")
        return handle
