"""GstSource on files and test patterns. Above all: no copy of gst-libav's passes for none."""

import contextlib
import gc
import os
import signal
from pathlib import Path

import av
import numpy as np
import pytest
from support import media
from support.commands import refusal
from support.pages import examples
from support.processes import Child

import neatctl as neat

H264 = "filesrc ! qtdemux ! avdec_h264"


def film(path, width=64, height=48, count=20):
    (still,) = media.noise(1, width, height)
    return media.video(path, [np.roll(still, 2 * n, axis=1) for n in range(count)])


def source(path, description=H264, **options):
    return neat.GstSource(description, properties={"filesrc": {"location": str(path)}}, **options)


def pixels(sample):
    with sample.frame.map() as mapping:
        return [plane.tobytes() for plane in mapping.planes]


def device():
    return media.Custom(engine="dsp", kind="device", cpu="none")


@pytest.mark.parametrize(
    ("description", "height"),
    [
        (H264, 48),
        (f"{H264} max-threads=1", 56),
        (f"{H264} max-threads=4 ! queue max-size-buffers=1", 56),
        ("filesrc ! decodebin", 56),
        ("filesrc ! decodebin3", 56),
    ],
)
def test_h264_is_decoded_straight_into_the_boards_segment(tmp_path, description, height):
    path = film(tmp_path / 'a " ! b.mp4', height=height)
    with neat.Segment.create("nv12_decode", "4M", engines=["dsp:ro"]) as board, neat.zero_copy():
        pipe = neat.Pipeline(source(path, description), device())
        got = [(s.frame.segment.name, s.frame.readonly, s.pts, pixels(s)) for s in pipe]
        assert (board.status().buffers, pipe.dropped) == (0, 0)
    expected = neat.Pipeline(neat.VideoFile(path))
    assert got == [("nv12_decode", True, pytest.approx(s.pts), pixels(s)) for s in expected]


