"""The planner for a chain of stages.

It follows each output from the stage that writes it to the stages that read it. Those share one
buffer, unless a reader's contract clashes with it: then, and only then, it inserts a copy.
"""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.homes import Demand, Homes, Needs, common_backings
from neatctl.pipeline.plan import Copy, Placement, Plan, PlannedSegment, Step
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Stage
from neatctl.pipeline.trace import Conversion, ConversionKind, ConversionPolicy, check_allowed

# A `for` loop still holds one sample while it is handed the next.
_APPLICATION = MemoryContract(holds=1)
_COPIER = MemoryContract(cpu="explicit")


@dataclass(eq=False)
class _Flow:
    """One output, from the step that writes it to the last step that has it in its sample."""

    spec: TensorSpec
    lender: str | None
    first: int
    last: int
    users: list[tuple[str, MemoryContract]]  # The writer, then the readers.
    holds: int = 0

    @property
    def where(self) -> str:
        return self.lender or f"the output of {self.users[0][0]}"


@dataclass
class _Draft:
    stage: str
    contract: MemoryContract
    copies: list[tuple[int | None, Conversion, _Flow]] = field(default_factory=list)
    outputs: list[_Flow] = field(default_factory=list)


class Planner:
    """Plans one run, again for each new format. What a new format leaves alone keeps its home."""

    def __init__(self, stages: Sequence[Stage], policy: ConversionPolicy, depth: int) -> None:
        self._stages = stages
        self._policy = policy
        self._depth = depth
        self.homes = Homes()

    def plan(self, frame: TensorSpec | None, tensors: tuple[TensorSpec, ...]) -> Plan:
        """Plan for a source that yields this frame and these tensors."""
        drafts = self._follow(frame, tensors)
        for draft in drafts:
            for conversion in (*(copy[1] for copy in draft.copies), *draft.contract.conversions):
                check_allowed(draft.stage, conversion, self._policy)

        segments = self._house(drafts)

        def place(flow: _Flow) -> Placement:
            return Placement(
                spec=flow.spec,
                segment=segments.get(flow),
                lender=flow.lender,
                count=self._count(flow),
                readers=tuple(name for name, _ in flow.users[1:]),
            )

        steps = (
            Step(
                stage=draft.stage,
                contract=draft.contract,
                copies=tuple(
                    Copy(index=index, conversion=conversion, placement=place(flow))
                    for index, conversion, flow in draft.copies
                ),
                outputs=tuple(map(place, draft.outputs)),
            )
            for draft in drafts
        )
        syncs = {
            (a.engine, b.engine): None
            for flow in segments
            for (_, a), (_, b) in zip(flow.users, flow.users[1:], strict=False)
            if a.engine != b.engine and not a.kind == b.kind == "software"
        }
        return Plan(steps=tuple(steps), syncs=tuple(syncs))

    def _follow(self, frame: TensorSpec | None, tensors: tuple[TensorSpec, ...]) -> list[_Draft]:
        drafts = []
        # What a sample holds between two stages: its frame under None, and tensors by position.
        live: dict[int | None, _Flow] = {}
        for position, stage in enumerate(self._stages):
            context = StageContext(
                frame=frame, tensors=tensors, _after=self._stages[position + 1 :]
            )
            contract = stage.contract(context)
            if not isinstance(contract, MemoryContract):
                raise PlanError(f"{stage.name}.contract must return a MemoryContract")
            draft = _Draft(stage.name, contract)
            _read(draft, live, position)
            live = _write(draft, live, position)
            drafts.append(draft)
            frame = live[None].spec if None in live else None
            tensors = tuple(flow.spec for key, flow in live.items() if key is not None)
        _read(_Draft("the application", _APPLICATION), live, len(self._stages))
        return drafts

    def _count(self, flow: _Flow) -> int:
        """A buffer for every place where one can be, so that no stage ever waits for a pool."""
        hops = flow.last - flow.first
        return 1 + hops * (self._depth + 1) + flow.holds

    def _house(self, drafts: list[_Draft]) -> dict[_Flow, PlannedSegment]:
        groups: dict[Demand, list[_Flow]] = {}
        for position, draft in enumerate(drafts):
            own = re.sub(r"[^a-z0-9]+", "_", draft.stage.lower()).strip("_")[:32] or "stage"
            wanted = [(f"{own}_input", False, flow) for _, _, flow in draft.copies]
            board = draft.contract.segment
            wanted += [(board or own, bool(board), f) for f in draft.outputs if not f.lender]
            alike = collections.defaultdict(list)
            for name, shared, flow in wanted:
                alike[name, shared, Needs.of([contract for _, contract in flow.users])].append(flow)
            for (name, shared, needs), flows in alike.items():
                pools = tuple((flow.spec, self._count(flow)) for flow in flows)
                groups[Demand(position, name, shared, needs, pools)] = flows
        homes = self.homes.choose(list(groups))
        return {flow: homes[demand] for demand, flows in groups.items() for flow in flows}


