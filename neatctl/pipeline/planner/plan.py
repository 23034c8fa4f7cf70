"""The planner's answer: where each buffer lives, and each copy with its reason."""

from __future__ import annotations

import functools
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from neatctl import _text
from neatctl.memory.sizes import format_size
from neatctl.memory.status import SegmentStatus
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.planner import drawing
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.tracing.collector import Conversion, ConversionKind


@dataclass(frozen=True, kw_only=True, eq=False)
class PlannedSegment:
    """A segment that the plan uses: the board's if `existing`, else private to the run."""

    name: str
    existing: bool
    size: int
    """The bytes that the plan takes from it."""
    backing: str
    cpu: str
    engines: tuple[str, ...]
    note: str = ""
    """Why it is private though the board has a segment for the purpose, or why it may fail."""


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where one output lives: in a pool of `count` buffers, or borrowed from its `lender`."""

    spec: TensorSpec
    segment: PlannedSegment | None
    lender: str | None
    count: int
    stride: int
    """Its rows are padded to a multiple of this many bytes."""
    readers: tuple[str, ...]
    lent_in: SegmentStatus | None = None
    """The segment in which its lender has put it, if that is one of neat's."""
    _batched_at: int | None = field(default=None, repr=False)
    """The index of the vertex whose batches it holds."""

    @property
    def home(self) -> str | None:
        """The name of its segment, whoever allocates."""
        segment = self.segment or self.lent_in
        return (segment and segment.name) or None

    @property
    def where(self) -> str:
        return self.home or f"borrowed from {self.lender}"


@dataclass(frozen=True, kw_only=True)
class Copy:
    """A copy of what a stage wrote, which `engine` makes at once for `reader` and its like."""

    reader: str
    engine: str
    conversion: Conversion
    placement: Placement


