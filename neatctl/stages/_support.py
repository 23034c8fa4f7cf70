"""What the built-in stages share: checks of their arguments, and words for their plans."""

import os
import stat

from neatctl._native import integer, lib
from neatctl._text import printable
from neatctl.errors import InvalidArgumentError, NeatError
from neatctl.memory.image import ImageFormat, positive_number

_GAP_MIN_SECONDS, _GAP_MAX_SECONDS = 0.001, 3600
_FPS_MAX = 1000


def check_threads(threads: int | None) -> int | None:
    return None if threads is None else integer(threads, "threads", 1, lib.NEAT_THREADS_MAX)


def check_fps(fps: float) -> float:
    rate = positive_number(fps, "fps")
    if not 1 / _GAP_MAX_SECONDS <= rate <= _FPS_MAX:
        raise InvalidArgumentError(f"fps is {fps}. Give from 1 an hour to {_FPS_MAX}")
    return rate


class Pace:
    """Gives the frames of an output rising times, from 0."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._last: tuple[float | None, float] | None = None

    def place(self, pts: float | None) -> float:
        """Keep the source's pace, gaps included. Where its time is missing or jumps, step on."""
        seconds = 0.0
        if self._last:
            before, seconds = self._last
            gap = 0 if pts is None or before is None else pts - before
            seconds += gap if _GAP_MIN_SECONDS < gap < _GAP_MAX_SECONDS else 1 / self._fps
        self._last = pts, seconds
        return seconds


def picture_settings(image: ImageFormat) -> dict[str, str]:
    """What a source's plan says of how its pictures are read."""
    settings = {}
    if image.format == "GRAY8":
        settings = {"range": image.range}
    elif not image.is_rgb:
        settings = {"matrix": image.matrix, "range": image.range}
    if image.rotation or image.mirror:
        settings["rotation"] = f"{image.rotation}{', mirrored' if image.mirror else ''}"
    if image.pixel_aspect != 1:
        settings["pixel_aspect"] = f"{image.pixel_aspect:.4g}"
    if image.transfer != "sdr":
        peak = f", up to {image.peak_nits:g} nits" if image.peak_nits else ""
        settings["transfer"] = image.transfer + peak
    if image.primaries != ("bt709" if image.transfer == "sdr" else "bt2020"):
        settings["primaries"] = image.primaries
    return settings


def quoted(path: str) -> str:
    return f"'{printable(path)}'"


def check_file(path: str | os.PathLike[str], what: str, error: type[NeatError]) -> str:
    """Return the path as text, or say why it is no file to read. A pipe will do."""
    text = os.fsdecode(path)
    try:
        status = os.stat(text)
    except (OSError, ValueError) as cause:
        problem = str(getattr(cause, "strerror", cause)).lower()
        if "://" in text:
            # The message leaves the URL out, since it may hold a password.
            way = "Download it, or use GstSource" if what == "video" else "Download it"
            raise error(f"the {what} is a URL, but only files are read. {way}") from None
    else:
        if stat.S_ISDIR(status.st_mode):
            problem = "it is a folder"
        elif stat.S_ISREG(status.st_mode) and not status.st_size:
            problem = "the file is empty"
        elif not os.access(text, os.R_OK):
            problem = "permission denied"
        else:
            return text
    raise error(f"can't read the {what} {quoted(text)}: {problem}")
