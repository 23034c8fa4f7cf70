"""The stage that encodes frames into a video file."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

import neatctl as neat
from neatctl import _files
from neatctl._libraries import require
from neatctl.stages._support import Pace, check_fps, quoted

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
# Each frame reaches the file with all that is needed to play it, so a kill loses only the last.
_FRAGMENTS = {"movflags": "empty_moov+default_base_moof+frag_every_frame", "flush_packets": "1"}
_STREAMED = {
    "mp4": _FRAGMENTS,
    "mov": _FRAGMENTS,
    "matroska": {"cluster_time_limit": "0", "flush_packets": "1"},
}
_TICK = Fraction(1, 60_000)
# Each matrix's value in FFmpeg's enum, and its name in PyAV.
_MATRICES = {"bt709": (1, "ITU709"), "bt601": (6, "ITU601")}
_LIMITED = 1


class VideoWriter(neat.Stage):
    """Encode each frame, upright, into an .mp4, .mov or .mkv file, on the CPU.

    The video has the first frame's size, and later sizes are fitted into it. It keeps the source's
    pace; `fps` is for frames that have no time. The file is not touched before the first frame.
    """

    def __init__(self, path: str | os.PathLike[str], *, fps: float = 30) -> None:
        self.path = os.fsdecode(path)
        self._suffix = os.path.splitext(self.path)[1].lower()
        if self._suffix not in _CONTAINERS:
            raise neat.InvalidArgumentError(
                f"can't tell what to write to {quoted(self.path)}. Give a name that ends in .mp4, "
                ".mov or .mkv"
            )
        self._fps = check_fps(fps)
        self._av = require("av", "writing video", oldest=(14, 1))
        self._codec = "libx264" if "libx264" in self._av.codecs_available else "mpeg4"

    def open(self) -> None:
        if _is_being_read(self.path):
            raise neat.InvalidArgumentError(
                f"{self.name} would overwrite {quoted(self.path)}, which this program is reading. "
                "Give it another name"
            )
        _files.check_writable(self.path)
        self._container: Any = None
        self._stream: Any = None
        self._pace = Pace(self._fps)

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        if context.frame is None:
            raise neat.PlanError(f"{self.name} needs a frame, but the stages before it give none")
        settings = {"file": self.path, "codec": self._codec}
        return neat.MemoryContract(
            engine="ffmpeg", cpu="explicit", reads=["frame"], any_frame=True, settings=settings
        )

    def process(self, sample: neat.Sample, outputs: list[Any]) -> None:
        assert sample.frame is not None
        assert sample.frame.image is not None
        with self._writing():
            if self._stream is None:
                self._start(sample.frame.image)
            picture = self._picture(sample.frame, sample.frame.image)
            picture.pts, picture.time_base = round(self._pace.place(sample.pts) / _TICK), _TICK
            self._container.mux(self._stream.encode(picture))

    def close(self) -> None:
        """Write the last frames and the index."""
        container, stream, self._container, self._stream = self._container, self._stream, None, None
        if container is not None:
            with self._writing(), container:
                if stream is not None:
                    container.mux(stream.encode())

    def _start(self, image: neat.ImageFormat) -> None:
        sides = max(round(image.width * image.pixel_aspect), 1), image.height
        width, height = (side + side % 2 for side in sides[:: -1 if image.rotation % 180 else 1])
        kind, rate = _CONTAINERS[self._suffix], max(round(self._fps), 1)
        self._container = self._av.open(
            f"file:{self.path}", "w", kind, container_options=_STREAMED[kind]
        )
        if self._codec == "libx264":
            options = {"preset": "veryfast", "tune": "zerolatency"}
            stream = self._container.add_stream("libx264", rate, options)
        else:
            stream = self._container.add_stream("mpeg4", rate, bit_rate=width * height * 8)
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        self._matrix = image.matrix if image.matrix in _MATRICES else "bt709"
        codec = stream.codec_context
        codec.time_base, codec.color_range = _TICK, _LIMITED
        codec.colorspace = _MATRICES[self._matrix][0]
        self._stream, self._rgb = stream, np.empty((1, height, width, 3), np.uint8)

    def _picture(self, frame: neat.Tensor, image: neat.ImageFormat) -> Any:
        """Make the encoder's input. Frames that are 4:2:0 already skip the way through RGB."""
        width, height = self._stream.width, self._stream.height
        form = image.width, image.height, image.matrix, image.range, image.transfer
        if (
            image.format not in ("I420", "NV12")
            or form != (width, height, self._matrix, "limited", "sdr")
            or image.primaries != "bt709"
            or (image.rotation, image.mirror, image.pixel_aspect) != (0, False, 1)
        ):
            neat.preprocess(frame, self._rgb, pad=0, antialias=True)
            return self._av.VideoFrame.from_ndarray(self._rgb[0], "rgb24").reformat(
                format="yuv420p", dst_colorspace=_MATRICES[self._matrix][1], dst_color_range="MPEG"
            )
        picture = self._av.VideoFrame(width, height, "yuv420p")
        with frame.map(neat.MapMode.READ) as mapping:
            luma, *chroma = mapping.planes
            if image.format == "NV12":
                chroma = list(chroma[0].transpose(2, 0, 1))
            for plane, pixels in zip(picture.planes, (luma, *chroma), strict=True):
                np.ndarray(pixels.shape, np.uint8, plane, 0, (plane.line_size, 1))[...] = pixels
            del luma, chroma, pixels  # A mapping stays open for as long as an array views it.
        return picture

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            name = quoted(self.path)
            raise neat.NeatError(f"can't write the video {name}: {error.strerror}") from None


def _is_being_read(path: str) -> bool:
    """Whether this process has the file open only to read it, as a source that is open has."""
    if not os.path.isfile(path) or not os.path.isdir("/proc/self/fd"):
        return False
    status = os.stat(path)
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # It has been closed since.
            mode = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
            if mode == os.O_RDONLY and os.path.samestat(os.fstat(fd), status):
                return True
    return False
