import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import Child

import neatctl as neat


def test_a_pool_holds_buffers_tensors_or_images(segment):
    assert segment.pool(2, nbytes="1K").acquire().nbytes == 1024
    assert segment.pool(2, shape=(2, 3), dtype="int8", quant=(2, 1)).acquire().quant == (2, 1)
    assert segment.pool(2, width=4, height=2, format="NV12").acquire().image.strides == (4, 4)
    assert segment.status().buffers == 0


@pytest.mark.parametrize(
    "arguments",
    [
        {"count": 0, "nbytes": 1},
        {"count": 65537, "nbytes": 1},
        {"count": 1, "nbytes": 0},
        {"count": 1},
        {"count": 1, "shape": 4},
        {"count": 1, "nbytes": 4, "shape": 4, "dtype": "uint8"},
    ],
)
def test_a_bad_pool_is_refused(segment, arguments):
    with pytest.raises(neat.InvalidArgumentError):
        segment.pool(**arguments)


def test_a_pool_that_does_not_fit_takes_nothing(segment):
    with pytest.raises(neat.SegmentFullError, match="only 3 of a pool's 4 buffers fit"):
        segment.pool(4, nbytes="5M")
    assert segment.status().used == 0


def test_an_item_returns_with_its_last_holder_and_is_not_zeroed(segment):
    pool = segment.pool(1, shape=1, dtype="uint8")
    with pool.acquire() as item:
        view, shared, buffer_id = np.asarray(item), item.share(), item.buffer.buffer_id
    view[0] = 7
    del view
    assert pool.available == 0
    shared.release()
    assert pool.available == 1
    with pytest.raises(neat.NotFoundError):
        segment.buffer(buffer_id)
    with pool.acquire(timeout=0) as item:
        assert (item.buffer.buffer_id, item.peek(0)) == (buffer_id, 7)


def test_an_empty_pool_names_the_holders_and_recovers_from_their_death(segment):
    def holder():
        held = segment.buffer((yield))
        yield held.buffer_id

    pool = segment.pool(2, nbytes=1)
    with Child(holder) as child:
        child.step()
        with pool.acquire() as lent:
            child.step(lent.buffer_id)
        kept = pool.acquire()
        words = f"this process holds 1; 1 buffer is held by pid {child.pid}"
        with pytest.raises(TimeoutError, match=words):
            pool.acquire(timeout=0.15)
    assert pool.acquire(timeout=30).buffer_id == lent.buffer_id != kept.buffer_id


def test_the_one_free_item_is_found_wherever_it_lies(segment):
    pool = segment.pool(12, nbytes=1)
    with neat.Channel.publisher("lag") as tx, neat.Channel.subscriber("lag") as rx:
        held = []
        for _ in range(12):
            tx.send(pool.acquire(0))
            held.append(rx.recv(10))
        for index in np.random.default_rng(0).integers(0, 12, 100):
            wanted = held[index].buffer_id
            held[index].release()
            tx.send(pool.acquire(0))
            held[index] = rx.recv(10)
            assert (held[index].buffer_id, pool.available) == (wanted, 0)
        held.clear()


def test_items_outlive_their_pool(segment):
    with segment.pool(3, shape=1, dtype="uint8") as pool:
        item = pool.acquire()
    item.poke(0, 1)
    assert segment.status().buffers == 1
    item.release()
    assert segment.status().buffers == 0
    with pytest.raises(neat.ReleasedError, match="closed"):
        pool.acquire()


def test_threads_never_share_an_item(segment):
    pool = segment.pool(2, shape=4096, dtype="uint8")

    def work(mark):
        for _ in range(100):
            with pool.acquire(timeout=None) as item, item.map() as mapping:
                mapping.array[:] = mark
                os.sched_yield()
                assert (mapping.array == mark).all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert pool.available == 2


@pytest.mark.parametrize("error", [KeyboardInterrupt, neat.ReleasedError])
def test_a_wait_ends_at_ctrl_c_or_close(segment, error):
    pool = segment.pool(1, nbytes=1)
    interrupt = (signal.raise_signal, (signal.SIGINT,))
    timer = threading.Timer(0.2, *(interrupt if error is KeyboardInterrupt else (pool.close,)))

    def wait():
        timer.start()
        pool.acquire(timeout=None)

    with pool.acquire(), pytest.raises(error):
        wait()
    timer.join()
