"""RT-DETR, as Ultralytics exports it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from neatctl.imaging.affine import Affine
from neatctl.stages.results.boxes import Candidates
from neatctl.stages.results.decoder import Array, DecoderContext, DecoderMatch
from neatctl.stages.results.decoders.head import (
    BOX_FIELDS,
    QUERIES_MAX,
    HeadDecoder,
    architecture,
)


class RtDetr(HeadDecoder):
    """A row for each query: a centre and a size, in fractions of the input, and then the classes.

    Older exports have a score for each class. Newer ones have a score and a class, best first.
    """

    name = "rtdetr"

    @classmethod
    def match_head(
        cls, context: DecoderContext, height: int, width: int, extras: int
    ) -> DecoderMatch:
        classes = width - BOX_FIELDS
        if classes < 1 or extras:
            return DecoderMatch.NO
        if "rtdetr" in architecture(context):
            return DecoderMatch.SURE
        known = classes == 2 or context.has_labels_for(classes) or (height, classes) == (300, 80)
        return DecoderMatch.SHARED if known and height <= QUERIES_MAX else DecoderMatch.IF_NAMED

    def __init__(self, context: DecoderContext) -> None:
        classes = self.describe(context)[2] - BOX_FIELDS
        super().__init__(context, None if classes == 2 else classes)

    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        rows = self.rows(outputs)
        boxes, scores = rows[:, :BOX_FIELDS], rows[:, BOX_FIELDS:]
        if (boxes > 2).any():
            raise self.mismatch("its boxes are in pixels")
        if scores.shape[1] == 2 and self._states_classes(*scores.T):
            return self.from_centres(boxes, scores[:, 0], scores[:, 1], fractions=True)
        return self.from_centres(boxes, scores.max(axis=1), scores.argmax(axis=1), fractions=True)

    def _states_classes(self, first: Array, second: Array) -> bool:
        """Whether six fields end in a score and a class, and not in the scores of two classes."""
        if len(self.context.model_labels) not in (0, 2):
            return True
        return bool((second == second.round()).all() and (np.diff(first) <= 0).all())
