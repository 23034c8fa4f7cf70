import json
import re

import pytest
from support import detectors, media
from support.commands import call, refusal

BOX = (16, 8, 56, 32)


@pytest.fixture
def arguments(tmp_path):
    clip = media.video(tmp_path / "patch.mp4", [detectors.scene(BOX)] * 3)
    model = detectors.red_finder(tmp_path / "m.onnx", "yolov8", names=detectors.NAMES)
    return "run", clip, "-m", model, "--preset", "yolo"


@pytest.mark.parametrize("rotation", [0, 90])
def test_detections_are_written_and_counted(arguments, rotation):
    result = call(*arguments, "--rotation", rotation, "--output", "-")
    box, score = pytest.approx(BOX, abs=2), pytest.approx(0.9)
    found = [{"index": 7, "label": "thing 7", "score": score, "box": box}]
    if rotation:
        found[0]["upright_box"] = pytest.approx((32, 16, 56, 56), abs=2)
    assert list(map(json.loads, result.stdout.splitlines())) == [
        {"frame": n, "pts": n / 25, "detections": found} for n in range(3)
    ]
    assert re.search(r"^thing 7 +3 +3 +0.90$", result.stderr, re.M)


def test_labels_that_are_of_no_use_are_noted(arguments, tmp_path):
    (tmp_path / "labels").write_text("a\nb")
    result = call(*arguments, "--detector", "none", "--labels", tmp_path / "labels")
    assert "note: ignoring the labels" in result.stderr


def test_thresholds(arguments):
    result = call(*arguments, "--conf", 0.95, "--output", "-")
    assert json.loads(result.stdout.splitlines()[0])["detections"] == []
    assert "Nothing was detected" in result.stderr
    assert re.search("iou +0.6", call("plan", *arguments[1:], "--iou", 0.6).stdout)
    assert "from 0 to 1" in refusal(*arguments, "--conf", 50, status=2)
    assert "1x84x8400" in call(*arguments, "--detector", "none").stdout
