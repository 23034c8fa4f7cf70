"""Chooses the segment of every pool: the board's where that suits and has room, else a new one."""

from __future__ import annotations

import collections
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from neatctl.memory.sizes import format_size
from neatctl.pipeline.errors import NoRoomError
from neatctl.pipeline.planner.board import Board
from neatctl.pipeline.planner.plan import PlannedSegment
from neatctl.pipeline.planner.requirements import SegmentRequirements, User
from neatctl.pipeline.planner.search import Buffer
from neatctl.pipeline.spec import TensorSpec

_serial = itertools.count(1)


def private_name(prefix: str) -> str:
    """A segment name that no other run has, and that shows which process made it."""
    return f"{prefix[:40]}.{os.getpid()}-{next(_serial)}"


def name_prefix(stage: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", stage.lower()).strip("_")[:32] or "stage"


def choose_segment(
    required: SegmentRequirements, size: int, board: Board, reserved: int = 0, refusal: str = ""
) -> PlannedSegment:
    """Choose where `size` bytes of pools go.

    `reserved` bytes of the board's segment are promised to other pools. `refusal` is why an earlier
    attempt to use that segment failed.
    """
    status = board.segment(required.name) if required.named else None
    mismatch = required.mismatch or (refusal if status else "")
    if status and not mismatch and (free := status.size - status.used - reserved) < size:
        mismatch = f"it has {format_size(max(free, 0))} free, and {format_size(size)} is needed"
    notes = []
    if mismatch:
        if required.pinned:
            raise NoRoomError(mismatch)
        status = None
        notes.append(f"The board's segment {required.name!r} is not used: {mismatch}.")
    backing = required.backing
    if not (status or backing.startswith(("auto", "reserved")) or backing in board.backings):
        notes.append(f"{required.name} needs the backing {backing}, which this machine lacks.")
    like = status or required
    return PlannedSegment(
        name=required.name if status else private_name(required.name),
        existing=status is not None,
        size=size,
        backing=like.backing,
        cpu=like.cpu,
        engines=like.engines,
        note=" ".join(notes),
    )


@dataclass(frozen=True)
class _Group:
    """Pools of one stage that share a segment. A plan keeps the segment of an unchanged group."""

    stage: int
    """Its id. Merged streams share the pools of the stages that they share."""
    required: SegmentRequirements
    suits: bool
    pools: tuple[tuple[TensorSpec, int, int], ...]
    """The spec, stride and count of each."""
    size: int


class SegmentChoice:
    """The segments of one run's planned pools, from each plan to the next."""

    def __init__(self) -> None:
        self._chosen: dict[_Group, PlannedSegment] = {}
        self._groups: dict[object, set[_Group]] = {}  # By stream.
        self._refused: dict[PlannedSegment, str] = {}

    def refuse(self, segment: PlannedSegment, why: str) -> None:
        """Note that a segment could not be opened, so that the next plan chooses another."""
        self._refused[segment] = why

    def choose(
        self, buffers: Sequence[Buffer], board: Board, stream: object
    ) -> dict[Buffer, PlannedSegment]:
        """Give each pool a segment: the same object as before, if a plan in force has that pool."""
        groups = _group(buffers, board)
        others = {g for key, each in self._groups.items() if key != stream for g in each}
        previous = self._chosen
        chosen = {group: segment for group, segment in previous.items() if group in others}
        refused, self._refused = self._refused, {}
        reserved = collections.Counter[str]()
        for group, segment in previous.items():
            if group not in groups and group not in others:  # It closes before new ones open.
                reserved[segment.name] -= segment.size

        for group in sorted(groups, key=lambda group: not group.required.pinned):
            name, last = group.required.name, previous.get(group)
            if last is not None and last not in refused:
                chosen[group] = last
                continue
            refusal = refused[last] if last else ""
            try:
                segment = choose_segment(group.required, group.size, board, reserved[name], refusal)
            except NoRoomError as why:
                pools = ", ".join(f"{count} buffers of {spec}" for spec, _, count in group.pools)
                raise NoRoomError(
                    f"the plan must put {pools} in the board's segment {name!r}, but {why}. "
                    "Enlarge it, or lower the pipeline's queue_size"
                ) from None
            reserved[segment.name] += segment.size
            chosen[group] = segment
        self._chosen, self._groups[stream] = chosen, set(groups)
        return {b: self._chosen[group] for group, members in groups.items() for b in members}


def _group(buffers: Sequence[Buffer], board: Board) -> dict[_Group, list[Buffer]]:
    users = {buffer: list(map(User.of, buffer.uses)) for buffer in buffers}
    for buffer in buffers:
        if buffer.source and buffer.copier:
            users[buffer].append(User.copying(buffer.copier, writes=True))
            users[buffer.source].append(User.copying(buffer.copier, writes=False))
    groups = collections.defaultdict[tuple[int, SegmentRequirements, bool], list[Buffer]](list)
    for buffer in buffers:
        if buffer.candidate.lender:
            continue
        pinned = buffer.candidate.segment
        names = [pinned.name] if pinned else [use.named for use in buffer.uses if use.named]
        prefix = name_prefix(buffer.uses[0].vertex.name) + ("_input" if buffer.source else "")
        required = SegmentRequirements.of(users[buffer], names, prefix, bool(pinned), board)
        stage = id(buffer.value.writer.vertex.stage)
        groups[stage, required, not required.mismatch].append(buffer)
    return {
        _Group(
            *key,
            tuple((b.spec, b.candidate.stride, b.count) for b in members),
            sum(b.size * b.count for b in members),
        ): members
        for key, members in groups.items()
    }
