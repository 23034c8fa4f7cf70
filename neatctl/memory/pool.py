"""A fixed set of buffers that are handed out again and again."""

import errno
import time
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from neatctl.memory._native import check, ffi, lib, nanoseconds
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.errors import ReleasedError
from neatctl.memory.geometry import Geometry
from neatctl.memory.tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import Self

    from neatctl.memory.segment import Segment

Item = TypeVar("Item", TensorBuffer, Tensor)

# Python sees Ctrl-C, and another thread's close, only between calls.
_SLICE_NS = 100_000_000


class Pool(Generic[Item]):
    """Buffers or tensors of one size, from `Segment.pool`. They are reused without zeroing."""

    def __init__(
        self, handle: Any, segment: "Segment", count: int, nbytes: int, geometry: Geometry | None
    ) -> None:
        self._handle = handle
        self._geometry = geometry
        self.segment = segment
        self.count = count
        self.nbytes = nbytes

    @property
    def available(self) -> int:
        """How many items could be acquired now."""
        return int(lib.neat_pool_get_available(self._live()))

    def acquire(self, timeout: float | None = 5.0) -> Item:
        """Take an item that nobody holds. It returns when its last holder lets go.

        If none is free within `timeout` seconds, raise a `TimeoutError` that names the holders.
        """
        left = nanoseconds(timeout)
        out = ffi.new("struct neat_buffer **")
        try:
            while True:
                is_last = 0 <= left <= _SLICE_NS
                start = time.monotonic_ns()
                result = lib.neat_pool_acquire(self._live(), left if is_last else _SLICE_NS, out)
                if not result:
                    break
                if is_last or result != -errno.ETIMEDOUT:
                    check(result)
                if left > 0:
                    left = max(0, left - (time.monotonic_ns() - start))
        except BaseException:
            lib.neat_buffer_release(out[0])
            raise
        buffer = TensorBuffer(ffi.gc(out[0], lib.neat_buffer_release), self.segment)
        return cast(
            Item, buffer if self._geometry is None else Tensor(buffer, self._geometry, True)
        )

    def close(self) -> None:
        """Free the idle items; the others go as they are released. May be repeated."""
        self._handle = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Pool of {self.count} x {self.nbytes} bytes in {self.segment.name!r}>"

    def _live(self) -> Any:
        handle = self._handle
        if handle is None:
            raise ReleasedError("this pool is closed. Make another with Segment.pool")
        return handle
