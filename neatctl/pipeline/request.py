"""What a source asks for when it must have its buffers before it can yield a frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from neatctl._native import integer, lib
from neatctl.errors import InvalidArgumentError
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.spec import TensorSpec

FRAMES_SEGMENT = "nv12_decode"
"""The board's segment for the pictures of cameras and decoders."""


@dataclass(frozen=True)
class BufferRequest:
    """The argument of `Source.request_buffers`."""

    spec: TensorSpec
    """What the source will yield in each buffer: its frame, or its first tensor."""
    _: KW_ONLY
    nbytes: int | None = None
    """Ask for `TensorBuffer`s of this size, to lay out as the driver does. By default the pool
    gives tensors of `spec`, with rows padded to the `stride` of the writer and of every reader."""
    writer: MemoryContract = MemoryContract(cpu="explicit")  # noqa: RUF009 (it is immutable)
    """What fills the buffers: its `kind`, `engine`, `cpu`, `backings`, `contiguous` and `stride`,
    and in `segment` the board's segment for them."""
    spare: int = 1
    """How many buffers the source usually keeps: queued to a driver, or to predict from."""
    max_spare: int = 0
    """The most that it may keep, if that is more than `spare`."""
    others: Sequence[TensorSpec] = ()
    """The other tensors in each of its samples, which later stages may expect."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "others", tuple(self.others))
        if not all(isinstance(spec, TensorSpec) for spec in (self.spec, *self.others)):
            raise InvalidArgumentError(
                "spec and others are TensorSpecs, such as TensorSpec.picture(640, 480, 'NV12')"
            )
        if not isinstance(self.writer, MemoryContract):
            raise InvalidArgumentError(f"writer must be a MemoryContract, not {self.writer!r}")
        if self.nbytes is not None:
            integer(self.nbytes, "nbytes", 1)
        elif not self.spec.nbytes:
            raise InvalidArgumentError(f"the size of {self.spec} is not known, so give nbytes")
        for name in ("spare", "max_spare"):
            integer(getattr(self, name), name, 0, lib.NEAT_POOL_MAX)
