"""neatctl run, on the kernel backend."""

import json

from pipeline import media

import neatctl as neat


def test_a_video_is_classified_with_no_copy_and_nothing_left(neatctl, tmp_path):
    pictures = [media.solid(colour) for colour in (media.RED, media.GREEN, media.BLUE) * 2]
    clip = media.video(tmp_path / "clip.mp4", pictures)
    model = media.classifier(tmp_path / "colours.onnx", names=["red", "green", "blue"])
    before = neat.segments()

    results = tmp_path / "results.jsonl"
    summary = json.loads(neatctl("run", clip, "--model", model, "-o", results, "--json").stdout)
    assert (summary["backend"], summary["frames"], summary["bytes_copied"]) == ("kernel", 6, 0)
    labels = [json.loads(line)["top"][0]["label"] for line in results.read_text().splitlines()]
    assert labels == ["red", "green", "blue"] * 2
    assert neat.segments() == before
