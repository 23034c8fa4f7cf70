"""Snapshots of segments and buffers, and the events between them."""

from typing import Any, NamedTuple

from neatctl._native import check, decode, ffi, lib

# In the order of libneat's enum, from the most CPU access to the least.
CPU_LEVELS = ("direct", "explicit", "none")


class SegmentStatus(NamedTuple):
    """A segment at one moment. Sizes are in bytes; `engines` holds tags, as NAME or NAME:ro."""

    name: str
    backing: str
    size: int
    used: int
    largest_free: int
    buffers: int
    cpu: str
    engines: tuple[str, ...]
    persistent: bool
    uncached: bool
    pinnable: bool
    uid: int
    gid: int
    permissions: int


class Syncs(NamedTuple):
    """The cache flushes and invalidates on a segment so far, and the bytes that they covered."""

    syncs: int
    synced_bytes: int


class Event(NamedTuple):
    """What happened, such as "segment_created"; or "lost", in place of events that were missed."""

    kind: str
    segment: str | None = None
    engine: str | None = None
    buffer_id: int | None = None


class Holder(NamedTuple):
    """A process that holds a buffer. A `pid` of 0 is a DMA-BUF, a device or the quarantine."""

    pid: int
    command: str


class Address(NamedTuple):
    """Where a device engine reaches a buffer."""

    engine: str
    paddr: int


class BufferStatus(NamedTuple):
    """A buffer at one moment. `age` is the seconds since it was carved."""

    buffer_id: int
    segment: str
    offset: int
    nbytes: int
    age: float
    holders: tuple[Holder, ...]
    addresses: tuple[Address, ...] = ()
    """For each bound engine of its segment. Only root and the user who carved it see them."""


def describe_segment(segment: Any) -> SegmentStatus:
    """Return the fixed properties of a `struct neat_segment`. The usage fields are 0."""
    info = lib.neat_segment_get_info(segment)
    return SegmentStatus(
        name=decode(info.name),
        backing=decode(info.backing),
        size=info.size,
        used=0,
        largest_free=0,
        buffers=0,
        cpu=CPU_LEVELS[info.cpu],
        engines=tuple(
            decode(tag.name) + (":ro" if tag.read_only else "")
            for tag in info.engines[0 : info.engine_count]
        ),
        persistent=bool(info.flags & lib.NEAT_SEGMENT_PERSISTENT),
        uncached=bool(info.flags & lib.NEAT_SEGMENT_UNCACHED),
        pinnable=bool(info.flags & lib.NEAT_SEGMENT_PINNABLE),
        uid=info.uid,
        gid=info.gid,
        permissions=info.permissions,
    )


def segment_status(segment: Any) -> SegmentStatus:
    """Return the state of a `struct neat_segment`."""
    return segment_activity(segment)[0]


def segment_activity(segment: Any) -> tuple[SegmentStatus, Syncs]:
    """Return the state of a `struct neat_segment`, and its counters."""
    usage = ffi.new("struct neat_segment_usage *")
    check(lib.neat_segment_get_usage(segment, usage))
    status = describe_segment(segment)._replace(
        used=usage.used, largest_free=usage.largest_free, buffers=usage.buffers
    )
    return status, Syncs(usage.syncs, usage.synced_bytes)


def buffer_statuses(segment: Any) -> list[BufferStatus]:
    """Return the buffers of a `struct neat_segment`, by offset."""
    name = describe_segment(segment).name
    found: dict[int, BufferStatus] = {}

    def add(hold: Any) -> None:
        holder = Holder(hold.pid, decode(hold.command))
        known = found.get(hold.buffer_id)
        if known is None:
            age = hold.age_ns / 1e9
            known = BufferStatus(hold.buffer_id, name, hold.offset, hold.nbytes, age, ())
        if holder not in known.holders:
            found[hold.buffer_id] = known._replace(holders=(*known.holders, holder))

    check(lib.neat_segment_list_holds(segment, lib.visit_hold, ffi.new_handle(add)))
    return list(found.values())


def segment_names() -> list[str]:
    """Return the name of each segment, in order."""
    names: list[str] = []
    check(lib.neat_segment_list(lib.visit_name, ffi.new_handle(names)))
    return sorted(names)


def _visit_hold(hold: Any, add: Any) -> int:
    ffi.from_handle(add)(hold)
    return 0


def _visit_name(name: Any, names: Any) -> int:
    ffi.from_handle(names).append(decode(name))
    return 0


ffi.def_extern("visit_hold")(_visit_hold)
ffi.def_extern("visit_name")(_visit_name)
