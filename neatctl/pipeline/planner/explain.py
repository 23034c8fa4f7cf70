"""Says why a copy is needed: the two requirements that conflict, and the change that removes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from neatctl.errors import NeatError
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.planner import convert
from neatctl.pipeline.planner.board import Board, Objection
from neatctl.pipeline.planner.candidates import Candidate, copier, objections, pooled
from neatctl.pipeline.planner.dataflow import Use
from neatctl.pipeline.planner.plan import Plan, PlannedSegment
from neatctl.pipeline.planner.requirements import blame, engine_tag
from neatctl.pipeline.planner.search import Buffer, NoPlacementError
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.tracing.collector import Conversion, ConversionKind

_OF_PADDING = {Objection.DENSE, Objection.STRIDE, Objection.ALIGNMENT, Objection.ROOM}


class _Conflict(NamedTuple):
    need: str
    fact: str
    remedy: str


def explain(copy: Buffer, src: str, dst: str, board: Board) -> tuple[str, Conversion]:
    """The stage that a copy is for, and the conversion that makes it."""
    source, value, form = copy.source, copy.value, copy.candidate.form
    assert source is not None
    use, found = next(
        ((u, found) for u in copy.uses if (found := objections(u, source.candidate, board))),
        (copy.uses[0], []),
    )
    if source.candidate.lender and {Objection.UNREACHABLE, Objection.PINNED} & {*found}:
        # The remedy for those, a pool, settles the padding too.
        found = [objection for objection in found if objection not in _OF_PADDING]
    conflicts = [
        _explain(objection, use, source.candidate, source.uses, copy.candidate, board)
        for objection in found
    ]
    conflicts = conflicts or [_sharing(copy)]
    if form is not value.spec and (
        Objection.FORM in found or not convert.view_kind(value.spec, form)
    ):
        kind = ConversionKind.CONVERT
    else:
        kind = ConversionKind.PACK if found and {*found} <= _OF_PADDING else ConversionKind.TRANSFER
    return use.vertex.name, Conversion(
        kind=kind,
        src=src,
        dst=dst,
        bytes_copied=form.nbytes or 0,
        clash=conflicts[0][:2],
        reason="; and ".join(f"{conflict.need}, but {conflict.fact}" for conflict in conflicts),
        remedy=". ".join(dict.fromkeys(conflict.remedy for conflict in conflicts)),
    )


def refusal(error: NoPlacementError, board: Board) -> PlanError:
    value, root = error.value, error.choices[0]
    why = "its size varies"
    if value.spec.nbytes:
        why = "a segment is closed to the CPU, and none of its devices can make this copy"
    stuck = []
    for use in value.readers:
        ways = pooled(use.want or value.spec, [use], board)
        ways = [o for o in ways if not objections(use, o, board)]
        can_copy = any(copier(root, candidate, not use.want, board) for candidate in ways)
        for objection in objections(use, root, board)[:1]:
            conflict = _explain(objection, use, root, [value.writer], (*ways, root)[0], board)
            stuck.append((can_copy, f"{conflict.need}, but {conflict.fact}", conflict.remedy))
    _, reason, remedy = (
        min(stuck, key=lambda entry: entry[0])
        if stuck
        else (
            False,
            f"the readers of what {value.writer.vertex.name} writes can't share it",
            "Let those that work in place write outputs of their own",
        )
    )
    return PlanError(f"{reason}. No copy of {value.spec} helps, since {why}. {remedy}.")


def segment_refused(plan: Plan, segment: PlannedSegment, error: NeatError) -> NeatError:
    """Say for which stages a segment was to be made, when the machine refuses it."""
    users = []
    for step in plan.steps:
        used = any(
            p in step.placements or step.stage in p.readers for p in plan._by_segment[segment]
        )
        if used:
            users.append((step.stage, step.contract))
    return blame(users, segment.backing, error)


def _explain(
    objection: Objection,
    use: Use,
    candidate: Candidate,
    others: Sequence[Use],
    instead: Candidate,
    board: Board,
) -> _Conflict:
    """Say why `use` can't share `candidate` with `others`, and so takes `instead`."""
    stage, contract, segment = use.vertex.name, use.contract, candidate.segment
    writer = others[0].vertex.name
    there = f"the segment {segment.name!r}" if segment and segment.name else "a foreign DMA-BUF"
    if candidate.lender:
        there += f", where {candidate.lender} put this,"
    elif pinned := [other for other in others if other.pinned]:
        there += f", which the board gives to {pinned[0].contract.engine},"
    change = f"{segment.name!r}" if segment and segment.name else "its memory"
    own_pool = f"Put a stage that fills the plan's buffers, with no allocator, in place of {writer}"
    # The buffer's other users that could not move to where this stage would have it.
    against = [(o, found) for o in others if (found := objections(o, instead, board))]

    if objection is Objection.REUSED:
        return _Conflict(
            f"{stage} reads this after {writer} has gone on to its next frame",
            f"{writer} can still write to the same memory",
            "Yield new memory for each frame, or memory that is read-only and never changes",
        )
    if objection is Objection.BATCH:
        need = f"{stage} takes {contract.batch} samples in one buffer"
        return _Conflict(need, f"{candidate.lender} allocates each apart", own_pool)
    if objection is Objection.READ_ONLY:
        fact = f"what {candidate.lender} lends is read-only"
        return _Conflict(f"{stage} works in place", fact, f"Let {stage} write an output of its own")
    if objection is Objection.UNREACHABLE:
        need = f"{contract.engine} reaches only segments"
        if contract.kind == "software":
            need = f"{stage} needs {_memory(use, board)}"
        return _Conflict(need, f"{candidate.lender} allocated this", own_pool)
    if objection is Objection.CPU_LEVEL and segment:
        return _Conflict(
            f"{stage} needs the CPU level {contract.cpu}",
            f"{there} has {segment.cpu}",
            f"Give {change} the CPU level {contract.cpu}",
        )
    if objection is Objection.TAG:
        tag = engine_tag(contract.engine, use.writes)
        return _Conflict(
            f"{stage} {'writes' if use.writes else 'reads'} with {contract.engine}",
            f"{there} lacks the tag {tag}",
            f"Add the tag {tag} to {change}",
        )
    if objection is Objection.PINNED:
        need = f"the board gives {contract.engine} the segment {use.named!r}"
        if candidate.lender:
            return _Conflict(need, f"{candidate.lender} allocated this elsewhere", own_pool)
        for other, found in against:
            if found[0] is Objection.PINNED:
                fact = f"it gives {other.contract.engine} the segment {other.named!r}"
                return _Conflict(
                    need, fact, f"Name one segment for {other.vertex.name} and {stage}"
                )
            back = _explain(found[0], other, instead, [use], candidate, board)
            fact = back.fact.rpartition(", ")[2] if instead.segment else back.fact
            return _Conflict(need, f"{back.need}, and that segment {fact}", back.remedy)
        return _Conflict(need, "this is in another", f"Drop the input_segment of {stage}")
    if objection is Objection.BACKING:
        need = f"{stage} needs {_memory(use, board)}"
        if segment:
            remedy = f"Give {change} the backing {(use.backings or ('heap',))[0]}"
            return _Conflict(need, f"{there} is backed by {segment.backing}", remedy)
        demanding = [other for other, found in against if Objection.BACKING in found] or [
            other for other in others if other.backings
        ]
        fact = " and ".join(f"{o.vertex.name} needs {_memory(o, board)}" for o in demanding[:3])
        names = ", ".join(other.vertex.name for other in demanding[:3]) or writer
        remedy = f"Give {names} and {stage} a backing in common"
        return _Conflict(need, fact or f"this is in {candidate.backing}", remedy)
    if objection is Objection.ROOM and use.want:
        return _Conflict(
            f"{stage} reads up to {use.want.padding} bytes past this",
            f"{candidate.lender or writer} leaves no room there",
            f"Write it as a TensorSpec with padding={use.want.padding}",
        )
    if objection is Objection.FORM:
        need = f"{stage} takes {_form(use.want or use.value.spec)}"
        fact = f"{writer} gives {_form(use.value.spec)}"
        return _Conflict(need, fact, f"Let {writer} give that, or {stage} take this")

    need = {
        Objection.DENSE: f"{stage} takes only dense tensors",
        Objection.STRIDE: f"{stage} needs rows of a multiple of {contract.stride} bytes",
        Objection.ALIGNMENT: f"{stage} needs an address aligned to {contract.alignment} bytes",
    }[objection]
    if candidate.lender:
        fact = "may be strided" if objection is Objection.DENSE else "has no such guarantee"
        remedy = (
            f"Let {writer} give a C-contiguous tensor" if objection is Objection.DENSE else own_pool
        )
        return _Conflict(need, f"what {candidate.lender} lends {fact}", remedy)
    rival = next((o for o, found in against if {*found} & _OF_PADDING), others[0])
    fact = f"needs rows of a multiple of {rival.contract.stride} bytes"
    packed = use
    if objection is Objection.STRIDE:
        packed, fact = rival, "takes only dense tensors"
    return _Conflict(
        need,
        f"{rival.vertex.name} {fact}",
        f"Choose a width that needs no padding, or drop dense from {packed.vertex.name}'s contract",
    )


