"""The kernel's own V4L2 driver. /dev/video0 has the single-planar API, and video1 the other."""

import contextlib
import ctypes
import fcntl
import json
import os
import runpy
import struct
import subprocess

import pytest
from cameras.pictures import assert_bars, pixels, to_bars
from devices.guest.fetch import Fetch
from lab.data import read
from support.media import ROOT
from support.pages import examples
from support.processes import Child, eventually

import neatctl as neat
from neatctl.stages.gst import v4l2

pytestmark = pytest.mark.needs("vivid")

VIDIOC_QUERYBUF = 0xC0585609
VIDIOC_S_CTRL = 0xC008561C
VIDIOC_S_INPUT = 0xC0045627
MEMORY_DMABUF = 4
HDMI_INPUT = 1
# vivid's buttons.
DISCONNECT, FAIL_NEXT_REQBUFS = 0xF0F000 + 65, 0xF0F000 + 67
HAS_CROP, HAS_COMPOSE, HAS_SCALER = (0xF0F000 + n for n in (31, 32, 33))
SIGNAL_MODE, TIMINGS = 0xF0F000 + 62, 0xF0F000 + 63
NO_SIGNAL, SELECTED_TIMINGS = 1, 4


def camera(device=0, format="NV12", width=320, height=180, **options):
    return neat.CameraInput(device, width, height, 10, format, **{"timeout": 60, **options})


def press(control, value=1):
    with open("/dev/video0", "r+b", buffering=0) as node:
        fcntl.ioctl(node, VIDIOC_S_CTRL, struct.pack("Ii", control, value))


def fds_in_driver(device):
    """The DMA-BUFs that the kernel says the camera's slots were given."""
    found = set()
    with open(f"/dev/video{device}", "r+b", buffering=0) as node, contextlib.suppress(OSError):
        for index in range(32):
            planes = ctypes.create_string_buffer(64)
            request = struct.pack("II56xQI12x", index, (1, 9)[device], ctypes.addressof(planes), 1)
            memory, fd = struct.unpack_from("60xIi", fcntl.ioctl(node, VIDIOC_QUERYBUF, request))
            assert memory == MEMORY_DMABUF
            found.add(struct.unpack_from("8xi", planes)[0] if device else fd)
    return found


@pytest.mark.parametrize("format", ["NV12", "YUYV", "I420"])
@pytest.mark.parametrize("device", [0, 1], ids=["single-planar", "multi-planar"])
def test_the_driver_fills_the_buffer_that_preprocess_and_an_engine_read(device, format, mla):
    pipe = neat.Pipeline(camera(device, format), to_bars(), Fetch(mla, 640, end=True))
    with pipe, neat.zero_copy(), neat.ConversionTraceCollector() as trace:
        frames = iter(pipe)
        for sample in next(frames), next(frames):
            buffer = sample.frame.buffer
            with buffer.use_fd(neat.MapMode.READ) as fd:
                assert fd in fds_in_driver(device)
            assert sample.meta["read"] == buffer.buffer_id
            assert (sample.frame.image.format, buffer.segment.engines) == (format, ("mla:ro",))
            assert_bars(sample.tensors[0])
            assert read(sample.tensors["dma"].buffer) == pixels(sample.frame)[-640:] != bytes(640)
    assert (trace.records, trace.paths["CameraInput"][0]) == ([], "pool")


@pytest.mark.parametrize("path", ["pool", "import"])
def test_an_engine_with_a_cache_never_reads_an_earlier_frame(path, cache0):
    if path == "import":
        press(FAIL_NEXT_REQBUFS)
    pipe, seen = neat.Pipeline(camera(), Fetch(cache0, 86400, end=True), queue_size=1), {}
    with neat.zero_copy(), neat.ConversionTraceCollector() as trace:
        for sample in pipe:
            # vivid writes the frame's number into it, so no two are alike.
            now = pixels(sample.frame)
            assert read(sample.tensors["dma"].buffer) == now[-86400:]
            if (before := seen.setdefault(sample.meta["read"], now)) is not now:
                assert before != now
                break
    assert trace.paths["CameraInput"][0] == path
    assert ("can't take DMA-BUFs" in trace.paths["CameraInput"][1]) == (path == "import")


