"""The module's generic netlink family: its dumps and its events. See kmod/uapi/neat.h.

Importing pyroute2 takes long, so import this module only on the kernel backend, where it is
needed. pyroute2 encodes and decodes; the socket is a plain one, because pyroute2's own run an
event loop, which can't be done inside a caller's.
"""

import enum
import errno
import os
import select
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyroute2 import netlink

from neatctl.memory.errors import BackendError, NeatTimeoutError, ReleasedError
from neatctl.memory.status import CPU_LEVELS, BufferStatus, Holder, SegmentStatus

_FAMILY = "neat"
_VERSION = 1
_GROUP = "events"
_PERSISTENT, _UNCACHED, _PINNABLE = 1, 2, 4  # enum neat_abi_segment_flags
_HEADER = struct.Struct("=IH")  # of a struct nlmsghdr: the length and the type
_BODY = 16
_DATAGRAM = 65536  # The kernel fills at most 32 KiB at a time.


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


class Message(netlink.genlmsg):  # type: ignore[misc]
    """A message of the family. `nla_map` is enum neat_nl_attribute."""

    nla_map = (
        ("UNSPEC", "none"),
        ("PAD", "none"),
        ("SEGMENT", "text"),
        ("ENGINE", "text"),
        ("FLAGS", "uint32"),
        ("NBYTES", "uint64"),
        ("BACKING", "text"),
        ("CPU", "uint32"),
        ("PERMISSIONS", "uint32"),
        ("UID", "uint32"),
        ("GID", "uint32"),
        ("TAG", "text"),
        ("USED", "uint64"),
        ("LARGEST_FREE", "uint64"),
        ("BUFFERS", "uint64"),
        ("BUFFER_ID", "uint64"),
        ("OFFSET", "uint64"),
        ("AGE_NS", "uint64"),
        ("PID", "uint32"),
        ("COMMAND", "text"),
        ("DEVICE", "text"),
        ("DMA_BITS", "uint32"),
        ("JOBS", "uint32"),
        ("QUARANTINED", "uint32"),
    )

    class text(netlink.nlmsg_atoms.cdata):  # type: ignore[misc]
        """A process may give itself a name that is not UTF-8."""

        def decode(self) -> None:
            super().decode()
            self.value = bytes(self["value"]).partition(b"\0")[0].decode(errors="replace")


class Event(NamedTuple):
    """What happened: an event's `Command` in lower case, or "lost" for some that were missed."""

    kind: str
    segment: str | None = None
    engine: str | None = None
    buffer_id: int | None = None


def dump(command: Command) -> Iterator[Message]:
    """Yield the messages of one of the GET_ requests."""
    with _connect() as link:
        family = _look_up(link).get_attr("CTRL_ATTR_FAMILY_ID")
        _send(link, Message(), family, command, netlink.NLM_F_DUMP)
        while True:
            for message in _receive(link, Message):
                if message is None:
                    return
                yield message


def segments() -> list[SegmentStatus]:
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
            engines=tuple(message.get_attrs("TAG")),
            persistent=bool(get("FLAGS") & _PERSISTENT),
            uncached=bool(get("FLAGS") & _UNCACHED),
            pinnable=bool(get("FLAGS") & _PINNABLE),
            uid=get("UID"),
            gid=get("GID"),
            permissions=get("PERMISSIONS"),
        )
        found.append(status)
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


class Events:
    """The module's events from now on. Iterate over it, or call `get`; a context manager."""

    def __init__(self) -> None:
        self._link = _connect()
        try:
            for group in _look_up(self._link).get_attr("CTRL_ATTR_MCAST_GROUPS"):
                if group.get_attr("CTRL_ATTR_MCAST_GRP_NAME") == _GROUP:
                    number = group.get_attr("CTRL_ATTR_MCAST_GRP_ID")
                    self._link.setsockopt(
                        netlink.SOL_NETLINK, netlink.NETLINK_ADD_MEMBERSHIP, number
                    )
        except BaseException:
            self._link.close()
            raise

    def fileno(self) -> int:
        """Readable when `get` would not wait."""
        if self._link.fileno() < 0:
            raise ReleasedError("this stream of events is closed")
        return self._link.fileno()

    def get(self, timeout: float | None = None) -> Event:
        """Return the next event, waiting for up to `timeout` seconds."""
        poller = select.poll()
        poller.register(self, select.POLLIN)
        if not poller.poll(None if timeout is None else max(timeout, 0) * 1000):
            raise NeatTimeoutError(f"no event came in {timeout} s")
        try:
            message = next(_receive(self._link, Message))  # An event is a datagram of its own.
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            return Event("lost")
        names = {command.value: command.name.lower() for command in Command}
        kind = names.get(message["cmd"], f"unknown_{message['cmd']}")
        return Event(kind, *map(message.get_attr, ("SEGMENT", "ENGINE", "BUFFER_ID")))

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
        return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.NETLINK_GENERIC)
    except OSError as error:
        raise BackendError(
            f"listing needs a netlink socket: {error.strerror}. In a sandbox, allow AF_NETLINK"
        ) from None


def _look_up(link: socket.socket) -> Any:
    request = netlink.ctrlmsg()
    request["attrs"].append(("CTRL_ATTR_FAMILY_NAME", _FAMILY))
    _send(link, request, netlink.GENL_ID_CTRL, netlink.CTRL_CMD_GETFAMILY)
    return next(_receive(link, netlink.ctrlmsg))


def _send(link: socket.socket, request: Any, family: int, command: int, flags: int = 0) -> None:
    request["header"].update(type=family, flags=netlink.NLM_F_REQUEST | flags)
    request.update(cmd=int(command), version=_VERSION)
    request.encode()
    link.sendto(request.data, (0, 0))


def _receive(link: socket.socket, kind: Any) -> Iterator[Any]:
    """Yield the messages of the kernel's next datagram, and None for the end of a dump."""
    sender = None
    while sender != 0:  # Another process can write to this socket too, if it is privileged.
        data, (sender, _) = link.recvfrom(_DATAGRAM)
    offset = 0
    while offset < len(data):
        length, message_type = _HEADER.unpack_from(data, offset)
        if message_type in (netlink.NLMSG_ERROR, netlink.NLMSG_DONE):
            if code := -struct.unpack_from("=i", data, offset + _BODY)[0]:
                raise _refusal(code)
            yield None
        else:
            message = kind(data, offset=offset)
            message.decode()
            yield message
        offset += (length + 3) & ~3


def _refusal(code: int) -> BackendError:
    error = BackendError(
        "the neat module is not loaded. Load it with: modprobe neat"
        if code == errno.ENOENT
        else f"the neat module refused a netlink request: {os.strerror(code)}"
    )
    error.errno = code
    return error
