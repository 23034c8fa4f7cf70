"""What SOURCE names on the command line: a file, a camera or a stream."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from typing import Any

import click

import neatctl as neat

_CAMERA_ONLY = {"resolution": "--resolution", "fps": "--fps", "format": "--format"}
_FILE_ONLY = {
    "matrix": "--matrix",
    "range": "--range",
    "transfer": "--transfer",
    "rotation": "--rotation",
    "decoder_threads": "--decoder-threads",
}


def kind(source: str) -> str:
    """Return "camera", "stream", "folder" or "file". A glob counts as a folder."""
    if re.match(r"(?i)rtsps?[tuh]?://", source):
        return "stream"
    # A camera that is unplugged has no node, and should be missed as a camera.
    if re.match(r"libcamera:|/dev/video\d+$|/dev/v4l/", source):
        return "camera"
    with contextlib.suppress(OSError, ValueError):
        if stat.S_ISCHR(os.stat(source).st_mode) and "/video" in os.path.realpath(source):
            return "camera"
    is_glob = "*" in source and "://" not in source and not os.path.lexists(source)
    return "folder" if is_glob or os.path.isdir(source) else "file"


def make(options: dict[str, Any]) -> neat.Source:
    source, fallback = options["source"], options["allow_cpu_fallback"]
    what = kind(source)
    for owner, flags in ("camera", _CAMERA_ONLY), ("file", _FILE_ONLY):
        for name, flag in flags.items():
            if what != owner and options[name] is not None:
                raise neat.InvalidArgumentError(f"{flag} is for a {owner}, but SOURCE is a {what}")
    if what == "stream":
        return neat.GstSource(source, allow_cpu_fallback=fallback, reconnect=options["reconnect"])
    if options["reconnect"]:
        raise neat.InvalidArgumentError(f"--reconnect is for a stream, but SOURCE is a {what}")
    if what == "folder":
        return neat.Images(source)
    if what == "camera":
        mode = {name: options[name] for name in ("fps", "format") if options[name] is not None}
        mode |= zip(("width", "height"), options["resolution"] or (), strict=False)
        return neat.CameraInput(source, allow_cpu_fallback=fallback, **mode)
    return neat.VideoFile(
        source,
        threads=options["decoder_threads"],
        rotation=options["rotation"] and int(options["rotation"]),
        matrix=options["matrix"],
        range=options["range"],
        transfer=options["transfer"],
    )


def parse_sides(_: object, __: object, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX*,]\s*(\d{1,9})\s*)?", text)):
        raise click.BadParameter(f"{text!r} is not a size such as 640 or 640x384")
    return int(match[1]), int(match[2] or match[1])
