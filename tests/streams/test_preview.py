"""neatctl run --preview."""

import os

import av
import numpy as np
import pytest
from support import detectors, media
from support.commands import call, call_json, refusal, spawn

GREY = (90, 90, 90)


def played(path):
    with av.open(str(path)) as container:
        return [(f.time, f.to_ndarray(format="rgb24").astype(int)) for f in container.decode()]


def drawn(picture, background):
    return np.abs(picture - background).max(axis=2) > 60


@pytest.mark.parametrize("turns", [0, 1])
def test_a_box_is_drawn_where_the_model_saw_it(tmp_path, turns):
    def tag(stream):
        stream.set_display_rotation(90 * turns)

    clip = media.video(tmp_path / "v.mp4", [media.solid(GREY, 256, 256)] * 2, prepare=tag)
    output = detectors.output("yolov8", [(7, 0.9, (8, 16, 40, 32))])
    ports = {"images": ("float32", (1, 3, 64, 64))}, {"y": ("float32", output.shape)}
    model = media.model(tmp_path / "m.onnx", [("Identity", "a", "y")], *ports, {"a": output})
    call("run", clip, "-m", model, "--preset", "yolo", "--preview", tmp_path / "out.mp4")
    marks = drawn(played(tmp_path / "out.mp4")[-1][1], GREY)
    rows, columns = np.nonzero(marks[66:])
    assert np.allclose([columns.min(), columns.max(), rows.max() + 66], [32, 160, 128], atol=2)
    assert marks[52:62, 34:60].mean() > 0.5  # The label, above it.
    assert not marks[72:120, 40:150].any()


@pytest.mark.parametrize("suffix", [".mp4", ".MKV"])
def test_every_frame_keeps_its_time_and_colour_and_gets_its_answers(tmp_path, colours, suffix):
    pictures = [media.solid(colour, 161, 121) for colour in (media.RED, media.GREEN, media.BLUE)]
    clip = media.video(tmp_path / "v.nut", pictures, "rawvideo", "rgb24")
    call("run", clip, "-m", colours, "--strict", "--preview", out := tmp_path / f"out{suffix}")
    frames = played(out)
    assert [time for time, _ in frames] == pytest.approx([0, 0.04, 0.08], abs=0.002)
    for (_, picture), original in zip(frames, pictures, strict=True):
        assert picture.shape == (122, 162, 3)
        assert np.abs(picture[90, 120] - original[0, 0]).max() <= 6
        assert drawn(picture, original[0, 0])[:42, :30].mean() > 0.3


def test_the_preview_of_a_run_that_fails_still_plays(tmp_path, colours):
    clip = media.video(tmp_path / "v.mkv", media.noise(40))
    os.truncate(clip, clip.stat().st_size * 6 // 10)
    result = call("run", clip, "-m", colours, "--preview", tmp_path / "out.mp4", status=1)
    assert f"{len(played(tmp_path / 'out.mp4'))} frames could be read" in result.stderr


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_the_preview_of_a_run_that_is_killed_plays_to_its_last_frames(tmp_path, colours, suffix):
    clip, out = media.video(tmp_path / "v.mkv", media.noise(40)), tmp_path / f"out{suffix}"
    prelude = """import os, neatctl.cli.answers as answers
answers.write = lambda file, line: line["frame"] == 19 and os.kill(os.getpid(), 9)"""
    arguments = "run", clip, "-m", colours, "--preset", "yolo", "-o", "-", "--preview", out
    assert spawn(*arguments, prelude=prelude).returncode == -9
    assert len(played(out)) >= 17


def test_a_preview_that_can_not_be_written_is_refused(clip, colours, tmp_path):
    run = "run", clip, "-m", colours, "--preview"
    assert "would overwrite the input" in refusal(*run, clip, status=2)
    assert ".mp4, .mov or .mkv" in refusal(*run, tmp_path / "out.txt", status=2)
    assert "a file each" in refusal(*run, tmp_path / "a.mp4", "-o", tmp_path / "a.mp4", status=2)
    assert "No such file" in refusal(*run, tmp_path / "no/out.mp4", status=1)
    (tmp_path / "full.mp4").symlink_to("/dev/full")
    assert "No space left" in call(*run, tmp_path / "full.mp4", status=1).stderr


def test_drawing_on_a_files_frames_is_one_counted_copy_each_even_if_strict(clip, colours, tmp_path):
    report = call_json("run", clip, "-m", colours, "--strict", "--preview", tmp_path / "out.mp4")
    assert report["transfers"] == report["frames"] == len(played(tmp_path / "out.mp4"))
