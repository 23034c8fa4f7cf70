"""QEMU has no caches, so these watch arm64's own maintenance being called, and over what."""

import mmap
import subprocess

import pytest
from kmod.guest import foreign
from lab.data import exported, read, write
from lab.trace import Trace, merged

import neatctl as neat
from neatctl import MapMode

pytestmark = pytest.mark.needs("a non-coherent bus", "an IOMMU", "the boards' overlays")

#: These two turn the physical address into the kernel's, and run DC CVAC and DC IVAC over it.
PROBES = {
    "clean": "arch_sync_dma_for_device start=%x0 size=%x1 direction=%x2:u32",
    "invalidate": "arch_sync_dma_for_cpu start=%x0 size=%x1 direction=%x2:u32",
}
TO_DEVICE = 1


def ranges(trace, name):
    events = trace.named(name)
    # With this direction, arch_sync_dma_for_cpu() would return at once.
    assert name == "clean" or all(event["direction"] != TO_DEVICE for event in events)
    return merged((event["start"], event["start"] + event["size"]) for event in events)


@pytest.mark.usefixtures("holes")
@pytest.mark.parametrize("backing", ["heap", "cma", "reserved:cached"])
def test_exactly_the_mapped_bytes_are_maintained(name, backing):
    with Trace("iommu:map") as mapping:
        segment = neat.Segment.create(name, "16MiB", backing, engines=["mla"])
    runs = [(e["iova"], e["iova"] + e["size"], e["paddr"] - e["iova"]) for e in mapping.events]

    def physical(start, length):
        parts = [(max(start, a), min(start + length, b), shift) for a, b, shift in runs]
        return merged((a + shift, b + shift) for a, b, shift in parts if a < b)

    with segment, segment.alloc(1):
        with Trace(**PROBES) as zeroing:
            buffer = segment.alloc("15MiB")
        assert ranges(zeroing, "clean") == physical(buffer.paddr, buffer.nbytes)

        offset, length = 1001, buffer.nbytes - 70_003
        wanted = physical(buffer.paddr + offset, length)
        assert (len(wanted) > 1) == (backing == "heap")
        for mode, last in ((MapMode.WRITE, "clean"), (MapMode.READ, "invalidate")):
            with Trace(**PROBES) as opening:
                view = buffer.map(mode, offset, length)
            with Trace(**PROBES) as closing:
                view.close()
            for trace, operation in ((opening, "invalidate"), (closing, last)):
                assert {event.name for event in trace.events} == {operation}
                assert ranges(trace, operation) == wanted


def test_no_map_memory_is_never_maintained(name):
    with (
        Trace(**PROBES) as trace,
        neat.Segment.create(name, "1MiB", "reserved:no-map", engines=["mla"]) as segment,
        segment.alloc(100) as buffer,
    ):
        buffer.map(MapMode.WRITE).close()
        with buffer.use("mla"):
            pass
        with buffer.use_fd():
            pass
    assert not trace.events


def test_uncached_mappings_evict_what_a_snooping_engine_left_in_the_cache(name):
    with (
        neat.Segment.create(name, "1MiB", "cma", engines=["logic"], uncached=True) as segment,
        segment.alloc(mmap.PAGESIZE) as buffer,
    ):
        with Trace(**PROBES) as trace:
            buffer.map(MapMode.READ).close()
        assert ranges(trace, "clean") == [(buffer.paddr, buffer.paddr + mmap.PAGESIZE)]


def test_nobodys_word_makes_a_device_behind_the_smmu_coherent(uio_edu):
    neat.unbind_engine("resize")
    try:
        with pytest.raises(neat.NeatError, match="dma-coherent"):
            neat.bind_engine("resize", uio_edu, coherent=True)
    finally:
        neat.bind_engine("resize", uio_edu)


def test_a_driver_that_keeps_the_address_and_detaches_still_gets_maintenance(segment):
    subprocess.run(["/sbin/modprobe", "neat_importer"], check=True)
    with segment.alloc(mmap.PAGESIZE) as buffer, exported(buffer) as (fd,):
        with foreign.attached(fd, foreign.PLAIN_DEVICE) as physical:
            pass
        with Trace(**PROBES) as writing:
            write(buffer, b"x")
        with Trace(**PROBES) as reading:
            read(buffer)
    assert physical in [start for start, _ in ranges(writing, "clean")]
    assert physical in [start for start, _ in ranges(reading, "invalidate")]
