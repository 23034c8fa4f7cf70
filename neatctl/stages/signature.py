"""What an ONNX model declares about its tensors, in its graph and in its metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neatctl._native import choice
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.preprocess import DTYPES
from neatctl.memory.geometry import LAYOUTS
from neatctl.pipeline.errors import ModelError
from neatctl.pipeline.input import InputContract, check_sides
from neatctl.pipeline.spec import TensorSpec
from neatctl.stages.results.labels import from_metadata, literal

_VERSION = 1
_USUAL_SIDE = 224
_QUANT_KEYS = ("scale", "zero_point")
_INPUT_KEYS = ("size", "layout", "tile", "mean", "std", "bgr", "fit", "pad", "antialias")
_OUTPUT_KEYS = ("shape", "layout", "tile")
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Port(NamedTuple):
    """An input or an output of the graph. A dimension is a number, a symbol or None."""

    name: str
    type: str
    dims: tuple[int | str | None, ...]

    @classmethod
    def of(cls, argument: Any) -> Port:
        kind = argument.type.removeprefix("tensor(").removesuffix(")")
        dims = (None if isinstance(d, int) and d < 0 else d for d in argument.shape or ())
        return cls(argument.name, _NUMPY_NAMES.get(kind, kind), tuple(dims))

    @property
    def is_numeric(self) -> bool:
        return self.type in np.sctypeDict and np.dtype(self.type).kind in "biuf"

    def accepts(self, shape: Sequence[int | None]) -> bool:
        return len(shape) == len(self.dims) and all(
            not isinstance(dim, int) or side in (dim, None)
            for dim, side in zip(self.dims, shape, strict=True)
        )

    def __str__(self) -> str:
        dims = "x".join(str(dim) if isinstance(dim, int) else "?" for dim in self.dims)
        return f"{self.name!r}, {dims or 'scalar'} {self.type}"


class Signature:
    def __init__(self, model: str, session: Any) -> None:
        self._model = model
        self.inputs = [Port.of(argument) for argument in session.get_inputs()]
        outputs = [Port.of(argument) for argument in session.get_outputs()]
        # Some exporters add the best class's name, or a map of scores. Those are left unbound.
        self.outputs = [port for port in outputs if port.is_numeric] or outputs
        for port in (*self.inputs, *self.outputs):
            if not port.is_numeric:
                raise ModelError(
                    f"model {model} has {port.name!r} of type {port.type}, but only tensors of "
                    "numbers can be bound to buffers"
                )
        # ONNX Runtime would leave such an output's buffer unwritten.
        for name in {port.name for port in self.inputs} & {port.name for port in self.outputs}:
            raise ModelError(
                f"model {model} has {name!r} as both an input and an output. Put an Identity node "
                "between them"
            )
        metadata = session.get_modelmeta().custom_metadata_map
        self._metadata = metadata
        self.labels = from_metadata(metadata.get("names", ""))
        self._trained_size = literal(metadata.get("imgsz", ""))
        try:
            self._read_declarations(metadata.get("neat", "{}"))
        except (ValueError, RecursionError) as error:
            raise self._bad_metadata(error) from None

    @property
    def is_tiled(self) -> bool:
        return "tile" in self._input

    def input_contract(self) -> InputContract:
        """How the model wants its picture, or ModelError if it takes none."""
        # Inputs that are alike take a picture each, from the branches of a Parallel.
        kinds = {port[1:] if len(port.dims) >= 3 else port for port in self.inputs}
        if len(kinds) != 1:
            names = "; ".join(map(str, self.inputs))
            raise ModelError(
                f"model {self._model} does not take an image alone: it has {len(self.inputs)} "
                f"inputs ({names}). Give it a stage of your own that writes them all"
            )
        port = self.inputs[0]
        declared = dict(self._input)
        try:
            quant = _quant(declared)
            shown = _tiled_input(port, declared) if self.is_tiled else self._plain(port)
            guessed = {"mean", "std", "bgr", "fit", *shown.pop("assumed", ())} - set(declared)
            wish = InputContract(
                **shown | declared, dtype=port.type, quant=quant, assumed=frozenset(guessed)
            )
        except InvalidArgumentError as error:
            raise self._bad_metadata(error) from None
        if not port.accepts(wish.spec.storage_shape[-len(port.dims) :]):
            raise self._bad_metadata(f"it describes {wish.spec}, but the input is {port}")
        return wish

    def output_spec(self, port: Port, shape: tuple[int | None, ...]) -> TensorSpec:
        """Describe an output whose shape in the graph is `shape`."""
        declared = dict(self._outputs.get(port.name, {}))
        try:
            quant = _quant(declared)
            logical = declared.pop("shape", shape)
            if declared and not isinstance(logical, (list, tuple)):
                raise InvalidArgumentError(f"the shape of {port.name!r} is not a list")
            spec = TensorSpec(
                logical,
                port.type,
                name=port.name,
                quant=quant,
                labels=self.labels,
                metadata=self._metadata,
                **declared,
            )
        except (InvalidArgumentError, TypeError) as error:
            raise self._bad_metadata(error) from None
        if spec.storage_shape != shape:
            raise self._bad_metadata(f"it describes {spec}, but the output is {port}")
        if spec.nbytes is None and (quant or spec.tile):
            raise self._bad_metadata(f"{port} can't be quantised, since its shape varies")
        return spec

    def _plain(self, port: Port) -> dict[str, Any]:
        """What the shape of an untiled input shows."""
        if len(port.dims) not in (3, 4):
            raise self._no_image(f"its input is {port}")
        if port.type not in DTYPES:
            raise ModelError(
                f"model {self._model} takes {port}, but preprocessing makes only "
                f"{', '.join(DTYPES)}. Export it with one of those"
            )
        batch, a, b, c = (1, *(d if isinstance(d, int) else None for d in port.dims))[-4:]
        readings = {"NCHW": (a, b, c), "NHWC": (c, a, b)}
        if "layout" in self._input:
            readings = {self._input["layout"]: readings[self._input["layout"]]}
        # Three axes with a 1 first are far more often a batch of sequences than a grey picture.
        wanted = (3, 1, None) if len(port.dims) == 4 else (3,)
        fitting = [name for want in wanted for name in readings if readings[name][0] == want]
        if not fitting:
            raise self._no_image(f"its input is {port}, with no axis of 3 or 1 channels")
        if batch not in (1, None):
            raise ModelError(
                f"model {self._model} takes {batch} pictures at once ({port}). "
                "Export it with a batch size of 1, or a dynamic one"
            )
        channels, height, width = readings[fitting[0]]
        shown: dict[str, Any] = {"layout": fitting[0], "channels": channels or 3, "assumed": []}
        if channels is None:
            shown["assumed"].append("layout")
        if height is None or width is None:
            try:
                usual = check_sides("imgsz", self._trained_size)
            except ValueError:  # Also from a number too long to be quoted in the refusal.
                usual = (_USUAL_SIDE, _USUAL_SIDE)
                shown["assumed"].append("size")
            height, width = height or usual[0], width or usual[1]
        return shown | {"size": (width, height)}

    def _read_declarations(self, text: str) -> None:
        top = _table(json.loads(text), "the value", ("version", "input", "outputs"))
        if top.get("version", _VERSION) != _VERSION:
            raise ValueError(f"it is of version {top['version']!r}; upgrade neatctl to read that")
        self._input = _table(top.get("input", {}), "input", _INPUT_KEYS + _QUANT_KEYS)
        if "layout" in self._input:
            self._input["layout"] = choice(self._input["layout"], "layout", LAYOUTS)
        outputs = _table(top.get("outputs", {}), "outputs", [port.name for port in self.outputs])
        self._outputs = {
            name: _table(value, name, _OUTPUT_KEYS + _QUANT_KEYS) for name, value in outputs.items()
        }

    def _no_image(self, why: str) -> ModelError:
        return ModelError(
            f"model {self._model} does not take an image: {why}. "
            "An image model has one input, such as 1x3x224x224 float32"
        )

    def _bad_metadata(self, why: object) -> ModelError:
        return ModelError(f"the 'neat' metadata of model {self._model} is wrong: {why}")


def _tiled_input(port: Port, declared: Mapping[str, Any]) -> dict[str, Any]:
    if "size" not in declared or len(port.dims) != 6:
        raise InvalidArgumentError(f"a tiled input needs a size, and 6 axes; this one is {port}")
    return {"channels": port.dims[5 if declared.get("layout") == "NHWC" else 3]}


def _quant(declared: dict[str, Any]) -> Any:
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
