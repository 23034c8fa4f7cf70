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
from neatctl.stages.signature import as_labels

Labels = Sequence[str] | str | os.PathLike[str]
_LABELS_MAX = 16 << 20


class Postprocess(Stage):
    """Detessellate and dequantise into `model_output`, and give a classifier's `top` answers.

    Tensors that are plain already are read in place and passed on. `labels` is a list of class
    names, or a file of them; by default they come from the model's `names` metadata.
    """

    def __init__(self, *, top: int = 5, labels: Labels | None = None) -> None:
        self._top = integer(top, "top", 1)
        self._given = _read_labels(labels)

    def contract(self, context: StageContext) -> MemoryContract:
        specs = context.tensors
        if not specs:
            raise PlanError(f"no tensors reach {self.name}. Put a Model before it")
        self._encoded = [i for i, spec in enumerate(specs) if spec.quant or spec.tile]
        self._labels = self._given or specs[0].labels
        classes = _classes(specs[0])
        if classes and self._given:
            _check_count(self._given, classes)
        elif classes and len(self._labels) != classes:
            self._labels = ()
        self._ranks = bool(classes) or (specs[0].shape == (1, None) and specs[0].dtype.kind == "f")
        names = "by name" if self._labels else "by index, for want of labels"
        answer = f"the top {self._top} classes, {names}" if self._ranks else "the tensors"
        return MemoryContract(
            engine="postproc",
            cpu="explicit",
            reads=["tensors"],
            writes=[_plain(specs[index]) for index in self._encoded],
            keeps=True,
            segment="model_output",
            settings={"answer": answer},
        )

    def process(self, sample: Sample, outputs: list[Any]) -> None:
        tensors = list(sample.tensors)
        for index, output in zip(self._encoded, outputs, strict=True):
            detessellate(tensors[index], output)
            tensors[index] = output
        if self._ranks:
            sample.top = _rank(tensors[0], self._top, self._labels)


def postprocess(
    tensors: Any, affine: Affine | None = None, *, top: int = 5, labels: Labels | None = None
) -> Sample:
    """Do what `Postprocess` does, without a pipeline, to a model's output or a list of them.

    They may be tensors or arrays. The result has `.top`, `.tensors` and `.affine`.
    """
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
    if classes := _classes(plain[0]):
        _check_count(names, classes)
        sample.top = _rank(plain[0], top, names)
    return sample


def _plain(spec: TensorSpec) -> TensorSpec:
    return TensorSpec(spec.shape, name=spec.name, layout=spec.layout, labels=spec.labels)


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
