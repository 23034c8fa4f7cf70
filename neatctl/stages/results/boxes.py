"""What every detector's decoder shares: thresholds, suppression, and the way back to the frame."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from neatctl._native import check, ffi, lib
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.affine import Affine
from neatctl.memory.geometry import Quant
from neatctl.pipeline.answers import Box, Detection
from neatctl.pipeline.sample import Sample
from neatctl.stages.results.decoder import Array, DecoderContext, ResultDecoder

DETECTIONS_MAX = 300

_SLACK = 0.05  # How far a dequantised probability, or class index, may be from a true one.
_FRACTION_MAX = 2  # A box in fractions of the input can reach past its edge, but not this far.
# struct neat_detection
_BOX = np.dtype([("corners", "f4", 4), ("score", "f4"), ("class", "u4"), ("candidate", "u4")])
_DTYPES = {
    np.dtype(name): getattr(lib, f"NEAT_DTYPE_{name.upper()}")
    for name in ("float32", "float16", "int8", "uint8")
}
_HEAD_SIZE, _FILTER_SIZE = (
    ffi.sizeof("struct neat_head"),
    ffi.sizeof("struct neat_detection_filter"),
)


class Candidates:
    """Boxes in the model's input that score at least `conf`. A `BoxDecoder` makes them."""

    def __init__(self, records: Array, fractions: bool) -> None:
        self._records = records
        self.fractions = fractions
        """The coordinates are fractions of the model's input, and not its pixels."""

    @property
    def corners(self) -> Array:
        """Left, top, right and bottom of each. They may be changed in place."""
        return self._records["corners"]

    @property
    def rows(self) -> Array:
        """The position of each in the array that it came from."""
        return self._records["candidate"]