@dataclass(frozen=True, kw_only=True)
class Step:
    """One stage of the plan."""

    stage: str
    contract: MemoryContract
    after: tuple[int, ...]
    """The positions of the steps that it takes its samples from."""
    lane: int
    """Steps that run side by side have different lanes."""
    views: tuple[Conversion, ...]
    outputs: tuple[Placement, ...]
    copies: tuple[Copy, ...]

    @property
    def placements(self) -> list[Placement]:
        return [*self.outputs, *(copy.placement for copy in self.copies)]

    @property
    def conversions(self) -> list[Conversion]:
        return [*self.views, *self.contract.conversions, *(c.conversion for c in self.copies)]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Print it, or read it: `to_dict` has the same facts as plain data."""

    steps: tuple[Step, ...]
    """One for each stage, in an order in which they could run."""
    _application: Step
    """The loop that takes the finished samples."""
    syncs: tuple[tuple[str, str], ...]
    """The hand-overs, as pairs of engines, between which a cache may need maintenance."""

    @property
    def segments(self) -> list[PlannedSegment]:
        """The segments that its pools lie in: the board's, and those private to the run."""
        return list(self._flat._by_segment)

    @property
    def memory(self) -> int:
        """The bytes in all its pools."""
        return sum(segment.size for segment in self.segments)

    @property
    def conversions(self) -> list[Conversion]:
        """The copies and the views that each frame needs. Those of a `Chain` count once."""
        return [conversion for step in self._all for conversion in step.conversions]

    @property
    def transfers(self) -> int:
        """How many of those are of the kind `TRANSFER`."""
        return sum(conversion.kind is ConversionKind.TRANSFER for conversion in self.conversions)

    @property
    def bytes_copied(self) -> int:
        """The bytes that its conversions copy for each frame."""
        return sum(conversion.bytes_copied for conversion in self.conversions)

    @functools.cached_property
    def _by_segment(self) -> dict[PlannedSegment, list[Placement]]:
        """The placements in each of `segments`."""
        housed: dict[PlannedSegment, list[Placement]] = {}
        for placement in (each for step in self.steps for each in step.placements):
            if placement.segment:
                housed.setdefault(placement.segment, []).append(placement)
        return housed

    @property
    def _flat(self) -> Plan:
        """The plan to show: with the steps of each stage's chains after that stage."""
        if not any(step.contract.nested for step in self.steps):
            return self
        steps: list[Step] = []
        last: list[int] = []  # For each own step: the position at which its samples leave.
        syncs = list(self.syncs)
        for step in (*self.steps, self._application):
            after, contract = tuple(last[i] for i in step.after), replace(step.contract, nested=())
            steps.append(replace(step, after=after, contract=contract))
            for plan in step.contract.nested:
                syncs += plan._flat.syncs
                for inner in plan._flat.steps:
                    steps.append(replace(inner, after=(len(steps) - 1,), lane=step.lane))
            last.append(len(steps) - 1)
        unique = tuple(dict.fromkeys(syncs))
        return replace(self, steps=tuple(steps[:-1]), _application=steps[-1], syncs=unique)

    @property
    def _all(self) -> tuple[Step, ...]:
        flat = self._flat
        return *flat.steps, flat._application

    def to_dot(self) -> str:
        """The graph, in Graphviz's language."""
        return drawing.dot(self._all)

    def to_svg(self) -> str:
        """The graph, drawn."""
        return drawing.svg(self._all)

    _repr_svg_ = to_svg  # For notebooks.

    def to_dict(self) -> dict[str, Any]:
        """Its facts as plain data, as `neatctl plan --json` prints them."""
        return {
            "stages": [_step_to_dict(step) for step in self._flat.steps],
            "segments": [asdict(s) | {"engines": list(s.engines)} for s in self.segments],
            "syncs": [list(pair) for pair in self._flat.syncs],
            "transfers": self.transfers,
            "bytes_copied": self.bytes_copied,
            "memory": self.memory,
        }

    def render(self, width: int = 80) -> str:
        """The tables that `print` shows, wrapped to `width` columns."""
        flat = self._flat
        sections = [
            flat._buffer_table(width),
            flat._segment_table(width),
            flat._settings(width),
            flat._costs(width),
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def __str__(self) -> str:
        return self.render()

    def _buffer_table(self, width: int) -> list[str]:
        rows = [["STAGE", "WRITES", "WHERE"]]
        for step in self.steps:
            nothing = ["in place" if step.contract.in_place else "-", ""]
            for index, what in enumerate(
                [[str(p.spec), p.where] for p in step.outputs] or [nothing]
            ):
                rows.append(["" if index else step.stage, *what])
            for copy in step.copies:
                name = f"({copy.conversion.kind.name} by {copy.engine})"
                rows.append([name, str(copy.placement.spec), copy.placement.where])
        return _text.table(rows, width=width)

    def _segment_table(self, width: int) -> list[str]:
        rows = [
            [
                segment.name,
                "board" if segment.existing else "private",
                segment.backing,
                segment.cpu,
                ", ".join(segment.engines) or "-",
                sum(p.count for p in self._by_segment[segment]),
                format_size(segment.size),
            ]
            for segment in self.segments
        ]
        rows[:0] = [
            [s.name, step.stage, s.backing, s.cpu, ", ".join(s.engines) or "-", "-", "-"]
            for step in self.steps
            for s in (placement.lent_in for placement in step.outputs)
            if s and s.name
        ]
        head = ["SEGMENT", "OWNER", "BACKING", "CPU", "ENGINES", "COUNT", "TAKES"]
        notes = [_text.wrap(segment.note, width) for segment in self.segments if segment.note]
        return [*_text.table([head, *rows], right=(5, 6), width=width), *notes] if rows else []

    def _settings(self, width: int) -> list[str]:
        rows = []
        for step in self.steps:
            contract = step.contract
            rows.append([step.stage, "engine", f"{contract.engine} ({contract.kind})"])
            rows += [
                ["", name, f"{value} (assumed)" if name in contract.assumed else value]
                for name, value in contract.settings.items()
            ]
        return _text.table(rows, width=width)

    def _costs(self, width: int) -> list[str]:
        syncs = ", ".join(" -> ".join(pair) for pair in self.syncs)
        lines = [f"Syncs: {syncs or 'none, since every engine runs on the CPU'}"]
        for step in self._all:
            lines += [f"{step.stage}: {c}" for c in (*step.views, *step.contract.conversions)]
            lines += [f"{copy.reader}: {copy.conversion}" for copy in step.copies]
        lines.append(f"Each frame: {describe_copies(self.transfers, self.bytes_copied)}")
        return [_text.wrap(line, width, hanging="  ") for line in lines]


def describe_copies(transfers: int, bytes_copied: int) -> str:
    return f"{_text.count(transfers, 'transfer')}, {_text.count(bytes_copied, 'byte')} copied"


def _step_to_dict(step: Step) -> dict[str, Any]:
    return {
        "name": step.stage,
        "after": list(step.after),
        "engine": step.contract.engine,
        "kind": step.contract.kind,
        "settings": dict(step.contract.settings),
        "assumed": list(step.contract.assumed),
        "buffers": [
            {
                "name": p.spec.name,
                "shape": list(p.spec.shape),
                "dtype": str(p.spec.dtype),
                "format": p.spec.image.format if p.spec.image else None,
                "nbytes": p.spec.nbytes,
                "count": p.count,
                "stride": p.stride,
                "segment": p.home,
                "borrowed_from": p.lender,
                "readers": list(p.readers),
            }
            for p in step.placements
        ],
        "conversions": [
            asdict(c) | {"kind": c.kind.value, "clash": c.clash and list(c.clash)}
            for c in step.conversions
        ],
    }
