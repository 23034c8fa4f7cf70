"""SSD and EfficientDet, as TensorFlow's Object Detection API exports them: already suppressed."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from neatctl.imaging.affine import Affine
from neatctl.stages.results.boxes import BoxDecoder, Candidates
from neatctl.stages.results.decoder import Array, DecoderContext, DecoderMatch

# The names of the boxes, the classes, the scores and the count.
_SAVED_MODEL = "detection_boxes", "detection_classes", "detection_scores", "num_detections"
_NAMES = (
    _SAVED_MODEL,
    tuple(f"{name}:0" for name in _SAVED_MODEL),
    tuple(f"TFLite_Detection_PostProcess{suffix}" for suffix in ("", ":1", ":2", ":3")),
    tuple(f"StatefulPartitionedCall:{number}" for number in (3, 2, 1, 0)),
    tuple(f"output_{number}" for number in (3, 2, 1, 0)),  # The same, in the model's signature.
)
# Their positions among a TensorFlow Lite model's outputs, from TensorFlow 1 and from 2.
_ORDERS = (0, 1, 2, 3), (1, 3, 0, 2)
_BACKGROUND = ("???", "background", "__background__")


def _find(context: DecoderContext) -> tuple[Sequence[Any], bool] | None:
    """The positions of the four outputs, and whether their names state them."""
    named = [([context.find(name) for name in names], True) for names in _NAMES]
    ordered = [(order, False) for order in _ORDERS if len(context.outputs) == 4]
    for positions, stated in (*named, *ordered):
        shapes = [context.outputs[position].shape for position in positions if position is not None]
        match shapes:
            case [(1, count, 4), classes, scores, (1,) | (1, 1)] if classes == scores == (1, count):
                return positions, stated
    return None


class Ssd(BoxDecoder):
    """Boxes of top, left, bottom and right in fractions of the input; classes; scores; a count."""

    name = "ssd"

    @classmethod
    def match(cls, context: DecoderContext) -> DecoderMatch:
        if not (found := _find(context)):
            return DecoderMatch.NO
        return DecoderMatch.SURE if found[1] else DecoderMatch.SHARED

    def __init__(self, context: DecoderContext) -> None:
        found = _find(context)
        self._positions = found[0] if found else _ORDERS[0]
        # A saved model numbers its classes after the background. TensorFlow Lite's operator leaves
        # the background out, though the labels that come with its models often start with it.
        is_lite = not context.outputs[self._positions[0]].name.endswith(_NAMES[0] + _NAMES[1])
        if is_lite and context.labels and context.labels[0].lower() in _BACKGROUND:
            context = dataclasses.replace(context, labels=context.labels[1:])
        super().__init__(context)

    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        boxes, classes, scores, count = (outputs[position][0] for position in self._positions)
        used = np.arange(len(boxes)) < count  # The rest is whatever the buffer held.
        corners = boxes[used][:, [1, 0, 3, 2]]
        found = self.from_corners(corners, scores[used], classes[used], fractions=None)
        if len(found.rows) and not found.fractions:
            raise self.mismatch("its boxes are in pixels")
        return found
