"""From a model's raw outputs to plain floats, and to answers."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neatctl._native import choice, integer
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.affine import Affine
from neatctl.imaging.detessellate import detessellate
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.sample import Sample, Tensors
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Stage
from neatctl.stages.results import registry
from neatctl.stages.results.decoder import DecoderContext, ResultDecoder
from neatctl.stages.results.labels import Labels, from_metadata, read_labels

_READ = MapMode.READ
# Values of the metadata's `task`, besides the tasks' own names. No built-in decoder reads the last
# three, which are Ultralytics', so such outputs stay tensors.
_STATED_TASKS = {
    "embedding": "embed",
    "feature-extraction": "embed",
    "image-feature-extraction": "embed",
    "obb": "obb",
    "semantic": "semantic",
    "depth": "depth",
}


class Postprocess(Stage):
    """Detessellate and dequantise into `model_output`, and read the model's answers.

    A classifier gives its `top` classes, and an embedding model its `embedding`. A detector gives
    the `detections` that score at least `conf`, less those that overlap a better one of their class
    by more than `iou`. Where the model does not say what it is, `task` does: "classify", "detect",
    "segment", "pose", "embed" or "none"; and `detector` names the layout of its boxes.

    `labels` is a list of class names, or a file of them; by default they come from the model.
    `metadata` adds to the model's own. Tensors that are plain already are read in place.
    """

    def __init__(
        self,
        *,
        task: str = "auto",
        top: int = 5,
        labels: Labels | None = None,
        conf: float = 0.25,
        iou: float = 0.45,
        detector: str = "auto",
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self._given = _Options.check(task, top, labels, conf, iou, detector, metadata)

    def contract(self, context: StageContext) -> MemoryContract:
        specs = context.tensors
        if not specs:
            raise PlanError(f"no tensors reach {self.name}. Put a Model before it")
        metadata = (*specs[0].metadata.items(), *self._given.metadata)
        self._options = self._given._replace(
            metadata=metadata,
            model_labels=specs[0].labels,
            declared_shapes=tuple(spec.shape for spec in specs),
        )
        self._names = tuple(spec.name for spec in specs)
        self._varies = any(None in spec.shape for spec in specs)
        self._decoder = None
        if self._varies:
            settings = {"answer": "chosen by each frame's shapes, which vary"}
        else:
            self._decoder = _choose(self._options, _describe(specs, self._names))
            settings = _settings(self._decoder, self._options)
        self._encoded = _encoded(specs, self._decoder)
        return MemoryContract(
            engine="postproc",
            cpu="explicit",
            reads=["tensors"],
            writes=[_plain(specs[index]) for index in self._encoded],
            keeps=True,
            any_frame=True,
            segment="model_output",
            settings=settings,
        )

    def process(self, sample: Sample, outputs: list[Any]) -> None:
        tensors = list(sample.tensors)
        for position, index in enumerate(self._encoded):
            detessellate(tensors[index], outputs[position])
            tensors[index] = outputs[position]
        decoder = self._decoder
        if self._varies:
            decoder = _choose(self._options, _describe(tensors, self._names))
        if decoder is not None:
            _decode(decoder, tensors, sample)


def postprocess(
    tensors: Any,
    affine: Affine | None = None,
    *,
    task: str = "auto",
    top: int = 5,
    labels: Labels | None = None,
    conf: float = 0.25,
    iou: float = 0.45,
    detector: str = "auto",
    metadata: Mapping[str, Any] | None = None,
) -> Sample:
    """Do what `Postprocess` does, without a pipeline, to one output, a list or a dict of them.

    They may be tensors or arrays. The keys of a dict are the outputs' names, and `metadata` is the
    model's. Returns a sample with the answers. Without an `affine`, boxes stay in the model's
    coordinates.
    """
    if not (affine is None or isinstance(affine, Affine)):
        raise InvalidArgumentError(
            f"affine must be what neat.preprocess returned, or None, not {type(affine).__name__}"
        )
    options = _Options.check(task, top, labels, conf, iou, detector, metadata)
    if isinstance(tensors, dict):
        tensors = Tensors(tensors.values(), map(str, tensors))
    items = tensors if isinstance(tensors, (list, tuple)) else [tensors]
    outputs = [item if isinstance(item, Tensor) else Tensor.borrow(item) for item in items]
    if not outputs:
        raise InvalidArgumentError("there are no tensors to postprocess")
    names = getattr(tensors, "names", None) or tuple(map(str, range(len(outputs))))
    decoder = _choose(options, _describe(outputs, names))
    for index in _encoded(outputs, decoder):
        plain = Tensor.borrow(np.empty(outputs[index].shape, np.float32))
        detessellate(outputs[index], plain)
        outputs[index] = plain
    sample = Sample(None, Tensors(outputs, names), affine=affine)
    if decoder is not None:
        _decode(decoder, outputs, sample)
    return sample


class _Options(NamedTuple):
    """The checked arguments. They can be hashed, so that the choice of a decoder is cached."""

    task: str
    top: int
    labels: tuple[str, ...]
    conf: float
    iou: float
    detector: str
    metadata: tuple[tuple[str, str], ...]
    decoders: registry.Decoders
    model_labels: tuple[str, ...] = ()
    declared_shapes: tuple[tuple[int | None, ...], ...] = ()

    @classmethod
    def check(
        cls,
        task: str,
        top: int,
        labels: Labels | None,
        conf: float,
        iou: float,
        detector: str,
        metadata: Mapping[str, Any] | None,
    ) -> _Options:
        if not (metadata is None or isinstance(metadata, Mapping)):
            raise InvalidArgumentError(f"metadata must be a dict, not {type(metadata).__name__}")
        detector = registry.find_detector(detector)  # First, since it may bring a task.
        return cls(
            task if task == "auto" else choice(task, "task", registry.tasks()),
            integer(top, "top", 1),
            read_labels(labels),
            _fraction(conf, "conf"),
            _fraction(iou, "iou"),
            detector,
            tuple((key, str(value)) for key, value in metadata.items()) if metadata else (),
            registry.registered(),
        )


def _fraction(value: float, name: str) -> float:
    if not isinstance(value, (float, numbers.Real)) or not 0 <= value <= 1:
        raise InvalidArgumentError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def _describe(outputs: Sequence[Tensor | TensorSpec], names: Sequence[str]) -> tuple[Any, ...]:
    pairs = zip(names, outputs, strict=True)
    return tuple((name, o.shape, o.dtype, o.quant, o.tile, o.layout) for name, o in pairs)


@functools.lru_cache(maxsize=32)
def _choose(options: _Options, described: tuple[Any, ...]) -> ResultDecoder | None:
    metadata = dict(options.metadata)
    stated = metadata.get("task", "").lower()
    stated = stated if stated in registry.tasks() else _STATED_TASKS.get(stated, "auto")
    outputs = (
        TensorSpec(
            tuple(side or 1 for side in shape), dtype, name=name, quant=quant, tile=tile, layout=lay
        )
        for name, shape, dtype, quant, tile, lay in described
    )
    context = DecoderContext(
        outputs=tuple(outputs),
        declared_shapes=options.declared_shapes,
        metadata=metadata,
        task=stated if options.task == "auto" else options.task,
        named=options.detector not in ("auto", "none"),
        labels=options.labels,
        model_labels=from_metadata(metadata.get("names", "")) or options.model_labels,
        top=options.top,
        conf=options.conf,
        iou=options.iou,
    )
    return registry.choose(options.decoders, context, options.task, options.detector)


def _settings(decoder: ResultDecoder | None, options: _Options) -> dict[str, str]:
    settings = decoder.settings() if decoder else {"answer": "the tensors"}
    if decoder and decoder.labels is not None:
        names = "by name" if decoder.labels else "by index, for want of labels"
        settings["answer"] = f"{settings.get('answer', decoder.name)}, {names}"
    elif options.labels:
        settings["unused"] = "the labels, since the output is neither class scores nor boxes"
    return settings


def _encoded(outputs: Sequence[Tensor | TensorSpec], decoder: ResultDecoder | None) -> list[int]:
    """The positions of the outputs that must be turned into plain float32."""
    stored = decoder.quantised if decoder else ()
    return [i for i, o in enumerate(outputs) if o.tile or (o.quant and i not in stored)]


def _plain(spec: TensorSpec) -> TensorSpec:
    return dataclasses.replace(spec, dtype="float32", quant=None, tile=None, dense=True)


def _decode(decoder: ResultDecoder, tensors: Sequence[Tensor], sample: Sample) -> None:
    mappings, arrays = [], []
    try:
        for tensor in tensors:
            mappings.append(mapping := tensor.map(_READ))
            arrays.append(mapping.array)
        decoder.decode(arrays, sample)
    finally:
        del arrays  # A mapping that still has a view stays open.
        for mapping in mappings:
            mapping.close()
