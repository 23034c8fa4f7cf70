"""The manual's examples, as they are printed. Those that need a rig are tested beside it."""

import shlex
import subprocess

import numpy
import pytest
from PIL import Image
from support import detectors, media
from support.pages import PAGES, ROOT, examples
from support.processes import Child

import neatctl as neat
from neatctl.stages.results import registry


def run(page, **names):
    for block in examples(page):
        exec(block, names)
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_some_test_takes_each_pages_examples(page):
    name = page.relative_to(ROOT).as_posix()
    tests = (path.read_text() for path in ROOT.glob("tests/**/*.py"))
    assert not examples(name) or any(f'"{name}"' in text for text in tests)


def test_readme(clip, colours, monkeypatch, capsys):
    monkeypatch.chdir(clip.parent)
    colours.rename("model.onnx")
    run("README.md").clear()
    assert capsys.readouterr().out.count("label='blue'") == 4

    lines = "".join(examples("README.md", "sh")).splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("neatctl ")]
    assert commands
    for command in commands:
        subprocess.run(command, check=True)


def test_memory():
    assert run("docs/memory.md")["tensor"].peek((0, 0, 0, 0)) == pytest.approx(1, abs=0.01)


def test_preprocess(capsys):
    assert run("docs/preprocess.md")["floats"][0, 0, 0, 0] == pytest.approx(114 / 255)
    assert "[[960. 540.]]" in capsys.readouterr().out


def test_detectors(tmp_path, monkeypatch, capsys):
    import onnxruntime

    monkeypatch.chdir(tmp_path)
    output = detectors.output("yolov8", [(7, 0.9, (8, 16, 24, 32))])
    nodes = [("Identity", "answer", "y")]
    ports = {"images": ("float32", (1, 3, 64, 64))}, {"y": ("float32", output.shape)}
    model = media.model(tmp_path / "yolo.onnx", nodes, *ports, {"answer": output})
    run(
        "docs/detectors.md",
        neat=neat,
        numpy=numpy,
        session=onnxruntime.InferenceSession(model),
        frame=neat.Tensor.borrow(media.solid(media.RED, 128, 128), "RGB"),
        tensor=neat.Tensor.borrow(numpy.empty((1, 3, 64, 64), "float32")),
    )
    assert "(16.0, 32.0, 48.0, 64.0)" in capsys.readouterr().out


def test_decoders(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    assert run("docs/decoders.md")["found"].label == "dog"


@pytest.mark.parametrize("page", ["docs/regions.md", "docs/pictures.md"])
def test_regions_and_pictures(page, colours, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = repr({index: "car" if index == 7 else f"class {index}" for index in range(80)})
    detectors.red_finder(tmp_path / "cars.onnx", "yolov8", author="Ultralytics", names=names)
    colours.rename("colour.onnx")
    media.video(tmp_path / "street.mp4", [scene := detectors.scene((32, 16, 64, 48))] * 2)
    (tmp_path / "photos").mkdir()
    Image.fromarray(scene).save("photos/a.png")
    run(page)
    assert capsys.readouterr().out.count(") red\n" if "regions" in page else "a.png 1\n") >= 1


def test_channel():
    publisher, subscriber = examples("docs/channel.md")
    seen = []

    def publish():
        yield exec(publisher, {})

    def show(sequence, meta, mean):
        seen.append((meta, mean - sequence))
        if sequence == 99:
            names["rx"].close()

    with Child(publish) as child:
        child.resume()
        exec(subscriber, names := {"neat": neat, "print": show})
    assert seen == [({"boxes": []}, 0)] * len(seen)
