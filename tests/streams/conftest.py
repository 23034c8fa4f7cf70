import contextlib
import os
import subprocess
from fractions import Fraction
from pathlib import Path

import av
import pytest
from support import media
from support.fixtures import clip, colours, nothing_leaks  # noqa: F401


class Server:
    """GStreamer's RTSP server on loopback, in a process of its own."""

    def __init__(self, video, login):
        self._video, self._login, self.port = video, login, 0
        self.start()

    def start(self):
        script = Path(__file__).with_name("rtsp_server.py")
        command = ["/usr/bin/python3", script, self._video, str(self.port), *self._login]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())

    def kill(self):
        self.process.kill()
        with self.process:
            pass

    def url(self, login="", scheme="rtsp", path="clip"):
        return f"{scheme}://{login}{'@' * bool(login)}127.0.0.1:{self.port}/{path}"


@pytest.fixture(scope="session")
def green_film(tmp_path_factory):
    """Two minutes, so that no test sees its end."""

    def live(stream):
        stream.options = {"tune": "zerolatency"}

    folder = tmp_path_factory.mktemp("rtsp")
    start = media.video(folder / "start.mp4", [media.solid(media.GREEN)] * 5, prepare=live)
    with av.open(str(start)) as source, av.open(str(folder / "green.mp4"), "w") as film:
        stream = film.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(p), p.is_keyframe) for p in source.demux() if p.size]
        for index, (data, is_keyframe) in enumerate(packets * 600):
            packet = av.Packet(data)
            packet.stream, packet.is_keyframe = stream, is_keyframe
            packet.time_base, packet.pts, packet.dts = Fraction(1, 25), index, index
            film.mux(packet)
    return folder / "green.mp4"


@pytest.fixture
def serve(green_film):
    with contextlib.ExitStack() as stack:

        def start(*login, video=green_film):
            stack.callback((server := Server(video, login)).kill)
            return server

        yield start


@pytest.fixture(scope="session")
def plugin_environment(tmp_path_factory):
    """Where GStreamer's tools find libgstneat.so. They get few others, so the scan is quick."""
    folder = tmp_path_factory.mktemp("plugins")
    for name in "coreelements", "videotestsrc", "video4linux2", "jpeg", "isomp4":
        plugin = next(Path("/usr/lib").glob(f"*/gstreamer-1.0/libgst{name}.so"))
        (folder / plugin.name).symlink_to(plugin)
    return {
        "GST_PLUGIN_SYSTEM_PATH": str(folder),
        "GST_PLUGIN_PATH": str(media.ROOT / "build/libneat/gst"),
        "GST_REGISTRY": str(folder / "registry"),
        "GST_REGISTRY_FORK": "no",
        "G_DEBUG": "fatal-warnings",
        "LC_ALL": "C",
    }


@pytest.fixture
def launch(plugin_environment):
    """Starts gst-launch-1.0 on a line, and kills it at the end of the test."""
    with contextlib.ExitStack() as stack:

        def start(line):
            process = subprocess.Popen(
                ["gst-launch-1.0", "--no-fault", *line.split()],
                env=os.environ | plugin_environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start
