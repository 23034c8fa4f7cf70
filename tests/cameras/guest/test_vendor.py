"""Builds of libcamerasrc other than Debian's, as fake.c plays them, on real DMA-BUFs."""

import pytest
from cameras.pictures import assert_painted

import neatctl as neat


def run(camera, frames):
    with neat.ConversionTraceCollector() as trace:
        samples = list(neat.Pipeline(camera).run(frames))
    for sample in samples:
        assert_painted(sample)
    return samples, trace, *trace.paths["CameraInput"]


@pytest.mark.parametrize("name", ["vendor", "rewrap"])
def test_a_source_with_external_buffer_mode_takes_the_pool(fake, name):
    samples, trace, path, _ = run(fake(name), 20)
    assert (path, trace.records) == ("pool", [])
    assert all(sample.frame.segment.name.startswith("nv12_decode.") for sample in samples)
    assert len({sample.frame.buffer.buffer_id for sample in samples}) == 20


def test_a_frame_can_be_repeated_while_it_is_read(fake, monkeypatch):
    monkeypatch.setenv("NEAT_STRICT", "1")
    frames = neat.Pipeline(fake("frozen")).run(frames=12)
    first = next(frames).frame
    with first.map(neat.MapMode.READ):
        assert [s.frame.buffer.buffer_id for s in frames] == [first.buffer.buffer_id] * 11


def test_planes_that_share_a_dmabuf_are_imported_as_one_buffer(fake):
    (sample,), trace, path, why = run(fake("upstream"), 1)
    assert (path, trace.records) == ("import", [])
    assert "does not take the pool" in why
    assert (sample.frame.image.strides, sample.frame.image.offsets) == ((128, 128), (0, 128 * 48))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("copier", "the CPU copies each frame"),
        ("separate", "separate DMA-BUFs"),
        ("plain", "plain"),
    ],
)
def test_a_copy_is_never_reported_as_zero_copy(fake, name, reason):
    with pytest.raises(neat.SourceError, match=f"{reason}.*allow_cpu_fallback=True"):
        neat.Pipeline(fake(name)).plan()
    samples, trace, path, why = run(fake(name, allow_cpu_fallback=True), 3)
    assert (path, trace.transfers) == ("copy", samples[-1].index + 1)
    assert reason in why


def test_a_mode_switch_in_mid_stream_is_planned_again(fake):
    widths = []
    with neat.zero_copy():
        for sample in neat.Pipeline(fake("switch", width=None, height=None)):
            assert_painted(sample)
            if sample.frame.image.width not in widths[-1:]:
                widths.append(sample.frame.image.width)
                assert len(neat.segments()) <= 2
            if len(widths) == 4:
                break
    assert set(widths) == {64, 320}


def test_an_application_that_keeps_every_frame_gets_an_error_not_a_hang(fake):
    with pytest.raises(neat.SegmentFullError, match=r"held by samples.*max_held"):
        list(neat.Pipeline(fake("vendor"), max_held=0))
