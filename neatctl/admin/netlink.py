"""The module's generic netlink family: its dumps and its events. See kmod/uapi/neat.h.

pyroute2 encodes and decodes the messages. It is slow to import, so import this module only where
it is needed. The socket is a plain one, because pyroute2's run an event loop from version 0.9 on,
which fails inside an asyncio program.
"""

import collections
import enum
import errno
import math
import os
import select
import socket
import time
from collections.abc import Iterator
from typing import Any

from pyroute2 import netlink
from pyroute2.netlink.nlsocket import Marshal

from neatctl._native import SLICE_SECONDS
from neatctl.errors import BackendError, NeatTimeoutError, ReleasedError
from neatctl.memory.status import (
    CPU_LEVELS,
    Address,
    BufferStatus,
    Event,
    Holder,
    SegmentStatus,
    Syncs,
)

_FAMILY, _GROUP, _VERSION = "neat", "events", 1
_PERSISTENT, _UNCACHED, _PINNABLE = 1, 2, 4  # enum neat_abi_segment_flags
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


_KINDS = {command.value: command.name.lower() for command in Command}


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
        ("SYNCS", "uint64"),
        ("SYNCED_BYTES", "uint64"),
        ("JOBS_BEGUN", "uint64"),
        ("ADDRESS", "address"),
        ("PADDR", "uint64"),
    )

    class address(netlink.nla):  # type: ignore[misc]
        """One engine's address of a buffer. The numbers are those of the outer attributes."""

        nla_map = ((3, "ENGINE", "asciiz"), (28, "PADDR", "uint64"))

    class text(netlink.nlmsg_atoms.cdata):  # type: ignore[misc]
        """A string. A process may give itself a name that is not UTF-8."""

        def decode(self) -> None:
            super().decode()
            self.value = bytes(self["value"]).partition(b"\0")[0].decode(errors="replace")


class _Done(netlink.nlmsg):  # type: ignore[misc]
    """The end of a dump, with the negative errno of one that failed part of the way."""

    fields = (("status", "i"),)


def dump(command: Command) -> Iterator[Message]:
    """Yield the messages of one of the GET_ requests."""
    with _Socket() as link:
        family = link.look_up().get_attr("CTRL_ATTR_FAMILY_ID")
        link.request(Message(), family, command, netlink.NLM_F_DUMP)
        while True:
            for message in link.receive():
                if isinstance(message, _Done):
                    return
                yield message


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
            engines=tuple(message.get_attrs("TAG")),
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
            buffer_id=get("BUFFER_ID"),
            segment=get("SEGMENT"),
            offset=get("OFFSET"),
            nbytes=get("NBYTES"),
            age=get("AGE_NS") / 1e9,
            holders=(),
            addresses=tuple(
                Address(each.get_attr("ENGINE"), each.get_attr("PADDR"))
                for each in message.get_attrs("ADDRESS")
            ),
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
        self._link = _Socket()
        try:
            for group in self._link.look_up().get_attr("CTRL_ATTR_MCAST_GROUPS"):
                if group.get_attr("CTRL_ATTR_MCAST_GRP_NAME") == _GROUP:
                    self._link.join(group.get_attr("CTRL_ATTR_MCAST_GRP_ID"))
            # Only the controller reports the module's unloading. Its group id equals its family id.
            self._link.join(netlink.GENL_ID_CTRL)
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
        """Queue the next datagram's event. Return False if the kernel reports dropped events."""
        try:
            message = next(self._link.receive())  # An event is a datagram of its own.
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            return False
        command = message["cmd"]
        if isinstance(message, Message):
            details = map(message.get_attr, ("SEGMENT", "ENGINE", "BUFFER_ID"))
            self._backlog.append(Event(_KINDS.get(command, f"unknown_{command}"), *details))
        elif (
            command == netlink.CTRL_CMD_DELFAMILY
            and message.get_attr("CTRL_ATTR_FAMILY_NAME") == _FAMILY
        ):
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


class _Socket(socket.socket):
    """A generic netlink socket that speaks to the controller and to the module."""

    def __init__(self) -> None:
        try:
            super().__init__(socket.AF_NETLINK, socket.SOCK_RAW, netlink.NETLINK_GENERIC)
        except OSError as error:
            raise BackendError(
                f"listing needs a netlink socket: {error.strerror}. In a sandbox, allow AF_NETLINK"
            ) from None
        self._marshal = Marshal()
        self._marshal.msg_map = {netlink.GENL_ID_CTRL: netlink.ctrlmsg, netlink.NLMSG_DONE: _Done}

    def look_up(self) -> Any:
        """Return the controller's description of the module's family."""
        query = netlink.ctrlmsg()
        query["attrs"].append(("CTRL_ATTR_FAMILY_NAME", _FAMILY))
        self.request(query, netlink.GENL_ID_CTRL, netlink.CTRL_CMD_GETFAMILY)
        family = next(self.receive())
        self._marshal.msg_map[family.get_attr("CTRL_ATTR_FAMILY_ID")] = Message
        return family

    def join(self, group: int) -> None:
        self.setsockopt(netlink.SOL_NETLINK, netlink.NETLINK_ADD_MEMBERSHIP, group)

    def request(self, message: Any, family: int, command: int, flags: int = 0) -> None:
        message["header"].update(type=family, flags=netlink.NLM_F_REQUEST | flags)
        message.update(cmd=int(command), version=_VERSION)
        message.encode()
        self.sendto(message.data, (0, 0))

    def receive(self) -> Iterator[Any]:
        """Yield the messages of the kernel's next datagram."""
        sender = None
        while sender != 0:  # Another process can write to this socket too, if it is privileged.
            data, (sender, _) = self.recvfrom(_DATAGRAM)
        for message in self._marshal.parse(data):
            if error := message["header"]["error"]:
                raise _refusal(getattr(error, "code", errno.EBADMSG))
            if isinstance(message, _Done) and message["status"]:
                raise _refusal(-message["status"])
            yield message


def _refusal(code: int) -> BackendError:
    error = BackendError(
        "the neat module is not loaded. Load it with: modprobe neat"
        if code == errno.ENOENT
        else f"the neat module refused a netlink request: {os.strerror(code)}"
    )
    error.errno = code
    return error
