"""The syncs that `neatctl top` shows for a DMA-BUF heap, with the module and without it."""

import mmap

import pytest

import neatctl as neat
from neatctl.admin import listing


@pytest.mark.needs("dma-heaps")
def test_a_mapping_of_one_byte_syncs_the_whole_buffer_twice(name):
    def counted():
        return next(syncs for status, syncs in listing.activity() if status.name == name)

    with neat.Segment.create(name, "1M", "dmabuf:system") as budget:
        buffer = budget.alloc(mmap.PAGESIZE + 1)
        before = counted()
        with buffer.map(neat.MapMode.WRITE, 0, 1):
            pass
        assert counted() == (before.syncs + 2, before.synced_bytes + 2 * 2 * mmap.PAGESIZE)
