"""Make the segments be what a segments.toml says: all of them, or none."""

import contextlib
import glob
import grp
import mmap
import os
import signal
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from neatctl._text import count
from neatctl.memory import errors, listing
from neatctl.memory._native import check, ffi, lib
from neatctl.memory.config import SegmentConfig, nearest
from neatctl.memory.creation import create_segment
from neatctl.memory.engines import engines
from neatctl.memory.sizes import format_size
from neatctl.memory.status import SegmentStatus, buffer_statuses, segment_status


class Change(NamedTuple):
    """What one segment needs: "create", "replace" or "keep"."""

    config: SegmentConfig
    action: str
    reasons: tuple[str, ...]
    """Why it is replaced."""
    unbound: tuple[str, ...]
    """The engines in its tags that are no bound device engines."""
    present: SegmentStatus | None

    @property
    def name(self) -> str:
        return self.config.name


def plan(configs: Sequence[SegmentConfig]) -> list[Change]:
    """Compare the segments that exist with `configs`. Nothing is changed."""
    present = {status.name: status for status in listing.segments()}
    has_iommu = {engine.name: engine.iommu for engine in engines()}
    changes = []
    for config in configs:
        status = present.get(config.name)
        names = [tag.removesuffix(":ro") for tag in config.engines]
        with _about(config):
            gid = _gid(config.group)
        reasons = list(_differences(status, config, gid)) if status else []
        # "auto" chose pages before it knew of this engine.
        if status and status.backing == "heap":
            blind = (name for name in names if has_iommu.get(name) is False)
            reasons += (f"engine '{name}' has no IOMMU, so it can't use heap" for name in blind)
        action = "replace" if reasons else "keep" if status else "create"
        unbound = tuple(name for name in names if name not in has_iommu)
        changes.append(Change(config, action, tuple(reasons), unbound, status))
    return changes


def apply(configs: Sequence[SegmentConfig], dry_run: bool = False) -> list[Change]:
    """Carry out the `plan`, and return it. After an error, the segments are as they were."""
    changes = plan(configs)
    needed = [change for change in changes if change.action != "keep"]
    for change in needed:
        with _about(change.config, "Nothing was changed"):
            if change.present:
                _open_idle(change)
            _rehearse(change.config)
    if not dry_run:
        with _uninterrupted():
            _commit(needed)
    return changes


def _gid(group: str | None) -> int:
    if group is None:
        return os.stat("/dev/neat").st_gid if listing.backend() == "kernel" else os.getegid()
    try:
        return grp.getgrnam(group).gr_gid
    except KeyError:
        if group.isascii() and group.isdigit():
            return int(group)
    hint = nearest(group, [entry.gr_name for entry in grp.getgrall()]) or "See: getent group"
    raise errors.InvalidArgumentError(f"group: there is no group '{group}'. {hint}")


