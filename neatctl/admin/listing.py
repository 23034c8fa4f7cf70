"""Listing segments and buffers. Nothing here imports numpy, so that the commands start quickly."""

import errno
import os
import warnings
from collections.abc import Iterator
from typing import Any

from neatctl._native import adopt, check, decode, encode, ffi, lib
from neatctl.errors import NeatError
from neatctl.memory.status import (
    BufferStatus,
    SegmentStatus,
    Syncs,
    buffer_statuses,
    describe_segment,
    segment_activity,
    segment_names,
)


def backend() -> str:
    """Return "kernel" if the process uses /dev/neat, else "host"."""
    name = ffi.new("const char **")
    check(lib.neat_backend_name(name))
    return decode(name[0])


def runtime_folder() -> str:
    """Return the host backend's folder. A listing creates the folder and checks its owner."""
    return os.environ.get("NEAT_RUNTIME_DIR") or f"/dev/shm/neat-{os.geteuid()}"


def segments() -> list[SegmentStatus]:
    """Return every segment, by name."""
    return [status for status, _ in activity()]


def activity() -> list[tuple[SegmentStatus, Syncs]]:
    """Return every segment with its counters, by name."""
    if backend() == "kernel":
        from neatctl.admin import netlink

        return netlink.segments()
    return [segment_activity(segment) for segment in _peek_each()]


def buffers(segment: str | None = None) -> list[BufferStatus]:
    """Return the buffers of the segment of that name, or of every segment."""
    if segment is None and backend() == "kernel":
        from neatctl.admin import netlink

        return netlink.buffers()
    opened = _peek_each() if segment is None else [peek_segment(segment)]
    return [status for each in opened for status in buffers_of(each)]


def buffers_of(handle: Any) -> list[BufferStatus]:
    """Return the buffers of a `struct neat_segment`, with the addresses that only netlink gives."""
    found = buffer_statuses(handle)
    if not found or backend() != "kernel" or not describe_segment(handle).engines:
        return found
    addresses = {status.buffer_id: status.addresses for status in buffers()}
    return [status._replace(addresses=addresses.get(status.buffer_id, ())) for status in found]


def peek_segment(name: str) -> Any:
    """Return a handle for inspection, which neither keeps the name alive nor counts as a user."""
    kind = "struct neat_segment **"
    return adopt(kind, lib.neat_segment_close, lib.neat_segment_peek, encode(name))


def _peek_each() -> Iterator[Any]:
    for name in segment_names():
        try:
            yield peek_segment(name)
        except NeatError as error:
            # A segment may vanish after it is listed. A damaged one must not hide the others.
            if error.errno != errno.ENOENT:
                warnings.warn(str(error), RuntimeWarning, stacklevel=3)
