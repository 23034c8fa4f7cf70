"""Bytes into and out of buffers, the way that an application would move them."""

import contextlib
import os
from collections.abc import Iterator

import numpy as np

import neatctl as neat

from .engines import Engine


def write(buffer: neat.TensorBuffer, data: bytes, offset: int = 0) -> bytes:
    with buffer.map(neat.MapMode.WRITE, offset, len(data)) as mapping:
        mapping.array[:] = np.frombuffer(data, np.uint8)
    return data


def read(buffer: neat.TensorBuffer, offset: int = 0, length: int | None = None) -> bytes:
    with buffer.map(neat.MapMode.READ, offset, length) as mapping:
        return mapping.array.tobytes()


def move(
    engine: Engine,
    to: neat.TensorBuffer,
    source: neat.TensorBuffer,
    length: int | None = None,
    to_offset: int = 0,
    source_offset: int = 0,
) -> None:
    """Hand both ranges to the engine with `use`, and have it copy by their addresses."""
    length = length or source.nbytes
    with (
        source.use(engine.name, neat.MapMode.READ, source_offset, length) as start,
        to.use(engine.name, neat.MapMode.WRITE, to_offset, length) as end,
    ):
        engine.copy(end, start, length)


@contextlib.contextmanager
def exported(*buffers: neat.TensorBuffer) -> Iterator[list[int]]:
    fds = [buffer.export_dmabuf() for buffer in buffers]
    try:
        yield fds
    finally:
        for fd in fds:
            os.close(fd)
