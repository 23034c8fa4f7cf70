"""From a model's raw outputs to plain floats, and to answers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from neatctl._native import _frames, integer
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.affine import Affine
from neatctl.imaging.preprocess import detessellate
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.answers import Prediction
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.sample import Sample, Tensors
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Stage
from neatctl.stages.results.detect import Detector, Layout
from neatctl.stages.results.labels import Labels, read_labels

_FLOAT32 = np.dtype(np.float32)


class Postprocess(Stage):
    """Detessellate and dequantise into `model_output`, and read the model's answers.

    A classifier gives its `top` classes. A detector gives the `detections` that score at least
    `conf`, less those that overlap a better one of their class by more than `iou`; `detector` names
    its layout, where the shape misleads. Tensors that are plain already are read in place and
    passed on. `labels` is a list of class names, or a file of them; by default they come from the
    model's `names` metadata.
    """

    def __init__(
        self,
        *,
        top: int = 5,
        labels: Labels | None = None,
        conf: float = 0.25,
        iou: float = 0.45,
        detector: str = "auto",
    ) -> None:
        self._detector = Detector(detector, conf, iou)
        self._top = integer(top, "top", 1)
        self._given = read_labels(labels)

    def contract(self, context: StageContext) -> MemoryContract:
        specs = context.tensors
        if not specs:
            raise PlanError(f"no tensors reach {self.name}. Put a Model before it")
        self._encoded = [i for i, spec in enumerate(specs) if spec.quant or spec.tile]
        self._first = _first(specs)
        first = _plain(specs[self._first]) if self._first in self._encoded else specs[self._first]
        self._labels = self._given or first.labels
        varies = None in first.shape
        layout = None if varies else self._layout(first)
        classes = 0 if layout else _classes(first)
        if classes and self._given:
            _check_count(self._given, classes)
        elif classes and len(self._labels) != classes:
            self._labels = ()
        self._ranks = bool(classes) or (first.shape == (1, None) and first.dtype.kind == "f")
        names = "by name" if self._labels else "by index, for want of labels"
        settings = {"answer": "the tensors"}
        if self._ranks:
            settings["answer"] = f"the top {self._top} classes, {names}"
        elif layout or (varies and len(first.shape) == 3 and self._detector.kind != "none"):
            boxes = f"{layout.name} boxes" if layout else "boxes if the shape is a detector's"
            settings = {"answer": f"{boxes}, {names}", "conf": f"{self._detector.conf}"}
            if layout is None or layout.classes:
                settings["iou"] = f"{self._detector.iou}"
        elif self._given:
            settings["unused"] = "the labels, since the output is neither class scores nor boxes"
        return MemoryContract(
            engine="postproc",
            cpu="explicit",
            reads=["tensors"],
            writes=[_plain(specs[index]) for index in self._encoded],
            keeps=True,
            segment="model_output",
            settings=settings,
        )

    def process(self, sample: Sample, outputs: list[Any]) -> None:
        tensors = list(sample.tensors)
        for index, output in zip(self._encoded, outputs, strict=True) if outputs else ():
            detessellate(tensors[index], output)
            tensors[index] = output
        first = tensors[self._first]
        if self._ranks:
            sample.top = _rank(first, self._top, self._labels)
        elif layout := self._layout(first):
            _detect(sample, first, self._detector, layout, self._labels)

    def _layout(self, first: Tensor | TensorSpec) -> Layout | None:
        return _layout(first, self._detector, self._labels, given=bool(self._given))


def postprocess(
    tensors: Any,
    affine: Affine | None = None,
    *,
    top: int = 5,
    labels: Labels | None = None,
    conf: float = 0.25,
    iou: float = 0.45,
    detector: str = "auto",
) -> Sample:
    """Do what `Postprocess` does, without a pipeline, to a model's output or a list of them.

    They may be tensors or arrays. The result has `.top`, `.detections`, `.tensors` and `.affine`.
    Without an `affine`, boxes stay in the model's coordinates.
    """
    if not (affine is None or isinstance(affine, Affine)):
        raise InvalidArgumentError(
            f"affine must be what neat.preprocess returned, or None, not {type(affine).__name__}"
        )
    settings = Detector(detector, conf, iou)
    plain = []
    for item in tensors if isinstance(tensors, (list, tuple)) else [tensors]:
        tensor = item if isinstance(item, Tensor) else Tensor.borrow(item)
        if tensor.quant or tensor.tile:
            tensor, encoded = Tensor.borrow(np.empty(tensor.shape, np.float32)), tensor
            detessellate(encoded, tensor)
        plain.append(tensor)
    if not plain:
        raise InvalidArgumentError("there are no tensors to postprocess")
    sample = Sample(None, Tensors(plain, getattr(tensors, "names", ())), affine=affine)
    names, top = read_labels(labels), integer(top, "top", 1)
    first = plain[_first(plain)]
    if layout := _layout(first, settings, names, given=True):
        _detect(sample, first, settings, layout, names)
    elif classes := _classes(first):
        _check_count(names, classes)
        sample.top = _rank(first, top, names)
    return sample


def _first(outputs: Sequence[Tensor | TensorSpec]) -> int:
    """Which output has the answers. Some exporters put the best class's index before the scores."""
    index = outputs[0].dtype in ("int32", "int64") and {*outputs[0].shape} <= {1}
    return int(index and len(outputs) > 1)


