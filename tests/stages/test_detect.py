import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import detectors, media
from support.detectors import NAMES, SHAPES, output, ultralytics

import neatctl as neat
from neatctl.stages.results.decoders.yolo import YoloV8

BOX = (16, 8, 56, 32)
# 1280x720, letterboxed into 640x640.
LETTERBOX = neat.Affine(((2, 0, 0), (0, 2, -280)), (0, 140, 640, 360), (1280, 720))


def found(outputs, affine=None, **options):
    detections = neat.postprocess(outputs, affine, **options).detections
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
    assert found(output(layout, objects).astype(dtype), LETTERBOX, detector=layout) == [
        (79, 0.9, (200, 120, 600, 520)),
        (3, 0.5, (1200, 0, 1280, 120)),
    ]
    assert len(found(output(layout, objects), LETTERBOX, detector=layout, conf=0.1)) == 3
    assert found(output(layout, []), LETTERBOX, detector=layout, conf=0) == []


@pytest.mark.parametrize("layout", SHAPES)
def test_overlaps_are_suppressed_within_a_class(layout):
    a, b = (100, 100, 200, 200), (120, 100, 220, 200)  # Their IoU is 2/3.
    array = output(layout, [(0, 0.8, b), (0, 0.9, a), (1, 0.7, a)])
    everything = [(0, 0.9, a), (0, 0.8, b), (1, 0.7, a)]
    assert found(array, detector=layout) == (everything if layout == "end2end" else everything[::2])
    assert found(array, detector=layout, iou=0.7) == everything


@given(st.integers(0, 2**32), st.integers(1, 200), st.sampled_from([0.0, 0.21, 0.4513, 0.83]))
def test_suppression_agrees_with_opencv(seed, count, iou):
    rng = np.random.default_rng(seed)
    rects = np.hstack([rng.integers(0, 100, (count, 2)), rng.integers(5, 80, (count, 2))])
    corners = np.hstack([rects[:, :2], rects[:, :2] + rects[:, 2:]])
    scores = np.float32(rng.permutation(count) + 0.5) / count
    classes = rng.integers(0, 3, count)
    kept = cv2.dnn.NMSBoxesBatched(rects.tolist(), scores, classes, 0.2499, iou + 1e-6)
    array = output("yolov8", zip(classes, scores, corners, strict=True), (1, 7, 210))
    detections = neat.postprocess(array, detector="yolov8", conf=0.2499, iou=iou + 1e-6).detections
    assert [(d.index, d.box) for d in detections] == [(classes[i], (*corners[i],)) for i in kept]


@pytest.mark.parametrize(
    ("layout", "shape", "options"),
    [
        ("yolov8", (1, 84, 8400), {}),
        ("yolov8", (1, 5, 8400), {}),
        ("yolov8", (1, 8400, 84), {}),
        ("yolov8", (1, 84, 34000), {}),
        ("yolov8", (1, 7, 100), {"labels": [*"abc"]}),
        ("yolov8", (1, 6, 2100), {"metadata": ultralytics("YOLO11n", 2)}),
        ("yolov8", (1, 8400, 6), {"metadata": ultralytics("YOLO11n", 2)}),
        ("yolov5", (1, 25200, 85), {}),
        ("yolov5", (1, 25200, 6), {}),
        ("yolov5", (1, 25200, 6), {"labels": ["a"]}),
        ("yolov5", (1, 102000, 8), {"metadata": {"names": [*"abc"]}}),
        ("end2end", (1, 300, 6), {"metadata": ultralytics("YOLOv10n", 1)}),
        ("end2end", (1, 300, 6), {"metadata": ultralytics("YOLOv10n", 2)}),
        ("end2end", (1, 1, 6), {"metadata": ultralytics("mine", 2, end2end=True)}),
        ("end2end", (1, 2000, 6), {"metadata": ultralytics("mine", 3, args={"nms": True})}),
    ],
)
def test_a_layout_that_is_stated_or_unique_is_decoded(layout, shape, options):
    assert found(output(layout, [(0, 0.64, BOX)], shape), **options) == [(0, 0.64, BOX)]


@pytest.mark.parametrize(
    ("layout", "shape", "options", "fitting"),
    [
        ("yolov8", (1, 6, 2100), {}, "yolov8"),  # Or one class and an angle.
        ("yolov8", (1, 56, 8400), {}, "yolov8"),  # Or one class and key points.
        ("yolov8", (1, 8400, 6), {}, "yolov8, yolov5, end2end, yolox"),
        ("yolov8", (1, 25200, 7), {"labels": [*"abc"]}, "yolov8, yolov5, yolox"),
        ("yolov5", (1, 8400, 85), {}, "yolov8, yolov5, yolox"),
        ("yolov5", (1, 3549, 7), {"labels": [*"ab"]}, "yolov8, yolov5, yolox"),
        ("end2end", (1, 300, 6), {}, "end2end, rtdetr"),
        ("end2end", (1, 300, 6), {"metadata": ultralytics("mine", 2)}, "yolov8, end2end, rtdetr"),
        ("end2end", (1, 1, 6), {}, "end2end, rtdetr"),
    ],
)
def test_a_shape_that_several_models_have_needs_a_name(layout, shape, options, fitting):
    array = output(layout, [(0, 0.64, BOX)], shape)
    with pytest.raises(neat.InvalidArgumentError, match=rf"would fit: {fitting}\. .*--detector"):
        neat.postprocess(array, **options)
    assert found(array, detector=layout, **options) == [(0, 0.64, BOX)]


