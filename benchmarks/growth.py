"""Time and memory at the usual size of a job, and at ten times that."""

import ctypes
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

import av
import numpy as np

import neatctl as neat
from benchmarks import harness, pipeline
from benchmarks.harness import Row

# Targets for a job ten times as large: 10x the cost, or the same cost, plus 20% for noise.
LINEAR, FLAT = 1 / 12, 1 / 1.2
PAGE = 4096
ROUNDS = 9

# Takes a count of objects, works on that many, and yields at its peak of memory use.
Job = Callable[[int], AbstractContextManager[None]]


def _name(index: int = 0) -> str:
    return f"bench-{os.getpid()}-{index}"


@contextmanager
def buffers(count: int) -> Iterator[None]:
    with neat.Segment.create(_name(), 2 * count * PAGE) as segment:
        held = [segment.alloc(PAGE) for _ in range(count)]
        del held[::2]  # Fragment the segment: the holes are too small for the next buffers.
        held += [segment.alloc(2 * PAGE) for _ in range(count - len(held))]
        for buffer in held:
            with buffer.map() as mapping:
                mapping.array[0] = 1
        assert len(neat.buffers(segment.name)) == count
        yield
        for buffer in held:
            buffer.release()


@contextmanager
def segments(count: int) -> Iterator[None]:
    with ExitStack() as stack:
        for index in range(count):
            segment = stack.enter_context(neat.Segment.create(_name(index), 16 * PAGE))
            stack.enter_context(segment.alloc(PAGE))
        assert len(neat.segments()) >= count
        yield


@contextmanager
def _channel(subscribers: int, waiting: int, rounds: int) -> Iterator[None]:
    with ExitStack() as stack:
        segment = stack.enter_context(neat.Segment.create(_name(), waiting * PAGE))
        pool = stack.enter_context(segment.pool(waiting, nbytes=PAGE))
        tx = stack.enter_context(neat.Channel.publisher(_name(), depth=waiting))
        ends = [stack.enter_context(neat.Channel.subscriber(_name())) for _ in range(subscribers)]
        for _ in range(rounds):
            for _ in range(waiting):
                tx.send(pool.acquire())
            for rx in ends:
                for _ in range(waiting):
                    rx.recv(5)
        yield


def subscribers(count: int) -> AbstractContextManager[None]:
    return _channel(count, 2, 500)


def backlog(count: int) -> AbstractContextManager[None]:
    return _channel(1, count, 200)


class _Heap(ctypes.Structure):
    _fields_ = (("mallinfo2", ctypes.c_size_t * 10),)


def _memory() -> int:
    """The bytes that malloc has handed out, and those of the shared pages that were touched."""
    (mallinfo2 := ctypes.CDLL(None).mallinfo2).restype = _Heap
    _, _, _, _, mapped, _, _, allocated, *_ = mallinfo2().mallinfo2
    (shared,) = re.findall(r"RssShmem:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(mapped + allocated) + 1024 * int(shared)


def _cost(job: Job, count: int) -> tuple[float, float]:
    """Return the job's CPU seconds on all threads, and the bytes that it allocates."""
    before, start = _memory(), time.process_time()
    with job(count):
        pause = time.process_time()
        taken = _memory() - before
        start += time.process_time() - pause
    return time.process_time() - start, taken


def _compare(cost: Callable[[int], tuple[float, float]], usual: int, rounds: int) -> list[float]:
    """Return the least time and memory at the usual size, and at ten times that."""
    turns = []
    for _ in range(rounds):
        # Run the small job ten times, so that both sizes see as much background load.
        times, sizes = zip(*(cost(usual) for _ in range(10)), strict=True)
        turns.append((statistics.mean(times), statistics.median(sizes), *cost(10 * usual)))
    return [min(each) for each in zip(*turns, strict=True)]


def _rows(what: str, usual: int, costs: list[float], memory: float = LINEAR) -> Iterator[Row]:
    work = f"{usual:,} → {10 * usual:,} {what}"
    yield Row(work, "the usual time", costs[2], costs[0], LINEAR)
    yield Row(work, "the usual memory", costs[3], costs[1], memory, unit="B")


def grow(what: str, job: Job, usual: int) -> Iterator[Row]:
    # Run in a child whose Python objects come from malloc, so that `_memory` counts them.
    os.environ["PYTHONMALLOC"] = "malloc"
    with multiprocessing.get_context("spawn").Pool(1) as child:
        del os.environ["PYTHONMALLOC"]
        costs = child.apply(_compare, (partial(_cost, job), usual, ROUNDS))
    return _rows(what, usual, costs)


def _clip(path: Path, count: int) -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 30)
        stream.width, stream.height = 160, 120
        for index in range(count):
            planes = np.full((180, 160), index % 256, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
    return path


def _run(command: list[str], frames: int) -> tuple[float, float]:
    """The seconds from the first frame to the last, and the most resident bytes."""
    # A child inherits its parent's peak RSS, so start it from a small process, time(1).
    timed = ["/usr/bin/time", "--format=%M", *command, f"--frames={frames}"]
    done = subprocess.run(timed, capture_output=True, check=True)
    return frames / json.loads(done.stdout)["fps"], 1024 * int(done.stderr.split()[-1])


def frames() -> Iterator[Row]:
    usual = 300
    with tempfile.TemporaryDirectory() as folder:
        video = _clip(Path(folder, "small.mp4"), 10 * usual)
        command = pipeline.command(video, pipeline.tiny_model(Path(folder, "tiny.onnx"), 32), 1)
        return _rows("frames of a run", usual, _compare(partial(_run, command), usual, 3), FLAT)


if __name__ == "__main__":
    harness.main(
        {
            "buffers": partial(grow, "buffers in a segment", buffers, 1000),
            "segments": partial(grow, "segments", segments, 16),
            "subscribers": partial(grow, "subscribers", subscribers, 6),
            "backlog": partial(grow, "frames waiting in a channel", backlog, 25),
            "frames": frames,
        }
    )
