import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import detectors, media
from support.detectors import NAMES, SHAPES, output

import neatctl as neat

BOX = (16, 8, 56, 32)
# 1280x720, letterboxed into 640x640.
LETTERBOX = neat.Affine(((2, 0, 0), (0, 2, -280)), (0, 140, 640, 360), (1280, 720))


def found(array, affine=None, **options):
    detections = neat.postprocess([array], affine, **options).detections
    return [(d.index, round(d.score, 2), tuple(np.round(d.box, 1))) for d in detections]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", SHAPES)
def test_boxes_are_mapped_back_and_clipped(layout, dtype):
    objects = [
        (3, 0.5, (600, 100, 700, 200)),
        (79, 0.9, (100, 200, 300, 400)),
        (1, 0.2, (0, 200, 50, 250)),
        (2, 0.8, (10, 10, 90, 90)),  # In the padding.
    ]
    assert found(output(layout, objects).astype(dtype), LETTERBOX) == [
        (79, 0.9, (200, 120, 600, 520)),
        (3, 0.5, (1200, 0, 1280, 120)),
    ]
    assert len(found(output(layout, objects), LETTERBOX, conf=0.1)) == 3
    assert found(output(layout, []), LETTERBOX, conf=0) == []


@pytest.mark.parametrize("layout", SHAPES)
def test_overlaps_are_suppressed_within_a_class(layout):
    a, b = (100, 100, 200, 200), (120, 100, 220, 200)  # Their IoU is 2/3.
    array = output(layout, [(0, 0.8, b), (0, 0.9, a), (1, 0.7, a)])
    everything = [(0, 0.9, a), (0, 0.8, b), (1, 0.7, a)]
    assert found(array) == (everything if layout == "end2end" else everything[::2])
    assert found(array, iou=0.7) == everything


@given(st.integers(0, 2**32), st.integers(1, 200), st.sampled_from([0.0, 0.21, 0.4513, 0.83]))
def test_suppression_agrees_with_opencv(seed, count, iou):
    rng = np.random.default_rng(seed)
    rects = np.hstack([rng.integers(0, 100, (count, 2)), rng.integers(5, 80, (count, 2))])
    corners = np.hstack([rects[:, :2], rects[:, :2] + rects[:, 2:]])
    scores = np.float32(rng.permutation(count) + 0.5) / count
    classes = rng.integers(0, 3, count)
    kept = cv2.dnn.NMSBoxesBatched(rects.tolist(), scores, classes, 0.2499, iou + 1e-6)
    array = output("yolov8", zip(classes, scores, corners, strict=True), (1, 7, 210))
    detections = neat.postprocess(array, conf=0.2499, iou=iou + 1e-6).detections
    assert [(d.index, d.box) for d in detections] == [(classes[i], (*corners[i],)) for i in kept]


@pytest.mark.parametrize(
    ("layout", "shape", "options"),
    [
        ("yolov8", (1, 5, 8400), {}),
        ("yolov8", (1, 6, 2100), {}),
        ("yolov8", (1, 8400, 84), {}),
        ("yolov8", (1, 8400, 6), {}),
        ("yolov8", (1, 84, 34000), {}),
        ("yolov8", (1, 7, 100), {"labels": "abc"}),
        ("yolov8", (1, 25200, 7), {"labels": "abc"}),
        ("yolov5", (1, 25200, 6), {}),
        ("yolov5", (1, 25200, 6), {"labels": "a"}),
        ("yolov5", (1, 102000, 8), {}),
        ("yolov5", (1, 100, 6), {"detector": "yolov5"}),
        ("end2end", (1, 300, 6), {"labels": "a"}),
        ("end2end", (1, 300, 6), {"labels": "ab"}),
        ("end2end", (1, 1, 6), {}),
        ("end2end", (1, 21, 6), {}),
    ],
)
def test_other_sizes_and_class_counts(layout, shape, options):
    options = options | {"labels": list(options.get("labels", ()))}
    array = output(layout, [(0, 0.64, BOX)], shape)
    assert found(array, **options) == [(0, 0.64, BOX)]


def test_boxes_in_fractions_of_the_input():
    array = output("yolov8", [(5, 0.9, (0.25, 0.25, 0.5, 0.75))], (1, 300, 84))
    assert found(array, LETTERBOX) == [(5, 0.9, (320, 40, 640, 680))]


