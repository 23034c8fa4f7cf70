"""Who waits for whom, and how a wait ends."""

import errno
import os
import select
import signal
import threading
import time

import pytest
from kmod.guest import foreign
from kmod.guest.abi import PAGE, READ, WRITE, access, refused
from lab.data import exported, read, write
from support.processes import Child, eventually

import neatctl as neat
from neatctl.admin.engines import copy


@pytest.fixture
def pair(name):
    """A target, and a source that holds its own size of 0x5a."""
    with neat.Segment.create(name, "1MiB", engines=["cache0", "cache1", "mla"]) as segment:
        target, source = segment.alloc(PAGE), segment.alloc(PAGE)
        write(source, b"Z" * PAGE)
        with target, source:
            yield target, source


def must_wait(attempt):
    try:
        with attempt():
            return False
    except neat.NeatTimeoutError:
        return True


@pytest.mark.parametrize(
    ("first", "second", "conflict"),
    [
        ((READ, 0, 128), (READ, 0, 128), False),
        ((READ, 0, 128), (WRITE, 127, 1), True),
        ((WRITE, 0, 128), (READ, 0, 1), True),
        ((WRITE, 0, 128), (WRITE, 128, 128), False),
        ((WRITE, 128, 1), (WRITE, 0, 128), False),
        ((WRITE, 0, 129), (WRITE, 130, 1), True),  # Apart, but on one cache line.
    ],
)
def test_ranges_conflict_when_they_overlap_and_one_writes(link, first, second, conflict):
    buffer = link.buffer_carve(nbytes=PAGE)
    job = link.job_begin(access=access(buffer, *first), engine="cache0").job
    wanted = access(buffer, *second)
    for attempt in (
        lambda: (link.cpu_begin(access=wanted), link.cpu_end(access=wanted)),
        lambda: link.job_end(job=link.job_begin(access=wanted, engine="cache0").job),
        lambda: link.job_end(job=link.job_begin(access=wanted).job),
    ):
        if conflict:
            with refused(errno.ETIMEDOUT):
                attempt()
        else:
            attempt()
    link.cpu_begin(access=wanted, flags=1)
    link.job_end(job=job)


def test_a_mapping_waits_for_another_processs_use(pair, name):
    target, _ = pair

    def driver():
        with neat.Segment.open(name).buffer(target.buffer_id).use("mla"):
            yield
            time.sleep(0.2)
        yield

    with Child(driver) as child:
        child.step()
        start = time.monotonic()
        with pytest.raises(TimeoutError, match=f"still has buffer {target.buffer_id}. Wait"):
            target.map(timeout=0.05)
        assert time.monotonic() - start >= 0.05
        child.resume()
        assert read(target) == bytes(PAGE)


def test_a_drivers_job_is_a_fence_that_others_see(pair, cache0):
    target, source = pair
    with exported(target, source) as (to, start):
        with cache0.paused():
            fence = cache0.submit(to, start, PAGE)
            assert not foreign.is_ready(fence, select.POLLIN)
            assert not foreign.is_ready(to, select.POLLIN)
            assert foreign.is_ready(start, select.POLLIN)
            assert not foreign.is_ready(start, select.POLLOUT)
            assert must_wait(lambda: target.map(neat.MapMode.READ, timeout=0))
            assert must_wait(lambda: target.use("cache1", timeout=0))
            assert must_wait(lambda: source.map(neat.MapMode.WRITE, timeout=0))
            assert not must_wait(lambda: source.map(neat.MapMode.READ, timeout=0))
        assert read(target) == b"Z" * PAGE
        assert foreign.is_ready(to, select.POLLOUT)


def test_a_use_puts_no_fence_on_the_buffer(pair):
    with exported(pair[0]) as (fd,), pair[0].use("mla"):
        assert foreign.is_ready(fd, select.POLLOUT)