@pytest.mark.parametrize(
    ("description", "width"),
    [
        (f"{H264} direct-rendering=false", 64),
        (f"{H264} direct-rendering=false ! queue", 64),
        (f"{H264} ! videoconvert ! video/x-raw,format=NV12 ! queue", 64),
        (H264, 70),
    ],
)
def test_what_gst_libav_copies_into_the_pool_is_a_transfer(tmp_path, description, width):
    path = film(tmp_path / "v.mp4", width)
    with neat.ConversionTraceCollector() as trace:
        assert sum(1 for _ in neat.Pipeline(source(path, description))) == 20
    assert (trace.transfers, trace.bytes_copied) == (20, 20 * width * 48 * 3 // 2)
    assert trace.paths["GstSource"][0] == "copy"
    with pytest.raises(neat.PlanError, match="STRICT"):
        list(neat.Pipeline(source(path, description), policy=neat.ConversionPolicy.STRICT))


def joined_late(tmp_path, count):
    """A green stream with a key frame in every ten, from its fourth frame on."""

    def live(stream):
        stream.options = {"tune": "zerolatency", "g": "10"}

    whole = media.video(tmp_path / "whole.mkv", [media.solid(media.GREEN)] * count, prepare=live)
    with av.open(str(whole)) as film, av.open(str(tmp_path / "late.mkv"), "w") as late:
        stream = late.add_stream_from_template(film.streams.video[0])
        for packet in [packet for packet in film.demux() if packet.size][3:]:
            packet.stream = stream
            late.mux(packet)
    return tmp_path / "late.mkv"


@pytest.mark.parametrize("description", ["decodebin", "matroskademux ! avdec_h264"])
def test_a_stream_joined_between_key_frames_has_no_grey_frame_and_no_copy(tmp_path, description):
    late = source(joined_late(tmp_path, 15), f"filesrc ! {description}")
    with neat.zero_copy():
        got = [(s.pts, int(s.frame.map().planes[1].max())) for s in neat.Pipeline(late)]
    assert got == [(pytest.approx(n / 25), pytest.approx(70, abs=3)) for n in range(7, 12)]


def test_a_wait_for_a_key_frame_that_times_out_says_so(tmp_path):
    slow = "filesrc ! matroskademux ! identity sleep-time=600000 ! avdec_h264"
    with pytest.raises(neat.SourceError, match="no key frame yet"):
        neat.Pipeline(source(joined_late(tmp_path, 15), slow, timeout=2)).plan()


def test_a_repeated_frame_is_the_same_buffer_and_no_copy(clip):
    thrice = source(clip, f"{H264} ! videorate ! video/x-raw,framerate=75/1")
    with neat.zero_copy():
        samples = list(neat.Pipeline(thrice))
    pictures = {s.frame.buffer.buffer_id: pixels(s) for s in samples}
    assert len(samples) > 2 * len(pictures)
    assert list(pictures.values()) == [pixels(s) for s in neat.Pipeline(neat.VideoFile(clip))]


@pytest.mark.parametrize(
    "repeater", ["videorate ! video/x-raw,framerate=4/1", "imagefreeze num-buffers=4"]
)
def test_drawing_on_a_frame_leaves_its_repeats_as_they_were(repeater):
    def draw(sample, outputs):
        with sample.frame.map(neat.MapMode.WRITE) as mapping:
            seen.append(int(mapping.planes[0][0, 0]))
            mapping.planes[0][:] += 1

    seen, caps = [], "video/x-raw,format=GRAY8,width=64,height=48,framerate=1/1"
    description = f"videotestsrc num-buffers=2 pattern=black ! {caps} ! {repeater}"
    frames = neat.GstSource(description, allow_cpu_fallback=True)
    for _ in neat.Pipeline(frames, media.Custom(draw, in_place=True)):
        pass
    assert seen[:4] == [16] * 4


def test_a_frame_that_no_element_shares_is_writable():
    frames = neat.GstSource("videotestsrc num-buffers=3", allow_cpu_fallback=True)
    assert [sample.frame.readonly for sample in neat.Pipeline(frames)] == [False] * 3


def test_a_url_is_opened_by_its_scheme(clip, colours):
    pipe = media.standard(neat.GstSource(clip.as_uri()), colours)
    assert "avdec_h264" in str(pipe.plan())
    assert [s.top[0].label for s in pipe] == ["red"] * 4 + ["green"] * 4 + ["blue"] * 4
    assert len(list(pipe)) == 12


def test_a_forked_child_that_drops_a_planned_pipeline_leaves_it_to_the_parent(clip):
    def child():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        pipes.clear()
        yield gc.collect()

    pipes = [neat.Pipeline(source(clip))]
    pipes[0].plan()
    before = [segment.name for segment in neat.segments()]
    with Child(child) as forked:
        forked.step()
    assert [segment.name for segment in neat.segments()] == before != []
    assert sum(1 for _ in pipes.pop()) == 12


def test_the_plan_says_that_a_stream_is_turned(clip):
    turned = source(clip, f'{H264} ! taginject tags="image-orientation=rotate-90"')
    with neat.Pipeline(turned) as pipe:
        assert pipe.plan().steps[0].contract.settings["rotation"] == "90"


def test_what_the_cpu_draws_needs_the_fallback():
    pattern = "videotestsrc num-buffers=3 ! video/x-raw,format=NV12,width=64,height=48"
    with pytest.raises(neat.SourceError, match="allow_cpu_fallback"):
        list(neat.Pipeline(neat.GstSource(pattern)))
    with neat.ConversionTraceCollector() as trace:
        assert len(list(neat.Pipeline(neat.GstSource(pattern, allow_cpu_fallback=True)))) == 3
    assert trace.transfers == 3


@pytest.mark.parametrize(
    ("description", "error", "words"),
    [
        ("nosuchsrc", neat.UnsupportedError, "apt-get install"),
        ("videotestsrc pattern=none", neat.InvalidArgumentError, "pattern"),
        ("videotestsrc ! fakesink", neat.InvalidArgumentError, "fakesink"),
        ("filesrc location=/no/such.mp4 ! decodebin", neat.SourceError, "No such file"),
        ("rtspsrc user-pw=hunter2 latency=hunter2", neat.InvalidArgumentError, "latency"),
        ("videotestsrc pattern=rtsp://me:hunter2@127.0.0.1/", neat.InvalidArgumentError, "me:"),
    ],
)
def test_a_bad_description_gets_one_clear_error(description, error, words):
    with pytest.raises(error, match=words) as caught:
        neat.Pipeline(neat.GstSource(description)).plan()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"description": " "},
        {"properties": {"location": "x"}},
        {"properties": {"videotestsrc": {"name": None}}},
        {"reconnect": -1},
        {"reconnect": True},
    ],
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises(neat.InvalidArgumentError):
        neat.GstSource(**{"description": "videotestsrc"} | options)


