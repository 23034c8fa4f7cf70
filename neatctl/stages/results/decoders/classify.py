"""A classifier: one row of scores."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from neatctl.errors import InvalidArgumentError
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.spec import TensorSpec
from neatctl.stages.results.decoder import Array, DecoderContext, DecoderMatch, ResultDecoder

_SCORES = re.compile(r"(?i)logit|prob|softmax|score|prediction")
_FEATURES = re.compile(
    r"(?i)embed|pooler|pooled|feat|hidden|descriptor|cls_?token|latent|pre_?logit"
)


def row_length(spec: TensorSpec) -> int:
    """N for an output of shape (N), (1, N), (1, N, 1, 1) or the like. Otherwise 0."""
    shape: Any = spec.shape
    if not (spec.dtype.kind == "f" or spec.quant or spec.dtype in ("int8", "uint8")):
        return 0
    if not 1 <= len(shape) <= 4 or (len(shape) > 1 and shape[0] != 1):
        return 0
    return int(max(shape)) if 1 < max(shape) == math.prod(shape) else 0


def is_named_as_features(spec: TensorSpec) -> bool:
    return bool(_FEATURES.search(spec.name)) and not _SCORES.search(_FEATURES.sub("", spec.name))


def find_scores(context: DecoderContext) -> int | None:
    """The position of the output that scores the classes."""
    rows = [position for position, spec in enumerate(context.outputs) if row_length(spec)]
    for position in rows:
        spec = context.outputs[position]
        if not is_named_as_features(spec) or context.has_labels_for(row_length(spec)):
            return position
    return rows[0] if rows and (context.task == "classify" or context.named) else None


class Classifier(ResultDecoder):
    name = "scores"
    task = "classify"

    @classmethod
    def match(cls, context: DecoderContext) -> DecoderMatch:
        if (position := find_scores(context)) is None:
            return DecoderMatch.NO
        if context.task == "classify":
            return DecoderMatch.SURE
        spec = context.outputs[position]
        count = row_length(spec)
        # A detector has a row of scores too, beside a box for each. (1, 1, 6) may be one box.
        has_boxes = any(o.shape[-2:] in ((count, 4), (count, 5)) for o in context.outputs)
        # Some exporters put the best class's index, or features, before the scores.
        is_first = all(
            is_named_as_features(o) or {*o.shape} <= {1} for o in context.outputs[:position]
        )
        # A list that happens to have one entry in this frame is no row of scores.
        declared = context.declared_shapes[position] if context.declared_shapes else ()
        is_list = None in declared and declared != (1, None)
        # Landmark and regression models have several rows, of which none is called scores.
        rows = [o for o in context.outputs if row_length(o) and not is_named_as_features(o)]
        is_stated = _SCORES.search(spec.name) or context.has_labels_for(count)
        if len(rows) > 1 and not is_stated:
            return DecoderMatch.IF_NAMED
        if has_boxes or is_list or not is_first or spec.shape == (1, 1, 6):
            return DecoderMatch.IF_NAMED
        return DecoderMatch.SURE

    def __init__(self, context: DecoderContext) -> None:
        super().__init__(context)
        self._position = find_scores(context) or 0
        spec = context.outputs[self._position]
        self._logits = spec.name.lower().endswith("logits")
        self.labels = context.class_names(row_length(spec))

    def settings(self) -> dict[str, str]:
        return {"answer": f"the top {self.context.top} classes"}

    def decode(self, outputs: Sequence[Array], sample: Sample) -> None:
        scores = outputs[self._position]
        if scores.dtype.kind != "f":
            # With no scale declared, 8 bits are a softmax in steps of 1/256, as in TensorFlow Lite.
            scores = (scores.astype(np.float32) - np.iinfo(scores.dtype).min) / 256
            if scores.sum() > 1 + scores.size / 512:
                raise InvalidArgumentError(
                    "the model's scores are integers that are no probabilities, and it states no "
                    "scale for them. Declare the output's scale and zero point in its metadata"
                )
        sample.top = self.rank(scores, logits=self._logits)
