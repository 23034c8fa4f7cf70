"""What the stages that share a buffer require of its segment, alike for a plan and a source."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from neatctl._native import lib
from neatctl.errors import NeatError
from neatctl.memory.status import CPU_LEVELS
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.planner import convert
from neatctl.pipeline.planner.board import Board, Objection, allows_cpu
from neatctl.pipeline.planner.dataflow import Use, Value


class User(NamedTuple):
    """A stage, or the engine of an inserted copy, that reads or writes a buffer."""

    stage: str
    contract: MemoryContract
    writes: bool

    @classmethod
    def of(cls, use: Use) -> User:
        return cls(use.vertex.name, use.contract, use.writes)

    @classmethod
    def copying(cls, engine: str, writes: bool) -> User:
        if engine == "cpu":
            return cls("a copy", MemoryContract(cpu="explicit"), writes)
        return cls("a copy", MemoryContract(engine=engine, kind="device", cpu="none"), writes)


class Readers(NamedTuple):
    """Who reads one output of a source. Unlike a `Value`, this holds no buffer."""

    in_place: tuple[User, ...]
    """Those that can take it in the form in which it is written."""
    copied: bool
    """Whether others get a copy in another form."""
    capacity: int
    """How many such outputs the pipeline can hold at once."""
    segment: str | None
    """The board's segment that one of them is pinned to."""
    later: tuple[User, ...] = ()
    """Those that read the same buffer once a stage has changed it, if the output is writable."""

    @classmethod
    def of(cls, value: Value) -> Readers:
        readers = list(value.readers)
        for use in readers:  # What a stage changes in place is read from the same buffer.
            readers += use.changed.readers if use.changed else ()
        uses = [u for u in readers if not u.want or convert.view_kind(value.spec, u.want)]
        return cls(
            tuple(User.of(use) for use in uses if use.value is value),
            len(uses) < len(readers),
            max(use.until for use in (value.writer, *readers)) - value.born + 1,
            next((use.named for use in uses if use.pinned), None),
            tuple(User.of(use) for use in uses if use.value is not value),
        )


@dataclass(frozen=True)
class SegmentRequirements:
    """What the users of a buffer, taken together, require of its segment."""

    name: str
    """The board's segment that they ask for, or else the prefix of a private one's name."""
    named: bool
    """Whether the board's segment of that name may hold the buffer."""
    pinned: bool
    """Whether it must."""
    cpu: str
    backing: str
    engines: tuple[str, ...]
    """A tag for each engine other than the CPU."""
    mismatch: str = field(default="", compare=False)
    """Why the board's segment won't do, however much room it has."""

    @classmethod
    def of(
        cls, users: Sequence[User], names: Sequence[str], prefix: str, pinned: bool, board: Board
    ) -> SegmentRequirements:
        """`users` starts with the writer. `names` are the board's segments that they ask for."""
        cpu = min((user.contract.cpu for user in users), key=CPU_LEVELS.index)
        tags = _engine_tags(users)
        if len(tags) > lib.NEAT_ENGINES_MAX:
            raise PlanError(
                f"{len(tags)} engines use the output of {users[0].stage}, but a segment has at "
                f"most {lib.NEAT_ENGINES_MAX} tags. Put a stage that writes a copy before some "
                "of them"
            )
        mismatches = {name: "" if pinned else _mismatch(name, users, cpu, board) for name in names}
        # The first that the board has and that suits; failing that, the first that it has.
        name = min(names, key=lambda n: (not board.segment(n), bool(mismatches[n])), default="")
        backing = _backing(users, board)
        return cls(name or prefix, bool(name), pinned, cpu, backing, tags, mismatches.get(name, ""))


def engine_tag(engine: str, writes: bool) -> str:
    return engine if writes else f"{engine}:ro"


def _engine_tags(users: Sequence[User]) -> tuple[str, ...]:
    writing: dict[str, bool] = {}
    for _, contract, writes in users:
        if contract.kind != "software" and contract.engine != "cpu":
            writing[contract.engine] = writes or writing.get(contract.engine, False)
    return tuple(engine_tag(engine, writes) for engine, writes in writing.items())


def _backing(users: Sequence[User], board: Board) -> str:
    """For a device that only lacks an IOMMU it is "auto": the module knows what that can reach."""
    contracts = [user.contract for user in users]
    if not any(c.backings or c.contiguous or board.needs_heap(c) for c in contracts):
        return "auto"
    lists = [backings for contract in contracts if (backings := board.backings_for(contract))]
    common = (name for backings in lists for name in backings if all(name in b for b in lists))
    return next(common, "auto")


def _mismatch(name: str, users: Sequence[User], cpu: str, board: Board) -> str:
    if (status := board.segment(name)) is None:
        return board.unusable.get(name, "")
    if not allows_cpu(status, cpu):
        return f"its CPU level is {status.cpu}, and {cpu} is needed"
    for _, contract, writes in users:
        objection = board.objection(contract, writes, status)
        if objection is Objection.TAG:
            return f"it lacks the engine tag {engine_tag(contract.engine, writes)}"
        if objection is Objection.BACKING:
            needed = " or ".join(board.backings_for(contract) or ())
            return f"its backing is {status.backing}, and {needed} is needed"
    return ""


def blame(users: Iterable[tuple[str, MemoryContract]], backing: str, error: NeatError) -> NeatError:
    """Name the stages, among a segment's `users`, that asked for what the machine has refused."""
    blamed = [(stage, contract) for stage, contract in users if contract.needs_segment]
    if not blamed:
        return error
    who = " and ".join(f"{stage} ({contract.engine})" for stage, contract in blamed)
    need, way = f"{backing} memory", ""
    if any(Board().needs_heap(contract) for _, contract in blamed):
        need = f"DMA-BUFs, which without the kernel module come from a heap ({backing})"
        way = "\nLoad the module (modprobe neat), or give this user a heap in /dev/dma_heap."
    return PlanError(f"{who} {'need' if blamed[1:] else 'needs'} {need}, but: {error}{way}")
