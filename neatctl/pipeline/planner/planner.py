"""From a graph and the first sample of each source to a plan, and each stage's routing."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from neatctl.pipeline.contract import HOLDS_MAX, MemoryContract, StageContext
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.graph import Graph, Vertex
from neatctl.pipeline.planner import convert, explain
from neatctl.pipeline.planner.board import Board
from neatctl.pipeline.planner.dataflow import Dataflow, First, Use, Value, Visit
from neatctl.pipeline.planner.plan import Copy, Placement, Plan, PlannedSegment, Step
from neatctl.pipeline.planner.requirements import Readers
from neatctl.pipeline.planner.search import Buffer, NoPlacementError, search
from neatctl.pipeline.planner.segments import SegmentChoice
from neatctl.pipeline.sample import Sample, Slot
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.tracing.collector import Conversion, ConversionPolicy, check_allowed


@dataclass(frozen=True)
class Binding:
    """A stage's input that is a copy or a view, in place of what is in the sample's `slots`."""

    slots: list[Slot]
    key: int | None
    """Its key in `Sample._spares`, if the value has several buffers."""
    want: TensorSpec | None
    view: Conversion | None


@dataclass(frozen=True)
class FanOut:
    """The copies to make of one output. `keys` are the `Binding.key`s of a buffer's readers."""

    slot: Slot
    spec: TensorSpec
    in_place: bool
    keys: list[int]
    copies: list[tuple[Copy, TensorSpec, list[int]]]


@dataclass
class Routing:
    """How tensors move between the sample and the stage at one vertex."""

    step: Step | None = None
    bindings: list[Binding] = field(default_factory=list)
    fan_outs: list[FanOut] = field(default_factory=list)
    made: list[list[Slot]] = field(default_factory=list)
    reused: frozenset[int] = frozenset()
    """The outputs, by position, that stay the stage's own, since readers get copies."""
    writable: bool = False
    """For the application: no stage keeps samples, so it may change those that it is given."""
    context: StageContext | None = None
    """What the stage's `contract` was told."""
    rooms: list[int] = field(default_factory=list)
    """How many samples may wait in the queue from each input."""


class Planner:
    """Plans one stream, and again at each change of format. Unchanged pools keep their segments."""

    def __init__(
        self,
        graph: Graph,
        policy: ConversionPolicy,
        depth: int,
        application: MemoryContract,
        segments: SegmentChoice,
    ) -> None:
        self._graph = graph
        self._policy = policy
        self._depth = depth
        # A `for` loop still holds one sample while it is handed the next.
        holds = min(application.holds + 1, HOLDS_MAX)  # At the limit, the pools grow for it.
        self._application = dataclasses.replace(application, holds=holds)
        self._segments = segments
        self.readers: dict[int, list[tuple[TensorSpec, Readers]]] = {}
        """By each source's vertex: its outputs in the latest plan, and who reads each."""

    def find_readers(self, firsts: Mapping[int, First], source: int) -> Readers:
        """Who would read the first output of the source at that vertex. This makes no plan."""
        dataflow = Dataflow(self._graph, firsts, {}, self._application, self._depth, Board())
        for value in dataflow.values:
            value.lent = None
        return Readers.of(dataflow.visits[source].writes[0])

    def plan(
        self, firsts: Mapping[int, Sample], reused: Mapping[int, Collection[Slot]]
    ) -> tuple[Plan, list[Routing]]:
        """Plan for sources that yield samples like these. The arguments are as for `Dataflow`."""
        board = Board()
        dataflow = Dataflow(self._graph, firsts, reused, self._application, self._depth, board)
        self.readers = {
            source: [(value.spec, Readers.of(value)) for value in dataflow.visits[source].writes]
            for source in firsts
        }
        try:
            buffers = search(dataflow.values, board)
        except NoPlacementError as error:
            raise explain.refusal(error, board) from None
        finally:
            for value in dataflow.values:
                value.lent = None  # Values are tied in cycles, which must hold no buffer.
        for buffer in buffers:
            _check_slots(buffer)
        router = _Router(buffers, self._segments.choose(buffers, board, self._graph.stream), board)
        routings: list[Routing] = []
        steps: list[Step] = []
        after: list[tuple[int, ...]] = []  # For each vertex: the steps that its sample last left.
        for vertex, visit in zip(self._graph.vertices, dataflow.visits, strict=True):
            inputs = vertex.inputs[: len(vertex.branches) or None]
            before = tuple(step for other in inputs for step in after[other.index])
            routings.append(routing := router.routing(vertex, visit, before))
            routing.context, routing.rooms = visit.context, visit.rooms
            after.append((len(steps),) if routing.step else before)
            if routing.step:
                steps.append(routing.step)
        routings[-1].writable = not any(step.contract.holds for step in steps[:-1])
        for step in steps:
            for copy in step.copies:
                check_allowed(copy.reader, copy.conversion, self._policy)
            for conversion in step.contract.conversions:
                check_allowed(step.stage, conversion, self._policy)
        return Plan(
            steps=tuple(steps[:-1]), _application=steps[-1], syncs=_syncs(buffers)
        ), routings


