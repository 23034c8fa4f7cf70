"""The memory of a running plan: its segments, and a pool for each placement."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from neatctl.errors import NeatTimeoutError, SegmentFullError
from neatctl.memory.pool import Pool
from neatctl.memory.segment import Segment
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.planner.plan import Placement, PlannedSegment
from neatctl.pipeline.planner.segments import private_name
from neatctl.pipeline.planner.source_segments import Lodging
from neatctl.pipeline.spec import allocation, footprint

_Added = TypeVar("_Added")


class Home:
    """One planned segment, opened or made, with its pools. All or nothing."""

    def __init__(
        self, planned: PlannedSegment, placements: Sequence[Placement], max_held: int
    ) -> None:
        self._planned = planned
        self._cleanup = contextlib.ExitStack()
        try:
            if planned.existing:
                self.segment = self._cleanup.enter_context(Segment.open(planned.name))
            else:
                self.segment = self.create(planned.name, planned.size)
            self.supplies = [Supply(self, placement, max_held) for placement in placements]
        except BaseException:
            self.close()
            raise

    def create(self, name: str, size: int) -> Segment:
        """Make a private segment with the planned one's backing and tags."""
        like = self._planned
        segment = Segment.create(
            name, size, backing=like.backing, cpu=like.cpu, engines=like.engines
        )
        # The name goes with the run, even if the application still holds samples.
        self._cleanup.callback(Lodging(segment, private=True).close)
        return segment

    def carve(self, segment: Segment, placement: Placement, count: int) -> Pool[Tensor]:
        pool = segment.pool(count, **allocation(placement.spec, placement.stride))
        self._cleanup.callback(pool.close)
        return pool

    def close(self) -> None:
        self._cleanup.close()


class Supply:
    """Tensors for one placement, taken by one stage.

    The plan has a buffer for every place in the pipeline. So an empty pool means that someone
    keeps samples, and waiting could be for ever: the supply grows instead, up to a bound.
    """

    def __init__(self, home: Home, placement: Placement, max_held: int) -> None:
        self._home = home
        self._placement = placement
        self._max_held = max_held
        self._pools = [home.carve(home.segment, placement, placement.count)]

    def acquire(self) -> Tensor:
        try:
            return self._pools[0].acquire(0)
        except NeatTimeoutError:
            pass
        for pool in self._pools[1:]:
            if pool.available:
                return pool.acquire()
        return self._grow().acquire()

    def _grow(self) -> Pool[Tensor]:
        placement, home = self._placement, self._home
        total = sum(pool.count for pool in self._pools)

        def add(count: int) -> Pool[Tensor]:
            name = private_name(placement.where.partition(".")[0])
            segment = home.create(name, count * footprint(placement.spec, placement.stride))
            return home.carve(segment, placement, count)

        what = f"{placement.spec} in {placement.where}"
        self._pools.append(grow(add, what, total, placement.count, self._max_held))
        return self._pools[-1]


def grow(add: Callable[[int], _Added], what: str, total: int, own: int, max_held: int) -> _Added:
    """Double a supply whose `total` buffers are all held, up to its `own` share and `max_held`.

    `add` must take private memory: other programs count on the spare room of a board's segment.
    """
    held = (
        f"all {total} buffers for {what} are held by samples that this application "
        f"(pid {os.getpid()}) has kept, or has sent to another. Keep only the results that you "
        "need, such as sample.top"
    )
    if (more := min(total, own + max_held - total)) <= 0:
        raise SegmentFullError(f"{held}; or raise max_held from {max_held}.")
    try:
        return add(more)
    except SegmentFullError as error:
        raise SegmentFullError(f"{held}.\nThe pool can't grow: {error}") from None
