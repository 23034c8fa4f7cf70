"""Engines that take the whole of preprocessing over from the CPU, and how they get a job."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from neatctl.errors import AccessError
from neatctl.imaging.affine import Affine
from neatctl.imaging.preprocess import Preprocessor, placement, prepare_for
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import ImageFormat
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.input import InputContract
from neatctl.pipeline.spec import TensorSpec


@dataclass(frozen=True, kw_only=True)
class PreprocessJob:
    """One frame to turn into one model input. The buffers are the engine's until `run` returns."""

    frame: Tensor
    """Its `image` has the format, the colour, the orientation, and where the planes lie."""
    out: Tensor
    input: InputContract
    """What to make: size, fit, mean, std, quantisation, tiles and the rest."""
    affine: Affine
    """Where the picture must go in `out`, since results are mapped back by it."""
    src: int | None
    """The paddr of the frame's buffer; its DMA-BUF fd for an external engine; else None."""
    dst: int | None
    """The same of `out`."""


class PreprocessEngine(abc.ABC):
    """A driver for such an engine. Set `name`, and write `run`."""

    name: str = ""
    """What segments' tags and `Preprocess(engine=...)` call it."""

    def contract(self, frame: TensorSpec, input: InputContract) -> MemoryContract:
        """What it needs of memory; by default, a paddr. Raise PlanError for a job it can't do."""
        return MemoryContract(engine=self.name, kind="device", cpu="none")

    @abc.abstractmethod
    def run(self, job: PreprocessJob) -> None:
        """Do the job, and return once the engine is done. Several stages may call at once."""

    def fill_padding(self, out: Tensor, input: InputContract, affine: Affine) -> None:
        """For an engine that can't pad: write what lies outside `affine.content`, with the CPU.

        Called for each job, before the engine has `out`. The contract must let the CPU map it.
        """
        return

    def end_run(self) -> None:
        """Called when a stage that uses the engine closes. Drop what was kept for its jobs."""
        return

    halt: Callable[[], object] | None = None
    """A method that stops the engine's DMA, and is called if `run` raises.

    Without one, a device engine's buffers are quarantined until it is reset, and an external
    engine's output is kept until its driver drops the DMA-BUF.
    """


def submit(
    engine: PreprocessEngine,
    contract: MemoryContract,
    frame: Tensor,
    out: Tensor,
    wish: InputContract,
) -> Affine:
    """Hand both buffers to the engine for one job."""
    affine = placement(frame, out, wish.fit, wish.crop_pct)
    engine.fill_padding(out, wish, affine)
    with contextlib.ExitStack() as stack:

        def hand(tensor: Tensor, mode: MapMode) -> int | None:
            if contract.kind == "software" or (buffer := tensor.buffer) is None:
                return None
            if contract.kind == "device":
                return stack.enter_context(buffer.use(contract.engine, mode, stop=engine.halt))
            try:
                return stack.enter_context(buffer.use_fd(mode, trusted=True, stop=engine.halt))
            except AccessError:  # Another process owns the frame, so the fd is read-only.
                return stack.enter_context(buffer.use_fd(mode, stop=engine.halt))

        src, dst = hand(frame, MapMode.READ), hand(out, MapMode.WRITE)
        engine.run(PreprocessJob(frame=frame, out=out, input=wish, affine=affine, src=src, dst=dst))
    return affine


def pass_options(input: InputContract, threads: int | None = None) -> tuple[Any, ...]:
    """The options with which the CPU pass makes `input`, in the order of `preprocess`."""
    mean, std = (input.mean, input.std) if input.normalised else (0, 1)
    return (
        *(input.fit, mean, std, input.pad, input.antialias, threads, input.bgr),
        *(input.crop_pct, input.interpolation),
    )


@functools.lru_cache(maxsize=64)
def cpu_pass(
    image: ImageFormat, input: InputContract, strides: tuple[int, ...] | None = None
) -> Preprocessor:
    """The CPU's geometry and tables for a job, which define the result of every engine."""
    spec = input.spec
    shape: Any = spec.shape
    geometry = Geometry.of(shape, spec.dtype, strides, 0, spec.quant, spec.tile, spec.layout)
    return prepare_for(image, geometry, *pass_options(input))
