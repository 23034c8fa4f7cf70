"""Files in which a process tells `neatctl` about itself, and which go with it however it ends.

A reader finds them through /proc, as only the same user and root can.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

_MFD_CLOEXEC = 1


def create(name: str) -> int:
    """Return its fd, or -1 where a sandbox or an old C library has no such files."""
    # Some builds of Python lack os.memfd_create.
    call = getattr(ctypes.CDLL(None), "memfd_create", None)
    return int(call(name.encode(), _MFD_CLOEXEC)) if call else -1


def read(pid: int, name: str, limit: int) -> Iterator[tuple[int, bytes]]:
    """Yield the inode and up to `limit` bytes of each such file that the process has open."""
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(path) != f"/memfd:{name} (deleted)":
                continue
            # By now the number may be another file's, such as a pipe's.
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                found = os.fstat(fd).st_ino, os.pread(fd, limit, 0)
            finally:
                os.close(fd)
            yield found
