"""Exactly which bytes are flushed and invalidated, from the kernel's own trace events."""

import os
import re
from types import SimpleNamespace

import pytest
from kmod.guest.abi import PAGE
from lab.data import move, read, write
from lab.engines import cpu_cache
from lab.trace import Trace, merged
from support.processes import Child

import neatctl as neat
from neatctl import MapMode

SYNCS = ("dma:dma_sync_single_for_cpu", "dma:dma_sync_single_for_device")


def synced(trace, side):
    """The physical ranges that were synced for "cpu" or "device"."""
    events = trace.named(f"dma_sync_single_for_{side}")
    starts = [int(re.search(r"dma_addr=(\w+)", event.text)[1], 16) for event in events]
    return [(start, start + event["size"]) for start, event in zip(starts, events, strict=True)]


def offsets(trace, side, buffer):
    """The same within the buffer, whose pages a flush of all of it names in order."""
    with Trace(*SYNCS) as whole:
        buffer.map(MapMode.WRITE).close()
    pages = [page for a, b in synced(whole, "device") for page in range(a, b, PAGE)]
    return merged(
        (max(a, page) - page + i * PAGE, min(b, page + PAGE) - page + i * PAGE)
        for a, b in synced(trace, side)
        for i, page in enumerate(pages)
        if a < page + PAGE and page < b
    )


@pytest.fixture
def frames(name):
    with neat.Segment.create(name, "1MiB", engines=["cache0", "cache1"]) as segment:
        yield segment


@pytest.mark.needs("IOMMU events")
@pytest.mark.usefixtures("holes")
def test_exactly_the_ranges_physical_bytes_are_synced_and_not_by_the_engines_addresses(name):
    """The DMA API can't sync part of a scatterlist, and a driver may switch IOMMU domains."""
    with Trace("iommu:map") as mapping:
        segment = neat.Segment.create(name, "16MiB", engines=["cache0"])
    runs = sorted((e["iova"], e["iova"] + e["size"], e["paddr"]) for e in mapping.events)
    assert len(runs) > 1, "the pages are not scattered"

    def physical(start, end):
        """As the IOMMU translates each byte."""
        parts = [(max(start, a), min(end, b), phys - a) for a, b, phys in runs]
        return [(a + shift, b + shift) for a, b, shift in parts if a < b]

    with segment, segment.alloc(1), segment.alloc(segment.size - PAGE) as buffer:
        offset, length = 1001, buffer.nbytes - 2003
        with Trace(*SYNCS) as trace, buffer.map(MapMode.READ_WRITE, offset, length):
            pass
        wanted = merged(physical(buffer.paddr + offset, buffer.paddr + offset + length))
        assert len(wanted) > 1
        for side in ("cpu", "device"):
            assert merged(synced(trace, side)) == wanted


@pytest.mark.parametrize(
    ("mode", "on_unmap"),
    [(MapMode.READ, "cpu"), (MapMode.WRITE, "device"), (MapMode.READ_WRITE, "device")],
)
def test_a_mapping_invalidates_and_then_flushes_or_invalidates(frames, mode, on_unmap):
    _spacer, buffer = frames.alloc(1), frames.alloc(3 * PAGE)
    with Trace(*SYNCS) as opening:
        mapping = buffer.map(mode, 100, 5000)
    with Trace(*SYNCS) as closing, mapping:
        pass
    for trace, side in ((opening, "cpu"), (closing, on_unmap)):
        assert {event.name for event in trace.events} == {f"dma_sync_single_for_{side}"}
        assert offsets(trace, side, buffer) == [(100, 5100)]


def test_zeroes_are_flushed_before_anyone_has_the_buffer(frames):
    with Trace(*SYNCS) as trace:
        buffer = frames.alloc(PAGE + 1)
    assert offsets(trace, "device", buffer) == [(0, 2 * PAGE)]


def test_the_cpu_does_not_invalidate_for_engines_that_only_read(name):
    with neat.Segment.create(name, PAGE, engines=["cache0:ro"]) as segment:
        buffer = segment.alloc(PAGE)
        with Trace(*SYNCS) as trace:
            write(buffer, b"x" * 10)
        assert (synced(trace, "cpu"), offsets(trace, "device", buffer)) == ([], [(0, 10)])


@pytest.mark.needs("a coherent bus")
def test_an_uncached_segment_needs_no_cpu_maintenance(name, cache0):
    with neat.Segment.create(name, 2 * PAGE, engines=["cache0"], uncached=True) as segment:
        source, target = segment.alloc(PAGE), segment.alloc(PAGE)
        with Trace(*SYNCS) as trace:
            data = write(source, os.urandom(PAGE))
            move(cache0, target, source)
            assert read(target) == data
        assert not trace.events


