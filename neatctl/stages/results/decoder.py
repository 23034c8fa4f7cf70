"""The hook by which a model's outputs become answers. The built-in decoders use nothing else."""

from __future__ import annotations

import abc
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neatctl._native import _frames
from neatctl.errors import InvalidArgumentError
from neatctl.pipeline.answers import Prediction
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.spec import TensorSpec
from neatctl.stages.results.labels import ClassNames, literal

Array = NDArray[Any]


class DecoderMatch(enum.IntEnum):
    """How well a model's outputs suit a decoder."""

    NO = 0
    IF_NAMED = 1
    """The decoder can read them if the user asks for it, but nothing suggests it."""
    SHARED = 2
    """They look like the decoder's, but also like those of another kind of model."""
    SURE = 3
    """The metadata or the output names state the layout, or no other model has these shapes."""


@dataclass(frozen=True, kw_only=True)
class DecoderContext:
    """What is known of a model, and what the user asked for."""

    outputs: tuple[TensorSpec, ...]
    """In the model's order. Every side is known; one that is 0 in this frame is given as 1."""
    declared_shapes: tuple[tuple[int | None, ...], ...] = ()
    """In a pipeline, the outputs' shapes with None for each side that may vary between frames."""
    metadata: Mapping[str, str]
    task: str
    """The user's, or else the metadata's, or else "auto"."""
    named: bool
    """The user chose the decoder by its name."""
    labels: tuple[str, ...]
    """The user's class names. A class that the user left out has an empty name."""
    model_labels: tuple[str, ...]
    """The model's own class names."""
    top: int
    conf: float
    iou: float

    def find(self, *names: str) -> int | None:
        """The position of the output that has one of these names, with any branch before it."""
        for position, spec in enumerate(self.outputs):
            if spec.name.rpartition(".")[2] in names:
                return position
        return None

    def value(self, key: str) -> Any:
        """An entry of the metadata, read as JSON or a Python literal. None if there is none."""
        return literal(self.metadata.get(key, ""))

    def has_labels_for(self, classes: int) -> bool:
        """Whether the user's names, or the model's, are for exactly this many classes."""
        return classes > 0 and classes in (len(self.labels), len(self.model_labels))

    def class_names(self, classes: int | None = None) -> Mapping[int, str]:
        """The name of each class. If the model scores a known number, the user's labels must fit.

        Looking up a class that the user's labels lack raises InvalidArgumentError.
        """
        count = len(self.labels)
        if not count:
            fit = classes in (None, len(self.model_labels))
            return ClassNames(self.model_labels if fit else (), required=False)
        if classes is None and all(self.model_labels):
            classes = len(self.model_labels) or None
        # A numbered list with gaps may also leave out the last classes.
        if classes not in (None, count) and (count > (classes or 0) or all(self.labels)):
            near = abs(count - (classes or 0)) == 1
            hint = " One of them may have a background class, or count from 1." if near else ""
            raise InvalidArgumentError(
                f"there are {count} labels, but the model scores {classes} classes.{hint} "
                "Give one label for each, in order"
            )
        return ClassNames(self.labels, required=True)


class ResultDecoder(abc.ABC):
    """Reads one layout of outputs into a sample's answers. See `register_decoder`.

    One instance may serve many samples on several threads, so `decode` must not change it.
    """

    name: ClassVar[str]
    """The layout, as `Postprocess(detector=)` names it."""
    task: ClassVar[str]
    """What it gives, as `Postprocess(task=)` names it. Decoders of two tasks may share a name."""

    def __init__(self, context: DecoderContext) -> None:
        self.context = context
        self.labels: Mapping[int, str] | None = None
        """Set this from `context.class_names` if the answers have classes."""
        self.quantised: Sequence[int] = ()
        """The positions of untiled outputs that `decode` takes as stored, and not as float32."""

    @classmethod
    @abc.abstractmethod
    def match(cls, context: DecoderContext) -> DecoderMatch:
        """Say whether the outputs are this decoder's."""

    @abc.abstractmethod
    def decode(self, outputs: Sequence[Array], sample: Sample) -> None:
        """Set the sample's answers. The arrays are valid only during the call: copy what stays."""

    def settings(self) -> dict[str, str]:
        """What the plan shows. "answer" says what comes out."""
        return {"answer": self.name}

    def rank(self, scores: ArrayLike, *, logits: bool = False) -> list[Prediction]:
        """The `top` classes. The scores get a softmax unless all lie from 0 to 1.

        With `logits`, they get it unless they also add up to 1.
        """
        row = np.ascontiguousarray(scores, np.float32)
        labels = self.labels if self.labels is not None else self.context.class_names(row.size)
        best = _frames.top_k(row, self.context.top, logits)
        return [Prediction(index, labels[index], score) for index, score in best]
