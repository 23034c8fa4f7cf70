"""Other exporters' buffers, under the model of the CPU's cache."""

import ctypes
import mmap
import os
import threading

import pytest
from kmod.guest import foreign
from kmod.guest.abi import PAGE, READ, WRITE, access
from lab.data import exported, move, read, write
from lab.engines import cpu_cache
from lab.features import SYSTEM_HEAP
from lab.trace import Trace
from support.processes import eventually

import neatctl as neat
from neatctl import MapMode

HEAPS = [
    SYSTEM_HEAP,
    pytest.param("dmabuf:cma", marks=pytest.mark.needs("dma-heaps")),
    pytest.param("dmabuf:udmabuf", marks=pytest.mark.needs("udmabuf")),
]


@pytest.fixture
def own(name, cleanup):
    """A page of neat's own memory. The CPU's cache is modelled from here on."""
    cleanup.enter_context(cpu_cache())
    segment = cleanup.enter_context(neat.Segment.create(f"{name}-own", PAGE, engines=["cache0"]))
    return cleanup.enter_context(segment.alloc(PAGE))


@pytest.fixture(params=HEAPS)
def buffer(request, name, own, cache0):
    """Two pages of a heap, which cache0 has mapped and the model has seen."""
    with (
        neat.Segment.create(name, "1MiB", request.param, engines=["cache0", "mla"]) as segment,
        segment.alloc(2 * PAGE) as made,
    ):
        for offset in (0, PAGE):
            move(cache0, made, own, to_offset=offset)
        yield made


def test_a_frame_that_a_driver_wrote_with_the_cpu_is_kept(buffer):
    with buffer.use_fd(MapMode.WRITE) as fd, mmap.mmap(fd, PAGE) as driver:
        driver[:] = frame = os.urandom(PAGE)
    assert read(buffer, 0, PAGE) == frame


@pytest.mark.needs("a coherent bus")
def test_what_a_snooping_engine_wrote_is_kept(buffer, mla, kernel_log):
    data = write(buffer, os.urandom(64))
    with kernel_log.allow(foreign.HEAP_OVERLAP):
        move(mla, buffer, buffer, 64, to_offset=PAGE)
    assert read(buffer, PAGE, 64) == data


def test_writes_through_vaddr_are_kept(buffer, own, cache0):
    byte = ctypes.c_uint8.from_address(buffer.vaddr)
    for value in (1, 2, 3):
        byte.value = value
        assert read(buffer)[0] == value
        move(cache0, own, buffer, PAGE)
        assert read(own)[0] == value


@pytest.mark.needs("DMA events")
def test_an_open_write_to_another_range_is_never_invalidated(buffer, own, cache0):
    """A flush just before would not do: the writer may go on between the two."""
    data = write(own, os.urandom(PAGE))
    with buffer.map(MapMode.WRITE, 0, PAGE), Trace("dma:dma_sync_sg_for_cpu") as trace:
        move(cache0, buffer, own, to_offset=PAGE)
        assert read(buffer, PAGE) == data
    assert all("dir=TO_DEVICE" in event.text for event in trace.events)


def test_a_writer_does_not_start_during_an_invalidate(keep, new_link):
    fd = keep(foreign.watchful_buffer())
    reader, writer = new_link(), new_link()
    buffer = reader.buffer_import(fd=fd)
    reader.cpu_begin(access=access(buffer, READ))
    reader.cpu_end(access=access(buffer, READ))
    writer.buffer_import(fd=keep(reader.buffer_export(id=buffer.id, mode=WRITE).fd))
    # Both write, so that the second is not alone, and does not call the exporter itself.
    first = threading.Thread(target=reader.cpu_begin, kwargs={"access": access(buffer, WRITE)})
    with foreign.exporter_stalled() as is_stalled:
        first.start()
        eventually(is_stalled)
        second = threading.Thread(target=writer.cpu_begin, kwargs={"access": access(buffer, WRITE)})
        second.start()
        second.join(0.3)
        waited = second.is_alive()
    first.join()
    second.join()
    assert waited


