"""VideoFile before a device: FFmpeg decodes into nv12_decode. tests/devices has real DMA on it."""

import os
import threading
from multiprocessing.reduction import ForkingPickler

import av
import numpy as np
import pytest
from support import media
from support.processes import Child

import neatctl as neat
from neatctl.stages.video import ffmpeg

STRICT = neat.ConversionPolicy.STRICT
WRITE = neat.MapMode.WRITE


def device(**fields):
    return media.Custom(**{"engine": "dsp", "kind": "device", "cpu": "none"} | fields)


def moving(count, width=64, height=48):
    """Noise that scrolls, so that the encoder predicts and reorders."""
    (still,) = media.noise(1, width, height)
    return [np.roll(still, 2 * n, axis=1) for n in range(count)]


def facts(sample):
    i = sample.frame.image
    with sample.frame.map() as mapping:
        pixels = [plane.tobytes() for plane in mapping.planes]
    return sample.pts, i.format, i.matrix, i.range, i.rotation, i.mirror, i.assumed, pixels


def both_ways(path, **options):
    """Assert that the frames are the same as those borrowed from FFmpeg, and that none is moved."""
    expected = list(map(facts, neat.Pipeline(neat.VideoFile(path))))
    got = []
    with neat.zero_copy():
        for sample in neat.Pipeline(neat.VideoFile(path, **options), device(), policy=STRICT):
            assert sample.frame.segment.name.startswith("nv12_decode")
            got.append(facts(sample))
    assert got == expected
    return got


@pytest.mark.parametrize(
    ("codec", "pix_fmt", "size", "threads"),
    [
        ("libx264", "yuv420p", (64, 48), 1),
        ("libx264", "yuv420p", (342, 270), 4),
        ("libx264", "yuv444p", (64, 48), None),
        ("libx264", "yuv420p10le", (66, 50), None),
        ("libvpx-vp9", "yuv420p", (65, 49), 2),
        ("mpeg4", "yuv420p", (66, 50), 2),
        ("mjpeg", "yuvj420p", (61, 47), 2),
    ],
)
def test_every_frame_is_decoded_in_place(tmp_path, codec, pix_fmt, size, threads):
    path = media.video(tmp_path / "v.mkv", moving(30, *size), codec, pix_fmt)
    assert len(both_ways(path, threads=threads)) == 30


def test_the_address_that_ffmpeg_wrote_to_is_the_buffers(clip, monkeypatch):
    written, borrow = [], neat.Tensor.borrow

    def spy(frame, **options):
        written.append(frame.planes[0].buffer_ptr)
        return borrow(frame, **options)

    monkeypatch.setattr(neat.Tensor, "borrow", spy)
    with neat.Segment.create("nv12_decode", "4M", engines=["dsp:ro"]) as board:
        pipe = neat.Pipeline(neat.VideoFile(clip), device())
        seen = [(s.frame.segment.name, s.frame.buffer.vaddr) for s in pipe]
        assert board.status().buffers == 0
    assert seen == [("nv12_decode", address) for address in written[1:]]
    assert len(seen) == 12


def test_rotation_and_colour_tags_are_kept(tmp_path):
    def tag(stream):
        stream.set_display_rotation(90, hflip=True)
        stream.codec_context.colorspace, stream.codec_context.color_range = 9, 2

    first, *_ = both_ways(media.video(tmp_path / "v.mp4", moving(3), prepare=tag))
    assert first[2:4] == ("bt2020", "full")
    assert (first[4] % 180, first[5]) == (90, True)


