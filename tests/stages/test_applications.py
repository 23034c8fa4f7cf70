"""examples/read_text.py and examples/index_folder.py, on real models, against other code."""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from support import media

import neatctl as neat

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "neat")
SIGNS = {
    "a.png": ((900, 500), ["Platform 9", "Trains to Oxford", "KX-4821"]),
    "b.JPG": ((640, 720), [f"Bay {number * 37}" for number in range(1, 11)]),
    "c.png": ((300, 200), []),
}


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with neat.zero_copy():
            runpy.run_path(str(media.ROOT / "examples" / name))
        return [line.split("\t") for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.fixture
def rapidocr(monkeypatch):
    """Not a dependency, since it would bring a second OpenCV, and refuses Python 3.13."""
    if not (folder := CACHE / "rapidocr-1.4.4").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = tempfile.mkdtemp(dir=CACHE)
        pip = sys.executable, "-m", "pip", "install", "--no-deps", "--ignore-requires-python"
        subprocess.run([*pip, "--target", partial, "rapidocr-onnxruntime==1.4.4"], check=True)
        os.rename(partial, folder)
    monkeypatch.syspath_prepend(folder)
    import rapidocr_onnxruntime

    return rapidocr_onnxruntime


def test_read_text_agrees_with_rapidocr(example, rapidocr, tmp_path, monkeypatch):
    from neatctl.stages.results import registry

    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    for name, (size, lines) in SIGNS.items():
        draw = ImageDraw.Draw(sign := Image.new("RGB", size, (240, 220, 120)))
        for row, line in enumerate(lines):
            draw.text(
                (40 + 30 * row, 20 + 68 * row), line, (20, 30, 90), ImageFont.load_default(40)
            )
        sign.save(tmp_path / name)
    models = Path(rapidocr.__file__).parent / "models"
    pair = (models / f"ch_PP-OCRv4_{kind}_infer.onnx" for kind in ("det", "rec"))
    printed = example("read_text.py", tmp_path, *pair)

    reference = rapidocr.RapidOCR(use_cls=False)
    for name, (_, lines) in SIGNS.items():
        ours = [row[1:] for row in printed if row[0].endswith(name)]
        theirs = reference(tmp_path / name)[0] or []
        # The model is unsure of spaces, so they change with a pixel of the box.
        texts = [[text.replace(" ", "") for text in each] for each in (
            [row[4] for row in ours], [text for _, text, _ in theirs], lines
        )]  # fmt: skip
        assert texts[0] == texts[1] == texts[2]
        for row, (corners, _, _) in zip(ours, theirs, strict=True):
            box = [*np.min(corners, axis=0), *np.max(corners, axis=0)]
            assert np.abs(np.array(row[:4], float) - box).max() <= 8


@pytest.fixture
def features(tmp_path):
    """The demo's ResNet-18 without its last layer, beside its publisher's configuration."""
    demo = subprocess.check_output([sys.executable, media.ROOT / "examples/resnet18.py"], text=True)
    model = onnx.load(Path(demo.strip()).with_name("resnet18-fp32.onnx"))
    output = model.graph.output[0]
    output.name = model.graph.node.pop().input[0]
    output.type.tensor_type.shape.dim[1].dim_value = 512
    del model.metadata_props[:], model.graph.initializer[-2:]
    onnx.save(model, tmp_path / "features.onnx")
    shutil.copy(hf_hub_download("timm/resnet18.a1_in1k", "config.json"), tmp_path)
    return tmp_path / "features.onnx"


def as_timm(path):
    """timm's steps for this model: the shorter side to 224 / 0.95, bicubic, then the centre."""
    picture = Image.open(path).convert("RGB")
    width, height = (int(235 * side / min(picture.size)) for side in picture.size)
    left, top = (width - 224) // 2, (height - 224) // 2  # timm rounds an odd margin to even.
    pixels = np.asarray(picture.resize((width, height), Image.BICUBIC))[top:, left:][:224, :224]
    normalised = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.float32(normalised.transpose(2, 0, 1)[None])


def test_index_folder_agrees_with_pillow_and_a_plain_session(example, features, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    (photos / "damaged.jpg").write_bytes(b"\xff\xd8\xff")
    with av.open(media.COCKATOO) as video:
        frames = [f.to_image() for index, f in enumerate(video.decode(video=0)) if index % 60 == 0]
    for index, frame in enumerate(frames):
        frame.crop((40 * index, 0, frame.width - 90 * index, frame.height)).save(
            photos / f"{index}.jpg"
        )
    index = tmp_path / "index.npz"
    example("index_folder.py", features, index, "--add", photos)

    session = onnxruntime.InferenceSession(features)
    with np.load(index) as saved:
        assert len(saved["paths"]) == len(frames) > 3
        for path, vector in zip(saved["paths"], saved["vectors"], strict=True):
            (expected,) = session.run(None, {"image": as_timm(path)})[0]
            assert vector @ expected / np.linalg.norm(expected) > 0.9999
    Image.open(photos / "2.jpg").reduce(2).save(query := tmp_path / "query.png")
    assert example("index_folder.py", features, index, "--like", query)[0][1].endswith("2.jpg")