def _sharing(copy: Buffer) -> _Conflict:
    """Explain a copy whose readers could use the original, if no other stage used it too."""
    assert copy.source is not None
    for changer in (use for use in copy.value.readers if use.changed):
        for other in (*copy.value.readers, copy.value.writer):
            apart = (other in copy.uses) != (changer in copy.uses)
            earlier = changer.vertex.ancestors >> other.vertex.index & 1 and not other.changed
            if apart and earlier and other.contract.holds:
                return _Conflict(
                    f"{changer.vertex.name} works in place",
                    f"{other.vertex.name} keeps samples that it has passed on",
                    f"Let {changer.vertex.name} write an output of its own",
                )
            if apart and not earlier:
                return _Conflict(
                    f"{changer.vertex.name} works in place",
                    f"{other.vertex.name} needs the same bytes unchanged",
                    f"Move {changer.vertex.name} out of its branch, to after the join",
                )
    return _Conflict(
        f"a later copy for the stages after {copy.uses[0].vertex.name} needs an engine to make it",
        "none reaches the first buffer",
        "Give the board's segments the CPU level explicit",
    )


def _memory(use: Use, board: Board) -> str:
    if use.contract.backings:
        return f"{' or '.join(use.backings or ())} memory"
    return "contiguous memory" if board.needs_contiguous(use.contract) else "a DMA-BUF heap"


def _form(spec: TensorSpec) -> str:
    quant, layout = spec.quant, spec.layout
    return (
        f"{spec}{f' {layout}' if layout else ''}{f' of scale {quant.scale:.4g}' if quant else ''}"
    )
