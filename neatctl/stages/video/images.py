"""A source of the pictures in a folder, a glob or a list."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator

import neatctl as neat
from neatctl._libraries import require
from neatctl.stages._support import check_file, quoted
from neatctl.stages.video.still import open_still

_Path = str | os.PathLike[str]
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".gif", ".webp", ".tif", ".tiff", ".bmp"),
    *(".heic", ".heif", ".avif", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm", ".qoi", ".tga"),
)
# Hidden by the systems that make them, though not by a dot: thumbnails and deleted files.
_SYSTEM_FOLDERS = ("@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_NAMED_MAX = 5


class Images(neat.Source):
    """One sample for each picture, with its path in `sample.meta["path"]`.

    `paths` is a folder, a glob, a picture, or a list of those. A folder gives the files that are
    named as pictures, and with `recursive` those of its sub-folders too, apart from hidden ones.

    A picture that can't be read gives a warning, and a `SourceError` once the others are done.
    With `on_error`, that function gets the path and the error, in place of both.
    """

    def __init__(
        self,
        paths: _Path | Iterable[_Path],
        *,
        recursive: bool = True,
        on_error: Callable[[str, neat.NeatError], object] | None = None,
    ) -> None:
        require("PIL", "reading a picture", oldest=(11, 3))
        single = isinstance(paths, str | bytes | os.PathLike)
        try:
            names = [os.fsdecode(each) for each in ([paths] if single else paths)]  # type: ignore
        except TypeError:
            raise neat.InvalidArgumentError(
                "Images takes a folder, a glob or a list of paths. For arrays, use Input"
            ) from None
        if not names:
            raise neat.SourceError("the list of pictures is empty")
        self.paths = tuple(path for name in names for path in _expand(name, recursive))
        """The files that a run reads, in order."""
        if single and not os.path.lexists(self.paths[0]):
            check_file(self.paths[0], "picture", neat.SourceError)
        self._on_error = on_error

    @property
    def length(self) -> int:
        return len(self.paths)

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        own = super().contract(context)
        return dataclasses.replace(own, engine="pillow", allocator="the decoder", any_frame=True)

    def samples(self) -> Iterator[neat.Sample]:
        failures = []
        for path in self.paths:
            try:
                picture = _read(path)
            except (neat.SourceError, neat.UnsupportedError) as error:
                if self._on_error is not None:
                    self._on_error(path, error)
                    continue
                text = str(error) if quoted(path) in str(error) else f"{quoted(path)}: {error}"
                failures.append(text)
                warnings.warn(text, RuntimeWarning, stacklevel=1)
            else:
                yield neat.Sample(picture, meta={"path": path})
        if failures:
            raise neat.SourceError(
                f"{len(failures)} of {len(self.paths)} pictures could not be read: "
                + "; ".join(failures[:_NAMED_MAX])
                + ("; and more" if failures[_NAMED_MAX:] else "")
            )


def _read(path: str) -> neat.Tensor:
    if os.path.isdir(path):
        raise neat.SourceError(f"can't list the folder {quoted(path)}")
    check_file(path, "picture", neat.SourceError)
    still = open_still(path) if os.path.isfile(path) else None
    if still is None:
        raise neat.SourceError(f"{quoted(path)} is not a picture of a kind that Pillow reads")
    with contextlib.closing(still):
        return next(still.pictures())[0]


def _expand(name: str, recursive: bool) -> list[str]:
    name = name if os.path.lexists(name) else os.path.expanduser(name)
    if os.path.isdir(name):
        found, where = list(_walk(name, recursive)), f"the folder {quoted(name)} has"
    elif not os.path.lexists(name) and re.search(r"[*?[]", name):
        stem, suffix = os.path.splitext(name)
        if suffix.lower() in _SUFFIXES:  # Cameras write .JPG.
            suffix = re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", suffix.lower())
        matches = glob.iglob(stem + suffix, recursive=True)
        found = [path for path in matches if _is_picture(path) and not os.path.isdir(path)]
        where = f"{quoted(name)} matches"
    else:
        return [name]
    if not found:
        raise neat.SourceError(f"{where} no pictures, such as .jpg or .png files")
    return sorted(found, key=_natural_order)


def _walk(top: str, recursive: bool) -> Iterator[str]:
    """A folder that can't be listed is yielded too, so that the run reports it."""
    waiting, seen = [top], set[str]()
    while waiting:
        folder = waiting.pop(0)
        if (real := os.path.realpath(folder)) in seen:  # Links may form a loop.
            continue
        seen.add(real)
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            yield folder
            continue
        for name in names:
            if name.startswith(".") or name in _SYSTEM_FOLDERS:
                continue
            if os.path.isdir(path := os.path.join(folder, name)):
                waiting += [path] if recursive else []
            elif _is_picture(name):
                yield path


def _is_picture(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _natural_order(path: str) -> list[list[str | int]]:
    """Sort each folder's names with numbers by value, so that frame2 comes before frame10."""
    pieces = (re.split("([0-9]+)", part) for part in path.split(os.sep))
    return [[int(text) if i % 2 else text for i, text in enumerate(each)] for each in pieces]
