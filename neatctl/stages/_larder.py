"""The buffers that a bridged source writes into: made when it first asks, and as it runs out."""

from __future__ import annotations

import os

from neatctl.memory.errors import SegmentFullError
from neatctl.pipeline.board import Board
from neatctl.pipeline.lodging import Lodging, Needs, whole_pages
from neatctl.stages._bridge import Bridge, Hunger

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
        limit = needs.count + needs.max_held + _SOURCE_KEEPS_MAX
        more = min(self._count or needs.count + self._spare, limit - self._count)
        held = (
            f"all {self._count} buffers for {hunger.width}x{hunger.height} {hunger.format} are "
            f"held by samples that this application (pid {os.getpid()}) has kept, or has sent to "
            "another. Keep only the results that you need, such as sample.top"
        )
        if more <= 0:
            raise SegmentFullError(f"{held}; or raise max_held from {needs.max_held}.")
        try:
            # It never grows into the board's segment, whose spare room other programs count on.
            lodging = needs.open(
                more * whole_pages(hunger.nbytes),
                dmabuf=self._dmabuf and can_export(),
                private=bool(self._count),
            )
            self._lodgings.append(lodging)
            bridge.supply(lodging.segment, more, hunger.nbytes)
        except SegmentFullError as error:
            if not self._count:
                raise
            raise SegmentFullError(f"{held}.\nThe pool can't grow: {error}") from None
        self._nbytes, self._count = hunger.nbytes, self._count + more

    def close(self) -> None:
        while self._lodgings:
            self._lodgings.pop().close()
        self._nbytes = self._count = 0
