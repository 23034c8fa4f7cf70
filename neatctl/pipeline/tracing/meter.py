"""A run's counters, kept where `neatctl top` and `neatctl metrics` can read them.

They are words in a memfd that the run has mapped, so counting takes no system call and no thread.
The run locks the memfd only to be listed in /proc/locks, which spares a reader from searching the
descriptors of every process.
"""

from __future__ import annotations

import array
import bisect
import contextlib
import contextvars
import fcntl
import itertools
import math
import mmap
import re
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from neatctl.memory.process import memfd

# The number changes with the layout: the counters, the run's number, and its source's name. Then
# for each stage and stream: whether it is a stream, its name, and its `Histogram.counts`.
_NAME = "neat-run-2"
_LAYOUT = struct.Struct("=5Q128s")
_ROW_HEAD = struct.Struct("=Q248s")
_PER_OCTAVE = 12  # A bucket's middle is within 3% of all its times.
_BUCKETS = 64 * _PER_OCTAVE
_ROW_BYTES = _ROW_HEAD.size + 8 * (_BUCKETS + 1)
_READ_MAX = 16 << 20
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
    p50_ms: float | None
    p99_ms: float | None
    stages: dict[str, Any]
    streams: dict[str, Any]


class Histogram:
    """The times of one stage or stream. One thread at a time adds to it."""

    def __init__(self, name: str, is_stream: bool, data: bytes = bytes(8 * (_BUCKETS + 1))) -> None:
        self.name, self.is_stream = name, is_stream
        self.counts: array.array[int] | memoryview = array.array("Q", data)
        """A count for each bucket, and last the frames that were dropped."""

    def add(self, nanoseconds: int) -> None:
        self.counts[int(math.log2(nanoseconds + 1) * _PER_OCTAVE)] += 1


def summarise(histograms: Sequence[Histogram]) -> dict[str, Any]:
    """The result of `Pipeline.stats`. A run with no `Merge` has one stream, which has no name."""
    streams = [each for each in histograms if each.is_stream]
    total = map(sum, zip(Histogram("", True).counts, *(s.counts for s in streams), strict=True))
    return _summary(total) | {
        "stages": {h.name: _summary(h.counts) for h in histograms if not h.is_stream},
        "streams": {h.name: _summary(h.counts) for h in streams if h.name},
    }


def _summary(counts: Iterable[int]) -> dict[str, Any]:
    *buckets, dropped = counts
    below = list(itertools.accumulate(buckets))
    summary: dict[str, Any] = {"frames": below[-1], "dropped": dropped}
    for percent in 50, 99:
        bucket = bisect.bisect_left(below, below[-1] * percent / 100)
        milliseconds = 2 ** ((bucket + 0.5) / _PER_OCTAVE) / 1e6
        summary[f"p{percent}_ms"] = float(f"{milliseconds:.3g}") if below[-1] else None
    return summary


class Meter:
    """The application's thread adds to `counts[FRAMES]` itself, which saves it a call a frame."""

    def __init__(self) -> None:
        self.counts: list[int] | memoryview = [0] * 4
        self.histograms: list[Histogram] = []
        self._lock = threading.Lock()
        self._names: dict[tuple[str, bool], int] = {}

    def add_histogram(self, name: str, is_stream: bool = False) -> Histogram:
        """Before `publish`. A name that is taken gets a number."""
        seen = self._names[name, is_stream] = self._names.get((name, is_stream), 0) + 1
        self.histograms.append(Histogram(name if seen == 1 else f"{name} #{seen}", is_stream))
        return self.histograms[-1]

    def publish(self, source: str) -> None:
        """Make the counters readable by other processes, unless a sandbox forbids memfds."""
        if (fd := memfd.create(_NAME)) < 0:
            return
        name = str(source).encode(errors="replace")
        with contextlib.suppress(OSError), open(fd, "r+b", buffering=0) as file, self._lock:
            file.write(_LAYOUT.pack(*self.counts, next(_numbers), name))
            for each in self.histograms:
                head = _ROW_HEAD.pack(each.is_stream, each.name.encode(errors="replace"))
                file.write(head + each.counts.tobytes())
            fcntl.flock(file, fcntl.LOCK_EX)
            # The mmap object has a duplicate of the descriptor, which keeps the lock.
            memory = memoryview(mmap.mmap(fd, 0))
            self.counts = memory[:32].cast("Q")
            for index, each in enumerate(self.histograms):
                start = _LAYOUT.size + index * _ROW_BYTES
                each.counts = memory[start + _ROW_HEAD.size : start + _ROW_BYTES].cast("Q")

    def set_dropped(self, histogram: Histogram, frames: int) -> None:
        """Each source's thread reports its total, and a slow thread may report an outdated one."""
        with self._lock:
            if (more := frames - histogram.counts[-1]) > 0:
                histogram.counts[-1] = frames
                self.counts[_DROPPED] += more if histogram.is_stream else 0

    def add_copy(self, nbytes: int) -> None:
        with self._lock:
            self.counts[_COPIES] += 1
            self.counts[_BYTES_COPIED] += nbytes

    def close(self) -> None:
        """Drop the mapping without unmapping it: a stage that is slow to stop may still count."""
        self.counts = list(self.counts)
        for each in self.histograms:
            each.counts = array.array("Q", each.counts.tobytes())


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
    return sorted(found, key=lambda run: run[:2])


def _runs_of(pid: int, inodes: set[int]) -> Iterator[RunStatus]:
    command = Path(f"/proc/{pid}/comm").read_bytes()[:-1].decode(errors="replace")
    for inode, data in memfd.read(pid, _NAME, _READ_MAX):
        # A forked child has its parent's memfd, but the lock is not in its name.
        if inode in inodes and len(data) >= _LAYOUT.size:
            inodes.remove(inode)
            *counts, run, source = _LAYOUT.unpack_from(data)
            histograms = []
            for start in range(_LAYOUT.size, len(data) - _ROW_BYTES + 1, _ROW_BYTES):
                is_stream, name = _ROW_HEAD.unpack_from(data, start)
                row = data[start + _ROW_HEAD.size : start + _ROW_BYTES]
                histograms.append(Histogram(_text(name), bool(is_stream), row))
            summary = summarise(histograms)
            times = [summary[name] for name in ("p50_ms", "p99_ms", "stages", "streams")]
            yield RunStatus(pid, run, command, _text(source), *counts, *times)


def _text(field: bytes) -> str:
    return field.rstrip(b"\0").decode(errors="ignore")
