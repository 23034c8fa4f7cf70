"""Follows each tensor through the graph: who writes it, who reads it, and for how long.

Time is counted in samples. Each level of the graph holds `depth` of them, so a buffer that is
written at one level and still in its sample at another needs a pool of the difference, and one.
A stage that takes batches holds more, which delays every vertex after it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.graph import Graph, Vertex, set_bits
from neatctl.pipeline.planner import convert
from neatctl.pipeline.planner.board import Board, is_tagged
from neatctl.pipeline.sample import Sample, Slot, named_tensors
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source, Stage


@dataclass(eq=False)
class Use:
    """One stage's write or read of one value."""

    vertex: Vertex
    contract: MemoryContract
    value: Value = field(repr=False)
    slots: list[Slot]
    writes: bool
    backings: tuple[str, ...] | None
    named: str | None
    """The board's segment that its contract asks for."""
    pinned: bool
    """The board has that segment, and has given it to this engine: no other will do."""
    until: int
    """The time until which its buffer is held."""
    want: TensorSpec | None = None
    """The shape, dtype or format that it asks for, if the value has another."""
    changed: Value | None = None
    """What it makes of the value, if it works in place."""
    gathered: int = 0
    """How much of `until` is the wait for a batch, during which samples share their buffers."""


@dataclass(eq=False)
class Value:
    """A tensor's contents, from the stage that writes them until one changes or drops them."""

    spec: TensorSpec
    born: int
    """The time at which it is written."""
    lender: str | None = None
    """Who allocates it, if the plan does not."""
    lent: Tensor | None = None
    """A source's first such tensor, if that lies in a segment or a DMA-BUF."""
    reused: bool = False
    """Its lender can overwrite it with a later frame, so every reader needs a copy."""
    original: bool = True
    """False for what a stage made of another value in place."""
    writer: Use = field(init=False)
    readers: list[Use] = field(default_factory=list)


@dataclass
class Visit:
    """The reads and writes at one vertex of the graph."""

    contract: MemoryContract | None = None
    reads: list[Use] = field(default_factory=list)
    writes: list[Value] = field(default_factory=list)
    made: list[list[Slot]] = field(default_factory=list)
    """At a join: the slots that each branch filled."""
    context: StageContext | None = None
    rooms: list[int] = field(default_factory=list)
    """How many samples may wait in the queue from each input."""


# Each slot of a sample, with the last use that put a buffer there.
_State = dict[Slot, Use]
First = Sample | tuple[TensorSpec, ...]
"""A source's first sample, or what it says that sample will hold once it has its buffers."""


