"""The buffers that a bridged source writes into: made when it first asks, and as it runs out."""

from __future__ import annotations

from neatctl.memory.sizes import whole_pages
from neatctl.pipeline.planner.board import Board
from neatctl.pipeline.planner.source_segments import Lodging, Needs
from neatctl.pipeline.runtime.pools import grow
from neatctl.stages.gst.bridge import Bridge, Hunger

# More than any decoder predicts from, with a frame in each of its threads.
_SOURCE_KEEPS_MAX = 64


def can_export() -> bool:
    """Whether this machine has any memory that neat can hand to a driver."""
    board = Board()
    return board.kernel or any(name.startswith(("dmabuf:", "ion:")) for name in board.backings)


class Larder:
    def __init__(self, spare: int, dmabuf: bool) -> None:
        self._spare = spare
        self._dmabuf = dmabuf
        self._lodgings: list[Lodging] = []
        self._nbytes = self._count = 0

    @property
    def note(self) -> str:
        """Why the board's segment is not used, if it has one."""
        return self._lodgings[0].note if self._lodgings else ""

    def feed(self, bridge: Bridge, hunger: Hunger, needs: Needs) -> None:
        """Waiting for a buffer to come back could be for ever, so the pool doubles instead."""
        if hunger.nbytes != self._nbytes:
            self.close()

        def add(count: int) -> None:
            lodging = needs.open(
                count * whole_pages(hunger.nbytes),
                dmabuf=self._dmabuf and can_export(),
                private=bool(self._count),
            )
            self._lodgings.append(lodging)
            bridge.supply(lodging.segment, count, hunger.nbytes)
            self._nbytes, self._count = hunger.nbytes, self._count + count

        if self._count:
            what = f"{hunger.width}x{hunger.height} {hunger.format}"
            grow(add, what, self._count, needs.count + _SOURCE_KEEPS_MAX, needs.max_held)
        else:
            add(needs.count + self._spare)

    def close(self) -> None:
        while self._lodgings:
            self._lodgings.pop().close()
        self._nbytes = self._count = 0
