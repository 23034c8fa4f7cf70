"""What `run` writes, and what every command does with odd streams and arguments."""

import json
import os
import re
import subprocess

import av
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support import detectors, media
from support.commands import call, command, refusal, spawn

from neatctl.cli import _COMMANDS, neatctl

OUTPUTS = {"--output": "a.jsonl", "--preview": "b.mp4", "--trace": "c.json", "--tensors": "d.npz"}


@pytest.fixture
def run(clip, colours):
    return "run", clip, "-m", colours, "--preset", "yolo"


def constant(path, outputs, **metadata):
    """A model that gives the same outputs for any picture."""
    nodes = [("Identity", f"{name}_", name) for name in outputs]
    ports = {name: (array.dtype.name, array.shape) for name, array in outputs.items()}
    constants = {f"{name}_": array for name, array in outputs.items()}
    return media.model(
        path, nodes, {"x": ("float32", (1, 3, 64, 64))}, ports, constants, **metadata
    )


def flags(folder, names):
    return [word for flag, name in names.items() for word in (flag, folder / name)]


@pytest.mark.parametrize("existing", [True, False])
@pytest.mark.parametrize("fault", [*OUTPUTS, "first frame"])
def test_a_run_that_fails_to_start_changes_no_file(run, tmp_path, fault, existing):
    (folder := tmp_path / "out").mkdir()
    before = dict.fromkeys(OUTPUTS.values(), "earlier") if existing else {}
    for name, text in before.items():
        (folder / name).write_text(text)
    if fault in OUTPUTS:
        names = OUTPUTS | {fault: f"missing/{OUTPUTS[fault]}"}
        assert "No such file" in refusal(*run, *flags(folder, names), status=1)
    else:
        model = constant(tmp_path / "m.onnx", {"y": np.full((1, 84, 336), -5, np.float32)})
        assert "a score is -5" in refusal(*run, "-m", model, *flags(folder, OUTPUTS), status=2)
    assert {path.name: path.read_text() for path in folder.iterdir()} == before


def test_a_run_replaces_earlier_outputs_even_through_links(run, tmp_path):
    (folder := tmp_path / "out").mkdir()
    for name in OUTPUTS.values():
        (folder / name).write_text("earlier" * 100_000)
        (folder / name).chmod(0o640)
        (tmp_path / name).symlink_to(folder / name)
    call(*run, *flags(tmp_path, OUTPUTS))
    assert sorted(os.listdir(folder)) == sorted(OUTPUTS.values())
    for path in folder.iterdir():
        assert b"earlier" not in path.read_bytes()
        assert path.stat().st_mode & 0o777 == 0o640
    assert json.loads((tmp_path / "c.json").read_text())["traceEvents"]


@pytest.mark.parametrize("flag", OUTPUTS)
def test_no_output_is_an_input_or_another_output_under_a_second_name(run, colours, tmp_path, flag):
    os.link(colours, link := tmp_path / "link.mp4")
    assert "would overwrite the input" in refusal(*run, flag, link, status=2)
    (first := tmp_path / "first.mp4").write_text("earlier")
    os.link(first, second := tmp_path / "second.mp4")
    other = "--trace" if flag == "--output" else "--output"
    assert "a file each" in refusal(*run, flag, first, other, second, status=2)


@pytest.mark.parametrize("line", ["ffconcat version 1.0\nfile '{}'", "#EXTM3U\n#EXTINF:1,\r\n{}\r"])
def test_no_output_is_a_part_of_a_playlist(run, clip, tmp_path, line):
    (tmp_path / "inner").write_text(line.format(clip.name))
    (tmp_path / "outer").write_text(line.format("inner"))
    arguments = "run", tmp_path / "outer", *run[2:], "--preview", clip
    assert "would overwrite the input" in refusal(*arguments, status=2)


def test_no_output_is_a_models_external_weights(run, tmp_path):
    model = onnx.load(constant(tmp_path / "m.onnx", {"y": np.ones((1, 4096), np.float32)}))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    arguments = *run, "-m", tmp_path / "m.onnx", "-o", tmp_path / "weights"
    assert "would overwrite the input" in refusal(*arguments, status=2)


