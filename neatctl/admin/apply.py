"""Apply a segments.toml: bind its engines, then create all of its segments or none."""

import contextlib
import fcntl
import glob
import grp
import os
import signal
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from neatctl import errors
from neatctl._native import check, ffi, lib
from neatctl._text import count
from neatctl.admin import binding, listing
from neatctl.admin.config import Config, SegmentConfig, nearest
from neatctl.admin.engines import engines
from neatctl.memory.creation import create_segment, scratch_name
from neatctl.memory.sizes import format_size, whole_pages
from neatctl.memory.status import SegmentStatus, buffer_statuses, describe_segment, segment_names

_LOCK_TIMEOUT_S = 120
_UNCHANGED = "No segment was changed"


class Change(NamedTuple):
    """The action for one declared segment: "create", "replace" or "keep"."""

    config: SegmentConfig
    action: str
    reasons: tuple[str, ...]
    """Why it is replaced."""
    unbound: tuple[str, ...]
    """The names in the segment's engine tags that are not bound device engines."""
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
        with _located(config, "group"):
            gid = _gid(config.group)
        reasons = list(_differences(status, config, gid)) if status else []
        # The backing "auto" may have chosen scattered pages before this engine was bound.
        if status and status.backing == "heap":
            direct = (name for name in names if has_iommu.get(name) is False)
            reasons += (f"engine '{name}' has no IOMMU, so it can't use heap" for name in direct)
        action = "replace" if reasons else "keep" if status else "create"
        unbound = tuple(name for name in names if name not in has_iommu)
        changes.append(Change(config, action, tuple(reasons), unbound, status))
    return changes


def apply(wanted: Config, dry_run: bool = False) -> tuple[list[binding.Binding], list[Change]]:
    """Bind the engines, then make the segments. After an error, the segments are as they were.

    Engines come first, because they decide what the backing "auto" is. They stay bound after an
    error: udev starts another apply whenever an engine is bound, so unbinding would loop for ever.
    """
    with _locked():
        bindings = binding.plan(wanted.engines)
        for each in bindings:
            if not dry_run or each.action == "conflict":
                binding.bind(each)
        changes = plan(wanted.segments)
        needed = [change for change in changes if change.action != "keep"]
        for change in needed:
            config = change.config
            if change.present:
                with _located(config, "", _UNCHANGED):
                    _peek_idle(change)
            try:
                _validate(config)
            except errors.NeatError as error:
                _locate(error, config, _failing_key(config), _UNCHANGED)
                raise
        if not dry_run:
            with _uninterrupted():
                _commit(needed)
    return bindings, changes


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    """Serialise applies, since udev starts one for each engine that appears.

    The lock is not on segments.toml, which an editor replaces and any user could keep locked.
    """
    segment_names()  # Raises if this user may not open the device or the runtime folder.
    kernel = listing.backend() == "kernel"
    path = "/dev/neat" if kernel else f"{listing.runtime_folder()}/.apply"
    fd = os.open(path, os.O_RDWR | (0 if kernel else os.O_CREAT | os.O_NOFOLLOW), 0o600)
    try:
        deadline = time.monotonic() + _LOCK_TIMEOUT_S
        while not _try_lock(fd):
            if time.monotonic() > deadline:
                raise errors.BusyError(
                    f"another apply has had {path} locked for {_LOCK_TIMEOUT_S} s. See: lslocks"
                )
            time.sleep(0.05)
        yield
    finally:
        os.close(fd)


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # Without CONFIG_FILE_LOCKING, go on.
    return True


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
    size = whole_pages(config.size)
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
    """Whether a reserved-memory node is no-map. The module makes all its segments uncached."""
    node = f"/sys/firmware/devicetree/base/reserved-memory/{glob.escape(region)}"
    return bool(glob.glob(f"{node}/no-map") or glob.glob(f"{node}@*/no-map"))


