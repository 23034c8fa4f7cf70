"""Forks and long runs."""

import gc
import mmap
import os
from pathlib import Path

import numpy as np
import pytest
from support.processes import Child, rounds

import neatctl as neat

PAGE = mmap.PAGESIZE


def test_a_child_that_releases_everything_frees_nothing_of_its_parents(segment):
    tensor, pool = segment.tensor(4, "uint8"), segment.pool(2, nbytes=1)
    item = pool.acquire()
    views = [np.asarray(tensor)]
    views[0][:] = 5

    def tidy():
        views.clear()
        for each in (tensor.release, item.release, pool.close, segment.close):
            each()
        yield

    with Child(tidy) as child:
        child.step()
    assert neat.Segment.open(segment.name).status().buffers == 3
    assert (views[0].tolist(), pool.available) == ([5] * 4, 1)


def test_a_childs_view_never_shows_the_parents_next_frame(segment):
    pool = segment.pool(2, shape=1, dtype="uint8")
    views, unviewed = [np.asarray(pool.acquire())], pool.acquire()
    views[0][0] = 1

    def worker():
        yield int(views[0][0])

    with Child(worker) as child:
        views.clear()
        unviewed.release()
        assert pool.available == 1
        pool.acquire().poke(0, 2)
        assert child.step() == 1
    assert pool.available == 2


def test_a_child_can_use_what_its_parent_still_holds(segment):
    tensor = segment.tensor(1, "uint8")

    def worker():
        tensor.poke(0, 3)
        yield segment.alloc(1).nbytes
        yield tensor.peek(0)

    with Child(worker) as child:
        assert child.step() == 1
        assert tensor.peek(0) == 3
        tensor.release()
        assert child.step() == 3
    assert segment.status().buffers == 0


def test_a_child_is_told_when_its_parent_let_go_first(segment):
    pool = segment.pool(1, shape=1, dtype="uint8")
    plain, pooled = segment.tensor(1, "uint8"), pool.acquire()

    def worker():
        for tensor in (plain, pooled):
            with pytest.raises(neat.ReleasedError, match="parent has let go"):
                tensor.peek(0)
        with pytest.raises(neat.AccessError, match="forked"):
            pool.acquire()
        yield segment.buffer(pooled.buffer.buffer_id).tensor(1, "uint8").peek(0)

    with Child(worker) as child:
        plain.release()
        pooled.release()
        next_frame = pool.acquire()
        next_frame.poke(0, 8)
        assert child.step() == 8


def test_a_grandchild_does_not_keep_a_killed_holders_buffers(segment):
    reading, writing = os.pipe()

    def holder():
        buffer = segment.alloc(1)
        if not os.fork():
            os.close(writing)
            os.write(started, b".")
            os.read(reading, 1)
            os._exit(0)
        yield buffer.nbytes

    has_started, started = os.pipe()
    with Child(holder) as child:
        child.step()
        os.read(has_started, 1)
    assert segment.status().buffers == 0
    for fd in (reading, writing, has_started, started):
        os.close(fd)


def test_ten_thousand_frames_leave_everything_flat(segment):
    pool = segment.pool(2, width=64, height=64, format="NV12")

    def footprint(frames):
        for frame in range(frames):
            with pool.acquire() as item, item.map() as mapping:
                mapping.planes[0][0] = 1
            if frame % 20 == 0:
                neat.Segment.open(segment.name).tensor(1, "uint8").poke(0, 1)
        maps = Path("/proc/self/maps").read_text()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * PAGE
        return len(os.listdir("/proc/self/fd")), maps.count("neat"), resident

    before, after = footprint(200), footprint(rounds(10_000))
    assert after[:2] == before[:2]
    assert after[2] - before[2] < 512 << 10


def test_a_finalizer_in_a_cycle_can_use_its_handles(name):
    seen = []

    class Owner:
        def __init__(self, segment):
            self.segment, self.cycle = segment, self

        def __del__(self):
            seen.append(name in [status.name for status in neat.segments()])
            if seen[0]:  # Else the call would use freed memory.
                seen.append(self.segment.alloc(7).nbytes)

    # The first listing imports pyroute2, which may log an exception. pytest would keep that, and
    # with it the frame of `__del__`.
    neat.segments()
    segment = neat.Segment.create(name, 4 * PAGE)
    gc.collect()  # The collector finalizes the oldest objects first, and now that is the handle.
    Owner(segment)
    del segment
    gc.collect()
    assert seen == [True, 7]
    assert name not in [status.name for status in neat.segments()]
