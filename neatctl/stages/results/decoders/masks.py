"""YOLO's instance masks: for each box, a weighted sum of the model's prototype masks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from neatctl.imaging.affine import Affine
from neatctl.pipeline.sample import Sample
from neatctl.stages.results.decoder import Array
from neatctl.stages.results.decoders.head import (
    HeadDecoder,
    find_prototypes,
)
from neatctl.stages.results.decoders.yolo import EndToEnd, YoloV5, YoloV8

_PROTOTYPE_STRIDE = 4  # Pixels of the input for each pixel of a prototype.


class _Masks(HeadDecoder):
    task = "segment"

    def settings(self) -> dict[str, str]:
        return super().settings() | {"answer": f"{self.name} boxes and masks"}

    def decode(self, outputs: Sequence[Array], sample: Sample) -> None:
        position, axis = find_prototypes(self.context) or (1, 1)
        prototypes = np.moveaxis(outputs[position][0], axis - 1, 0)
        affine = sample.affine or _identity(prototypes)
        sample.detections, rows = self.detect(self.candidates(outputs, affine), affine)

        # The matrix from the frame to the prototypes, which a quarter turn leaves axis-aligned.
        scales = np.divide(prototypes.shape[:0:-1], self.input_size(affine))
        matrix = np.linalg.inv([*affine.matrix, (0, 0, 1)])[:2] * scales[:, None]
        if abs(matrix[0, 1]) > abs(matrix[0, 0]):
            matrix, prototypes = matrix[::-1], prototypes.transpose(0, 2, 1)
        for found, weights in zip(sample.detections, self.extra_fields(outputs, rows), strict=True):
            found.mask = np.zeros(affine.source_size[::-1], bool)
            left, top, right, bottom = map(math.ceil, found.box)
            if left < right and top < bottom:
                xs, *x = _taps(left, right, matrix[0, 0], matrix[0, 2], prototypes.shape[2])
                ys, *y = _taps(top, bottom, matrix[1, 1], matrix[1, 2], prototypes.shape[1])
                logits = np.einsum("c,cyx->xy", weights, prototypes[:, ys, xs])
                found.mask[top:bottom, left:right] = _resample(_resample(logits, *x).T, *y) > 0


def _identity(prototypes: Array) -> Affine:
    _, height, width = (side * _PROTOTYPE_STRIDE for side in prototypes.shape)
    return Affine(((1, 0, 0), (0, 1, 0)), (0, 0, width, height), (width, height))


def _taps(start: int, stop: int, scale: float, offset: float, side: int) -> tuple[Any, ...]:
    """For linear interpolation at pixels `start` to `stop` of the frame, along one axis.

    Returns the slice of the prototypes that is read, the two neighbours of each pixel in that
    slice, and the weight of the second.
    """
    places = ((np.arange(start, stop) + 0.5) * scale + offset - 0.5).clip(0, side - 1)
    before = places.astype(int)
    after, first = np.minimum(before + 1, side - 1), before.min()
    weights = (places - before).astype(np.float32)
    return slice(first, after.max() + 1), before - first, after - first, weights


def _resample(rows: Array, before: Array, after: Array, weights: Array) -> Array:
    resampled: Array = rows[before] + (rows[after] - rows[before]) * weights[:, None]
    return resampled


class YoloV8Masks(_Masks, YoloV8):
    pass


class YoloV5Masks(_Masks, YoloV5):
    pass


class EndToEndMasks(_Masks, EndToEnd):
    pass