class Dataflow:
    def __init__(
        self,
        graph: Graph,
        firsts: Mapping[int, First],
        reused: Mapping[int, Collection[Slot]],
        application: MemoryContract,
        depth: int,
        board: Board,
    ) -> None:
        """By each source's vertex, `firsts` has a sample and `reused` the slots that it refills."""
        self._reused = reused
        self._graph = graph
        self._depth = depth
        self._board = board
        self._held = application.holds
        self.values: list[Value] = []
        self.visits: list[Visit] = []
        self._delays: list[int] = []
        states: list[_State] = []
        for vertex in graph.vertices:
            self.visits.append(visit := Visit())
            self._delays.append(max((self._delays[v.index] for v in vertex.inputs), default=0))
            before = [states[other.index] for other in vertex.inputs]
            for state in before:
                self._hold(state, vertex, 0)
            state = dict(before[0]) if before else {}
            if vertex.branches:
                state = _join(vertex, before, visit)
            elif vertex.stage:
                if vertex.starts_branch:
                    state = _of_branch(state)
                state = self._pass(vertex, visit, state, firsts.get(vertex.index))
            elif vertex is graph.vertices[-1]:
                visit.contract = application
                self._read(vertex, visit, state)
            elif vertex.merges:
                visit.contract = MemoryContract(reads=(), any_frame=True)
            elif vertex.starts_branch:
                state = _of_branch(state)
            states.append(state)
            # A short branch gets as much room as the longest, or it would stall that one.
            arrival = self._time(vertex) - (visit.contract.batch - 1 if visit.contract else 0)
            visit.rooms = [arrival - self._time(other) for other in vertex.inputs]
        for value in self.values:
            _extend_in_place_holds(value)

    def _time(self, vertex: Vertex) -> int:
        return self._depth * vertex.level + self._delays[vertex.index]

    def _pass(self, vertex: Vertex, visit: Visit, state: _State, first: First | None) -> _State:
        assert vertex.stage is not None
        lent: dict[Slot, Tensor] = {}
        if isinstance(first, tuple):
            contract = MemoryContract(reads=(), writes=first, allocator=vertex.name)
        else:
            specs = {slot: use.value.spec for slot, use in state.items()}
            if first is not None:
                lent |= {(): first.frame} if first.frame else {}
                lent |= named_tensors(first).items()
                specs = {
                    slot: TensorSpec.of(tensor, slot if isinstance(slot, str) else "")
                    for slot, tensor in lent.items()
                }
            wanted = functools.partial(self._graph.wanted_after, vertex)
            in_flight = self._held - self._depth * vertex.level + 1
            visit.context = dataclasses.replace(
                _context(specs), in_flight=in_flight, may_batch=self._depth > 0, _wanted=wanted
            )
            contract = vertex.stage.contract(visit.context)
            if getattr(vertex.stage.contract, "__func__", None) is Stage.contract:
                contract = dataclasses.replace(contract, any_frame=True)
        if not isinstance(contract, MemoryContract):
            raise PlanError(f"{vertex.name}.contract must return a MemoryContract")
        visit.contract = contract
        # One batch waits in its queue while it works on another.
        gathered = max(contract.batch - self._depth, 0) + contract.batch - 1
        self._delays[vertex.index] += gathered
        self._read(vertex, visit, state)
        for use in visit.reads:
            use.gathered = gathered
        if contract.batch > 1:
            self._check_batch(vertex, visit)

        kept = {slot: use for slot, use in state.items() if isinstance(slot, str)}
        written: _State = {}
        live = isinstance(vertex.stage, Source) and vertex.stage.live
        for spec in contract.writes:
            lender = contract.allocator or (None if spec.nbytes else contract.engine)
            if spec.image is None and not spec.name:
                taken = sum(isinstance(s, str) for s in written)
                taken += len(kept) if contract.keeps else 0
                spec = dataclasses.replace(spec, name=str(taken))
            slot: Slot = spec.name if spec.image is None else ()
            if slot in written:
                raise PlanError(f"{vertex.name} writes two tensors called {spec.name!r}")
            if not (lender or spec.dense):
                spec = dataclasses.replace(spec, dense=True)
            # A live source fills a buffer even when its queue is full.
            value = Value(spec, self._time(vertex) - int(live), lender)
            value.reused = bool(lender and slot in self._reused.get(vertex.index, ()))
            if lender and slot in lent and not lent[slot].borrowed:
                value.lent = lent[slot]
            value.writer = written[slot] = self._use(vertex, contract, value, slot, writer=True)
            self.values.append(value)
            visit.writes.append(value)
        if not contract.keeps and any(isinstance(slot, str) for slot in written):
            state = {slot: use for slot, use in state.items() if slot not in kept}
        return state | written

    def _check_batch(self, vertex: Vertex, visit: Visit) -> None:
        assert visit.contract is not None
        if not self._depth:
            raise PlanError(f"{vertex.name} takes batches, but a Chain gives one sample at a time")
        specs = [use.want or use.value.spec for use in visit.reads]
        if not specs or not all(spec.nbytes for spec in specs):
            raise PlanError(f"{vertex.name} can batch only tensors whose shape is known")
        for spec in (*specs, *visit.contract.writes):
            if spec.image or spec.shape[:1] != (1,):
                raise PlanError(
                    f"{vertex.name} takes batches, so each sample's tensors need a first axis of "
                    f"length 1, which {spec} lacks"
                )
        merge = self._graph.merge
        for writer in (use.value.writer.vertex for use in visit.reads):
            # Slots are given out in order, and a batch waits for each sample that has one.
            if merge and writer.index < merge.index < vertex.index:
                raise PlanError(
                    f"{vertex.name} takes batches, so its input must be written after the Merge. "
                    f"Move {writer.name} there"
                )
            if not writer.inputs and any(source.live for source in self._graph.sources):
                raise PlanError(
                    f"{vertex.name} can't batch the tensors of a source that may drop them. Put a "
                    "stage that writes its input, such as Preprocess, before it"
                )

    def _read(self, vertex: Vertex, visit: Visit, state: _State) -> None:
        contract = visit.contract
        assert contract is not None
        names = [slot for slot in state if isinstance(slot, str)]
        if len(contract.expects) > len(names):
            raise PlanError(
                f"{vertex.name} expects {len(contract.expects)} tensors, but {len(names)} reach it"
            )
        expected = dict(zip(names, contract.expects, strict=False))
        uses: dict[tuple[Value, TensorSpec | None], Use] = {}
        for slot, last in state.items():
            value, part = last.value, "branches" if slot else "frame"
            if ("tensors" if isinstance(slot, str) else part) not in contract.reads:
                continue
            if isinstance(slot, str):
                asked = expected.get(slot), contract.layout, vertex.name
                want = convert.wanted_tensor(value.spec, *asked)
            else:
                want = convert.wanted_picture(value.spec, contract.formats, vertex.name)
            if want and contract.in_place:
                raise PlanError(
                    f"{vertex.name} works in place, so it must take {value.spec} as it is, not as "
                    f"{want}. Let it write an output of its own"
                )
            if use := uses.get((value, want)):
                use.slots.append(slot)
            else:
                use = uses[value, want] = self._use(vertex, contract, value, slot, writer=False)
                use.want = want
                value.readers.append(use)
                visit.reads.append(use)
                if contract.in_place:
                    use.changed = Value(value.spec, self._time(vertex), original=False)
                    use.changed.writer = dataclasses.replace(use, value=use.changed, changed=None)
                    self.values.append(use.changed)
            # A converted tensor is for this stage only. Later stages get the original again.
            if want is None:
                state[slot] = use.changed.writer if use.changed else use
        self._hold(state, vertex, contract.holds)

    def _use(
        self, vertex: Vertex, contract: MemoryContract, value: Value, slot: Slot, writer: bool
    ) -> Use:
        board, writes = self._board, writer or contract.in_place
        backings = board.backings_for(contract)
        if backings == ():
            raise PlanError(
                f"none of the backings of {vertex.name} ({', '.join(contract.backings)}) is "
                f"{'contiguous' if board.needs_contiguous(contract) else 'a DMA-BUF heap'}, as "
                f"{contract.engine} needs here"
            )
        named = contract.segment if writer else contract.input_segment
        segment = None if contract.kind == "software" else board.segment(named)
        pinned = (
            segment is not None
            and is_tagged(segment, contract.engine, writes)
            and not board.objection(contract, writes, segment)
        )
        until = self._time(vertex) + contract.holds
        return Use(vertex, contract, value, [slot], writes, backings, named, pinned, until)

    def _hold(self, state: _State, vertex: Vertex, holds: int) -> None:
        until = self._time(vertex) + holds
        for use in state.values():
            use.until = max(use.until, until)


