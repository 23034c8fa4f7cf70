"""The memory of a running pipeline: its segments, and the growing pools in them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from neatctl._native import address_of
from neatctl.errors import ExistsError, NeatError, NeatTimeoutError, ReleasedError, SegmentFullError
from neatctl.memory.pool import Pool
from neatctl.memory.segment import Segment
from neatctl.memory.sizes import format_size, whole_pages
from neatctl.pipeline import fork
from neatctl.pipeline.errors import NoRoomError
from neatctl.pipeline.planner.board import gist
from neatctl.pipeline.planner.explain import segment_refused
from neatctl.pipeline.planner.plan import Placement, Plan, PlannedSegment
from neatctl.pipeline.planner.segments import SegmentChoice, private_name
from neatctl.pipeline.spec import allocation

if TYPE_CHECKING:
    from typing_extensions import Self

_SEGMENT_MAX = 256 << 30


class GrowingPool:
    """Buffers for one output of a stage, from `Source.request_buffers`. For one thread at a time.

    The pool has a buffer for every place where the pipeline can hold one. So when it is empty,
    someone keeps samples or reference frames, perhaps indefinitely. It then grows, up to a limit,
    since waiting for a free buffer could deadlock.
    """

    def __init__(
        self,
        segment: Segment,
        planned: PlannedSegment,
        item: Mapping[str, Any],
        what: str,
        count: int,
        max_count: int,
        max_held: int,
    ) -> None:
        """`item` has arguments for `Segment.pool`. `max_count` excludes the application's."""
        self.note = planned.note
        """Why the board's segment is not used, if the board has one for the purpose."""
        self.pools: list[Pool[Any]] = [segment.pool(count, **item)]
        """The fixed pools that it consists of, oldest first."""
        self._planned, self._item, self._what = planned, item, what
        self._max_count, self._max_held = max_count, max_held
        self._segments = contextlib.ExitStack()

    @property
    def count(self) -> int:
        """How many buffers it has now, free or not."""
        return sum(pool.count for pool in self.pools)

    @property
    def handles(self) -> list[int]:
        """The address of each `struct neat_pool`, for C code that acquires buffers by itself."""
        return [address_of(pool._live()) for pool in self.pools]

    def acquire(self) -> Any:
        """Take a free `Tensor`, or a `TensorBuffer` if `nbytes` was asked for. It never waits.

        The buffer has stale bytes in it, and comes back when its last holder lets go.
        """
        try:
            return self.pools[0].acquire(0)
        except (NeatTimeoutError, IndexError):
            pass
        free = next((pool for pool in self.pools[1:] if pool.available), None)
        return (free or self.grow()).acquire()

    def grow(self) -> Pool[Any]:
        """Add buffers, and return the `Pool` of them. Raises `SegmentFullError` at the limit."""
        if not self.pools:
            raise ReleasedError("this pool is closed. Ask for another with request_buffers")
        first, total = self.pools[0], self.count
        # Other programs count on a board's spare room, so take only what the stage itself needs.
        if self._planned.existing and total < self._max_count:
            with contextlib.suppress(SegmentFullError):
                return self._add(first.segment, 1)
        held = (
            f"all {total} buffers for {self._what} are held by samples that this application "
            f"(pid {os.getpid()}) has kept, or has sent to another. Keep only the results that you "
            "need, such as sample.top"
        )
        if (more := min(total, self._max_count + self._max_held - total)) <= 0:
            raise SegmentFullError(f"{held}; or raise max_held from {self._max_held}.")
        prefix, size = self._planned.name.partition(".")[0], more * whole_pages(first.nbytes)
        while True:
            name = private_name(prefix)
            private = dataclasses.replace(self._planned, name=name, existing=False, size=size)
            try:
                return self._add(open_segment(private, self._segments), more)
            except ExistsError:  # Two containers can share both a pid and a runtime folder.
                continue
            except SegmentFullError as error:
                raise SegmentFullError(f"{held}.\nThe pool can't grow: {error}") from None

    def close(self) -> None:
        """Free the idle buffers; those in use stay valid. May be repeated."""
        while self.pools:
            self.pools.pop().close()
        self._segments.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _add(self, segment: Segment, count: int) -> Pool[Any]:
        self.pools.append(segment.pool(count, **self._item))
        return self.pools[-1]


def open_segment(planned: PlannedSegment, cleanup: contextlib.ExitStack) -> Segment:
    """Open the board's segment, or create a private one, until `cleanup` is closed."""
    if planned.existing:
        return cleanup.enter_context(Segment.open(planned.name))
    segment = Segment.create(
        planned.name,
        planned.size,
        backing=planned.backing,
        cpu=planned.cpu,
        engines=planned.engines,
    )
    cleanup.callback(_destroy, segment, fork.pid)
    return segment


def _destroy(segment: Segment, creator: int) -> None:
    """Remove the name even if the application still holds samples. A forked child only closes."""
    if creator == fork.pid:
        with contextlib.suppress(NeatError):  # An administrator may have destroyed it already.
            segment.destroy(force=True)
    segment.close()


class PlanPools:
    """The segments of the plans in force, open, with a pool for each of their placements."""

    def __init__(self) -> None:
        self.choice = SegmentChoice()
        """For the planners of those plans."""
        self._segments: dict[PlannedSegment, tuple[list[GrowingPool], contextlib.ExitStack]] = {}

    def open(self, plan: Plan, max_held: int, others: Iterable[Plan] = ()) -> bool:
        """Open the plan's segments, and close those that neither it nor the `others` use.

        False if another program has taken a board's room, or a private name. Then plan again.
        """
        used = {segment for each in (plan, *others) for segment in each._by_segment}
        for segment in self._segments.keys() - used:
            self._segments.pop(segment)[1].close()
        for segment, placements in plan._by_segment.items():
            try:
                if segment not in self._segments:
                    self._add(segment, placements, max_held)
            except NeatError as error:
                # Two containers can share both a pid and a runtime folder.
                if segment.existing or isinstance(error, ExistsError):
                    self.choice.refuse(segment, gist(error))
                    return False
                if not isinstance(error, SegmentFullError) and segment.size <= _SEGMENT_MAX:
                    raise segment_refused(plan, segment, error) from None
                pools = ", ".join(f"{p.count} buffers of {p.spec}" for p in placements)
                raise NoRoomError(
                    f"the plan takes {format_size(plan.memory)}, and there is no room for "
                    f"{format_size(segment.size)} of that: {pools}. A lower queue_size takes "
                    f"less.\n{error}"
                ) from None
        return True

    def by_placement(self, plan: Plan) -> dict[int, GrowingPool]:
        """An open plan's pools, by the `id` of their placements."""
        return {
            id(placement): pool
            for segment, placements in plan._by_segment.items()
            for placement, pool in zip(placements, self._segments[segment][0], strict=True)
        }

    def close(self) -> None:
        with contextlib.ExitStack() as cleanup:
            while self._segments:
                cleanup.push(self._segments.popitem()[1][1])

    def _add(self, planned: PlannedSegment, placements: Sequence[Placement], max_held: int) -> None:
        with contextlib.ExitStack() as cleanup:
            segment, pools = open_segment(planned, cleanup), []
            for each in placements:
                item, what = allocation(each.spec, each.stride), f"{each.spec} in {each.where}"
                pool = GrowingPool(segment, planned, item, what, each.count, each.count, max_held)
                pools.append(cleanup.enter_context(pool))
            self._segments[planned] = pools, cleanup.pop_all()
