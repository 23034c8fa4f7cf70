"""Preprocess writes a buffer's borders once, but only where nobody else can change them."""

import numpy as np
import pytest
from support import media

import neatctl as neat
from neatctl._native import _frames

SHAPE = (1, 3, 32, 32)


def letterboxed(picture):
    out = np.empty(SHAPE, np.float32)
    neat.preprocess(neat.Tensor.borrow(picture, "RGB"), out)
    return out


def wipe(tensor):
    with tensor.map() as mapping:
        seen = mapping.array.copy()
        mapping.array[...] = -1
    return seen


def test_borders_are_written_once_and_again_when_the_picture_changes(tmp_path, monkeypatch):
    pictures = media.noise(20, 64, 32) + media.noise(20, 32, 64) + media.noise(20, 64, 16)
    wanted, padded = list(map(letterboxed, pictures)), []

    def kernel(*args, real=_frames.preprocess):
        padded.append(args[-1])
        real(*args)

    monkeypatch.setattr(_frames, "preprocess", kernel)
    model = neat.Model(media.identity(tmp_path / "m.onnx", SHAPE))
    pipe = neat.Pipeline(media.Pictures(pictures), neat.Preprocess(fit="letterbox"), model)
    assert np.array_equal([wipe(sample.tensors[0]) for sample in pipe], wanted)
    assert 3 <= sum(padded) <= 15


@pytest.mark.parametrize("writer", ["a stage", "the application"])
def test_borders_that_someone_drew_on_are_written_again(tmp_path, writer):
    pictures, seen = media.noise(20, 64, 32), []
    source, stage = media.Pictures(pictures), neat.Preprocess(size=32, fit="letterbox")
    model = neat.Model(media.identity(tmp_path / "m.onnx", SHAPE))
    assert len(list(neat.Pipeline(source, stage, model))) == 20
    if writer == "a stage":
        draw = media.Custom(lambda sample, _: seen.append(wipe(sample.tensors[0])), in_place=True)
        list(neat.Pipeline(source, stage, draw, model))
    else:
        seen = [wipe(sample.tensors[0]) for sample in neat.Pipeline(source, stage)]
    assert np.array_equal(seen, list(map(letterboxed, pictures)))
