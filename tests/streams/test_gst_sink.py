"""GstSink, into GStreamer's own software elements."""

import av
import numpy as np
import pytest
from support import media

import neatctl as neat

RECORD = "jpegenc ! matroskamux ! filesink"


def to_file(description, path, **options):
    return neat.GstSink(description, properties={"filesink": {"location": path}}, **options)


def drain(*stages):
    for _ in neat.Pipeline(*stages):
        pass


def test_an_encoder_reads_a_decoders_frames_in_place(clip, tmp_path):
    with neat.zero_copy():
        drain(neat.VideoFile(clip), to_file(RECORD, tmp_path / "out.mkv"))
    with av.open(str(tmp_path / "out.mkv")) as film:
        frames = [(f.time, f.to_ndarray(format="rgb24")[9, 9].argmax()) for f in film.decode()]
    assert frames == [(pytest.approx(n / 25), n // 4) for n in range(12)]


@pytest.mark.parametrize("through", ["VideoFile", "GstSource"])
def test_a_container_with_a_fixed_rate_gets_the_sources(clip, tmp_path, through):
    description = f"filesrc location={clip} ! decodebin"
    source = neat.VideoFile(clip) if through == "VideoFile" else neat.GstSource(description)
    drain(source, to_file("jpegenc ! avimux ! filesink", tmp_path / "out.avi"))
    with av.open(str(tmp_path / "out.avi")) as film:
        assert [frame.time for frame in film.decode()] == pytest.approx([n / 25 for n in range(12)])


def test_a_file_is_whole_after_a_break(clip, tmp_path):
    sink = to_file("jpegenc ! qtmux ! filesink", tmp_path / "out.mov")
    with neat.Pipeline(neat.VideoFile(clip), sink) as pipe:
        for sample in pipe:
            if sample.index == 2:
                break
    with av.open(str(tmp_path / "out.mov")) as film:
        assert len(list(film.decode())) >= 3


def test_frames_are_held_until_gstreamer_lets_go(tmp_path):
    pictures = media.noise(20)
    sink = to_file("queue ! identity sleep-time=10000 ! filesink", tmp_path / "raw", holds=2)
    drain(media.Pictures(pictures), sink)
    assert (tmp_path / "raw").read_bytes() == np.stack(pictures).tobytes()


def test_a_later_stage_does_not_draw_on_what_gstreamer_has(tmp_path):
    def blank(sample, outputs):
        with sample.frame.map(neat.MapMode.WRITE) as mapping:
            mapping.planes[0][:] = 0

    pictures = media.noise(4)
    sink = to_file("identity sleep-time=30000 ! filesink", tmp_path / "raw")
    drain(media.Pictures(pictures), sink, media.Custom(blank, in_place=True))
    assert (tmp_path / "raw").read_bytes() == np.stack(pictures).tobytes()


@pytest.mark.parametrize(("width", "kinds"), [(8, ["TRANSFER"]), (6, ["TRANSFER", "PACK"])])
def test_the_plan_shows_each_copy(width, kinds, tmp_path):
    (picture,) = media.noise(1, width, 2)
    pipe = neat.Pipeline(media.Pictures([picture]), to_file("filesink", tmp_path / "raw"))
    with pipe:
        assert [conversion.kind.name for conversion in pipe.plan().conversions] == kinds
        assert not (tmp_path / "raw").exists()
    with neat.ConversionTraceCollector() as trace:
        drain(media.Pictures([picture]), to_file("filesink", tmp_path / "raw"))
    assert [record.kind.name for record in trace.records] == kinds
    rows = np.fromfile(tmp_path / "raw", np.uint8).reshape(2, -1)
    assert (rows.shape[1] % 4, rows[:, : width * 3].tobytes()) == (0, picture.tobytes())


def test_the_size_may_change(tmp_path):
    pictures = [*media.noise(2, 8, 2), *media.noise(2, 16, 4)]
    drain(media.Pictures(pictures), to_file("filesink", tmp_path / "raw"))
    assert (tmp_path / "raw").read_bytes() == b"".join(p.tobytes() for p in pictures)


@pytest.mark.parametrize(
    ("description", "error", "words"),
    [
        ("nosuchsink", neat.UnsupportedError, "no element"),
        ("jpegenc", neat.InvalidArgumentError, "does not end in a sink"),
        ("videotestsrc ! fakesink", neat.InvalidArgumentError, "could not link"),
        ("video/x-raw,format=NV12 ! fakesink", neat.NeatError, "does not take 64x48 RGB"),
        ("filesink location=/nowhere/out", neat.NeatError, "filesink: Could not open"),
        ("filesink location=/dev/full", neat.NeatError, "No space"),
        ("identity error-after=2 ! fakesink", neat.NeatError, "identity: Failed after"),
        ("fakesink password=hunter2", neat.InvalidArgumentError, r"password=\*\*\*"),
    ],
)
def test_a_failure_names_its_cause(description, error, words):
    with pytest.raises(error, match=words):
        drain(media.Pictures(media.noise(3)), neat.GstSink(description))


@pytest.mark.parametrize("fps", [float("nan"), float("inf"), -1])
def test_a_samples_impossible_rate_is_refused(fps):
    spoil = media.Custom(lambda sample, _: setattr(sample, "fps", fps))
    with pytest.raises(neat.InvalidArgumentError, match=r"sample\.fps is"):
        drain(media.Pictures(media.noise(1)), spoil, neat.GstSink("fakesink"))


def test_a_sink_that_is_stuck_times_out():
    sink = neat.GstSink("fakesink sync=true", fps=1 / 600, timeout=0.2)
    with pytest.raises(neat.NeatError, match=r"taken no frame for 0\.2 s"):
        drain(media.Pictures(media.noise(9)), sink)


def test_a_sink_that_is_stuck_times_out_at_a_change_of_size():
    sink = neat.GstSink("fakesink sync=true", fps=1 / 600, timeout=0.2)
    with pytest.raises(neat.NeatError, match=r"taken no frame for 0\.2 s"):
        drain(media.Pictures([*media.noise(2), *media.noise(1, 16, 4)]), sink)


@pytest.mark.parametrize(
    ("branches", "kinds"),
    [
        (["jpegenc ! fakesink", "filesink location=/dev/null"], ["PACK"]),
        (["jpegenc ! fakesink", "v4l2sink device=/dev/null"], ["TRANSFER"]),
        (["v4l2sink device=/dev/null"] * 2, ["TRANSFER"] * 2),
        (["v4l2sink device=/dev/null", "filesink location=/dev/null"], ["PACK", "TRANSFER"]),
    ],
)
def test_the_plan_shows_the_copy_of_each_branch_of_a_tee(branches, kinds):
    for order in branches, branches[::-1]:
        sink = neat.GstSink(" ".join(["tee name=t", *(f"t. ! queue ! {end}" for end in order)]))
        with neat.Pipeline(media.Pictures(media.noise(1, 6, 2)), sink) as pipe:
            _into_a_segment, *copies = pipe.plan().conversions
        assert [copy.kind.name for copy in copies] == kinds
