"""What a stage tells the planner about its memory, and what the planner tells the stage."""

from __future__ import annotations

import mmap
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from neatctl._native import choice, integer
from neatctl.errors import InvalidArgumentError
from neatctl.memory.geometry import LAYOUTS
from neatctl.memory.image import pixel_format
from neatctl.memory.status import CPU_LEVELS
from neatctl.pipeline.sample import PARTS
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.tracing.collector import Conversion

if TYPE_CHECKING:
    from neatctl.pipeline.input import InputContract
    from neatctl.pipeline.planner.plan import Plan

_KINDS = ("software", "device", "external")
HOLDS_MAX = 4096
_BATCH_MAX = 1024


@dataclass(frozen=True, kw_only=True)
class MemoryContract:
    """What a stage reads and writes, on which engine, and who allocates.

    The default is that of a stage which only looks at samples, from Python.
    """

    engine: str = "cpu"
    kind: str = "software"
    """"software" runs on the CPU, "device" takes a paddr, "external" a DMA-BUF fd."""
    cpu: str = "direct"
    """The CPU level that it needs of all it touches: "explicit" if it always maps."""
    backings: Sequence[str] = ()
    """The backings that it can work on, best first. Empty means any."""
    contiguous: bool = False
    """It needs physically contiguous memory. Implied for a bound device that has no IOMMU."""
    in_segment: bool = False
    """It hands buffers on, to a process or a library, so the planner copies what is borrowed."""
    alignment: int = 1
    """The first byte's address must be a multiple of this: a power of two, up to a page."""
    stride: int = 1
    """The bytes from one row to the next must be a multiple of this, likewise."""
    dense: bool | None = None
    """It takes only C-contiguous tensors, and frames whose planes are packed.

    None means so for hardware that gives no `stride`, except that a camera's or a decoder's frame
    comes as it lies: see its `image.strides` and `image.offsets`.
    """
    reads: Sequence[str] = PARTS
    """What it reads of a sample: "frame", "tensors", and "branches" for the branches' frames."""
    formats: Sequence[str] = ()
    """The pixel formats in which it takes a frame. Empty means any."""
    layout: str | None = None
    """"NCHW" or "NHWC": how it takes each tensor that has a layout."""
    expects: Sequence[TensorSpec | None] = ()
    """The form in which it takes each tensor, by position. None takes one as it comes."""
    input_segment: str | None = None
    """The board's segment for what it reads."""
    in_place: bool = False
    """It changes what it reads, so the planner copies what is only borrowed."""
    writes: Sequence[TensorSpec] = ()
    """Its outputs. A picture replaces the sample's frame, and the others its tensors."""
    keeps: bool = False
    """The incoming tensors stay, apart from those that an output of the same name replaces."""
    allocator: str | None = None
    """Who allocates the outputs, such as "the decoder". None leaves it to the plan."""
    segment: str | None = None
    """The board's segment for the outputs. Hardware that it is tagged for uses no other."""
    holds: int = 0
    """How many of the latest samples it keeps while it works on the next."""
    any_frame: bool = False
    """Nothing that `contract` returned or kept depends on the frame's size or format.

    So `contract` is not called again when only those change, as they do between merged streams.
    """
    batch: int = 1
    """How many samples it takes at once, in `process_batch`. `writes` describe one of them."""
    fixed_batch: bool = False
    """It needs tensors with all `batch` slots, even when fewer samples have come."""
    max_wait: float = 0.01
    """The seconds that the first sample of a batch waits for the others."""
    conversions: Sequence[Conversion] = ()
    """The copies that it makes itself for each sample, inside `Stage.copying`."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """What the plan shows of how the stage is set."""
    assumed: Sequence[str] = ()
    """The settings that nobody gave."""
    nested: Sequence[Plan] = ()
    """The plans of the `Chain`s that it runs, which the pipeline's plan shows after it."""

    def __post_init__(self) -> None:
        for name in ("backings", "reads", "formats", "expects", "writes", "conversions", "assumed"):
            value = getattr(self, name)
            single = isinstance(value, (str, TensorSpec, Conversion))
            object.__setattr__(self, name, (value,) if single else tuple(value))
        checked = {
            "kind": choice(self.kind, "kind", _KINDS),
            "cpu": choice(self.cpu, "cpu", CPU_LEVELS),
            "reads": tuple(choice(part, "a part that it reads", PARTS) for part in self.reads),
            "layout": None if self.layout is None else choice(self.layout, "layout", LAYOUTS),
            "formats": tuple(pixel_format(name).name for name in self.formats),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.kind == "software" and self.cpu == "none":
            raise InvalidArgumentError('a software engine runs on the CPU, so cpu can\'t be "none"')
        integer(self.holds, "holds", 0, HOLDS_MAX)
        integer(self.batch, "batch", 1, _BATCH_MAX)
        if not (isinstance(self.max_wait, numbers.Real) and self.max_wait >= 0):
            raise InvalidArgumentError(f"max_wait must be 0 or more seconds, not {self.max_wait!r}")
        if self.batch > 1 and (self.reads != ("tensors",) or self.in_place):
            raise InvalidArgumentError('a batch is of tensors: give reads=["tensors"], no in_place')
        for name in ("alignment", "stride"):
            if (value := integer(getattr(self, name), name, 1, mmap.PAGESIZE)).bit_count() != 1:
                raise InvalidArgumentError(f"{name} must be a power of two, not {value}")
        if self.dense and self.stride > 1:
            raise InvalidArgumentError(
                f"a stride of {self.stride} pads the rows, so it can't go with dense. Drop one"
            )
        for spec in (*self.writes, *filter(None, self.expects)):
            if not isinstance(spec, TensorSpec):
                raise InvalidArgumentError(f"writes and expects hold TensorSpecs, not {spec!r}")
        if any(spec and spec.image for spec in self.expects):
            raise InvalidArgumentError("expects is for tensors. For the frame, give formats")
        if sum(spec.image is not None for spec in self.writes) > 1:
            raise InvalidArgumentError("a stage can write only one picture: a sample has one frame")

    @property
    def needs_segment(self) -> bool:
        """Whether the stage can't work on plain memory, such as that of a numpy array."""
        return self.kind != "software" or bool(self.backings) or self.contiguous or self.in_segment


@dataclass(frozen=True, kw_only=True)
class StageContext:
    """A stage's place in the pipeline: what will reach it, and what comes after it."""

    frame: TensorSpec | None = None
    tensors: tuple[TensorSpec, ...] = ()
    branches: Mapping[str, StageContext] = field(default_factory=dict)
    """The frame of each earlier branch that made one."""
    in_flight: int = 1
    """How many samples can be in this stage or after it at once, with the application's."""
    may_batch: bool = True
    """Whether the stage may ask for a `batch`. In a `Chain` it may not."""
    _wanted: Callable[[], InputContract | None] | None = field(default=None, repr=False)

    def wanted(self) -> InputContract | None:
        """The input that the nearest later stage asks for with its `wants`, if any does."""
        return self._wanted() if self._wanted else None
