"""Each built-in layout but YOLO's plain boxes, a user's own decoder, and the answers as JSON."""

import json

import cv2
import numpy as np
import pytest
from support import detectors, media
from support.detectors import NAMES, output, ultralytics, unmoved

import neatctl as neat
from neatctl.stages.results import registry

# 200x100, stretched to 100x100.
STRETCH = neat.Affine(((2, 0, 0), (0, 1, 0)), (0, 0, 100, 100), (200, 100))
TURNS = [(rotation, mirror) for rotation in (0, 90, 180, 270) for mirror in (False, True)]


def found(outputs, affine=STRETCH, **options):
    detections = neat.postprocess(outputs, affine, **options).detections
    return [(d.label, round(d.score, 2), tuple(map(round, d.box))) for d in detections]


def rows(*values):
    return np.float32([values])


@pytest.mark.parametrize(
    ("row", "x", "y", "stride"), [(0, 0, 0, 8), (96 + 13, 1, 2, 16), (125, 2, 1, 32)]
)
def test_yolox_offsets_are_from_the_cell(row, x, y, stride):
    head = np.zeros((1, 12 * 8 + 6 * 4 + 3 * 2, 7), np.float32)
    head[0, row] = 0.5, 0.75, np.log(0.5), np.log(0.25), 0.9, 0.1, 1
    box = tuple(round(n * stride) for n in (x + 0.25, y + 0.625, x + 0.75, y + 0.875))
    assert found(head, unmoved(96, 64), detector="yolox") == [("1", 0.9, box)]
    with pytest.raises(neat.InvalidArgumentError, match="64x64 does not have 126 cells"):
        found(head, unmoved(64, 64), detector="yolox")


@pytest.mark.parametrize(
    ("classes", "first", "second"),
    [
        (2, (0.1, 0.9), (0.8, 0)),
        (2, (0.9, 1), (0.8, 0)),
        (5, (0.9, 1), (0.8, 0)),
        (3, (0, 0.9, 0), (0.8, 0, 0)),
    ],
    ids=["two_scores", "score_and_class", "more_classes", "three_scores"],
)
def test_ultralytics_rtdetr_is_not_suppressed(classes, first, second):
    queries = rows([0.5, 0.5, 0.2, 0.4, *first], [0.5, 0.5, 0.2, 0.4, *second])
    box = (80, 30, 120, 70)
    metadata = ultralytics("rtdetr-l", classes)
    assert found(queries, metadata=metadata) == [("thing 1", 0.9, box), ("thing 0", 0.8, box)]


def test_detr_has_a_class_for_no_object_unless_it_has_sigmoids():
    outputs = {
        "logits": np.log(rows([1, 8, 1], [0.1, 0.1, 9])),
        "pred_boxes": rows([0.5, 0.5, 0.2, 0.4], [0.1, 0.1, 0.2, 0.2]),
    }
    first, second = (80, 30, 120, 70), (0, 0, 40, 20)
    assert found(outputs, labels=["a", "b"]) == [("b", 0.8, first)]
    assert found(outputs, metadata={"model_type": "yolos"}) == [("1", 0.8, first)]
    assert found([*outputs.values()], detector="detr") == [("1", 0.8, first)]
    sigmoids = [("2", 0.9, second), ("1", 0.89, first), ("0", 0.5, first), ("2", 0.5, first)]
    assert found(outputs, metadata={"model_type": "rt_detr"}) == sigmoids
    for labels in (None, ["a", "b", "no object"]):
        with pytest.raises(neat.InvalidArgumentError, match="would fit: detr, detr-sigmoid"):
            found(outputs, labels=labels)


SSD = {
    "boxes": rows([0.1, 0.2, 0.5, 0.8], [0, 0, 1, 1], [0, 0, 1, 1]),
    "classes": rows(1, 0, 7.5),
    "scores": rows(0.9, 0.1, 77),
    "count": np.float32([2]),
}


@pytest.mark.parametrize(
    ("names", "label"),
    [
        (
            {
                f"TFLite_Detection_PostProcess{n}": key
                for n, key in zip(("", ":1", ":2", ":3"), SSD, strict=True)
            },
            "b",
        ),
        ({f"StatefulPartitionedCall:{n}": [*SSD][3 - n] for n in (1, 3, 0, 2)}, "b"),
        (
            {f"detection_{key}": key for key in ("scores", "boxes", "classes")}
            | {"num_detections": "count"},
            "a",
        ),
    ],
)
def test_ssd_by_its_names(names, label):
    outputs = {name: SSD[key] for name, key in names.items()}
    assert found(outputs, labels=["???", "a", "b"]) == [(label, 0.9, (40, 10, 160, 50))]


