"""The files that `run` writes. None is touched until the run has its first answer."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import neatctl as neat
from neatctl import _files
from neatctl.cli import answers
from neatctl.cli.signals import deferred_interrupts

# A file's name in a playlist: in a tag's URI, after ffconcat's "file", or as a line of its own.
_PART = re.compile(
    rb"""URI="([^"\0\n]+)"|^file +'?([^'\0\r\n]+)|^([^#\s\0][^\0\r\n]*)""", re.MULTILINE
)


def check_paths(paths: Mapping[str, str | None], inputs: Iterable[str | None]) -> None:
    """Refuse an output, given by its flag, that is an input or another output under any name."""
    read = {_identity(name): name for name in inputs if name and os.path.exists(name)}
    written: dict[object, str] = {}
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.fstat(sys.stdout.fileno())).st_mode):
            written[status.st_dev, status.st_ino] = "stdout"
    for flag, path in paths.items():
        if path is None or path == "-":
            continue
        if not path:
            raise neat.InvalidArgumentError(f"{flag} needs the name of a file")
        if (identity := _identity(path)) in read:
            raise neat.InvalidArgumentError(f"{flag} would overwrite the input {read[identity]!r}")
        if (other := written.setdefault(identity, flag)) != flag:
            raise neat.InvalidArgumentError(f"{other} and {flag} need a file each")


def playlist_parts(source: str) -> set[str]:
    """The files that FFmpeg reads through an HLS playlist or an ffconcat script, at any depth."""
    parts, waiting = set[str](), [source]
    while waiting:
        # Reading a pipe would take bytes from the run.
        if not (os.path.isfile(path := waiting.pop()) and os.access(path, os.R_OK)):
            continue
        with open(path, "rb") as file:
            if not file.read(16).startswith((b"#EXTM3U", b"ffconcat ")):
                continue
            names = [next(filter(None, groups)) for groups in _PART.findall(file.read())]
        folder = os.path.dirname(path)
        found = {os.path.realpath(os.path.join(folder, os.fsdecode(name))) for name in names}
        waiting += found - parts
        parts |= found
    return parts


def _identity(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _preview(annotate: neat.Annotate, writer: neat.VideoWriter, sample: neat.Sample) -> None:
    """These stages run after the pipeline, so --strict holds the model's path to no copies."""
    shown = copy.copy(sample)
    if shown.frame is not None and shown.frame.readonly and (shown.detections or shown.top):
        shown.frame = shown.frame.clone()
    annotate.process(shown, [])
    writer.process(shown, [])


class Recording(contextlib.ExitStack):
    """Opens the outputs at the first sample, or at the end of a run that succeeds with none."""

    def __init__(self, paths: Mapping[str, str | None]) -> None:
        super().__init__()
        self._paths = {flag: path for flag, path in paths.items() if path is not None}
        for path in self._paths.values():
            if path != "-":
                _files.check_writable(path)
        self._stdout = sys.stdout
        self._started = False
        self._new_trace: str | None = None
        self._write_line: Callable[[answers.Line], None] | None = None
        self._sample_writers: list[Callable[[neat.Sample], None]] = []

    def trace(self) -> None:
        """Start the trace, which must see the first frame. An old one stays until `start`."""
        if (path := self._paths.get("--trace")) is None:
            return
        if not os.path.exists(path):
            self._new_trace = os.path.realpath(path)
        elif os.path.isfile(path):
            folder = os.path.dirname(os.path.realpath(path))
            descriptor, self._new_trace = tempfile.mkstemp(".json", ".trace-", folder)
            os.close(descriptor)
            shutil.copymode(path, self._new_trace)
        self.callback(self._discard_trace)
        self.enter_context(neat.Timeline(self._new_trace or path))

    def _discard_trace(self) -> None:
        if self._new_trace:
            Path(self._new_trace).unlink(missing_ok=True)

    def start(self) -> None:
        if self._started:
            return
        self._started = True
        # First, since it alone can still fail without harm: it may lack a library.
        if path := self._paths.get("--preview"):
            annotate, writer = neat.Annotate(), neat.VideoWriter(path)
            writer.open()
            self.callback(writer.close)
            self._sample_writers.append(functools.partial(_preview, annotate, writer))
        if path := self._paths.get("--tensors"):
            from neatctl.cli.tensors import TensorArchive

            self._sample_writers.append(self.enter_context(TensorArchive(path)).add)
        if path := self._paths.get("--output"):
            file = self._stdout if path == "-" else self.enter_context(_files.create_text(path))
            self._write_line = lambda line: answers.write(file, line)
        if self._new_trace:
            os.replace(self._new_trace, os.path.realpath(self._paths["--trace"]))
            self._new_trace = None

    def add(self, line: answers.Line, sample: neat.Sample | None = None) -> None:
        self.start()
        # The files must end with the same frame, since their rows are matched by position.
        with deferred_interrupts() if self._sample_writers else contextlib.nullcontext():
            if self._write_line:
                self._write_line(line)
            if sample is not None:
                for write in self._sample_writers:
                    write(sample)
