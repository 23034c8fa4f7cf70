"""Detectors' outputs, and a real ONNX model that finds a red patch."""

import numpy as np
from support import media

import neatctl as neat

SHAPES = {"yolov8": (1, 84, 8400), "yolov5": (1, 25200, 85), "end2end": (1, 300, 6)}
NAMES = [f"thing {index}" for index in range(80)]


def ultralytics(model, classes, task="detect", **more):
    """The metadata of an Ultralytics export."""
    description = f"Ultralytics {model} model trained on data.yaml"
    return {
        "description": description,
        "task": task,
        "names": dict(enumerate(NAMES[:classes])),
    } | more


def unmoved(width, height):
    """The affine of a frame that has the size of the model's input."""
    return neat.Affine(((1, 0, 0), (0, 1, 0)), (0, 0, width, height), (width, height))


def context(conf):
    return neat.DecoderContext(
        outputs=(neat.TensorSpec(SHAPES["yolov8"]),),
        metadata={},
        task="auto",
        named=True,
        labels=(),
        model_labels=(),
        top=5,
        conf=conf,
        iou=0.45,
    )


def output(layout, objects, shape=None):
    """`objects` are (class, score, box)."""
    array = np.zeros(shape or SHAPES[layout], np.float32)
    rows = array[0].T if array.shape[1] < array.shape[2] and layout != "end2end" else array[0]
    for row, (index, score, (x0, y0, x1, y1)) in zip(rows[::-1], objects, strict=False):
        if layout == "end2end":
            row[:] = x0, y0, x1, y1, score, index
            continue
        row[:4] = (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0
        if layout == "yolov5":
            row[4] = row[5 + index] = score**0.5
        else:
            row[4 + index] = score
    return array


def red_finder(path, layout, side=64, **metadata):
    """Reports the bounds of the red pixels of its input, as class 7 with a score of 0.9."""
    blank = output(layout, [(7, 0.9, (0, 0, 0, 0))])
    # The output is linear in the box, so a matrix puts it in the layout's own terms.
    basis = np.stack([output(layout, [(7, 0.9, box)]) - blank for box in np.eye(4)]).reshape(4, -1)
    places = np.flatnonzero(basis.any(0))
    ramp = np.arange(side, dtype=np.float32)
    nodes = [
        ("Conv", "x redness", "r"),
        ("Greater", "r half", "is_red"),
        ("Cast", "is_red", "mask", {"to": 1}),
        ("Mul", "mask ramps", "weighted"),
        ("ReduceMax", "weighted", "far", {"axes": [2, 3], "keepdims": 0}),
        ("Mul", "far signs", "signed"),
        ("Add", "signed origin", "box"),
        ("MatMul", "box basis", "fields"),
        ("ScatterElements", "blank places fields", "flat", {"axis": 1}),
        ("Reshape", "flat shape", "y"),
    ]
    ramps = np.broadcast_arrays(side - ramp, side - ramp[:, None], ramp + 1, ramp[:, None] + 1)
    constants = {
        "redness": np.float32([1, -1, 0]).reshape(1, 3, 1, 1),
        "half": np.float32(0.4),
        "ramps": np.stack(ramps)[None],
        "signs": np.float32([-1, -1, 1, 1]),
        "origin": np.float32([side, side, 0, 0]),
        "basis": basis[:, places],
        "blank": blank.reshape(1, -1),
        "places": places[None],
        "shape": np.int64(blank.shape),
    }
    ports = {"x": ("float32", (1, 3, side, side))}, {"y": ("float32", blank.shape)}
    return media.model(path, nodes, *ports, constants, **metadata)


def scene(box, width=128, height=64):
    picture = media.solid(media.BLUE, width, height)
    picture[box[1] : box[3], box[0] : box[2]] = media.RED
    return picture