def test_a_users_own_source_has_the_driver_fill_what_an_engine_reads(mla):
    example = runpy.run_path(str(ROOT / "examples/camera_sdk.py"))
    source = example["SdkCamera"]("/dev/video0", 320, 180)
    with neat.Pipeline(source, to_bars(), Fetch(mla, 640, end=True)) as pipe, neat.zero_copy():
        frames = iter(pipe)
        for sample in next(frames), next(frames):
            buffer = sample.frame.buffer
            assert (sample.meta["read"], buffer.segment.engines) == (buffer.buffer_id, ("mla:ro",))
            assert_bars(sample.tensors[0])
            assert read(sample.tensors["dma"].buffer) == pixels(sample.frame)[-640:] != bytes(640)
    example["main"]("/dev/video0")


def test_gstreamers_own_v4l2src_takes_the_pool_too():
    source = neat.GstSource(
        "v4l2src io-mode=dmabuf-import ! video/x-raw,format=NV12,width=320,height=180",
        timeout=120,
    )
    with neat.zero_copy(), neat.ConversionTraceCollector() as trace:
        for sample in neat.Pipeline(source, to_bars()).run(frames=2):
            assert_bars(sample.tensors[0])
    assert trace.paths["GstSource"][0] == "pool"
    # The v4l2src of GStreamer 1.22.0 never frees a pool that it has orphaned, nor that one's fd.
    for fd in os.listdir("/proc/self/fd"):
        if os.path.realpath(f"/proc/self/fd/{fd}") == "/dev/video0":
            os.close(int(fd))


def test_the_boards_segment_is_used_across_mode_switches():
    with neat.Segment.create("nv12_decode", "6MiB") as board:
        for mode in ("YUYV", 640, 360), ("NV12", 320, 180), ("I420", 640, 480):
            for sample in neat.Pipeline(camera(0, *mode)).run(frames=1):
                image = sample.frame.image
                assert (image.format, image.width, image.height) == mode
                assert sample.frame.segment.name == "nv12_decode"
            del sample
            assert board.status().used == 0


def test_frames_that_are_kept_or_sent_are_not_written_over():
    def subscriber():
        with neat.Channel.subscriber("camera") as channel:
            yield
            frame = channel.recv(timeout=60)
            yield pixels(frame)
            yield pixels(frame)

    with Child(subscriber) as child, neat.Channel.publisher("camera") as channel:
        child.step()
        frames = neat.Pipeline(camera()).run(frames=16)
        channel.send(next(frames).frame)
        sent = child.step()
        kept = [(sample, pixels(sample.frame)) for sample in frames]
        assert child.step() == sent
    assert all(pixels(sample.frame) == first for sample, first in kept)
    assert len({sent, *(first for _, first in kept)}) == 16


def test_a_stalled_consumer_recovers_with_fresh_frames():
    pipe, seen = neat.Pipeline(camera()), []
    for sample in pipe.run(frames=6):
        if not seen:
            eventually(lambda: pipe.dropped >= 15, 120)
        seen.append((sample.sequence, sample.pts))
    frames, seconds = (last - first for first, last in zip(seen[0], seen[-1], strict=True))
    assert pipe.dropped >= frames + 1 - len(seen) >= 10
    assert [pts for _, pts in seen] == sorted({pts for _, pts in seen})
    assert seconds > 1


def test_unplugging_ends_the_run_and_the_camera_works_again():
    with neat.Pipeline(camera(), to_bars()) as pipe:
        frames = iter(pipe)
        sample = next(frames)
        press(DISCONNECT)
        with pytest.raises(neat.SourceError, match="/dev/video0 was unplugged"):
            list(frames)
    assert_bars(sample.tensors[0])
    # vivid plugs itself in again once its last user has let go.
    assert_bars(next(pipe.run(frames=1)).tensors[0])


