"""The ways in which a buffer could be had, and who can work with each."""

from __future__ import annotations

import functools
import math
import mmap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from neatctl.memory.status import SegmentStatus
from neatctl.pipeline.planner import convert
from neatctl.pipeline.planner.board import Board, is_tagged
from neatctl.pipeline.planner.dataflow import Use, Value
from neatctl.pipeline.spec import TensorSpec, footprint, is_dense, row_strides
from neatctl.pipeline.tracing.collector import ConversionKind


@dataclass(frozen=True, eq=False)
class Option:
    """Memory that is lent, in a board's `segment`, or in a private one of some `backing`.

    A private segment gets whatever CPU level and tags its users need.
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


def lent(value: Value, board: Board) -> Option:
    """The one option of a value whose writer allocates it."""
    spec, contract, tensor = value.spec, value.writer.contract, value.lent
    if tensor is None or tensor.segment is None:
        packed = math.gcd(*row_strides(spec)) if spec.dense and spec.nbytes else 1
        return Option(
            spec,
            spec.dense,
            math.lcm(contract.stride, packed),
            lender=value.lender,
            writable=False,
            alignment=contract.alignment,
        )
    return Option(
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


def pooled(form: TensorSpec, uses: Sequence[Use], board: Board) -> list[Option]:
    """Every pool of that form that could be best for some of the uses."""
    if not form.nbytes:
        return []
    layouts: dict[tuple[int, ...], int] = {}
    for stride in sorted({1, *(use.contract.stride for use in uses)}):
        layouts.setdefault(row_strides(form, stride), stride)
    backings = _distinct(b for use in uses for b in use.backings or ()) or ["auto"]
    segments = _distinct(use.named for use in uses if use.pinned and use.named)
    options = []
    for rows, stride in layouts.items():
        make = functools.partial(
            Option, form, stride == 1, math.gcd(*rows), footprint(form, stride), stride
        )
        options += [make(segment=board.segment(name)) for name in segments]
        options += [make(backing=backing) for backing in backings]
    return options


def objections(use: Use, option: Option, board: Board) -> list[str]:
    """What keeps a use from an option, each as a word that `clashes` can explain."""
    contract, segment, found = use.contract, option.segment, []
    if option.lender and use.value.reused:
        found.append("reused")
    if use.writes and not option.writable:
        found.append("read-only")
    if use.pinned and (segment is None or segment.name != use.named):
        found.append("pin")
    elif option.borrowed:
        found += ["reach"] * (contract.kind != "software" or use.backings is not None)
    elif segment is not None:
        found += filter(None, [board.objection(contract, use.writes, segment)])
    elif use.backings is not None and option.backing not in use.backings:
        found.append("backing")

    dense, pitch, wants_dense = option.dense, option.pitch, contract.dense
    if wants_dense is None:
        # A decoder can't help padding: it writes 1080 rows as 1088.
        as_it_lies = option.lender and option.form.image and segment is not None
        wants_dense = contract.kind != "software" and contract.stride == 1 and not as_it_lies
    if use.want is not None and option.form != use.want:
        kind = convert.view_kind(option.form, use.want)
        if kind is None:
            return [*found, "form"]
        if kind is ConversionKind.REINTERPRET:
            found += ["dense"] * (not dense and not wants_dense)
            pitch = row_strides(use.want)[0]
        elif use.want.image is None and (wants_dense or contract.stride > 1):
            return [*found, "form"]
    found += ["dense"] * bool(wants_dense and not dense)
    found += ["stride"] * bool(pitch % contract.stride)
    found += ["alignment"] * bool(option.alignment % contract.alignment)
    return found


def copier(source: Option, target: Option, same_form: bool, board: Board) -> str | None:
    """Who can fill the one from the other: "cpu", a device, or nobody."""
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
