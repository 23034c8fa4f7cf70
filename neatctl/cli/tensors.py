"""neatctl run --tensors: every frame's outputs, in one file that `numpy.load` opens."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
import zipfile
from typing import IO, Any

import numpy as np

import neatctl as neat
from neatctl import _files

Form = tuple[np.dtype[Any], tuple[int, ...]]
_CHUNK = 1 << 20


class TensorArchive:
    """An array for each output, with a row for each frame.

    An output whose shape varies gets an array for each frame instead, called NAME/FRAME. An array's
    header needs the number of frames, so the data waits in temporary files until the run ends.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._files = contextlib.ExitStack()
        self._archive = self._files.enter_context(_files.create(path))
        self._spools: dict[str, IO[bytes]] = {}
        self._forms: dict[str, list[Form]] = {}

    def __enter__(self) -> TensorArchive:
        return self

    def __exit__(self, *_: object) -> None:
        with self._files, zipfile.ZipFile(self._archive, "w") as archive:
            for name, spool in self._spools.items():
                spool.seek(0)
                forms = self._forms[name]
                if len(set(forms)) == 1:
                    dtype, shape = forms[0]
                    row = shape[1:] if shape[:1] == (1,) else shape  # Less the batch axis.
                    _write(archive, name, dtype, (len(forms), *row), spool)
                else:
                    for frame, form in enumerate(forms):
                        _write(archive, f"{name}/{frame}", *form, spool)

    def add(self, sample: neat.Sample) -> None:
        names = getattr(sample.tensors, "names", ())
        for name, tensor in zip(names, sample.tensors, strict=True):
            if tensor.quant or tensor.tile:
                array = np.empty(tensor.shape, np.float32)
                neat.detessellate(tensor, array)
            else:
                with tensor.map(neat.MapMode.READ) as mapping:
                    array = mapping.array.copy()
            if name not in self._spools:
                self._spools[name], self._forms[name] = self._spool(), []
            self._spools[name].write(array.data)
            # Equal forms share one object, so that a long run costs a pointer a frame.
            forms, form = self._forms[name], (array.dtype, array.shape)
            forms.append(forms[-1] if forms and forms[-1] == form else form)

    def _spool(self) -> IO[bytes]:
        """A temporary file beside the archive if possible, since a board's /tmp is often RAM."""
        folder = os.path.dirname(os.path.realpath(self._path))
        beside = os.path.isfile(self._path) and os.access(folder, os.W_OK)
        return self._files.enter_context(tempfile.TemporaryFile(dir=folder if beside else None))


def _write(
    archive: zipfile.ZipFile, name: str, dtype: Any, shape: tuple[int, ...], spool: IO[bytes]
) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
        np.lib.format.write_array_header_1_0(entry, header)
        nbytes = math.prod(shape) * dtype.itemsize
        for done in range(0, nbytes, _CHUNK):
            entry.write(spool.read(min(nbytes - done, _CHUNK)))
