"""Buffers as DMA-BUFs, and DMA-BUFs as buffers."""

import errno
import mmap
import os
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from kmod.guest import foreign
from kmod.guest.abi import PAGE, READ, WRITE, refused, segment_fields
from lab.data import exported, move, read, write
from lab.features import SYSTEM_HEAP
from lab.trace import Trace
from support.pages import examples
from support.processes import eventually

import neatctl as neat

SIZE = 20 * PAGE


@pytest.fixture(params=["heap", "cma", SYSTEM_HEAP])
def frames(request, name):
    with neat.Segment.create(name, "1MiB", request.param, engines=["cache0", "cache1"]) as segment:
        yield segment


def test_an_export_is_the_buffer_and_holds_it(frames):
    spacer, buffer = frames.alloc(1), frames.alloc(SIZE - 1)
    data, buffer_id = write(buffer, os.urandom(SIZE - 1)), buffer.buffer_id
    with exported(buffer) as (fd,):
        buffer.release()
        spacer.release()
        assert frames.status().buffers == 1
        assert os.lseek(fd, 0, os.SEEK_END) == SIZE
        with mmap.mmap(fd, SIZE - PAGE, offset=PAGE) as view:
            assert view[:-1] == data[PAGE:]
        with refused(errno.EINVAL):
            mmap.mmap(fd, PAGE, mmap.MAP_PRIVATE)
        with neat.TensorBuffer.import_dmabuf(fd) as again:
            assert (again.buffer_id, again.segment.name) == (buffer_id, frames.name)
            assert read(again) == data
    assert frames.status().buffers == 0


def test_the_sync_ioctl_maintains_the_caches_and_waits(frames, cache0):
    source, target = frames.alloc(PAGE), frames.alloc(PAGE)
    with exported(target, source) as fds, mmap.mmap(fds[0], PAGE) as out:
        for _ in range(2):  # The second time, the engine has the old bytes in its cache.
            with mmap.mmap(fds[1], PAGE) as view, foreign.cpu_access(fds[1], WRITE):
                view[:] = data = os.urandom(PAGE)
            pause = cache0.paused()
            pause.__enter__()
            cache0.submit(*fds, PAGE)
            resume = threading.Timer(0.1, pause.__exit__, [None] * 3)
            resume.start()
            with foreign.cpu_access(fds[0], READ):
                assert out[:] == data
            resume.join()


def test_use_fd_gives_one_fd_that_a_runtime_can_use_at_once(frames, cache0):
    source, target = frames.alloc(PAGE), frames.alloc(PAGE)
    data = write(source, os.urandom(PAGE))
    with source.use_fd(neat.MapMode.READ) as start, target.use_fd(neat.MapMode.WRITE) as to:
        cache0.submit(to, start, PAGE, timeout=0)
        with foreign.cpu_access(to, READ), mmap.mmap(to, PAGE) as view:
            assert view[:] == data
    with target.use_fd(neat.MapMode.READ) as again:
        assert again == to


def test_a_pool_takes_back_a_buffer_with_a_cached_fd_but_not_with_an_export(frames):
    with frames.pool(1, nbytes=PAGE) as pool:
        with pool.acquire() as buffer, buffer.use_fd():
            pass
        with pool.acquire(0) as buffer:
            fd = buffer.export_dmabuf()
        assert pool.available == 0
        os.close(fd)
        assert pool.available == 1


@pytest.mark.usefixtures("importer")
def test_a_foreign_driver_maps_an_export_for_its_own_device(frames, mla):
    _spacer, buffer = frames.alloc(1), frames.alloc(SIZE)
    data = write(buffer, os.urandom(100))
    with buffer.use_fd() as fd, foreign.attached(fd, mla.device) as address:
        mla.copy(address + SIZE - 100, address, 100)
    assert read(buffer, SIZE - 100) == data
    with buffer.use_fd() as fd:
        foreign.fill_by_vmap(fd, 7)
    assert read(buffer) == b"\7" * SIZE


