"""Memfds in which a process publishes its state for `neatctl`. They vanish when it exits or dies.

A reader opens them through /proc/PID/fd, which only the same user and root may do.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

_MFD_CLOEXEC = 1


def create(name: str) -> int:
    """Return a new memfd, or -1 if a sandbox forbids it or the C library lacks the call."""
    # Some builds of Python lack os.memfd_create.
    call = getattr(ctypes.CDLL(None), "memfd_create", None)
    return int(call(name.encode(), _MFD_CLOEXEC)) if call else -1


def read(pid: int, name: str, limit: int) -> Iterator[tuple[int, bytes]]:
    """Yield the inode and up to `limit` bytes of each memfd of that name in the process."""
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(path) != f"/memfd:{name} (deleted)":
                continue
            # The process may have reused the fd since, for a pipe or a terminal.
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                found = os.fstat(fd).st_ino, os.pread(fd, limit, 0)
            finally:
                os.close(fd)
            yield found
