"""What YOLO's layouts share: one output, with a row or a column for each candidate."""

from __future__ import annotations

import abc
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from neatctl.stages.results.boxes import BoxDecoder
from neatctl.stages.results.decoder import Array, DecoderContext, DecoderMatch

BOX_FIELDS = 4
COCO_CLASSES = 80
QUERIES_MAX = 1000
"""More candidates than this are the cells of a grid, and not a model's final choice."""
# For each cell of its coarsest grid, a head of three or four levels has 1 + 4 + 16 (+ 64) cells.
_PYRAMIDS = (21, 85)
_USUAL_PROTOTYPES = 32
_COCO_KEYPOINTS = 17, 3


def is_pyramid(count: int, fields: int, anchors: int = 1) -> bool:
    """Whether a feature pyramid has this many candidates. A mask or a depth map is squarer."""
    return count >= 3 * fields and any(count % (cells * anchors) == 0 for cells in _PYRAMIDS)


def grids(size: Sequence[int], count: int) -> list[tuple[int, int, int]] | None:
    """The stride, width and height of each grid, if an input of `size` has `count` cells in all."""
    for strides in (8, 16, 32), (8, 16, 32, 64):
        levels = [(stride, size[0] // stride, size[1] // stride) for stride in strides]
        if sum(width * height for _, width, height in levels) == count:
            return levels
    return None


def architecture(context: DecoderContext) -> str:
    """What Ultralytics' metadata calls the model and its head, in lower case."""
    # Such as "Ultralytics YOLOv10n model trained on coco.yaml".
    model = re.match(r"Ultralytics (\S+)", context.metadata.get("description", ""))
    return f"{model[1] if model else ''} {context.metadata.get('head', '')}".lower()


def find_prototypes(context: DecoderContext) -> tuple[int, int] | None:
    """The position of a segmentation model's prototype masks, and their axis of channels."""
    shapes: list[Any] = [spec.shape for spec in context.outputs]
    if sorted(map(len, shapes)) != [3, 4]:
        return None
    shape = max(shapes, key=len)
    axis = min((1, 3), key=lambda axis: (shape[axis] != _USUAL_PROTOTYPES, shape[axis]))
    return shapes.index(shape), axis


def keypoint_shape(context: DecoderContext) -> tuple[int, int] | None:
    """How many key points a pose model has, and whether each has 2 numbers or 3."""
    match context.value("kpt_shape"):
        case [int(points), 2 | 3 as numbers] if points > 0:
            return points, int(numbers)
    # The fields of COCO's one class and 17 points, with a score for each class or with its index.
    if context.task == "pose" and {56, 57} & {*context.outputs[0].shape}:
        return _COCO_KEYPOINTS
    return None


class HeadDecoder(BoxDecoder):
    """A candidate's last fields may be the weights of its mask, or its key points."""

    @classmethod
    def match(cls, context: DecoderContext) -> DecoderMatch:
        heads = [spec for spec in context.outputs if len(spec.shape) == 3]
        if not heads or heads[0].shape[0] != 1 or context.metadata.get("task") == "obb":
            return DecoderMatch.NO
        if not (heads[0].dtype.kind == "f" or heads[0].quant):
            return DecoderMatch.NO
        # Any model gives its boxes alone if the user asks for that.
        if cls.task != _extras(context)[0] and not cls.task == context.task == "detect":
            return DecoderMatch.NO
        match = cls.match_head(context, *cls.describe(context)[1:])
        # With a second such output, boxes and scores probably lie apart.
        return min(match, DecoderMatch.IF_NAMED) if len(heads) > 1 else match

    @classmethod
    @abc.abstractmethod
    def match_head(
        cls, context: DecoderContext, height: int, width: int, extras: int
    ) -> DecoderMatch:
        """As `match`, for a head of shape (1, height, width) with `extras` fields at the end."""

    def __init__(self, context: DecoderContext, classes: int | None = None) -> None:
        super().__init__(context, classes)
        self.position, _, _, self.extras = self.describe(context)
        self.transposed = False
        """Each candidate is a column."""

    @staticmethod
    def describe(context: DecoderContext) -> tuple[int, int, int, int]:
        """The head's position among the outputs, its height and width, and its extra fields."""
        position = [len(spec.shape) for spec in context.outputs].index(3)
        shape: Any = context.outputs[position].shape
        return position, shape[1], shape[2], _extras(context)[1]

    def rows(self, outputs: Sequence[Array]) -> Array:
        head: Array = outputs[self.position][0]
        return head.T if self.transposed else head

    def extra_fields(self, outputs: Sequence[Array], rows: Array) -> Array:
        """The extra fields of these candidates, as float32."""
        fields = self.rows(outputs)[rows, -self.extras :].astype(np.float32)
        if self.quantised and (quant := self.context.outputs[self.position].quant):
            fields = (fields - quant.zero_point) * np.float32(quant.scale)
        return fields


def _extras(context: DecoderContext) -> tuple[str, int]:
    """The model's own task, and how many fields it adds to each candidate."""
    if points := keypoint_shape(context):
        return "pose", math.prod(points)
    if context.metadata.get("task") != "detect" and (found := find_prototypes(context)):
        return "segment", context.outputs[found[0]].shape[found[1]] or 0
    return "detect", 0
