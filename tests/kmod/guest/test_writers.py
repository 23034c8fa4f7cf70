"""A CPU write is never lost to an invalidate or to DMA, however the writer came to be one."""

import ctypes
import errno
import mmap
import os

import pytest
from kmod.guest import foreign
from kmod.guest.abi import PAGE, WRITE, refused
from lab.data import exported, move, read, write
from lab.engines import cpu_cache
from lab.trace import Trace
from support.processes import Child

import neatctl as neat
from neatctl import MapMode


@pytest.fixture
def buffers(name, cache0):
    """Two, in a modelled CPU cache that has seen them."""
    with (
        cpu_cache(),
        neat.Segment.create(name, "1MiB", engines=["cache0"]) as segment,
        segment.alloc(PAGE) as buffer,
        segment.alloc(PAGE) as other,
    ):
        move(cache0, buffer, other)
        yield buffer, other


def test_a_view_that_outlives_its_block(buffers):
    buffer, _ = buffers
    with buffer.map(MapMode.WRITE) as mapping:
        view = mapping.array
    view[:4] = 9
    assert read(buffer, 0, 4) == b"\x09" * 4


def test_a_mapping_around_such_a_view(buffers):
    buffer, _ = buffers
    with buffer.map(MapMode.WRITE) as outer:
        with buffer.map(MapMode.WRITE) as inner:
            view = inner.array
        del view
        outer.array[:4] = 7
        assert read(buffer, 0, 4) == b"\7" * 4


def test_a_mapping_that_a_child_inherited(buffers):
    buffer, _ = buffers

    def writer():
        yield
        mapping.array[:4] = 5
        yield

    with buffer.map(MapMode.WRITE) as mapping:
        child = Child(writer)
        child.step()
    with child:
        child.step()
        assert read(buffer, 0, 4) == b"\5" * 4


def test_a_mapping_that_shares_only_a_line_with_a_job(buffers, cache0):
    buffer, other = buffers
    with buffer.map(MapMode.WRITE, 0, 16):
        with pytest.raises(neat.BusyError), buffer.use("cache0", MapMode.WRITE, 32, 16):
            pass
        move(cache0, buffer, other, 16, 1024)


def test_a_writer_through_an_fd_is_not_invalidated_by_a_reader(buffers, cache0):
    buffer, other = buffers
    data = write(other, os.urandom(PAGE))
    move(cache0, buffer, other)
    with exported(buffer, other) as fds, mmap.mmap(fds[0], PAGE) as view:
        assert view[:] == data
        view[:4] = b"mine"
        with Trace("dma:dma_sync_single_for_cpu") as trace:
            assert read(buffer, 0, 4) == b"mine"
        assert not trace.events
        with foreign.cpu_access(fds[0], WRITE), refused(errno.EBUSY):
            cache0.submit(*fds, PAGE)

        # Whoever knows only the fence sees the engine's bytes too.
        cache0.submit(*fds, PAGE)
        cache0.wait()
        assert view[:] == data


def test_writes_through_vaddr_reach_an_engine_and_its_writes_come_back(buffers, cache0):
    buffer, other = buffers
    ours, theirs = ((ctypes.c_uint8 * PAGE).from_address(b.triple[2]) for b in buffers)
    for value in (1, 2, 3):
        ours[0] = value
        move(cache0, other, buffer)
        assert theirs[0] == read(other)[0] == value
    ours[0] = 4
    assert read(buffer)[0] == 4
