import os
import signal
import threading

import av
import numpy as np
import pytest
from support import media
from support.processes import Child

import neatctl as neat


def seen(path, size=(64, 48), **options):
    """What a model would be given for each frame, as RGB."""
    stage = neat.Preprocess(size=size, dtype="uint8", layout="NHWC")
    for sample in neat.Pipeline(neat.VideoFile(path, **options), stage):
        yield np.array(sample.tensors[0])[0].astype(int)


def corners(picture):
    height, width = picture.shape[:2]
    return picture[height // 4 :: height // 2, width // 4 :: width // 2]


def count_until_error(path, match):
    frames = []
    with pytest.raises(neat.SourceError, match=match):
        frames.extend(sample.index for sample in neat.Pipeline(neat.VideoFile(path)))
    return len(frames)


def test_frames_come_in_order_with_their_times(clip):
    samples = list(neat.Pipeline(neat.VideoFile(clip)))
    assert [sample.index for sample in samples] == list(range(12))
    assert [sample.pts for sample in samples] == pytest.approx(np.arange(12) / 25)
    assert all(sample.frame.borrowed and sample.frame.readonly for sample in samples)


@pytest.mark.parametrize(
    ("codec", "pix_fmt"),
    [
        *[("libx264", name) for name in ("yuv420p", "yuv422p", "yuv444p", "yuv420p10le")],
        ("mjpeg", "yuvj420p"),
        ("ffv1", "bgr0"),
        *[("rawvideo", name) for name in ("nv12", "yuyv422", "rgb24", "gbrp")],
    ],
)
def test_common_formats_are_read_in_place(tmp_path, codec, pix_fmt):
    path = media.video(tmp_path / "v.nut", [media.quadrants()] * 2, codec, pix_fmt)
    with neat.ConversionTraceCollector() as trace:
        first, _ = seen(path)
    assert np.abs(corners(first) - corners(media.quadrants())).max() <= 6
    assert trace.records == []


@pytest.mark.parametrize(
    "pix_fmt", ["yuv410p", "yuv420p12le", "yuv440p", "gbrp10le", "rgb48le", "rgb565le"]
)
def test_any_other_format_runs_through_a_recorded_convert(tmp_path, pix_fmt):
    path = media.video(tmp_path / "v.nut", [media.quadrants()] * 3, "rawvideo", pix_fmt)
    assert np.abs(corners(next(seen(path))) - corners(media.quadrants())).max() <= 10

    pipe = neat.Pipeline(neat.VideoFile(path))
    (planned,) = pipe.plan().conversions
    with neat.ConversionTraceCollector() as trace:
        assert len(list(pipe)) == 3
    assert (planned.kind, planned.src) == (neat.ConversionKind.CONVERT, pix_fmt)
    assert [(r.stage, r.kind, r.src) for r in trace.records] == [
        ("VideoFile", planned.kind, pix_fmt)
    ] * 3
    assert (trace.transfers, trace.bytes_copied) == (0, 3 * planned.bytes_copied)
    assert planned.bytes_copied == 64 * 48 * (6 if pix_fmt == "yuv420p12le" else 3)
    with pytest.raises(neat.PlanError, match=f"STRICT.*{pix_fmt}"):
        neat.Pipeline(neat.VideoFile(path), policy=neat.ConversionPolicy.STRICT).plan()


def test_deep_grey_stays_grey(tmp_path):
    path = media.video(tmp_path / "v.nut", [media.solid((90,) * 3)], "rawvideo", "gray16le")
    assert np.abs(next(seen(path)) - 90).max() <= 2


def flat_yuv(path, yuv, size, pix_fmt="yuv420p", **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25)
        stream.width, stream.height, stream.pix_fmt = *size, pix_fmt
        frame = av.VideoFrame(*size, pix_fmt)
        for plane, value in zip(frame.planes, yuv, strict=True):
            np.frombuffer(plane, np.uint8 if pix_fmt == "yuv420p" else "<u2")[:] = value
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p12le"])
@pytest.mark.parametrize(
    ("size", "tags", "override", "rgb", "shown"),
    [
        ((1280, 720), {}, None, (255, 1, 0), "bt709 (assumed)"),
        ((640, 480), {}, None, (233, 0, 2), "bt601 (assumed)"),
        ((640, 480), {"colorspace": 1}, None, (255, 1, 0), "bt709\n"),
        ((640, 480), {}, "bt709", (255, 1, 0), "bt709\n"),
    ],
)
def test_the_matrix_is_tagged_or_assumed_or_overridden(
    tmp_path, pix_fmt, size, tags, override, rgb, shown
):
    yuv = np.array([63, 102, 240]) * (1 if pix_fmt == "yuv420p" else 16)
    path = flat_yuv(tmp_path / "v.mkv", yuv, size, pix_fmt, **tags)
    assert np.abs(next(seen(path, matrix=override)) - rgb).max() <= 1
    assert shown in str(neat.Pipeline(neat.VideoFile(path, matrix=override)).plan())


@pytest.mark.parametrize(
    ("pix_fmt", "yuv", "tags", "override", "grey"),
    [
        ("yuv420p", (16, 128, 128), {}, None, 0),
        ("yuv420p", (235, 128, 128), {}, None, 255),
        ("yuv420p", (16, 128, 128), {}, "full", 16),
        ("yuv420p", (235, 128, 128), {"color_range": 2}, None, 235),
        ("yuv420p10le", (940, 512, 512), {}, None, 255),
        ("yuv420p12le", (3774, 2048, 2048), {"color_range": 2}, None, 235),
    ],
)
def test_ranges(tmp_path, pix_fmt, yuv, tags, override, grey):
    path = flat_yuv(tmp_path / "v.mkv", yuv, (64, 48), pix_fmt, **tags)
    assert np.abs(next(seen(path, range=override)) - grey).max() <= 1


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phone_clip_reaches_the_model_upright(tmp_path, turns, mirror):
    def tag(stream):
        stream.set_display_rotation(90 * turns, hflip=mirror)

    path = media.video(tmp_path / "v.mp4", [media.quadrants()] * 3, prepare=tag)
    upright = np.rot90(media.quadrants(), turns)[:, :: -1 if mirror else 1]
    with neat.ConversionTraceCollector() as trace:
        *_, last = seen(path, size=upright.shape[1::-1])
    assert np.abs(corners(last) - corners(upright)).max() <= 6
    assert trace.bytes_copied == 0


def test_rotation_survives_a_convert(tmp_path):
    def tag(stream):
        stream.set_display_rotation(180)

    path = media.video(tmp_path / "v.mov", [media.quadrants()], "png", "rgb48be", prepare=tag)
    assert np.abs(corners(next(seen(path))) - corners(media.quadrants()[::-1, ::-1])).max() <= 3


def test_size_and_format_may_change_mid_stream(tmp_path, colours):
    parts = [(media.RED, 64, "yuv420p"), (media.GREEN, 128, "yuv420p"), (media.BLUE, 32, "yuv444p")]
    path = tmp_path / "joined.h264"
    with path.open("wb") as joined:
        for colour, width, pix_fmt in parts:
            pictures = [media.solid(colour, width)] * 10
            joined.write(media.video(tmp_path / "p.h264", pictures, pix_fmt=pix_fmt).read_bytes())
    pipe = media.standard(path, colours)
    before = [segment.name for segment in pipe.plan().segments]
    got = []
    for sample in pipe:
        got.append((sample.top[0].label, sample.frame.image.width, sample.affine.source_size[0]))
        plan = pipe.plan()
    assert got == [("red", 64, 64)] * 10 + [("green", 128, 128)] * 10 + [("blue", 32, 32)] * 10
    assert "32x48 I444" in str(plan)
    assert [segment.name for segment in plan.segments] == before


@pytest.mark.parametrize(
    "name",
    ["a b.mp4", "12:30.mp4", "http:x.mp4", "какаду 🦜.mp4", "%d.mp4", "-x.mp4", "\udcff.mp4"],
)
def test_awkward_names(clip, monkeypatch, name):
    monkeypatch.chdir(clip.parent)
    clip.rename(name)
    assert len(list(neat.Pipeline(neat.VideoFile(name)))) == 12


@pytest.mark.parametrize(("codec", "pix_fmt"), [("png", "rgb24"), ("mjpeg", "yuvj420p")])
def test_a_still_picture_is_one_frame(tmp_path, codec, pix_fmt):
    suffix = "png" if codec == "png" else "jpg"
    path = media.video(tmp_path / f"p.{suffix}", [media.solid(media.RED, 61, 47)], codec, pix_fmt)
    (picture,) = seen(path.rename(tmp_path / f"100%d.{suffix}"))
    assert np.abs(picture - media.RED).max() <= 4


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("v.mp4", {"movflags": "faststart"}),
        ("v.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("v.mkv", None),
        ("v.avi", None),
        ("v.flv", None),
    ],
)
def test_a_truncated_file_gives_its_frames_and_then_says_so(tmp_path, name, options):
    path = media.video(tmp_path / name, media.noise(100), options=options)
    assert len(list(neat.Pipeline(neat.VideoFile(path)))) == 100
    os.truncate(path, path.stat().st_size * 6 // 10)
    assert 45 <= count_until_error(path, r"is cut short; \d+ frames could be read") <= 65


@pytest.mark.parametrize("name", ["v.ts", "v.m2ts"])
@pytest.mark.parametrize("is_pipe", [False, True])
def test_a_transport_stream_that_stops_inside_a_packet_is_cut_short(tmp_path, name, is_pipe):
    path = media.video(tmp_path / name, media.noise(30))
    data = path.read_bytes()
    with av.open(str(path)) as container:
        start = [packet.pos for packet in container.demux() if packet.size][20]

    def holding(content):
        path.unlink()
        if is_pipe:
            os.mkfifo(path)
            threading.Thread(target=path.write_bytes, args=[content]).start()
        else:
            path.write_bytes(content)
        return path

    # A capture may start anywhere, and a file may be padded.
    for whole in data, data[-100:] + data, data + bytes(100):
        assert len(list(neat.Pipeline(neat.VideoFile(holding(whole))))) == 30
    assert count_until_error(holding(data[: start + 6]), "is cut short") == 20


def test_damage_in_the_middle_costs_only_those_frames(tmp_path):
    path = media.video(tmp_path / "v.mov", media.noise(20), "png", "rgb24")
    data = path.read_bytes()
    at = data.index(b"\x89PNG", len(data) // 2)
    path.write_bytes(data[:at] + bytes(64) + data[at + 64 :])
    assert count_until_error(path, "damaged in 1 place; 19 frames") == 19


def test_a_pipe_is_read_once_though_it_is_planned_first(tmp_path):
    data = media.video(tmp_path / "v.ts", media.noise(5)).read_bytes()
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[data])
    writer.start()
    pipe = neat.Pipeline(neat.VideoFile(tmp_path / "pipe"))
    pipe.plan()
    assert len(list(pipe)) == 5
    writer.join()


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("missing.mp4", lambda path: None, "no such file"),
        ("folder", lambda path: path.mkdir(), "is a folder"),
        ("empty.mp4", lambda path: path.touch(), "is empty"),
        ("noise.mp4", lambda path: path.write_bytes(media.noise(1)[0].tobytes()), "not a video"),
        ("cut.mp4", lambda path: path.write_bytes(media.COCKATOO.read_bytes()[:999]), "cut short"),
        ("notes.txt", lambda path: path.write_text("some notes\n" * 500), "not a video"),
        ("fake.png", lambda path: path.write_text("not a picture"), "no frame"),
        ("song.m4a", media.audio, "only audio"),
    ],
)
def test_what_is_no_video_gets_one_message(tmp_path, name, make, message):
    make(tmp_path / name)
    fds = os.listdir("/proc/self/fd")
    with pytest.raises(neat.SourceError, match=f"{name}.*{message}"):
        list(neat.Pipeline(neat.VideoFile(tmp_path / name)))
    assert os.listdir("/proc/self/fd") == fds


@pytest.mark.parametrize("option", [{"matrix": "x"}, {"rotation": 45}, {"threads": 0}])
def test_bad_options_are_refused_at_once(clip, option):
    with pytest.raises(neat.InvalidArgumentError, match=next(iter(option))):
        neat.VideoFile(clip, **option)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv410p"])
def test_a_child_can_read_a_file_that_its_parent_is_reading(tmp_path, pix_fmt):
    def child():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        yield sum(1 for _ in neat.Pipeline(source))

    path = media.video(tmp_path / "v.mkv", media.noise(40, 64, 48), "ffv1", pix_fmt)
    source = neat.VideoFile(path, threads=4)
    with neat.Pipeline(source) as pipe:
        samples = iter(pipe)
        next(samples)
        with Child(child) as forked:
            assert forked.step() == 40
        assert sum(1 for _ in samples) == 39
