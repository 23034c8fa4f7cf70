"""The fused pass from a frame to a model's input."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neatctl._native import choice
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.affine import Affine
from neatctl.imaging.preprocess import Preprocessor, prepare, simd
from neatctl.imaging.regions import box_array
from neatctl.memory.image import ImageFormat
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.input import InputContract, format_numbers
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.stage import Stage
from neatctl.stages._support import check_threads
from neatctl.stages.engines.base import PreprocessEngine, pass_options, submit
from neatctl.stages.engines.registry import find_engine
from neatctl.stages.model import Model

# The size counts only where the model leaves it open.
_PRESETS: dict[str, dict[str, Any]] = {
    "imagenet": {
        "size": 224,
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
        "bgr": False,
        "fit": "crop",
        "antialias": True,
    },
    "yolo": {
        "size": 640,
        "mean": 0,
        "std": 1,
        "bgr": False,
        "fit": "letterbox",
        "antialias": False,
        "interpolation": "bilinear",
    },
}
_UNSTATED = frozenset({"size", "mean", "std", "bgr", "fit"})
_WAYS_OUT = {
    "mean": "a preset (--preset), or mean and std (--mean, --std)",
    "fit": "a preset (--preset), or a fit (--fit)",
    "interpolation": "an interpolation (--interpolation)",
}
# Calibration may cut off the extremes of a pixel's range, but not two thirds of it.
_KEPT_MIN = 1 / 3
_CACHED_MAX = 64
_LEVELS_MIN = 16  # From black to white. No calibration leaves a picture fewer than 4 bits.


class Preprocess(Stage):
    """Resize, convert, normalise, quantise and tile each frame, in one pass into `mla_input`.

    It makes what the next model asks for. `preset` ("imagenet" or "yolo") overrides that, and the
    other arguments, which are those of `InputContract`, override both. With no model after it,
    give at least `size` or `preset`. `engine` does the whole job in place of the CPU: "vulkan",
    "v4l2:/dev/videoN", a `PreprocessEngine`, or the name of a registered one.
    """

    _makes_wanted_input = True
    _has_sole_reader = False

    def __init__(
        self,
        *,
        preset: str | None = None,
        size: int | tuple[int, int] | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        bgr: bool | None = None,
        fit: str | None = None,
        pad: int | None = None,
        antialias: bool | None = None,
        crop_pct: float | None = None,
        interpolation: str | None = None,
        layout: str | None = None,
        dtype: str | None = None,
        threads: int | None = None,
        engine: str | PreprocessEngine | None = None,
    ) -> None:
        self._preset = {} if preset is None else _PRESETS[choice(preset, "preset", (*_PRESETS,))]
        self._given = {
            "size": size,
            "mean": mean,
            "std": std,
            "bgr": bgr,
            "fit": fit,
            "pad": pad,
            "antialias": antialias,
            "crop_pct": crop_pct,
            "interpolation": interpolation,
            "layout": layout,
            "dtype": dtype,
        }
        self._default = InputContract(size=(1, 1), assumed=_UNSTATED)
        self._default._override(**self._given)  # Refuses a bad argument now.
        self._threads = check_threads(threads)
        self._engine = find_engine(engine)

    def _precede(self, stage: Stage | None) -> None:
        # `Model` never writes to its input, and no later stage sees that tensor, so letterbox
        # borders stay intact from one use of a buffer to the next. A subclass might write to it.
        self._has_sole_reader = type(self) is Preprocess and type(stage) is Model

    def contract(self, context: StageContext) -> MemoryContract:
        if context.frame is None or context.frame.image is None:
            message = f"{self.name} needs a frame, but the stages before it give none"
            if context.tensors:
                message += (
                    f", only a tensor, {context.tensors[0]}. If that is a picture, name its pixel "
                    'format, as in submit(picture, "RGB") or Tensor.borrow(picture, "RGB")'
                )
            raise PlanError(message)
        stated = self._resolve(wanted := context.wanted(), context.frame.image)
        target, settings = stated._with_one_scale(), _describe(stated)
        self._options = pass_options(target, self._threads)
        self._jobs: dict[tuple[int, object], tuple[Preprocessor, object]] = {}
        # By buffer and offset: the job whose borders are there.
        self._padded: dict[tuple[int, int], Preprocessor] = {}
        if self._engine is None:
            own = MemoryContract(engine="preproc", cpu="explicit", settings={"simd": simd()})
        else:
            own = self._engine.contract(context.frame, target)
        self._target, self._contract = target, own
        return dataclasses.replace(
            own,
            reads=["frame"],
            writes=[target.spec],
            any_frame=self._engine is None and not (wanted and wanted.size_from_frame),
            segment=own.segment or "mla_input",
            settings=settings | dict(own.settings),
            assumed=[name for name in settings if name in target.assumed],
        )

    def process(self, sample: Sample, outputs: list[Any]) -> None:
        frame, out = sample.frame, outputs[0]
        assert frame is not None
        if self._engine is not None:
            sample.affine = submit(self._engine, self._contract, frame, out, self._target)
            return
        job = self._find_job(frame, out)
        if self._has_sole_reader:
            place = out._memory.buffer_id, out._geometry.offset
            job.run(frame, out, self._padded.pop(place, None) is not job)
            self._padded[place] = job
        else:
            job.run(frame, out)
        sample.affine = job.affine

    def cut(self, frame: Tensor, out: Tensor, regions: ArrayLike) -> list[Affine]:
        """Fill the first items of the batch `out` from boxes of the frame, on the CPU.

        For a stage that wraps this one. The settings are those of the latest `contract`.
        """
        return prepare(frame, out, *self._options).run_regions(frame, out, box_array(regions))

    def close(self) -> None:
        if self._engine is not None:
            self._engine.end_run()

    def _find_job(self, frame: Tensor, out: Tensor) -> Preprocessor:
        """A stream's frames share one geometry object, whose id is far quicker to hash than it."""
        key = id(frame._geometry), out._geometry.strides
        if (found := self._jobs.get(key)) is None:
            if len(self._jobs) >= _CACHED_MAX:
                self._jobs.clear()
            # The entry keeps the geometry alive, so that no other gets its id.
            found = self._jobs[key] = prepare(frame, out, *self._options), frame._geometry
        return found[0]

    def _resolve(self, wanted: InputContract | None, image: ImageFormat) -> InputContract:
        if wanted is None and not (self._preset or self._given["size"]):
            raise PlanError(
                f"{self.name} does not know what to make. Put a Model after it, or give it a size"
            )
        target = wanted or self._default
        preset = self._preset | ({} if "size" in target.assumed else {"size": None})
        target = target._override(**preset)._override(**self._given)
        if not target.normalised and not (self._given["mean"] is self._given["std"] is None):
            raise InvalidArgumentError(
                f"mean and std do not apply: a {target.dtype} input with no scale takes plain "
                "pixels. Leave them out, or declare its scale and zero point in the model"
            )
        for name, reason in target.unsupported:
            if name != "mean" or target.normalised:
                raise PlanError(
                    f"{self.name} can't prepare the picture as the model asks: {reason}. "
                    f"To choose for yourself, give {_WAYS_OUT.get(name, name)}"
                )
        if wanted is not None and target.normalised and {"mean", "std"} <= target.assumed:
            raise PlanError(
                f"{self.name} can't tell how the model's input is normalised, and a wrong guess "
                "gives wrong answers. Give a preset (--preset imagenet, or --preset yolo for "
                "RGB / 255), or mean and std (--mean, --std), or put the model's "
                "preprocessor_config.json or timm config.json beside it"
            )
        _check_range(target)
        if target.size_from_frame:
            target = target._override(size=_size_for(image, *target.size_from_frame))
        return target