def test_another_drivers_fence_is_waited_for(pair, cache0):
    target, source = pair
    with exported(target, source) as (to, start):
        with foreign.fenced(to, READ):
            assert not must_wait(lambda: target.map(neat.MapMode.READ, timeout=0))
            assert must_wait(lambda: target.map(neat.MapMode.WRITE, timeout=0.02))
            with refused(errno.ETIMEDOUT):
                cache0.submit(to, start, PAGE, timeout=0.02)
        with foreign.fenced(to, WRITE):
            assert must_wait(lambda: target.use("mla", neat.MapMode.READ, timeout=0))
        assert not must_wait(lambda: target.map(timeout=0))


@pytest.mark.parametrize("blocker", ["job", "fence"])
def test_a_signal_ends_a_wait(link, keep, cleanup, blocker):
    buffer = link.buffer_carve(nbytes=PAGE)
    if blocker == "job":
        link.job_begin(access=access(buffer))
    else:
        fd = keep(link.buffer_export(id=buffer.id, mode=WRITE).fd)
        cleanup.enter_context(foreign.fenced(fd, WRITE))
    cleanup.callback(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, lambda *_: None))
    signal.siginterrupt(signal.SIGUSR1, False)  # Not even SA_RESTART starts the timeout anew.
    done, waiter = threading.Event(), threading.get_ident()

    def pester():
        while not done.wait(0.05):
            signal.pthread_kill(waiter, signal.SIGUSR1)

    thread = threading.Thread(target=pester)
    thread.start()
    cleanup.callback(thread.join)
    cleanup.callback(done.set)
    with refused(errno.EINTR):
        link.cpu_begin(access=access(buffer), timeout_ns=-1)
    with refused(errno.EINTR):
        link.job_begin(access=access(buffer), engine="cache0", timeout_ns=2**63 - 1)


@pytest.mark.parametrize("way_out", ["reset", "unbind", "late end"])
def test_a_job_that_runs_too_long_fails_its_fence_and_is_quarantined(pair, cache0, way_out):
    target, source = pair

    def quarantined():
        return next(each.quarantined for each in neat.engines() if each.name == "cache0")

    with cache0.job_timeout(0.3), exported(target, source) as fds:
        with cache0.paused():
            cache0.submit(*fds, PAGE)
            with refused(errno.ETIMEDOUT):
                cache0.wait()
            eventually(lambda: quarantined() == 2)
            with pytest.raises(neat.BackendError, match=r"quarantined.*engines reset"):
                target.map()
            if way_out == "reset":
                neat.reset_engine("cache0")
            elif way_out == "unbind":
                neat.unbind_engine("cache0")
                neat.bind_engine("cache0")
        eventually(lambda: not quarantined())
        assert read(target) == (b"Z" * PAGE if way_out == "late end" else bytes(PAGE))


def test_the_library_copies_between_buffers(pair, name):
    target, source = pair
    fds = len(os.listdir("/proc/self/fd"))
    copy("cache1", target, source, 100, 1000)
    assert read(target) == bytes(100) + b"Z" * 1000 + bytes(PAGE - 1100)
    with pytest.raises(neat.AccessError, match="tags of both"):
        copy("ev74", target, source, 0, 1)
    with pytest.raises(neat.InvalidArgumentError, match="apart"):
        copy("cache1", target, target, 0, 1)
    assert len(os.listdir("/proc/self/fd")) == fds


def test_a_copy_holds_nothing_while_it_waits(pair, cache0):
    target, source = pair
    with exported(target, source) as (to, start):
        with target.use("mla"):
            thread = threading.Thread(target=cache0.submit, args=(to, start, PAGE))
            thread.start()
            time.sleep(0.3)
            with source.map(neat.MapMode.WRITE, timeout=1) as mapping:
                mapping.array[:] = 1
        thread.join()
        assert read(target) == b"\1" * PAGE


def test_a_foreign_buffers_fence_does_not_hold_up_who_will_not_wait(keep):
    fd = keep(foreign.heap_buffer(PAGE))
    with neat.TensorBuffer.import_dmabuf(fd) as buffer, foreign.fenced(fd, WRITE):
        assert must_wait(lambda: buffer.map(neat.MapMode.READ, timeout=0))
        buffer.map(neat.MapMode.READ_WRITE, wait=False).close()
