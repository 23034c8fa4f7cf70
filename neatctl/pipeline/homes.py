"""Which segment holds which pools: the board's where it fits, else a private one."""

from __future__ import annotations

import collections
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass

from neatctl.memory import listing
from neatctl.memory.sizes import format_size
from neatctl.memory.status import SegmentStatus
from neatctl.pipeline.contract import CPU_LEVELS, MemoryContract
from neatctl.pipeline.plan import PlannedSegment
from neatctl.pipeline.spec import TensorSpec, footprint

_serial = itertools.count(1)


def private_name(name: str) -> str:
    """A name that no other run has, and that tells whose it is."""
    return f"{name[:40]}.{os.getpid()}-{next(_serial)}"


def common_backings(users: Sequence[MemoryContract]) -> tuple[str, ...] | None:
    """The backings that suit all, or None if any will do."""
    lists = [user.backings for user in users if user.backings]
    return tuple(b for b in lists[0] if all(b in other for other in lists)) if lists else None


@dataclass(frozen=True)
class Needs:
    """What the users of a buffer, taken together, ask of its segment."""

    cpu: str
    backings: tuple[str, ...] | None
    engines: tuple[str, ...]
    """Tags for the engines that are not the CPU, which the CPU level speaks for."""

    @classmethod
    def of(cls, users: Sequence[MemoryContract]) -> Needs:
        """`users` has the writer first."""
        writers = {users[0].engine, *(user.engine for user in users if user.in_place)}
        engines = dict.fromkeys(user.engine for user in users if user.kind != "software")
        return cls(
            max((user.cpu for user in users), key=CPU_LEVELS.index),
            common_backings(users),
            tuple(name if name in writers else f"{name}:ro" for name in engines),
        )


@dataclass(frozen=True)
class Demand:
    """Pools of one step that can share a segment."""

    step: int
    name: str
    shared: bool
    """Whether the board's segment of that name may hold them."""
    needs: Needs
    pools: tuple[tuple[TensorSpec, int], ...]

    @property
    def size(self) -> int:
        return sum(footprint(spec) * count for spec, count in self.pools)


class Homes:
    def __init__(self) -> None:
        self._chosen: dict[Demand, PlannedSegment] = {}
        self._refused: dict[PlannedSegment, str] = {}

    def refuse(self, segment: PlannedSegment, why: str) -> None:
        """Note that a choice did not work out, so that the next plan makes another."""
        self._refused[segment] = why

    def choose(self, demands: Sequence[Demand]) -> dict[Demand, PlannedSegment]:
        """Give each demand a segment: the same object as last time, if it has not changed."""
        previous, self._chosen = self._chosen, {}
        refused, self._refused = self._refused, {}
        board = {status.name: status for status in listing.segments()}
        spare = collections.Counter({name: s.size - s.used for name, s in board.items()})
        for demand, segment in previous.items():
            if demand not in demands:  # Its pools close before the new ones are made.
                spare[segment.name] += segment.size

        for demand in demands:
            last = previous.get(demand)
            if last is not None and last not in refused:
                self._chosen[demand] = last
                continue
            status = board.get(demand.name) if demand.shared else None
            misfit = status and (
                (last and refused[last]) or _misfit(status, demand, spare[status.name])
            )
            if status and not misfit:
                spare[status.name] -= demand.size
                self._chosen[demand] = _existing(status, demand)
            else:
                self._chosen[demand] = _private(demand, misfit or "")
        return dict(self._chosen)


def _misfit(status: SegmentStatus, demand: Demand, spare: int) -> str:
    needs = demand.needs
    if CPU_LEVELS.index(status.cpu) < CPU_LEVELS.index(needs.cpu):
        return f"its CPU level is {status.cpu}, and {needs.cpu} is needed"
    if needs.backings is not None and status.backing not in needs.backings:
        return f"its backing is {status.backing}, and {' or '.join(needs.backings)} is needed"
    for tag in needs.engines:
        if tag not in status.engines and tag.removesuffix(":ro") not in status.engines:
            return f"it lacks the engine tag {tag}"
    if spare < demand.size:
        return f"it has {format_size(spare)} free, and {format_size(demand.size)} is needed"
    return ""


def _existing(status: SegmentStatus, demand: Demand) -> PlannedSegment:
    return PlannedSegment(
        name=status.name,
        existing=True,
        size=demand.size,
        backing=status.backing,
        cpu=status.cpu,
        engines=tuple(status.engines),
    )


def _private(demand: Demand, misfit: str) -> PlannedSegment:
    return PlannedSegment(
        name=private_name(demand.name),
        existing=False,
        size=demand.size,
        backing=demand.needs.backings[0] if demand.needs.backings else "auto",
        cpu=demand.needs.cpu,
        engines=demand.needs.engines,
        note=misfit and f"The board's segment {demand.name!r} is not used: {misfit}.",
    )
