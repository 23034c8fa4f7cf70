"""DETR and its descendants: for each query, logits and a box in fractions of the input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from neatctl.imaging.affine import Affine
from neatctl.stages.results.boxes import BoxDecoder, Candidates
from neatctl.stages.results.decoder import Array, DecoderContext, DecoderMatch

# By the `model_type` of a Hugging Face config.json.
_SOFTMAX_TYPES = ("detr", "table-transformer", "yolos")
_SIGMOID_TYPES = (
    "conditional_detr",
    "d_fine",
    "dab-detr",
    "deformable_detr",
    "rt_detr",
    "rt_detr_v2",
)
_COCO_SHAPE = 1, 100, 92


def _find(context: DecoderContext) -> tuple[int, int] | None:
    """The positions of the logits and of the boxes."""
    logits, boxes = context.find("logits", "pred_logits"), context.find("pred_boxes")
    if logits is None or boxes is None:
        if not context.named or len(context.outputs) < 2:
            return None
        logits, boxes = (0, 1) if context.outputs[1].shape[-1:] == (4,) else (1, 0)
    shape = context.outputs[logits].shape
    fits = len(shape) == 3 and context.outputs[boxes].shape == (1, shape[1], 4)
    return (logits, boxes) if fits else None


class _Queries(BoxDecoder):
    no_object: int
    """How many of the last logits stand for no class."""
    model_types: tuple[str, ...]

    @classmethod
    def match(cls, context: DecoderContext) -> DecoderMatch:
        if not (found := _find(context)):
            return DecoderMatch.NO
        shape: Any = context.outputs[found[0]].shape
        if shape[2] <= cls.no_object:
            return DecoderMatch.NO
        if (stated := context.metadata.get("model_type")) in _SOFTMAX_TYPES + _SIGMOID_TYPES:
            return DecoderMatch.SURE if stated in cls.model_types else DecoderMatch.IF_NAMED
        # A label for every logit proves nothing: the last may be "no object".
        if cls.no_object and (shape == _COCO_SHAPE or context.has_labels_for(shape[2] - 1)):
            return DecoderMatch.SURE
        return DecoderMatch.SHARED

    def __init__(self, context: DecoderContext) -> None:
        self._logits, self._boxes = _find(context) or (0, 1)
        count: Any = context.outputs[self._logits].shape[2]
        super().__init__(
            context, count if context.has_labels_for(count) else count - self.no_object
        )


class Detr(_Queries):
    """A softmax over the classes and a last "no object". A query gives its best class."""

    name = "detr"
    no_object = 1
    model_types = _SOFTMAX_TYPES

    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        logits = outputs[self._logits][0].astype(np.float32)
        with np.errstate(invalid="ignore"):
            shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores, classes = shares[:, :-1].max(axis=1) / shares.sum(axis=1), shares[:, :-1].argmax(1)
        return self.from_centres(outputs[self._boxes][0], scores, classes, fractions=True)


class SigmoidDetr(_Queries):
    """A sigmoid for each class, as in RT-DETR and Deformable DETR. A query may give several."""

    name = "detr-sigmoid"
    no_object = 0
    model_types = _SIGMOID_TYPES

    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        with np.errstate(over="ignore"):
            scores = 1 / (1 + np.exp(-outputs[self._logits][0].astype(np.float32)))
        queries, classes = np.nonzero(scores >= self.context.conf)
        boxes = outputs[self._boxes][0, queries]
        return self.from_centres(boxes, scores[queries, classes], classes, fractions=True)
