"""Fixtures that the tests of pipelines and of the command line share."""

import gc
import os
import threading

import pytest
from support import media

import neatctl as neat

# As neat.Model does, for the tests that import ONNX Runtime themselves.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def clip(tmp_path):
    """Twelve frames of H.264: four each of red, green and blue."""
    colours = [media.RED] * 4 + [media.GREEN] * 4 + [media.BLUE] * 4
    return media.video(tmp_path / "clip.mp4", [media.solid(colour) for colour in colours])


@pytest.fixture
def colours(tmp_path):
    """A model that names the colour of a frame."""
    return media.classifier(tmp_path / "colours.onnx", names=["red", "green", "blue"])


@pytest.fixture(autouse=True)
def nothing_leaks(runtime_dir):
    """Every test must leave no segment and no thread, without help from the cycle collector."""
    before = {status.name for status in neat.segments()}
    threads = set(threading.enumerate())
    gc.disable()
    yield
    gc.enable()
    assert {status.name for status in neat.segments()} <= before
    assert not [t for t in set(threading.enumerate()) - threads if t.name.startswith("neat ")]
