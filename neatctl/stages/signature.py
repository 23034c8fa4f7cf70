"""What a model says of its tensors: in its graph, its metadata, and the files beside it."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from neatctl._native import choice
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.tensor_struct import DTYPES
from neatctl.memory.geometry import LAYOUTS, Quant
from neatctl.pipeline.errors import ModelError
from neatctl.pipeline.input import InputContract, check_sides
from neatctl.pipeline.spec import TensorSpec
from neatctl.runtimes.runtime import ModelPort, Runtime, Shape
from neatctl.stages._support import quoted
from neatctl.stages.results.labels import from_metadata, literal
from neatctl.stages.sidecar import read_sidecar

_VERSION = 1
_USUAL_SIDE = 224
_QUANT_KEYS = ("scale", "zero_point")
_INPUT_KEYS = (
    *("size", "layout", "tile", "mean", "std", "bgr", "fit", "pad", "antialias"),
    *("crop_pct", "interpolation"),
)
_OUTPUT_KEYS = ("shape", "layout", "tile")


class Signature:
    def __init__(self, path: str, runtime: Runtime) -> None:
        self._model = quoted(path)
        self._runtime = runtime
        for port in (*runtime.inputs, *runtime.outputs):
            is_numeric = port.dtype in np.sctypeDict and np.dtype(port.dtype).kind in "biuf"
            if not is_numeric and (port.dtype != "bfloat16" or port in runtime.inputs):
                raise ModelError(
                    f"model {self._model} has {port.name!r} of type {port.dtype}, but only "
                    "tensors of numpy's number types can be bound to buffers"
                )
        # A runtime would leave such an output's buffer unwritten.
        for name in {p.name for p in runtime.inputs} & {p.name for p in runtime.outputs}:
            raise ModelError(
                f"model {self._model} has {name!r} as both an input and an output. Put an "
                "Identity node between them"
            )
        self._sidecar = read_sidecar(path)
        self.files = self._sidecar.files
        self._labels = from_metadata(runtime.metadata.get("names", "")) or self._sidecar.labels
        # A detector's labels are attached to its output of classes, but describe all its outputs.
        if len(attached := {tuple(port.labels) for port in runtime.outputs} - {()}) == 1:
            (self._labels,) = attached
        try:
            self._read_declarations(runtime.metadata.get("neat", "{}"))
        except (ValueError, RecursionError) as error:
            raise self._bad_metadata(error) from None

    @property
    def is_tiled(self) -> bool:
        return "tile" in self._input

    @property
    def batch(self) -> int | None:
        """How many pictures the model takes at once, or None if it leaves that open."""
        shapes = [port.shape for port in self._runtime.inputs]
        if not shapes or min(map(len, shapes)) < 4:
            return 1
        return next((shape[0] for shape in shapes if isinstance(shape[0], int)), None)

    def input_quant(self, port: ModelPort) -> Quant | None:
        """The one scale and zero point of an input, if it has just one."""
        declared = _pop_quant(dict(self._input))
        return declared or (port.quant[0] if len(port.quant) == 1 else None)

    def input_contract(self) -> InputContract:
        """How the model wants its picture, or ModelError if it takes none."""
        ports = self._runtime.inputs
        # Inputs that are alike take a picture each, from the branches of a Parallel.
        kinds = {(p.shape, p.dtype, *p.quant) if len(p.shape) >= 3 else p.name for p in ports}
        if len(kinds) != 1:
            raise ModelError(
                f"model {self._model} does not take an image alone: it has {len(ports)} inputs "
                f"({'; '.join(map(str, ports))}). Give it a stage of your own that writes them all"
            )
        port, declared = ports[0], dict(self._input)
        try:
            form = _tiled_input(port, declared) if self.is_tiled else self._plain(port)
            sides = form.pop("sides", (None, None))
            quant = self._input_quantisation(port, form["layout"], _pop_quant(declared))
            wanted = InputContract(
                size=declared.get("size", _USUAL_SIDE) if None in sides else sides,
                dtype=port.dtype,
                padding=self._runtime.padding,
                batch=self.batch,
                assumed=frozenset({"mean", "std", "bgr", "fit", "size", *form.pop("assumed", ())}),
                **form | quant,
            )
            # From the least to the most specific source.
            if not declared.keys() & {"mean", "std"}:
                wanted = wanted._override(**_pixel_levels(wanted))
            wanted = self._with_settings(wanted, self._sidecar.settings, "configuration")
            wanted = self._with_settings(wanted, _ultralytics(self._runtime), "metadata")
            wanted = self._with_settings(wanted, port.preprocessing or {}, "metadata")
            if sides != (None, None):
                size = tuple(own or other for own, other in zip(sides, wanted.size, strict=True))
                is_guess = None in sides and "size" in wanted.assumed
                wanted = wanted._override(size=size, assumed={"size"} if is_guess else set())
            wanted = wanted._override(**declared)
        except InvalidArgumentError as error:
            raise self._bad_metadata(error) from None
        if port.fit(wanted.batch_spec(wanted.batch or 1).storage_shape) is None:
            raise self._bad_metadata(f"it describes {wanted.spec}, but the input is {port}")
        return wanted

    def output_spec(self, port: ModelPort, shape: Shape) -> TensorSpec:
        """Describe an output as the runtime writes it. `shape` is its shape in the graph."""
        declared = dict(self._outputs.get(port.name, {}))
        quant = _pop_quant(declared)
        if not quant and port.quant_error:
            raise self._unknown_scale(port, port.quant_error)
        if not quant and len(port.quant) == 1 and None not in shape:
            quant = port.quant[0] if port.dtype in ("int8", "uint8") else None
        try:
            logical = declared.pop("shape", shape)
            if declared and not isinstance(logical, (list, tuple)):
                raise InvalidArgumentError(f"the shape of {port.name!r} is not a list")
            spec = TensorSpec(
                logical,
                "uint16" if port.dtype == "bfloat16" else port.dtype,
                name=port.name,
                quant=quant,
                labels=tuple(port.labels or self._labels),
                metadata={**self._sidecar.metadata, **self._runtime.metadata},
                **declared,
            )
        except (InvalidArgumentError, TypeError) as error:
            raise self._bad_metadata(error) from None
        if spec.storage_shape != shape:
            raise self._bad_metadata(f"it describes {spec}, but the output is {port}")
        if spec.nbytes is None and (quant or spec.tile):
            raise self._bad_metadata(f"{port} can't be quantised, since its shape varies")
        if spec.tile and (port.dtype == "bfloat16" or (port.quant and not quant)):
            raise self._bad_metadata(f"{port} can't be tiled, since it has no single 8-bit scale")
        return spec

    def _with_settings(
        self, wanted: InputContract, settings: Mapping[str, Any], source: str
    ) -> InputContract:
        try:
            return wanted._override(**settings)
        except InvalidArgumentError as error:
            reason = f"its {source} can't be used: {error}"
            return wanted._override(unsupported=(("mean", reason), ("fit", reason)))

    def _input_quantisation(self, port: ModelPort, layout: str, declared: Any) -> dict[str, Any]:
        """The `quant` or the `channel_quant` of an input's contract."""
        if not declared and port.quant_error:
            raise self._unknown_scale(port, port.quant_error)
        if port.dtype == "int8" and not (port.quant or self._input):
            reason = "its int8 input has no scale (pixels less 128 are mean 128/255 and std 1/255)"
            return {"quant": Quant(1, 0), "unsupported": (("mean", reason),)}
        if declared or len(port.quant) <= 1:
            return {"quant": self.input_quant(port)}
        if self.is_tiled or port.axis != len(port.shape) - (3 if layout == "NCHW" else 1):
            raise self._unknown_scale(port, f"it has scales along axis {port.axis}, not by channel")
        return {"channel_quant": tuple(port.quant)}

    def _plain(self, port: ModelPort) -> dict[str, Any]:
        """What the shape of an untiled input shows. An open one of its `sides` is None."""
        if len(port.shape) not in (3, 4):
            raise self._no_image(f"its input is {port}")
        if port.dtype not in DTYPES:
            raise ModelError(
                f"model {self._model} takes {port}, but preprocessing makes only "
                f"{', '.join(DTYPES)}. Export it with one of those"
            )
        a, b, c = (side if isinstance(side, int) else None for side in port.shape[-3:])
        readings = {"NCHW": (a, b, c), "NHWC": (c, a, b)}
        if "layout" in self._input:
            readings = {self._input["layout"]: readings[self._input["layout"]]}
        # Three axes with a 1 first are far more often a batch of sequences than a grey picture.
        wanted = (3, 1, None) if len(port.shape) == 4 else (3,)
        fitting = [name for want in wanted for name in readings if readings[name][0] == want]
        if not fitting:
            raise self._no_image(f"its input is {port}, with no axis of 3 or 1 channels")
        channels, height, width = readings[fitting[0]]
        return {
            "layout": fitting[0],
            "channels": channels or 3,
            "sides": (width, height),
            "assumed": () if channels else ("layout",),
        }

    def _read_declarations(self, text: str) -> None:
        top = _table(json.loads(text), "the value", ("version", "input", "outputs"))
        if top.get("version", _VERSION) != _VERSION:
            raise ValueError(f"it is of version {top['version']!r}; upgrade neatctl to read that")
        self._input = _table(top.get("input", {}), "input", _INPUT_KEYS + _QUANT_KEYS)
        if "layout" in self._input:
            self._input["layout"] = choice(self._input["layout"], "layout", LAYOUTS)
        names = [port.name for port in self._runtime.outputs]
        outputs = _table(top.get("outputs", {}), "outputs", names)
        self._outputs = {
            name: _table(value, name, _OUTPUT_KEYS + _QUANT_KEYS) for name, value in outputs.items()
        }

    def _no_image(self, why: str) -> ModelError:
        return ModelError(
            f"model {self._model} does not take an image: {why}. "
            "An image model has one input, such as 1x3x224x224 float32"
        )

    def _unknown_scale(self, port: ModelPort, why: str) -> ModelError:
        return ModelError(
            f"model {self._model} has the quantised tensor {port}, whose scale can't be used: "
            f"{why}. Export it with float inputs and outputs, or declare the scale and zero point "
            "in its 'neat' metadata"
        )

    def _bad_metadata(self, why: object) -> ModelError:
        return ModelError(f"the 'neat' metadata of model {self._model} is wrong: {why}")


