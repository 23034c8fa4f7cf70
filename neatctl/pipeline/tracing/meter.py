"""A run's counters, kept where `neatctl top` and `neatctl metrics` can read them.

They are words in a memfd that the run has mapped, so counting takes no system call and no thread.
The run locks the memfd only to be listed in /proc/locks, which spares a reader from searching the
descriptors of every process.
"""

from __future__ import annotations

import contextlib
import contextvars
import fcntl
import itertools
import mmap
import re
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from neatctl.memory import memfd

# The number changes with the layout: the counters, the run's number, and its source's name.
_NAME = "neat-run-1"
_LAYOUT = struct.Struct("=5Q128s")
FRAMES, _DROPPED, _COPIES, _BYTES_COPIED = range(4)
_LOCKS = Path("/proc/locks")
_LOCK = re.compile(r"^\d+: FLOCK +ADVISORY +WRITE (\d+) \w+:\w+:(\d+) ", re.MULTILINE)

_numbers = itertools.count(1)


class RunStatus(NamedTuple):
    """A running pipeline at one moment. `run` tells apart those of one process."""

    pid: int
    run: int
    command: str
    source: str
    frames: int
    dropped: int
    copies: int
    bytes_copied: int


class Meter:
    """The application's thread adds to `counts[FRAMES]` itself, which saves it a call a frame."""

    def __init__(self) -> None:
        self.counts: list[int] | memoryview = [0] * 4
        self._lock = threading.Lock()

    def publish(self, source: str) -> None:
        """Make the counters readable by other processes, unless a sandbox forbids memfds."""
        if (fd := memfd.create(_NAME)) < 0:
            return
        name = str(source).encode(errors="replace")
        with contextlib.suppress(OSError), open(fd, "r+b", buffering=0) as file, self._lock:
            file.write(_LAYOUT.pack(*self.counts, next(_numbers), name))
            fcntl.flock(file, fcntl.LOCK_EX)
            # The mmap object has a duplicate of the descriptor, which keeps the lock.
            self.counts = memoryview(mmap.mmap(fd, _LAYOUT.size)).cast("Q")[:4]

    def set_dropped(self, frames: int) -> None:
        """Each source's thread reports the total, and a slow thread may report an outdated one."""
        with self._lock:
            self.counts[_DROPPED] = max(self.counts[_DROPPED], frames)

    def add_copy(self, nbytes: int) -> None:
        with self._lock:
            self.counts[_COPIES] += 1
            self.counts[_BYTES_COPIED] += nbytes

    def close(self) -> None:
        """Drop the mapping without unmapping it: a stage that is slow to stop may still count."""
        self.counts = list(self.counts)


current = contextvars.ContextVar[Meter | None]("meter", default=None)


def copied(nbytes: int) -> None:
    """Count a conversion that the run of this thread made, unless it moved no bytes."""
    if nbytes and (meter := current.get()):
        meter.add_copy(nbytes)


def runs() -> list[RunStatus]:
    """Return the running pipelines of the processes that this user may inspect, by pid."""
    locked: dict[int, set[int]] = {}
    # Twice, since a long list is read in pieces, and skips entries if it shrinks between them.
    with contextlib.suppress(FileNotFoundError):  # A kernel or a sandbox may have no such list.
        for pid, inode in _LOCK.findall("".join(_LOCKS.read_text() for _ in range(2))):
            locked.setdefault(int(pid), set()).add(int(inode))
    found: list[RunStatus] = []
    for pid, inodes in locked.items():
        with contextlib.suppress(OSError):  # It has ended, or is another user's.
            found += _runs_of(pid, inodes)
    return sorted(found)


def _runs_of(pid: int, inodes: set[int]) -> Iterator[RunStatus]:
    command = Path(f"/proc/{pid}/comm").read_bytes()[:-1].decode(errors="replace")
    for inode, data in memfd.read(pid, _NAME, _LAYOUT.size):
        # A forked child has its parent's memfd, but the lock is not in its name.
        if inode in inodes and len(data) == _LAYOUT.size:
            inodes.remove(inode)
            *counts, run, source = _LAYOUT.unpack(data)
            yield RunStatus(
                pid, run, command, source.rstrip(b"\0").decode(errors="ignore"), *counts
            )
