"""A webcam whose large sizes are JPEG only. fake.c plays the camera, before the real decoder."""

import ctypes

import av
import numpy as np
import pytest
from support import media

import neatctl as neat
from neatctl.stages.gst import loader


@pytest.fixture
def webcam(fake, fake_library, tmp_path):
    """Its frames are 4:2:2, as those of UVC cameras are. Every third has lost its start."""
    path = media.video(tmp_path / "v.avi", [media.quadrants(640, 480)], "mjpeg", "yuvj422p")
    with av.open(str(path)) as container:
        jpeg = bytes(next(container.demux()))
    fake_library.fake_set_jpeg(jpeg, ctypes.c_size_t(len(jpeg)))
    return lambda **options: fake("webcam", **{"width": None, **options})


@pytest.mark.parametrize("options", [{}, {"format": "mjpeg"}, {"width": 640}], ids=str)
def test_jpeg_frames_are_decoded_into_the_pool(webcam, options):
    stage = neat.Preprocess(size=2, mean=0, std=1)
    with neat.zero_copy(), neat.Pipeline(webcam(**options), stage) as pipe:
        assert pipe.plan().steps[0].contract.settings["decoder"] == "jpegdec"
        samples = list(pipe.run(frames=5))
        assert pipe.dropped >= 2
    for sample in samples:
        colours = np.asarray(sample.tensors[0]).reshape(3, 4).T * 255
        assert np.abs(colours - [media.RED, media.GREEN, media.BLUE, media.WHITE]).max() < 4
        assert sample.frame.segment.name.startswith("nv12_decode.")
        assert sample.sequence % 3 != 2
        assert sample.pts == pytest.approx(sample.sequence * 0.02)


def test_without_the_decoder_raw_modes_serve_and_jpeg_names_the_package(webcam, monkeypatch):
    has_element = loader.has_element
    monkeypatch.setattr(loader, "has_element", lambda *a: a != ("jpegdec",) and has_element(*a))
    (sample,) = neat.Pipeline(webcam(allow_cpu_fallback=True)).run(frames=1)
    assert sample.frame.image.format == "NV12"
    with pytest.raises(neat.UnsupportedError, match=r"jpegdec.*plugins-good"):
        neat.Pipeline(webcam(format="MJPG")).plan()
