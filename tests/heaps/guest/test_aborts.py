"""A `use_fd` block that raises while V4L2, which makes no fences, still has the buffer."""

import contextlib
import os
import threading

import pytest
from kmod.guest.foreign import heap_buffer, queued_to_vim2m
from lab.features import SYSTEM_HEAP
from support.processes import Child, eventually

import neatctl as neat
from neatctl import MapMode

SIZE = 1 << 20
# Without the module, a heap segment has no DMA-BUFs.
HAS_MODULE = os.path.exists("/dev/neat")

pytestmark = pytest.mark.needs("vim2m")


@pytest.fixture(params=["heap", SYSTEM_HEAP] if HAS_MODULE else [SYSTEM_HEAP])
def pool(request, name):
    with neat.Segment.create(name, SIZE, request.param) as segment:
        with segment.pool(1, nbytes=SIZE) as pool:
            yield pool
        eventually(lambda: segment.status().buffers == 0)


@pytest.fixture
def driver():
    with contextlib.ExitStack() as stack:
        yield stack


def interrupt(buffer, driver, mode=MapMode.WRITE, **options):
    with contextlib.suppress(KeyboardInterrupt), buffer.use_fd(mode, **options) as fd:
        driver.enter_context(queued_to_vim2m(fd))
        raise KeyboardInterrupt


def test_a_pool_waits_until_the_driver_drops_the_dma_buf(pool, driver):
    for _ in range(2):
        with pool.acquire(30) as buffer:
            interrupt(buffer, driver)
        with pytest.raises(TimeoutError, match="a driver still has the DMA-BUF"):
            pool.acquire(0.1)
        driver.close()
    pool.acquire(30).release()


def test_the_pool_of_another_process_waits_too(pool, driver):
    def worker():
        interrupt(buffer, driver)
        buffer.release()
        yield

    buffer = pool.acquire()
    with Child(worker) as child:
        child.step()
        buffer.release()
        with pytest.raises(TimeoutError):
            pool.acquire(0.1)
    pool.acquire(30).release()


def test_a_buffer_is_reused_at_once_if_nothing_can_write_to_it(pool, driver):
    with pytest.raises(KeyboardInterrupt), pool.acquire(0) as buffer, buffer.use_fd():
        raise KeyboardInterrupt
    with pool.acquire(0) as buffer:
        interrupt(buffer, driver, MapMode.READ)
    driver.close()
    stops = []
    with pool.acquire(0) as buffer:
        interrupt(buffer, driver, stop=lambda: stops.append(True))
    assert (stops, pool.available) == ([True], 1)


def test_an_import_is_released_after_the_driver(driver):
    fd, released = heap_buffer(SIZE, os.O_RDWR | os.O_CLOEXEC), threading.Event()
    driver.callback(os.close, fd)
    with neat.TensorBuffer.import_dmabuf(fd, released.set) as buffer:
        interrupt(buffer, driver)
    # Without the module the driver's reference looks like the owner's, so an import needs `stop=`.
    assert released.wait(0.1) != HAS_MODULE
    driver.close()
    assert released.wait(30)
