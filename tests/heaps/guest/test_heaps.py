"""The kernel's own allocators. These run in a guest, with the module and without it."""

import mmap
import os
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
from kmod.guest.foreign import heap_buffer
from lab.features import SYSTEM_HEAP, require
from support.processes import Child, ends_at_ctrl_c, eventually

import neatctl as neat
from neatctl import MapMode

PAGE = mmap.PAGESIZE
BACKINGS = [
    SYSTEM_HEAP,
    pytest.param("dmabuf:cma", marks=pytest.mark.needs("dma-heaps")),
    pytest.param("dmabuf:udmabuf", marks=pytest.mark.needs("udmabuf")),
]
if Path("/dev/ion").exists():
    BACKINGS.append("ion:system")


@pytest.fixture(params=BACKINGS)
def budget(request, name):
    with neat.Segment.create(name, 8 * PAGE, request.param) as segment:
        yield segment


def open_fds():
    return len(os.listdir("/proc/self/fd"))


def test_an_external_engine_gets_the_same_fd_and_the_same_bytes(budget):
    before = open_fds()
    with budget.tensor(PAGE + 1, "uint8") as tensor:
        tensor.poke(PAGE, 1)
        with tensor.buffer.use_fd() as fd, mmap.mmap(fd, 2 * PAGE) as theirs:
            theirs[0] = theirs[PAGE] + 1
        with tensor.buffer.use_fd(MapMode.READ) as again:
            assert again == fd
        assert tensor.peek(0) == 2
    assert open_fds() == before


def test_a_budget_is_spent_by_size_and_never_fragments(budget):
    buffers = [budget.alloc(2 * PAGE - 1) for _ in range(4)]
    with pytest.raises(neat.SegmentFullError, match="0 B free"):
        budget.alloc(1)
    del buffers[::2]
    assert budget.status().largest_free == 4 * PAGE
    budget.alloc(4 * PAGE).release()


def test_an_export_holds_a_pools_buffer_and_comes_back_as_itself(budget):
    pool = budget.pool(1, nbytes=10)
    with pool.acquire() as buffer, buffer.map(), buffer.use_fd(MapMode.READ):
        fd = buffer.export_dmabuf()
    assert pool.available == 0
    with neat.TensorBuffer.import_dmabuf(fd) as again:
        assert (again.buffer_id, again.nbytes) == (buffer.buffer_id, 10)
        assert again.segment.name == budget.name
    os.close(fd)
    eventually(lambda: pool.available == 1)


def test_the_cpu_waits_for_an_external_engine_until_it_ends_or_dies(budget):
    buffer = budget.alloc(1)

    def runtime():
        with buffer.use_fd(MapMode.READ):
            yield
        with buffer.use_fd(MapMode.WRITE):
            yield

    with Child(runtime) as child:
        child.step()
        buffer.map(MapMode.READ, timeout=0).close()
        with pytest.raises(TimeoutError):
            buffer.map(MapMode.WRITE, timeout=0.01)
        child.step()
        with pytest.raises(TimeoutError), buffer.use_fd(MapMode.READ, timeout=0.01):
            pass
        buffer.map(MapMode.READ, wait=False).close()
    buffer.map(MapMode.WRITE, timeout=30).close()


@pytest.mark.parametrize("take", ["map", "use_fd"])
def test_a_wait_for_an_engine_ends_at_ctrl_c_on_any_thread(budget, take):
    def runtime():
        with buffer.use_fd(MapMode.WRITE):
            yield

    buffer = budget.alloc(1)
    with Child(runtime) as child:
        child.step()
        with pytest.raises(TimeoutError, match=r"buffer \d+\. Wait longer"):
            getattr(buffer, take)(timeout=0.25).__enter__()
        with ends_at_ctrl_c():
            getattr(buffer, take)().__enter__()


def test_a_wait_for_an_engine_ends_when_another_thread_releases_the_buffer(budget):
    def runtime():
        with buffer.use_fd(MapMode.WRITE):
            yield

    buffer = budget.alloc(1)
    with Child(runtime) as child:
        child.step()
        threading.Timer(0.2, buffer.release).start()
        with pytest.raises(neat.ReleasedError), buffer.use_fd(timeout=60):
            pass


