"""What SOURCE names on the command line: a file, a camera or a stream."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import stat
from collections.abc import Sequence
from typing import Any

import click

import neatctl as neat
from neatctl._text import redact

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


def make(given: Sequence[str], options: dict[str, Any]) -> dict[str, neat.Source]:
    """Return the sources by name. Each option goes to those of its kind, and needs one."""
    kinds = sorted(set(map(kind, given)))
    what = " or a ".join(kinds)
    for owner, flags in ("camera", _CAMERA_ONLY), ("file", _FILE_ONLY):
        for name, flag in flags.items():
            if owner not in kinds and options[name] is not None:
                raise neat.InvalidArgumentError(f"{flag} is for a {owner}, but SOURCE is a {what}")
    if options["reconnect"] and "stream" not in kinds:
        raise neat.InvalidArgumentError(f"--reconnect is for a stream, but SOURCE is a {what}")
    if options["max_fps"] is not None and not {"camera", "stream"} & {*kinds}:
        raise neat.InvalidArgumentError(
            "--max-fps is for a camera or a stream. A file loses no frame"
        )
    made: dict[str, neat.Source] = {}
    for source in given:
        first = redact(source)
        names = itertools.chain([first], (f"{first} #{number}" for number in itertools.count(2)))
        # "max_fps" is an argument of `Merge`, so it can't name a stream.
        name = next(name for name in names if name not in made and name != "max_fps")
        made[name] = _make_one(source, options)
    return made


def _make_one(source: str, options: dict[str, Any]) -> neat.Source:
    what, fallback = kind(source), options["allow_cpu_fallback"]
    if what == "stream":
        return neat.GstSource(source, allow_cpu_fallback=fallback, reconnect=options["reconnect"])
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
