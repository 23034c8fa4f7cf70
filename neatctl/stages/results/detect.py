"""Recognising a detector's output, and turning it into boxes on the source frame."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neatctl._native import choice
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.affine import Affine
from neatctl.pipeline.answers import Detection

DETECTORS = ("auto", "yolov8", "yolov5", "end2end", "none")
DETECTIONS_MAX = 300

_BOX = 4
_FIRST_CLASS = {"yolov8": _BOX, "yolov5": _BOX + 1}
_COCO = {first + 80: name for name, first in _FIRST_CLASS.items()}
# A head of three or four levels has 1 + 4 + 16 (+ 64) cells for each cell of its coarsest level.
_PYRAMIDS = (21, 85)
_ANCHORS = 3  # For each cell, in a head that scores objectness.
_FINAL_ROWS_MAX = 1000
_CANDIDATES_PER_FIELD = 3  # At least. A mask or a depth map is squarer than that.
_SLACK = 0.05  # Quantised probabilities overshoot a little.

Array = NDArray[Any]


class Layout(NamedTuple):
    """How a tensor of shape (1, a, b) holds its candidates."""

    name: str
    transposed: bool
    """Each candidate is a column, not a row."""
    classes: int
    """0 where a candidate states its class."""


@dataclass(frozen=True)
class Detector:
    """The settings for decoding: `kind` is one of DETECTORS."""

    kind: str
    conf: float
    iou: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", choice(self.kind, "detector", DETECTORS))
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
                raise InvalidArgumentError(f"{name} must be a number from 0 to 1, not {value!r}")

    def layout(self, shape: Sequence[int], labels: int) -> Layout | None:
        """The layout of a float tensor, given how many class names there are, or None."""
        if self.kind == "none":
            return None
        batched = len(shape) == 3 and shape[0] == 1
        if self.kind == "auto":
            return _recognise(shape[1], shape[2], labels) if batched else None
        if batched and self.kind == "end2end" and shape[2] == _BOX + 2:
            return Layout(self.kind, False, 0)
        if batched and self.kind in _FIRST_CLASS:
            first = _FIRST_CLASS[self.kind]
            fields = first + labels if labels and first + labels in shape[1:] else min(shape[1:])
            if fields > first:
                return Layout(self.kind, fields != shape[2], fields - first)
        raise InvalidArgumentError(
            f"an output of shape {tuple(shape)} is not that of a {self.kind} detector. yolov8 has "
            "(1, 4 + classes, N), yolov5 (1, N, 5 + classes) and end2end (1, N, 6)"
        )

    def decode(
        self, array: Array, layout: Layout, affine: Affine | None, labels: Sequence[str]
    ) -> list[Detection] | None:
        """The objects, best first, or None if the values show that this is no detector."""
        rows = array[0].T if layout.transposed else array[0]
        with np.errstate(all="ignore"):
            boxes, scores, classes, plausible = _candidates(rows, layout, self.conf)
            if self.kind == "auto" and not plausible:
                return None
            usable = np.isfinite(boxes).all(1) & np.isfinite(scores) & np.isfinite(classes)
            usable &= (scores >= np.float32(self.conf)) & (classes >= 0)
            order = np.flatnonzero(usable)[np.argsort(-scores[usable], kind="stable")]
            boxes, scores, classes = boxes[order], scores[order], classes[order]
            placed = boxes if affine is None else _to_source(boxes, affine)
            # What lay in the padding, or was only filler, has no area now.
            kept = np.flatnonzero(_has_area(boxes) & _has_area(placed))
            if layout.classes:
                kept = kept[_suppress(boxes[kept], classes[kept], self.iou)]
        kept = kept[:DETECTIONS_MAX]
        return [
            Detection(i, labels[i] if i < len(labels) else str(i), score, tuple(box))
            for i, score, box in zip(
                map(int, classes[kept]), scores[kept].tolist(), placed[kept].tolist(), strict=True
            )
        ]


def _recognise(height: int, width: int, labels: int) -> Layout | None:
    if width == _BOX + 2 and not (height > _FINAL_ROWS_MAX and _is_grid(height)):
        return Layout("end2end", False, 0)
    # A fifth field before the classes is objectness only in rows. In columns it is an angle.
    for name, transposed in (("yolov8", True), ("yolov5", False), ("yolov8", False)):
        if labels and (height if transposed else width) == _FIRST_CLASS[name] + labels:
            return Layout(name, transposed, labels)
    transposed = height < width
    fields, count = sorted((height, width))
    # With class names, fields left over are masks or key points, which only the user can read.
    pyramid = _is_grid(count) and count >= _CANDIDATES_PER_FIELD * fields
    if fields not in _COCO and (labels or not pyramid):
        return None
    anchored = "yolov5" if _is_grid(count, _ANCHORS) else "yolov8"
    name = "yolov8" if transposed else _COCO.get(fields, anchored)
    classes = fields - _FIRST_CLASS[name]
    return Layout(name, transposed, classes) if classes > 0 else None


def _is_grid(count: int, anchors: int = 1) -> bool:
    return any(count % (cells * anchors) == 0 for cells in _PYRAMIDS)


def _candidates(rows: Array, layout: Layout, conf: float) -> tuple[Array, Array, Array, bool]:
    """Corners, scores and classes of the rows that may reach `conf`, and whether all looks sane.

    Only one number of each row is looked at, or one reduction made, before most are dropped.
    """
    gate = rows[:, _BOX:].max(1) if layout.name == "yolov8" else rows[:, _BOX]
    chosen = gate.astype(np.float32, copy=False) >= np.float32(conf)
    picked = rows[chosen].astype(np.float64)
    boxes = picked[:, :_BOX]
    if not layout.classes:
        stated = rows[:, _BOX + 1]
        whole = not (np.abs(stated - np.round(stated)) > _SLACK).any()
        return boxes, picked[:, _BOX], picked[:, -1].round(), whole and _probabilities(gate)
    each = picked[:, _FIRST_CLASS[layout.name] :]
    scores = each.max(1) * (picked[:, _BOX] if layout.name == "yolov5" else 1)
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    corners = np.hstack([centres - halves, centres + halves])
    return corners, scores, each.argmax(1), _probabilities(gate) and _probabilities(each)


def _probabilities(values: Array) -> bool:
    return not ((values < -_SLACK) | (values > 1 + _SLACK)).any()


def _has_area(boxes: Array) -> Array:
    area: Array = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    return area


def _to_source(boxes: Array, affine: Affine) -> Array:
    corners = boxes.reshape(-1, 2, 2)
    if len(boxes) and boxes.max() < 2:
        # These are fractions of the input, as from RT-DETR or a TensorFlow export. The content is
        # centred, and a detector's sides are even.
        left, top, width, height = affine.content
        corners = corners * (2 * left + width + width % 2, 2 * top + height + height % 2)
    # A turn or a mirror swaps the corners.
    corners = np.sort(affine.to_source(corners), axis=1)
    placed: Array = corners.clip(0, affine.source_size).reshape(-1, _BOX)
    return placed


def _suppress(boxes: Array, classes: Array, iou: float) -> list[int]:
    """Greedy non-maximum suppression within each class, of boxes that come best first."""
    x0, y0, x1, y1 = np.ascontiguousarray(boxes.T)
    areas = (x1 - x0) * (y1 - y0)
    alive = np.ones(len(boxes), bool)
    kept: list[int] = []
    while len(kept) < DETECTIONS_MAX and alive.any():
        kept.append(best := int(alive.argmax()))
        alive[best] = False
        rivals = np.flatnonzero(alive & (classes == classes[best]))
        width = np.minimum(x1[rivals], x1[best]) - np.maximum(x0[rivals], x0[best])
        height = np.minimum(y1[rivals], y1[best]) - np.maximum(y0[rivals], y0[best])
        shared = np.maximum(width, 0) * np.maximum(height, 0)
        alive[rivals[shared > iou * (areas[rivals] + areas[best] - shared)]] = False
    return kept
