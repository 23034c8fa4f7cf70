"""Files to write. Python names a file when it can't open it, but not when it fills."""

import contextlib
import io
import os
import sys
from typing import Any, BinaryIO, TextIO


class _Named(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            error.filename = self.name
            raise


def create(path: str | os.PathLike[str]) -> BinaryIO:
    return io.BufferedWriter(_Named(path, "w"))


def create_text(path: str) -> contextlib.AbstractContextManager[TextIO]:
    """A path of - is stdout, which stays open."""
    if path == "-":
        return contextlib.nullcontext(sys.stdout)
    return io.TextIOWrapper(create(path), "utf-8")
