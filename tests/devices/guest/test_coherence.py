"""Hand-overs where every party has a write-back cache, and a missing sync gives stale bytes."""

import contextlib
import os
import random

import pytest
from lab.data import exported, move, read, write
from lab.engines import cpu_cache

import neatctl as neat

SIZE = 3 * os.sysconf("SC_PAGESIZE") + 100
TAGS = ["cache0", "cache1"]
# Jobs need DMA-BUFs, and neat never takes an exported buffer to be clean. Only without them does
# a hand-over rest on what neat has tracked.
OWN = ("read", "write", "use")
EXPORTED = (*OWN, "job")


class StaleError(AssertionError):
    pass


def hand_over_at_random(name, engines, seed, actions=OWN, steps=250):
    """Random reads, writes and copies over random ranges, beside the same on plain bytes."""
    pick = random.Random(seed)
    with neat.Segment.create(name, "1MiB", cpu="explicit", engines=TAGS) as segment:
        buffers = [segment.alloc(SIZE) for _ in range(3)]
        truth = [bytearray(SIZE) for _ in buffers]

        def check(index, offset, length, step):
            if read(buffers[index], offset, length) != truth[index][offset : offset + length]:
                raise StaleError(f"seed {seed}, step {step}: buffer {index}, {length} at {offset}")

        with exported(*(buffers if "job" in actions else ())) as fds:
            for step in range(steps):
                to, source = pick.sample(range(3), 2)
                length = pick.choice([pick.randint(1, 130), pick.randint(1, SIZE), SIZE])
                at, start = (pick.randint(0, SIZE - length) for _ in range(2))
                data = truth[source][start : start + length]
                action, engine = pick.choice(actions), pick.choice(engines)
                if action == "read":
                    check(source, start, length, step)
                    continue
                if action == "write":
                    data = write(buffers[to], pick.randbytes(length), at)
                elif action == "use":
                    move(engine, buffers[to], buffers[source], length, at, start)
                else:
                    # Not waited for: whoever comes next must wait on its fence.
                    engine.submit(fds[to], fds[source], length, at, start)
                truth[to][at : at + length] = data
        for engine in engines:
            engine.wait()
        for index in range(3):
            check(index, 0, SIZE, steps)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("actions", [OWN, EXPORTED], ids=["own", "exported"])
def test_random_hand_overs_never_see_a_stale_byte(name, cache0, cache1, actions, seed):
    with cpu_cache():
        hand_over_at_random(name, [cache0, cache1], seed, actions)


@pytest.mark.parametrize("maintenance", ["flush", "invalidate"])
@pytest.mark.parametrize("party", ["cpu", "cache0", "cache1"])
def test_they_do_without_any_one_kind_of_maintenance(name, cache0, cache1, party, maintenance):
    engine = {"cache0": cache0, "cache1": cache1}.get(party)
    with (
        cpu_cache(without=None if engine else maintenance),
        engine.without(maintenance) if engine else contextlib.nullcontext(),
        cache0,
        cache1,
        pytest.raises(StaleError),
    ):
        hand_over_at_random(name, [cache0, cache1], seed=0)


def test_a_whole_frame_crosses_two_caching_engines(name, cache0, cache1):
    with neat.Segment.create(name, "12MiB", engines=TAGS) as segment:
        a, b, c = (segment.alloc(1920 * 1080 * 3 // 2) for _ in range(3))
        assert len({b.paddr_for(tag) for tag in TAGS}) == 2
        assert b.paddr >= 1 << 32
        for seed in range(2):
            frame = write(a, random.Random(seed).randbytes(a.nbytes))
            move(cache0, b, a)
            move(cache1, c, b)
            assert read(c) == frame


def test_small_neighbours_are_written_by_the_cpu_and_a_device_at_once(name, cache0):
    with cpu_cache(), neat.Segment.create(name, "1MiB", engines=TAGS) as segment:
        source, left, right = (segment.alloc(24) for _ in range(3))
        move(cache0, left, source)
        write(source, b"d" * 24)
        with left.map(neat.MapMode.WRITE) as mapping:
            mapping.array[:12] = ord("c")
            move(cache0, right, source)
            mapping.array[12:] = ord("c")
            del mapping
        move(cache0, source, left)
        assert (read(left), read(right), read(source)) == (b"c" * 24, b"d" * 24, b"c" * 24)


def test_a_new_owner_sees_zeroes_whichever_cache_it_reads_through(name, cache0):
    page = os.sysconf("SC_PAGESIZE")
    with cpu_cache(), neat.Segment.create(name, 2 * page, engines=TAGS) as segment:
        other, secret = segment.alloc(page), segment.alloc(page)
        write(other, b"s" * page)
        move(cache0, secret, other)
        assert read(secret) == b"s" * page
        secret.release()
        fresh = segment.alloc(page)
        move(cache0, other, fresh)
        assert read(other) == read(fresh) == bytes(page)
