"""SIGKILL while a driver's job has a process's buffers."""

import contextlib
import gc
import os
from pathlib import Path

import pytest
from lab import modules
from lab.data import exported, read, write
from lab.trace import Trace
from support.processes import Child, eventually

import neatctl as neat

PAGE = os.sysconf("SC_PAGESIZE")


def jobs(engine):
    return next(each.jobs for each in neat.engines() if each.name == engine.name)


def test_the_device_finishes_its_copy_for_a_dead_process(name, mla):
    size = 60_000  # Three seconds of DMA.
    with neat.Segment.create(name, "1MiB", engines=["mla"]) as segment:
        target, data = segment.alloc(size), os.urandom(size)

        def application():
            own = neat.Segment.open(name)
            source = own.alloc(size)
            write(source, data)
            with exported(own.buffer(target.buffer_id), source) as fds:
                mla.submit(*fds, size)
                yield

        with Child(application) as child:
            child.step()
        assert segment.status().buffers == 2
        # A source that was freed and zeroed, or unmapped, would show in the copy.
        assert read(target) == data
        eventually(lambda: segment.status().buffers == 1)


@pytest.mark.needs("IOMMU events", "CMA")
def test_nothing_is_freed_until_the_device_is_done_and_then_all_is(name, cache0):
    def application():
        segment = neat.Segment.create(name, "8MiB", "cma", engines=["cache0"])
        with exported(segment.alloc("1MiB"), segment.alloc("1MiB")) as fds:
            cache0.submit(*fds, 1 << 20)
            yield

    def freed(trace):
        unmapped = sum(event["size"] for event in trace.named("unmap"))
        return unmapped, sum(event["count"] for event in trace.named("cma_release")) * PAGE

    events = ("iommu:unmap", "cma:cma_release")
    assert jobs(cache0) == 0
    gc.collect()
    idle = Path("/sys/module/neat/refcnt").read_text()
    with cache0.job_timeout(120), contextlib.ExitStack() as pause:
        pause.enter_context(cache0.paused())
        with Trace(*events, everyone=True) as meanwhile, Child(application) as child:
            child.step()
            cache0.wait_until_held()
            child.kill()
            assert jobs(cache0) == 2
        assert freed(meanwhile) == (0, 0)

        with Trace(*events, everyone=True) as afterwards:
            pause.close()
            eventually(lambda: Path("/sys/module/neat/refcnt").read_text() == idle)
    assert freed(afterwards) == (8 << 20, 8 << 20)
    with modules.unloaded():
        assert not Path("/dev/neat").exists()
