"""The real libcamerasrc, on the kernel's virtual camera with a media graph."""

import time

import pytest
from cameras.pictures import BARS, assert_bars, to_bars

import neatctl as neat

pytestmark = pytest.mark.needs("vivid")


def camera(width=162, **options):
    """Its rows are no multiple of four bytes, which is what GStreamer would assume."""
    return neat.CameraInput("libcamera:0", width, 48, **{"timeout": 60, **options})


def test_libcamera_is_imported_once_for_each_buffer_and_not_for_each_frame():
    ids = []
    with neat.zero_copy(), neat.ConversionTraceCollector() as trace:
        for sample in neat.Pipeline(camera(), to_bars()).run(frames=12):
            assert_bars(sample.tensors[0], BARS)
            # Each import of a foreign DMA-BUF gets a new id.
            ids.append(sample.frame.buffer.buffer_id)
    assert len(ids) == 12
    assert len(set(ids)) <= 4
    assert trace.paths["CameraInput"][0] == "import"
    assert "external-buffer-mode" in trace.paths["CameraInput"][1]


def test_holding_all_its_buffers_is_an_error_only_if_the_application_waits():
    source = camera()
    frames = iter(neat.Pipeline(source))
    kept = [next(frames) for _ in range(4)]
    source._timeout = 1  # Starting takes longer than this.
    time.sleep(2)
    source._timeout = 60
    kept.clear()
    kept += [next(frames) for _ in range(4)]
    source._timeout = 1
    with pytest.raises(neat.SourceError, match="it has 4 buffers, and all are held"):
        next(frames)


def test_a_size_that_libcamera_would_adjust_is_refused():
    with pytest.raises(neat.SourceError, match=r"(?s)can't give 163x48.*48x48 to 4096x2160"):
        neat.Pipeline(camera(163)).plan()