@pytest.mark.usefixtures("importer")
def test_a_read_only_export_binds_foreign_drivers_too(segment, keep, mla, kernel_log):
    buffer = segment.alloc(2 * PAGE)
    write(buffer, b"\xff" * 8)
    fd = keep(buffer.export_dmabuf(neat.MapMode.READ))
    # 5.10 can't pass the reason on.
    with pytest.raises(OSError, match=r"Invalid argument|Cannot allocate"):
        foreign.fill_by_vmap(fd, 7)
    with refused(errno.EACCES), foreign.attached(fd, mla.device, foreign.FROM_DEVICE):
        pass
    with foreign.attached(fd, mla.device) as address, kernel_log.iommu_fault(mla, "Write"):
        mla.copy(address + PAGE, address, 4)
    assert read(buffer, PAGE) == bytes(PAGE)


@pytest.mark.usefixtures("importer")
def test_without_an_iommu_a_read_only_export_is_mapped_only_for_reading(segment, keep):
    fd = keep(segment.alloc(PAGE).export_dmabuf(neat.MapMode.READ))
    with refused(errno.EACCES), foreign.attached(fd, foreign.PLAIN_DEVICE, foreign.BIDIRECTIONAL):
        pass
    with foreign.attached(fd, foreign.PLAIN_DEVICE, foreign.TO_DEVICE) as address:
        assert address


@pytest.mark.needs("vim2m")
def test_only_the_owner_can_trust_a_driver_that_reads_through_vmap(frames):
    def queue_once(fd):
        with foreign.queued_to_vim2m(fd):
            pass

    with frames.alloc("1MiB") as owned, owned.share(readonly=True) as frame:
        with frame.use_fd(neat.MapMode.READ) as fd:
            with refused(errno.EFAULT):
                queue_once(fd)
            received = neat.TensorBuffer.import_dmabuf(fd)
        (example,) = examples("docs/kernel.md")
        scaler = SimpleNamespace(convert=queue_once)
        exec(example, {"neat": neat, "frame": SimpleNamespace(buffer=frame), "scaler": scaler})
        with received, pytest.raises(neat.AccessError, match="Copy it"):
            received.use_fd(neat.MapMode.READ, trusted=True).__enter__()


@pytest.mark.needs("CMA")
@pytest.mark.usefixtures("importer")
def test_contiguous_memory_is_one_entry_unless_the_device_states_a_limit(name, keep, kernel_log):
    with neat.Segment.create(name, "1MiB", "cma") as segment:
        fd = keep(segment.alloc("1MiB").export_dmabuf())
        with kernel_log.allow("sg segment longer than device claims"):
            assert foreign.mapped_entries(fd, foreign.PLAIN_DEVICE) == 1


def test_a_process_gets_one_dma_buf_for_each_mode_of_a_buffer(frames, keep):
    """A GPU job can't name two DMA-BUFs that share their fences, but sees that one is one."""
    buffer, other = frames.alloc(PAGE), frames.alloc(PAGE)
    fds = [buffer.export_dmabuf(), buffer.export_dmabuf(), other.export_dmabuf()]
    fds.append(buffer.export_dmabuf(neat.MapMode.READ))
    first, second, *rest = (os.fstat(keep(fd)).st_ino for fd in fds)
    assert first == second
    assert len({first, *rest}) == 3


def test_an_export_is_named_after_its_segment_and_buffer(keep):
    with neat.Segment.create("named", PAGE) as segment, segment.alloc(1) as buffer:
        keep(buffer.export_dmabuf())
        listing = Path("/sys/kernel/debug/dma_buf/bufinfo").read_text()
        assert f"named:{buffer.buffer_id}" in listing


