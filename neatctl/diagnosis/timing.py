"""Times the work around a model: preprocessing on each engine, and the decoding of boxes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neatctl import errors
from neatctl.diagnosis.accelerators import list_accelerators
from neatctl.diagnosis.cost import best_time
from neatctl.diagnosis.machine import scratch
from neatctl.imaging.preprocess import prepare, simd
from neatctl.memory.geometry import Quant
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.input import InputContract
from neatctl.pipeline.planner.board import Board
from neatctl.pipeline.spec import TensorSpec, allocation, footprint
from neatctl.stages.engines import v4l2
from neatctl.stages.engines.base import pass_options, submit
from neatctl.stages.engines.registry import find_engine
from neatctl.stages.results.boxes import BoxDecoder, Candidates
from neatctl.stages.results.decoder import DecoderContext, DecoderMatch

_CPU, _DECODER = "preproc", "postproc"
_FRAME = TensorSpec.picture(1920, 1080, "NV12")
_INPUTS = (
    InputContract(size=(640, 640), fit="letterbox", dtype="int8", layout="NHWC"),
    InputContract(size=(640, 640), fit="letterbox", dtype="float32"),
)
# In levels of 255, on smooth ramps. It leaves room for a scaler's own filter and rounding.
_TOLERANCE = 6
_CLASSES, _CANDIDATES, _BOXES = 80, 8400, 200

_Measured = tuple[str, float, float]


class Timing(NamedTuple):
    name: str
    """The engine."""
    job: str
    result: Literal["ok", "failed", "skipped"]
    detail: str
    ms: float | None = None
    limit_ms: float | None = None
    """For one core to read the job's input and write its output, with no work between."""


class Trial(NamedTuple):
    name: str
    job: str
    measure: Callable[[], _Measured]
    required: bool
    """The user named the engine, so the trial may not be skipped."""

    def run(self) -> Timing:
        try:
            detail, *seconds = self.measure()
        except errors.NeatError as error:
            untestable = (_SoftwareError, PlanError, errors.SegmentFullError, errors.AccessError)
            if isinstance(error, untestable) and not self.required:
                return Timing(self.name, self.job, "skipped", f"not timed: {error}")
            return Timing(self.name, self.job, "failed", str(error))
        return Timing(self.name, self.job, "ok", detail, *(round(s * 1e3, 3) for s in seconds))


class _SoftwareError(errors.NeatError):
    pass


def is_timed(name: str) -> bool:
    """Whether `name` is an engine that this module tests, and not a device engine."""
    return name in (_CPU, _DECODER, "vulkan") or name.startswith("v4l2:")


def trials(names: Sequence[str]) -> Iterator[Trial]:
    """Those of the engines in `names`, or else of all that are here."""
    named, software = bool(names), set[str]()
    if not named:
        found = list(list_accelerators())
        names = [_CPU, *(each.name for each in found), _DECODER]
        software = {each.name for each in found if each.kind == "software"}
    for name in dict.fromkeys(names):
        if name in software:
            yield Trial(name, "", partial(_skip_software, name), named)
        elif name == _DECODER:
            for dtype in "int8", "float32":
                job = f"{_BOXES} of {_CANDIDATES} boxes, {dtype}"
                yield Trial(name, job, partial(_decode, dtype), named)
        else:
            for frame, wish in _jobs(name):
                job = f"{frame} to {wish.size[0]} {wish.dtype}"
                yield Trial(name, job, partial(_preprocess, name, frame, wish), named)


def _skip_software(name: str) -> _Measured:
    raise _SoftwareError(f"it is software. To test it anyway, run: neatctl selftest {name}")


def _jobs(name: str) -> list[tuple[TensorSpec, InputContract]]:
    scalers = v4l2.find_scalers() if name.startswith("v4l2:") else ()
    if (scaler := next((each for each in scalers if each.engine == name), None)) is None:
        return [(_FRAME, wish) for wish in _INPUTS]
    wish = InputContract(
        size=(640, 640), dtype="uint8", layout="NHWC", bgr="RGB" not in scaler.makes
    )
    if "NV12" in scaler.takes:
        return [(_FRAME, wish)]
    small = TensorSpec.picture(640, 480, scaler.takes[0])
    return [(small, dataclasses.replace(wish, size=(320, 320)))]