def _tiled_input(port: ModelPort, declared: Mapping[str, Any]) -> dict[str, Any]:
    if "size" not in declared or len(port.shape) != 6:
        raise InvalidArgumentError(f"a tiled input needs a size, and 6 axes; this one is {port}")
    layout = declared.get("layout", "NCHW")
    return {"layout": layout, "channels": port.shape[5 if layout == "NHWC" else 3]}


def _pixel_levels(wanted: InputContract) -> dict[str, Any]:
    """The normalisation of an 8-bit input whose 256 levels span 0 to 1, -1 to 1, or 0 to 255.

    Such a scale was made to fit the 256 levels of a pixel. Any other says too little.
    """
    if wanted.quant is None:
        return {}
    scale, lowest = wanted.quant.scale, int(np.iinfo(wanted.dtype).min)
    low, high = ((level - wanted.quant.zero_point) * scale for level in (lowest, lowest + 255))
    for ends in (0, 1), (-1, 1), (0, 255):
        if max(abs(low - ends[0]), abs(high - ends[1])) <= 1.01 * scale:
            return {"mean": abs(low) / (high - low), "std": 1 / (high - low)}
    return {}


def _ultralytics(runtime: Runtime) -> dict[str, Any]:
    """How Ultralytics' predictors prepare a picture, for a model with that exporter's metadata."""
    metadata, settings = runtime.metadata, dict[str, Any]()
    # A ValueError also comes from a number too long to be quoted in the refusal.
    with contextlib.suppress(ValueError):
        settings["size"] = check_sides("imgsz", literal(metadata.get("imgsz", "")))[::-1]
    # YOLOv5 writes only these two keys, and normalises its classifiers in another way.
    is_v5 = {"stride", "names"} <= metadata.keys() and len(runtime.outputs[0].shape) == 3
    if not (is_v5 or metadata.get("author") == "Ultralytics"):
        return settings
    fit = "letterbox"
    if metadata.get("task") == "classify":
        fit, settings["crop_pct"] = "crop", 1.0
    elif re.search("rt-?detr", metadata.get("description", ""), re.IGNORECASE):
        fit = "stretch"
    resize = {"fit": fit, "antialias": fit == "crop", "interpolation": "bilinear", "pad": 114}
    return settings | resize | {"mean": 0, "std": 1, "bgr": False}


def _pop_quant(declared: dict[str, Any]) -> Any:
    """Take the scale and the zero point out of a declaration."""
    if not any(key in declared for key in _QUANT_KEYS):
        return None
    return declared.pop("scale", None), declared.pop("zero_point", 0)


def _table(value: object, what: str, keys: Sequence[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object")
    for key in value:
        if key not in keys:
            raise ValueError(f"{what} has the unknown key {key!r}; known are {', '.join(keys)}")
    return value
