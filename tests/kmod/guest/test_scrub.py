"""Freed pages are zeroed by a worker or by the next carve, and nobody can tell which."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kmod.guest.abi import PAGE
from lab import modules
from lab.data import move, read, write
from lab.engines import cpu_cache
from lab.trace import Trace

import neatctl as neat

CLEAR = {"clear": "neat_backing_clear count=$arg3"}


def pages_cleared(trace):
    return sum(event["count"] for event in trace.named("clear"))


def carve_when_scrubbed(segment):
    """Dirty the whole segment and free it, until the worker has come first. Carve all of it."""
    for pause in 0.05, 0.2, 1, 5, 20:
        with segment.alloc(segment.size) as old:
            write(old, b"s" * segment.size)
        time.sleep(pause)
        with Trace(**CLEAR) as trace:
            buffer = segment.alloc(segment.size)
        if not pages_cleared(trace):
            return buffer
        buffer.release()
    pytest.fail("the carve always had to zero")


@pytest.mark.parametrize("options", [{}, {"backing": "cma"}, {"uncached": True}])
def test_an_idle_segment_has_its_zeroes_ready(name, options):
    with neat.Segment.create(name, 200 * PAGE, **options) as segment:
        with segment.alloc(segment.size) as first:
            assert read(first) == bytes(segment.size)
        assert read(carve_when_scrubbed(segment)) == bytes(segment.size)


def test_a_pinnable_segment_is_zeroed_at_the_carve(name):
    with neat.Segment.create(name, 8 * PAGE, pinnable=True) as segment, Trace(**CLEAR) as trace:
        segment.alloc(3 * PAGE)
    assert pages_cleared(trace) == 3


def test_the_workers_zeroes_reach_an_engine_that_does_not_snoop(name, cache0):
    with (
        cpu_cache(),
        neat.Segment.create(name, PAGE, engines=["cache0"]) as segment,
        neat.Segment.create(f"{name}.seen", PAGE, engines=["cache0"]) as other,
    ):
        seen = other.alloc(PAGE)
        write(seen, b"s" * PAGE)
        with segment.alloc(PAGE) as secret:
            move(cache0, secret, seen)
        move(cache0, seen, carve_when_scrubbed(segment))
        assert read(seen) == bytes(PAGE)


def test_racing_the_worker_shows_no_old_byte_and_loses_no_new_one(name):
    def churn(mark):
        rng, held = random.Random(mark), []
        for _ in range(60):
            buffer = segment.alloc(rng.randint(1, 150) * PAGE)
            with buffer.map() as mapping:
                assert not mapping.array[:: PAGE // 2].any()
                mapping.array[:: PAGE // 2] = mark
            held.append(buffer)
            time.sleep(rng.choice([0, 0, 0.001, 0.01]))
            if len(held) > 2:
                with held.pop(rng.randrange(3)) as old, old.map() as mapping:
                    assert (mapping.array[:: PAGE // 2] == mark).all()

    with neat.Segment.create(name, 4000 * PAGE) as segment, ThreadPoolExecutor(3) as threads:
        list(threads.map(churn, (1, 2, 3)))


def test_a_segment_and_the_module_may_go_while_the_worker_is_busy(name):
    size = 256 << 20
    with Trace(everyone=True, **CLEAR) as trace, neat.Segment.create(name, size) as segment:
        segment.alloc(size).release()
    assert pages_cleared(trace) < size // PAGE
    with modules.unloaded():
        pass
