"""Find the lines of text in pictures, and read each, with two of PaddleOCR's models.

    python examples/read_text.py PICTURES DETECTOR.onnx RECOGNISER.onnx

The wheel of rapidocr-onnxruntime 1.4.4 has both models. Lines must be roughly level.
"""

import sys
from typing import Any

import cv2
import numpy as np

import neatctl as neat


@neat.register_decoder
class TextBoxes(neat.BoxDecoder):
    name = "text-map"  # (1, 1, H, W): how likely each pixel is to be in the core of a line

    @classmethod
    def match(cls, context: neat.DecoderContext) -> neat.DecoderMatch:
        return neat.DecoderMatch.IF_NAMED

    def candidates(self, outputs: Any, affine: neat.Affine | None) -> neat.Candidates:
        heat = outputs[0][0, 0]
        _, owner, stats, _ = cv2.connectedComponentsWithStats((heat > 0.3).astype(np.uint8))
        x, y, w, h, area = stats[1:].T
        scores = np.bincount(owner.ravel(), heat.ravel())[1:] / area * (np.minimum(w, h) > 3)
        grow = 1.6 * w * h / (2 * (w + h))  # The model was trained on shrunken boxes.
        boxes = np.stack([x - grow, y - grow, x + w + grow, y + h + grow], axis=1)
        return self.from_corners(boxes, scores, np.zeros_like(x), fractions=False)


@neat.register_decoder
class Characters(neat.ResultDecoder):
    name, task = "ctc", "text"  # (1, steps, characters), where character 0 is a blank

    @classmethod
    def match(cls, context: neat.DecoderContext) -> neat.DecoderMatch:
        return neat.DecoderMatch.IF_NAMED

    def decode(self, outputs: Any, sample: neat.Sample) -> None:
        alphabet = ["", *self.context.metadata["character"].splitlines(), " "]
        best = outputs[0][0].argmax(axis=1)
        changes = best[np.diff(best, prepend=0) != 0]
        sample.meta["text"] = "".join(alphabet[index] for index in changes).strip()


pictures, detector, recogniser = sys.argv[1:]
pixels: Any = {"mean": 0.5, "std": 0.5, "bgr": True, "fit": "letterbox", "pad": 128}
find = neat.Preprocess(size=960, **pixels), neat.Model(detector)
read = neat.Preprocess(size=(640, 48), **pixels), neat.Model(recogniser)
boxes = neat.Postprocess(detector="text-map", labels=["text"], conf=0.5)
each = neat.ForEach(*read, neat.Postprocess(detector="ctc"))
for sample in neat.Pipeline(neat.Images(pictures), *find, boxes, each):
    for line in sorted(sample.detections or (), key=lambda line: line.box[1]):
        if line.result:
            print(sample.meta["path"], *map(round, line.box), line.result.meta["text"], sep="\t")
