"""Publishes the layouts of this process's buffers, for `neatctl buffers dump` to read.

A buffer is only bytes, and its layout is known only to the process that views it. So each process
lists its pictures and its pools' items in a memfd. A line is a `struct neat_view` in hex, and the
ids of the buffers with that layout. A later line overrides an earlier one for the same id.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from neatctl._native import ffi
from neatctl.errors import NeatError
from neatctl.memory.geometry import Geometry
from neatctl.memory.process import fork, memfd
from neatctl.memory.views import decode_view, encode_view

_NAME = "neat-layouts-1"
# This module is not told when a buffer is freed, so outside pools it keeps only the latest ones.
_LATEST = 256
_POOL_MAX = 4096
_READ_MAX = 16 << 20


class _LayoutFile:
    def __init__(self) -> None:
        self.pictures: dict[int, Geometry] = {}
        self._pools = weakref.WeakKeyDictionary[Any, bytes]()
        self._fd = -1
        self.renew()

    def renew(self) -> None:
        """Create a new memfd. A forked child must not write to its parent's."""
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
        """Whether the fd is still the memfd. A program may close all fds, and reuse the number."""
        return self._fd >= 0 and os.path.samestat(os.fstat(self._fd), self._identity)


def _line(geometry: Geometry, ids: Iterable[int]) -> bytes:
    return f"{encode_view(geometry).hex()} {' '.join(map(str, ids))} \n".encode()


_layouts = _LayoutFile()
fork.resets.append(_layouts.renew)


def note_picture(buffer_id: int, geometry: Geometry) -> None:
    if _layouts.pictures.get(buffer_id) != geometry:
        _layouts.add(geometry, [buffer_id])


def note_pool(pool: Any, geometry: Geometry | None) -> None:
    """Publish the layout of a new pool's items, which must all be free."""
    if geometry and (geometry.image or geometry.layout) and pool.count <= _POOL_MAX:
        items: list[Any] = []
        with contextlib.suppress(NeatError):  # Another process may have taken a hold already.
            while len(items) < pool.count:
                items.append(pool.acquire(0))
        _layouts.add(geometry, [item.buffer.buffer_id for item in items], pool)
        while items:  # In reverse, which restores the order of the pool's free list.
            items.pop().release()


def find(pid: int, buffer_id: int, nbytes: int) -> Geometry | None:
    """Return the layout that a process published for a buffer. The caller must validate it."""
    with contextlib.suppress(OSError, ValueError, NeatError):
        for _, text in memfd.read(pid, _NAME, _READ_MAX):
            for line in reversed(text.split(b"\n")[:-1]):
                if b" %d " % buffer_id in line:
                    view = bytes.fromhex(line.partition(b" ")[0].decode())
                    if len(view) == ffi.sizeof("struct neat_view"):
                        return decode_view(view, nbytes)
    return None
