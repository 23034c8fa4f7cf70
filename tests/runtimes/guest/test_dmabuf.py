"""The manual's runtime for a vendor's library, with a stand-in that works on the DMA-BUF fds."""

import contextlib
import mmap
from types import SimpleNamespace

import numpy as np
from support import media
from support.pages import examples

import neatctl as neat


def port(name, shape):
    return SimpleNamespace(name=name, shape=shape, dtype="uint8", scale=1 / 255, zero_point=0)


def first_pixel(inputs, outputs):
    ((source, start),), ((target, offset),) = inputs, outputs
    with (
        mmap.mmap(source, start + 3, prot=mmap.PROT_READ) as picture,
        mmap.mmap(target, offset + 3) as scores,
    ):
        scores[offset:] = picture[start:]


def test_a_runtime_that_takes_fds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "detector.npu").write_text("weights")
    ports = {"inputs": [port("x", (1, 8, 8, 3))], "outputs": [port("y", (1, 3))]}
    vendor = SimpleNamespace(load=lambda path, core: SimpleNamespace(run=first_pixel, **ports))
    (example,) = examples("docs/runtimes.md")
    exec(example, names := {"neat": neat, "contextlib": contextlib, "vendor": vendor})

    colours = [media.RED, media.GREEN, media.BLUE] * 3
    source = media.Pictures([media.solid(colour) for colour in colours])
    with neat.zero_copy():
        pipe = neat.Pipeline(source, neat.Preprocess(), names["model"], neat.Postprocess())
        got = [tuple(np.rint(np.array(sample.tensors["y"])[0] * 255)) for sample in pipe]
    assert got == colours