@pytest.mark.parametrize("layout", SHAPES)
def test_values_that_are_no_numbers_are_dropped(layout):
    objects = [(0, np.nan, BOX), (1, 0.9, (0, 0, np.nan, 9)), (2, 0.9, (0, 0, np.inf, 9))]
    assert found(output(layout, [*objects, (3, 0.5, BOX)])) == [(3, 0.5, BOX)]


def test_a_crowd_is_cut_to_the_best():
    objects = [(0, n / 8400, (n * 10, 0, n * 10 + 5, 5)) for n in range(8400)]
    boxes = [box for _, _, box in found(output("yolov8", objects), conf=0)]
    assert boxes == [box for _, _, box in objects[:-301:-1]]


@pytest.mark.parametrize(
    "shape", [(1, 197, 768), (1, 1029, 768), (1, 56, 8400), (1, 50, 6), (2, 84, 8400), (1, 4, 21)]
)
def test_look_alikes_pass_through(shape):
    array = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    result = neat.postprocess(array)
    assert result.detections is result.top is None
    assert np.shares_memory(np.asarray(result.tensors[0]), array)


@pytest.mark.parametrize("shape", [(1, 252, 336), (1, 672, 672), (1, 510, 288)])
def test_a_mask_of_probabilities_is_no_detector(shape):
    assert neat.postprocess(np.random.default_rng(0).random(shape, np.float32)).detections is None


@pytest.mark.parametrize(("fields", "classes"), [(56, 1), (116, 80), (20, 15)])
def test_key_points_masks_and_angles_are_not_taken_for_classes(tmp_path, fields, classes):
    array = np.full((1, fields, 8400), 0.5, np.float32)
    path = media.identity(tmp_path / "m.onnx", array.shape, names=NAMES[:classes])
    (sample,) = neat.Pipeline(media.Arrays([array]), neat.Model(path), neat.Postprocess())
    assert sample.detections is None


def test_quantised_boxes(segment):
    with segment.tensor((1, 300, 6), "uint8", quant=(0.5, 0)) as tensor:
        np.asarray(tensor)[:] = output("end2end", [(4, 0.5, BOX)]) * 2
        assert found(tensor) == [(4, 0.5, BOX)]
    segment.destroy()


def test_a_number_of_rows_that_varies(tmp_path):
    path = media.identity(tmp_path / "m.onnx", (1, "n", 6), names=NAMES)
    arrays = [output("end2end", [(n, 0.5, BOX)] * n, (1, n, 6)) for n in (2, 0, 7)]
    pipe = neat.Pipeline(media.Arrays(arrays), neat.Model(path), neat.Postprocess())
    labels = [[d.label for d in sample.detections] for sample in pipe]
    assert labels == [["thing 2"] * 2, [], ["thing 7"] * 7]


@pytest.mark.parametrize("layout", SHAPES)
def test_a_model_finds_the_patch_however_the_frame_is_turned(tmp_path, layout):
    class Turned(neat.Source):
        def samples(self):
            for rotation in (0, 90, 180, 270):
                for mirror in (False, True):
                    picture = detectors.scene(BOX)
                    frame = neat.Tensor.borrow(picture, "RGB", rotation=rotation, mirror=mirror)
                    yield neat.Sample(frame)

    path = detectors.red_finder(tmp_path / "m.onnx", layout, names=str(dict(enumerate(NAMES))))
    for fit in ("letterbox", "stretch"):
        pipe = media.standard(Turned(), path, fit=fit)
        assert f"{layout} boxes, by name" in str(pipe.plan())
        with neat.ConversionTraceCollector() as trace:
            answers = [sample.detections for sample in pipe]
        expected = neat.Detection(7, "thing 7", pytest.approx(0.9), pytest.approx(BOX, abs=0.01))
        assert answers == [[expected]] * 8
        assert trace.bytes_copied == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conf": 25}, "conf must be a number from 0 to 1"),
        ({"iou": float("nan")}, "iou must be"),
        ({"conf": "0.5"}, "conf must be"),
        ({"detector": "ssd"}, "detector is 'ssd'. Choose from: auto"),
        ({"detector": "end2end"}, r"\(1, 84, 8400\) is not that of"),
        ({"labels": ["a", "b"]}, "2 labels, but the model scores 80"),
        ({"affine": np.eye(3)}, "affine must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(neat.InvalidArgumentError, match=message):
        neat.postprocess(output("yolov8", []), **options)


def test_decoding_can_be_switched_off():
    assert neat.postprocess(output("yolov8", [(0, 0.9, BOX)]), detector="none").detections is None
