import contextlib
import json
import os
import pty
import re
import signal
import subprocess

import pytest
from support import media
from support.commands import call, call_json, command, refusal, spawn

import neatctl as neat


@pytest.fixture
def long_clip(tmp_path):
    part = media.video(tmp_path / "part.h264", media.noise(50, 32, 32)).read_bytes()
    (tmp_path / "long.h264").write_bytes(part * 500)
    return tmp_path / "long.h264"


def test_a_run_reports_answers_speed_and_copies(clip, colours):
    result = call("run", clip, "--model", colours)
    for colour in ("red", "green", "blue"):
        assert re.search(rf"^{colour} +4 +33% +1.00$", result.stdout, re.M)
    assert re.search(r"^12 frames in .* fps", result.stdout, re.M)
    assert result.stdout.endswith("\n0 transfers, 0 bytes copied\n")
    assert "assuming matrix bt601, range limited" in result.stderr
    assert "assuming fit stretch, bgr no" in result.stderr


def test_nothing_is_assumed_once_it_is_given(clip, colours):
    given = "--preset", "imagenet", "--matrix", "BT709", "--range", "full"
    assert "assuming" not in call("run", clip, "-m", colours, *given).stderr


def test_json_and_a_line_a_frame(clip, colours, tmp_path):
    path = tmp_path / "out.jsonl"
    report = call_json("run", clip, "-m", colours, "--frames", 6, "--top", 2, "--output", path)
    assert report.pop("fps") > 0
    assert 0 < report.pop("p50_ms") <= report.pop("p99_ms")
    stages = {name: stage["frames"] for name, stage in report.pop("stages").items()}
    assert stages == dict.fromkeys(["VideoFile", "Preprocess", "Model", "Postprocess"], 6)
    expected = {"frames": 6, "transfers": 0, "bytes_copied": 0, "dropped": 0, "streams": {}}
    assert report == expected | {"backend": neat.backend(), "simd": neat.simd()}
    lines = list(map(json.loads, path.read_text().splitlines()))
    assert [(line["frame"], line["pts"]) for line in lines] == [(n, n / 25) for n in range(6)]
    assert len(lines[5]["top"]) == 2
    assert lines[5]["top"][0] == {"index": 1, "label": "green", "score": pytest.approx(1, abs=0.01)}


@pytest.mark.parametrize(
    ("options", "winner"),
    [([], "red"), (["--bgr"], "blue"), (["--mean", "1, 0, 0.5", "--std", "0.5"], "green")],
)
def test_options_reach_the_model(clip, colours, options, winner):
    result = call("run", clip, "-m", colours, "--frames", 1, "-o", "-", *options)
    assert json.loads(result.stdout)["top"][0]["label"] == winner
    assert "0 transfers" in result.stderr


def test_any_other_model_shows_its_tensors(clip, tmp_path):
    model = media.identity(tmp_path / "m.onnx", (1, 3, "h", "w"))
    assert re.search("y +1x3x6x10 +float32", call("run", clip, "-m", model, "--size=10x6").stdout)


def test_a_conversion_is_reported_or_refused(tmp_path, colours):
    path = media.video(tmp_path / "v.nut", media.noise(3), "rawvideo", "yuv410p")
    result = call("run", path, "-m", colours)
    assert "0 transfers, 27,648 bytes copied in 3 format conversions" in result.stdout
    assert "CONVERT of 9.0 KiB, yuv410p -> yuv444p" in result.stderr
    assert "STRICT" in refusal("run", path, "-m", colours, "--strict", status=1)


def test_plan(clip, colours):
    text = call("plan", clip, "-m", colours, "--fit", "crop").stdout
    assert re.search("borrowed from the decoder.*mla_input.*model_output.*fit +crop\n", text, re.S)
    assert max(map(len, text.splitlines())) <= 80
    plan = call_json("plan", clip, "-m", colours)
    assert [stage["buffers"][0]["segment"] for stage in plan["stages"][:3]] == [
        None,
        *(segment["name"] for segment in plan["segments"]),
    ]
    assert (plan["transfers"], plan["bytes_copied"]) == (0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mean", "123.675"], "0 to 255"),
        (["--mean", "red"], "not one number"),
        (["--size", "0"], "from 1 to"),
        (["--size", "big"], "640x384"),
        (["--frames", "0"], "--frames"),
        (["--top", "0"], "top"),
        (["--labels", "missing.txt"], "no such file"),
        (["--json", "-o", "-"], "stdout"),
    ],
)
def test_bad_usage(clip, colours, options, message):
    assert message in refusal("run", clip, "-m", colours, *options, status=2)


