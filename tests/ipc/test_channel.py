"""What a channel delivers, and when."""

import asyncio
import os
import select
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support.processes import Child, eventually

import neatctl as neat
from neatctl import Channel


@pytest.fixture
def tx():
    with Channel.publisher("cam0", depth=4) as made:
        yield made


@pytest.fixture
def rx(tx):
    with Channel.subscriber("cam0") as made:
        yield made


def test_the_triple_crosses_and_the_bytes_do_not(segment, tx):
    def subscriber():
        rx = Channel.subscriber("cam0")
        yield
        item = rx.recv(30)
        view = np.asarray(item)
        yield item.buffer.buffer_id, item.segment.name, item.meta, item.timestamp_ns, view.tolist()
        yield view.tolist()

    with Child(subscriber) as child:
        child.step()
        tensor = segment.tensor(2, "float32")
        tensor.poke(0, 1.5)
        tx.send(tensor, {"boxes": np.eye(1), "name": "é"}, timestamp_ns=0)
        meta = {"boxes": [[1.0]], "name": "é"}
        assert child.step() == (tensor.buffer.buffer_id, segment.name, meta, 0, [1.5, 0])
        tensor.map(neat.MapMode.WRITE, wait=False).array[1] = 2
        assert child.step() == [1.5, 2]


def test_a_pipelines_answers_travel_as_meta(segment, tx, rx):
    tx.send(segment.alloc(1), {"boxes": [neat.Detection(3, "cat", 0.5, (0, 1, 2, 3))]})
    found = {"index": 3, "label": "cat", "score": 0.5, "box": [0, 1, 2, 3]}
    assert rx.recv(0).meta == {"boxes": [found]}


def test_every_kind_of_item_keeps_its_description(segment, tx, rx):
    items = [
        segment.tensor((), "bool"),
        segment.tensor((2,) * 12, ">i2"),
        segment.tensor(1, "uint64", quant=(0.1, 2**64 - 1)),
        segment.tensor((1, 3, 5, 7), "int8", quant=(0.1, -3), tile=(2, 4)),
        segment.tensor((1, 5, 7, 2), "float16", tile=(2, 4), layout="NHWC"),
        segment.alloc(99).tensor((3, 2), "int16", strides=(-8, 2), offset=16),
        segment.image(5, 3, "I420", strides=(8, 4, 4), range="full", rotation=90, mirror=True),
        segment.alloc(4096).image(2, 2, "P010", matrix="bt2020", siting="topleft"),
        segment.alloc(8192).image(2, 2, "P010", matrix="bt2020", siting="topleft"),
    ]
    for sequence, item in enumerate(items):
        before = time.monotonic_ns()
        tx.send(item)
        got = rx.recv(0)
        assert (got._geometry, got.meta, got.sequence) == (item._geometry, None, sequence)
        assert before <= got.timestamp_ns <= time.monotonic_ns()
    tx.send(segment.alloc(7), meta=0)
    got = rx.recv(0).share()
    assert (type(got), got.nbytes, got.meta) == (neat.TensorBuffer, 7, 0)


@pytest.mark.parametrize("pooled", [False, True])
def test_a_subscriber_can_only_read(segment, tx, rx, pooled):
    item = segment.pool(1, nbytes=1).acquire() if pooled else segment.alloc(1)
    tx.send(item)
    got = rx.recv(0)
    with pytest.raises(neat.AccessError, match="read-only"):
        got.map(neat.MapMode.WRITE)
    assert not got.map().array.flags.writeable
    rows = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
    ends = (([int(end, 16) for end in row[0].split("-")], row[1]) for row in rows)
    assert [rights for (low, high), rights in ends if low <= got.vaddr < high] == ["r--s"]


def test_the_cpu_level_travels_and_the_segment_needs_no_name(name, tx, rx):
    with neat.Segment.create(name, "1M", cpu="explicit") as segment:
        tensor = segment.tensor(1, "uint8")
    tx.send(tensor)
    with pytest.raises(neat.AccessError, match="explicit"):
        rx.recv(0).peek(0)
    neat.Segment.create(name, "1M").close()


def test_a_full_queue_holds_the_publisher_back_and_nobody_gets_half(segment, tx, rx):
    buffer = segment.alloc(1)
    with Channel.subscriber("cam0") as quick:
        for number in range(4):
            tx.send(buffer, number)
            quick.recv(0)
        with pytest.raises(TimeoutError, match=f"pid {os.getpid()} .* 4 messages wait"):
            tx.send(buffer, "lost", timeout=0.01)
        assert quick.try_recv() is None
        threading.Timer(0.05, rx.recv).start()
        tx.send(buffer, 4, timeout=None)
    assert [rx.recv(0).meta for _ in range(4)] == [1, 2, 3, 4]


@pytest.mark.parametrize("pooled", [False, True])
def test_the_latest_replaces_what_was_not_received(segment, tx, pooled):
    pool = segment.pool(2, nbytes=1)
    with Channel.subscriber("cam0", keep="latest") as rx:
        for number in range(50):
            tx.send(pool.acquire(0) if pooled else segment.alloc(1), number, timeout=0)
        assert (rx.recv(0).meta, rx.dropped, rx.try_recv()) == (49, 49, None)
        eventually(lambda: segment.status().buffers == 2)


