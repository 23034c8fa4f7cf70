"""Processes to watch."""

import itertools
import os
import threading
import time
from pathlib import Path

import numpy
from support.processes import Child

import neatctl as neat

COPY = neat.Conversion(kind=neat.ConversionKind.TRANSFER, src="a", dst="b", bytes_copied=1000)


class Ticks(neat.Source):
    """Makes a copy for each frame. After `frames` it waits, so that the counts stand still."""

    def __init__(self, frames=None, pause=0, live=False, name="Ticks"):
        self._frames, self._pause, self.live, self.name = frames, pause, live, name
        self._ended = threading.Event()

    def samples(self):
        for _ in itertools.islice(itertools.count(), self._frames):
            time.sleep(self._pause)
            with self.copying(COPY):
                pass
            yield neat.Sample(tensors=[neat.Tensor.borrow(numpy.zeros(4, "float32"))])
        self._ended.wait()

    def interrupt(self):
        self._ended.set()


def rename(command):
    Path("/proc/self/comm").write_bytes(command.encode(errors="surrogateescape"))


def running(source, take, command="ticker", **options):
    """A process whose pipeline has delivered `take` frames. `resume()` has it take the rest."""

    def body():
        rename(command)
        samples = neat.Pipeline(source, **options).run()
        for _ in range(take):
            next(samples)
        yield
        for _ in samples:
            pass

    child = Child(body)
    child.step()
    return child


def holding(name, command, sizes=(), ids=()):
    """A process that carves buffers of these sizes, and holds those with these ids."""

    def body():
        rename(command)
        segment = neat.Segment.open(name)
        held = [*map(segment.alloc, sizes), *map(segment.buffer, ids)]
        yield held and os.getpid()

    child = Child(body)
    child.step()
    return child