@pytest.mark.parametrize("verb", ["run", "plan"])
def test_bad_files(clip, colours, tmp_path, verb):
    text = media.identity(tmp_path / "text.onnx", (1, 128), "int64")
    for video, model, message in [
        ("missing.mp4", colours, "video 'missing.mp4': no such file"),
        (clip, "missing.onnx", "model 'missing.onnx': no such file"),
        (colours, colours, "not a video"),
        (clip, clip, "not an ONNX model"),
        (clip, text, "does not take an image"),
    ]:
        assert message in refusal(verb, video, "-m", model, status=1)


def test_the_output_never_destroys_anything_for_nothing(clip, colours, tmp_path):
    before = clip.read_bytes()
    assert "overwrite" in refusal("run", clip, "-m", colours, "-o", clip, status=2)
    refusal("run", "missing.mp4", "-m", colours, "-o", clip, status=1)
    assert clip.read_bytes() == before
    assert "No such file" in refusal("run", clip, "-m", colours, "-o", tmp_path / "a/b", status=1)
    full = call("run", clip, "-m", colours, "-o", "/dev/full", status=1)
    assert "/dev/full: No space" in full.stderr


def test_a_file_is_run_as_a_batch_job_and_the_caller_is_not_left_one(clip, colours, monkeypatch):
    policies = set()
    monkeypatch.setattr(neat.Model, "process", lambda *_: policies.add(os.sched_getscheduler(0)))
    before = os.sched_getscheduler(0)
    call("run", clip, "-m", colours)
    assert policies == {os.SCHED_BATCH if before == os.SCHED_OTHER else before}
    assert os.sched_getscheduler(0) == before


def test_a_truncated_video_reports_its_frames_and_fails(tmp_path, colours):
    path = media.video(tmp_path / "v.mkv", media.noise(100))
    os.truncate(path, path.stat().st_size // 2)
    done = spawn("run", path, "-m", colours, "--json", "--preset=yolo", "--matrix=bt601")
    frames = json.loads(done.stdout)["frames"]
    assert done.returncode == 1
    assert done.stderr.splitlines()[1:] == [
        f"error: '{path}' is cut short; {frames} frames could be read"
    ]


@pytest.mark.parametrize("missing", ["av", "onnxruntime"])
def test_the_base_install_says_what_to_install(clip, colours, missing):
    done = spawn("run", clip, "-m", colours, prelude=f"import sys; sys.modules[{missing!r}] = None")
    assert done.returncode == 1
    assert re.fullmatch(rf'error: .*{missing}.*pip install "\.\[video\]"\n', done.stderr)


@pytest.mark.parametrize(
    ("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9), (None, 1)]
)
def test_a_run_that_is_ended_leaves_nothing(long_clip, colours, ending, status):
    arguments = command("run", long_clip, "-m", colours, "-o", "-")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        for _ in range(3):
            process.stdout.readline()
        assert sum(f".{process.pid}-" in status.name for status in neat.segments()) == 2
        if ending:
            process.send_signal(ending)
        else:
            process.stdout.close()  # As `| head` does.
        errors = process.communicate()[1].decode()
    assert process.returncode == status
    assert "Traceback" not in errors
    assert ("0 bytes copied\nneatctl: interrupted" in errors) == (ending == signal.SIGINT)


def test_a_terminal_gets_a_bar_and_labels_stay_text(clip, tmp_path):
    model = media.classifier(tmp_path / "m.onnx", names=["[/bold]\x1b]0;x\x07", "{x}", "a\nb"])
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    shown = b""
    with subprocess.Popen(command("run", clip, "-m", model), stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert re.search(rb"frame 1/12 .*\[/bold\]\\x1b\]0;x\\x07", shown)
    assert b"\x1b]0;" not in shown
    assert rb"a\nb" in shown
    assert b"0 transfers, 0 bytes copied" in shown


def test_a_plan_is_drawn_and_a_run_is_traced(clip, colours, tmp_path):
    assert call("plan", clip, "-m", colours, "--dot").stdout.startswith("digraph")
    assert call("plan", clip, "-m", colours, "--svg").stdout.startswith("<svg")
    assert "only one" in refusal("plan", clip, "-m", colours, "--svg", "--json", status=2)
    assert "overwrite" in refusal("run", clip, "-m", colours, "--trace", clip, status=2)
    call("run", clip, "-m", colours, "--std", "1/255", "--trace", tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    stages = [event["name"] for event in events if event.get("cat") == "stage"]
    assert sorted(stages) == sorted(["VideoFile", "Preprocess", "Model", "Postprocess"] * 12)


def test_sigterm_ends_a_run_with_its_report(long_clip, colours):
    arguments = command("run", long_clip, "-m", colours, "-o", "-")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert b"0 transfers" in process.communicate()[1]
    assert process.returncode == 130
