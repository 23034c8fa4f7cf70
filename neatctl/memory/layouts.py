"""What this process keeps in its buffers, written down so that `neatctl buffers dump` can see it.

A buffer is only bytes: its layout lives in the process that views it. So that process lists its
pictures, and its pools' items, in a memfd. Each line is a `struct neat_view` in hex, and the ids of
the buffers that have it. The last line to name an id stands.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from neatctl._native import ffi
from neatctl.errors import NeatError
from neatctl.memory import fork, memfd
from neatctl.memory.geometry import Geometry
from neatctl.memory.views import decode_view, encode_view

_NAME = "neat-layouts-1"
# Nothing tells of a buffer's end, so only the latest pictures outside pools are kept.
_LATEST = 256
_POOL_MAX = 4096
_READ_MAX = 16 << 20


class _Ledger:
    def __init__(self) -> None:
        self.pictures: dict[int, Geometry] = {}
        self._pools = weakref.WeakKeyDictionary[Any, bytes]()
        self._fd = -1
        self.renew()

    def renew(self) -> None:
        """Take a file of its own, as a forked child must."""
        with contextlib.suppress(OSError):
            if self._is_open():
                os.close(self._fd)
        self._lock = threading.RLock()
        self._lines = self._size = 0
        self._fd = memfd.create(_NAME)
        if self._fd >= 0:
            self._identity = os.fstat(self._fd)

    def add(self, geometry: Geometry, ids: list[int], pool: object = None) -> None:
        # A diagnostic must not fail the program that it watches.
        with self._lock, contextlib.suppress(OSError, NeatError):
            text = _line(geometry, ids)
            if pool is not None:
                self._pools[pool] = text
            else:
                self.pictures.pop(ids[0], None)
                self.pictures[ids[0]] = geometry
                if len(self.pictures) > _LATEST:
                    del self.pictures[next(iter(self.pictures))]
            if not self._is_open():
                return
            self._lines += 1
            if self._lines > 2 * (_LATEST + len(self._pools)):
                lines = [*self._pools.values(), *(_line(g, [i]) for i, g in self.pictures.items())]
                text, self._lines, self._size = b"".join(lines), len(lines), 0
                os.ftruncate(self._fd, 0)
            self._size += os.pwrite(self._fd, text, self._size)

    def _is_open(self) -> bool:
        """A program that closes every descriptor may have put a file of its own at this one."""
        return self._fd >= 0 and os.path.samestat(os.fstat(self._fd), self._identity)


def _line(geometry: Geometry, ids: Iterable[int]) -> bytes:
    return f"{encode_view(geometry).hex()} {' '.join(map(str, ids))} \n".encode()


_ledger = _Ledger()
fork.resets.append(_ledger.renew)


def note_picture(buffer_id: int, geometry: Geometry) -> None:
    if _ledger.pictures.get(buffer_id) != geometry:
        _ledger.add(geometry, [buffer_id])


def note_pool(pool: Any, geometry: Geometry | None) -> None:
    """For a new pool, all of whose items are idle."""
    if geometry and (geometry.image or geometry.layout) and pool.count <= _POOL_MAX:
        items: list[Any] = []
        with contextlib.suppress(NeatError):  # Another process may have taken a hold already.
            while len(items) < pool.count:
                items.append(pool.acquire(0))
        _ledger.add(geometry, [item.buffer.buffer_id for item in items], pool)
        while items:  # Last first, which leaves the pool as it was.
            items.pop().release()


def find(pid: int, buffer_id: int, nbytes: int) -> Geometry | None:
    """What a process says of a buffer. It is only its word: check that it fits."""
    with contextlib.suppress(OSError, ValueError, NeatError):
        for _, text in memfd.read(pid, _NAME, _READ_MAX):
            for line in reversed(text.split(b"\n")[:-1]):
                if b" %d " % buffer_id in line:
                    view = bytes.fromhex(line.partition(b" ")[0].decode())
                    if len(view) == ffi.sizeof("struct neat_view"):
                        return decode_view(view, nbytes)
    return None
