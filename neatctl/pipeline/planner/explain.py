"""Says why a copy is needed: the two requirements that clash, and the change that removes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from neatctl.errors import NeatError
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.planner import convert
from neatctl.pipeline.planner.board import Board
from neatctl.pipeline.planner.candidates import Option, copier, objections, pooled
from neatctl.pipeline.planner.dataflow import Use
from neatctl.pipeline.planner.plan import Plan, PlannedSegment
from neatctl.pipeline.planner.requirements import engine_tag, unmet
from neatctl.pipeline.planner.search import Buffer, NoWayError
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.tracing.collector import Conversion, ConversionKind

_OF_ROWS = {"dense", "stride", "alignment"}


class _Clash(NamedTuple):
    need: str
    fact: str
    remedy: str


def explain(copy: Buffer, src: str, dst: str, board: Board) -> tuple[str, Conversion]:
    """The stage that a copy is for, and the conversion that makes it."""
    source, value, form = copy.source, copy.value, copy.option.form
    assert source is not None
    use, words = next(
        ((u, words) for u in copy.uses if (words := objections(u, source.option, board))),
        (copy.uses[0], []),
    )
    if source.option.lender and {"reach", "pin"} & {*words}:
        # The one remedy, a pool, settles the rows too.
        words = [word for word in words if word not in _OF_ROWS]
    clashes = [
        _explain(word, use, source.option, source.uses, copy.option, board) for word in words
    ]
    clashes = clashes or [_sharing(copy)]
    if form is not value.spec and ("form" in words or not convert.view_kind(value.spec, form)):
        kind = ConversionKind.CONVERT
    else:
        kind = ConversionKind.PACK if words and {*words} <= _OF_ROWS else ConversionKind.TRANSFER
    return use.vertex.name, Conversion(
        kind=kind,
        src=src,
        dst=dst,
        bytes_copied=form.nbytes or 0,
        clash=clashes[0][:2],
        reason="; and ".join(f"{clash.need}, but {clash.fact}" for clash in clashes),
        remedy=". ".join(dict.fromkeys(clash.remedy for clash in clashes)),
    )


def refusal(error: NoWayError, board: Board) -> PlanError:
    value, root = error.value, error.options[0]
    why = "its size varies" if not value.spec.nbytes else "a segment is closed to the CPU"
    stuck = []
    for use in value.readers:
        ways = pooled(use.want or value.spec, [use], board)
        ways = [o for o in ways if not objections(use, o, board)]
        can_copy = any(copier(root, option, not use.want, board) for option in ways)
        for word in objections(use, root, board)[:1]:
            clash = _explain(word, use, root, [value.writer], (*ways, root)[0], board)
            stuck.append((can_copy, f"{clash.need}, but {clash.fact}", clash.remedy))
    _, reason, remedy = (
        min(stuck, key=lambda entry: entry[0])
        if stuck
        else (
            False,
            f"the readers of what {value.writer.vertex.name} writes can't share it",
            "Let those that work in place write outputs of their own",
        )
    )
    copiers = ", and none of its devices can make this copy" * bool(value.spec.nbytes)
    return PlanError(f"{reason}. No copy of {value.spec} helps, since {why}{copiers}. {remedy}.")


def unhoused(plan: Plan, segment: PlannedSegment, error: NeatError) -> NeatError:
    """Say for which stages a segment was to be made, when the machine refuses it."""
    users = []
    for step in plan.steps:
        used = any(p in step.placements or step.stage in p.readers for p in plan._housed[segment])
        if used:
            users.append((step.stage, step.contract))
    return unmet(users, segment.backing, error)


def _explain(
    word: str, use: Use, option: Option, others: Sequence[Use], instead: Option, board: Board
) -> _Clash:
    """Why `use` can't have `option`, which `others` have, and so takes `instead`."""
    stage, contract, segment = use.vertex.name, use.contract, option.segment
    writer = others[0].vertex.name
    there = f"the segment {segment.name!r}" if segment and segment.name else "a foreign DMA-BUF"
    if option.lender:
        there += f", where {option.lender} put this,"
    elif pinned := [other for other in others if other.pinned]:
        there += f", which the board gives to {pinned[0].contract.engine},"
    change = f"{segment.name!r}" if segment and segment.name else "its memory"
    own_pool = f"Put a stage that fills the plan's buffers, with no allocator, in place of {writer}"
    # Whoever else in the buffer stands in the way of what this stage would like.
    against = [(o, words) for o in others if (words := objections(o, instead, board))]

    if word == "reused":
        return _Clash(
            f"{stage} reads this after {writer} has gone on to its next frame",
            f"{writer} can still write to the same memory",
            "Yield new memory for each frame, or memory that is read-only and never changes",
        )
    if word == "read-only":
        fact = f"what {option.lender} lends is read-only"
        return _Clash(f"{stage} works in place", fact, f"Let {stage} write an output of its own")
    if word == "reach":
        need = f"{contract.engine} reaches only segments"
        if contract.kind == "software":
            need = f"{stage} needs {_memory(use, board)}"
        return _Clash(need, f"{option.lender} allocated this", own_pool)
    if word == "cpu" and segment:
        return _Clash(
            f"{stage} needs the CPU level {contract.cpu}",
            f"{there} has {segment.cpu}",
            f"Give {change} the CPU level {contract.cpu}",
        )
    if word == "tag":
        tag = engine_tag(contract.engine, use.writes)
        return _Clash(
            f"{stage} {'writes' if use.writes else 'reads'} with {contract.engine}",
            f"{there} lacks the tag {tag}",
            f"Add the tag {tag} to {change}",
        )
    if word == "pin":
        need = f"the board gives {contract.engine} the segment {use.named!r}"
        if option.lender:
            return _Clash(need, f"{option.lender} allocated this elsewhere", own_pool)
        for other, words in against:
            if words[0] == "pin":
                fact = f"it gives {other.contract.engine} the segment {other.named!r}"
                return _Clash(need, fact, f"Name one segment for {other.vertex.name} and {stage}")
            back = _explain(words[0], other, instead, [use], option, board)
            fact = back.fact.rpartition(", ")[2] if instead.segment else back.fact
            return _Clash(need, f"{back.need}, and that segment {fact}", back.remedy)
        return _Clash(need, "this is in another", f"Drop the input_segment of {stage}")
    if word == "backing":
        need = f"{stage} needs {_memory(use, board)}"
        if segment:
            remedy = f"Give {change} the backing {(use.backings or ('heap',))[0]}"
            return _Clash(need, f"{there} is backed by {segment.backing}", remedy)
        fussy = [other for other, words in against if "backing" in words] or [
            other for other in others if other.backings
        ]
        fact = " and ".join(f"{o.vertex.name} needs {_memory(o, board)}" for o in fussy[:3])
        names = ", ".join(other.vertex.name for other in fussy[:3]) or writer
        remedy = f"Give {names} and {stage} a backing in common"
        return _Clash(need, fact or f"this is in {option.backing}", remedy)
    if word == "form":
        need = f"{stage} takes {_form(use.want or use.value.spec)}"
        fact = f"{writer} gives {_form(use.value.spec)}"
        return _Clash(need, fact, f"Let {writer} give that, or {stage} take this")

    need = {
        "dense": f"{stage} takes only dense tensors",
        "stride": f"{stage} needs rows of a multiple of {contract.stride} bytes",
        "alignment": f"{stage} needs an address aligned to {contract.alignment} bytes",
    }[word]
    if option.lender:
        fact = "may be strided" if word == "dense" else "has no such guarantee"
        remedy = f"Let {writer} give a C-contiguous tensor" if word == "dense" else own_pool
        return _Clash(need, f"what {option.lender} lends {fact}", remedy)
    rival = next((o for o, words in against if {*words} & _OF_ROWS), others[0])
    fact = f"needs rows of a multiple of {rival.contract.stride} bytes"
    packed = rival if word == "stride" else use
    return _Clash(
        need,
        f"{rival.vertex.name} {'takes only dense tensors' if word == 'stride' else fact}",
        f"Choose a width that needs no padding, or drop dense from {packed.vertex.name}'s contract",
    )


def _sharing(copy: Buffer) -> _Clash:
    """For a copy whose users could all have the source's memory, were they alone in it."""
    assert copy.source is not None
    for changer in (use for use in copy.value.readers if use.changed):
        for other in (*copy.value.readers, copy.value.writer):
            apart = (other in copy.uses) != (changer in copy.uses)
            earlier = changer.vertex.ancestors >> other.vertex.index & 1 and not other.changed
            if apart and earlier and other.contract.holds:
                return _Clash(
                    f"{changer.vertex.name} works in place",
                    f"{other.vertex.name} keeps samples that it has passed on",
                    f"Let {changer.vertex.name} write an output of its own",
                )
            if apart and not earlier:
                return _Clash(
                    f"{changer.vertex.name} works in place",
                    f"{other.vertex.name} needs the same bytes unchanged",
                    f"Move {changer.vertex.name} out of its branch, to after the join",
                )
    return _Clash(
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
