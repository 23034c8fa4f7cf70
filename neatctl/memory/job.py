"""A job: one engine's access to a range of a buffer."""

import inspect
import time
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from neatctl._native import _frames, ffi, wait_for
from neatctl.errors import InvalidArgumentError
from neatctl.memory.process import observers


class Begin(NamedTuple):
    """A libneat call that begins a job, with all its arguments bound but the timeout and result."""

    call: Callable[[int, object], int]
    where: tuple[str, Any, int]
    """For observers: the engine's name, the segment, and the buffer's size."""


def _start(job: _frames.Job, begin: Begin, timeout: float | None) -> None:
    start_ns = time.perf_counter_ns()
    # libneat stores the handle straight into the object, so no interrupt can lose it.
    slot = ffi.cast("struct neat_use **", job._slot)
    wait_for(lambda timeout_ns: begin.call(timeout_ns, slot), timeout)
    job._where = engine, segment, nbytes = begin.where
    for observer in observers.syncs:
        observer(f"hand to {engine}", start_ns, segment, nbytes)


class Job(_frames.Job):
    """A range that a device engine has, from `TensorBuffer.begin`. Any thread may end it.

    Dropping the last reference to a job that has not ended aborts it. As a context manager it
    ends with the block, or aborts if the block raises.
    """

    __slots__ = ("__weakref__", "paddr")

    paddr: int
    """The engine's address of the range's first byte."""

    def __init__(self) -> None:
        raise TypeError("a Job is not made directly. Use TensorBuffer.begin")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a job can't be copied or pickled: the process that began it must end it")


def begin_job(begin: Begin, timeout: float | None) -> Job:
    """Wait for the accesses that conflict, and return the running job."""
    job = Job.__new__(Job)
    try:
        _start(job, begin, timeout)
        job.paddr = job._paddr
    except BaseException:
        job.end()  # The caller never got the job, so it has not started the device.
        raise
    return job


class Use(_frames.Use):
    """A job that lasts for a `with` block. The base class calls the two private methods."""

    __slots__ = ("_call", "_stop", "_timeout")

    def __init__(
        self, begin: Begin, timeout: float | None, stop: Callable[[], object] | None = None
    ) -> None:
        if stop is not None and (not callable(stop) or inspect.iscoroutinefunction(stop)):
            raise InvalidArgumentError(
                f"stop is {stop!r}. Give a plain function that returns once the device has halted"
            )
        self._call, self._timeout, self._stop = begin, timeout, stop

    def _begin(self) -> int:
        """Return what the block gets: an external engine's fd, or a device engine's paddr."""
        _start(self, self._call, self._timeout)
        return self._fd if self._fd >= 0 else self._paddr

    def _stop_device(self) -> bool:
        """Called if the block raises. Return whether the device is known to have halted."""
        if self._stop is None:
            return False
        self._stop()
        return True
