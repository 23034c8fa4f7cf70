"""Times acquiring from a pool, allocating for a device, and listing segments."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

import neatctl as neat
from benchmarks import harness
from benchmarks.harness import Row

FRAME = 1920 * 1080 * 3 // 2
CALLS = 1000


def python() -> Iterator[Row]:
    name, memory = f"bench-{os.getpid()}", bytearray(FRAME)
    frames = neat.Segment.create(name, "8MiB").pool(2, shape=FRAME, dtype="uint8")

    def ours() -> None:
        for _ in range(CALLS):
            with frames.acquire() as item, item.map() as mapping:
                mapping.array  # noqa: B018

    def theirs() -> None:
        for _ in range(CALLS):
            np.frombuffer(memory, np.uint8)

    took = harness.race({"neat": ours, "numpy": theirs})
    work = "Python pool: acquire, map, view, unmap, release"
    yield Row(work, "one `numpy.frombuffer`", took["neat"] / CALLS, took["numpy"] / CALLS, 1 / 10)


def c() -> Iterator[Row]:
    ours, theirs = harness.numbers(harness.compile_c("pool"))
    yield Row("C pool: the same", "`malloc` and `free` of 64 bytes", ours, theirs)


def device() -> Iterator[Row]:
    script = f"modprobe neat_importer && {harness.compile_c('device')}"
    # The default lab kernel's debug options slow every lock and allocation, even when off.
    ready, heap_ready, whole, heap_whole = harness.numbers(
        "tests/lab/run", "--timeout=600", "--kernel=6.12-plain", "--", "sh", "-c", script
    )
    peer = "dma-heap: allocate, attach, map"
    yield Row("a fresh 3 MB buffer for a device, emulated", peer, ready, heap_ready, 10)
    yield Row("the same back to back, with its release", f"{peer}, release", whole, heap_whole)


def listing() -> Iterator[Row]:
    run = partial(subprocess.run, stdout=subprocess.DEVNULL, check=True)
    with ExitStack() as stack:
        for index in range(4):
            segment = stack.enter_context(neat.Segment.create(f"bench-{os.getpid()}-{index}", "1M"))
            stack.enter_context(segment.pool(8, nbytes=4096))
        took = harness.race(
            {
                "neat": partial(run, [harness.NEATCTL, "segments", "list"]),
                "click": partial(run, [sys.executable, "-c", "import click"]),
            },
            rounds=30,
        )
    peer = '`python -c "import click"`'
    yield Row("`neatctl segments list`", peer, took["neat"], took["click"])


if __name__ == "__main__":
    harness.main({"python": python, "c": c, "device": device, "list": listing})
