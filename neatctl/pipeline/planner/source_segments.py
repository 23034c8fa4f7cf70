"""Memory for a source that needs its buffers before it can yield a frame, as a decoder does."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field

import numpy as np

from neatctl.errors import AccessError, ExistsError, NeatError, NotFoundError, UnsupportedError
from neatctl.memory.image import plane_shapes
from neatctl.memory.segment import Segment
from neatctl.memory.sizes import format_size
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.planner import convert, requirements
from neatctl.pipeline.planner.board import Board, Objection
from neatctl.pipeline.planner.dataflow import Value
from neatctl.pipeline.planner.segments import private_name

FRAMES_SEGMENT = "nv12_decode"


@dataclass(frozen=True)
class Needs:
    """What the stages that read a source's frames ask of their memory, taken together."""

    hardware: bool = False
    """Some reader can't work on plain memory."""
    engines: tuple[str, ...] = ()
    backing: str = "auto"
    stride: int = 1
    formats: tuple[str, ...] = ()
    """Those that every reader takes. Empty means any, or that they have none in common."""
    count: int = 1
    """How many frames the pipeline can hold at once."""
    max_held: int = 0
    """How many more the application may keep."""
    segment: str = FRAMES_SEGMENT
    """The board's segment for them."""
    readers: tuple[MemoryContract, ...] = field(default=(), compare=False, repr=False)
    stages: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The name of each of the `readers`."""

    @classmethod
    def of(cls, value: Value, board: Board, max_held: int) -> Needs:
        # One that takes another form is served by a copy, wherever the frame lies.
        uses = [u for u in value.readers if not u.want or convert.view_kind(value.spec, u.want)]
        engines = requirements.engine_tags(uses)
        formats = [use.contract.formats for use in value.readers if use.contract.formats]
        return cls(
            hardware=bool(engines or requirements.common_backings(uses)),
            engines=engines,
            backing=requirements.choose_backing(uses, board),
            stride=max((max(u.contract.stride, u.contract.alignment) for u in uses), default=1),
            formats=requirements.common(formats),
            count=max(use.until for use in (value.writer, *value.readers)) - value.born + 1,
            max_held=max_held,
            segment=next((use.named for use in uses if use.pinned and use.named), FRAMES_SEGMENT),
            readers=tuple(use.contract for use in uses),
            stages=tuple(use.vertex.name for use in uses),
        )

    def open(self, nbytes: int, *, dmabuf: bool = False, private: bool = False) -> Lodging:
        """Take the board's segment if it suits and has that much room, else make one.

        With `dmabuf`, its buffers can be exported, if this machine has any such memory.
        """
        board, note = Board(), ""
        writer = MemoryContract(kind="external" if dmabuf else "software", cpu="explicit")
        if not private and (status := board.segment(self.segment)):
            found = (board.objection(c, c.in_place, status) for c in (writer, *self.readers))
            reasons: dict[Objection | None, str] = {
                Objection.CPU_LEVEL: f"its CPU level is {status.cpu}",
                Objection.TAG: f"it needs the tags {', '.join(self.engines)}",
                Objection.BACKING: f"its backing, {status.backing}, does not suit all its users",
            }
            why = reasons.get(next(filter(None, found), None))
            if not why and (free := status.size - status.used) < nbytes:
                why = f"it has {format_size(free)} free, and {format_size(nbytes)} is needed"
            if not why:
                return Lodging(Segment.open(self.segment), False)
            note = f"The board's segment {self.segment!r} is not used: {why}."
        backing = self.backing
        if backing == "auto":
            backing = (board.backings_for(writer) or ("auto",))[0]
        while True:
            try:
                name = private_name(self.segment)
                made = Segment.create(name, nbytes, backing=backing, engines=self.engines)
                return Lodging(made, True, note)
            except ExistsError:  # Two containers can share both a pid and a runtime folder.
                continue
            except (AccessError, NotFoundError, UnsupportedError) as error:
                users = zip(self.stages, self.readers, strict=True)
                raise requirements.unmet(users, backing, error) from None


@dataclass
class Lodging:
    segment: Segment
    private: bool
    note: str = ""
    """Why it is not the board's segment, if the board has one."""
    _pid: int = field(default_factory=os.getpid, init=False)

    def close(self) -> None:
        """Frames that are still held stay valid. May be repeated. A forked child only lets go."""
        if self.private and self._pid == os.getpid():
            with contextlib.suppress(NeatError):  # Someone else may have destroyed it.
                self.segment.destroy(force=True)
        self.segment.close()


def stand_in(width: int, height: int, format: str) -> Tensor:
    """A picture to plan by, for a source that must learn its `Needs` before its first frame."""
    planes = [np.empty(plane.shape, plane.dtype) for plane in plane_shapes(format, width, height)]
    return Tensor.borrow(planes, format)
