"""What stages ask of the segment of a buffer that they share, alike for a pool and a source."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from neatctl.errors import NeatError
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.planner.board import Board
from neatctl.pipeline.planner.dataflow import Use


def is_fussy(contract: MemoryContract) -> bool:
    """Whether the stage can't work on plain memory."""
    return contract.kind != "software" or bool(contract.backings) or contract.contiguous


def engine_tag(engine: str, writes: bool) -> str:
    return engine if writes else f"{engine}:ro"


def engine_tags(uses: Sequence[Use], copiers: Iterable[tuple[str, bool]] = ()) -> tuple[str, ...]:
    """A tag for each engine that is not the CPU. `copiers` are engines, and whether each writes."""
    users = [(use.contract.engine, use.writes) for use in uses if use.contract.kind != "software"]
    writing: dict[str, bool] = {}
    for engine, writes in users + [copier for copier in copiers if copier[0] != "cpu"]:
        writing[engine] = writes or writing.get(engine, False)
    return tuple(engine_tag(engine, writes) for engine, writes in writing.items())


def common(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """What is in all the lists, in the order of the first."""
    return tuple(item for item in (*lists, ())[0] if all(item in each for each in lists))


def common_backings(uses: Sequence[Use]) -> tuple[str, ...]:
    return common([use.backings for use in uses if use.backings])


def choose_backing(uses: Sequence[Use], board: Board) -> str:
    """For a device that only lacks an IOMMU it is "auto": the module knows what that can reach."""
    stated = any(
        use.contract.backings or use.contract.contiguous or board.needs_heap(use.contract)
        for use in uses
    )
    backings = common_backings(uses)
    return backings[0] if backings and stated else "auto"


def unmet(users: Iterable[tuple[str, MemoryContract]], backing: str, error: NeatError) -> NeatError:
    """Name the stages, of a segment's `users`, that asked for what the machine has refused."""
    needy = [(stage, contract) for stage, contract in users if is_fussy(contract)]
    if not needy:
        return error
    who = " and ".join(f"{stage} ({contract.engine})" for stage, contract in needy)
    need, way = f"{backing} memory", ""
    if any(Board().needs_heap(contract) for _, contract in needy):
        need = f"DMA-BUFs, which without the kernel module come from a heap ({backing})"
        way = "\nLoad the module (modprobe neat), or give this user a heap in /dev/dma_heap."
    return PlanError(f"{who} {'need' if needy[1:] else 'needs'} {need}, but: {error}{way}")
