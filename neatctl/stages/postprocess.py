"""From a model's raw outputs to plain floats, and to answers."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neatctl.memory._native import integer
from neatctl.memory.affine import Affine
from neatctl.memory.errors import InvalidArgumentError
from neatctl.memory.mapping import MapMode
from neatctl.memory.preprocess import detessellate
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.sample import Prediction, Sample, Tensors
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Stage
from neatctl.stages._support import check_file, quoted
from neatctl.stages.detect import Detector, Layout
from neatctl.stages.signature import as_labels

Labels = Sequence[str] | str | os.PathLike[str]
_LABELS_MAX = 16 << 20


class Postprocess(Stage):
    """Detessellate and dequantise into `model_output`, and read the answers in the first tensor.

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
        self._given = _read_labels(labels)

    def contract(self, context: StageContext) -> MemoryContract:
        specs = context.tensors
        if not specs:
            raise PlanError(f"no tensors reach {self.name}. Put a Model before it")
        self._encoded = [i for i, spec in enumerate(specs) if spec.quant or spec.tile]
        first = _plain(specs[0]) if 0 in self._encoded else specs[0]
        self._labels = self._given or first.labels
        varies = None in first.shape
        layout = None if varies else self._layout(first)
        classes = _classes(first)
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
        for index, output in zip(self._encoded, outputs, strict=True):
            detessellate(tensors[index], output)
            tensors[index] = output
        if self._ranks:
            sample.top = _rank(tensors[0], self._top, self._labels)
        elif layout := self._layout(tensors[0]):
            _detect(sample, tensors[0], self._detector, layout, self._labels)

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
    names, top = _read_labels(labels), integer(top, "top", 1)
    if layout := _layout(plain[0], settings, names, given=True):
        _detect(sample, plain[0], settings, layout, names)
    elif classes := _classes(plain[0]):
        _check_count(names, classes)
        sample.top = _rank(plain[0], top, names)
    return sample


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
    """How many classes an output of shape (N), (1, N), (1, N, 1, 1) or (1, 1, 1, N) scores."""
    shape: tuple[Any, ...] = scores.shape
    if not (scores.dtype.kind == "f" or scores.quant or scores.dtype in ("int8", "uint8")):
        return 0
    if len(shape) not in (1, 2, 4) or None in shape or (len(shape) > 1 and shape[0] != 1):
        return 0
    return int(max(shape)) if 1 < max(shape) == math.prod(shape) else 0


def _rank(tensor: Tensor, top: int, labels: Sequence[str]) -> list[Prediction]:
    with tensor.map(MapMode.READ) as mapping:
        scores: NDArray[Any] = mapping.array.reshape(-1).astype(np.float64)
    if not len(scores):
        return []
    if tensor.dtype.kind != "f":
        # With no scale declared, 8 bits are probabilities by TensorFlow Lite's convention.
        scores = (scores - np.iinfo(tensor.dtype).min) / 256
    elif not math.isfinite(highest := scores.max()):
        return []
    elif scores.min() < 0 or abs(scores.sum() - 1) > 0.02:
        scores = np.exp(scores - highest)
        scores /= scores.sum()
    best = np.argpartition(-scores, top)[:top] if top < len(scores) else np.arange(len(scores))
    return [
        Prediction(index, labels[index] if index < len(labels) else str(index), -negated)
        for negated, index in sorted(zip((-scores[best]).tolist(), best.tolist(), strict=True))
    ]


def _check_count(labels: Sequence[str], classes: int) -> None:
    if labels and len(labels) != classes:
        hint = " One of them may have a background class." * (abs(len(labels) - classes) == 1)
        raise InvalidArgumentError(
            f"there are {len(labels)} labels, but the model scores {classes} classes.{hint} "
            "Give one label for each, in order"
        )


def _read_labels(labels: Labels | None) -> tuple[str, ...]:
    """A file has one name a line, or is JSON: a list, or a map from index to name."""
    if not isinstance(labels, (str, os.PathLike)):
        return (
            () if labels is None else as_labels(labels if isinstance(labels, dict) else [*labels])
        )
    path = check_file(labels, "labels file", InvalidArgumentError)
    with open(path, "rb") as file:
        raw = file.read(_LABELS_MAX + 1)
    try:
        text = raw.decode("utf-8-sig").strip() if len(raw) <= _LABELS_MAX else ""
    except UnicodeError:
        text = ""
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        parsed = None
    if isinstance(parsed, dict):
        parsed = parsed.get("id2label", parsed)
    names = as_labels(parsed) or tuple(line.strip() for line in text.splitlines())
    if not names:
        raise InvalidArgumentError(
            f"{quoted(path)} holds no labels. Give UTF-8 text of one name a line, or JSON, "
            "of at most 16 MiB"
        )
    return names
