"""Engines that take the whole of preprocessing over from the CPU, as a board's vision DSP does."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from neatctl.errors import AccessError, ExistsError, InvalidArgumentError, NotFoundError
from neatctl.imaging.affine import Affine
from neatctl.imaging.preprocess import placement
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.input import InputContract
from neatctl.pipeline.spec import TensorSpec

_ENTRY_POINTS = "neatctl.preprocess_engines"
_CPU = "preproc"
_registered: dict[str, PreprocessEngine] = {}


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

    halt: Callable[[], object] | None = None
    """For a device engine: a method that stops its DMA, and is called if `run` raises.

    Without one, the job's buffers are quarantined until the engine is reset.
    """


def register_engine(engine: PreprocessEngine) -> None:
    """Let `Preprocess(engine=NAME)` find this engine. A later one of that name replaces it."""
    if not isinstance(engine, PreprocessEngine) or not engine.name:
        raise InvalidArgumentError(f"{engine!r} is not a PreprocessEngine instance with a name")
    if engine.name == _CPU:
        raise ExistsError(f"{_CPU!r} is the CPU's engine. Choose another name")
    _registered[engine.name] = engine


def find_engine(engine: str | PreprocessEngine | None) -> PreprocessEngine | None:
    """None stands for the CPU."""
    if engine is None or isinstance(engine, PreprocessEngine):
        return engine
    if not isinstance(engine, str):
        raise InvalidArgumentError(f"engine must be a name or a PreprocessEngine, not {engine!r}")
    if engine != _CPU and engine not in _registered:
        from importlib.metadata import entry_points  # Slow to import, and seldom needed.

        installed = {point.name: point for point in entry_points(group=_ENTRY_POINTS)}
        if engine not in installed:
            raise NotFoundError(
                f"no engine {engine!r} is registered for preprocessing. Choose from: "
                f"{', '.join(sorted({_CPU, *_registered, *installed}))}; or install its driver, "
                "or call register_engine"
            )
        _registered[engine] = installed[engine].load()()
    return _registered.get(engine)


def submit(
    engine: PreprocessEngine,
    contract: MemoryContract,
    frame: Tensor,
    out: Tensor,
    wish: InputContract,
) -> Affine:
    """Hand both buffers to the engine for one job."""
    affine = placement(frame, out, wish.fit, wish.crop_pct)
    with contextlib.ExitStack() as stack:

        def hand(tensor: Tensor, mode: MapMode) -> int | None:
            if contract.kind == "software" or (buffer := tensor.buffer) is None:
                return None
            if contract.kind == "device":
                return stack.enter_context(buffer.use(contract.engine, mode, stop=engine.halt))
            try:
                return stack.enter_context(buffer.use_fd(mode, trusted=True))
            except AccessError:  # Another process owns the frame, so the fd is read-only.
                return stack.enter_context(buffer.use_fd(mode))

        src, dst = hand(frame, MapMode.READ), hand(out, MapMode.WRITE)
        engine.run(PreprocessJob(frame=frame, out=out, input=wish, affine=affine, src=src, dst=dst))
    return affine
