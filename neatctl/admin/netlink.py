"""The module's generic netlink family: its dumps and its events. See kmod/uapi/neat.h.

The few messages are decoded here, because a netlink library takes several times longer to import
than the whole of `neatctl segments list`.
"""

import collections
import enum
import errno
import math
import os
import select
import socket
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any

from neatctl._native import SLICE_SECONDS
from neatctl.errors import BackendError, NeatTimeoutError, ReleasedError
from neatctl.memory.status import CPU_LEVELS, BufferStatus, Event, Holder, SegmentStatus, Syncs

# enum neat_nl_attribute
ATTRIBUTES = (
    *("UNSPEC", "PAD", "SEGMENT", "ENGINE", "FLAGS", "NBYTES", "BACKING", "CPU", "PERMISSIONS"),
    *("UID", "GID", "TAG", "USED", "LARGEST_FREE", "BUFFERS", "BUFFER_ID", "OFFSET", "AGE_NS"),
    *("PID", "COMMAND", "DEVICE", "DMA_BITS", "JOBS", "QUARANTINED", "SYNCS", "SYNCED_BYTES"),
    "JOBS_BEGUN",
)
_STRINGS = {"SEGMENT", "ENGINE", "BACKING", "TAG", "COMMAND", "DEVICE"}
_FAMILY, _GROUP, _VERSION = b"neat\0", b"events\0", 1
_PERSISTENT, _UNCACHED, _PINNABLE = 1, 2, 4  # enum neat_abi_segment_flags

# linux/netlink.h
_NETLINK_GENERIC, _SOL_NETLINK, _ADD_MEMBERSHIP = 16, 270, 1
_REQUEST, _DUMP = 0x1, 0x300
_ERROR, _DONE = 2, 3
_HEADER = struct.Struct("=IHHII")  # struct nlmsghdr
_ATTRIBUTE = struct.Struct("=HH")  # struct nlattr
_TYPE_MASK = 0x3FFF
_DATAGRAM = 65536  # The kernel fills at most 32 KiB at a time.

# linux/genetlink.h. The controller's number is also that of its multicast group.
_CONTROLLER, _DEL_FAMILY, _GET_FAMILY = 16, 2, 3
_FAMILY_ID, _FAMILY_NAME, _FAMILY_GROUPS = 1, 2, 7
_GROUP_NAME, _GROUP_ID = 1, 2
_GENERIC = struct.Struct("=BBxx")  # struct genlmsghdr


class Command(enum.IntEnum):
    """enum neat_nl_command"""

    GET_SEGMENTS = 1
    GET_HOLDS = 2
    GET_ENGINES = 3
    SEGMENT_CREATED = 4
    SEGMENT_REMOVED = 5
    ENGINE_BOUND = 6
    ENGINE_UNBOUND = 7
    ENGINE_RESET = 8
    QUARANTINED = 9


_KINDS = {command.value: command.name.lower() for command in Command}


class Message:
    """A message of the family. Attributes that a newer module adds are left out."""

    def __init__(self, body: bytes) -> None:
        self._values: dict[str, Any] = {}
        for number, payload in _attributes(body, _GENERIC.size):
            if number >= len(ATTRIBUTES):
                continue
            name = ATTRIBUTES[number]
            if name not in _STRINGS:
                self._values[name] = _number(payload)
                continue
            # A process may give itself a name that is not UTF-8.
            text = payload.partition(b"\0")[0].decode(errors="replace")
            self._values[name] = (*self._values.get(name, ()), text) if name == "TAG" else text

    def get_attr(self, name: str) -> Any:
        """Return the attribute, or None. "TAG" gives a tuple of them all."""
        return self._values.get(name)


def dump(command: Command) -> Iterator[Message]:
    """Yield the messages of one of the GET_ requests."""
    with _connect() as link:
        _send(link, _number(_look_up(link)[_FAMILY_ID]), command, _DUMP)
        while True:
            for kind, body in _receive(link):
                if kind == _DONE:
                    return
                yield Message(body)


def segments() -> list[tuple[SegmentStatus, Syncs]]:
    """Return every segment, by name, also those that this user may not open."""
    found = []
    for message in dump(Command.GET_SEGMENTS):
        get = message.get_attr
        status = SegmentStatus(
            name=get("SEGMENT"),
            backing=get("BACKING"),
            size=get("NBYTES"),
            used=get("USED"),
            largest_free=get("LARGEST_FREE"),
            buffers=get("BUFFERS"),
            cpu=CPU_LEVELS[get("CPU")],
            engines=get("TAG") or (),
            persistent=bool(get("FLAGS") & _PERSISTENT),
            uncached=bool(get("FLAGS") & _UNCACHED),
            pinnable=bool(get("FLAGS") & _PINNABLE),
            uid=get("UID"),
            gid=get("GID"),
            permissions=get("PERMISSIONS"),
        )
        found.append((status, Syncs(get("SYNCS"), get("SYNCED_BYTES"))))
    return sorted(found)


def buffers() -> list[BufferStatus]:
    """Return the buffers of the segments that this user may open, by segment and offset."""
    found: dict[int, BufferStatus] = {}
    for message in dump(Command.GET_HOLDS):
        get = message.get_attr
        known = found.get(get("BUFFER_ID")) or BufferStatus(
            get("BUFFER_ID"), get("SEGMENT"), get("OFFSET"), get("NBYTES"), get("AGE_NS") / 1e9, ()
        )
        holder = Holder(get("PID"), get("COMMAND"))
        if holder not in known.holders:
            found[known.buffer_id] = known._replace(holders=(*known.holders, holder))
    return sorted(found.values(), key=lambda status: (status.segment, status.offset))