def _plain(spec: TensorSpec) -> TensorSpec:
    return TensorSpec(spec.shape, name=spec.name, layout=spec.layout, labels=spec.labels)


def _layout(
    first: Tensor | TensorSpec, detector: Detector, labels: Sequence[str], given: bool
) -> Layout | None:
    """How `first` holds boxes, if it does. Labels that the user has `given` must fit them."""
    if first.dtype.kind != "f" and detector.kind in ("auto", "none"):
        return None
    shape: Any = first.shape
    layout = detector.layout(shape, len(labels))
    if given and (meant := layout or detector.layout(shape, 0)) and meant.classes:
        _check_count(labels, meant.classes)
    return layout


def _detect(
    sample: Sample, tensor: Tensor, detector: Detector, layout: Layout, labels: Sequence[str]
) -> None:
    with tensor.map(MapMode.READ) as mapping:
        sample.detections = detector.decode(mapping.array, layout, sample.affine, labels)


def _classes(scores: Tensor | TensorSpec) -> int:
    """How many classes an output of shape (N), (1, N), (1, N, 1, 1) or the like scores."""
    shape: tuple[Any, ...] = scores.shape
    if not (scores.dtype.kind == "f" or scores.quant or scores.dtype in ("int8", "uint8")):
        return 0
    if len(shape) not in (1, 2, 3, 4) or None in shape or (len(shape) > 1 and shape[0] != 1):
        return 0
    return int(max(shape)) if 1 < max(shape) == math.prod(shape) else 0


def _rank(tensor: Tensor, top: int, labels: Sequence[str]) -> list[Prediction]:
    with tensor.map(MapMode.READ) as mapping:
        scores = mapping.array
        if scores.dtype is not _FLOAT32:
            # With no scale declared, 8 bits are probabilities by TensorFlow Lite's convention.
            lowest = None if scores.dtype.kind == "f" else np.iinfo(scores.dtype).min
            scores = scores.astype(np.float64)
            scores = scores if lowest is None else (scores - lowest) / 256
        ranked = _frames.rank(scores, top)
        del scores  # A view would keep the mapping open.
    return [Prediction(i, labels[i] if i < len(labels) else str(i), score) for i, score in ranked]


def _check_count(labels: Sequence[str], classes: int) -> None:
    if labels and len(labels) != classes:
        hint = " One of them may have a background class." * (abs(len(labels) - classes) == 1)
        raise InvalidArgumentError(
            f"there are {len(labels)} labels, but the model scores {classes} classes.{hint} "
            "Give one label for each, in order"
        )
