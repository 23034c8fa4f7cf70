"""The kernel's virtual camera, codec and display, through GStreamer's own elements."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from support import media
from support.pages import examples
from support.processes import eventually

import neatctl as neat

pytestmark = pytest.mark.needs("vivid")

VIDIOC_QUERYBUF = 0xC0585609
CAPTURE, OUTPUT = 1, 2
MEMORY_DMABUF = 4
BOX = 100, 100, 300, 300
# GStreamer 1.22 sizes its encoded buffers for vicodec's default, so smaller frames fail.
CODEC_SIZE = 1280, 720
# GStreamer 1.22 restarts the decoder at its first header, which loses up to two frames, so all are
# key frames. If GStreamer is left to choose the format, Linux 6.12's vicodec crashes the kernel.
ENCODE = "v4l2fwhtenc extra-controls=c,video_gop_size=1 ! multifilesink"
DECODE = (
    "multifilesrc caps=video/x-fwht,width=1280,height=720,framerate=30/1 ! v4l2fwhtdec ! "
    "video/x-raw,format=NV12"
)


@pytest.fixture(scope="module", autouse=True)
def devices(plugin_environment):
    """Before GStreamer starts, since its V4L2 plugin makes an element for each codec it finds."""
    subprocess.run(["modprobe", "-a", "vicodec", "vkms"], check=True)
    folder = Path(plugin_environment["GST_PLUGIN_SYSTEM_PATH"])
    for name in "kms", "multifile":
        plugin = next(Path("/usr/lib").glob(f"*/gstreamer-1.0/libgst{name}.so"))
        (folder / plugin.name).symlink_to(plugin)
    os.environ.update({k: v for k, v in plugin_environment.items() if k.startswith("GST_")})


@pytest.fixture(autouse=True)
def late_vblanks(kernel_log):
    """vkms complains when an emulated CPU is too slow for its 60 Hz timer."""
    with kernel_log.allow("vblank timer overrun"):
        yield


def fd_info(fd, pid="self"):
    lines = Path(f"/proc/{pid}/fdinfo/{fd}").read_text().splitlines()
    return dict(line.split(":\t", 1) for line in lines)


def name_of(frame):
    """How the kernel's name for the frame's DMA-BUFs ends."""
    return f":{frame.buffer.buffer_id}"


def fds_in_queue(node, queue):
    """The DMA-BUFs that the kernel says a V4L2 queue's slots were given."""
    found = set()
    with contextlib.suppress(OSError):
        for index in range(32):
            request = struct.pack("II80x", index, queue)
            memory, fd = struct.unpack_from("60xIi", fcntl.ioctl(node, VIDIOC_QUERYBUF, request))
            if memory == MEMORY_DMABUF:
                found.add(fd)
    return found


def encoder_fds():
    """A codec's queues belong to an open file, so ask through those that GStreamer has."""
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            node = Path(os.readlink(f"/proc/self/fd/{fd}")).name
            if "encoder" in Path("/sys/class/video4linux", node, "name").read_text():
                yield from fds_in_queue(int(fd), OUTPUT)


