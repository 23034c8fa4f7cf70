"""How a subscriber that asks for it learns that a publisher's stream is whole, or is not."""

import asyncio
import contextlib
import errno
import select
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import Child

import neatctl as neat
from neatctl import Channel


@pytest.fixture
def rx():
    with Channel.subscriber("cam0", ends=True) as subscriber:
        yield subscriber


def test_each_close_ends_a_loop_after_its_items(segment, rx):
    for items in [1, 2], [], [3]:
        with Channel.publisher("cam0") as tx:
            for number in items:
                tx.send(segment.alloc(8), number)

    async def rest():
        return [item.meta async for item in rx]

    assert [item.meta for item in rx] == [1, 2]
    with pytest.raises(neat.EndOfStreamError):
        rx.try_recv()
    assert asyncio.run(rest()) == [3]
    assert rx.try_recv() is None


def by_exception(publishers):
    with contextlib.suppress(KeyError), publishers[0]:
        raise KeyError


def by_abort(publishers):
    with publishers[0] as tx:
        tx.abort()


@pytest.mark.parametrize("leave", [by_exception, by_abort, list.clear])
def test_only_a_close_makes_a_stream_whole(segment, rx, leave):
    publishers = [Channel.publisher("cam0")]
    with Channel.subscriber("cam0") as plain:
        publishers[0].send(segment.alloc(8), "last")
        leave(publishers)
        assert (next(rx).meta, next(plain).meta) == ("last", "last")
        with pytest.raises(neat.BackendError, match="left before the end") as raised:
            next(rx)
        assert raised.value.errno == errno.ECONNRESET
        assert plain.try_recv() is None


def test_a_death_wakes_a_wait_and_the_fd(rx):
    def publish():
        with Channel.publisher("cam0"):
            yield

    with Child(publish) as child, ThreadPoolExecutor() as threads:
        child.step()
        waiting = threads.submit(rx.recv, 30)
        child.kill()
        assert "'cam0' died" in str(waiting.exception())
    with Child(publish) as child:
        child.step()
        assert select.select([rx], [], [], 0)[0] == []
    assert select.select([rx], [], [], 30)[0] == [rx]
    with pytest.raises(neat.BackendError, match="died"):
        rx.try_recv()
    assert select.select([rx], [], [], 0)[0] == []


def test_a_forked_child_does_not_end_its_parents_stream(rx):
    def close():
        yield tx.close()

    with Channel.publisher("cam0") as tx, Child(close) as child:
        child.step()
        assert rx.try_recv() is None
        tx.abort()
    with pytest.raises(neat.BackendError, match="left before the end"):
        rx.recv(30)