def test_mapping_a_re_export_does_not_take_the_reservation_lock_again(keep):
    """From 6.2 to 6.5 dma_buf_mmap() takes it, and so does mmap() of the outer DMA-BUF."""
    with neat.TensorBuffer.import_dmabuf(keep(foreign.heap_buffer(2 * PAGE))) as buffer:
        data, fd = write(buffer, os.urandom(2 * PAGE)), keep(buffer.export_dmabuf())
        with Trace(nested="dma_buf_mmap") as trace, mmap.mmap(fd, PAGE, offset=PAGE) as view:
            assert view[:] == data[PAGE:]
    assert not trace.events


def test_two_imports_of_a_dma_buf_are_one_buffer(keep):
    fd, released = keep(foreign.heap_buffer(PAGE)), []
    first, second = (neat.TensorBuffer.import_dmabuf(fd, lambda: released.append(1)) for _ in "12")
    assert first.buffer_id == second.buffer_id
    with first.use("cache0", neat.MapMode.WRITE), pytest.raises(TimeoutError):
        second.map(neat.MapMode.READ, timeout=0.01)
    first.release()
    time.sleep(0.1)
    assert not released
    second.release()
    eventually(lambda: len(released) == 2)


def test_any_engine_works_on_an_import_in_place(keep, mla, cache0, kernel_log, cleanup):
    # The system heap maps for each device as if it were the only one.
    cleanup.enter_context(kernel_log.allow(foreign.HEAP_OVERLAP))
    fd = keep(foreign.heap_buffer(SIZE))
    with neat.TensorBuffer.import_dmabuf(fd) as buffer, mmap.mmap(fd, SIZE) as original:
        assert (buffer.nbytes, buffer.segment.backing, buffer.paddr) == (SIZE, "dmabuf", None)
        data = write(buffer, os.urandom(100))
        move(mla, buffer, buffer, 100, to_offset=PAGE)
        move(cache0, buffer, buffer, 100, to_offset=SIZE - 100, source_offset=PAGE)
        assert original[-100:] == data
        assert buffer.paddr_for("mla") != buffer.paddr_for("cache0")
        with pytest.raises(neat.BackendError, match="no device engine 'absent'"):
            buffer.paddr_for("absent")


def test_a_driver_takes_a_foreign_fd_with_no_import(frames, keep, cache0):
    fd, source = keep(foreign.heap_buffer(PAGE)), frames.alloc(PAGE)
    data = write(source, os.urandom(PAGE))
    with exported(source) as (start,):
        cache0.submit(fd, start, PAGE)
    with foreign.cpu_access(fd, READ), mmap.mmap(fd, PAGE) as view:
        assert view[:] == data


def test_a_read_only_import_stays_so(keep):
    fd = keep(foreign.heap_buffer(PAGE, os.O_RDONLY))
    with neat.TensorBuffer.import_dmabuf(fd) as buffer:
        assert buffer.readonly
        assert read(buffer) == bytes(PAGE)
        with pytest.raises(neat.AccessError), buffer.use("mla", neat.MapMode.WRITE):
            pass


def test_a_budget_takes_only_fitting_foreign_memory_and_never_fragments(name, new_link, keep):
    link = new_link()
    link.segment_create(**segment_fields(name, 4 * PAGE, backing="dmabuf:system"))

    def carve(nbytes, size, flags=os.O_RDWR):
        return link.buffer_carve(nbytes=nbytes, fd=keep(foreign.heap_buffer(size, flags)))

    first, second, third = carve(1, PAGE), carve(1, 2 * PAGE), carve(1, PAGE)
    with refused(errno.ENOSPC):
        carve(1, PAGE)
    link.buffer_drop(id=first.id)
    link.buffer_drop(id=third.id)
    assert link.segment_query().largest_free == 2 * PAGE
    with refused(errno.EINVAL):
        carve(PAGE + 1, PAGE)
    with refused(errno.EACCES):
        carve(1, PAGE, os.O_RDONLY)
    with refused(errno.EINVAL):
        link.buffer_carve(nbytes=1, fd=keep(link.buffer_export(id=second.id, mode=WRITE).fd))
    with refused(errno.EBADF):
        link.buffer_carve(nbytes=1, fd=-1)
    carve(2 * PAGE, 2 * PAGE)