@pytest.mark.parametrize("keep", ["all", "latest"])
@pytest.mark.parametrize("wait", ["block", "poll"])
def test_a_stream_arrives_whole_and_in_order(segment, keep, wait):
    def subscriber():
        rx, seen = Channel.subscriber("cam0", keep, wait=wait), []
        yield
        for item in rx:
            with item, item.map() as mapping:
                assert (mapping.array == item.meta).all()
            seen.append(item.meta)
            if item.meta == 299:
                yield seen, rx.dropped

    with Child(subscriber) as child:
        child.step()
        child.resume()
        pool = segment.pool(3, shape=1024, dtype="int32")
        with Channel.publisher("cam0", depth=1) as tx:
            for number in range(300):
                with pool.acquire(30) as item, item.map() as mapping:
                    mapping.array[:] = number
                    tx.send(item, number, timeout=30)
        seen, dropped = child.step()
    assert seen == (sorted(set(seen)) if keep == "latest" else list(range(300)))
    assert dropped == 300 - len(seen)


def test_the_fd_is_readable_while_an_item_waits(segment):
    def ready(seconds=0):
        return bool(select.select([rx], [], [], seconds)[0])

    with Channel.subscriber("cam0") as rx:
        for _ in range(2):
            assert not ready()
            with Channel.publisher("cam0") as tx:
                for count in (1, 3):
                    for _ in range(count):
                        tx.send(segment.alloc(1))
                    for _ in range(count):
                        assert ready(30)
                        rx.recv(0)
                    assert not ready()


def test_asyncio(segment, tx, rx):
    async def collect():
        return [item.meta async for item in rx]

    async def main():
        with pytest.raises(TimeoutError, match="publisher sent none"):
            await rx.recv_async(0.01)
        cancelled, *tasks = [asyncio.create_task(collect()) for _ in range(3)]
        await asyncio.sleep(0)
        cancelled.cancel()
        for number in range(20):
            await tx.send_async(segment.alloc(1), number)
        await asyncio.sleep(0.05)
        rx.close()
        return sorted(number for part in await asyncio.gather(*tasks) for number in part)

    assert asyncio.run(main()) == list(range(20))


@pytest.mark.parametrize("error", [KeyboardInterrupt, neat.ReleasedError])
@pytest.mark.parametrize("wait", ["block", "poll"])
def test_a_wait_ends_at_ctrl_c_or_close(tx, error, wait):
    rx = Channel.subscriber("cam0", wait=wait)
    interrupt = (signal.raise_signal, (signal.SIGINT,))
    timer = threading.Timer(0.1, *(interrupt if error is KeyboardInterrupt else (rx.close,)))
    with rx, pytest.raises(error):
        timer.start() or rx.recv()


def test_each_end_knows_of_the_other():
    with Channel.subscriber("cam0") as rx:
        with pytest.raises(TimeoutError, match="no publisher"):
            rx.recv(0.01)
        with Channel.publisher("cam0") as tx:
            assert (rx.connected, tx.subscribers) == (True, 1)
            with pytest.raises(TimeoutError, match="1 of 2"):
                tx.wait_for_subscribers(2, 0.01)
            with Channel.subscriber("cam0"), Channel.subscriber("cam1"):
                assert tx.subscribers == 2
            assert tx.subscribers == 1
        assert not rx.connected


def test_bad_input_is_refused_and_sends_nothing(segment, tx, rx):
    item, released = segment.alloc(1), segment.alloc(1)
    released.release()
    for error, words, call in [
        (neat.ExistsError, "publisher already", lambda: Channel.publisher("cam0")),
        (ValueError, "channel", lambda: Channel.publisher("../up")),
        (ValueError, "63", lambda: Channel.subscriber("x" * 64)),
        (ValueError, "256", lambda: Channel.publisher("a", depth=257)),
        (ValueError, "all, latest", lambda: Channel.subscriber("a", keep="some")),
        (ValueError, "ndarray", lambda: tx.send(np.zeros(1))),
        (ValueError, "borrowed", lambda: tx.send(neat.Tensor.borrow(np.zeros(1)))),
        (ValueError, "set", lambda: tx.send(item, {1})),
        (ValueError, "limit is 65536", lambda: tx.send(item, "x" * 65535)),
        (ValueError, "timeout", lambda: tx.send(item, timeout=-1)),
        (ValueError, "timestamp", lambda: tx.send(item, timestamp_ns=1.5)),
        (TypeError, "when", lambda: tx.send(item, when=1)),
        (neat.UnsupportedError, "dtype", lambda: tx.send(segment.tensor(1, "i4,f4"))),
        (neat.ReleasedError, "released", lambda: tx.send(released)),
    ]:
        with pytest.raises(error, match=words):
            call()
    tx.send(item, "x" * 65534)
    assert (len(rx.recv(0).meta), rx.try_recv()) == (65534, None)


def test_a_group_must_exist_and_needs_the_module():
    with pytest.raises(neat.InvalidArgumentError, match="no group 'no-such-group'"):
        Channel.subscriber("cam0", group="no-such-group")
    if neat.backend() == "host":
        with pytest.raises(neat.UnsupportedError, match="between users"):
            Channel.publisher("cam0", group=os.getgid())
