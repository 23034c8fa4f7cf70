"""A job that does not end normally keeps its buffer from being reused."""

import gc
import itertools
import os
import sys
import threading

import pytest
from lab.data import read, write
from lab.trace import Trace
from lab.users import as_user
from support.processes import Child, eventually

import neatctl as neat
from neatctl._native import check, ffi, lib

PAGE = os.sysconf("SC_PAGESIZE")
READ, WRITE = neat.MapMode.READ, neat.MapMode.WRITE
ALICE, BOB = 1234, 1235


def jobs(engine):
    """How many are running, and how many are quarantined."""
    info = ffi.new("struct neat_engine_info *")
    check(lib.neat_engine_query(engine.encode(), info))
    return info.jobs - info.quarantined, info.quarantined


@pytest.fixture
def logic(name):
    """A one-page segment for the engine "logic", which has no device and no IOMMU."""
    neat.bind_engine("logic")
    try:
        options = {"engines": ["logic"], "permissions": 0o660}
        with neat.Segment.create(name, PAGE, **options) as segment:
            yield segment
    finally:
        gc.collect()
        neat.reset_engine("logic")
        neat.unbind_engine("logic")


def assert_quarantined(segment):
    assert jobs("logic") == (0, 1)
    with pytest.raises(neat.SegmentFullError):
        segment.alloc(PAGE)


def test_a_late_write_after_an_exception_misses_the_next_buffer(name, fpga):
    with neat.Segment.create(name, 3 * PAGE, engines=["fpga"]) as segment:
        source = segment.alloc(PAGE)
        write(source, b"late" * 512)
        with pytest.raises(LookupError), segment.alloc(PAGE) as first, first.use("fpga") as paddr:
            raise LookupError
        second = segment.alloc(PAGE)
        with source.use("fpga", READ) as start:
            fpga.copy(paddr, start, 2048)
        assert read(second) == bytes(PAGE)


@pytest.mark.parametrize("way", ["exception", "generator", "dropped job", "with", "stop raises"])
def test_each_abnormal_end_quarantines_until_a_reset(logic, way):
    def frames():
        with buffer.use("logic") as paddr:
            yield paddr

    with logic.alloc(PAGE) as buffer:
        if way == "exception":
            with pytest.raises(KeyboardInterrupt), buffer.use("logic"):
                raise KeyboardInterrupt
        elif way == "generator":
            next(frames())
        elif way == "dropped job":
            buffer.begin("logic")
        elif way == "with":
            with pytest.raises(LookupError), buffer.begin("logic"):
                raise LookupError
        else:
            with pytest.raises(ZeroDivisionError) as error, buffer.use("logic", stop=lambda: 1 / 0):
                raise LookupError
            assert isinstance(error.value.__context__, LookupError)
        with pytest.raises(neat.BackendError, match="quarantined"):
            buffer.map(READ)
    assert_quarantined(logic)
    neat.reset_engine("logic")
    logic.alloc(PAGE)


def test_stop_runs_only_after_an_exception_and_spares_the_quarantine(logic):
    seen = []
    with logic.alloc(PAGE) as buffer:
        with buffer.use("logic", stop=lambda: seen.append("not raised")):
            pass
        with (
            pytest.raises(LookupError),
            buffer.use("logic", stop=lambda: seen.append(jobs("logic"))),
        ):
            raise LookupError
        with pytest.raises(neat.InvalidArgumentError, match="stop is"):
            buffer.use("logic", stop="halt")
    assert (seen, jobs("logic")) == ([(1, 0)], (0, 0))
    logic.alloc(PAGE)


@pytest.mark.parametrize("stops", [False, True])
def test_ctrl_c_at_each_bytecode(logic, stops):
    buffer, device = logic.alloc(PAGE), {}

    def halt():
        device["running"] = False

    def transfer():
        with buffer.use("logic", stop=halt if stops else None):
            device["running"] = True
            halt()

    def interrupt(frame, event, argument):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(countdown) == 0:
            raise KeyboardInterrupt
        return interrupt

    gc.collect()
    outcomes = set()
    for position in itertools.count():
        countdown, device["running"] = itertools.count(position, -1), False
        sys.settrace(interrupt)
        try:
            transfer()
        except KeyboardInterrupt:
            # Already while the traceback keeps the frames alive.
            running, quarantined = jobs("logic")
        else:
            if next(countdown) >= 0:
                break
            continue  # Python dropped the interrupt, in a finaliser.
        finally:
            sys.settrace(None)
        assert not running, position
        assert quarantined or not device["running"], position
        outcomes.add(device["running"])
        neat.reset_engine("logic")
    assert position > 50
    assert stops or outcomes == {False, True}


@pytest.mark.parametrize("way_out", ["end", "reset"])
def test_an_aborted_job_is_quarantined_until(logic, way_out):
    with logic.alloc(PAGE) as buffer:
        job = buffer.begin("logic", WRITE, offset=64, length=64)
        assert (job.paddr, jobs("logic")) == (buffer.paddr + 64, (1, 0))
        job.abort()
        job.abort()
    assert_quarantined(logic)
    job.end() if way_out == "end" else neat.reset_engine("logic")
    with logic.alloc(PAGE) as again, pytest.raises(LookupError), again.use("logic"):
        raise LookupError
    # None of these may touch the newer job.
    job.end(), job.end(), job.abort()
    assert_quarantined(logic)


