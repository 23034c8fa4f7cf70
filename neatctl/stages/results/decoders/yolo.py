"""YOLO's boxes, as Ultralytics' exporters and those that follow them write them."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neatctl.imaging.affine import Affine
from neatctl.stages.results.boxes import Candidates
from neatctl.stages.results.decoder import Array, DecoderContext, DecoderMatch
from neatctl.stages.results.decoders.head import (
    BOX_FIELDS,
    COCO_CLASSES,
    QUERIES_MAX,
    HeadDecoder,
    architecture,
    grids,
    is_pyramid,
)

_ANCHORS = 3  # For each cell of YOLOv5's grids.
_OFFSET_MAX = 8  # YOLOX's centres are a few cells from 0. Those in pixels span the input.


class HeadShape(NamedTuple):
    transposed: bool
    """Each candidate is a column."""
    candidates: int
    fields: int
    """Of one candidate, with its classes and extras."""
    classes: int
    extras: int


class ScoredHead(HeadDecoder):
    """A candidate is a centre, a size, perhaps an objectness, and a score for each class."""

    suppresses = True
    objectness = False

    @classmethod
    def read_shape(cls, context: DecoderContext, height: int, width: int, extras: int) -> HeadShape:
        others = BOX_FIELDS + cls.objectness + extras
        transposed = height < width
        if context.has_labels_for(height - others) != context.has_labels_for(width - others):
            transposed = context.has_labels_for(height - others)
        fields, count = (height, width) if transposed else (width, height)
        return HeadShape(transposed, count, fields, fields - others, extras)

    @classmethod
    def match_head(
        cls, context: DecoderContext, height: int, width: int, extras: int
    ) -> DecoderMatch:
        shape = cls.read_shape(context, height, width, extras)
        return cls.match_shape(context, shape) if shape.classes > 0 else DecoderMatch.NO

    @classmethod
    @abc.abstractmethod
    def match_shape(cls, context: DecoderContext, shape: HeadShape) -> DecoderMatch:
        """As `match`, for a head that has room for at least one class."""

    def __init__(self, context: DecoderContext) -> None:
        shape = self.read_shape(context, *self.describe(context)[1:])
        super().__init__(context, shape.classes)
        self.transposed, self._classes, self._quant = shape.transposed, shape.classes, None
        spec = context.outputs[self.position]
        if spec.quant and spec.dtype.itemsize == 1 and not (spec.tile or np.ndim(spec.quant.scale)):
            self.quantised, self._quant = [self.position], spec.quant

    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        rows = self.rows(outputs)
        return self.from_head(rows, self._classes, objectness=self.objectness, quant=self._quant)


class YoloV8(ScoredHead):
    """(1, 4 + classes, N), or transposed."""

    name = "yolov8"

    @classmethod
    def match_shape(cls, context: DecoderContext, shape: HeadShape) -> DecoderMatch:
        transposed, count, fields, classes, extras = shape
        pyramid, labelled = is_pyramid(count, fields), context.has_labels_for(classes)
        if transposed:
            # Unless the number of classes is known, the last fields may be an angle or key points.
            sure = labelled or (pyramid and (classes in (1, COCO_CLASSES) or extras > 0))
        else:
            # Rows are also how YOLOv5 and YOLOX lie, whose fifth field is no class.
            sure = pyramid and count > QUERIES_MAX and not is_pyramid(count, fields, _ANCHORS)
            sure &= classes == COCO_CLASSES or (labelled and classes != COCO_CLASSES + 1)
        if sure:
            return DecoderMatch.SURE
        return DecoderMatch.SHARED if pyramid or labelled else DecoderMatch.IF_NAMED


class YoloV5(ScoredHead):
    """(1, N, 5 + classes), with three anchors for each cell."""

    name = "yolov5"
    objectness = True

    @classmethod
    def match_shape(cls, context: DecoderContext, shape: HeadShape) -> DecoderMatch:
        transposed, count, fields, classes, _ = shape
        labelled = context.has_labels_for(classes)
        if transposed or not (labelled or is_pyramid(count, fields)):
            return DecoderMatch.IF_NAMED
        known = labelled or (classes == COCO_CLASSES or (classes == 1 and not context.labels))
        if known and count > QUERIES_MAX and is_pyramid(count, fields, _ANCHORS):
            return DecoderMatch.SURE
        return DecoderMatch.SHARED

    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        # 6,300 rows are three anchors a cell at 320x320, but also one a cell at 640x480.
        rows, found = self.rows(outputs), super().candidates(outputs, affine)
        if self.context.named:
            return found
        if affine and grids(self.input_size(affine), len(rows)):
            raise self.mismatch("it has one candidate for each cell, which yolox would fit too")
        if not affine and len(found.rows):
            scale, zero_point = self._quant or (1, 0)
            if (float(np.nanmax(rows[:, :2])) - zero_point) * scale < _OFFSET_MAX:
                raise self.mismatch("its centres are not in pixels, so yolox would fit too")
        return found


class EndToEnd(HeadDecoder):
    """(1, N, 6): corners, a score and a class, which the model has already suppressed."""

    name = "end2end"

    @classmethod
    def match_head(
        cls, context: DecoderContext, height: int, width: int, extras: int
    ) -> DecoderMatch:
        if width != BOX_FIELDS + 2 + extras:
            return DecoderMatch.NO
        model, arguments = architecture(context), context.value("args")
        stated = context.value("end2end") or (isinstance(arguments, dict) and arguments.get("nms"))
        if "rtdetr" not in model and (stated or ("yolo" in model and height <= QUERIES_MAX)):
            return DecoderMatch.SURE
        return DecoderMatch.SHARED

    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        rows = self.rows(outputs)
        return self.from_corners(rows[:, :4], rows[:, 4], rows[:, 5], fractions=None)