class BoxDecoder(ResultDecoder):
    """A decoder of detections. A subclass needs only `name`, `match` and `candidates`."""

    task = "detect"
    suppresses: ClassVar[bool] = False
    """The model leaves non-maximum suppression to its decoder."""

    def __init__(self, context: DecoderContext, classes: int | None = None) -> None:
        """Give `classes` if each candidate has a score for every class."""
        super().__init__(context)
        self.labels = context.class_names(classes)

    @abc.abstractmethod
    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        """Read the outputs, with `from_corners`, `from_centres` or `from_head`."""

    def decode(self, outputs: Sequence[Array], sample: Sample) -> None:
        sample.detections, _ = self.detect(self.candidates(outputs, sample.affine), sample.affine)

    def settings(self) -> dict[str, str]:
        settings = {"answer": f"{self.name} boxes", "conf": f"{self.context.conf}"}
        return settings | ({"iou": f"{self.context.iou}"} if self.suppresses else {})

    def from_corners(
        self, corners: ArrayLike, scores: ArrayLike, classes: ArrayLike, fractions: bool | None
    ) -> Candidates:
        """Take a left, top, right and bottom, a probability and a class index for each candidate.

        A `fractions` of None means that they are fractions if all are below 2. A negative class
        marks padding.
        """
        scores, classes = np.asarray(scores, np.float32), np.asarray(classes, np.float64)
        real = np.isfinite(scores) & np.isfinite(classes) & (classes >= 0)
        if len(odd := scores[real & (np.abs(scores - 0.5) > 0.5 + _SLACK)]):
            raise self.mismatch(f"a score is {odd[0]:g}, but scores are from 0 to 1")
        rows = np.flatnonzero(real & (scores >= np.float32(self.context.conf)))
        whole = classes[rows].round()
        if len(odd := classes[rows][(np.abs(classes[rows] - whole) > _SLACK) | (whole >= 2**32)]):
            raise self.mismatch(f"a class is {odd[0]:g}, which is no index")
        records = np.empty(len(rows), _BOX)
        records["corners"], records["score"] = np.asarray(corners)[rows], scores[rows]
        records["class"], records["candidate"] = whole, rows
        return Candidates(records, _are_fractions(records) if fractions is None else fractions)

    def from_centres(
        self, boxes: ArrayLike, scores: ArrayLike, classes: ArrayLike, fractions: bool | None
    ) -> Candidates:
        """As `from_corners`, for boxes that are the x and y of a centre, a width and a height."""
        boxes = np.asarray(boxes, np.float32)
        with np.errstate(invalid="ignore"):
            centres, halves = boxes[:, :2], boxes[:, 2:] / 2
            corners = np.hstack([centres - halves, centres + halves])
        return self.from_corners(corners, scores, classes, fractions)

    def from_head(
        self, rows: Array, classes: int, *, objectness: bool = False, quant: Quant | None = None
    ) -> Candidates:
        """Scan rows of centre x, y, width, height, any objectness, and a score for each class.

        `rows` may be a transposed view, and may have more fields after these. With `quant` they
        are int8 or uint8. Each candidate gets its best class.
        """
        if rows.ndim != 2 or not 0 < classes <= rows.shape[1] - 4 - objectness:
            raise self.mismatch(f"an array of shape {rows.shape} has no {classes} class scores")
        if rows.dtype not in _DTYPES:
            rows = rows.astype(np.float32)
        scale, zero_point = quant or (1, 0)
        layout = _DTYPES[rows.dtype], len(rows), classes, *rows.strides, objectness
        fields = _HEAD_SIZE, *layout, scale, zero_point, self.context.conf
        records = np.empty(len(rows), _BOX)
        data, boxes = ffi.cast("void *", rows.ctypes.data), _pointer(records)
        count = lib.neat_head_decode(ffi.new("struct neat_head *", fields), data, boxes)
        if count < 0:
            raise self.mismatch(ffi.string(lib.neat_last_error()).decode())
        records = records[:count]
        # The last candidate is at the bottom right, so it shows pixels even if the boxes are tiny.
        in_pixels = count and (float(rows[-1, 0]) - zero_point) * scale >= _FRACTION_MAX
        return Candidates(records, not in_pixels and _are_fractions(records))

    def detect(self, found: Candidates, affine: Affine | None) -> tuple[list[Detection], Array]:
        """Use up the candidates. Return the detections, best first, and the row of each."""
        iou = self.context.iou if self.suppresses else 1
        limits = ffi.new("struct neat_detection_filter *", (_FILTER_SIZE, DETECTIONS_MAX, iou))
        if affine is not None:
            (a, b, c), (d, e, f) = affine.matrix
            x, y = self.input_size(affine) if found.fractions else (1, 1)
            limits.matrix = a * x, b * y, c, d * x, e * y, f
            left, top, width, height = affine.content
            limits.content = left / x, top / y, (left + width) / x, (top + height) / y
            limits.width, limits.height = affine.source_size
        records = found._records
        kept = records[: check(lib.neat_detections_filter(limits, _pointer(records), len(records)))]
        boxes = _tuples(kept["corners"])
        upright = boxes
        if affine is not None and not (a > 0 and e > 0):
            upright = _tuples(_upright(kept["corners"], affine))
        assert self.labels is not None
        classes = kept["class"].tolist()
        labels = map(self.labels.__getitem__, classes)
        detections = map(Detection, classes, labels, kept["score"].tolist(), boxes, upright)
        return list(detections), kept["candidate"]

    def mismatch(self, why: str) -> InvalidArgumentError:
        """The error for values which show that the model has another layout."""
        return InvalidArgumentError(
            f"the model's outputs are not those of a {self.name} detector: {why}. Name its layout "
            'with detector= (--detector), or give task="none" (--task none) for the tensors'
        )

    @staticmethod
    def input_size(affine: Affine) -> tuple[int, int]:
        """The width and height of the model's input."""
        if affine.tensor_size:
            return affine.tensor_size
        left, top, width, height = affine.content
        return 2 * left + width, 2 * top + height


def _pointer(records: Array) -> object:
    return ffi.from_buffer("struct neat_detection[]", records)


def _tuples(corners: Array) -> list[Box]:
    return list(zip(*corners.T.tolist(), strict=True))


def _are_fractions(records: Array) -> bool:
    corners = records["corners"]
    if not len(corners) or _FRACTION_MAX <= corners[0, 2] < np.inf:
        return False
    corners = corners.copy()  # numpy is several times faster on adjacent numbers.
    if corners.max() < _FRACTION_MAX:
        return True
    return not (corners[np.isfinite(corners)] >= _FRACTION_MAX).any()


def _upright(corners: Array, affine: Affine) -> Array:
    """Turn and mirror boxes of the stored frame as the model's input is: that is upright."""
    linear = np.array(affine.matrix)[:, :2]
    points = corners.reshape(-1, 2, 2)
    points = np.where(linear.sum(axis=1) < 0, affine.source_size - points, points)
    if not linear[0, 0]:  # A quarter turn.
        points = points[..., ::-1]
    return np.sort(points, axis=1).reshape(-1, 4)
