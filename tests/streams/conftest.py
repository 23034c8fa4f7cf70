import contextlib
import subprocess
from pathlib import Path

import pytest
from pipeline import media
from pipeline.fixtures import clip, colours, nothing_leaks  # noqa: F401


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
        stream.options = {"tune": "zerolatency", "preset": "ultrafast", "g": "5"}

    path = tmp_path_factory.mktemp("rtsp") / "green.mp4"
    return media.video(path, [media.solid(media.GREEN)] * 3000, prepare=live)


@pytest.fixture
def serve(green_film):
    with contextlib.ExitStack() as stack:

        def start(*login, video=green_film):
            stack.callback((server := Server(video, login)).kill)
            return server

        yield start