def test_a_cameras_buffer_is_flushed_for_each_frame(own, keep, cache0):
    fd = keep(foreign.camera_buffer())
    with neat.TensorBuffer.import_dmabuf(fd) as buffer, mmap.mmap(fd, PAGE) as driver:
        for _ in range(3):
            driver[:] = frame = os.urandom(PAGE)
            move(cache0, own, buffer, PAGE)
            assert read(own) == frame
        data = write(own, os.urandom(PAGE))
        move(cache0, buffer, own)
        assert read(buffer, 0, PAGE) == data


@pytest.mark.usefixtures("importer")
def test_a_cameras_buffer_is_flushed_for_an_external_engine_too(own, keep, cache0):
    camera = keep(foreign.camera_buffer())
    with (
        neat.TensorBuffer.import_dmabuf(camera) as buffer,
        mmap.mmap(camera, PAGE) as driver,
        foreign.attached(keep(buffer.export_dmabuf()), cache0.device) as address,
    ):
        for _ in range(3):
            driver[:] = frame = os.urandom(PAGE)
            with cache0.without("invalidate"):  # Empty its own cache, as its driver would.
                pass
            with buffer.use_fd(MapMode.READ), own.use("cache0", MapMode.WRITE) as to:
                cache0.copy(to, address, PAGE)
            assert read(own) == frame


def test_the_cache_is_invalidated_before_a_drivers_fence_signals(own, keep, cache0):
    fd = keep(foreign.heap_buffer(PAGE))
    with mmap.mmap(fd, PAGE) as view, exported(own) as (source,):
        data = write(own, os.urandom(PAGE))
        with Trace(
            "dma:dma_sync_single_for_cpu", everyone=True, signal="neat_fence_signal"
        ) as trace:
            cache0.submit(fd, source, PAGE)
            cache0.wait()
            assert view[:] == data
    assert [event.name for event in trace.events][-2:] == ["dma_sync_single_for_cpu", "signal"]


@pytest.mark.needs("udmabuf")
def test_a_new_udmabuf_does_not_show_its_pages_earlier_contents(name):
    with cpu_cache(unflushed=True), neat.Segment.create(name, PAGE, "dmabuf:udmabuf") as segment:
        assert read(segment.alloc(PAGE)) == bytes(PAGE)


def test_an_import_keeps_what_was_written_before(keep, kernel_log):
    data = os.urandom(PAGE)
    fd = keep(foreign.udmabuf(data))
    # udmabuf maps its pages in the direction of its first sync, and syncs them in any.
    with (
        kernel_log.allow(foreign.UDMABUF_DIRECTION),
        cpu_cache(unflushed=True),
        neat.TensorBuffer.import_dmabuf(fd) as buffer,
    ):
        assert read(buffer) == data


def test_videobuf2_dma_sg_is_flushed_without_a_begin(keep, new_link):
    """Its begin_cpu_access invalidates a capture buffer, whichever direction is asked for."""
    link = new_link()
    buffer = link.buffer_import(fd=keep(foreign.watchful_buffer(as_videobuf2_dma_sg=True)))
    with Trace(begin="neat_exporter:exporter_begin", end="dma_buf_end_cpu_access") as trace:
        link.cpu_end(access=access(buffer, WRITE))
    assert [event.name for event in trace.events] == ["end"]


@pytest.mark.parametrize("tag", ["mla", "mla:ro", "cache0", "cache0:ro"])
@pytest.mark.parametrize("heap", HEAPS)
def test_dma_debugging_has_no_complaint_about_a_buffer_that_an_engine_maps(name, heap, tag):
    with neat.Segment.create(name, "1MiB", heap, engines=[tag]) as segment:
        buffer = segment.alloc("1MiB")
        assert buffer.paddr
        data = write(buffer, os.urandom(100))
        with buffer.use(tag.removesuffix(":ro"), MapMode.READ):
            assert read(buffer, 0, 100) == data