def test_properties_for_an_element_that_is_not_there_are_refused():
    misspelt = neat.GstSource("videotestsrc", properties={"videotestsource": {"pattern": "red"}})
    with pytest.raises(neat.InvalidArgumentError, match='"videotestsource", which is not in it'):
        neat.Pipeline(misspelt).plan()


@pytest.mark.parametrize("kind", [os.fsencode, Path])
def test_a_files_name_may_be_bytes_or_a_path(clip, kind):
    named = neat.GstSource(H264, properties={"filesrc": {"location": kind(clip)}})
    assert sum(1 for _ in neat.Pipeline(named)) == 12


def test_video_file_points_a_url_to_gst_source():
    with pytest.raises(neat.SourceError, match="use GstSource"):
        neat.VideoFile("rtsp://127.0.0.1/clip")


@pytest.mark.parametrize("name", ["pwd", "passwd", "apikey", "access_token", "x-auth", "user-pw"])
def test_a_secret_has_the_same_names_in_a_url_and_in_a_description(name):
    url = f"rtsp://127.0.0.1/clip?{name}=hunter2"
    texts = neat.GstSource(url), neat.GstSource(f"src {name}=hunter2"), neat.SourceReport(url)
    assert all(f"{name}=***" in repr(text) and "hunter2" not in repr(text) for text in texts)
    assert f"/{name}=1/a.mp4" in repr(neat.SourceReport(f"/{name}=1/a.mp4"))


def test_a_flag_for_another_kind_of_source_is_refused(clip, colours):
    for name, flag, words in [
        (clip, "--fps", "--fps is for a camera, but SOURCE is a file"),
        (clip, "--reconnect", "--reconnect is for a stream"),
        ("libcamera:0", "--rotation", "--rotation is for a file, but SOURCE is a camera"),
    ]:
        assert words in refusal("plan", name, "-m", colours, flag, 90, status=2)


def test_the_manuals_examples_run(clip, colours, serve, monkeypatch, capsys):
    monkeypatch.chdir(clip.parent)
    colours.rename("model.onnx")
    url = serve("user", "password").url("user:password")
    for block in examples("docs/streams.md"):
        exec(
            block.replace("rtsp://user:password@camera.local/stream", url), names := {"neat": neat}
        )
        names.clear()
    printed = capsys.readouterr().out
    assert (printed.count("green"), printed.count("nv12_decode")) == (10, 12)


def test_memory_that_the_machine_lacks_is_traced_to_its_stage(clip):
    npu = media.Custom(engine="npu", kind="external", cpu="none", backings="dmabuf:nowhere")
    for frames in source(clip), neat.VideoFile(clip):
        with pytest.raises(neat.PlanError, match=r"Custom \(npu\) needs .*dmabuf:nowhere"):
            list(neat.Pipeline(frames, npu))


def test_a_source_that_starts_to_copy_at_the_same_size_is_traced_as_copying(clip, monkeypatch):
    """No decoder can be made to change its way at a given frame, so the verdict is played."""
    verdicts = iter([False] * 9 + [True] * 3)
    monkeypatch.setattr(neat.GstSource, "_is_copy", lambda *_: next(verdicts))
    with neat.ConversionTraceCollector() as trace:
        assert sum(1 for _ in neat.Pipeline(neat.Parallel(left=source(clip)))) == 12
    assert trace.transfers == 3
    assert {stage: path for stage, (path, _) in trace.paths.items()} == {"left/GstSource": "copy"}


def test_the_pool_grows_for_kept_frames_up_to_its_bound(tmp_path):
    path = film(tmp_path / "v.mp4", count=100)
    assert len(list(neat.Pipeline(source(path)))) == 100
    with pytest.raises(neat.SegmentFullError, match=r"held by samples.*max_held from 0"):
        list(neat.Pipeline(source(path), max_held=0))


@pytest.mark.parametrize("tail", ["max-threads=1", "max-threads=4", "max-threads=4 ! queue"])
def test_the_pool_may_run_out_at_a_files_last_picture(tmp_path, tail):
    """The run then ends while gst-libav drains, which it does not survive without a buffer."""
    kept = []

    def fits(count):
        kept.clear()
        path = film(tmp_path / "v.mp4", count=count)
        copying = source(path, f"{H264} direct-rendering=false {tail}")
        with contextlib.suppress(neat.SegmentFullError), neat.Pipeline(copying, max_held=0) as pipe:
            for sample in pipe:
                kept.append(sample)
        return len(kept) == count

    assert not fits(200)
    assert not all(fits(count) for count in range(len(kept), 200))
