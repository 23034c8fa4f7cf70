import re

import numpy as np
import pytest
from pipeline import media

import neatctl as neat


def test_the_manuals_examples_run(clip, colours, monkeypatch, capsys):
    monkeypatch.chdir(clip.parent)
    colours.rename("model.onnx")
    names = {"numpy": np}
    manual = (media.ROOT / "docs/pipeline.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", manual, re.S):
        exec(block, names)
    assert "0.44 blue" in capsys.readouterr().out

    source, tap, scale = (names[name]() for name in ("Pictures", "Brightness", "Normalise"))
    samples = list(neat.Pipeline(source, tap, neat.Preprocess(size=4, mean=0.5), scale))
    assert [sample.meta["brightness"] for sample in samples] == [0, 1, 2]
    assert np.linalg.norm(samples[0].tensors[0]) == pytest.approx(1)
    names.clear()
