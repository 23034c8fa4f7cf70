import asyncio
import os
import re

import numpy as np
import pytest
from support import media
from support.pages import examples

import neatctl as neat
from neatctl.stages.engines import registry


def test_the_manuals_examples_run(clip, colours, monkeypatch, capsys):
    monkeypatch.chdir(clip.parent)
    colours.rename("model.onnx")
    names = {"numpy": np}
    manual = (media.ROOT / "docs/pipeline.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", manual, re.S):
        exec(block, names)
    assert "0.44 blue" in capsys.readouterr().out

    samples = list(neat.Pipeline(names["Pictures"](), names["Brightness"]()))
    assert [sample.meta["brightness"] for sample in samples] == [0, 1, 2]
    names.clear()


def test_the_planners_examples_run(clip, colours, monkeypatch, capsys):
    monkeypatch.chdir(clip.parent)
    for name in ("scene.onnx", "light.onnx", "left.mp4", "right.mp4"):
        os.link(colours if name.endswith("onnx") else clip, name)
    port = "float32", (1, 3, 8, 8)
    media.model("stereo.onnx", [("Sub", "a b", "y")], {"a": port, "b": port}, {"y": port})
    monkeypatch.setattr(registry, "_registered", {})
    names = {"numpy": np}
    manual = (media.ROOT / "docs/planner.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", manual, re.S):
        assert block.count("\n") < 30
        exec(block, names)
    assert capsys.readouterr().out.count("label='blue'") == 8

    video = neat.VideoFile(clip)
    (sample,) = neat.Pipeline(video, neat.Preprocess(size=4), names["Normalise"]()).run(1)
    assert np.linalg.norm(sample.tensors[0]) == pytest.approx(1)
    for stage, engine in ("Npu", None), ("Accelerator", "ev74"):
        with neat.Pipeline(video, neat.Preprocess(engine=engine), names[stage](None)) as pipe:
            assert pipe.plan().conversions == []
    with pytest.raises(neat.NotFoundError, match="Choose from: ev74, preproc"):
        neat.Preprocess(engine="cvu")
    names.clear()


def test_the_examples_of_many_streams_run(clip, monkeypatch, capsys):
    monkeypatch.chdir(clip.parent)
    for name in ("door.mp4", "yard.mp4"):
        os.link(clip, name)
    media.classifier("model.onnx", ("n", 3, 32, 32), ("n", 3), names=["red", "green", "blue"])
    names = {}
    for block in examples("docs/many.md"):
        exec(block, names)
    assert {"door 11 blue", "yard 11 blue", "blue"} <= {*capsys.readouterr().out.splitlines()}
    with neat.Pipeline(neat.Input(), *names["stages"]) as pipe:
        top = asyncio.run(names["classify"](pipe, media.solid(media.GREEN)))
    assert top[0].label == "green"
    names.clear()
