"""When a buffer that was sent comes back: releases, closes, kills, forks and scribbles."""

import contextlib
import ctypes
import mmap
import os
import random
import signal
from pathlib import Path

import numpy as np
import pytest
from support.processes import Child, eventually

import neatctl as neat
from neatctl import Channel


def send_frame(tx, pool, number, timeout=30):
    with pool.acquire(timeout) as item:
        with item.map() as mapping:
            mapping.array[:] = number
        tx.send(item, number, timeout=timeout)


def footprint():
    return len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count("neat")


@pytest.fixture
def pool(segment):
    with segment.pool(1, shape=1024, dtype="int32") as made:
        yield made


def test_a_buffer_returns_with_its_last_subscriber(pool):
    def subscriber():
        rx = Channel.subscriber("cam0")
        yield
        yield rx.recv(30).meta
        item = rx.recv(30)
        yield item.meta

    with Channel.publisher("cam0") as tx, Child(subscriber) as child:
        child.step()
        with Channel.subscriber("cam0") as rx:
            send_frame(tx, pool, 1)
            view = np.asarray(rx.recv(0))
            child.step()
            assert pool.available == 0
            del view
            send_frame(tx, pool, 2, timeout=0)
        assert child.step() == 2
        with pytest.raises(TimeoutError, match=f"holds 0; the subscriber with pid {child.pid} has"):
            pool.acquire(0)
        child.kill()
        assert pool.available == 1


@pytest.mark.parametrize("first", ["publisher", "subscriber"])
def test_an_item_outlives_both_ends(pool, first):
    before = footprint()
    ends = {"publisher": Channel.publisher("cam0"), "subscriber": Channel.subscriber("cam0")}
    send_frame(ends["publisher"], pool, 1)
    item = ends["subscriber"].recv(0)
    ends.pop(first).close()
    ends.popitem()[1].close()
    assert (pool.available, item.peek(0)) == (0, 1)
    item.release()
    assert pool.available == 1
    pool.close()
    eventually(lambda: footprint() <= before)


def test_subscribers_keep_no_memory_that_they_have_released(segment, pool):
    with Channel.publisher("cam0") as tx, Channel.subscriber("cam0") as rx:
        for _ in range(5):
            tx.send(segment.alloc("15M"))
            rx.recv(0).release()
        send_frame(tx, pool, 1)
        item = rx.recv(0)
        pool.close()
        assert (segment.status().buffers, item.peek(0)) == (1, 1)
        item.release()
        eventually(lambda: segment.status().buffers == 0)


def test_frames_outlive_a_killed_publisher_and_the_next_one_is_heard(name, runtime_dir):
    def publisher(first):
        tx = Channel.publisher("cam0")
        segment = neat.Segment.open(name)
        pool = segment.pool(2, shape=1024, dtype="int32")
        send_frame(tx, pool, first)
        send_frame(tx, pool, first + 1)
        yield

    with neat.Segment.create(name, 4 * mmap.PAGESIZE) as segment, Channel.subscriber("cam0") as rx:
        views = []
        for first in (10, 20):
            with Child(lambda first=first: publisher(first)) as child:
                child.step()
            views.append(np.asarray(rx.recv(0)))
        views += [np.asarray(rx.recv(0)) for _ in range(2)]
        assert [int(view[-1]) for view in views] == [10, 11, 20, 21]
        views.clear()
        eventually(lambda: segment.status().buffers == 0)
    Channel.subscriber("other").close()
    assert not list(Path(runtime_dir).glob("*@*"))


@pytest.mark.parametrize("relays", [1, 2])
def test_a_forwarded_frame_is_safe_from_the_death_of_its_relays(segment, relays):
    def relay(hop):
        rx, tx = Channel.subscriber(f"hop{hop}"), Channel.publisher(f"hop{hop + 1}")
        while True:
            yield
            with rx.recv(30) as item:
                tx.send(item, item.meta)

    pool = segment.pool(1, shape=1024, dtype="int32")
    with contextlib.ExitStack() as stack:
        tx = stack.enter_context(Channel.publisher("hop0"))
        rx = stack.enter_context(Channel.subscriber(f"hop{relays}"))
        children = [stack.enter_context(Child(lambda n=n: relay(n))) for n in range(relays)]
        for number in range(4):
            if number:
                send_frame(tx, pool, number)
            for child in children:
                child.step()
            if number in (1, 2):
                assert rx.recv(30).peek(0) == number
        item = rx.recv(30)
        for child in children:
            child.kill()
        eventually(lambda: tx.subscribers == 0)
        assert (pool.available, item.peek(0)) == (0, 3)
        item.release()
        eventually(lambda: pool.available == 1)