def jobs_begun() -> dict[str, int]:
    """Return how many jobs each bound engine has been given so far."""
    return {m.get_attr("ENGINE"): m.get_attr("JOBS_BEGUN") for m in dump(Command.GET_ENGINES)}


class Events:
    """The module's events from now on. Iterate over it, or call `get`; a context manager."""

    def __init__(self) -> None:
        self._backlog = collections.deque[Event]()
        self._link = _connect()
        try:
            groups = _attributes(_look_up(self._link)[_FAMILY_GROUPS])
            for group in (dict(_attributes(payload)) for _, payload in groups):
                if group[_GROUP_NAME] == _GROUP:
                    self._link.setsockopt(_SOL_NETLINK, _ADD_MEMBERSHIP, _number(group[_GROUP_ID]))
            # Only the controller tells of an unloading, after which no event would ever come.
            self._link.setsockopt(_SOL_NETLINK, _ADD_MEMBERSHIP, _CONTROLLER)
        except BaseException:
            self._link.close()
            raise

    def fileno(self) -> int:
        """The socket. Wait on it only after `get` has timed out."""
        if self._link.fileno() < 0:
            raise ReleasedError("this stream of events is closed")
        return self._link.fileno()

    def get(self, timeout: float | None = None) -> Event:
        """Return the next event, waiting for up to `timeout` seconds."""
        poller = select.poll()
        poller.register(self, select.POLLIN)
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self._backlog:
            left = max(deadline - time.monotonic(), 0)
            ready = poller.poll(min(left, SLICE_SECONDS) * 1000)
            self.fileno()  # Another thread may have closed it meanwhile.
            if not ready:
                if left <= SLICE_SECONDS:
                    raise NeatTimeoutError(f"no event came in {timeout} s")
            elif not self._read():
                # The kernel reports a loss at once, and then queues nothing until the socket is
                # empty. So the gap comes after all that is in the socket.
                while poller.poll(0) and self._read():
                    pass
                self._backlog.append(Event("lost"))
        return self._backlog.popleft()

    def _read(self) -> bool:
        """Take in one datagram, or return False if the kernel says that it dropped some."""
        try:
            family, body = next(_receive(self._link))  # An event is a datagram of its own.
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            return False
        if family != _CONTROLLER:
            kind = _KINDS.get(body[0], f"unknown_{body[0]}")
            details = map(Message(body).get_attr, ("SEGMENT", "ENGINE", "BUFFER_ID"))
            self._backlog.append(Event(kind, *details))
        elif body[0] == _DEL_FAMILY and (_FAMILY_NAME, _FAMILY) in _attributes(body, _GENERIC.size):
            raise BackendError("the neat module was unloaded. Load it with: modprobe neat")
        return True

    def close(self) -> None:
        """Stop listening. May be repeated."""
        self._link.close()

    def __iter__(self) -> Iterator[Event]:
        while True:
            yield self.get()

    def __enter__(self) -> "Events":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _connect() -> socket.socket:
    try:
        return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_GENERIC)
    except OSError as error:
        raise BackendError(
            f"listing needs a netlink socket: {error.strerror}. In a sandbox, allow AF_NETLINK"
        ) from None


def _look_up(link: socket.socket) -> dict[int, bytes]:
    name = _ATTRIBUTE.pack(_ATTRIBUTE.size + len(_FAMILY), _FAMILY_NAME) + _FAMILY
    _send(link, _CONTROLLER, _GET_FAMILY, 0, name.ljust(_aligned(len(name)), b"\0"))
    return dict(_attributes(next(_receive(link))[1], _GENERIC.size))


def _send(link: socket.socket, family: int, command: int, flags: int, payload: bytes = b"") -> None:
    body = _GENERIC.pack(command, _VERSION) + payload
    header = _HEADER.pack(_HEADER.size + len(body), family, _REQUEST | flags, 0, 0)
    link.sendto(header + body, (0, 0))


def _receive(link: socket.socket) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the body of each message in the kernel's next datagram."""
    sender = None
    while sender != 0:  # Another process can write to this socket too, if it is privileged.
        data, (sender, _) = link.recvfrom(_DATAGRAM)
    offset = 0
    while offset < len(data):
        length, kind, *_ = _HEADER.unpack_from(data, offset)
        body = data[offset + _HEADER.size : offset + length]
        if kind in (_ERROR, _DONE) and (code := -struct.unpack_from("=i", body)[0]):
            raise _refusal(code)
        yield kind, body
        offset += _aligned(length)


def _attributes(data: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    while offset < len(data):
        length, number = _ATTRIBUTE.unpack_from(data, offset)
        yield number & _TYPE_MASK, data[offset + _ATTRIBUTE.size : offset + length]
        offset += _aligned(length)


def _aligned(length: int) -> int:
    return (length + 3) & ~3


def _number(payload: bytes) -> int:
    return int.from_bytes(payload, sys.byteorder)


def _refusal(code: int) -> BackendError:
    error = BackendError(
        "the neat module is not loaded. Load it with: modprobe neat"
        if code == errno.ENOENT
        else f"the neat module refused a netlink request: {os.strerror(code)}"
    )
    error.errno = code
    return error
