"""The stage that draws a sample's answers on its frame."""

from __future__ import annotations

import colorsys
import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import neatctl as neat
from neatctl._libraries import require
from neatctl._text import printable
from neatctl.stages._support import quoted
from neatctl.stages.drawing.canvas import Canvas, Colour

_LINES_MAX = 3
_LABEL_MAX = 60
_HUE_STEP = 0.618  # The golden ratio gives neighbouring classes hues that are far apart.
_MASK_OPACITY = np.float32(0.45)
_POINT_SCORE_MIN = 0.5
_BLACK = 0.0, 0.0, 0.0


class Annotate(neat.Stage):
    """Draw boxes, labels, masks, key points and a classifier's best answers on the frame.

    It draws in place, in the frame's own pixel format, so the planner copies the frame only if it
    is read-only. `font` is a TrueType file, for labels in scripts that Pillow's own font lacks.
    """

    def __init__(self, *, font: str | os.PathLike[str] | None = None) -> None:
        require("PIL", "drawing results", oldest=(11, 3))
        self._font = None if font is None else os.fsdecode(font)
        try:
            _load_font(self._font, 10)
        except OSError as error:
            raise neat.InvalidArgumentError(
                f"can't load the font {quoted(str(self._font))} ({error}). Give a .ttf or .otf file"
            ) from None

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        if context.frame is None:
            raise neat.PlanError(f"{self.name} needs a frame, but the stages before it give none")
        return neat.MemoryContract(cpu="explicit", reads=["frame"], in_place=True, any_frame=True)

    def process(self, sample: neat.Sample, outputs: list[Any]) -> None:
        frame = sample.frame
        assert frame is not None
        assert frame.image is not None
        if not (sample.detections or sample.top):
            return
        with frame.map(neat.MapMode.READ_WRITE) as mapping:
            _Painter(Canvas(frame.image, mapping.planes), self._font).paint(sample)


class _Painter:
    """Draws one frame, with lines and text in proportion to its size."""

    def __init__(self, canvas: Canvas, font: str | None) -> None:
        self._canvas, self._font = canvas, font
        self._text_height = max(min(canvas.width, canvas.height) // 28, 10)
        self._thickness = max(self._text_height // 8, 2)

    def paint(self, sample: neat.Sample) -> None:
        found = _flatten(sample.detections or ())
        for detection in found:
            if detection.mask is not None:
                self._mask(detection.mask, _colour(detection))
        for detection in found:
            self._box(detection)
            if detection.keypoints is not None:
                self._points(np.asarray(detection.keypoints), _colour(detection))
        for line, answer in enumerate((sample.top or [])[:_LINES_MAX]):
            self._label(answer, 0, (line + 1) * _line_height(self._text_height))

    def _mask(self, stored: NDArray[np.bool_], colour: Colour) -> None:
        mask = self._canvas.upright(np.asarray(stored, bool))
        if mask.shape != (self._canvas.height, self._canvas.width):
            raise neat.InvalidArgumentError(
                f"a mask has the shape {stored.shape}, but must have the frame's height and width"
            )
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        if len(rows):
            inside = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            self._canvas.blend(int(columns[0]), int(rows[0]), inside * _MASK_OPACITY, colour)

    def _box(self, detection: neat.Detection) -> None:
        canvas, line, colour = self._canvas, self._thickness, _colour(detection)
        corners = np.sort(canvas.place(detection.box), axis=0)
        size = canvas.width, canvas.height
        if np.isnan(corners).any() or (corners[0] > size).any() or (corners[1] < 0).any():
            return
        inside = corners.clip(0, size)
        left, top, right, bottom = map(round, inside.ravel().tolist())
        canvas.fill(left, top, right, min(top + line, bottom), colour)
        canvas.fill(left, max(bottom - line, top), right, bottom, colour)
        canvas.fill(left, top, min(left + line, right), bottom, colour)
        canvas.fill(max(right - line, left), top, right, bottom, colour)
        self._label(detection, left, top)

    def _points(self, points: NDArray[Any], colour: Colour) -> None:
        if points.shape[-1] > 2:
            points = points[points[:, 2] >= _POINT_SCORE_MIN]
        points, radius = points[np.isfinite(points).all(axis=1)], self._thickness
        for x, y in self._canvas.place(points[:, :2]).tolist():
            x, y = round(x), round(y)
            self._canvas.fill(x - radius, y - radius, x + radius, y + radius, colour)

    def _label(self, answer: neat.Prediction, left: int, bottom: int) -> None:
        glyphs = _render(f" {_caption(answer)} ", self._font, self._text_height)
        height, width = glyphs.shape
        left, top = max(min(left, self._canvas.width - width), 0), max(bottom - height, 0)
        self._canvas.fill(left, top, left + width, top + height, _colour(answer))
        self._canvas.blend(left, top, glyphs, _BLACK)


def _flatten(detections: Sequence[neat.Detection]) -> list[neat.Detection]:
    """In the order of drawing: the best last, and each before what was found inside it."""
    flat = []
    for detection in reversed(detections):
        inner = detection.result.detections if detection.result else None
        flat += [detection, *_flatten(inner or ())]
    return flat


def _caption(answer: neat.Prediction) -> str:
    text = f"{printable(answer.label)[:_LABEL_MAX]} {answer.score:.2f}"
    result = answer.result if isinstance(answer, neat.Detection) else None
    if result is not None and result.top:
        return f"{text}: {_caption(result.top[0])}"
    if result is not None and "text" in result.meta:
        return f"{text}: {printable(str(result.meta['text']))[:_LABEL_MAX]}"
    return text


def _colour(answer: neat.Prediction) -> Colour:
    return colorsys.hsv_to_rgb(answer.index * _HUE_STEP % 1, 0.6, 1)


def _line_height(text_height: int) -> int:
    return text_height * 7 // 5


@functools.lru_cache(maxsize=16)
def _load_font(path: str | None, size: int) -> Any:
    from PIL import ImageFont

    return ImageFont.load_default(size) if path is None else ImageFont.truetype(path, size)


@functools.lru_cache(maxsize=128)
def _render(text: str, path: str | None, size: int) -> NDArray[np.float32]:
    """The opacity of each pixel of a line of text."""
    from PIL import Image, ImageDraw

    font = _load_font(path, size)
    line = Image.new("L", (round(font.getlength(text)), _line_height(size)))
    ImageDraw.Draw(line).text((0, size // 12), text, 255, font)
    return np.asarray(line, np.float32) / np.float32(255)