def test_rows_that_are_one_for_each_cell_of_this_input_are_not_taken_for_anchors():
    array = output("yolov5", [(0, 0.64, BOX)], (1, 6300, 85))
    assert found(array, detectors.unmoved(320, 320)) == [(0, 0.64, BOX)]
    with pytest.raises(neat.InvalidArgumentError, match="yolox"):
        neat.postprocess(array, detectors.unmoved(640, 480))


def test_without_an_affine_only_centres_in_pixels_show_anchors():
    assert found(output("yolov5", [(0, 0.64, BOX)], (1, 6300, 85))) == [(0, 0.64, BOX)]
    raw = np.zeros((1, 6300, 85), np.float32)
    raw[0, 77, :6] = 0.4, 1.2, 3.5, 2.1, 0.9, 0.9  # Offsets in a cell, and logarithms of a size.
    with pytest.raises(neat.InvalidArgumentError, match="yolox"):
        neat.postprocess(raw)
    assert len(found(raw, detector="yolov5")) == 1


@pytest.mark.parametrize("layout", SHAPES)
@pytest.mark.parametrize("logit", [-6, 4])
def test_logits_are_not_taken_for_probabilities(layout, logit):
    array = np.full(SHAPES[layout], logit, np.float32).clip(0, None)
    array[0, :, 4 if layout != "yolov8" else 0] = logit
    with pytest.raises(neat.InvalidArgumentError, match=f"a score is {logit}"):
        neat.postprocess(array, detector=layout)


def test_labels_must_name_each_class_that_comes_out():
    options = {"detector": "end2end", "labels": {0: "cat", 12: "sign"}}
    assert (
        neat.postprocess(output("end2end", [(12, 1, BOX)]), **options).detections[0].label == "sign"
    )
    for missing in (5, 13):
        with pytest.raises(neat.InvalidArgumentError, match=f"class {missing}, but the labels"):
            neat.postprocess(output("end2end", [(missing, 1, BOX)]), **options)
    with pytest.raises(neat.InvalidArgumentError, match="3 labels, but the model scores 2"):
        neat.postprocess(output("end2end", []), labels=[*"abc"], metadata=ultralytics("YOLOv10", 2))


@given(
    st.integers(0, 2**32),
    st.sampled_from(["float32", "float16", "float64", "int8", "uint8"]),
    st.sampled_from(["columns", "rows", "strided"]),
    st.sampled_from(["yolov8", "yolov5"]),
    st.sampled_from([(2100, 1), (4131, 9), (97, 80), (33, 2100)]),
    st.sampled_from([0, 0.5, 0.91, 1]),
)
def test_the_scan_of_a_head_agrees_with_numpy(seed, dtype, order, layout, sizes, conf):
    count, classes = sizes
    first = 5 if layout == "yolov5" else 4
    rng = np.random.default_rng(seed)
    steps = (rng.random((count, first + classes)) ** classes * 255).astype(int)
    steps[:, :first] = rng.integers(1, 256, (count, first))
    quant = (1 / 255, int(np.iinfo(dtype).min)) if "int" in dtype else None
    stored = (steps + quant[1] if quant else steps / 255).astype(dtype)
    values = np.float32(steps) * np.float32(1 / 255) if quant else stored.astype(np.float32)
    if order == "columns":
        stored = np.asfortranarray(stored)
    elif order == "strided":
        stored = np.repeat(stored[::-1], 2, axis=1)[::-1, ::2]

    context = detectors.context(conf=conf)
    candidates = YoloV8(context).from_head(stored, classes, objectness=first == 5, quant=quant)

    scores = values[:, first:].max(axis=1) * (values[:, 4] if first == 5 else 1)
    rows = np.flatnonzero(scores >= np.float32(conf))
    centres, halves = values[rows, :2], values[rows, 2:4] / 2
    assert np.array_equal(candidates.rows, rows)
    assert np.array_equal(candidates._records["score"], scores[rows])
    assert np.array_equal(candidates._records["class"], values[rows, first:].argmax(axis=1))
    # A CPU may fuse the dequantising multiplication with the next addition.
    assert np.allclose(
        candidates.corners, np.hstack([centres - halves, centres + halves]), atol=1e-6
    )


