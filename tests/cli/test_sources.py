"""`run` and `plan` with several sources."""

import collections
import json

import pytest
from PIL import Image
from support import media
from support.commands import call, call_json, refusal


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    media.video(tmp_path / "red.mp4", [media.solid(media.RED)] * 7)
    media.video(tmp_path / "green.mp4", [media.solid(media.GREEN, 32, 96)] * 5)
    (tmp_path / "blue").mkdir()
    for width in 20, 30, 40:
        Image.fromarray(media.solid(media.BLUE, width)).save(f"blue/{width}.png")
    media.classifier(
        tmp_path / "m.onnx", ("n", 3, 32, 32), ("n", 3), names=["red", "green", "blue"]
    )
    return "red.mp4", "green.mp4", "blue", "--model", "m.onnx"


def answers(path):
    found = collections.defaultdict(list)
    for line in map(json.loads, path.read_text().splitlines()):
        found[line["source"]].append((line["frame"], line["top"][0]["label"]))
    return found


def test_files_and_a_folder_share_batches(sources, tmp_path):
    report = call_json("run", "red.mp4", *sources, "--batch", 4, "--strict", "-o", "out.jsonl")
    counts = {"red.mp4": 7, "red.mp4 #2": 7, "green.mp4": 5, "blue": 3}
    assert {name: each["frames"] for name, each in report["streams"].items()} == counts
    assert report["frames"] == report["stages"]["Model"]["frames"] == 22
    assert answers(tmp_path / "out.jsonl") == {
        name: [(frame, name.partition(".")[0]) for frame in range(count)]
        for name, count in counts.items()
    }
    assert "4x3x32x32 float32" in call("plan", *sources, "--batch", 4).stdout
    assert ["green.mp4", "5", "0"] in [
        line.split()[:3] for line in call("run", *sources).stdout.splitlines()
    ]


def test_a_damaged_source_fails_the_run_but_not_the_others(sources, tmp_path):
    (tmp_path / "green.mp4").write_bytes(b"no video")
    result = call("run", *sources, "-o", "out.jsonl", status=1)
    assert "error: stream 'green.mp4' failed" in result.stderr.lower()
    assert {k: len(v) for k, v in answers(tmp_path / "out.jsonl").items()} == {
        "red.mp4": 7,
        "blue": 3,
    }


def test_options_that_do_not_apply(sources):
    assert "--fps is for a camera" in refusal("run", *sources, "--fps", 5, status=2)
    assert "--max-fps is for a camera" in refusal("run", *sources, "--max-fps", 5, status=2)
    assert "draws one SOURCE" in refusal("run", *sources, "--preview", "p.mp4", status=2)
    assert "would overwrite the input" in refusal("run", *sources, "-o", "blue/20.png", status=2)
