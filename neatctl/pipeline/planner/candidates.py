"""Candidate placements for one buffer, and the stages that can use each."""

from __future__ import annotations

import functools
import math
import mmap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from neatctl.memory.status import SegmentStatus
from neatctl.pipeline.planner import convert
from neatctl.pipeline.planner.board import Board, Objection, is_tagged
from neatctl.pipeline.planner.dataflow import Use, Value
from neatctl.pipeline.spec import TensorSpec, footprint, is_dense, row_strides
from neatctl.pipeline.tracing.collector import ConversionKind


@dataclass(frozen=True, eq=False)
class Candidate:
    """Where a buffer could be: with its `lender`, in a board's `segment`, or in a private one.

    A private segment has that `backing`, and gets whatever CPU level and tags its users need.
    """

    form: TensorSpec
    dense: bool
    pitch: int
    """Every row starts a multiple of this many bytes after the one before it."""
    size: int = 0
    stride: int = 1
    """What the rows are padded to."""
    segment: SegmentStatus | None = None
    backing: str = "auto"
    lender: str | None = None
    writable: bool = True
    alignment: int = mmap.PAGESIZE

    @property
    def borrowed(self) -> bool:
        return self.lender is not None and self.segment is None


def lent(value: Value, board: Board) -> Candidate:
    """The only candidate for a value whose writer allocates it."""
    spec, contract, tensor = value.spec, value.writer.contract, value.lent
    if tensor is None or tensor.segment is None:
        packed = math.gcd(*row_strides(spec)) if spec.dense and spec.nbytes else 1
        return Candidate(
            spec,
            spec.dense,
            math.lcm(contract.stride, packed),
            lender=value.lender,
            writable=False,
            alignment=contract.alignment,
        )
    return Candidate(
        spec,
        is_dense(tensor),
        math.gcd(*row_strides(tensor)),
        segment=tensor.segment._info,
        lender=value.lender,
        writable=not tensor.readonly,
        alignment=math.gcd(
            mmap.PAGESIZE, tensor.image.offsets[0] if tensor.image else tensor.offset
        ),
    )


def pooled(form: TensorSpec, uses: Sequence[Use], board: Board) -> list[Candidate]:
    """Every pool of such tensors that could be the best one for some of the uses."""
    if not form.nbytes:
        return []
    layouts: dict[tuple[int, ...], int] = {}
    for stride in sorted({1, *(use.contract.stride for use in uses)}):
        layouts.setdefault(row_strides(form, stride), stride)
    backings = _distinct(b for use in uses for b in use.backings or ()) or ["auto"]
    segments = _distinct(use.named for use in uses if use.pinned and use.named)
    choices = []
    for rows, stride in layouts.items():
        make = functools.partial(
            Candidate, form, stride == 1, math.gcd(*rows), footprint(form, stride), stride
        )
        choices += [make(segment=board.segment(name)) for name in segments]
        choices += [make(backing=backing) for backing in backings]
    return choices


def objections(use: Use, candidate: Candidate, board: Board) -> list[Objection]:
    """Why a stage can't use a candidate. Empty if it can."""
    contract, segment, found = use.contract, candidate.segment, []
    if candidate.lender and use.value.reused:
        found.append(Objection.REUSED)
    if candidate.lender and contract.batch > 1:
        found.append(Objection.BATCH)
    if use.writes and not candidate.writable:
        found.append(Objection.READ_ONLY)
    if use.pinned and (segment is None or segment.name != use.named):
        found.append(Objection.PINNED)
    elif candidate.borrowed:
        if contract.needs_segment:
            found.append(Objection.UNREACHABLE)
    elif segment is not None:
        if objection := board.objection(contract, use.writes, segment):
            found.append(objection)
    elif use.backings is not None and candidate.backing not in use.backings:
        found.append(Objection.BACKING)

    dense, pitch, wants_dense = candidate.dense, candidate.pitch, contract.dense
    if wants_dense is None:
        # Hardware takes a decoder's frame with its padding: 1080 rows are stored as 1088.
        padded_frame = candidate.lender and candidate.form.image and segment is not None
        wants_dense = contract.kind != "software" and contract.stride == 1 and not padded_frame
    if use.want is not None and candidate.form != use.want:
        kind = convert.view_kind(candidate.form, use.want)
        if kind is None:
            return [*found, Objection.FORM]
        if kind is ConversionKind.REINTERPRET:
            wants_dense = True
            pitch = row_strides(use.want)[0]
        elif use.want.image is None and (wants_dense or contract.stride > 1):
            return [*found, Objection.FORM]
        if use.want.padding > candidate.form.padding:
            found.append(Objection.ROOM)
    if wants_dense and not dense:
        found.append(Objection.DENSE)
    if pitch % contract.stride:
        found.append(Objection.STRIDE)
    if candidate.alignment % contract.alignment:
        found.append(Objection.ALIGNMENT)
    return found


def copier(source: Candidate, target: Candidate, same_form: bool, board: Board) -> str | None:
    """The engine that can copy `source` to `target`: "cpu", a device's name, or None."""
    ends = [(source.segment, False), (target.segment, True)]
    if all(segment is None or segment.cpu != "none" for segment, _ in ends):
        return "cpu"
    alike = (source.dense, source.stride) == (target.dense, target.stride)
    if not (same_form and alike) or source.borrowed or source.alignment < mmap.PAGESIZE:
        return None
    for name, device in board.devices.items():
        if device.can_copy and all(s is None or is_tagged(s, name, writes) for s, writes in ends):
            return name
    return None


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
