"""A runtime from another package."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import media

import neatctl as neat


class Doubler(neat.Runtime):
    suffixes = (".double",)

    def __init__(self, path, *, threads=None):
        super().__init__(path, threads=threads)
        self.inputs, self.outputs = [neat.ModelPort("x", (2,))], [neat.ModelPort("y", (2,))]

    def run(self, inputs, outputs):
        if np.asarray(inputs[0]).min() < 0:
            raise OSError("the device hung")
        np.multiply(inputs[0], 2, out=np.asarray(outputs[0]))


@pytest.fixture
def installed(tmp_path, monkeypatch):
    info = tmp_path / "doubler-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: doubler\nVersion: 1\n")
    points = "[neatctl.runtimes]\nbroken = no_such_package:X\ndoubler = doubler:Doubler\n"
    (info / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "doubler", SimpleNamespace(Doubler=Doubler))
    for name in "m.double", "m.other":
        (tmp_path / name).write_text("weights")
    return tmp_path


def test_an_installed_runtime_is_found_by_suffix_or_by_name(installed):
    for model in (
        neat.Model(installed / "m.double"),
        neat.Model(installed / "m.other", runtime="doubler"),
    ):
        got, source = [], media.Arrays(np.float32([[1, 2], [-1, 0]]))
        with pytest.raises(neat.ModelError, match="failed on frame 1: the device hung"):
            got.extend(np.array(s.tensors["y"]).tolist() for s in neat.Pipeline(source, model))
        assert got == [[2, 4]]
    with pytest.raises(neat.NotFoundError, match="broken, doubler, litert, onnx"):
        neat.Model(installed / "m.other", runtime="npu")
    with pytest.raises(neat.UnsupportedError, match=r"'broken'.*no_such_package"):
        neat.Model(installed / "m.other")


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "m.tflite").write_text("weights")
    for name in [name for name in sys.modules if "litert" in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(neat.UnsupportedError, match=r"ai_edge_litert.*not installed.*\[litert\]"):
        neat.Model(tmp_path / "m.tflite")
