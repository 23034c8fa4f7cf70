"""What the built-in stages share: checks of their arguments, and words for their plans."""

import os
import stat

from neatctl._native import integer, lib
from neatctl._text import printable
from neatctl.errors import NeatError
from neatctl.memory.image import ImageFormat


def check_threads(threads: int | None) -> int | None:
    return None if threads is None else integer(threads, "threads", 1, lib.NEAT_THREADS_MAX)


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
