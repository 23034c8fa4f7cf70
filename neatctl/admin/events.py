"""Events on either backend: the module's over netlink, and the host's from its runtime folder."""

import contextlib
import ctypes
import os
import select
import struct
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from neatctl.admin import listing
from neatctl.errors import BackendError, BusyError
from neatctl.memory.status import Event, segment_names

if TYPE_CHECKING:
    from neatctl.admin import netlink

# linux/inotify.h
_MODIFY, _CREATE, _DELETE, _OVERFLOW, _IGNORED = 0x2, 0x100, 0x200, 0x4000, 0x8000
_RECORD = struct.Struct("=iIII")
_SUFFIX = ".segment"
_SWEEP_S = 1


class FolderEvents:
    """An iterable of the host backend's events from now on, read with inotify."""

    def __init__(self) -> None:
        segment_names()  # Makes the folder, and checks that it is this user's alone.
        self._folder = listing.runtime_folder()
        self._unallocated: set[str] = set()
        libc = ctypes.CDLL(None, use_errno=True)
        self._fd = libc.inotify_init1(os.O_CLOEXEC)
        mask = _CREATE | _MODIFY | _DELETE
        if self._fd < 0 or libc.inotify_add_watch(self._fd, os.fsencode(self._folder), mask) < 0:
            reason = os.strerror(ctypes.get_errno())
            self.close()
            raise BackendError(
                f"can't watch {self._folder}: {reason}. Check the limits in /proc/sys/fs/inotify"
            )

    def __iter__(self) -> Iterator[Event]:
        poller = select.poll()
        poller.register(self._fd, select.POLLIN)
        swept = time.monotonic()
        while True:
            if time.monotonic() >= swept + _SWEEP_S:
                # Only a listing removes the segment files of killed processes.
                with contextlib.suppress(BusyError):
                    segment_names()
                swept = time.monotonic()
            if not poller.poll(max(swept + _SWEEP_S - time.monotonic(), 0) * 1000):
                continue
            data, offset = os.read(self._fd, 65536), 0
            while offset < len(data):
                _, mask, _, length = _RECORD.unpack_from(data, offset)
                offset += _RECORD.size + length
                name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                if event := self._translate(mask, name):
                    yield event

    def _translate(self, mask: int, file: str) -> Event | None:
        if mask & _IGNORED:
            raise BackendError(f"{self._folder} was removed, and every segment's name with it")
        if mask & _OVERFLOW:
            self._unallocated.clear()
            return Event("lost")
        name = file.removesuffix(_SUFFIX)
        if name == file or name.startswith("."):
            return None
        # A new file becomes a segment only when its memory is allocated, which may fail.
        if mask & _CREATE:
            self._unallocated.add(name)
        elif name in self._unallocated:
            self._unallocated.remove(name)
            return Event("segment_created", name) if mask & _MODIFY else None
        return Event("segment_removed", name) if mask & _DELETE else None

    def close(self) -> None:
        """Stop listening. May be repeated."""
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)


def listen() -> "contextlib.closing[netlink.Events | FolderEvents]":
    """Start to collect the backend's events. The context gives an iterable of them."""
    if listing.backend() != "kernel":
        return contextlib.closing(FolderEvents())
    from neatctl.admin import netlink

    return contextlib.closing(netlink.Events())