@pytest.mark.parametrize("order", [[*SSD], ["scores", "boxes", "count", "classes"]])
def test_ssd_with_no_names_must_be_named(order):
    outputs = [SSD[key] for key in order]
    with pytest.raises(neat.InvalidArgumentError, match="would fit: ssd"):
        found(outputs)
    assert found(outputs, detector="ssd") == [("1", 0.9, (40, 10, 160, 50))]


def test_mmdeploy_and_its_padding():
    dets, labels = rows([1, 2, 30, 40, 0.9], [0] * 5, [1, 1, 9, 9, 0.5]), np.int64([[3, 0, -1]])
    assert found({"labels": labels, "dets": dets}) == [("3", 0.9, (2, 2, 60, 40))]
    with pytest.raises(neat.InvalidArgumentError, match="would fit: mmdeploy"):
        found([dets, labels])


def head_with(layout, extras, box=(8, 20, 56, 44)):
    """A head of three classes with one object, whose last fields are `extras`."""
    shape = {"yolov8": (1, 7, 1344), "yolov5": (1, 4032, 8), "end2end": (1, 300, 6)}[layout]
    head, axis = output(layout, [(2, 0.81, box)], shape), 1 if layout == "yolov8" else 2
    more = np.tile(np.float32(extras), (1, max(shape), 1))
    return np.concatenate([head, more.transpose(0, 2, 1) if axis == 1 else more], axis)


def placed(rotation, mirror):
    """A frame whose upright size is 128x64, letterboxed into 64x64; and how to make it upright."""
    shape = (128, 64, 3) if rotation % 180 else (64, 128, 3)
    frame = neat.Tensor.borrow(np.zeros(shape, np.uint8), "RGB", rotation=rotation, mirror=mirror)

    def upright(picture):
        rgb = np.ascontiguousarray(np.dstack([np.uint8(picture)] * 3))
        pixels = np.empty((1, 64, 128, 3), np.uint8)
        neat.preprocess(neat.Tensor.borrow(rgb, "RGB", rotation=rotation, mirror=mirror), pixels)
        return pixels[0, ..., 0]

    return neat.preprocess(frame, np.empty((1, 3, 64, 64), "f4"), fit="letterbox"), upright


@pytest.mark.parametrize(("rotation", "mirror"), TURNS)
@pytest.mark.parametrize("layout", detectors.SHAPES)
def test_masks_agree_with_opencv_however_the_frame_is_turned(layout, rotation, mirror):
    rng = np.random.default_rng(0)
    weights, prototypes = rng.normal(size=32), rng.normal(size=(1, 32, 16, 16)).astype("f4")
    logits = np.tensordot(weights, prototypes[0], 1)
    expected = np.zeros((64, 128), bool)
    expected[8:56, 16:112] = cv2.resize(logits, (128, 128))[32:96][8:56, 16:112] > 0
    affine, upright = placed(rotation, mirror)
    if mirror:  # As TensorFlow has them.
        prototypes = prototypes.transpose(0, 2, 3, 1)
    outputs = [head_with(layout, weights), prototypes]
    metadata = ultralytics("YOLOn-seg", 3, "segment")

    (detection,) = neat.postprocess(outputs, affine, metadata=metadata).detections

    assert (detection.label, detection.upright_box) == (NAMES[2], (16, 8, 112, 56))
    assert np.array_equal(upright(detection.mask), expected)
    (plain,) = neat.postprocess(outputs, affine, metadata=metadata, task="detect").detections
    assert (plain, plain.mask) == (detection, None)


@pytest.mark.parametrize("layout", ["yolov8", "end2end"])
@pytest.mark.parametrize("numbers", [2, 3])
@pytest.mark.parametrize("unit", [1, 64], ids=["pixels", "fractions"])
def test_key_points_are_in_the_frame(layout, numbers, unit):
    points = np.float32([[10, 20, 0.5], [70, 30, 0.25]]) / [unit, unit, 1]
    head = head_with(layout, points[:, :numbers].ravel(), np.divide((8, 20, 56, 44), unit))
    metadata = ultralytics("YOLOn-pose", 3, "pose", kpt_shape=[2, numbers])
    (detection,) = neat.postprocess(head, placed(0, False)[0], metadata=metadata).detections
    assert detection.box == (16, 8, 112, 56)
    assert np.array_equal(
        detection.keypoints, np.float32([[20, 8, 0.5], [128, 28, 0.25]])[:, :numbers]
    )


