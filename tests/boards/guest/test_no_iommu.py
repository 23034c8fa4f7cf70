"""A board without an IOMMU: `tests/lab/run --no-iommu`, with memory above 4 GiB."""

import os
from pathlib import Path

import pytest
from lab.data import move, read, write
from lab.trace import Trace

import neatctl as neat

pytestmark = pytest.mark.needs("no IOMMU")


def is_ram(address):
    for line in Path("/proc/iomem").read_text().splitlines():
        if line.endswith("System RAM"):
            first, last = (int(text, 16) for text in line.split()[0].split("-"))
            if first <= address <= last:
                return True
    return False


@pytest.mark.parametrize("backing", ["auto", "cma"])
def test_devices_use_contiguous_memory_at_its_bus_address(name, mla, ev74, backing):
    with neat.Segment.create(name, "8MiB", backing, engines=["mla", "ev74"]) as segment:
        assert segment.backing == "cma"
        a, b, c = segment.alloc("7MiB"), segment.alloc(1000), segment.alloc(1000)
        assert is_ram(a.paddr)
        assert a.paddr_for("ev74") == a.paddr == b.paddr - a.nbytes
        data = write(a, os.urandom(1000), a.nbytes - 1000)
        move(mla, b, a, 1000, source_offset=a.nbytes - 1000)
        move(ev74, c, b)
        assert read(c) == data


def test_scattered_pages_are_refused_with_the_reason(name):
    with pytest.raises(neat.UnsupportedError, match=r"'mla' has no IOMMU.*scattered.*cma"):
        neat.Segment.create(name, "1MiB", "heap", engines=["mla"])


def test_an_engine_that_comes_later_is_refused_scattered_pages_too(name, mla):
    with mla.unbound():
        segment = neat.Segment.create(name, "1MiB", engines=["mla"])
    with segment, pytest.raises(neat.UnsupportedError, match="scattered"):
        segment.alloc(1).paddr_for("mla")


@pytest.mark.needs("x86")  # Memory on the Arm boards starts at 1 GiB, so they refuse such a mask.
def test_memory_beyond_the_mask_is_refused_and_never_bounced(name, uio_edu):
    neat.bind_engine("narrow", uio_edu, dma_bits=24)
    try:
        with (
            Trace("swiotlb:swiotlb_bounced") as trace,
            pytest.raises(neat.UnsupportedError, match=r"'narrow'.*24-bit"),
        ):
            neat.Segment.create(name, "64KiB", "cma", engines=["narrow"])
        assert not trace.events
    finally:
        neat.unbind_engine("narrow")


@pytest.mark.needs("udmabuf")
def test_foreign_memory_that_bounces_is_refused(name):
    slots = Path("/sys/kernel/debug/swiotlb/io_tlb_used")
    before = slots.read_text()
    with (
        neat.Segment.create(name, "1MiB", "dmabuf:udmabuf", engines=["mla", "cache0"]) as segment,
        segment.alloc(1) as buffer,
    ):
        assert buffer.paddr_for("cache0") >= 1 << 32, "the page is in mla's reach"
        with (
            Trace("swiotlb:swiotlb_bounced") as trace,
            pytest.raises(neat.UnsupportedError, match=r"'mla'.*32-bit.*bounce"),
        ):
            buffer.paddr_for("mla")
        assert trace.events
        assert slots.read_text() == before
