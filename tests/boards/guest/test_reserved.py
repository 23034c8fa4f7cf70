"""Segments made at run time on the regions of tests/lab/boards/regions.dtso."""

import mmap
import os

import pytest
from lab.data import exported, move, read, write

import neatctl as neat

pytestmark = pytest.mark.needs("the boards' overlays")

REGIONS = ["reserved:cached", "reserved:no-map"]
REGION_SIZE = 128 << 20
#: Where the engine "dsp" sees reserved:cached.
WINDOW = 0x1000_0000


@pytest.mark.parametrize("backing", REGIONS)
def test_bytes_pass_through_devices_and_dma_bufs(name, mla, backing):
    with neat.Segment.create(name, "1MiB", backing, engines=["mla"]) as segment:
        assert segment.backing == backing
        a, b, c = (segment.alloc(4000) for _ in range(3))
        data = write(a, os.urandom(4000))
        move(mla, b, a)
        with exported(c, b) as (to_fd, from_fd):
            mla.run(to_fd, from_fd, 4000)
            with mmap.mmap(to_fd, 4000) as view:
                assert view[:] == read(c) == data


@pytest.mark.parametrize("backing", REGIONS)
def test_an_engine_finds_nothing_of_the_regions_last_segment(name, mla, backing):
    with neat.Segment.create(name, "1MiB", backing) as segment, segment.alloc("1MiB") as old:
        write(old, b"secret" * 100, 1 << 19)
    with neat.Segment.create(name, "1MiB", backing, engines=["mla"]) as segment:
        target = segment.alloc(600)
        write(target, b"x" * 600)
        with target.use("mla") as paddr:
            mla.copy(paddr, paddr + (1 << 19), 600)
        assert read(target) == bytes(600)


def test_a_full_region_says_so_and_plain_reserved_goes_on_to_the_next(name):
    with neat.Segment.create(name, REGION_SIZE, "reserved") as first:
        assert first.backing == "reserved:cached"
        with pytest.raises(neat.SegmentFullError, match=r"reserved:cached.*device tree"):
            neat.Segment.create(f"{name}-2", 1, "reserved:cached")
        with neat.Segment.create(f"{name}-2", "32MiB", "reserved") as second:
            assert second.backing == "reserved:no-map"
    neat.Segment.create(name, 1, "reserved:cached").close()


def test_auto_picks_the_region_that_the_engine_reaches_at_its_bus_address(name):
    with pytest.raises(neat.UnsupportedError, match="'dsp' has no IOMMU"):
        neat.Segment.create(name, "1MiB", "cma", engines=["dsp"])
    with neat.Segment.create(name, "1MiB", engines=["mla", "dsp"]) as segment:
        assert segment.backing == "reserved:cached"
        assert segment.alloc(1).paddr_for("dsp") == WINDOW


def test_auto_gives_uncached_memory_only_to_those_who_ask(name):
    with neat.Segment.create(f"{name}-all", REGION_SIZE, "reserved:cached"):
        with pytest.raises(neat.UnsupportedError, match="dsp"):
            neat.Segment.create(name, "1MiB", engines=["dsp"])
        with neat.Segment.create(name, "1MiB", engines=["dsp"], uncached=True) as segment:
            assert segment.alloc(1).paddr == WINDOW + REGION_SIZE


def test_a_missing_region_lists_those_that_exist(name):
    with pytest.raises(neat.UnsupportedError, match=r"cma, reserved:cached, .*reserved:no-map"):
        neat.Segment.create(name, 1, "reserved:absent")