def test_the_task_alone_states_cocos_pose_head():
    head = np.zeros((1, 56, 8400), np.float32)
    head[0, :, 0] = 50, 50, 20, 20, 0.9, *range(51)
    (detection,) = neat.postprocess(head, task="pose").detections
    assert detection.keypoints.tolist() == np.arange(51).reshape(17, 3).tolist()


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))


class Depth(neat.ResultDecoder):
    name, task = "metres", "depth"

    @classmethod
    def match(cls, context):
        return neat.DecoderMatch.SURE if context.value("unit") else neat.DecoderMatch.NO

    def decode(self, outputs, sample):
        sample.meta["nearest"] = float(outputs[0].min()) * self.context.value("unit")


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("options", [{}, {"task": "depth"}, {"detector": "metres"}])
def test_a_users_decoder_outranks_the_built_in_ones(tmp_path, options):
    assert neat.register_decoder(Depth) is Depth
    path = media.identity(tmp_path / "m.onnx", (1, 2), unit=10)
    pipe = neat.Pipeline(media.Arrays([rows(3, 2)]), neat.Model(path), neat.Postprocess(**options))
    assert [(sample.meta, sample.top) for sample in pipe] == [({"nearest": 20}, None)]


@pytest.mark.usefixtures("own_registry")
def test_an_installed_decoder_is_loaded_by_its_name(tmp_path, monkeypatch):
    (info := tmp_path / "depth-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: depth\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[neatctl.decoders]\nmetres = {__name__}:Depth\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "metres" in registry.detectors()
    result = neat.postprocess(rows(3, 2), detector="metres", metadata={"unit": 2})
    assert result.answers()["meta"] == {"nearest": 4}


@pytest.mark.parametrize(
    "decoder", [neat.BoxDecoder, int, "ssd", type("Own", (Depth,), {"name": "auto"})]
)
def test_what_is_no_decoder_is_refused(decoder):
    with pytest.raises(neat.InvalidArgumentError, match=r"subclass|name of its own"):
        neat.register_decoder(decoder)


@pytest.mark.parametrize(
    ("region", "counts"),
    [
        (np.s_[:0], "`U1"),
        (np.s_[:], "0`U1"),
        (np.s_[5:38, 2:5], "e2Q17000So0"),
        (np.s_[20:, 28:], "dS1d0d00"),
    ],
)
def test_a_mask_is_written_as_pycocotools_does(region, counts):
    mask = np.zeros((40, 30), bool)
    mask[region] = True
    sample = neat.Sample(detections=[neat.Detection(0, "a", 1, (0, 0, 1, 1), mask=mask)])
    assert sample.answers()["detections"][0]["mask"] == {"size": [40, 30], "counts": counts}


def test_answers_travel_as_a_channels_meta(segment):
    result = neat.Sample(top=[neat.Prediction(1, "b", 0.5)], embedding=np.float32([1, np.nan]))
    box, points = (0, 0, 1, 2), np.float32([[1, 2]])
    detection = neat.Detection(0, "a", 1, box, (0, 0, 2, 1), keypoints=points, result=result)
    expected = {
        "index": 0,
        "label": "a",
        "score": 1,
        "box": [0, 0, 1, 2],
        "upright_box": [0, 0, 2, 1],
        "keypoints": [[1, 2]],
        "result": {"top": [{"index": 1, "label": "b", "score": 0.5}], "embedding": [1, None]},
    }
    with (
        neat.Channel.publisher("answers") as publisher,
        neat.Channel.subscriber("answers") as subscriber,
        segment.tensor((1,), "uint8") as tensor,
    ):
        publisher.wait_for_subscribers(1, timeout=30)
        publisher.send(tensor, [detection])
        with subscriber.recv(30) as received:
            assert received.meta == [expected]
    answers = neat.Sample(detections=[detection]).answers()
    assert json.loads(json.dumps(answers)) == {"detections": [expected]}
    segment.destroy()