def _of_branch(state: _State) -> _State:
    """A branch's sample has the frame and the tensors, but no branches yet."""
    return {slot: use for slot, use in state.items() if isinstance(slot, str) or not slot}


def _join(vertex: Vertex, before: list[_State], visit: Visit) -> _State:
    forked = before[-1] if len(before) > len(vertex.branches) else {}
    frames = {
        slot: use
        for slot, use in forked.items()
        if not isinstance(slot, str) and not (slot and slot[0] in vertex.branches)
    }
    tensors: _State = {}
    for name, state in zip(vertex.branches, before, strict=False):
        made = [s for s, use in state.items() if s not in forked or forked[s].value != use.value]
        visit.made.append(made)
        for slot in made:
            if isinstance(slot, str):
                tensors[f"{name}.{slot}"] = state[slot]
            else:
                frames[(name, *slot)] = state[slot]
        if () in made:
            frames.setdefault((), state[()])
    return frames | (tensors or {s: use for s, use in forked.items() if isinstance(s, str)})


def _context(specs: Mapping[Slot, TensorSpec]) -> StageContext:
    inner: dict[str, dict[Slot, TensorSpec]] = {}
    tensors = []
    for slot, spec in specs.items():
        if isinstance(slot, str):
            tensors.append(spec if spec.name == slot else dataclasses.replace(spec, name=slot))
        elif slot:
            inner.setdefault(slot[0], {})[slot[1:]] = spec
    branches = {name: _context(frames) for name, frames in inner.items()}
    return StageContext(frame=specs.get(()), tensors=tuple(tensors), branches=branches)


def _extend_in_place_holds(value: Value) -> None:
    """Hold a buffer that is changed in place for at least as long as its earlier users do."""
    at: dict[int, list[Use]] = {}
    for use in value.readers:
        at.setdefault(use.vertex.index, []).append(use)
    reading = sum(1 << index for index in at)
    for use in value.readers:
        if use.changed:
            earlier = [u for index in set_bits(use.vertex.ancestors & reading) for u in at[index]]
            use.until = max(other.until for other in (use, value.writer, *earlier))
            use.changed.writer.until = max(use.changed.writer.until, use.until)