def test_a_quantised_head_is_read_as_it_is_stored(tmp_path):
    array = output("yolov8", [(5, 0.8, (0.2, 0.2, 0.6, 0.6))], (1, 84, 2100))
    stored = (array * 250 - 128).round().astype(np.int8)
    declared = json.dumps({"outputs": {"y": {"scale": 1 / 250, "zero_point": -128}}})
    path = media.identity(tmp_path / "m.onnx", stored.shape, "int8", neat=declared)
    (sample,) = neat.Pipeline(media.Arrays([stored]), neat.Model(path), neat.Postprocess())
    box = pytest.approx((0.2, 0.2, 0.6, 0.6))
    assert sample.detections == [neat.Detection(5, "5", pytest.approx(0.8), box)]
    assert sample.tensors[0].dtype == np.int8


def test_fractions_are_of_the_whole_input_even_if_its_padding_is_uneven():
    frame = neat.Tensor.borrow(np.zeros((20, 33, 3), np.uint8), "RGB")
    affine = neat.preprocess(frame, np.empty((1, 3, 33, 33), np.float32), fit="letterbox")
    array = output("end2end", [(0, 0.9, (0, 10 / 33, 22 / 33, 20 / 33))])
    top = affine.content[1]
    assert found(array, affine, detector="end2end") == [(0, 0.9, (0, 10 - top, 22, 20 - top))]


def test_a_box_in_a_regions_padding_is_dropped_though_the_frame_goes_on_there():
    frame = neat.Tensor.borrow(np.zeros((200, 200, 3), np.uint8), "RGB")
    batch = np.empty((1, 3, 64, 64), np.float32)
    (affine,) = neat.preprocess(frame, batch, regions=[(50, 80, 114, 112)], fit="letterbox")
    array = output("yolov8", [(0, 0.9, (0, 2, 20, 14)), (1, 0.8, (10, 20, 30, 40))])
    assert found(array, affine) == [(1, 0.8, (60, 84, 80, 104))]


def test_boxes_in_fractions_of_the_input():
    array = output("yolov8", [(5, 0.9, (0.25, 0.25, 0.5, 0.75))], (1, 300, 84))
    assert found(array, LETTERBOX, detector="yolov8") == [(5, 0.9, (320, 40, 640, 680))]


@pytest.mark.parametrize("layout", SHAPES)
def test_values_that_are_no_numbers_are_dropped(layout):
    objects = [(0, np.nan, BOX), (1, 0.9, (0, 0, np.nan, 9)), (2, 0.9, (0, 0, np.inf, 9))]
    assert found(output(layout, [*objects, (3, 0.5, BOX)]), detector=layout) == [(3, 0.5, BOX)]


def test_a_crowd_is_cut_to_the_best():
    objects = [(0, n / 8400, (n * 10, 0, n * 10 + 5, 5)) for n in range(8400)]
    boxes = [box for _, _, box in found(output("yolov8", objects), conf=0)]
    assert boxes == [box for _, _, box in objects[:-301:-1]]


@pytest.mark.parametrize("shape", [(1, 197, 768), (1, 1029, 768), (2, 84, 8400), (1, 4, 21)])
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
    with pytest.raises(neat.InvalidArgumentError, match="nothing states"):
        neat.Pipeline(media.Arrays([array]), neat.Model(path), neat.Postprocess()).plan()


def test_oriented_boxes_stay_tensors():
    metadata = ultralytics("YOLO11n-obb", 15, task="obb")
    assert neat.postprocess(np.ones((1, 20, 8400), "f4"), metadata=metadata).detections is None


def test_quantised_boxes(segment):
    with segment.tensor((1, 300, 6), "uint8", quant=(0.5, 0)) as tensor:
        np.asarray(tensor)[:] = output("end2end", [(4, 0.5, BOX)]) * 2
        assert found(tensor, detector="end2end") == [(4, 0.5, BOX)]
    segment.destroy()


def test_a_number_of_rows_that_varies(tmp_path):
    path = media.identity(tmp_path / "m.onnx", (1, "n", 6), names=NAMES, end2end=True)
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

    path = detectors.red_finder(
        tmp_path / "m.onnx", layout, names=str(dict(enumerate(NAMES))), end2end=layout == "end2end"
    )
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
        ({"detector": "rcnn"}, "detector is 'rcnn'. Choose from: auto"),
        ({"task": "count"}, "task is 'count'. Choose from: auto, classify, detect, segment, pose"),
        ({"task": "embed"}, "not those of task embed. They would fit: yolov8"),
        ({"metadata": "yolo"}, "metadata must be a dict"),
        ({"detector": "end2end"}, r"\(1, 84, 8400\)\) are not those of detector end2end"),
        ({"labels": ["a", "b"]}, "2 labels, but the model scores 80"),
        ({"affine": np.eye(3)}, "affine must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(neat.InvalidArgumentError, match=message):
        neat.postprocess(output("yolov8", []), **options)


@pytest.mark.parametrize("option", ["detector", "task"])
def test_decoding_can_be_switched_off(option):
    array = output("yolov8", [(0, 0.9, BOX)])
    assert neat.postprocess(array, **{option: "none"}).detections is None
