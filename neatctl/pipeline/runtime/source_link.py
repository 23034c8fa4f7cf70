"""Serves the calls that a source makes on its run, such as `Source.request_buffers`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from neatctl.errors import AccessError, ExistsError, NeatError, NotFoundError, UnsupportedError
from neatctl.memory.sizes import whole_pages
from neatctl.pipeline.planner.board import Board, gist
from neatctl.pipeline.planner.requirements import Readers, SegmentRequirements, User, blame
from neatctl.pipeline.planner.segments import choose_segment, name_prefix
from neatctl.pipeline.request import FRAMES_SEGMENT, BufferRequest
from neatctl.pipeline.runtime.pools import GrowingPool, open_segment
from neatctl.pipeline.spec import TensorSpec, allocation, footprint


@dataclass
class SourceLink:
    """One source's link to its run. The defaults suit a source that another one wraps."""

    name: str
    max_held: int = 512
    find_readers: Callable[[tuple[TensorSpec, ...]], Readers] = lambda _: Readers((), True, 1, None)
    replan: Callable[[], None] = lambda: None
    is_awaited: Callable[[], bool] = lambda: True
    _pools: list[GrowingPool] = field(default_factory=list)

    def request_buffers(self, request: BufferRequest) -> GrowingPool:
        spec, readers = request.spec, self.find_readers((request.spec, *request.others))
        users = [User(self.name, request.writer, True), *readers.in_place, *readers.later]
        if readers.copied:
            users.append(User.copying("cpu", writes=False))
        if request.nbytes is None:
            stride = max(user.contract.stride for user in users)
            item, item_size = allocation(spec, stride), footprint(spec, stride)
        else:
            item, item_size = {"nbytes": request.nbytes}, whole_pages(request.nbytes)
        count = readers.capacity + request.spare
        max_count = readers.capacity + max(request.spare, request.max_spare)

        name = readers.segment or request.writer.segment or (spec.image and FRAMES_SEGMENT)
        board, refusal = Board(), ""
        required = SegmentRequirements.of(
            users, [name] if name else [], name_prefix(self.name), False, board
        )
        while True:
            planned = choose_segment(required, count * item_size, board, refusal=refusal)
            try:
                with contextlib.ExitStack() as cleanup:
                    segment, what = open_segment(planned, cleanup), f"{spec} from {self.name}"
                    pool = GrowingPool(
                        segment, planned, item, what, count, max_count, self.max_held
                    )
                    pool._segments.push(cleanup.pop_all())
            except NeatError as error:
                # Another program has taken the board's room, or the private name, meanwhile.
                if planned.existing or isinstance(error, ExistsError):
                    refusal = refusal or gist(error)
                    continue
                if isinstance(error, AccessError | NotFoundError | UnsupportedError):
                    raise blame((user[:2] for user in users), planned.backing, error) from None
                raise
            self._pools = [*(each for each in self._pools if each.pools), pool]
            return pool

    def close(self) -> None:
        """Close the pools that the source has left open."""
        while self._pools:
            self._pools.pop().close()