def _peek_idle(change: Change) -> Any:
    """Return a handle on the segment to replace. Raise if it is in use or could not be restored."""
    why = f"it must be replaced ({'; '.join(change.reasons)}), but"
    handle, usage = listing.peek_segment(change.name), ffi.new("struct neat_segment_usage *")
    check(lib.neat_segment_get_usage(handle, usage))
    status = describe_segment(handle)
    holders = {holder for each in buffer_statuses(handle) for holder in each.holders}
    names = [f"pid {pid} ({command})" if pid else "a device" for pid, command in sorted(holders)]
    refusal: errors.NeatError
    if usage.buffers:
        refusal = errors.BusyError(
            f"{why} it is in use: {count(usage.buffers, 'buffer')} held by "
            f"{', '.join(names[:3]) or 'another process'}. Stop its users, and apply again"
        )
    elif usage.handles or not status.persistent:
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


def _create(config: SegmentConfig, persistent: bool = True) -> Any:
    fields = config._asdict()
    del fields["places"]
    return create_segment(**fields, persistent=persistent)


def _create_in_freed_room(config: SegmentConfig) -> Any:
    """Create with retries: a concurrent listing briefly keeps a destroyed segment's memory."""
    for pause in (0.05, 0.5):
        with contextlib.suppress(errors.SegmentFullError):
            return _create(config)
        time.sleep(pause)
    return _create(config)


def _validate(config: SegmentConfig) -> None:
    """Have the backend check every setting but the size, by creating a temporary one-page copy."""
    scratch = scratch_name()
    try:
        _create(config._replace(name=scratch, size=1), persistent=False)
    except errors.SegmentFullError:
        return  # The segments that are replaced may give the room back.
    except errors.NeatError as error:
        error.args = (str(error).replace(scratch, config.name),)
        raise


def _failing_key(config: SegmentConfig) -> str:
    """After `_validate` fails: return "backing" if that key alone fails too, or else ""."""
    try:
        _validate(SegmentConfig(config.name, 1, config.backing))
    except errors.NeatError:
        return "backing"
    return ""


def _commit(changes: Sequence[Change]) -> None:
    """Carry out all the changes or none. An idle segment holds no data, so it can be recreated."""
    destroyed: list[SegmentStatus] = []
    made: dict[str, Any] = {}
    try:
        # Destroy first, since an old segment may free the memory that a new one needs.
        for change in changes:
            if change.present:
                check(lib.neat_segment_destroy_if_idle(_peek_idle(change)))
                destroyed.append(change.present)
        for change in changes:
            made[change.name] = (_create_in_freed_room if destroyed else _create)(change.config)
    except errors.NeatError as error:
        _locate(error, change.config, "", _undo(made, destroyed) or _UNCHANGED)
        raise


def _undo(made: dict[str, Any], destroyed: Sequence[SegmentStatus]) -> str:
    """Destroy the new segments and recreate the old ones. Return a line for each failure."""
    failures = []
    for name in list(made):
        try:
            check(lib.neat_segment_destroy_if_idle(made.pop(name)))
        except errors.NeatError as error:
            failures.append(f"The new '{name}' stays: {error}")
            destroyed = [old for old in destroyed if old.name != name]
    for old in destroyed:
        shared = {key: getattr(old, key) for key in SegmentConfig._fields if hasattr(old, key)}
        try:
            _create_in_freed_room(SegmentConfig(**shared, group=str(old.gid)))
        except errors.NeatError as error:
            failures.append(f"The old '{old.name}' could not be put back: {error}")
    return "\n".join(failures)


def _locate(error: errors.NeatError, config: SegmentConfig, key: str, outcome: str) -> None:
    """Add the file, the line of `key` and the segment's name to the error's message."""
    error.args = (f"{config.where(key)}: segment '{config.name}': {error}\n{outcome}".strip(),)


@contextlib.contextmanager
def _located(config: SegmentConfig, key: str, outcome: str = "") -> Iterator[None]:
    try:
        yield
    except errors.NeatError as error:
        _locate(error, config, key, outcome)
        raise


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    signals = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
