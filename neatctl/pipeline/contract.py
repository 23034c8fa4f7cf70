"""What a stage tells the planner about its memory, and what the planner tells the stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from neatctl.memory.errors import InvalidArgumentError
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.trace import Conversion

if TYPE_CHECKING:
    from neatctl.pipeline.input import InputContract
    from neatctl.pipeline.stage import Stage

CPU_LEVELS = ("none", "explicit", "direct")  # Each allows all that the one before it does.
_KINDS = ("software", "device", "external")
_PARTS = ("frame", "tensors")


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
    reads: Sequence[str] = _PARTS
    """The parts of a sample that it reads: "frame", "tensors", both or neither."""
    dense: bool = False
    """It can't read strided tensors, so the planner packs those."""
    in_place: bool = False
    """It changes what it reads, so the planner copies what is only borrowed."""
    writes: Sequence[TensorSpec] = ()
    """Its outputs. A picture replaces the sample's frame, and the others its tensors."""
    keeps: bool = False
    """The incoming tensors stay, apart from those that an output of the same name replaces."""
    allocator: str | None = None
    """Who allocates the outputs, such as "the decoder". None leaves it to the plan."""
    segment: str | None = None
    """The board's segment for the outputs, if it has one that fits. Default: the stage's name."""
    holds: int = 0
    """How many earlier samples it keeps while it works on the next."""
    conversions: Sequence[Conversion] = ()
    """The copies that it makes itself for each sample, inside `Stage.copying`."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """What the plan shows of how the stage is set."""
    assumed: Sequence[str] = ()
    """The settings that nobody gave."""

    def __post_init__(self) -> None:
        for name in ("backings", "reads", "writes", "conversions", "assumed"):
            value = getattr(self, name)
            single = isinstance(value, (str, TensorSpec, Conversion))
            object.__setattr__(self, name, (value,) if single else tuple(value))
        check_choice("kind", self.kind, _KINDS)
        check_choice("cpu", self.cpu, CPU_LEVELS)
        if self.kind == "software" and self.cpu == "none":
            raise InvalidArgumentError('a software engine runs on the CPU, so cpu can\'t be "none"')
        for part in self.reads:
            check_choice("reads", part, _PARTS)
        if self.holds < 0:
            raise InvalidArgumentError(f"holds must be 0 or more, not {self.holds}")
        if sum(spec.image is not None for spec in self.writes) > 1:
            raise InvalidArgumentError("a stage can write only one picture: a sample has one frame")


@dataclass(frozen=True, kw_only=True)
class StageContext:
    """A stage's place in the pipeline: what will reach it, and what comes after it."""

    frame: TensorSpec | None = None
    tensors: tuple[TensorSpec, ...] = ()
    _after: Sequence[Stage] = field(default=(), repr=False)

    def wanted(self) -> InputContract | None:
        """The input that the nearest later stage with a wish asks for."""
        wishes = (stage.wants() for stage in self._after)
        return next((wish for wish in wishes if wish is not None), None)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InvalidArgumentError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
