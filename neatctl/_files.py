"""Files to write, whose errors name the file even when the disk fills."""

import contextlib
import io
import os
import stat
import sys
from typing import Any, BinaryIO, TextIO


class _Named(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            error.filename = self.name
            raise


def check_writable(path: str) -> None:
    """Raise the OSError that `create` would, but leave the file as it is, or absent."""
    try:
        # Opening a named pipe would wait for its reader, and closing it would end that reader.
        if not stat.S_ISFIFO(os.stat(path).st_mode):
            os.close(os.open(path, os.O_WRONLY))
    except FileNotFoundError:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
        os.unlink(os.path.realpath(path))  # The new file, even behind a dangling link.


def create(path: str | os.PathLike[str]) -> BinaryIO:
    return io.BufferedWriter(_Named(path, "w"))


def create_text(path: str) -> contextlib.AbstractContextManager[TextIO]:
    """A path of - is stdout, which stays open."""
    if path == "-":
        return contextlib.nullcontext(sys.stdout)
    return io.TextIOWrapper(create(path), "utf-8")
