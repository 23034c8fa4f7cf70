"""Which segment holds which pools: the board's where it fits, else a private one."""

from __future__ import annotations

import collections
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from neatctl._native import lib
from neatctl.memory.sizes import format_size
from neatctl.memory.status import CPU_LEVELS, SegmentStatus
from neatctl.pipeline.errors import NoRoomError, PlanError
from neatctl.pipeline.planner.board import Board, allows_cpu, is_tagged
from neatctl.pipeline.planner.plan import PlannedSegment
from neatctl.pipeline.planner.requirements import choose_backing, engine_tag, engine_tags
from neatctl.pipeline.planner.search import Buffer
from neatctl.pipeline.spec import TensorSpec

_serial = itertools.count(1)


def private_name(name: str) -> str:
    """A name that no other run has, and that tells whose it is."""
    return f"{name[:40]}.{os.getpid()}-{next(_serial)}"


@dataclass(frozen=True)
class _Needs:
    """What the users of a buffer, taken together, ask of its segment."""

    vertex: int
    name: str
    shared: bool
    """Whether the board's segment of that name may hold it."""
    pinned: bool
    """Whether it must."""
    cpu: str
    backing: str
    engines: tuple[str, ...]
    """Tags for the engines that are not the CPU, which the CPU level speaks for."""
    misfit: str = field(default="", compare=False)
    """Why the board's segment won't do, whatever room it has."""


@dataclass(frozen=True)
class _Demand:
    """Pools of one stage that share a segment."""

    needs: _Needs
    fits: bool
    pools: tuple[tuple[TensorSpec, int, int], ...]
    size: int


class Homes:
    def __init__(self) -> None:
        self._chosen: dict[_Demand, PlannedSegment] = {}
        self._refused: dict[PlannedSegment, str] = {}

    def refuse(self, segment: PlannedSegment, why: str) -> None:
        """Note that a choice did not work out, so that the next plan makes another."""
        self._refused[segment] = why

    def choose(self, buffers: Sequence[Buffer], board: Board) -> dict[Buffer, PlannedSegment]:
        """Give each pool a segment: the same object as last time, if it has not changed."""
        demands = _demands(buffers, board)
        previous, self._chosen = self._chosen, {}
        refused, self._refused = self._refused, {}
        spare = collections.Counter({n: s.size - s.used for n, s in board.segments.items() if s})
        for demand, segment in previous.items():
            if demand not in demands:  # Its pools close before the new ones are made.
                spare[segment.name] += segment.size

        for demand in sorted(demands, key=lambda demand: not demand.needs.pinned):
            needs, last = demand.needs, previous.get(demand)
            if last is not None and last not in refused:
                self._chosen[demand] = last
                continue
            status = board.segment(needs.name) if needs.shared else None
            misfit = needs.misfit or (refused[last] if last and status else "")
            if status and not misfit and spare[needs.name] < demand.size:
                free, size = format_size(max(spare[needs.name], 0)), format_size(demand.size)
                misfit = f"it has {free} free, and {size} is needed"
            if misfit and needs.pinned:
                pools = ", ".join(f"{count} buffers of {spec}" for spec, _, count in demand.pools)
                raise NoRoomError(
                    f"the plan must put {pools} in the board's segment {needs.name!r}, but "
                    f"{misfit}. Enlarge it, or lower the pipeline's queue_size"
                )
            if status and not misfit:
                spare[needs.name] -= demand.size
            self._chosen[demand] = _segment(demand, None if misfit else status, misfit, board)
        return {b: self._chosen[demand] for demand, group in demands.items() for b in group}


def _demands(buffers: Sequence[Buffer], board: Board) -> dict[_Demand, list[Buffer]]:
    copiers = collections.defaultdict[Buffer, list[tuple[str, bool]]](list)
    for buffer in buffers:
        if buffer.source and buffer.copier:
            copiers[buffer].append((buffer.copier, True))
            copiers[buffer.source].append((buffer.copier, False))
    groups = collections.defaultdict[tuple[_Needs, bool], list[Buffer]](list)
    for buffer in buffers:
        if not buffer.candidate.lender:
            needs = _needs(buffer, copiers[buffer], board)
            groups[needs, not needs.misfit].append(buffer)
    return {
        _Demand(
            needs,
            fits,
            tuple((b.candidate.form, b.candidate.stride, b.count) for b in group),
            sum(b.candidate.size * b.count for b in group),
        ): group
        for (needs, fits), group in groups.items()
    }


def _needs(buffer: Buffer, copiers: list[tuple[str, bool]], board: Board) -> _Needs:
    uses, pinned = buffer.uses, buffer.candidate.segment
    levels = [use.contract.cpu for use in uses] + ["explicit" for c, _ in copiers if c == "cpu"]
    cpu = min(levels, key=CPU_LEVELS.index)
    tags = engine_tags(uses, copiers)
    if len(tags) > lib.NEAT_ENGINES_MAX:
        raise PlanError(
            f"{len(tags)} engines use the output of {buffer.value.writer.vertex.name}, but a "
            f"segment has at most {lib.NEAT_ENGINES_MAX} tags. Put a stage that writes "
            "a copy before some of them"
        )
    names = [pinned.name] if pinned else [use.named for use in uses if use.named]
    misfits = {name: "" if pinned else _misfit(name, buffer, cpu, copiers, board) for name in names}
    # The first that the board has and that fits; failing that, the first that it has.
    name = min(names, key=lambda n: (not board.segment(n), bool(misfits[n])), default=None)
    own = re.sub(r"[^a-z0-9]+", "_", uses[0].vertex.name.lower()).strip("_")[:32] or "stage"
    return _Needs(
        buffer.value.writer.vertex.index,
        name or own + "_input" * bool(buffer.source),
        bool(name),
        bool(pinned),
        cpu,
        choose_backing(uses, board),
        tags,
        misfits[name] if name else "",
    )


def _misfit(
    name: str, buffer: Buffer, cpu: str, copiers: list[tuple[str, bool]], board: Board
) -> str:
    if (status := board.segment(name)) is None:
        return board.unusable.get(name, "")
    if not allows_cpu(status, cpu):
        return f"its CPU level is {status.cpu}, and {cpu} is needed"
    uses = buffer.uses
    devices = [(use.contract.engine, use.writes) for use in uses if use.contract.kind == "device"]
    for engine, writes in devices + [copier for copier in copiers if copier[0] != "cpu"]:
        if not is_tagged(status, engine, writes):
            return f"it lacks the engine tag {engine_tag(engine, writes)}"
    for use in uses:
        if not board.admits(use.contract, status.backing):
            return (
                f"its backing is {status.backing}, and {' or '.join(use.backings or ())} is needed"
            )
    return ""


def _segment(
    demand: _Demand, status: SegmentStatus | None, misfit: str, board: Board
) -> PlannedSegment:
    needs = demand.needs
    like = status or needs
    notes = [f"The board's segment {needs.name!r} is not used: {misfit}."] * bool(misfit)
    if not status and needs.backing != "auto":
        lacking = needs.backing not in board.backings and not needs.backing.startswith("reserved")
        notes += [
            f"{needs.name} needs the backing {needs.backing}, which this machine lacks."
        ] * lacking
    return PlannedSegment(
        name=needs.name if status else private_name(needs.name),
        existing=status is not None,
        size=demand.size,
        backing=like.backing,
        cpu=like.cpu,
        engines=like.engines,
        note=" ".join(notes),
    )
