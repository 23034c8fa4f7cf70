"""Costs are counted, since time under emulation proves little."""

import subprocess
from functools import partial
from pathlib import Path

import pytest
from kmod.guest.abi import PAGE
from lab.trace import Trace
from support.processes import rounds

import neatctl as neat
from neatctl._native import ffi, lib

EVENTS = ("raw_syscalls:sys_enter", "syscalls:sys_enter_ioctl", "iommu:map", "iommu:unmap")


def counted(work):
    """System calls, those of them that are ioctls, and IOMMU operations."""
    with Trace(*EVENTS) as trace:
        work()
    calls, ioctls = len(trace.named("sys_enter")), len(trace.named("sys_ioctl"))
    return calls, ioctls, len(trace.named("map") + trace.named("unmap"))


def frames_from(pool, count):
    """Through libneat alone, so that Python's own allocations are not counted."""
    buffer, mapping = ffi.new("struct neat_buffer **"), ffi.new("struct neat_mapping **")

    def work():
        for _ in range(count):
            assert lib.neat_pool_acquire(pool._handle, -1, buffer) == 0
            assert lib.neat_buffer_map(buffer[0], lib.NEAT_WRITE, 0, 0, 0, -1, mapping) == 0
            assert lib.neat_mapping_close(mapping[0]) == 0
            lib.neat_buffer_release(buffer[0])

    work()
    return work


@pytest.mark.needs("a coherent bus")
def test_an_idle_frame_on_a_coherent_system_costs_no_call(name):
    with (
        neat.Segment.create(name, "16MiB", engines=["mla", "ev74"]) as segment,
        segment.pool(4, nbytes=3 << 20) as pool,
    ):
        with pool.acquire() as buffer, buffer.use("mla"):
            pass
        assert counted(frames_from(pool, 100)) == (0, 0, 0)


def test_a_non_coherent_hand_over_costs_one_ioctl(name):
    with (
        neat.Segment.create(name, "1MiB", engines=["cache0", "cache1"]) as segment,
        segment.pool(4, nbytes=PAGE) as pool,
    ):
        # One to the CPU and one back.
        assert counted(frames_from(pool, 10)) == (20, 20, 0)
        buffer = segment.alloc(PAGE)
        using = buffer.use("cache0")
        assert counted(using.__enter__)[1:] == (1, 0)
        assert counted(lambda: using.__exit__(None, None, None))[1:] == (1, 0)


def test_carving_is_one_ioctl_and_no_iommu_work(name):
    with neat.Segment.create(name, "16MiB", engines=["mla", "cache0"]) as segment:
        kept = []
        assert counted(lambda: kept.append(segment.alloc(3 << 20)))[1:] == (1, 0)
        assert counted(kept.clear)[1:] == (1, 0)


def test_only_a_segments_first_address_costs_a_call(name):
    with neat.Segment.create(name, "1MiB", engines=["mla", "cache0"]) as segment:
        first, second = segment.alloc(PAGE), segment.alloc(PAGE)
        for engine in "mla", "cache0":
            assert counted(partial(first.paddr_for, engine))[1:] == (1, 0)
            assert counted(partial(second.paddr_for, engine))[1:] == (0, 0)
            with second.use(engine) as paddr:
                assert second.paddr_for(engine) == paddr


def test_carving_takes_logarithmic_steps_up_to_100000_buffers():
    def most_steps(live):
        subprocess.run(["/sbin/modprobe", "neat_extents", f"live={live}"], check=True)
        steps = int(Path("/sys/module/neat_extents/parameters/most_steps").read_text())
        subprocess.run(["/sbin/rmmod", "neat_extents"], check=True)
        return steps

    few, many = most_steps(300), most_steps(100_000)
    # The logarithm doubles, and so may the steps; the buffers grew 333 times.
    assert 10 < few < many < 3 * few


def test_a_segment_holds_100000_buffers(name):
    half = rounds(50_000)
    with neat.Segment.create(name, 2 * half * PAGE) as segment:
        with segment.pool(half, nbytes=1), segment.pool(half, nbytes=1):
            assert (segment.status().buffers, segment.status().largest_free) == (2 * half, 0)
        assert segment.status().largest_free == segment.size