def _differences(status: SegmentStatus, config: SegmentConfig, gid: int) -> Iterator[str]:
    size = -(-config.size // mmap.PAGESIZE) * mmap.PAGESIZE
    if status.size != size:
        spell = str if format_size(status.size) == format_size(size) else format_size
        yield f"size {spell(status.size)} -> {spell(size)}"
    kind, _, region = status.backing.partition(":")
    chosen = config.backing == "auto" and kind not in ("dmabuf", "ion")
    if not chosen and config.backing not in (status.backing, kind):
        yield f"backing {status.backing} -> {config.backing}"
    uncached = config.uncached or (kind == "reserved" and _is_no_map(region))
    for key, old, new in (
        ("cpu", status.cpu, config.cpu),
        ("engines", ",".join(status.engines) or "none", ",".join(config.engines) or "none"),
        ("uncached", str(status.uncached).lower(), str(uncached).lower()),
        ("pinnable", str(status.pinnable).lower(), str(config.pinnable).lower()),
        ("permissions", f"{status.permissions:04o}", f"{config.permissions:04o}"),
        ("group", status.gid, gid),
    ):
        if old != new:
            yield f"{key} {old} -> {new}"
    if not status.persistent:
        yield "it is not persistent"


def _is_no_map(region: str) -> bool:
    """The module makes every segment of such a region uncached, whether or not it was asked to."""
    node = f"/sys/firmware/devicetree/base/reserved-memory/{glob.escape(region)}"
    return bool(glob.glob(f"{node}/no-map") or glob.glob(f"{node}@*/no-map"))


def _open_idle(change: Change) -> Any:
    """Return a handle on a segment that may be replaced, and could be put back as it was."""
    why = f"it must be replaced ({'; '.join(change.reasons)}), but"
    handle = listing.open_segment(change.name)
    status = segment_status(handle)
    holders = {holder for each in buffer_statuses(handle) for holder in each.holders}
    names = [f"pid {pid} ({command})" if pid else "a device" for pid, command in sorted(holders)]
    refusal: errors.NeatError
    if status.buffers:
        refusal = errors.BusyError(
            f"{why} it is in use: {count(status.buffers, 'buffer')} held by "
            f"{', '.join(names[:3]) or 'another process'}. Stop its users, and apply again"
        )
    elif not status.persistent or not _is_alone(handle):
        refusal = errors.BusyError(
            f"{why} it is in use: a process has it open. Stop its users, and apply again"
        )
    elif status.uid != os.geteuid():
        refusal = errors.AccessError(
            f"{why} it belongs to uid {status.uid}. Apply as that user, or have root run: "
            f"neatctl segments destroy {change.name}"
        )
    else:
        return handle
    del handle
    raise refusal


def _is_alone(handle: Any) -> bool:
    """Whether nobody else has the segment open. A listing has, but only for a moment."""
    usage = ffi.new("struct neat_segment_usage *")
    for _ in range(5):
        check(lib.neat_segment_get_usage(handle, usage))
        if usage.handles <= 1:
            return True
        time.sleep(0.1)
    return False


def _create(config: SegmentConfig, persistent: bool = True) -> Any:
    fields = config._asdict()
    del fields["where"]
    return create_segment(**fields, persistent=persistent)


def _rehearse(config: SegmentConfig) -> None:
    """Have the backend judge all but the size, on one page that goes again at once."""
    scratch = f"apply-trial-{os.urandom(6).hex()}"
    try:
        _create(config._replace(name=scratch, size=1), persistent=False)
    except errors.SegmentFullError:
        return  # The segments that are replaced may give the room back.
    except errors.NeatError as error:
        error.args = (str(error).replace(scratch, config.name),)
        raise


def _commit(changes: Sequence[Change]) -> None:
    """An idle segment holds no data, so making it again undoes its destruction."""
    destroyed: list[SegmentStatus] = []
    made: list[str] = []
    try:
        # All of these first, since one may give up the memory that another needs.
        for change in changes:
            if change.present:
                check(lib.neat_segment_destroy(_open_idle(change), False))
                destroyed.append(change.present)
        for change in changes:
            _create(change.config)
            made.append(change.name)
    except errors.NeatError as error:
        _locate(error, change.config, _undo(made, destroyed) or "Nothing was changed")
        raise


def _undo(made: Sequence[str], destroyed: Sequence[SegmentStatus]) -> str:
    """Return what could not be undone."""
    failures = []
    for name in made:
        try:
            check(lib.neat_segment_destroy(listing.open_segment(name), False))
        except errors.NeatError as error:
            failures.append(f"The new '{name}' stays: {error}")
    for old in destroyed:
        shared = {key: getattr(old, key) for key in SegmentConfig._fields if hasattr(old, key)}
        try:
            _create(SegmentConfig(**shared, group=str(old.gid)))
        except errors.NeatError as error:
            failures.append(f"The old '{old.name}' could not be put back: {error}")
    return "\n".join(failures)


def _locate(error: errors.NeatError, config: SegmentConfig, outcome: str) -> None:
    error.args = (f"{config.where}: segment '{config.name}': {error}\n{outcome}".strip(),)


@contextlib.contextmanager
def _about(config: SegmentConfig, outcome: str = "") -> Iterator[None]:
    try:
        yield
    except errors.NeatError as error:
        _locate(error, config, outcome)
        raise


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    signals = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
