"""YOLO's key points: after each box, an x, a y and perhaps a score for each point."""

from __future__ import annotations

from collections.abc import Sequence

from neatctl.pipeline.sample import Sample
from neatctl.stages.results.decoder import Array
from neatctl.stages.results.decoders.head import (
    HeadDecoder,
    keypoint_shape,
)
from neatctl.stages.results.decoders.yolo import EndToEnd, YoloV8


class _Keypoints(HeadDecoder):
    task = "pose"

    def settings(self) -> dict[str, str]:
        return super().settings() | {"answer": f"{self.name} boxes and key points"}

    def decode(self, outputs: Sequence[Array], sample: Sample) -> None:
        affine = sample.affine
        found = self.candidates(outputs, affine)
        sample.detections, rows = self.detect(found, affine)
        shape = keypoint_shape(self.context) or ()
        points = self.extra_fields(outputs, rows).reshape(len(rows), *shape)
        if affine is not None:
            places = points[..., :2] * (self.input_size(affine) if found.fractions else 1)
            points[..., :2] = affine.to_source(places).clip(0, affine.source_size)
        for detection, own in zip(sample.detections, points, strict=True):
            detection.keypoints = own


class YoloV8Keypoints(_Keypoints, YoloV8):
    pass


class EndToEndKeypoints(_Keypoints, EndToEnd):
    pass
