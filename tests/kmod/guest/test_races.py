"""Processes race each other, an administrator and SIGKILL, under the lab kernel's checkers."""

import contextlib
import errno
import mmap
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kmod.guest import foreign
from kmod.guest.abi import PAGE, READ, WRITE, Link, access, segment_fields
from lab.engines import Engine
from support.processes import Child, eventually

import neatctl as neat

# What may be lost to the administrator or to another worker.
LOSSES = {errno.ENODEV, errno.ENOENT, errno.ESTALE, errno.ETIMEDOUT, errno.EIO, errno.EEXIST}
LOSSES |= {errno.EBUSY, errno.ENOSPC, errno.ECANCELED}


def one_life(name, shared_fd, chance):
    """A buffer's way through most of the calls."""
    with contextlib.ExitStack() as stack:
        link, guest = stack.enter_context(Link()), stack.enter_context(Link())
        try:
            link.segment_open(name=name)
        except FileNotFoundError:
            link.segment_create(**segment_fields(name, 64 * PAGE, ["cache0", "cache1"]))
        own = link.buffer_carve(nbytes=chance.randint(1, 8) * PAGE)
        with link.mmap(own) as view:
            assert view[:] == bytes(own.nbytes)
            view[:] = b"\xff" * own.nbytes
        fd = link.buffer_export(id=own.id, mode=WRITE, flags=chance.randrange(2)).fd
        stack.callback(os.close, fd)
        if chance.random() < 0.1:
            link.segment_destroy()

        common = guest.buffer_import(fd=chance.choice([shared_fd, fd]))
        wanted = access(common, chance.choice([READ, WRITE]))
        guest.cpu_begin(access=wanted, timeout_ns=10**7)
        guest.cpu_end(access=wanted)
        guest.job_end(job=guest.job_begin(access=wanted, engine="cache0", timeout_ns=10**7).job)

        other = foreign.heap_buffer(PAGE)
        stack.callback(os.close, other)
        engine = stack.enter_context(Engine("cache0"))
        engine.submit(other, chance.choice([shared_fd, fd]), 64, timeout=0.01)


@pytest.mark.needs("dma-heaps")
def test_lives_unbinds_resets_and_kills_at_once(name, keep, cache0, cleanup):
    segment = cleanup.enter_context(neat.Segment.create(name, PAGE, engines=["cache0"]))
    shared_fd = keep(segment.alloc(PAGE).export_dmabuf())
    tally = cleanup.enter_context(mmap.mmap(-1, 2))  # Whole lives, and surprises.
    chance = random.Random(1)

    def start():
        own_chance = random.Random(chance.random())

        def worker():
            yield
            while True:
                try:
                    one_life(name + "-2", shared_fd, own_chance)
                    tally[0] = min(tally[0] + 1, 255)
                except Exception as error:
                    if getattr(error, "errno", None) not in LOSSES:
                        tally[1] = getattr(error, "errno", None) or 255

        child = cleanup.enter_context(Child(worker))
        child.step()
        child.resume()
        return child

    workers = [start() for _ in range(3)]
    for turn in range(15):
        time.sleep(chance.random() / 4)
        workers.pop(0).kill()
        workers.append(start())
        if turn % 3 == 0:
            with cache0.unbound():
                pass
        elif turn % 3 == 1:
            neat.unbind_engine("cache0")
            neat.bind_engine("cache0")
        else:
            neat.reset_engine("cache0")
    eventually(lambda: tally[0] > 10 or tally[1])
    for worker in workers:
        worker.kill()
    eventually(lambda: neat.reset_engine("cache0") or not any(e.jobs for e in neat.engines()))
    assert tally[1] == 0


def test_an_exporter_is_never_synced_while_another_import_maps_or_unmaps(keep):
    fd = keep(foreign.watchful_buffer())

    def lives(engine):
        for _ in range(5):
            with Link() as link:
                buffer = link.buffer_import(fd=fd)
                link.buffer_address(id=buffer.id, engine=engine)
                link.cpu_begin(access=access(buffer))
                link.cpu_end(access=access(buffer))
                link.cpu_begin(access=access(buffer, READ))  # Left for the close to end.

    with ThreadPoolExecutor() as threads:
        list(threads.map(lives, ["cache0", "cache1", "cache0"]))
