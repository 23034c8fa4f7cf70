"""Finds the buffers that copy the fewest bytes for each sample, and then take the least memory.

A value has the buffer that its writer fills, and copies of that; each reader gets one. Choosing
them is a set cover, made small by one fact: a pool's size is set by its last user. So the readers
are taken latest first. The first without a buffer opens one, and every earlier reader that can use
it joins at no cost. Only the candidate to open is a choice, and each set of remaining
readers is solved once.

A stage that works in place shares its buffer only with readers that are done before it starts, and
carries it into the next value. Values are therefore solved last first, for each candidate.
"""

from __future__ import annotations

import dataclasses
import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from neatctl.pipeline.graph import set_bits
from neatctl.pipeline.planner import candidates
from neatctl.pipeline.planner.board import Board
from neatctl.pipeline.planner.candidates import Candidate
from neatctl.pipeline.planner.dataflow import Use, Value
from neatctl.pipeline.spec import TensorSpec, footprint

# Partial plans kept at each reader. It takes dozens of incompatible readers of one value to pass
# this; the plan is then still valid, and quick, though perhaps not the best.
_BEAM = 48


@dataclass(eq=False)
class Buffer:
    """One pool, or one stage's own memory, and the stages that use it."""

    value: Value
    candidate: Candidate
    source: Buffer | None = None
    """What it is a copy of."""
    copier: str | None = None
    uses: list[Use] = field(default_factory=list)

    @property
    def count(self) -> int:
        """One for each place where a sample can hold it, so that no stage waits for a pool."""
        gathered = max(use.gathered for use in self.uses)
        return max(use.until for use in self.uses) - gathered - self.value.born + 1

    @property
    def batched(self) -> Use | None:
        """The use by a stage that takes batches. Each sample then has a slot of a buffer."""
        return next((use for use in self.uses if use.contract.batch > 1), None)

    @property
    def spec(self) -> TensorSpec:
        form, use = self.candidate.form, self.batched
        if use is None:
            return form
        return dataclasses.replace(form, shape=(use.contract.batch, *form.shape[1:]))

    @property
    def size(self) -> int:
        return footprint(self.spec, self.candidate.stride) if self.batched else self.candidate.size


class _Choice(NamedTuple):
    """A buffer that a reader opened, after the choices `before` it."""

    before: _Choice | None
    candidate: Candidate
    readers: int
    copier: str | None


class _Solution(NamedTuple):
    copied: int
    memory: int
    """Counts the writer's pool from time 0. `_memory_before_birth` gives the correction."""
    last: _Choice | None


class NoPlacementError(Exception):
    def __init__(self, value: Value, choices: Sequence[Candidate]) -> None:
        self.value = value
        self.choices = choices


def search(values: Sequence[Value], board: Board) -> list[Buffer]:
    """Each buffer comes after its source. Raises NoPlacementError if a reader can't be served."""
    buffers = []
    for first in (value for value in values if value.original):
        family = [first]
        for value in family:
            family += [use.changed for use in value.readers if use.changed]
        uses = [first.writer, *(use for value in family for use in value.readers)]
        plain = candidates.pooled(first.spec, uses, board)
        lent = [candidates.lent(first, board)] if first.lender else []
        solved: dict[Value, dict[Candidate, _Solution]] = {}
        for value in reversed(family):
            roots = lent if value.lender else lent + plain
            if not value.lender:
                roots = [o for o in roots if not candidates.objections(value.writer, o, board)]
            cover = _Cover(value, plain, solved, board)
            solved[value] = {o: found for o in roots if (found := cover.solve(o))}
            if not solved[value]:
                raise NoPlacementError(value, roots)
        best = solved[first]
        root = min(
            best, key=lambda o: (best[o].copied, best[o].memory + _memory_before_birth(o, first))
        )
        buffers += _unfold(Buffer(first, root), solved)
    return buffers


def _memory_before_birth(candidate: Candidate, value: Value) -> int:
    return candidate.size * (1 - value.born)


def _latest_first(value: Value) -> list[Use]:
    return sorted(value.readers, key=lambda use: (-use.until, not use.changed))


