"""neatsink and neatsrc, under GStreamer's own tools."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import media
from support.processes import Child, eventually

import neatctl as neat

RGB = "video/x-raw,format=RGB,width=62,height=48,framerate=100/1"
BALL = f"videotestsrc pattern=ball num-buffers=12 ! {RGB}"
ENDLESS = f"videotestsrc is-live=true ! {RGB}"


def finish(process, status=0):
    said = process.communicate(timeout=120)[0]
    assert process.returncode == status, said
    return said


def pixels(frame):
    with frame.map(neat.MapMode.READ) as mapping:
        return mapping.planes[0].copy()


@pytest.fixture
def ball(launch, tmp_path):
    """The frames of BALL, as GStreamer itself writes them: rows of 188 bytes."""
    finish(launch(f"{BALL} ! filesink location={tmp_path}/ball"))
    return np.fromfile(tmp_path / "ball", np.uint8).reshape(12, 48, 188)


@pytest.mark.parametrize("element", ["neatsink", "neatsrc"])
def test_gst_inspect_describes_it(element, plugin_environment):
    environment = os.environ | plugin_environment
    said = subprocess.check_output(["gst-inspect-1.0", element], env=environment, text=True)
    for word in "libgstneat.so", "channel", "copies", "NV12", "memory:DMABuf", "Apache":
        assert word in said


@pytest.mark.parametrize("copied", [False, True])
def test_neatsink_publishes_each_frame_and_counts_a_copy(launch, ball, copied):
    between = "identity drop-allocation=true !" if copied else ""
    with neat.Channel.subscriber("cam") as subscriber:
        process = launch(f"-v {BALL} ! {between} neatsink channel=cam")
        frames = [subscriber.recv(60) for _ in ball]
        said = finish(process)
        assert not subscriber.connected
    # All are still held here, so none may have been filled again.
    for number, (frame, rows) in enumerate(zip(frames, ball, strict=True)):
        assert (pixels(frame).reshape(48, -1) == rows[:, :186]).all()
        assert frame.meta == {"pts": number / 100, "sequence": number, "copied": copied}
    assert frames[11].timestamp_ns - frames[0].timestamp_ns == pytest.approx(110e6, abs=50e6)
    assert ("copies = 12" in said, "Frames are copied" in said) == (copied, copied)


def test_the_pool_lies_in_the_named_segment_and_is_reused(launch):
    with neat.Segment.create("frames", "1M"), neat.Channel.subscriber("cam") as subscriber:
        launch(f"{ENDLESS} ! neatsink channel=cam segment=frames")
        seen = set()
        for _ in range(40):
            with subscriber.recv(60) as frame:
                seen.add((frame.segment.name, frame.buffer.buffer_id))
    assert {name for name, _ in seen} == {"frames"}
    assert len(seen) <= 10


@pytest.mark.parametrize(
    ("colorimetry", "colour"),
    [("bt2100-hlg", ("bt2020", "hlg", "bt2020")), ("1:3:5:11", ("bt709", "sdr", "display-p3"))],
)
def test_colour_and_shape_cross_a_channel_and_come_back_as_caps(launch, colorimetry, colour):
    caps = (
        f"video/x-raw,format=NV12,width=64,height=48,colorimetry={colorimetry},chroma-site=jpeg,"
        "pixel-aspect-ratio=4/3"
    )
    with neat.Channel.subscriber("cam") as subscriber:
        reader = launch(f"neatsrc channel=cam ! {caps} ! fakesink")
        launch(f"videotestsrc num-buffers=2 ! {caps} ! neatsink channel=cam subscribers=2")
        image = subscriber.recv(60).image
    assert (image.matrix, image.transfer, image.primaries, image.siting) == (*colour, "center")
    assert (image.pixel_aspect, image.assumed) == (pytest.approx(4 / 3), ())
    assert "Got EOS" in finish(reader)


def test_one_gst_launch_writes_what_another_published(launch, ball, tmp_path):
    reader = launch(f"neatsrc channel=cam ! filesink location={tmp_path}/out")
    finish(launch(f"{BALL} ! neatsink channel=cam subscribers=1"))
    assert "Frames are copied" not in finish(reader)
    written = np.fromfile(tmp_path / "out", np.uint8).reshape(ball.shape)
    assert (written == ball)[:, :, :186].all()


def test_a_recording_from_neatsrc_has_its_last_frame(launch, tmp_path):
    reader = launch(f"neatsrc channel=cam ! jpegenc ! qtmux ! filesink location={tmp_path}/out.mov")
    finish(launch(f"{BALL} ! neatsink channel=cam subscribers=1"))
    finish(reader)
    assert sum(1 for _ in neat.Pipeline(neat.VideoFile(tmp_path / "out.mov"))) == 12


def test_neatsrc_follows_a_change_of_size_and_repacks_only_for_who_needs_it(launch, tmp_path):
    to_file = launch(f"neatsrc channel=cam ! filesink location={tmp_path}/out")
    launch("neatsrc channel=cam ! neatsink channel=again")
    with (
        neat.Segment.create("frames", "1M") as segment,
        neat.Channel.subscriber("again") as again,
        neat.Channel.publisher("cam") as publisher,
    ):
        publisher.wait_for_subscribers(2, 60)
        for width in 6, 10:
            frame = segment.image(width, 2, "GRAY8", rotation=90, mirror=True)
            with frame.map(neat.MapMode.WRITE) as mapping:
                mapping.planes[0][:] = width
            publisher.send(frame)
            back = again.recv(60)
            assert back.buffer.buffer_id == frame.buffer.buffer_id
            assert (back.image.strides, back.image.rotation, back.image.mirror) == (
                (width,),
                90,
                True,
            )
    assert "Frames are copied" in finish(to_file)
    assert (
        list((tmp_path / "out").read_bytes()) == ([6] * 6 + [0, 0]) * 2 + ([10] * 10 + [0, 0]) * 2
    )


def test_neatsrc_shows_the_latest_frame_at_once_though_its_time_is_far_ahead(launch):
    launch("neatsrc channel=cam latest=true ! neatsink channel=again sync=true")
    with (
        neat.Segment.create("frames", "1M") as segment,
        neat.Channel.subscriber("again") as again,
        neat.Channel.publisher("cam") as publisher,
    ):
        publisher.wait_for_subscribers(1, 60)
        for number in range(3):
            frame = segment.image(8, 2, "GRAY8")
            publisher.send(frame, timestamp_ns=number * 1000 * 10**9)
            assert again.recv(30).buffer.buffer_id == frame.buffer.buffer_id


def test_neatsink_carries_on_when_a_subscriber_that_blocks_it_dies(launch):
    with neat.Channel.subscriber("cam", "latest") as subscriber:
        stuck = launch("neatsrc channel=cam ! identity sleep-time=600000000 ! fakesink")
        launch(f"{ENDLESS} ! neatsink channel=cam subscribers=2 depth=1")
        subscriber.recv(60).release()
        stuck.kill()
        eventually(lambda: subscriber.recv(60).sequence > 10)


def test_neatsink_stops_at_once_while_it_waits_for_a_full_queue(launch):
    with neat.Channel.subscriber("cam") as subscriber:
        process = launch(f"{ENDLESS} ! neatsink channel=cam depth=1")
        subscriber.recv(60).release()
        eventually(lambda: "New clock" in process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert "Freeing pipeline" in finish(process)


@pytest.mark.parametrize("reconnect", [0, -1])
def test_neatsrc_fails_or_waits_when_its_publisher_is_killed(launch, reconnect):
    with neat.Channel.subscriber("again", "latest", ends=True) as again:
        reader = launch(f"neatsrc channel=cam reconnect={reconnect} ! neatsink channel=again")
        first = launch(f"{ENDLESS} ! neatsink channel=cam")
        again.recv(60).release()
        first.kill()
        first.wait()
        if not reconnect:
            assert "'cam' died" in finish(reader, 1)
            with pytest.raises(neat.BackendError, match="'again' left before the end"):
                list(map(neat.Tensor.release, again))
            return
        launch("videotestsrc is-live=true ! video/x-raw,width=16,height=8 ! neatsink channel=cam")
        eventually(lambda: again.recv(60).image.width == 16, 120)
        reader.send_signal(signal.SIGINT)
        assert "Freeing pipeline" in finish(reader)


def test_a_recording_is_finished_before_a_death_is_reported(launch, tmp_path):
    def publish():
        with neat.Segment.create("s", "1M") as segment, neat.Channel.publisher("cam") as publisher:
            publisher.wait_for_subscribers(1, 60)
            for _ in range(3):
                publisher.send(segment.image(16, 16, "I420"))
            yield

    line = f"neatsrc channel=cam ! queue ! jpegenc ! qtmux ! filesink location={tmp_path}/out.mov"
    reader = launch(line)
    with Child(publish) as child:
        child.step()
    assert "'cam' died" in finish(reader, 1)
    assert sum(1 for _ in neat.Pipeline(neat.VideoFile(tmp_path / "out.mov"))) == 3


def test_gst_source_and_gst_sink_carry_a_failure_across_a_channel():
    sink = neat.GstSink("identity error-after=2 ! neatsink channel=cam subscribers=1")
    with ThreadPoolExecutor() as threads:
        sent = threads.submit(list, neat.Pipeline(media.Pictures(media.noise(3)), sink))
        source = neat.GstSource("neatsrc channel=cam", allow_cpu_fallback=True, timeout=60)
        with pytest.raises(neat.SourceError, match="'cam' left before the end"):
            list(neat.Pipeline(source))
        assert "identity" in str(sent.exception())


def test_an_error_before_neatsink_is_one_after_neatsrc(launch):
    """A source sends EOS after an error too."""
    reader = launch("neatsrc channel=cam ! fakesink")
    line = f"{BALL} ! identity error-after=5 ! neatsink channel=cam subscribers=1"
    finish(launch(line), 1)
    assert "'cam' left before the end" in finish(reader, 1)


@pytest.mark.parametrize(("flag", "status"), [("", 1), ("-e", 0)])
def test_ctrl_c_ends_the_stream_only_if_it_sends_eos(launch, flag, status):
    reader = launch("neatsrc channel=cam ! fakesink")
    with neat.Channel.subscriber("cam", "latest") as subscriber:
        process = launch(f"{flag} {ENDLESS} ! neatsink channel=cam subscribers=2")
        subscriber.recv(60).release()
    process.send_signal(signal.SIGINT)
    finish(process)
    finish(reader, status)


@pytest.mark.parametrize(
    ("line", "words", "status"),
    [
        ("videotestsrc ! neatsink", "No channel is named", 255),
        ("neatsrc channel=a/b ! fakesink", "a/b", 255),
        ("videotestsrc ! neatsink channel=cam segment=none", "'none'", 255),
        ("videotestsrc ! neatsink channel=taken", "'taken'", 255),
        # With no pool upstream, the segment is first used once the pipeline plays.
        (
            "videotestsrc ! identity drop-allocation=true ! neatsink channel=cam segment=small",
            "'small'",
            1,
        ),
    ],
)
def test_a_mistake_is_an_error_that_names_it(launch, line, words, status):
    with neat.Segment.create("small", 4096), neat.Channel.publisher("taken"):
        assert words in finish(launch(line), status)


def test_a_pool_that_does_not_fit_fails_the_pipeline_and_names_its_segment():
    """Not under gst-launch-1.0, which misses any error that comes before its main loop runs."""
    silent = "videotestsrc is-live=true ! identity drop-probability=1"
    source = neat.GstSource(f"videotestsrc ! neatsink channel=cam segment=small {silent}")
    with neat.Segment.create("small", 4096), pytest.raises(neat.SourceError, match="'small'"):
        list(neat.Pipeline(source))


def test_neatsrc_refuses_what_is_no_picture(launch):
    process = launch("neatsrc channel=cam ! fakesink")
    with neat.Segment.create("s", "1M") as segment, neat.Channel.publisher("cam") as publisher:
        publisher.wait_for_subscribers(1, 60)
        publisher.send(segment.alloc(16))
        assert "not a picture" in finish(process, 1)


def test_python_has_its_own_elements_and_the_plugin_may_load_beside_them(plugin_environment):
    program = """
import ctypes, neatctl as neat
def run():
    source = neat.GstSource("videotestsrc num-buffers=1", allow_cpu_fallback=True)
    with neat.Channel.subscriber("cam") as subscriber:
        for _ in neat.Pipeline(source, neat.GstSink("neatsink channel=cam")):
            pass
        print(subscriber.recv(60).image.width, "libneat.so" in open("/proc/self/maps").read())
run()
gst = ctypes.CDLL("libgstreamer-1.0.so.0")
assert gst.gst_plugin_load_by_name(b"neat")
run()
"""
    # Scan in a helper process, as GStreamer does by default.
    environment = os.environ | plugin_environment | {"GST_REGISTRY_FORK": "yes"}
    said = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert said.split() == ["320", "False", "320", "True"]


def test_a_model_runs_on_what_gst_launch_publishes(launch, colours):
    with media.standard(neat.ChannelSource("cam", timeout=60), colours) as pipe, neat.zero_copy():
        launch(
            f"videotestsrc pattern=green num-buffers=3 ! {RGB} ! neatsink channel=cam subscribers=1"
        )
        seen = [(sample.pts, sample.top[0].label) for sample in pipe]
    assert seen == [(0, "green"), (0.01, "green"), (0.02, "green")]