@pytest.mark.parametrize("mode", [READ, WRITE])
def test_a_pool_keeps_a_quarantined_buffer_back(logic, mode):
    with logic.pool(1, nbytes=PAGE) as pool:
        with pool.acquire() as buffer:
            job = buffer.begin("logic", mode)
        assert pool.available == 0
        job.abort()
        with pytest.raises(TimeoutError, match="quarantine"):
            pool.acquire(0)
        job.end()
        assert pool.available == 1


def test_a_thread_waits_for_a_job_that_another_will_end(logic):
    with logic.alloc(PAGE) as buffer:
        job = buffer.begin("logic")
        with pytest.raises(TimeoutError):
            buffer.map(READ, timeout=0.01)
        threading.Timer(0.2, job.end).start()
        buffer.map(READ, timeout=60).close()
        assert jobs("logic") == (0, 0)
        with buffer.use("logic"), pytest.raises(neat.BusyError, match="this thread"):
            buffer.map(READ)


def test_a_forked_child_leaves_its_parents_job_alone(logic):
    with logic.alloc(PAGE) as buffer, buffer.begin("logic") as job:
        as_user(0, lambda: (job.abort(), job.end()))
        assert jobs("logic") == (1, 0)
    assert jobs("logic") == (0, 0)


def test_a_user_ends_the_quarantine_of_their_own_jobs_only(logic):
    def abort():
        neat.Segment.open(logic.name).alloc(PAGE).begin("logic").abort()

    def reset():
        neat.reset_engine("logic")

    as_user(ALICE, abort, groups=["neat"])
    with pytest.raises(neat.AccessError, match="root"):
        as_user(BOB, reset, groups=["neat"])
    assert_quarantined(logic)
    as_user(ALICE, reset, groups=["neat"])
    assert jobs("logic") == (0, 0)
    as_user(ALICE, reset, groups=["neat"])


@pytest.mark.parametrize("state", ["running", "quarantined"])
def test_without_an_iommu_unbinding_is_refused_or_keeps_the_quarantine(logic, neatctl, state):
    def driver():
        with neat.Segment.open(logic.name).alloc(PAGE) as buffer:
            job = buffer.begin("logic")
        if state == "quarantined":
            job.abort()
        yield buffer.buffer_id

    with Child(driver) as child:
        buffer_id = child.step()
        refusal = neatctl("engines", "unbind", "logic", status=1).stderr
        assert f"pid {child.pid} " in refusal
        assert f"buffer {buffer_id}" in refusal
        assert sum(jobs("logic")) == 1
        assert "quarantine" in neatctl("engines", "unbind", "logic", "--force").stderr
    with pytest.raises(neat.SegmentFullError):
        logic.alloc(PAGE)
    # The quarantine belongs to the name, whether that is bound again or not.
    neat.bind_engine("logic")
    assert_quarantined(logic)
    neat.unbind_engine("logic")
    neat.reset_engine("logic")
    logic.alloc(PAGE)
    neat.bind_engine("logic")


def test_the_owner_can_end_a_job_that_a_forced_unbind_quarantined(logic):
    job = logic.alloc(PAGE).begin("logic")
    neat.unbind_engine("logic", force=True)
    neat.bind_engine("logic")
    with pytest.raises(neat.BackendError, match="unbound"):
        job.end()
    eventually(lambda: logic.status().buffers == 0)


@pytest.mark.parametrize("halts", [False, True])
def test_a_preprocess_engine_that_raises(name, logic, halts):
    class Failing(neat.PreprocessEngine):
        def run(self, job):
            raise LookupError

    class Camera(neat.Source):
        def samples(self):
            yield neat.Sample()

        def contract(self, context):
            return neat.MemoryContract(writes=[neat.TensorSpec.picture(16, 12, "NV12")])

        def process(self, sample, outputs):
            pass

    engine = Failing()
    engine.name = "logic"
    if halts:
        engine.halt = lambda: None
    pipe = neat.Pipeline(Camera(), neat.Preprocess(size=8, engine=engine))
    with pytest.raises(LookupError), pipe:
        list(pipe)
    assert jobs("logic") == (0, 0 if halts else 2)


def test_the_tracepoints_follow_a_buffer_through_the_quarantine(logic):
    with Trace("neat:*") as trace, logic.alloc(PAGE) as buffer:
        job = buffer.begin("logic", WRITE, 64, 128)
        job.abort()
        job.end()
    events = [e for e in trace.events if e["buffer"] == buffer.buffer_id and "sync" not in e.name]
    kinds = ["buffer_carve", "job_begin", "job_quarantine", "job_end", "buffer_free"]
    assert [event.name for event in events] == [f"neat_{kind}" for kind in kinds]
    assert f"segment={logic.name} " in events[0].text
    assert "engine=logic " in events[1].text
    assert [events[1][key] for key in ("offset", "length", "paddr")] == [64, 128, job.paddr]


def test_each_sync_is_traced_with_its_cache_and_range(name, cache0):
    with neat.Segment.create(name, "1MiB", engines=["cache0"]) as segment:
        buffer, before = segment.alloc(PAGE), cache0.stats()
        with Trace("neat:neat_sync") as trace:
            buffer.begin("cache0", WRITE, 64, 128).end()
            read(buffer, 256, 64)
    prefix = f"buffer={buffer.buffer_id} offset="
    assert [event.text for event in trace.events][:3] == [
        f"{prefix}64 length=128 cache=cache0 invalidate=1",
        f"{prefix}64 length=128 cache=cache0 invalidate=0",
        f"{prefix}256 length=64 cache=cpu invalidate=1",
    ]
    after = cache0.stats()
    assert (after.flushes - before.flushes, after.invalidates - before.invalidates) == (1, 1)
