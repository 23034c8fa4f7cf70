"""The memory of a running plan: its segments, and a pool for each placement."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from neatctl.memory.errors import NeatError, NeatTimeoutError, SegmentFullError
from neatctl.memory.pool import Pool
from neatctl.memory.segment import Segment
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.homes import private_name
from neatctl.pipeline.plan import Placement, PlannedSegment
from neatctl.pipeline.spec import allocation, footprint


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
        self._cleanup.enter_context(segment)
        # The name goes with the run, even if the application still holds samples.
        self._cleanup.callback(_unname, segment)
        return segment

    def carve(self, segment: Segment, placement: Placement, count: int) -> Pool[Tensor]:
        pool = segment.pool(count, **allocation(placement.spec, placement.stride))
        self._cleanup.callback(pool.close)
        return pool

    def close(self) -> None:
        self._cleanup.close()


def _unname(segment: Segment) -> None:
    with contextlib.suppress(NeatError):  # Someone else may have destroyed it.
        segment.destroy(force=True)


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
        more = min(total, placement.count + self._max_held - total)
        held = (
            f"all {total} buffers for {placement.spec} in {placement.where} are held by samples "
            f"that this application (pid {os.getpid()}) has kept"
        )
        advice = "Keep only the results that you need, such as sample.top, rather than the samples"
        if not more:
            raise SegmentFullError(f"{held}. {advice}; or raise max_held from {self._max_held}.")
        try:
            # Never from the board's segment, whose spare room other programs count on.
            name = private_name(placement.where.partition(".")[0])
            segment = home.create(name, more * footprint(placement.spec, placement.stride))
        except SegmentFullError as error:
            raise SegmentFullError(f"{held}. {advice}.\nThe pool can't grow: {error}") from None
        self._pools.append(home.carve(segment, placement, more))
        return self._pools[-1]
