"""Gives a source's frames the tags of a local file that GStreamer's demuxers drop."""

from __future__ import annotations

import functools
import os
import re
import urllib.parse
from typing import Any

from neatctl._libraries import require
from neatctl.errors import UnsupportedError
from neatctl.memory.foreign.borrow import crop_corners
from neatctl.pipeline.errors import SourceError
from neatctl.stages.gst.bridge import Bridge, Element, Frame, picture_format
from neatctl.stages.video.container import Display, read_displays

# GStreamer classes these as effects, but they neither turn nor mirror a picture.
_MOVE_NO_PIXEL = ("videorate", "deinterlace", "videobalance", "gamma", "videomedian")
_MOVE_ONLY_EDGES = ("videocrop", "aspectratiocrop", "videobox")


class FileBridge(Bridge):
    """Reads each file's header again with PyAV, if that is installed, at the first frame."""

    @functools.cached_property
    def _displays(self) -> set[Display]:
        elements = self.elements()
        uris = (urllib.parse.urlsplit(element.file) for element in elements if element.file)
        paths = [os.fsdecode(urllib.parse.unquote_to_bytes(uri.path)) for uri in uris]
        paths = list(filter(os.path.isfile, paths))  # A second reader would empty a pipe.
        if not paths or not any("Demux" in element.kind for element in elements):
            return set()
        try:
            av = require("av", "reading a container's tags", oldest=(14, 1))
        except UnsupportedError:
            return set()
        return {display for path in paths for display in read_displays(av, path)}

    @functools.cached_property
    def _crop_obstacle(self) -> str:
        return self._find_obstacle(harmless=_MOVE_NO_PIXEL)

    @functools.cached_property
    def _orientation_obstacle(self) -> str:
        return self._find_obstacle(harmless=_MOVE_NO_PIXEL + _MOVE_ONLY_EDGES)

    def _find_obstacle(self, harmless: tuple[str, ...]) -> str:
        """Why a file's tag may not hold for the frames, if it may not."""
        if len({(d.crop, d.rotation, d.mirror) for d in self._displays}) > 1:
            return "the video streams differ in that"
        editors = [e.factory for e in self.elements() if _edits(e) and e.factory not in harmless]
        return f"{editors[0]} may have changed the picture" if editors else ""

    def _frame(self, frame: Any) -> Frame:
        picture = frame.picture
        size = picture.width, picture.height
        for display in self._displays:
            if not (picture.rotation or picture.mirror):
                self._orient(picture, display)
            # Of a frame with the cropped size, GStreamer has applied the crop.
            top, bottom, left, right = display.crop
            cropped = display.size[0] - left - right, display.size[1] - top - bottom
            if any(display.crop) and (picture.width, picture.height) != cropped:
                if self._crop_obstacle or size != display.size:
                    raise _refusal(
                        "crop", self._crop_obstacle or "the frames are now {}x{}".format(*size)
                    )
                _crop(picture, display.crop)
        return super()._frame(frame)

    def _orient(self, picture: Any, display: Display) -> None:
        # A rotation alone is no reason to refuse: videoflip removes a tag that it has applied.
        if not self._orientation_obstacle:
            picture.rotation, picture.mirror = display.rotation, display.mirror
        elif display.mirror:
            raise _refusal("mirror", self._orientation_obstacle)


def _edits(element: Element) -> bool:
    """Whether it may turn, cut or move the picture, or retag it. A converter keeps the whole."""
    is_effect = "Video" in element.kind and re.search("Effect|Editor|Compositor", element.kind)
    return bool(is_effect) or element.factory == "taginject"


def _crop(picture: Any, margins: tuple[int, ...]) -> None:
    whole = picture_format(picture, in_buffer=False)
    part, corners = crop_corners(whole, *margins)
    picture.width, picture.height = part.width, part.height
    for index, (plane, (row, column)) in enumerate(zip(whole.planes, corners, strict=True)):
        column_bytes = plane.row_bytes // plane.shape[1]
        picture.offsets[index] += row * picture.strides[index] + column * column_bytes


def _refusal(tag: str, why: str) -> SourceError:
    return SourceError(
        f"the file states a {tag} that GStreamer drops, and neat can't apply it, since {why}. Read "
        "the file with VideoFile"
    )
