"""The syncs that a heap's exporter sees. ION counts begins and ends, so they must pair up."""

import contextlib
import itertools
import mmap
import re
from pathlib import Path

import pytest
from lab.features import require
from lab.trace import Trace
from support.processes import Child

import neatctl as neat
from neatctl import MapMode

ION = Path("/dev/ion").exists()
BACKING, EXPORTER = ("ion:system", "ion") if ION else ("dmabuf:system", "system_heap")
TO_DEVICE, FROM_DEVICE = 1, 2


@pytest.fixture
def budget(name):
    require("dma-heaps")
    with neat.Segment.create(name, 4 * mmap.PAGESIZE, BACKING) as segment:
        yield segment


def exporter():
    probes = {
        edge: f"{EXPORTER}_dma_buf_{edge}_cpu_access direction=$arg2:u32"
        for edge in ("begin", "end")
    }
    return Trace(everyone=True, **probes)


def assert_paired(trace):
    depths = list(itertools.accumulate(1 if e.name == "begin" else -1 for e in trace.events))
    assert (min(depths), depths[-1]) == (0, 0), depths


def test_overlapping_and_lasting_views_pair_their_syncs(budget):
    with exporter() as trace, budget.alloc(100) as buffer:
        with buffer.map(MapMode.WRITE) as mapping, buffer.map(MapMode.READ):
            view = mapping.array
        for _ in range(3):
            with buffer.use_fd(MapMode.READ):
                pass
        del view, mapping
        buffer.release()
    assert_paired(trace)


def test_a_child_that_closes_an_inherited_mapping_pairs_its_syncs(budget):
    def close():
        mapping.close()
        yield

    with exporter() as trace, budget.alloc(100) as buffer:
        with buffer.map(MapMode.WRITE) as mapping, Child(close) as child:
            child.step()
        buffer.release()
    assert_paired(trace)


def test_a_new_mapping_never_invalidates_what_an_open_one_wrote(budget):
    with budget.alloc(100) as buffer, buffer.map(MapMode.WRITE) as mapping:
        mapping.array[0] = 1
        with exporter() as trace:
            buffer.map(MapMode.READ).close()
    before_flush = itertools.takewhile(lambda event: event.name == "begin", trace.events)
    assert {event["direction"] for event in before_flush} <= {TO_DEVICE}
    assert trace.named("end")


def test_what_an_external_engine_wrote_is_flushed_when_it_ends(budget):
    """It may be a driver that fills the buffer with the CPU, as uvcvideo does."""
    with budget.alloc(100) as buffer, contextlib.ExitStack() as job:
        job.enter_context(buffer.use_fd(MapMode.WRITE))
        with exporter() as trace:
            job.close()
    assert [event.name for event in trace.events] == ["begin", "end"]
    assert trace.events[0]["direction"] == TO_DEVICE


def test_a_write_through_vaddr_is_flushed_before_a_mapping_invalidates(budget):
    with budget.alloc(100) as buffer:
        assert buffer.vaddr
        with exporter() as trace:
            buffer.map(MapMode.READ).close()
    before = itertools.takewhile(lambda event: event["direction"] != FROM_DEVICE, trace.events)
    assert "end" in [event.name for event in before]


def test_a_buffer_is_named_after_its_segment(budget):
    with budget.alloc(100) as buffer, buffer.use_fd() as fd:
        info = Path(f"/proc/self/fdinfo/{fd}").read_text()
        segment, number = re.search(r"^name:\s*(.+):(\d+)$", info, re.M).groups()
        assert (budget.name[: len(segment)], int(number)) == (segment, buffer.buffer_id)


if ION:

    def test_a_death_inside_a_mapping_leaves_ion_nothing_open(budget):
        def write():
            with buffer.map(MapMode.WRITE):
                yield

        with exporter() as trace, budget.alloc(100) as buffer:
            with Child(write) as child:
                child.step()
            buffer.release()
        assert_paired(trace)