def rgb(frame):
    out = np.empty((1, frame.image.height // 8, frame.image.width // 8, 3), np.uint8)
    neat.preprocess(frame, out, fit="stretch")
    return out[0].astype(int)


def annotate_into(sink, format, size, check, frames=3):
    """Run the camera through Annotate into `sink`. Each frame is checked before the next goes."""
    turn, seen = threading.Semaphore(), []

    def detect(sample, outputs):
        if sample.index < frames:
            turn.acquire(timeout=30)
        sample.detections = [neat.Detection(0, "box", 0.9, BOX, mask=mask)]

    def look(sample, outputs):
        check(sample.frame)
        seen.append(rgb(sample.frame))
        turn.release()

    mask = np.zeros(size[::-1], bool)
    mask[100:300, 100:300] = True
    camera = neat.CameraInput(0, *size, 5, format, timeout=120)
    stages = (
        media.Custom(detect, reads=()),
        neat.Annotate(),
        sink,
        media.Custom(look, cpu="explicit"),
    )
    with neat.Pipeline(camera, *stages) as pipe, neat.zero_copy():
        assert sum(1 for _ in pipe.run(frames=frames)) == frames
    # The camera's bars are the same from top to bottom, so only Annotate makes these differ.
    assert all(abs(picture[25, 25] - picture[50, 25]).max() > 40 for picture in seen)
    return seen


@pytest.mark.parametrize("io_mode", ["dmabuf-import", "auto"])
def test_a_model_runs_on_the_buffers_that_gst_launch_captures_into(launch, colours, io_mode):
    caps = "video/x-raw,format=NV12,width=320,height=180,framerate=5/1"
    pipe = media.standard(neat.ChannelSource("cam0", "latest", timeout=120), colours)
    with pipe, neat.zero_copy(), open("/dev/video0", "r+b", buffering=0) as node:
        pid = launch(f"v4l2src io-mode={io_mode} ! {caps} ! neatsink channel=cam0").pid
        queued = set()
        for sample in pipe.run(frames=30):
            assert (sample.frame.meta["copied"], len(sample.top)) == (False, 3)
            assert abs(rgb(sample.frame)[-1, 17] - (0, 191, 0)).max() < 8  # vivid's green bar
            if io_mode == "auto":
                assert sample.frame.segment.name == ""  # The driver's own memory, imported.
                return
            # This frame's slot may have another buffer by now, but the pool comes round.
            names = (fd_info(fd, pid)["name"] for fd in fds_in_queue(node, CAPTURE))
            queued |= {int(name.rpartition(":")[2]) for name in names}
            if sample.frame.buffer.buffer_id in queued:
                return
    pytest.fail(f"no frame lay in one of the buffers that the driver had: {queued}")


def test_the_display_scans_out_the_buffer_that_the_camera_filled():
    def is_shown(frame):
        state = next(Path("/sys/kernel/debug/dri").glob("*/state")).read_text()
        dmabufs = Path("/sys/kernel/debug/dma_buf/bufinfo").read_text()
        attached = rf"{name_of(frame)}\n(?:\t.*\n)*?\t(?:vkms)\n"
        return "imported=yes" in state and re.search(attached, dmabufs)

    sink = neat.GstSink("kmssink driver-name=vkms force-modesetting=true sync=false")
    annotate_into(sink, "BGRA", (640, 480), lambda frame: eventually(lambda: is_shown(frame)))


def encoder(folder, first=0):
    properties = {"multifilesink": {"location": folder / "%d", "index": first, "sync": False}}
    return neat.GstSink(ENCODE, properties=properties, timeout=60)


def decode(folder):
    """Each frame's pixels, from the decoder's own buffers."""
    properties = {"multifilesrc": {"location": folder / "%d"}}
    pipe, pictures = neat.Pipeline(neat.GstSource(DECODE, properties=properties, timeout=30)), []
    with pipe, neat.zero_copy():
        for sample in pipe:
            assert sample.frame.segment.name == ""  # Imported, and so in no segment.
            pictures.append(rgb(sample.frame))
    return pictures


def encoded_sizes(folder):
    """The width and the height in each FWHT frame's header."""
    return [struct.unpack_from(">12xII", path.read_bytes()) for path in sorted(folder.iterdir())]


def test_a_frame_goes_through_the_encoder_and_the_decoder_in_place(tmp_path):
    def is_queued(frame):
        with frame.buffer.use_fd(neat.MapMode.READ) as fd:
            return fd in encoder_fds()

    sink = encoder(tmp_path)
    sent = annotate_into(sink, "NV12", CODEC_SIZE, lambda f: eventually(lambda: is_queued(f)), 4)
    before, after = sent[-1], decode(tmp_path)[0]
    assert abs(before - after).mean() < 6
    assert abs(before - after)[25, 25].max() < 20


class Plain(neat.Source):
    """Four NV12 frames of one colour, in a segment."""

    def __init__(self, segment, width, height, chroma):
        self.frames = [segment.image(width, height, "NV12", matrix="bt601") for _ in range(4)]
        for frame in self.frames:
            with frame.map(neat.MapMode.WRITE) as mapping:
                mapping.planes[0][:], mapping.planes[1][:] = 128, chroma

    def samples(self):
        return (neat.Sample(frame.share(readonly=True)) for frame in self.frames)


def test_the_decoder_changes_its_resolution_and_a_padded_encoder_costs_a_shown_copy(tmp_path):
    """vicodec stores 728 rows as 736, so it would look for the chroma in the wrong place."""
    sent = {}
    with neat.Segment.create("frames", "16M") as segment:
        for first, height, chroma, copies in (0, 720, (90, 160), 0), (4, 728, (160, 90), 4):
            source = Plain(segment, 1280, height, chroma)
            with neat.Pipeline(source, encoder(tmp_path, first)) as pipe:
                assert len(pipe.plan().conversions) == copies // 4
                with neat.ConversionTraceCollector() as trace:
                    sent[height] = [rgb(sample.frame) for sample in pipe][-1]
            assert len(trace.records) == copies
    assert encoded_sizes(tmp_path) == [(1280, 720)] * 4 + [(1280, 728)] * 4
    decoded = decode(tmp_path)
    # GStreamer shows the padding of the second size too.
    assert (len(decoded[0]), len(decoded[-1])) == (720 // 8, 736 // 8)
    assert abs(decoded[0] - sent[720]).max() < 12
    assert abs(decoded[-1][:80] - sent[728][:80]).max() < 12


@pytest.mark.parametrize("recipe", range(3), ids=["gst-launch", "display", "codec"])
def test_the_manuals_recipes(recipe, launch, colours, monkeypatch, capsys):
    monkeypatch.chdir(colours.parent)
    colours.rename("model.onnx")
    if recipe == 0:
        launch(examples("docs/media.md", "sh")[0].removeprefix("gst-launch-1.0").replace("\\", ""))
    exec(examples("docs/media.md")[recipe].replace("frames=100", "frames=4"), names := {})
    assert names["sample"].index >= 1
    assert ("1280 720" in capsys.readouterr().out) == (recipe == 2)
    names.clear()
