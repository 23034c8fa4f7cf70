"""A record of when each stage, sync and copy ran, in the Trace Event format that Perfetto opens."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from neatctl import _files
from neatctl.errors import BusyError
from neatctl.memory.process import observers
from neatctl.memory.segment import Segment
from neatctl.pipeline import fork

current: Timeline | None = None
_lock = threading.Lock()
_TAIL = b"\n]}\n"
_local = threading.local()  # `track`: the stage that this thread is in.


def _forget_parents_timeline() -> None:
    global current, _lock
    current, _lock = None, threading.Lock()
    observers.syncs[:] = [each for each in observers.syncs if each is not _synced]


fork.resets.append(_forget_parents_timeline)


class Timeline:
    """While entered, writes the stages, syncs and copies of every thread to a file.

    Each stage has a track. Events are written as they end, so memory stays flat, and the file is
    whole JSON after each of them, so it opens even if the process is killed.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path

    def __enter__(self) -> Timeline:
        global current
        with _lock:
            if current is not None:
                raise BusyError(f"a timeline is being written already, to {current.path}")
            self._file = _files.create(self.path)
            self._length = 0  # Of all but the tail.
            self._tracks = weakref.WeakKeyDictionary[object, int]()
            self._tids = itertools.count(1)
            self._error: OSError | None = None
            self._origin = time.perf_counter_ns()
            self._pid = fork.pid
            self._write(
                ph="M", name="process_name", args={"name": "neat"}, lead='{"traceEvents": ['
            )
            observers.syncs.append(_synced)
            current = self
        return self

    def __exit__(self, *_: object) -> None:
        global current
        with _lock, self._file:
            if current is not self:  # The file is the parent process's.
                return
            current = None
            observers.syncs.remove(_synced)
            if not self._file.seekable():
                self._append(_TAIL)
            if self._error:
                raise self._error

    def _add(self, category: str, name: str, start: int, **args: object) -> None:
        """Record what ran from `start` until now."""
        end = time.perf_counter_ns()
        thread = threading.current_thread()
        key, label = getattr(_local, "track", None) or (thread, thread.name)
        with _lock:
            if current is not self:
                return
            if (tid := self._tracks.get(key)) is None:
                tid = self._tracks[key] = next(self._tids)
                self._write(ph="M", name="thread_name", tid=tid, args={"name": label})
            times: dict[str, Any] = {
                "ts": (start - self._origin) / 1000,
                "dur": (end - start) / 1000,
            }
            self._write(ph="X", cat=category, name=name, tid=tid, args=args, **times)

    def _write(self, lead: str = ",", **event: object) -> None:
        line = f"{lead}\n{json.dumps(event | {'pid': self._pid})}".encode()
        self._append(line)

    def _append(self, data: bytes) -> None:
        """Write unbuffered, over the old tail and with a new one. A pipe gets its tail last."""
        fd, seekable = self._file.fileno(), self._file.seekable()
        rest, at = data + _TAIL if seekable else data, self._length
        try:
            while rest and not self._error:
                written = os.pwrite(fd, rest, at) if seekable else os.write(fd, rest)
                rest, at = rest[written:], at + written
        except OSError as error:
            # Reported at the end: a full disk is no fault of the stage that happens to meet it.
            self._error = OSError(error.errno, error.strerror, os.fspath(self.path))
            with contextlib.suppress(OSError):
                os.pwrite(fd, _TAIL, self._length)
                os.ftruncate(fd, self._length + len(_TAIL))
        self._length += len(data)


def add(category: str, name: str, start: int, **args: object) -> None:
    if (timeline := current) is not None:
        timeline._add(category, name, start, **args)


@contextlib.contextmanager
def track(key: object, name: str) -> Iterator[dict[str, object]]:
    """Record the block as a stage, with the arguments that it fills in, and its events under it."""
    start, args = time.perf_counter_ns(), dict[str, object]()
    _local.track = key, name
    try:
        yield args
    finally:
        if args:
            add("stage", name, start, **args)
        _local.track = None


def _synced(name: str, start: int, segment: Segment | None, nbytes: int) -> None:
    where = {} if segment is None else {"segment": segment.name, "bytes": nbytes}
    add("sync", name, start, **where)
