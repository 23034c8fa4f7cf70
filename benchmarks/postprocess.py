"""Decoding and suppressing a detector's output."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import edgefirst_hal as hal
import numpy as np
from numpy.typing import NDArray

import neatctl as neat
from benchmarks import harness
from benchmarks.harness import Row

SHAPE = 1, 84, 8400
OBJECTS, CANDIDATES_EACH = 20, 10
CONF, IOU = 0.25, 0.45
QUANT = 1 / 255, -128
# 1080p, letterboxed into 640x640.
AFFINE = neat.Affine(((3, 0, 0), (0, 3, -420)), (0, 140, 640, 360), (1920, 1080), (640, 640))


def head() -> NDArray[np.float32]:
    """YOLOv8's output, in fractions of the input. Each object is found by neighbouring cells."""
    rng = np.random.default_rng(0)
    array = rng.random(SHAPE, np.float32)
    array[0, 4:] *= 0.05
    for start in rng.choice(SHAPE[2] // CANDIDATES_EACH, OBJECTS, replace=False) * CANDIDATES_EACH:
        cells = slice(start, start + CANDIDATES_EACH)
        box = rng.uniform((0.2, 0.35, 0.1, 0.1), (0.8, 0.65, 0.25, 0.25))
        array[0, :4, cells] = box[:, None] + rng.normal(0, 0.003, (4, CANDIDATES_EACH))
        array[0, 4 + rng.integers(80), cells] = rng.uniform(0.3, 0.95, CANDIDATES_EACH)
    return array


def contenders(dtype: Literal["float32", "int8"]) -> dict[str, Any]:
    """neat also maps its boxes to the frame, and makes a `Detection` of each."""
    array: NDArray[Any] = head()
    output, quant = hal.Output.detection(shape=list(SHAPE)), None
    if dtype == "int8":
        scale, zero_point = quant = QUANT
        array = (array / scale + zero_point).round().astype(np.int8)
        output = output.with_quantization(scale, zero_point)
    ours = neat.Segment.create(f"bench-{os.getpid()}-{dtype}", "4M").tensor(
        SHAPE, dtype, quant=quant
    )
    np.asarray(ours)[:] = array
    theirs = hal.Tensor(list(SHAPE), dtype)
    theirs.from_numpy(array)
    decoder = hal.Decoder.new_from_outputs([output], CONF, IOU, hal.Nms.ClassAware)
    calls: dict[str, Any] = {
        "neat": partial(neat.postprocess, ours, AFFINE, conf=CONF, iou=IOU),
        "peer": partial(decoder.decode, [theirs]),
    }
    _, scores, classes, _ = calls["peer"]()
    found = calls["neat"]().detections
    assert len(found) == OBJECTS
    assert sorted(d.index for d in found) == sorted(classes)
    assert np.allclose([d.score for d in found], scores)
    return calls


def boxes() -> Iterator[Row]:
    for dtype in ("float32", "int8"):
        took = harness.race(contenders(dtype))
        work = f"{SHAPE} {dtype}, {OBJECTS * CANDIDATES_EACH} candidates: decode and suppress"
        yield Row(work, "EdgeFirst HAL", took["neat"], took["peer"], 2)


if __name__ == "__main__":
    harness.main({"boxes": boxes})
