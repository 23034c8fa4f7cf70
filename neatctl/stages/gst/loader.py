"""Loads the optional bridge to GStreamer, or says what to install."""

from __future__ import annotations

import importlib
import json
import os
import shlex
from typing import Any
from urllib.parse import unquote

from neatctl._native import decode, encode, ffi
from neatctl.errors import UnsupportedError

_RUNTIME = "libgstreamer-plugins-base1.0-0"
_HEADERS = "pkg-config libgstreamer-plugins-base1.0-dev"

_run_by: int | None = None


class GStreamerMissing(UnsupportedError):
    """`problem` says why there is no GStreamer to use, and `fix` has the commands that get it."""

    def __init__(self, problem: str, fix: tuple[str, ...] = ()) -> None:
        run = f" On Debian or Ubuntu, run: {' && '.join(fix)}" if fix else ""
        super().__init__(f"{problem}.{run}")
        self.problem, self.fix = problem, fix

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.fix)


def require() -> Any:
    """Return the bridge's cffi module. This is quick, and starts nothing."""
    need = "cameras and streams need GStreamer 1.20 or later"
    try:
        return importlib.import_module("_neat_gst")
    except ModuleNotFoundError:
        fix = f"sudo apt install {_HEADERS}", _rebuild()
        raise GStreamerMissing(f"{need}, and neat was built without it", fix) from None
    except ImportError as error:
        problem = f"{need}, which can't be loaded ({error})"
        raise GStreamerMissing(problem, (f"sudo apt install {_RUNTIME}",)) from None


def load(*, to_run: bool = False) -> Any:
    """The same, with GStreamer started.

    A run leaves threads in GLib. A forked child lacks them, so any call could wait for ever: for
    one of them, or for a lock that one held.
    """
    global _run_by
    if _run_by not in (None, os.getpid()):
        raise UnsupportedError(
            "GStreamer can't run in a process that was forked after its parent had run it. "
            'Fork first, or use multiprocessing.get_context("spawn")'
        )
    module = require()
    if failure := module.lib.bridge_init():
        raise GStreamerMissing(f"GStreamer won't start: {decode(failure)}")
    if to_run:
        _run_by = os.getpid()
    return module


def _rebuild() -> str:
    """The command that builds this package again, from wherever pip took it."""
    from importlib import metadata

    source = "."
    try:
        origin = json.loads(metadata.distribution("neatctl").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    if "dir_info" in origin:
        source = unquote(origin["url"].removeprefix("file://"))
    elif "vcs_info" in origin:
        source = f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return f"pip install --force-reinstall --no-deps --no-cache-dir {shlex.quote(source)}"


def take_text(text: Any) -> str:
    """Return a string that the bridge made, and free it."""
    try:
        return decode(text)
    finally:
        require().lib.bridge_free_text(text)


def version() -> str:
    return take_text(load().lib.bridge_version())


def has_element(factory: str, with_property: str | None = None) -> bool:
    wanted = ffi.NULL if with_property is None else encode(with_property)
    return bool(load().lib.bridge_has(encode(factory), wanted))
