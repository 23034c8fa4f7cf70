"""Exceptions and signals while a device is writing: not one byte may reach another buffer."""

import collections
import contextlib
import gc
import random
import runpy
import signal
from pathlib import Path

import pytest
from lab.data import read, write
from stress.effort import SEED, amount

import neatctl as neat

EXAMPLE = Path(__file__).resolve().parents[3] / "examples/uio_dma.py"
SIZE = 2048
WAYS = ("exception", "signal", "generator", "dropped job", "abort")


class Transfers:
    """Each way starts the device on a buffer, and loses track of it before the device is done."""

    def __init__(self, example, address, chance):
        self.edu, self.chance = example["Edu"](address), chance
        self._write = example["SCRATCH"], SIZE, example["RUN"] | example["TO_MEMORY"]

    def start(self, paddr):
        self.edu.start(paddr, *self._write)

    def exception(self, buffer, stop):
        with contextlib.suppress(LookupError), buffer.use("fpga", stop=stop) as paddr:
            self.start(paddr)
            raise LookupError

    def signal(self, buffer, stop):
        with contextlib.suppress(KeyboardInterrupt):
            # From before the job begins until late in the transfer, which takes 0.1 s.
            signal.setitimer(signal.ITIMER_REAL, 10 ** self.chance.uniform(-3.5, -1.2))
            with buffer.use("fpga", stop=stop) as paddr:
                self.start(paddr)
                self.edu.halt()
            signal.setitimer(signal.ITIMER_REAL, 0)

    def generator(self, buffer, stop):
        def frames():
            with buffer.use("fpga", stop=stop) as paddr:
                yield self.start(paddr)

        next(frames())

    def dropped_job(self, buffer, stop):
        job = buffer.begin("fpga")
        self.start(job.paddr)

    def abort(self, buffer, stop):
        job = buffer.begin("fpga")
        self.start(job.paddr)
        job.abort()


@pytest.mark.timeout(3000, method="thread")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_no_byte_strays(name, uio_edu, record_property):
    engine = "fpga"
    chance, wanted, tally = random.Random(SEED), amount(15, 1000), collections.Counter()
    with contextlib.ExitStack() as stack:
        neat.bind_engine(engine, uio_edu, dma_bits=28)
        stack.callback(neat.unbind_engine, engine)
        segment = stack.enter_context(neat.Segment.create(name, "1MiB", engines=[engine]))
        pool = stack.enter_context(segment.pool(2, nbytes=SIZE))
        transfers = Transfers(runpy.run_path(str(EXAMPLE)), uio_edu, chance)
        edu = transfers.edu
        # The device keeps these bytes, and writes them in every transfer from now on.
        with segment.alloc(SIZE) as source, segment.alloc(SIZE) as check:
            pattern = write(source, b"\xa5" * SIZE)
            with source.use(engine) as start, check.use(engine) as to:
                edu.copy(to, start, SIZE)
            assert read(check) == pattern

        def halt():
            tally["halted"] += edu.busy
            edu.halt()

        gc.collect()
        handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGALRM, handler)
        for attempt in range(50 * wanted):
            way = WAYS[attempt % len(WAYS)]
            take = chance.choice([pool.acquire, lambda: segment.alloc(SIZE)])
            with take() as buffer:
                getattr(transfers, way.replace(" ", "_"))(buffer, chance.choice([None, None, halt]))
            with take() as following:
                write(following, bytes(SIZE))
                tally[way] += edu.busy
                edu.halt()
                assert read(following) == bytes(SIZE), f"after {way}, in attempt {attempt}"
            neat.reset_engine(engine)
            if (live := sum(tally[way] for way in WAYS)) == wanted:
                break
        assert live == wanted, f"the device was seldom still writing: {tally}"
        assert (pool.available, segment.status().buffers) == (2, 2)
    record_property("Interrupted DMA", ", ".join(f"{count} {way}" for way, count in tally.items()))
