"""A record of when each stage, sync and copy ran, in the Trace Event format that Perfetto opens."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from neatctl import _files
from neatctl.errors import BusyError
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.mapping import MapMode, Mapping
from neatctl.memory.tensor import Tensor
from neatctl.pipeline import fork

current: Timeline | None = None
_lock = threading.Lock()
_TAIL = b"\n]}\n"
_local = threading.local()  # `track`: the stage that this thread is in.


def _forget_parents_timeline() -> None:
    global current, _lock
    current, _lock = None, threading.Lock()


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
        with _lock, contextlib.ExitStack() as cleanup:
            if current is not None:
                raise BusyError(f"a timeline is being written already, to {current.path}")
            self._file = cleanup.enter_context(_files.create(self.path))
            self._length = 0  # Of all but the tail.
            self._tracks = weakref.WeakKeyDictionary[object, int]()
            self._tids = itertools.count(1)
            self._error: OSError | None = None
            self._origin = time.perf_counter_ns()
            self._pid = fork.pid
            self._write(
                ph="M", name="process_name", args={"name": "neat"}, lead='{"traceEvents": ['
            )
            _instrument(cleanup)
            self._cleanup = cleanup.pop_all()
            current = self
        return self

    def __exit__(self, *_: object) -> None:
        global current
        with _lock, self._cleanup:
            if current is not self:  # The file is the parent process's.
                return
            current = None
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


def _instrument(cleanup: contextlib.ExitStack) -> None:
    """Wrap the calls that sync, only while they are recorded: they are too short to bear a test."""
    for owner, name, wrap in (
        (Tensor, "map", _timed_map),
        (TensorBuffer, "map", _timed_map),
        (Mapping, "close", _timed_unmap),
        (Mapping, "__exit__", _timed_unmap),
        (TensorBuffer, "use", _timed_use),
        (TensorBuffer, "use_fd", _timed_use),
    ):
        real = getattr(owner, name)
        if name in vars(owner):
            cleanup.callback(setattr, owner, name, real)
        else:
            cleanup.callback(delattr, owner, name)
        setattr(owner, name, wrap(real))


def _timed_map(real: Callable[..., Mapping]) -> Callable[..., Any]:
    def map(self: Any, *args: Any, **options: Any) -> Mapping:
        start = time.perf_counter_ns()
        mapping = real(self, *args, **options)
        if self.segment is not None:
            where = {"segment": self.segment.name, "bytes": self.nbytes}
            add("sync", f"map {MapMode(mapping.mode).name}", start, **where)
        return mapping

    return map


def _timed_unmap(real: Callable[..., None]) -> Callable[..., Any]:
    def unmap(self: Mapping, *args: object) -> None:
        start = time.perf_counter_ns()
        real(self, *args)
        if type(self) is Mapping:  # Borrowed memory has a subclass, and needs no sync.
            add("sync", "unmap", start)

    return unmap


def _timed_use(real: Callable[..., Any]) -> Callable[..., Any]:
    @contextlib.contextmanager
    def use(self: TensorBuffer, *args: Any, **options: Any) -> Iterator[int]:
        names = [value for value in (*args, *options.values()) if isinstance(value, str)]
        engine = names[0] if names else "fd"
        where = {"segment": self.segment.name, "bytes": self.nbytes}
        start = time.perf_counter_ns()
        with real(self, *args, **options) as address:
            add("sync", f"hand to {engine}", start, **where)
            yield address
            start = time.perf_counter_ns()
        add("sync", f"take from {engine}", start, **where)

    return use
