"""Real DMA, by QEMU's edu devices, through the IOMMU."""

import errno
import itertools
import os
import re

import pytest
from lab.data import exported, move, read, write
from lab.features import FEATURES
from lab.trace import Trace

import neatctl as neat

PAGE = os.sysconf("SC_PAGESIZE")


def mapped_runs(trace):
    """(device address, physical address, size) of each IOMMU mapping, by device address."""
    sizes = [(event["iova"], event["paddr"], event["size"]) for event in trace.named("map")]
    return sorted(sizes)


@pytest.mark.parametrize("backing", ["heap", "cma"])
def test_bytes_pass_from_python_through_two_devices_and_back(name, mla, ev74, backing):
    with neat.Segment.create(name, "1MiB", backing, engines=["mla", "ev74"]) as segment:
        a, b, c = (segment.alloc(4000) for _ in range(3))
        assert b.paddr == b.paddr_for("mla") != b.paddr_for("ev74")
        data = write(a, os.urandom(4000))
        move(mla, b, a)
        move(ev74, c, b)
        assert read(c) == data


def test_a_driver_takes_buffers_through_the_engine_api(name, mla):
    with neat.Segment.create(name, "1MiB", engines=["mla"]) as segment:
        source, target = segment.alloc(9000), segment.alloc(9000)
        data = write(source, os.urandom(9000))
        with exported(target, source) as (to_fd, from_fd):
            mla.run(to_fd, from_fd, 5000, dst_offset=3, src_offset=4000)
        assert read(target) == bytes(3) + data[4000:] + bytes(3997)


def test_a_driver_is_refused_what_the_tags_or_the_fd_forbid(name, mla, ev74):
    with neat.Segment.create(name, "1MiB", engines=["mla"]) as segment:
        source, target = segment.alloc(64), segment.alloc(64)
        write(source, b"x" * 64)
        with (
            exported(target, source) as (to_fd, from_fd),
            open(target.export_dmabuf(neat.MapMode.READ)) as read_only,
        ):
            for engine, fd in ((ev74, to_fd), (mla, read_only.fileno())):
                with pytest.raises(PermissionError) as refusal:
                    engine.run(fd, from_fd, 64)
                assert refusal.value.errno == errno.EACCES
        assert read(target) == bytes(64)


@pytest.mark.needs("IOMMU events")
@pytest.mark.usefixtures("holes")
def test_64_mib_of_scattered_pages_are_one_range_to_the_device(name, mla):
    size = 64 << 20
    with Trace("iommu:map") as trace:
        segment = neat.Segment.create(name, size, "heap", engines=["mla"])
    with segment, segment.alloc(size) as buffer:
        runs = mapped_runs(trace)
        assert (runs[0][0], sum(length for _, _, length in runs)) == (buffer.paddr, size)
        assert all(a[0] + a[2] == b[0] for a, b in itertools.pairwise(runs))
        seams = [b[0] - buffer.paddr for a, b in itertools.pairwise(runs) if a[1] + a[2] != b[1]]
        assert seams, "the pages are not scattered, so this shows nothing"

        # From the first page, to across a seam, to the last byte.
        data = write(buffer, os.urandom(2000))
        middle = seams[len(seams) // 2] - 1000
        move(mla, buffer, buffer, 2000, to_offset=middle)
        move(mla, buffer, buffer, 2000, to_offset=size - 2000, source_offset=middle)
        assert read(buffer, middle, 2000) == read(buffer, size - 2000) == data


@pytest.mark.needs("x86", "IOMMU events")
def test_a_32_bit_device_reaches_pages_above_4_gib(name, mla):
    with Trace("iommu:map") as trace:
        segment = neat.Segment.create(name, 2 * PAGE, "heap", engines=["mla"])
    with segment:
        assert all(physical >= 1 << 32 for _, physical, _ in mapped_runs(trace) or [(0, 0, 0)])
        source, target = segment.alloc(100), segment.alloc(100)
        assert max(source.paddr, target.paddr) < 1 << 32
        data = write(source, os.urandom(100))
        move(mla, target, source)
        assert read(target) == data


@pytest.mark.needs("x86")
def test_memory_beyond_a_devices_mask_is_refused_by_name(name):
    neat.bind_engine("narrow", dma_bits=24)
    try:
        with pytest.raises(neat.NeatError) as refusal:
            neat.Segment.create(name, "1MiB", "cma", engines=["narrow"])
        assert re.search(r"narrow.*24|24.*narrow", str(refusal.value))
    finally:
        neat.unbind_engine("narrow")


@pytest.mark.needs("x86")
def test_a_first_engine_that_cannot_map_is_not_answered_for_by_the_second(name):
    with neat.Segment.create(name, "1MiB", "cma", engines=["narrow", "mla"]) as segment:
        buffer = segment.alloc(PAGE)
        assert buffer.paddr == buffer.paddr_for("mla")
        neat.bind_engine("narrow", dma_bits=24)
        try:
            with pytest.raises(neat.NeatError):
                _ = buffer.paddr
        finally:
            neat.unbind_engine("narrow")


def test_an_address_is_not_remembered_past_an_unbind(name, mla):
    with neat.Segment.create(name, "1MiB", engines=["mla", "ev74"]) as segment:
        old = segment.alloc(PAGE)
        assert old.paddr == old.paddr_for("mla")
        with mla.unbound():
            for buffer in old, segment.alloc(PAGE):
                with pytest.raises(neat.NeatError, match="mla"):
                    buffer.paddr_for("mla")
                assert buffer.paddr == buffer.paddr_for("ev74")
        with old.use("mla") as paddr:
            assert old.paddr == old.paddr_for("mla") == paddr


def test_a_device_outside_the_tags_faults_and_changes_nothing(name, ev74, kernel_log):
    with (
        neat.Segment.create(name, "1MiB", engines=["mla"]) as segment,
        neat.Segment.create(f"{name}-own", "1MiB", engines=["ev74"]) as own,
    ):
        victim, source = segment.alloc(64), own.alloc(64)
        data = write(victim, os.urandom(64))
        with pytest.raises(neat.AccessError, match="ev74"):
            victim.paddr_for("ev74")
        with kernel_log.iommu_fault(ev74, "Write"), source.use("ev74", neat.MapMode.READ) as start:
            ev74.copy(victim.paddr_for("mla"), start, 64)
        assert read(victim) == data


def test_a_read_only_device_reads_but_faults_when_it_writes(name, mla, kernel_log):
    with (
        neat.Segment.create(name, "1MiB", engines=["mla:ro"]) as segment,
        neat.Segment.create(f"{name}-own", "1MiB", engines=["mla"]) as own,
    ):
        weights, scratch = segment.alloc(64), own.alloc(64)
        data = write(weights, os.urandom(64))
        # Write first: QEMU blocks a write to a page that is in its IOTLB, but reports no fault.
        with kernel_log.iommu_fault(mla, "Write"):
            mla.copy(weights.paddr, scratch.paddr, 64)
        with pytest.raises(neat.AccessError, match="mla"):
            move(mla, weights, scratch)
        assert read(weights) == data
        move(mla, scratch, weights)
        assert read(scratch) == data


def test_too_much_contiguous_memory_is_refused_with_advice_that_fits_the_kernel(name):
    advice = "larger cma=SIZE" if FEATURES["CMA"]() else "this kernel has no CMA"
    with pytest.raises(neat.SegmentFullError, match=advice):
        neat.Segment.create(name, "512MiB", "cma")
