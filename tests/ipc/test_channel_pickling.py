"""Tensors through multiprocessing, and through plain pickle."""

import multiprocessing
import os
import pickle
import signal
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from support.processes import Child, ends_at_ctrl_c, eventually

import neatctl as neat
from neatctl.memory.process import observers

context = multiprocessing.get_context("fork")


def test_a_queue_passes_the_hold_of_a_tensor_that_was_dropped(segment):
    def worker():
        tensor = queue.get()
        tensor.poke(1, tensor.peek(0) + 1)
        yield tensor.buffer.buffer_id, tensor.quant

    queue, pool = context.Queue(), segment.pool(1, shape=2, dtype="int8", quant=(2, 1))
    with Child(worker) as child:
        tensor = pool.acquire()
        buffer_id = tensor.buffer.buffer_id
        tensor.poke(0, 7)
        queue.put(tensor)
        del tensor
        assert pool.available == 0
        assert child.step() == (buffer_id, (2, 1))
        assert pool.available == 0
    assert pool.acquire(30).peek(1) == 8


def test_a_worker_that_exits_still_delivers(name):
    def worker():
        with neat.Segment.create(name, "1M") as segment:
            for size in (1, 2, 3):
                queue.put(segment.alloc(size))

    queue = context.Queue()
    process = context.Process(target=worker)
    process.start()
    buffers = [queue.get(timeout=30) for _ in range(3)]
    process.join()
    assert [buffer.map().array.tolist() for buffer in buffers] == [[0], [0, 0], [0, 0, 0]]


def queue_results(name, queue):
    segment = neat.Segment.open(name)
    for number in range(300):
        (tensor := segment.tensor(1, "int32")).poke(0, number)
        queue.put(tensor) if number % 100 == 0 else ForkingPickler.dumps(tensor)


def test_results_outlive_their_worker_for_as_long_as_its_parent(segment):
    def parent():
        queue = context.Queue()
        process = context.Process(target=queue_results, args=(segment.name, queue))
        process.start()
        process.join()
        yield [queue.get(timeout=30).peek(0) for _ in range(3)]

    with Child(parent) as child:
        assert child.step() == [0, 100, 200]
        assert segment.status().buffers == 297
    eventually(lambda: segment.status().buffers == 0)


def test_a_received_frame_stays_read_only_and_out_of_its_pool(segment):
    pool = segment.pool(1, shape=1, dtype="uint8")
    with neat.Channel.publisher("cam0") as tx, neat.Channel.subscriber("cam0") as rx:
        tx.send(pool.acquire(), "meta")
        passed = pickle.loads(ForkingPickler.dumps(rx.recv(0)))
        assert (passed.readonly, passed.meta, pool.available) == (True, "meta", 0)
        passed.release()
        assert pool.available == 1


def test_one_tensor_can_be_passed_many_times(segment):
    tensor = segment.tensor(1, "uint8")
    passed = [pickle.loads(ForkingPickler.dumps(tensor)) for _ in range(260)]
    tensor.poke(0, 5)
    tensor.release()
    assert passed.pop().peek(0) == 5
    passed.clear()
    assert segment.status().buffers == 0


def test_a_lost_hold_is_an_error_for_the_receiver(segment):
    def sender():
        yield bytes(ForkingPickler.dumps(segment.alloc(1)))

    with Child(sender) as child:
        orphan = child.step()
    used = ForkingPickler.dumps(segment.alloc(1))
    pickle.loads(used)
    for data in (orphan, used):
        with pytest.raises(neat.ReleasedError, match="no longer has it"):
            pickle.loads(data)
    queue, released = context.Queue(), segment.alloc(1)
    released.release()
    queue.put(released)
    with pytest.raises(neat.ReleasedError, match=r"item\.share\(\)"):
        queue.get(timeout=30)


def test_a_wait_for_a_stopped_sender_ends_at_ctrl_c_on_any_thread(segment):
    def sender():
        yield bytes(ForkingPickler.dumps(segment.alloc(1)))

    with Child(sender) as child:
        data = child.step()
        os.kill(child.pid, signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        with ends_at_ctrl_c():
            pickle.loads(data)


def test_plain_pickle_carries_the_bytes_out_of_band_and_says_so(segment, monkeypatch):
    heard, parts = [], []
    monkeypatch.setattr(observers, "pickles", [heard.append])
    tensor = segment.tensor((1, 3, 64, 64), "int8", quant=(2, 1), tile=(16, 16))
    tensor.poke((0, 2, 40, 50), 9)
    data = pickle.dumps(tensor, protocol=5, buffer_callback=parts.append)
    assert len(data) < 1000
    assert heard == [3 * 64 * 64]
    copy = pickle.loads(data, buffers=[bytes(part) for part in parts])
    assert copy.borrowed
    assert (copy.shape, copy.quant, copy.peek((0, 2, 40, 50))) == (tensor.shape, (2, 1), 9)


@pytest.mark.parametrize("protocol", [2, 5])
def test_images_and_strided_tensors_pickle(segment, protocol):
    image = segment.image(6, 4, "NV12", strides=(16, 16), range="full", rotation=90)
    np.asarray(image)[:] = np.arange(image.nbytes)
    copy = pickle.loads(pickle.dumps(image, protocol))
    assert (copy.image.range, copy.image.rotation, copy.image.width) == ("full", 90, 6)
    for ours, theirs in zip(image.map().planes, copy.map().planes, strict=True):
        assert np.array_equal(ours, theirs)
    for item in (image.buffer.tensor((2, 3), "uint8", (-16, 2), 16), image.buffer):
        assert np.array_equal(pickle.loads(pickle.dumps(item, protocol)), item.map().array)
