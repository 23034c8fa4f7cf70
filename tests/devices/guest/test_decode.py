"""H.264 is decoded into nv12_decode, and a device reads it there by DMA."""

import numpy as np
import pytest
from devices.guest.fetch import Fetch
from lab.data import read
from lab.engines import cpu_cache
from support import media

import neatctl as neat


def fetched_planes(sample):
    """The picture in what the device read."""
    data, image = read(sample.tensors["dma"].buffer), sample.frame.image
    return [
        np.ndarray(plane.shape, plane.dtype, data, offset, plane.strides(stride)).tobytes()
        for plane, offset, stride in zip(image.planes, image.offsets, image.strides, strict=True)
    ]


def decoded_planes(path):
    samples = neat.Pipeline(neat.VideoFile(path))
    return [[plane.tobytes() for plane in sample.frame.map().planes] for sample in samples]


@pytest.fixture
def clip(tmp_path):
    (still,) = media.noise(1, 32, 16)
    return media.video(tmp_path / "v.mp4", [np.roll(still, 2 * n, axis=1) for n in range(24)])


def test_a_caching_device_reads_every_frame_from_the_boards_segment(cache0, clip):
    with neat.Segment.create("nv12_decode", "1M", cpu="explicit", engines=["cache0:ro"]) as board:
        application = neat.MemoryContract(cpu="explicit")
        source = neat.VideoFile(clip, threads=2)
        pipe = neat.Pipeline(source, Fetch(cache0, 16384), application=application)
        with cpu_cache(), neat.zero_copy():
            got = [(s.frame.segment.name, fetched_planes(s)) for s in pipe]
        assert board.status().buffers == 0
    assert got == [("nv12_decode", planes) for planes in decoded_planes(clip)]


def test_real_dma_reads_the_frames_from_a_private_segment(mla, clip):
    before = neat.segments()
    with neat.zero_copy():
        pipe = neat.Pipeline(neat.VideoFile(clip), Fetch(mla, 8190))
        got = [fetched_planes(sample) for sample in pipe.run(3)]
    assert got == decoded_planes(clip)[:3]
    assert neat.segments() == before
