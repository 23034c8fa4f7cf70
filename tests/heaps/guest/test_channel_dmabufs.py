"""DMA-BUFs through a channel: budgets, imported frames, and engines that are still at work."""

import os
import threading

import pytest
from heaps.guest.test_heaps import PAGE, open_fds
from kmod.guest.foreign import heap_buffer
from support.processes import Child, eventually

import neatctl as neat
from neatctl import Channel, MapMode

pytestmark = pytest.mark.needs("dma-heaps")


@pytest.fixture
def budget(name):
    with neat.Segment.create(name, "1M", "dmabuf:system") as segment:
        yield segment


@pytest.mark.parametrize("end", ["release", "death"])
def test_on_release_waits_for_the_last_subscriber(end):
    def subscriber():
        rx = Channel.subscriber("cam0")
        yield
        item = rx.recv(30)
        yield item.buffer.buffer_id, item.peek(0), item.readonly
        item.release()
        yield

    released, fd = threading.Event(), heap_buffer(PAGE)
    with Child(subscriber) as child:
        child.step()
        frame = neat.TensorBuffer.import_dmabuf(fd, released.set)
        frame.tensor(1, "uint8").poke(0, 7)
        os.close(fd)
        with frame, Channel.publisher("cam0") as tx, Channel.subscriber("cam0") as rx:
            tx.send(frame.tensor(1, "uint8"))
            rx.recv(0).release()
        assert child.step() == (frame.buffer_id, 7, True)
        assert not released.wait(0.2)
        child.step() if end == "release" else child.kill()
        assert released.wait(30)


def test_imported_frames_that_were_replaced_go_back_to_their_camera():
    released, fds = [], [heap_buffer(PAGE) for _ in range(3)]
    with Channel.publisher("cam0") as tx, Channel.subscriber("cam0", "latest") as rx:
        for number, fd in enumerate(fds):
            tx.send(neat.TensorBuffer.import_dmabuf(fd, lambda n=number: released.append(n)))
            os.close(fd)
        eventually(lambda: sorted(released) == [0, 1])
        rx.recv(0).release()
        eventually(lambda: len(released) == 3)


def test_a_budgets_buffer_crosses_once_and_keeps_turning(budget):
    pool, counts = budget.pool(1, shape=1, dtype="uint8"), []
    with Channel.publisher("cam0") as tx, Channel.subscriber("cam0") as rx:
        for number in range(6):
            with pool.acquire(30) as item:
                item.poke(0, number)
                tx.send(item)
                if number == 4:
                    os.close(item.buffer.export_dmabuf())
            with rx.recv(0) as got, got.buffer.use_fd(MapMode.READ):
                assert (got.peek(0), got.segment.name, pool.available) == (number, budget.name, 0)
                counts.append((open_fds(), got.buffer.vaddr))
    assert len(set(counts[:4])) == 1


def test_a_subscriber_waits_for_the_engine_that_is_still_writing(budget):
    def subscriber():
        rx = Channel.subscriber("cam0")
        yield
        item = rx.recv(30)
        with pytest.raises(TimeoutError):
            item.map(timeout=0.05)
        yield
        yield item.map(timeout=30).mode

    with Child(subscriber) as child, Channel.publisher("cam0") as tx:
        child.step()
        with budget.alloc(1) as buffer, buffer.use_fd(MapMode.WRITE):
            tx.send(buffer)
            child.step()
        assert child.step() == MapMode.READ