def test_a_busy_camera_is_listed_but_refused_and_not_disturbed(neatctl):
    with neat.Pipeline(camera(), to_bars()) as pipe:
        frames = iter(pipe)
        next(frames)
        with pytest.raises(neat.SourceError, match="/dev/video0 is busy"):
            neat.Pipeline(camera()).plan()
        listed = {each["device"]: each for each in json.loads(neatctl("cameras", "--json").stdout)}
        assert_bars(next(frames).tensors[0])
    # vimc is there as libcamera's camera, and not as the nodes of its graph.
    paths = {device: each["path"] for device, each in listed.items()}
    assert paths == {"/dev/video0": "pool", "/dev/video1": "pool", "libcamera:0": "import"}
    modes = listed["/dev/video1"]["modes"]
    full_hd = [mode for mode in modes if (mode["format"], mode["height"]) == ("NV12", 1080)]
    assert [(mode["width"], max(mode["fps"])) for mode in full_hd] == [(1920, 30)]


def test_an_unsupported_mode_lists_the_supported_ones():
    with pytest.raises(neat.SourceError, match=r"(?s)give 333x180 NV12.*YUYV.*640x360 at 1, 2, 4"):
        neat.Pipeline(camera(width=333)).plan()


def test_a_jpeg_mode_is_asked_of_the_device_through_v4l2src(monkeypatch):
    """vivid has no such mode, so one of its formats is listed as JPEG. The driver then refuses."""
    monkeypatch.setitem(v4l2._FOURCCS, "GREY", ("image/jpeg", False))
    with pytest.raises(neat.SourceError, match="/dev/video0 can't give 320x180 MJPG"):
        neat.Pipeline(camera(format="MJPG")).plan()


@contextlib.contextmanager
def hdmi(scaler):
    """Switch /dev/video0 to its HDMI input, whose driver is set to 720p while 480p comes in."""
    with open("/dev/video0", "r+b", buffering=0) as node:
        fcntl.ioctl(node, VIDIOC_S_INPUT, struct.pack("I", HDMI_INPUT))
        try:
            for control in HAS_CROP, HAS_COMPOSE, HAS_SCALER:
                press(control, scaler)
            press(SIGNAL_MODE, SELECTED_TIMINGS)
            press(TIMINGS, 0)
            yield
        finally:
            fcntl.ioctl(node, VIDIOC_S_INPUT, struct.pack("I", 0))


@pytest.mark.parametrize("scaler", [False, True])
def test_an_hdmi_input_is_captured_at_the_size_of_its_signal(scaler):
    with hdmi(scaler), neat.zero_copy():
        (sample,) = neat.Pipeline(neat.CameraInput(0, timeout=60), to_bars()).run(frames=1)
        assert (sample.frame.image.width, sample.frame.image.height) == (640, 480)
        assert_bars(sample.tensors[0])
        del sample
        if scaler:
            assert_bars(next(neat.Pipeline(camera(), to_bars()).run(frames=1)).tensors[0])
        else:
            with pytest.raises(neat.SourceError, match=r"(?s)can't give 320x180.*:\s+640x480$"):
                neat.Pipeline(camera()).plan()


def test_an_hdmi_signal_that_changes_or_is_missing_is_an_error():
    with hdmi(scaler=False):
        frames = iter(neat.Pipeline(neat.CameraInput(0, timeout=60)))
        next(frames)
        press(TIMINGS, 1)
        with pytest.raises(neat.SourceError, match="signal at the camera /dev/video0 has changed"):
            all(frames)
        press(SIGNAL_MODE, NO_SIGNAL)
        with pytest.raises(neat.SourceError, match="no signal"):
            neat.Pipeline(neat.CameraInput(0)).plan()


def test_a_user_without_permission_is_told_the_way():
    def stranger():
        os.setuid(12345)
        with pytest.raises(neat.SourceError, match=r"permission denied.*usermod -aG video"):
            neat.Pipeline(camera()).plan()
        yield

    subprocess.run(["chgrp", "video", "/dev/video0"], check=True)
    camera()
    with Child(stranger) as child:
        child.step()


def test_the_example_in_the_manual_runs(capsys):
    (example,) = examples("docs/cameras.md")
    exec(example, {})
    assert "1920x1080 NV12" in capsys.readouterr().out
