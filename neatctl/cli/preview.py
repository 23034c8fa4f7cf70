"""neatctl run --preview: a video of the frames, with the results drawn on them."""

from __future__ import annotations

import colorsys
import contextlib
import os
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

import neatctl as neat
from neatctl._text import printable
from neatctl.cli.dump import upright_size
from neatctl.stages._support import quoted, require

CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
# Each frame reaches the file with all that is needed to play it, so a kill loses only the last.
_FRAGMENTS = {"movflags": "empty_moov+default_base_moof+frag_every_frame", "flush_packets": "1"}
_STREAMED = {
    "mp4": _FRAGMENTS,
    "mov": _FRAGMENTS,
    "matroska": {"cluster_time_limit": "0", "flush_packets": "1"},
}
_TICK = Fraction(1, 60_000)
_USUAL_FPS = 30
_GAP_MAX_SECONDS = 3600
_LINES_MAX = 3
_LABEL_MAX = 60
_GOLDEN = 0.618  # Hues this far round the colour wheel set neighbouring classes far apart.
_BT709 = _LIMITED = 1  # In FFmpeg's enums.


class Preview:
    """The video has the size of the first frame, upright. Later sizes are fitted into it."""

    def __init__(self, path: str) -> None:
        self._av = require("av", "--preview", oldest=(14, 1))
        self._pil = [require(f"PIL.{m}", "--preview") for m in ("Image", "ImageDraw", "ImageFont")]
        self._path = path
        self._stream: Any = None
        self._last: tuple[float | None, int] | None = None
        with open(path, "wb"):  # FFmpeg would not try until the first frame.
            pass
        kind = CONTAINERS[os.path.splitext(path)[1].lower()]
        self._container = self._av.open(
            f"file:{path}", "w", kind, container_options=_STREAMED[kind]
        )

    def __enter__(self) -> Preview:
        return self

    def __exit__(self, *_: object) -> None:
        """Write the last frames and the index."""
        with self._writing(), self._container:
            if self._stream:
                self._container.mux(self._stream.encode())

    def add(self, sample: neat.Sample) -> None:
        assert sample.frame is not None
        assert sample.frame.image is not None
        if self._stream is None:
            self._start(*upright_size(sample.frame.image))
        affine = neat.preprocess(sample.frame, self._pixels, pad=0)
        canvas = self._pil[0].fromarray(self._pixels[0])
        self._draw(self._pil[1].Draw(canvas), sample, affine)
        frame = self._av.VideoFrame.from_ndarray(np.asarray(canvas), "rgb24")
        frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
        frame.pts, frame.time_base = self._stamp(sample.pts), _TICK
        with self._writing():
            self._container.mux(self._stream.encode(frame))

    def _start(self, width: int, height: int) -> None:
        width, height = width + width % 2, height + height % 2  # For 4:2:0.
        if "libx264" in self._av.codecs_available:
            options = {"preset": "veryfast", "tune": "zerolatency"}
            stream = self._container.add_stream("libx264", _USUAL_FPS, options)
        else:
            stream = self._container.add_stream("mpeg4", _USUAL_FPS, bit_rate=width * height * 8)
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        codec = stream.codec_context
        codec.time_base, codec.colorspace, codec.color_range = _TICK, _BT709, _LIMITED
        self._stream, self._pixels = stream, np.empty((1, height, width, 3), np.uint8)
        self._text_height = max(min(width, height) // 28, 10)
        self._font = self._pil[2].load_default(self._text_height)

    def _stamp(self, pts: float | None) -> int:
        """Keep the source's pace, gaps included. Where its time is missing or jumps, step on."""
        ticks = 0
        if self._last:
            before, ticks = self._last
            gap = 0 if pts is None or before is None else pts - before
            ticks += round((gap if 0.001 < gap < _GAP_MAX_SECONDS else 1 / _USUAL_FPS) / _TICK)
        self._last = pts, ticks
        return ticks

    def _draw(self, draw: Any, sample: neat.Sample, affine: neat.Affine) -> None:
        to_canvas = np.linalg.inv([*affine.matrix, (0, 0, 1)])[:2]
        for found in reversed(sample.detections or ()):  # The best on top.
            x0, y0, x1, y1 = found.box
            corners = np.sort(to_canvas @ [[x0, x1], [y0, y1], [1, 1]])
            box = corners.T.ravel().round().tolist()
            draw.rectangle(box, outline=_colour(found), width=max(self._text_height // 8, 2))
            self._label(draw, found, box[0], box[1] - self._line_height)
        for line, answer in enumerate((sample.top or [])[:_LINES_MAX]):
            self._label(draw, answer, 0, line * self._line_height)

    @property
    def _line_height(self) -> int:
        return self._text_height * 7 // 5

    def _label(self, draw: Any, answer: neat.Prediction, x: float, y: float) -> None:
        text = f" {printable(answer.label)[:_LABEL_MAX]} {answer.score:.2f} "
        length = draw.textlength(text, self._font)
        x, y = max(min(x, self._stream.width - length), 0), max(y, 0)
        draw.rectangle((x, y, x + length, y + self._line_height - 1), fill=_colour(answer))
        draw.text((x, y + self._text_height // 12), text, "black", self._font)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            name = quoted(self._path)
            raise neat.NeatError(f"can't write the preview {name}: {error.strerror}") from None


def _colour(answer: neat.Prediction) -> tuple[int, ...]:
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(answer.index * _GOLDEN % 1, 0.6, 1))