def _preprocess(name: str, spec: TensorSpec, wish: InputContract) -> _Measured:
    engine = find_engine(name)
    contract = engine.contract(spec, wish) if engine else MemoryContract()
    backing, *_ = Board().backings_for(contract) or ["auto"]
    shape: Any = wish.spec.shape
    with contextlib.ExitStack() as stack:
        size = footprint(spec) + footprint(wish.spec)
        segment = stack.enter_context(scratch(size, backing=backing))
        frame = stack.enter_context(segment.image(**allocation(spec)))
        out = stack.enter_context(segment.tensor(shape, wish.dtype, layout=wish.layout))
        _draw_ramps(frame)
        on_cpu = partial(prepare(frame, out, *pass_options(wish)).run, frame, out)
        with frame.map(MapMode.READ) as source, out.map(MapMode.WRITE) as target:
            limit = best_time(partial(_read_and_write, source.array, target.array))
        if engine is None:
            return f"simd: {simd()}", best_time(on_cpu), limit

        stack.callback(engine.end_run)
        seconds = best_time(partial(submit, engine, contract, frame, out, wish))
        got = _levels(out)
        on_cpu()
        if not (error := float(abs(got - _levels(out)).max())) <= _TOLERANCE:
            raise errors.BackendError(
                f"its picture is up to {error:.0f} levels from the CPU's. Do not use this engine"
            )
        device = contract.settings.get("device", name)
        return f"{device}: within {error:.1f} levels of the CPU", seconds, limit


def _draw_ramps(frame: Tensor) -> None:
    """Each component differs from the others, and changes both down and across."""
    with frame.map(MapMode.WRITE) as mapping:
        for plane in map(np.atleast_3d, mapping.planes):
            rows, columns, channels = plane.shape
            across = np.linspace(0, 48, columns)[:, None] + 16 * np.arange(channels)
            down = np.linspace(64, 144, rows)[:, None, None]
            np.add(down.astype(np.uint8), across.astype(np.uint8), out=plane)


def _read_and_write(source: NDArray[Any], target: NDArray[Any] | None = None) -> None:
    source.reshape(-1).view(np.uint32).max()
    if target is not None:
        target.reshape(-1).view(np.uint8).fill(0)


def _levels(out: Tensor) -> Any:
    with out.map(MapMode.READ) as mapping:
        return np.multiply(mapping.array, 255 if out.dtype.kind == "f" else 1, dtype=np.float32)


class _Head(BoxDecoder):
    """Reads a head of shape (4 + classes, candidates), as YOLOv8 has."""

    name, suppresses = "selftest", True

    @classmethod
    def match(cls, context: DecoderContext) -> DecoderMatch:
        return DecoderMatch.IF_NAMED

    def candidates(self, outputs: Sequence[NDArray[Any]], affine: object) -> Candidates:
        return self.from_head(outputs[0].T, _CLASSES, quant=self.context.outputs[0].quant)


def _decode(dtype: str) -> _Measured:
    quant = Quant(1 / 255, -128) if dtype == "int8" else None
    head = np.full((4 + _CLASSES, _CANDIDATES), -128 if quant else 0, dtype)
    # Pairs of equal boxes on a grid, so that suppression must leave half.
    pair, chosen = np.arange(_BOXES) // 2, np.arange(_BOXES) * (_CANDIDATES // _BOXES)
    fields = np.zeros((len(head), _BOXES))
    fields[0], fields[1], fields[2:4] = pair % 10 / 10 + 0.05, pair // 10 / 10 + 0.05, 0.08
    fields[4 + pair % _CLASSES, np.arange(_BOXES)] = 0.9
    head[:, chosen] = np.rint(fields * 255) - 128 if quant else fields
    spec = TensorSpec(head.shape, dtype, quant=quant)
    names: dict[str, Any] = {"metadata": {}, "labels": (), "model_labels": (), "named": True}
    context = DecoderContext(outputs=(spec,), task="detect", top=1, conf=0.25, iou=0.45, **names)
    decoder = _Head(context, _CLASSES)

    def decode() -> int:
        return len(decoder.detect(decoder.candidates([head], None), None)[0])

    if (found := decode()) != _BOXES // 2:
        raise errors.BackendError(f"it found {found} boxes, not {_BOXES // 2}. Report this")
    detail = f"{found} boxes left after suppression"
    return detail, best_time(decode), best_time(partial(_read_and_write, head))