class _Cover:
    """Sets of one value's readers are bit masks, in which the latest is bit 0."""

    def __init__(
        self,
        value: Value,
        plain: list[Candidate],
        solved: dict[Value, dict[Candidate, _Solution]],
        board: Board,
    ) -> None:
        self._value = value
        self._solved = solved
        self._board = board
        self._readers = readers = _latest_first(value)
        self._served = {candidate: self._mask(candidate) for candidate in plain}
        for form in dict.fromkeys(use.want for use in readers if use.want):
            for candidate in candidates.pooled(form, [u for u in readers if u.want == form], board):
                self._served[candidate] = self._mask(candidate)
        read_only = [(1 << bit, use) for bit, use in enumerate(readers) if not use.changed]
        all_read_only = sum(bit for bit, _ in read_only)
        # A stage that keeps samples may read them at any later time.
        read_only = [(bit, use) for bit, use in read_only if not use.contract.holds]
        self._unchanged = all_read_only if value.writer.contract.holds else -1
        self._can_share = [
            1 << position
            | (
                sum(
                    bit
                    for bit, other in read_only
                    if use.vertex.ancestors >> other.vertex.index & 1
                )
                if use.changed
                else all_read_only
            )
            for position, use in enumerate(readers)
        ]

    def _mask(self, candidate: Candidate) -> int:
        plain = candidate.form is self._value.spec
        return sum(
            1 << bit
            for bit, use in enumerate(self._readers)
            if (plain or use.want == candidate.form)
            and not candidates.objections(use, candidate, self._board)
        )

    def solve(self, root: Candidate) -> _Solution | None:
        value = self._value
        own = self._served[root] if root in self._served else self._mask(root)
        ways: list[tuple[Candidate, int, str | None]] = [(root, own & self._unchanged, None)]
        for candidate, served in self._served.items():
            if copier := candidates.copier(
                root, candidate, candidate.form is value.spec, self._board
            ):
                ways.append((candidate, served, copier))

        # A state is the readers that are left, and whether the writer's buffer is still free.
        end = len(self._readers)
        states = {0: {((1 << end) - 1, True): _Solution(0, 0, None)}}
        for position, use in enumerate(self._readers):
            waiting = list(states.pop(position, {}).items())
            if len(waiting) > _BEAM:
                waiting = heapq.nsmallest(
                    _BEAM, waiting, key=lambda s: (*s[1][:1], s[0][0].bit_count(), s[1].memory)
                )
            for candidate, served, copier in ways if waiting else ():
                if not served >> position & 1 or not (cost := self._cost(use, candidate, copier)):
                    continue
                served &= self._can_share[position]
                for (left, free), sofar in waiting:
                    if copier or free:
                        rest = left & ~served
                        level = states.setdefault((rest & -rest).bit_length() - 1, {})
                        total = sofar.copied + cost[0], sofar.memory + cost[1]
                        known = level.get(key := (rest, free and copier is not None))
                        if known is None or total < known[:2]:
                            choice = _Choice(sofar.last, candidate, left & served, copier)
                            level[key] = _Solution(*total, choice)
        unread = root.size * value.writer.until
        finished = [
            solution._replace(memory=solution.memory + unread * free)
            for (_, free), solution in states.get(-1 if end else 0, {}).items()
        ]
        return min(finished, key=lambda solution: solution[:2], default=None)

    def _cost(self, use: Use, candidate: Candidate, copier: str | None) -> tuple[int, int] | None:
        """Bytes copied and bytes pooled, for the reader's buffer and its later in-place values."""
        until = use.until if copier else max(use.until, self._value.writer.until)
        copied, memory = 0, candidate.size * until
        if use.changed:
            if (later := self._solved[use.changed].get(candidate)) is None:
                return None
            copied, memory = later[:2]
        if copier is None:
            return copied, memory
        return copied + (candidate.form.nbytes or 0), memory + _memory_before_birth(
            candidate, self._value
        )


def _unfold(root: Buffer, solved: dict[Value, dict[Candidate, _Solution]]) -> list[Buffer]:
    buffers, pending = [root], [(root.value, root)]
    for value, own in pending:
        own.uses.append(value.writer)
        readers, choice = _latest_first(value), solved[value][own.candidate].last
        while choice:
            buffer = Buffer(value, choice.candidate, own, choice.copier) if choice.copier else own
            if buffer is not own:
                buffers.append(buffer)
            uses = [readers[bit] for bit in set_bits(choice.readers)]
            buffer.uses += sorted(uses, key=lambda use: use.vertex.index)
            pending += [(use.changed, buffer) for use in uses if use.changed]
            choice = choice.before
    return buffers
