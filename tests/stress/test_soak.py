"""A million hand-overs between two processes leave the fds, mappings and memory of both flat."""

import gc
import mmap
import os
from pathlib import Path

import pytest
from stress.effort import amount
from support.processes import Child, eventually

import neatctl as neat

WARM_UP, POOL = 2000, 32


def footprint():
    """Anonymous memory only: the pages of libraries come in as they are first run."""
    resident, shared = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    mappings = Path("/proc/self/maps").read_text().count("neat")
    return len(os.listdir("/proc/self/fd")), mappings, (resident - shared) * mmap.PAGESIZE


@pytest.mark.timeout(1800)
def test_hand_overs(segment, record_property):
    count = amount(100_000, 1_000_000, guest=(2000, 20_000))

    def subscriber():
        rx = neat.Channel.subscriber("cam0")
        yield
        for _ in range(POOL):
            rx.recv(60).map().close()
        yield
        for frames in (WARM_UP, count):
            for number in range(frames):
                with rx.recv(60) as item, item.map() as mapping:
                    assert mapping.array[0] == item.meta == number
            del item, mapping
            yield
            yield footprint()

    def run(frames):
        child.resume()
        for number in range(frames):
            # Now and then a buffer that crosses as an fd, and is freed.
            with pool.acquire(60) if number % 100 else segment.tensor(1, "int32") as item:
                with item.map() as mapping:
                    mapping.array[0] = number
                tx.send(item, number, timeout=60)
        child.result()
        eventually(lambda: segment.status().buffers == pool.available == pool.count)
        return footprint(), child.step()

    gc.collect()  # What earlier tests left must not go between the two counts.
    with Child(subscriber) as child, neat.Channel.publisher("cam0", depth=64) as tx:
        pool = segment.pool(POOL, shape=1, dtype="int32")
        # Each buffer's first crossing costs a mapping, whichever the stream then happens to use.
        child.step()
        for item in [pool.acquire() for _ in range(pool.count)]:
            with item, item.map():
                tx.send(item)
        child.step()
        before, after = run(WARM_UP), run(count)
    assert [side[:2] for side in after] == [side[:2] for side in before]
    grown = [late[2] - early[2] for early, late in zip(before, after, strict=True)]
    assert max(grown) < 512 << 10
    record_property(
        f"Hand-overs, {neat.backend()}",
        f"{count:,}: no new fd or mapping; the publisher grew by {grown[0] >> 10} KiB, and the "
        f"subscriber by {grown[1] >> 10} KiB",
    )
