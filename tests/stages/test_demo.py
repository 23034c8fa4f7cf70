"""The demo model, built from the published weights, on the real clip."""

import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from support import media

import neatctl as neat

COCKATOO = 89


def build():
    script = media.ROOT / "examples/resnet18.py"
    return Path(subprocess.check_output([sys.executable, script], text=True).strip())


@pytest.fixture(scope="module")
def demo():
    return build()


@pytest.fixture(scope="module")
def frames():
    with av.open(media.COCKATOO) as container:
        return [frame for index, frame in enumerate(container.decode(video=0)) if index % 8 == 0]


class Frames(neat.Source):
    def __init__(self, frames):
        self.frames = frames

    def samples(self):
        return (neat.Sample(neat.Tensor.borrow(frame)) for frame in self.frames)


def test_it_is_cached_and_declares_int8_tiles(demo):
    built = demo.stat().st_mtime_ns
    assert build().stat().st_mtime_ns == built
    wish = neat.Model(demo).wants()
    assert (wish.dtype, wish.tile, wish.size) == ("int8", (32, 32), (224, 224))
    assert not wish.assumed


def test_int8_tiles_agree_with_the_fp32_graph_and_find_the_bird(demo, frames):
    """The reference shares no code with the pipeline: FFmpeg, OpenCV and a plain session."""
    import cv2
    import onnxruntime

    session = onnxruntime.InferenceSession(demo.with_name("resnet18-fp32.onnx"))

    def reference(frame):
        picture = np.full((224, 224, 3), 114.0)
        rgb = frame.to_ndarray(format="rgb24", src_colorspace="ITU709")
        picture[49:175] = cv2.resize(rgb, (224, 126), interpolation=cv2.INTER_AREA)
        x = (picture / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        return session.run(None, {"image": np.float32(x.transpose(2, 0, 1)[None])})[0]

    def run(model):
        samples = list(media.standard(Frames(frames), model))
        return [s.top for s in samples], np.vstack([np.asarray(s.tensors[0]) for s in samples])

    with neat.ConversionTraceCollector() as trace:
        top, tiled = run(demo)
    _, fp32 = run(demo.with_name("resnet18-fp32.onnx"))
    assert trace.records == []

    def agreement(a, b):
        return min(np.corrcoef(x, y)[0, 1] for x, y in zip(a, b, strict=True))

    assert agreement(tiled, fp32) > 0.99
    assert np.mean(tiled.argmax(1) == fp32.argmax(1)) > 0.85
    assert agreement(tiled[::4], np.vstack(list(map(reference, frames[::4])))) > 0.97
    birds = [answers[0] for answers in top if answers[0].index == COCKATOO]
    assert 0.4 < len(birds) / len(frames) < 0.7
    assert birds[0].label == "sulphur-crested cockatoo"