def test_an_embedding_is_written_as_json_and_as_tensors(run, tmp_path):
    vector, hidden = np.float32([[3, -1, 2]]), np.ones((2, 5), np.int64)
    model = constant(tmp_path / "m.onnx", {"y": vector, "z": hidden})
    path = tmp_path / "out.npz"
    result = call(*run, "-m", model, "--task", "embed", "--frames", 4, "-o", "-", "--tensors", path)
    assert json.loads(result.stdout.splitlines()[0]) == {
        "frame": 0,
        "pts": 0,
        "embedding": [3, -1, 2],
    }
    assert "an embedding of 3 numbers" in result.stderr
    with np.load(path) as arrays:
        assert np.array_equal(arrays["y"], np.repeat(vector, 4, axis=0))
        assert np.array_equal(arrays["z"], [hidden] * 4)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_leaves_the_same_frames_in_each_file(run, tmp_path, name):
    prelude = (
        "import signal; from neatctl.cli import answers; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); write = answers.write; "
        "answers.write = lambda file, line: "
        f"(write(file, line), line['frame'] == 2 and signal.raise_signal(signal.{name}))"
    )
    assert spawn(*run, *flags(tmp_path, OUTPUTS), prelude=prelude).returncode == 130
    assert len((tmp_path / "a.jsonl").read_text().splitlines()) == 3
    with np.load(tmp_path / "d.npz") as arrays, av.open(str(tmp_path / "b.mp4")) as preview:
        assert len(arrays["y"]) == len(list(preview.decode(video=0))) == 3


def test_tensors_are_dequantised(run, tmp_path):
    declared = json.dumps({"outputs": {"y": {"scale": 0.25}}})
    model = constant(tmp_path / "m.onnx", {"y": np.full((1, 5, 84), 3, np.uint8)}, neat=declared)
    call(*run, "-m", model, "--frames", 2, "--tensors", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as arrays:
        assert np.array_equal(arrays["y"], np.full((2, 5, 84), 0.75))


def test_tensors_whose_shape_varies_get_an_array_for_each_frame(run, tmp_path):
    pictures = [media.solid(colour, 64, 64) for colour in ((0, 0, 0), (0, 0, 9), (0, 9, 9))]
    clip = media.video(tmp_path / "v.nut", pictures, "rawvideo", "rgb24")
    ports = {"x": ("float32", (1, 3, 64, 64))}, {"y": ("int64", (4, "n"))}
    model = media.model(tmp_path / "m.onnx", [("NonZero", "x", "y")], *ports)
    call("run", clip, *run[2:], "-m", model, "--tensors", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as arrays:
        shapes = {name: array.shape for name, array in arrays.items()}
    assert shapes == {f"y/{n}": (4, n * 64 * 64) for n in range(3)}


def test_a_mask_is_written_as_run_lengths(run, tmp_path):
    head = np.ones((1, 300, 38), np.float32)
    head[..., :6] = detectors.output("end2end", [(0, 0.5, (8, 16, 40, 32))])
    outputs = {"head": head, "prototypes": np.ones((1, 32, 16, 16), np.float32)}
    model = constant(tmp_path / "m.onnx", outputs, end2end=True)
    line = json.loads(call(*run, "-m", model, "--frames", 1, "-o", "-").stdout)
    assert line["detections"][0]["mask"]["size"] == [48, 64]


@pytest.mark.parametrize("words", ["", "segments apply", "segments show", "run x -m", *_COMMANDS])
@pytest.mark.parametrize("start", ["", "--", "--json="])
def test_an_argument_in_an_error_stays_text(words, start):
    name = f"{start}x\x1b]0;title\x07\nerror: forged"
    result = CliRunner().invoke(neatctl, [*words.split(), name], catch_exceptions=False, color=True)
    assert result.exit_code in (1, 2)
    assert not re.search("[\x1b\x07]|^error: forged", result.output, re.M)


@pytest.mark.parametrize(
    ("redirection", "words", "status"),
    [
        (">&-", "RUN", 0),
        (">&- 2>&- <&-", "RUN", 0),
        (">&-", "RUN -o -", 2),
        (">&-", "engines list", 0),
        (">/dev/full", "--help", 1),
        (">/dev/full", "RUN -o -", 1),
    ],
)
def test_a_closed_or_full_stdout_gives_no_traceback(run, redirection, words, status):
    arguments = [part for word in words.split() for part in (run if word == "RUN" else [word])]
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *command(*arguments)]
    done = subprocess.run(shell, stderr=subprocess.PIPE, text=True)
    assert done.returncode == status
    assert not re.search("Traceback|Exception", done.stderr)