def test_an_invalidate_spares_what_another_mapping_is_writing(frames, cache0):
    with cpu_cache():
        buffer, target = frames.alloc(PAGE), frames.alloc(PAGE)
        with buffer.map(MapMode.WRITE, 1024, 1024) as mapping:
            mapping.array[:] = 9
            with Trace(*SYNCS) as trace:
                seen = read(buffer)
        assert set(offsets(trace, "cpu", buffer)) == {(0, 1024), (2048, PAGE)}
        move(cache0, target, buffer)
        assert seen == read(target) == bytes(1024) + b"\x09" * 1024 + bytes(PAGE - 2048)


def test_another_processs_open_mapping_is_flushed_for_a_reader_and_stops_a_writer(frames, cache0):
    with cpu_cache():
        buffer, target = frames.alloc(PAGE), frames.alloc(PAGE)

        def writer():
            with frames.buffer(buffer.buffer_id).map(MapMode.WRITE) as mapping:
                while True:
                    mapping.array[:] = yield

        with Child(writer) as child:
            child.step()
            for value in (1, 2):
                child.step(value)
                move(cache0, target, buffer)
                assert read(target) == bytes([value]) * PAGE
            with pytest.raises(neat.BusyError, match="stale"), buffer.use("cache0"):
                pass
            child.step(3)
        # It died with dirty lines, which must not be lost or land on later DMA.
        move(cache0, target, buffer)
        assert read(target) == b"\3" * PAGE


def test_a_mapping_from_before_the_engine_was_bound_loses_nothing(frames, cache0, cache1):
    with cache0.unbound(), cache1.unbound():
        buffer = frames.alloc(PAGE)
        mapping = buffer.map(MapMode.WRITE)
    with cpu_cache(), mapping:
        read(buffer)
        mapping.array[:] = 5
        assert read(buffer) == b"\5" * PAGE


def test_an_engines_cache_is_maintained_only_when_the_pair_needs_it(frames, cache0):
    buffer = frames.alloc(4 * PAGE)

    def use(mode, offset=0, length=PAGE, engine="cache0"):
        before = cache0.stats()
        with Trace(*SYNCS) as trace, buffer.use(engine, mode, offset, length):
            pass
        assert not trace.events, "the CPU's cache has no part between two engines"
        after = cache0.stats()
        return SimpleNamespace(
            calls=(after.invalidates - before.invalidates, after.flushes - before.flushes),
            invalidated=after.last_invalidate,
            flushed=after.last_flush,
        )

    first = use(MapMode.WRITE, 100, 200)
    assert first.calls == (1, 1)
    assert first.invalidated == first.flushed == (buffer.paddr + 100, 200)
    assert use(MapMode.READ, 100, 200).calls == (0, 0)
    assert use(MapMode.READ).calls == (1, 0)

    read(buffer)
    use(MapMode.READ, engine="cache1")
    write(buffer, b"elsewhere", 2 * PAGE)
    assert use(MapMode.READ).calls == (0, 0)

    write(buffer, b"x")
    assert use(MapMode.READ).calls == (1, 0)
    use(MapMode.WRITE, engine="cache1")
    assert use(MapMode.READ).calls == (1, 0)


def test_the_cpu_reads_behind_and_writes_ahead_of_a_running_engine(frames, cache0):
    with cpu_cache():
        ring = frames.alloc(2 * PAGE)
        with ring.use("cache0") as paddr:
            for value in (1, 2):
                with ring.map(MapMode.WRITE, 0, 64, wait=False) as mapping:
                    mapping.array[:] = value
                cache0.copy(paddr + PAGE, paddr, 64)
                with ring.map(MapMode.READ, PAGE, 64, wait=False) as mapping:
                    assert mapping.array.tobytes() == bytes([value]) * 64


@pytest.mark.needs("dma-heaps")
def test_open_writes_are_flushed_before_a_heap_unmaps_a_leaving_engine(name, mla):
    with (
        neat.Segment.create(name, PAGE, "dmabuf:system", engines=["mla"]) as segment,
        segment.alloc(1) as buffer,
    ):
        assert buffer.paddr
        probes = {"flush": "dma_buf_end_cpu_access", "unmap": "dma_unmap_sg_attrs"}
        with buffer.map(MapMode.WRITE), Trace(**probes) as trace, mla.unbound():
            pass
    assert [event.name for event in trace.events] == ["flush", "unmap"]
