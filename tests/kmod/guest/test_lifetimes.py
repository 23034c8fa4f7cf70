"""What keeps a buffer, a name, an engine and the module alive, and what does not."""

import contextlib
import ctypes
import errno
import gc
import mmap
import os
import subprocess
import threading
from pathlib import Path

import pytest
from kmod.guest.abi import (
    BUSY,
    PAGE,
    READ,
    SHARED,
    SYNC,
    WRITE,
    Link,
    access,
    refused,
    segment_fields,
)
from lab import modules
from lab.data import exported, move, read, write
from lab.features import SYSTEM_HEAP
from lab.trace import Trace
from support.processes import eventually

import neatctl as neat

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p


def bare_mmap(link, buffer):
    """A mapping and nothing else: Python's own would keep a copy of the fd."""
    offset = ctypes.c_long(buffer.offset)
    return ctypes.c_void_p(libc.mmap(None, PAGE, 3, mmap.MAP_SHARED, link.fd, offset))


def is_bound(engine):
    with Link() as link, contextlib.suppress(FileNotFoundError):
        return bool(link.engine_query(name=engine))
    return False


def test_a_mapping_keeps_its_memory_but_is_no_holder(link, name, new_link):
    buffer, other = link.buffer_carve(nbytes=PAGE), new_link()
    other.segment_open(name=name)
    other.link_disown()
    other.buffer_hold(id=buffer.id)
    view = bare_mmap(link, buffer)
    ctypes.memmove(view, b"mine", 4)
    assert other.status(buffer) & SHARED

    link.close()
    assert not other.status(buffer) & SHARED
    with refused(errno.ENOENT):
        new_link().segment_open(name=name)
    other.buffer_drop(id=buffer.id)
    with refused(errno.ENOENT):
        other.buffer_hold(id=buffer.id)
    assert other.buffer_carve(nbytes=PAGE).offset != buffer.offset
    assert ctypes.string_at(view, 4) == b"mine"

    libc.munmap(view, PAGE)
    assert other.buffer_carve(nbytes=PAGE).offset == buffer.offset


@pytest.mark.needs("a coherent bus")
def test_the_status_word(name, new_link):
    link = new_link()
    link.segment_create(**segment_fields(name, engines=["mla"]))
    buffer = link.buffer_carve(nbytes=PAGE)
    assert link.status(buffer) == 0
    job = link.job_begin(access=access(buffer), engine="mla").job
    assert link.status(buffer) == BUSY
    link.job_end(job=job)

    for weak_export, weak_import in [(0, 1), (1, 0), (1, 1)]:
        fd = link.buffer_export(id=buffer.id, mode=READ, flags=weak_export).fd
        assert link.status(buffer) == BUSY | SYNC | (0 if weak_export else SHARED)
        with new_link() as importer:
            importer.buffer_import(fd=fd, flags=weak_import)
            os.close(fd)
            assert link.status(buffer) == (0 if weak_import else SHARED)
        assert link.status(buffer) == 0


def test_a_dead_links_job_is_quarantined_until_a_reset(link, name, new_link):
    buffer, other = link.buffer_carve(nbytes=2 * PAGE), new_link()
    other.segment_open(name=name)
    other.buffer_hold(id=buffer.id)
    link.job_begin(access=access(buffer, WRITE, 0, PAGE), engine="cache0")
    link.job_begin(access=access(buffer, WRITE, PAGE))
    link.close()

    assert other.status(buffer) == SHARED | BUSY | SYNC
    with refused(errno.EIO):
        other.cpu_begin(access=access(buffer, READ), timeout_ns=-1)
    other.cpu_begin(access=access(buffer, READ, PAGE))
    other.engine_reset(name="cache1")
    assert other.status(buffer) & BUSY
    other.engine_reset(name="cache0")
    assert other.status(buffer) == SYNC


@pytest.mark.parametrize("backing", ["heap", SYSTEM_HEAP])
@pytest.mark.needs("IOMMU events")
def test_unbinding_a_driver_revokes_its_mappings_and_keeps_the_bytes(name, cache0, backing):
    with neat.Segment.create(name, 2 * PAGE, backing, engines=["cache0"]) as segment:
        source, target = segment.alloc(PAGE), segment.alloc(PAGE)
        data = write(source, os.urandom(PAGE))
        using = target.use("cache0", neat.MapMode.WRITE)
        with source.use("cache0", neat.MapMode.READ) as paddr:
            cache0.copy(using.__enter__(), paddr, PAGE)

        with Trace("iommu:unmap") as trace, cache0.unbound():
            assert target.paddr is None
            with pytest.raises(neat.BackendError, match="no device engine 'cache0'"):
                target.paddr_for("cache0")
            with pytest.raises(neat.BackendError, match="unbound while it had buffer"):
                using.__exit__(None, None, None)
            assert read(source) == data
        assert sum(event["size"] for event in trace.events) == 2 * PAGE

        data = write(source, os.urandom(PAGE))
        move(cache0, target, source)
        assert read(target) == data