def _size_for(
    image: ImageFormat, shortest: int, longest: int | None, divisor: int
) -> tuple[int, int]:
    """The size with the upright picture's aspect, rounded as transformers rounds it."""
    sides = image.width * image.pixel_aspect, image.height
    width, height = sides[::-1] if image.rotation % 180 else sides
    short, long = sorted(sides)
    side = min(shortest, longest * short / long) if longest else shortest
    fitted = round(side), int(side * long / short)
    small, large = (max(each - each % divisor, divisor) for each in fitted)
    return (small, large) if width < height else (large, small)


def _check_range(target: InputContract) -> None:
    """Refuse a normalisation that the model's own scale shows to be wrong."""
    folded = target._with_one_scale()
    if folded.quant is None:
        return
    limits, (scale, zero_point) = np.iinfo(target.dtype), folded.quant
    for mean, std in zip(folded.mean, folded.std, strict=True):
        black, white = ((pixel - mean) / std / scale + zero_point for pixel in (0, 1))
        kept = min(white, limits.max) - max(black, limits.min)
        is_clipped = kept < (white - black) * _KEPT_MIN
        if is_clipped or white - black < _LEVELS_MIN:
            loss = f"a picture would keep fewer than {_LEVELS_MIN} levels"
            if is_clipped:
                loss = "most pixel values would be clipped"
            low, high = ((level - zero_point) * scale for level in (limits.min, limits.max))
            raise PlanError(
                f"mean {format_numbers(target.mean)} and std {format_numbers(target.std)} can't be "
                f"this model's: its {target.dtype} input holds {low:.3g} to {high:.3g}, so "
                f"{loss}. Give the mean and std that it was made for"
            )


def _describe(target: InputContract) -> dict[str, str]:
    settings = {
        "size": "{}x{}".format(*target.size),
        "layout": target.layout + (" in {}x{} tiles".format(*target.tile) if target.tile else ""),
        "fit": target.fit + (", antialiased" if target.antialias else ""),
    }
    if target.crop_pct not in (None, 1):
        settings["crop_pct"] = f"{target.crop_pct:.4g}"
    if target.interpolation != "bilinear":
        settings["interpolation"] = target.interpolation
    if target.channels == 3:
        settings["bgr"] = "yes" if target.bgr else "no"
    if target.normalised:
        settings |= {"mean": format_numbers(target.mean), "std": format_numbers(target.std)}
    if quants := [target.quant] if target.quant else target.channel_quant:
        scales, zero_points = map(format_numbers, zip(*quants, strict=True))
        settings["quant"] = f"scale {scales}, zero point {zero_points}"
    return settings