class _Router:
    """Makes each vertex's `Routing` from the search's buffers and their segments."""

    def __init__(
        self, buffers: list[Buffer], segments: Mapping[Buffer, PlannedSegment], board: Board
    ) -> None:
        self._board = board
        self._placements = {
            buffer: Placement(
                spec=buffer.spec,
                segment=segments.get(buffer),
                lender=buffer.candidate.lender,
                count=buffer.count,
                stride=buffer.candidate.stride,
                readers=tuple(u.vertex.name for u in buffer.uses if u is not u.value.writer),
                lent_in=buffer.candidate.segment if buffer.candidate.lender else None,
                _batched_at=use.vertex.index if (use := buffer.batched) else None,
            )
            for buffer in buffers
        }
        self._buffers = {use: buffer for buffer in buffers for use in buffer.uses}
        self._keys = {use: key for key, use in enumerate(self._buffers)}
        self._copies: dict[Value, list[Buffer]] = {}
        for buffer in (buffer for buffer in buffers if buffer.source):
            self._copies.setdefault(buffer.value, []).append(buffer)

    def routing(self, vertex: Vertex, visit: Visit, after: tuple[int, ...]) -> Routing:
        if visit.contract is None:
            return Routing(made=visit.made)
        bindings = [self._bind(u) for u in visit.reads if u.want or u.value in self._copies]
        values = [*(use.changed for use in visit.reads if use.changed), *visit.writes]
        fan_outs = [self._fan_out(value) for value in values if value in self._copies]
        step = Step(
            stage=vertex.name,
            contract=visit.contract,
            after=after,
            lane=vertex.lane,
            views=tuple(binding.view for binding in bindings if binding.view),
            outputs=tuple(self._placements[self._buffers[v.writer]] for v in visit.writes),
            copies=tuple(copy for fan_out in fan_outs for copy, _, _ in fan_out.copies),
        )
        reused = frozenset(index for index, value in enumerate(visit.writes) if value.reused)
        return Routing(step, bindings, fan_outs, reused=reused)

    def _bind(self, use: Use) -> Binding:
        have, view = use.value.spec, None
        if use.want and self._buffers[use].candidate.form is have:
            kind = convert.view_kind(have, use.want)
            assert kind is not None
            view = Conversion(kind=kind, src=str(have), dst=str(use.want), bytes_copied=0)
        key = self._keys[use] if use.value in self._copies else None
        return Binding(use.slots, key, use.want, view)

    def _fan_out(self, value: Value) -> FanOut:
        def keys(buffer: Buffer) -> list[int]:
            return [
                self._keys[u] for u in buffer.uses if u.value is value and u is not value.writer
            ]

        own, copies = self._buffers[value.writer], []
        source = self._placements[own]
        for buffer in self._copies[value]:
            target = self._placements[buffer]
            src = source.home or source.lender or source.where
            reader, conversion = explain.explain(buffer, src, target.where, self._board)
            copy = Copy(
                reader=reader, engine=buffer.copier or "", conversion=conversion, placement=target
            )
            copies.append((copy, buffer.candidate.form, keys(buffer)))
        return FanOut(value.writer.slots[0], value.spec, not value.original, keys(own), copies)


def _check_slots(buffer: Buffer) -> None:
    """Refuse a batch's buffer if one of its other users can't work on a slot of it."""
    if (batched := buffer.batched) is None:
        return
    name, form = batched.vertex.name, buffer.candidate.form
    if batched.want and batched.want != form:
        raise PlanError(f"{name} takes batches of {batched.want}, but would get a view of {form}")
    others = [use for use in buffer.uses if use.vertex is not batched.vertex]
    for other, contract in ((use.vertex.name, use.contract) for use in others):
        if contract.batch > 1:
            raise PlanError(
                f"{name} and {other} both take batches, so they can't share a tensor. Give each "
                "a stage of its own that writes its input, such as Preprocess"
            )
        if contract.kind != "software" or (form.nbytes or 0) % contract.alignment:
            raise PlanError(
                f"{name} takes batches, but {other} ({contract.engine}) works only on whole or "
                f"aligned buffers, not on a slot of one. Run {other} on the CPU, or drop the batch"
            )
    if buffer.copier not in (None, "cpu"):
        raise PlanError(f"{name} takes batches, but {buffer.copier} can't copy into a slot of one")


def _syncs(buffers: list[Buffer]) -> tuple[tuple[str, str], ...]:
    """The hand-overs from each buffer's writers to its readers, where one is not the CPU."""
    pairs = []
    for buffer in buffers:
        copier = (buffer.copier or "", buffer.copier == "cpu")
        writer = [copier] if buffer.source else []
        if buffer.source:
            pairs.append((_party(buffer.value.writer), copier))
        for use in buffer.uses:
            pairs += itertools.product(writer, [_party(use)])
            writer = [_party(use)] if use.writes else writer
    return tuple({(a, b): None for (a, x), (b, y) in pairs if a != b and not (x and y)})


def _party(use: Use) -> tuple[str, bool]:
    return use.contract.engine, use.contract.kind == "software"
