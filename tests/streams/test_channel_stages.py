"""A pipeline that is split at a channel."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import media
from support.pages import examples
from support.processes import Child

import neatctl as neat


def test_another_process_gets_the_same_buffers_with_their_answers(clip):
    def mark(sample, outputs):
        points = np.float32([[1, 2, 0.5]])
        inner = neat.Sample(top=[neat.Prediction(1, "red", 0.25)])
        sample.detections = [
            neat.Detection(7, "car", 0.5, (1, 2, 3, 4), keypoints=points, result=inner)
        ]
        sample.meta["buffer"] = sample.frame.buffer.buffer_id

    def publish():
        yield
        sink = neat.ChannelSink("cam", subscribers=1, timeout=60)
        with neat.zero_copy():
            stages = neat.VideoFile(clip, threads=1), media.Custom(mark), sink
            yield sum(1 for _ in neat.Pipeline(*stages))

    with Child(publish) as child:
        child.step()
        child.resume()
        seen = []
        with neat.zero_copy():
            for sample in neat.Pipeline(neat.ChannelSource("cam", timeout=60)):
                (car,) = sample.detections
                assert car == neat.Detection(7, "car", 0.5, (1, 2, 3, 4))
                assert (car.keypoints.tolist(), car.result.top[0].label) == ([[1, 2, 0.5]], "red")
                assert sample.meta == {"buffer": sample.frame.buffer.buffer_id}
                seen.append(sample.pts)
        assert child.result() == 12
    assert seen == pytest.approx([n / 25 for n in range(12)])


def test_a_borrowed_frame_is_one_planned_copy_and_a_received_one_is_not_drawn_on():
    def blank(sample, outputs):
        with sample.frame.map(neat.MapMode.WRITE) as mapping:
            mapping.planes[0][:] = 0

    (picture,) = media.noise(1)
    reader = neat.Pipeline(neat.ChannelSource("cam"), media.Custom(blank, in_place=True))
    writer = neat.Pipeline(media.Pictures([picture]), neat.ChannelSink("cam", subscribers=2))
    with neat.Channel.subscriber("cam") as witness, writer, ThreadPoolExecutor() as threads:
        assert [conversion.kind.name for conversion in writer.plan().conversions] == ["TRANSFER"]
        written = threads.submit(list, writer)
        assert len(list(reader)) == len(written.result()) == 1
        with witness.recv(0) as frame, frame.map() as mapping:
            assert (mapping.planes[0] == picture).all()


def stream_to_its_end(publish, **options):
    """The widths of the frames, and then the error if any. `publish` runs before any is read."""

    class Late(neat.ChannelSource):
        def open(self):
            super().open()
            publish()

    seen = []
    try:
        for sample in neat.Pipeline(Late("cam", timeout=10, **options)):
            seen.append(sample.frame.image.width)
    except neat.SourceError as error:
        seen.append(str(error))
    return seen


def send_and_leave(*widths, killed=False):
    def body():
        segment = neat.Segment.create(f"frames{os.getpid()}", "1M")
        with segment, neat.Channel.publisher("cam") as publisher:
            for width in widths:
                publisher.send(segment.image(width, 2, "GRAY8"))
            yield
        yield

    with Child(body) as child:
        child.step()
        if not killed:
            child.step()


@pytest.mark.parametrize("keep", ["all", "latest"])
@pytest.mark.parametrize("reconnect", [0, 0.2])
def test_a_killed_publisher_is_an_error_after_its_frames(keep, reconnect):
    *widths, error = stream_to_its_end(
        lambda: send_and_leave(8, killed=True), keep=keep, reconnect=reconnect
    )
    assert widths == [8]
    assert "'cam' died" in error


@pytest.mark.parametrize("keep", ["all", "latest"])
def test_a_successor_hides_a_death_only_with_reconnect(keep):
    def publish():
        send_and_leave(8, killed=True)
        send_and_leave(16)

    width, error = stream_to_its_end(publish, keep=keep)
    assert (width, "died" in str(error)) == (8, True)
    assert stream_to_its_end(publish, keep=keep, reconnect=0.2) == [8, 16]


def test_a_stream_with_no_frame_ends():
    assert stream_to_its_end(send_and_leave) == ["Late has no frames"]


def test_a_sink_that_gives_up_is_an_error_to_its_subscribers():
    def publish():
        sink = neat.ChannelSink("cam", depth=1, timeout=0.1)
        with pytest.raises(TimeoutError, match="not keeping up"):
            list(neat.Pipeline(media.Pictures(media.noise(2)), sink))

    width, error = stream_to_its_end(publish)
    assert (width, "before the end of its stream" in error) == (64, True)


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_a_publishing_pipelines_exception_reaches_its_subscribers(fails, is_merged):
    def check(sample, outputs):
        if sample.index == 1 and fails:
            raise KeyError

    def publish():
        stages = [media.Pictures(media.noise(2)), media.Custom(check)]
        stages = [neat.Merge(a=stages)] if is_merged else stages
        with contextlib.suppress(KeyError, neat.SourceError):
            list(neat.Pipeline(*stages, neat.ChannelSink("cam")))

    first, last = stream_to_its_end(publish)
    assert (first, "before the end" in str(last)) == (64, fails)


def test_a_killed_publisher_may_come_back(launch):
    def start(width):
        caps = f"video/x-raw,format=I420,width={width},height=8"
        return launch(f"videotestsrc is-live=true ! {caps} ! neatsink channel=cam")

    seen, process = [], start(62)
    source = neat.ChannelSource("cam", "latest", reconnect=60, timeout=60)
    with neat.Pipeline(source) as pipe:
        for sample in pipe:
            if sample.frame.image.width not in seen:
                seen.append(sample.frame.image.width)
                if len(seen) == 2:
                    break
                process.kill()
                process.wait()
                process = start(16)
    assert seen == [62, 16]


def test_waits_time_out_and_say_why():
    with pytest.raises(neat.SourceError, match="it has no publisher"):
        list(neat.Pipeline(neat.ChannelSource("cam", timeout=0.1)))
    sink = neat.ChannelSink("cam", subscribers=1, timeout=0.1)
    with pytest.raises(TimeoutError, match="subscriber"):
        list(neat.Pipeline(media.Pictures(media.noise(1)), sink))


def test_the_manuals_recipe(clip, colours, monkeypatch, capsys):
    monkeypatch.chdir(clip.parent)
    colours.rename("model.onnx")
    publisher, subscriber = examples("docs/media.md")[3:]

    def publish():
        yield exec(publisher, {})

    with Child(publish) as child:
        child.resume()
        exec(subscriber, names := {})
        names.clear()
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines), lines[-1]) == (12, "0.44 blue")
