"""Processes of worker.c, on one segment."""

import contextlib
import mmap
import struct
import subprocess
import tempfile
from typing import NamedTuple

from support.processes import eventually

import neatctl as neat

PLACES = range(3)  # WORKERS in worker.h
# Older sanitizers can't place their shadow memory under recent address randomisation.
FIXED_ADDRESSES = ("setarch", "-R")


class Report(NamedTuple):
    operations: int
    received: int
    doing: int
    site: int


class Worker:
    def __init__(self, *command, arguments):
        with tempfile.NamedTemporaryFile() as file:
            file.truncate(32)
            self._report = mmap.mmap(file.fileno(), 0)
            self.process = subprocess.Popen(
                [*command, f"/proc/self/fd/{file.fileno()}", *map(str, arguments)],
                stdin=subprocess.PIPE,
                pass_fds=[file.fileno()],
            )

    @property
    def report(self):
        return Report(*struct.unpack("4Q", self._report))

    def check_alive(self):
        assert self.process.poll() is None, "a worker failed: see its stderr"

    def wait_for(self, operations):
        eventually(lambda: self.check_alive() or self.report.operations >= operations, 120)

    def kill(self):
        self.process.kill()
        self.process.stdin.close()
        return self.process.wait(120)


class WorkerGroup(contextlib.ExitStack):
    """Workers that share one segment. With the module, their segments are mapped for `engine`."""

    def __init__(self, command, name, chance, backing="heap", engine=None):
        super().__init__()
        self._command, self._chance = command, chance
        self._engines = [engine] if engine else []
        self._segment = neat.Segment.create(name, "16M", backing, engines=self._engines)
        self.enter_context(self._segment)
        self.workers = {}
        self.callback(lambda: [worker.kill() for worker in self.workers.values()])

    def start(self, place, threads, fuse=0):
        name, seed = self._segment.name, self._chance.getrandbits(63)
        arguments = name, place, seed, threads, fuse, self._segment.backing, *self._engines
        self.workers[place] = Worker(*self._command, arguments=arguments)
        return self.workers[place]

    def finish(self):
        """Let the workers end. Then each buffer must be back, and no other segment left."""

        def settled(condition):
            for engine in self._engines:
                neat.reset_engine(engine)  # A kill during a use leaves a quarantine.
            return condition()

        ending = [worker.process for worker in self.workers.values()]
        for process in ending:
            process.stdin.close()
        eventually(lambda: settled(lambda: all(p.poll() is not None for p in ending)), 120)
        assert [process.returncode for process in ending] == [0] * len(ending)
        self.workers.clear()
        segment = self._segment
        eventually(lambda: settled(lambda: segment.status().largest_free == segment.size))
        assert (segment.status().used, segment.status().buffers) == (0, 0)
        ours = [s.name for s in neat.segments() if s.name.startswith(segment.name)]
        assert ours == [segment.name]
