"""Choosing the runtime for a model file."""

from __future__ import annotations

import os

from neatctl._libraries import require
from neatctl.errors import InvalidArgumentError, NotFoundError, UnsupportedError
from neatctl.runtimes.runtime import Runtime

_ENTRY_POINTS = "neatctl.runtimes"
# Each is the name of a module here, with its class and the extra that installs its library.
_BUILT_IN = {"onnx": ("OnnxRuntime", "video"), "litert": ("LiteRT", "litert")}
_SUFFIXES = {".onnx": "onnx", ".ort": "onnx", ".tflite": "litert"}


def find_runtime(path: str, runtime: str | type[Runtime] | None) -> type[Runtime]:
    """Return the runtime that was named, or else the one for this kind of file."""
    if isinstance(runtime, type) and issubclass(runtime, Runtime):
        return runtime
    if not (runtime is None or isinstance(runtime, str)):
        raise InvalidArgumentError(f"runtime must be a name or a Runtime subclass, not {runtime!r}")
    suffix = os.path.splitext(path)[1].lower()
    name = runtime.lower() if runtime else _SUFFIXES.get(suffix)
    if name in _BUILT_IN:
        return _built_in(name)

    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    installed = {point.name.lower(): point for point in entry_points(group=_ENTRY_POINTS)}
    if name and name not in installed:
        raise NotFoundError(
            f"no runtime {runtime!r} is installed. Choose from: "
            f"{', '.join(sorted({*_BUILT_IN, *installed}))}; or install its package"
        )
    failure = None
    for point in [installed[name]] if name else installed.values():
        try:
            found: type[Runtime] = point.load()
        except Exception as error:  # One broken package must not hide the others.
            failure = UnsupportedError(f"the runtime {point.name!r} can't be loaded: {error}")
        else:
            if name or suffix in found.suffixes:
                return found
    if failure:
        raise failure
    return _built_in("litert" if _is_tflite(path) else "onnx")


def _is_tflite(path: str) -> bool:
    if not os.path.isfile(path):  # Reading a pipe would take its first bytes away.
        return False
    with open(path, "rb") as file:
        return file.read(8)[4:] == b"TFL3"


def _built_in(name: str) -> type[Runtime]:
    class_name, extra = _BUILT_IN[name]
    module = require(f"neatctl.runtimes.{name}", "running this model", extra)
    found: type[Runtime] = getattr(module, class_name)
    return found