def test_an_unbind_waits_for_the_drivers_jobs(name, cache0, cleanup):
    with neat.Segment.create(name, 2 * PAGE, engines=["cache0"]) as segment:
        source, target = segment.alloc(PAGE), segment.alloc(PAGE)
        data = write(source, os.urandom(PAGE))
        unbind = threading.Thread(target=neat.unbind_engine, args=["cache0"])
        with cache0.paused(), exported(target, source) as fds:
            cache0.submit(*fds, PAGE)
            cache0.wait_until_held()
            unbind.start()
            cleanup.callback(neat.bind_engine, "cache0")
            eventually(lambda: not is_bound("cache0"))
            with refused(errno.ENODEV):
                cache0.copy(0, 0, 1)
            assert unbind.is_alive()
        unbind.join()
        cache0.wait()
        assert read(target) == data


def test_an_engine_that_binds_late_maps_what_it_can(name, cleanup):
    with (
        neat.Segment.create(name, PAGE, "heap", engines=["late"]) as scattered,
        neat.Segment.create(name + "-2", 2 * PAGE, "cma", engines=["late"]) as contiguous,
    ):
        first, second = scattered.alloc(1), contiguous.alloc(1)
        assert first.paddr is second.paddr is None
        neat.bind_engine("late", dma_bits=64)
        cleanup.callback(neat.unbind_engine, "late")
        assert second.paddr
        with pytest.raises(neat.UnsupportedError, match=r"'late' has no IOMMU.*backing=cma"):
            first.paddr_for("late")
        with pytest.raises(neat.UnsupportedError, match="scattered"):
            neat.Segment.create(name + "-3", PAGE, "heap", engines=["mla", "late"])
        assert neat.Segment.create(name + "-3", PAGE, engines=["late"]).backing == "cma"


def test_one_page_of_cma_is_within_reach_of_a_32_bit_engine(name, cleanup):
    neat.bind_engine("logic", dma_bits=32)
    cleanup.callback(neat.unbind_engine, "logic")
    with neat.Segment.create(name, 1, engines=["logic"]) as segment:
        assert (segment.backing, segment.size) == ("cma", PAGE)
        assert segment.alloc(1).paddr < 2**32


def test_a_segment_larger_than_the_engines_address_space_is_refused(name, uio_edu, cleanup):
    neat.bind_engine("narrow", uio_edu, dma_bits=24)
    cleanup.callback(neat.unbind_engine, "narrow")
    with pytest.raises(neat.SegmentFullError, match=r"'narrow' has no free run.*24-bit"):
        neat.Segment.create(name, "32MiB", engines=["mla", "narrow"])
    neat.unbind_engine("narrow")
    neat.bind_engine("narrow", uio_edu, dma_bits=32)
    neat.Segment.create(name, "32MiB", engines=["mla", "narrow"]).close()


def test_the_module_unloads_when_idle_and_gives_everything_back(name, uio_edu, new_link):
    gc.collect()
    neat.bind_engine("spare", uio_edu, dma_bits=32)
    neat.bind_engine("logic")
    link = new_link()
    link.segment_create(**segment_fields(name, 64 << 20, ["spare"], backing="cma", flags=1))
    buffer = link.buffer_carve(nbytes=1)
    view = bare_mmap(link, buffer)
    link.close()

    with pytest.raises(subprocess.CalledProcessError), modules.unloaded():
        pass
    libc.munmap(view, PAGE)
    with Trace("cma:cma_release", everyone=True) as trace, modules.unloaded():
        assert not list(Path("/sys/bus/platform/devices").glob("neat*"))
    assert sum(event["count"] for event in trace.events) * PAGE == 64 << 20
    with neat.Segment.create(name, 1) as segment:
        assert segment.alloc(1).buffer_id > buffer.id


def test_an_unbind_gives_the_device_its_mask_back(uio_edu):
    mask = Path("/sys/bus/pci/devices", uio_edu, "dma_mask_bits")
    before = mask.read_text()
    neat.bind_engine("narrow", uio_edu, dma_bits=25)
    assert mask.read_text() == "25\n" != before
    neat.unbind_engine("narrow")
    assert mask.read_text() == before