def _read(draft: _Draft, live: dict[int | None, _Flow], position: int) -> None:
    contract = draft.contract
    for key, flow in live.items():
        flow.last = position
        if ("frame" if key is None else "tensors") in contract.reads:
            if conversion := _clash(flow, draft.stage, contract):
                flow.users.append((conversion.kind.name, _COPIER))
                spec = dataclasses.replace(flow.spec, dense=True)
                writer = [(conversion.kind.name, _COPIER)]
                live[key] = flow = _Flow(spec, None, position, position, writer)
                draft.copies.append((key, conversion, flow))
            flow.users.append((draft.stage, contract))
        flow.holds += contract.holds


def _write(draft: _Draft, live: dict[int | None, _Flow], position: int) -> dict[int | None, _Flow]:
    contract = draft.contract
    after: dict[int | None, _Flow] = {None: live[None]} if None in live else {}
    kept = {flow.spec.name: flow for key, flow in live.items() if key is not None}
    taken = len(kept) if contract.keeps else 0
    written: dict[str, _Flow] = {}
    for spec in contract.writes:
        lender = contract.allocator or (None if spec.nbytes else contract.engine)
        if spec.image is None and not spec.name:
            spec = dataclasses.replace(spec, name=str(taken + len(written)))
        if not lender:
            spec = dataclasses.replace(spec, dense=True)
        flow = _Flow(spec, lender, position, position, [(draft.stage, contract)], contract.holds)
        draft.outputs.append(flow)
        if spec.image is not None:
            after[None] = flow
        elif written.setdefault(spec.name, flow) is not flow:
            raise PlanError(f"{draft.stage} writes two tensors called {spec.name!r}")
    tensors = kept | written if contract.keeps or not written else written
    after.update(enumerate(tensors.values()))
    return after


def _clash(flow: _Flow, stage: str, contract: MemoryContract) -> Conversion | None:
    """The copy that a stage needs before it can read a flow, if any."""
    kind = ConversionKind.TRANSFER
    writer = flow.users[0][0]
    if flow.lender and contract.in_place:
        reason = f"{stage} works in place, but what {flow.lender} lends is read-only"
        remedy = f"Let {stage} write an output of its own"
    elif flow.lender and (contract.kind != "software" or contract.backings):
        reason = f"{contract.engine} reaches only segments, but {flow.lender} allocated this"
        remedy = f"Let the plan allocate the output of {writer}"
    elif common_backings([*(user for _, user in flow.users), contract]) == ():
        others = " or ".join(common_backings([user for _, user in flow.users]) or ())
        reason = f"{stage} needs {' or '.join(contract.backings)} memory, but this is in {others}"
        remedy = f"Give {stage} and the stages before it a backing in common"
    elif contract.dense and not flow.spec.dense:
        kind = ConversionKind.PACK
        reason = f"{stage} reads only dense tensors, but {writer} gives a strided one"
        remedy = f"Let {writer} give a C-contiguous tensor"
    else:
        return None
    if not flow.spec.nbytes:
        raise PlanError(f"{reason}, and no copy of {flow.spec} can be planned. {remedy}.")
    return Conversion(
        kind=kind,
        src=flow.where,
        dst=f"the input of {stage}",
        bytes_copied=flow.spec.nbytes,
        reason=reason,
        remedy=remedy,
    )
