"""A publisher's write never changes a frame that a subscriber has yet to release."""

import threading

import numpy as np
import pytest
from support.processes import Child

import neatctl as neat
from neatctl import Channel

WRITE = neat.MapMode.WRITE


@pytest.fixture
def tx():
    with Channel.publisher("cam0") as made:
        yield made


@pytest.fixture
def rx(tx):
    with Channel.subscriber("cam0") as made:
        yield made


@pytest.mark.parametrize("pooled", [False, True])
def test_a_write_waits_until_the_frame_is_released(segment, tx, rx, pooled):
    tensor = (
        segment.pool(1, shape=4, dtype="int32").acquire() if pooled else segment.tensor(4, "i4")
    )
    for _ in range(3):  # The first send of a buffer takes another path than later ones.
        tx.send(tensor)
        with pytest.raises(TimeoutError, match="yet to release"):
            tensor.map(WRITE, timeout=0.01)
        with rx.recv(0), pytest.raises(TimeoutError):
            tensor.buffer.use_fd(WRITE, timeout=0).__enter__()
        tensor.map(WRITE, timeout=0).close()


def test_a_publisher_that_refills_one_tensor_delivers_every_frame(segment, tx, rx):
    def receive():
        seen.extend(rx.recv(30).peek(0) for _ in range(30))

    seen, tensor = [], segment.tensor(4, "int32")
    (thread := threading.Thread(target=receive)).start()
    for number in range(30):
        tensor.poke(0, number)
        tx.send(tensor)
    thread.join()
    assert seen == list(range(30))


def test_a_wait_for_a_frame_that_is_kept_ends_in_an_error(segment, tx, rx):
    tx.send(buffer := segment.alloc(1))
    with pytest.raises(neat.BusyError, match="pool"):
        buffer.map(WRITE)


def test_a_subscribers_death_ends_the_wait(segment, tx):
    def subscriber():
        with Channel.subscriber("cam0"):
            yield

    with Child(subscriber) as child:
        child.step()
        tx.send(buffer := segment.alloc(1))
    assert buffer.map(WRITE).array.flags.writeable


def test_what_was_sent_can_be_read_and_the_rest_written(segment, tx, rx):
    buffer = segment.alloc(64)
    first, second = buffer.tensor(16, "uint8"), buffer.image(4, 4, "GRAY8", offsets=[16])
    tx.send(first)
    assert not np.asarray(first).flags.writeable
    buffer.map(WRITE, 16, timeout=0).close()
    tx.send(second)
    buffer.map(WRITE, 32, timeout=0).close()
    with pytest.raises(TimeoutError):
        buffer.map(WRITE, 31, timeout=0)


def test_a_view_that_is_refilled_between_sends_is_refused(segment, tx, rx):
    tensor = segment.tensor(4, "int32")
    view = np.asarray(tensor)
    tx.send(tensor)
    rx.recv(0).release()
    view[:] = 1
    tx.send(tensor)
    with Channel.publisher("cam1") as other, Channel.subscriber("cam1"):
        other.send(tensor)
    with pytest.raises(neat.BusyError, match="stayed mapped for writing"):
        tx.send(tensor)
    del view
    tx.send(tensor)