def test_the_size_may_change(tmp_path):
    parts = [media.video(tmp_path / f"{w}.h264", moving(10, w)) for w in (64, 128, 32)]
    (tmp_path / "v.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert len(both_ways(tmp_path / "v.h264")) == 30


def test_a_truncated_file_gives_its_frames_and_then_says_so(tmp_path):
    path = media.video(tmp_path / "v.mkv", media.noise(50))
    os.truncate(path, path.stat().st_size * 6 // 10)
    counts = []
    for stages in [], [device()]:
        frames = []
        with pytest.raises(neat.SourceError, match="is cut short"):
            frames.extend(s.index for s in neat.Pipeline(neat.VideoFile(path), *stages))
        counts.append(len(frames))
    assert counts[0] == counts[1] > 20


def test_kept_frames_stay_as_they_were_up_to_the_bound(tmp_path):
    path = media.video(tmp_path / "v.mp4", moving(90))
    kept = list(neat.Pipeline(neat.VideoFile(path), device()))
    assert list(map(facts, kept)) == list(map(facts, neat.Pipeline(neat.VideoFile(path))))
    with pytest.raises(neat.SegmentFullError, match="raise max_held from 3"):
        list(neat.Pipeline(neat.VideoFile(path, threads=2), device(), max_held=3))


def test_nobody_changes_what_the_decoder_predicts_from(clip):
    def scribble(sample, _):
        sample.frame.map(neat.MapMode.WRITE).array[:] = 0

    pipe = neat.Pipeline(neat.VideoFile(clip), device(), media.Custom(scribble, in_place=True))
    assert ["in place" in t.reason for t in pipe.plan().conversions] == [True]
    assert pipe.plan().transfers == 1
    pipe.close()
    (sample,) = neat.Pipeline(neat.VideoFile(clip), device()).run(1)
    assert not np.asarray(sample.frame).flags.writeable
    with pytest.raises(neat.AccessError, match="read-only"):
        sample.frame.share().map(neat.MapMode.WRITE)


@pytest.mark.parametrize(
    "write",
    [
        lambda frame: frame.poke(0, 0),
        lambda frame: frame.buffer.map(WRITE),
        lambda frame: frame.buffer.share().tensor(4, "uint8").map(WRITE),
        lambda frame: frame.buffer.export_dmabuf(WRITE),
        lambda frame: frame.buffer.use_fd(WRITE).__enter__(),
        lambda frame: ForkingPickler.loads(ForkingPickler.dumps(frame)).map(WRITE),
    ],
)
def test_a_reference_frame_is_read_only_by_every_road(clip, write):
    with neat.Pipeline(neat.VideoFile(clip), device()) as pipe:
        frame = next(iter(pipe)).frame
        assert frame.buffer.readonly
        assert not frame.buffer.map().array.flags.writeable
        with pytest.raises(neat.AccessError):
            write(frame)


def falls_back(path, why, frames, **fields):
    pipe = neat.Pipeline(neat.VideoFile(path), device(**fields))
    assert why in pipe.plan().steps[0].contract.settings["why"]
    with neat.ConversionTraceCollector() as trace:
        assert sum(1 for _ in pipe) == trace.transfers == frames
    assert trace.paths["VideoFile"][0] == "copy"


def test_each_fallback_is_a_transfer_with_its_reason(clip, tmp_path, monkeypatch):
    raw = media.video(tmp_path / "v.nut", moving(2), "rawvideo")
    falls_back(raw, "rawvideo decoder writes only to its own memory", 2)
    falls_back(clip, "to have it dense", 12, dense=True)

    os.mkfifo(pipe := tmp_path / "pipe")
    data = media.video(tmp_path / "v.ts", moving(5)).read_bytes()
    writer = threading.Thread(target=pipe.write_bytes, args=[data])
    writer.start()
    falls_back(pipe, "a pipe can't be read again", 5)
    writer.join()

    monkeypatch.setattr(ffmpeg, "_WORDS_SEARCHED", 1)
    falls_back(clip, f"PyAV {av.__version__} can't be given memory", 12)


def test_a_boards_segment_that_does_not_suit_is_left_alone(clip):
    with (
        neat.Segment.create("nv12_decode", "4M", engines=["other"]),
        neat.Pipeline(neat.VideoFile(clip), device(stride=256), policy=STRICT) as pipe,
    ):
        assert "it lacks the engine tag dsp:ro" in pipe.plan().steps[0].contract.settings["why"]
        assert next(iter(pipe)).frame.image.strides == (512, 256, 256)


def test_a_child_that_closes_a_running_file_leaves_the_run_to_the_parent(tmp_path):
    def child():
        source._decoder.direct._allocator._lib = None  # A call hangs if a thread was at work.
        yield source.close()

    source = neat.VideoFile(media.video(tmp_path / "v.mkv", moving(60)), threads=4)
    with neat.Pipeline(source, device()) as pipe:
        samples = iter(pipe)
        name = next(samples).frame.segment.name
        with Child(child) as forked:
            forked.step()
        assert name in [segment.name for segment in neat.segments()]
        assert sum(1 for _ in samples) == 59


def test_a_stage_after_one_that_works_in_place_does_not_restart_the_decoder(clip):
    """The stage that works in place gets a copy, so where the decoder writes is of no account."""
    stages = media.Custom(in_place=True), media.Custom(backings="heap")
    with neat.Pipeline(neat.VideoFile(clip), *stages) as pipe:
        assert pipe.plan().steps[0].contract.settings.get("path") != "pool"