def test_a_stopped_subscriber_of_the_latest_holds_nothing_up(segment):
    def subscriber():
        rx = Channel.subscriber("cam0", "latest")
        yield
        yield rx.recv(0).meta

    pool = segment.pool(2, shape=1, dtype="int32")
    with Channel.publisher("cam0") as tx, Child(subscriber) as child:
        child.step()
        os.kill(child.pid, signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        for number in range(100):
            send_frame(tx, pool, number, timeout=0)
        os.kill(child.pid, signal.SIGCONT)
        assert child.step() == 99


def test_restarts_do_not_pile_up_in_an_idle_subscriber_of_the_latest(segment):
    with Channel.subscriber("cam0", "latest") as rx:
        for number in range(20):
            with Channel.publisher("cam0") as tx, segment.alloc(1) as buffer:
                tx.send(buffer, number)
        eventually(lambda: segment.status().buffers == 1)
        assert (rx.recv(0).meta, rx.dropped, rx.try_recv()) == (19, 19, None)


def test_a_forked_child_keeps_what_it_views_and_nothing_else(segment):
    def worker():
        for call in (rx.try_recv, lambda: tx.send(unviewed)):
            with pytest.raises(neat.AccessError, match="forked"):
                call()
        with pytest.raises(neat.ReleasedError, match="parent has let go"):
            unviewed.peek(0)
        rx.close(), tx.close()
        yield int(views[0][0]), kept.peek(0)
        kept.release()
        views.clear()
        yield

    pool = segment.pool(3, shape=1, dtype="int32")
    with Channel.publisher("cam0") as tx, Channel.subscriber("cam0") as rx:
        for number in (1, 2, 3):
            send_frame(tx, pool, number)
        views, unviewed, kept = [np.asarray(rx.recv(0))], rx.recv(0), rx.recv(0)
        with Child(worker) as child:
            views.clear()
            unviewed.release()
            assert pool.available == 1
            send_frame(tx, pool, 4)
            assert (rx.recv(0).meta, child.step()) == (4, (1, 3))
            child.step()
            assert pool.available == 2


def test_a_grandchild_does_not_hide_a_death(pool):
    reading, writing = os.pipe()

    def subscriber():
        rx = Channel.subscriber("cam0")
        yield
        item = rx.recv(30)
        if not os.fork():
            os.close(writing)
            os.read(reading, 1)
            os._exit(0)
        yield item.meta

    with Channel.publisher("cam0") as tx:
        with Child(subscriber) as child:
            child.step()
            send_frame(tx, pool, 1)
            child.step()
        eventually(lambda: (tx.subscribers, pool.available) == (0, 1))
    os.close(reading), os.close(writing)


def test_scribbles_give_errors_and_the_channel_recovers(segment):
    def rings():
        return {line for line in Path("/proc/self/maps").read_text().splitlines() if ring in line}

    def scribble():
        start = int((rings() - older).pop().split("-")[0], 16)
        # The tail, and the first slot's envelope and view.
        at = chance.choice([0, 4352 + chance.randrange(40), 4480 + chance.randrange(760)])
        ctypes.memmove(start + at, chance.randbytes(8), 8)

    chance, errors, ring = random.Random(3), 0, "neat-channel"
    items = segment.tensor((3, 5), "int32"), segment.image(8, 8, "NV12")
    for _ in range(60):
        keep, older = chance.choice(["all", "latest"]), rings()
        with Channel.publisher("cam0", depth=2) as tx, Channel.subscriber("cam0", keep) as rx:
            tx.send(chance.choice(items), [1])
            scribble()
            try:
                with rx.recv(0) as item, item.map() as mapping:
                    assert item.buffer.vaddr <= mapping.address
                    assert mapping.address < item.buffer.vaddr + item.buffer.nbytes
            except neat.NeatError:
                errors += 1
            tx.send(items[0], "again", timeout=30)
            assert rx.recv(30).meta == "again"
    assert errors > 20