def test_a_thread_waits_for_another_but_never_for_itself(budget):
    buffer, order = budget.alloc(1), []
    reader = threading.Thread(target=lambda: order.append(buffer.map(MapMode.READ)))
    with buffer.use_fd(MapMode.WRITE):
        with pytest.raises(neat.BusyError, match="this thread"):
            buffer.map(MapMode.READ)
        reader.start()
        reader.join(0.2)
        order.append("written")
    reader.join()
    assert order[0] == "written"


def test_a_foreign_buffer_is_used_in_place_and_released_once():
    fd, released = heap_buffer(2 * PAGE), []
    buffer = neat.TensorBuffer.import_dmabuf(fd, on_release=lambda: released.append(1))
    with mmap.mmap(fd, PAGE) as theirs:
        os.close(fd)
        view = np.asarray(buffer.tensor(buffer.nbytes, "uint8"))
        view[7] = 9
        assert (len(view), theirs[7]) == (2 * PAGE, 9)
    assert "" not in [status.name for status in neat.segments()]
    buffer.release()
    assert not released
    del view
    assert released == [1]


def test_on_release_waits_for_a_holder_in_another_process(runtime_dir):
    ours, theirs = socket.socketpair()
    fd, released = heap_buffer(2 * PAGE), threading.Event()

    def consumer():
        (received,) = socket.recv_fds(theirs, 1, 1)[1]
        held = neat.TensorBuffer.import_dmabuf(received)
        os.close(received)
        yield held.buffer_id

    with ours, theirs, Child(consumer) as child:
        with neat.TensorBuffer.import_dmabuf(fd, released.set) as buffer:
            exported = buffer.export_dmabuf()
            socket.send_fds(ours, [b"."], [exported])
            os.close(exported)
            assert child.step() == buffer.buffer_id
        assert not released.wait(0.1)
    assert released.wait(30)
    os.close(fd)
    assert not os.listdir(runtime_dir)


def test_a_read_only_fd_gives_a_read_only_buffer():
    fd = heap_buffer(2 * PAGE, os.O_RDONLY)
    buffer = neat.TensorBuffer.import_dmabuf(fd)
    os.close(fd)
    assert buffer.readonly
    assert not buffer.map(MapMode.READ).array.any()
    with pytest.raises(neat.AccessError, match="read-only"):
        buffer.map(MapMode.WRITE)


@pytest.mark.parametrize("flag", ["uncached", "pinnable"])
@pytest.mark.parametrize("heap", BACKINGS)
def test_a_heap_makes_its_own_mappings(name, heap, flag):
    with pytest.raises(neat.UnsupportedError, match=f"can't be {flag}"):
        neat.Segment.create(name, PAGE, heap, **{flag: True})


def test_what_is_not_a_dmabuf_is_refused():
    with open(__file__) as file, pytest.raises(neat.InvalidArgumentError, match="DMA-BUF"):
        neat.TensorBuffer.import_dmabuf(file.fileno())


@pytest.mark.parametrize("missing", ["dmabuf:none", "dmabuf:", "dmabuf:../null", "ion:none", "x"])
@pytest.mark.needs("dma-heaps")
def test_a_missing_backing_lists_those_that_exist(name, missing):
    with pytest.raises(neat.UnsupportedError, match=r"heap.*dmabuf:system.*dmabuf:udmabuf"):
        neat.Segment.create(name, PAGE, missing)


@pytest.fixture
def _udmabuf_limit():
    """In Linux 5.10 it is fixed at 64 MiB, and Linux 7 has none by default."""
    require("udmabuf")
    limit = Path("/sys/module/udmabuf/parameters/size_limit_mb")
    if not limit.exists():
        yield
        return
    before = limit.read_text()
    limit.write_text("64")
    yield
    limit.write_text(before)


@pytest.mark.usefixtures("_udmabuf_limit")
def test_a_heap_that_runs_out_says_so_and_spends_nothing(name):
    with neat.Segment.create(name, "1G", "dmabuf:udmabuf") as segment:
        with pytest.raises(neat.SegmentFullError, match="size_limit_mb"):
            segment.alloc("900M")
        assert segment.status().used == 0
