"""However a run ends, the application hears of every failure, and nothing is left behind."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import pytest
from support import media
from support.processes import eventually

import neatctl as neat
from neatctl.pipeline.runtime import runner, scheduler
from neatctl.pipeline.runtime.planning import Planning
from neatctl.pipeline.runtime.scheduler import Scheduler


def pictures(count=1000):
    return media.Pictures([media.solid(9, 8, 8)] * count)


def writer(work=None, message="flush failed"):
    def close():
        raise OSError(message)

    stage = media.Custom(work)
    stage.close = close
    return stage


def python(script, *args):
    head = "import os, sys, time, numpy, neatctl as neat\n" + (
        "class Zeros(neat.Source):\n"
        "    def samples(self):\n"
        "        while True:\n"
        "            yield neat.Sample(tensors=[neat.Tensor.borrow(numpy.zeros(4))])\n"
    )
    command = [sys.executable, "-c", head + script, *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("method", ["open", "contract", "process", "close"])
def test_stop_iteration_in_a_stage_is_an_error(method):
    stage = media.Custom()
    setattr(stage, method, lambda *_: next(iter(())))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(neat.Pipeline(pictures(3), stage))


@pytest.mark.parametrize("good", [0, 2])
def test_none_from_a_source_is_an_error(good):
    source, got = pictures(good), []
    frames = list(source.samples())
    source.samples = lambda: iter([*frames, None, *frames])
    with pytest.raises(neat.SourceError, match="Pictures yielded None"):
        got.extend(neat.Pipeline(source))
    assert len(got) == good


@pytest.mark.parametrize("count", [1, 1000])
@pytest.mark.parametrize("busy", [0, 0.02])
def test_a_failure_to_close_is_raised_once_after_a_break(count, busy):
    pipe = neat.Pipeline(pictures(count), writer(lambda *_: time.sleep(busy)))
    for _ in pipe:
        break
    with pytest.raises(OSError, match="flush failed"):
        pipe.close()
    pipe.close()


def test_a_failure_to_close_hides_no_other_error():
    stages = writer(message="first"), writer(lambda *_: 1 / 0, "second")
    with pytest.raises(OSError, match=r"first|second") as caught:  # noqa: PT012, SIM117
        with neat.Pipeline(pictures(), *stages) as pipe:
            with pytest.raises(ZeroDivisionError):
                list(pipe)
    assert {str(caught.value), str(caught.value.__context__)} == {"first", "second"}


def test_a_loop_that_its_own_stage_closes_hears_of_a_failure_to_close():
    pipe = neat.Pipeline(pictures(), writer(lambda *_: stop()()))
    stop = weakref.WeakMethod(pipe.close)
    with pytest.raises(OSError, match="flush failed"):
        list(pipe)


def test_a_slow_close_finishes_at_exit_and_its_failure_is_printed():
    done = python("""
from neatctl.pipeline.runtime import scheduler
scheduler.GRACE_SECONDS = 0.5
class Writer(neat.Stage):
    def process(self, sample, outputs):
        time.sleep(0.01)
    def close(self):
        time.sleep(1)
        raise OSError("flush failed")
samples = iter(neat.Pipeline(Zeros(), Writer()))
next(samples)
""")
    assert "flush failed" in done.stderr


def test_a_stage_that_ignores_its_interrupt_is_named_and_closed_when_it_returns(monkeypatch):
    monkeypatch.setattr(scheduler, "GRACE_SECONDS", 0.05)
    blocked, wake = threading.Event(), threading.Event()
    stage = media.Custom(lambda sample, _: sample.index and (blocked.set(), wake.wait(30)))
    samples = iter(pipe := neat.Pipeline(pictures(), stage))
    next(samples)
    assert blocked.wait(30)
    with pytest.warns(RuntimeWarning, match="Custom.* did not stop"):
        pipe.close()
    assert stage.events == ["open"]
    wake.set()
    for thread in threading.enumerate():
        if thread.name == "neat worker":
            thread.join()
    assert stage.events == ["open", "close"]


@pytest.mark.parametrize("yields", [False, True])
def test_close_while_the_source_waits_for_its_first_frame(yields):
    waiting, woken = threading.Event(), threading.Event()

    def frames():
        waiting.set()
        assert woken.wait(30)
        yield from [media.solid(0, 8, 8)] * 100 * yields

    source, stage = media.Pictures(frames()), media.Custom()
    source.interrupt = woken.set
    pipe = neat.Pipeline(source, stage)
    closer = threading.Thread(target=lambda: (waiting.wait(), pipe.close()))
    closer.start()
    assert list(pipe) == []
    closer.join()
    assert stage.events == ["open", "close"]


def test_close_before_the_first_next():
    samples = iter(pipe := neat.Pipeline(pictures(3)))
    pipe.close()
    assert (len(list(samples)), len(list(pipe))) == (0, 3)


@pytest.mark.parametrize(
    ("owner", "step"),
    [(Planning, "_plan"), (runner.Run, "_wire"), (Scheduler, "start"), (Scheduler, "close")],
)
def test_ctrl_c_at_start_up_or_tear_down_leaves_nothing(monkeypatch, owner, step):
    real, stage = getattr(owner, step), media.Custom()

    def interrupted(*args):
        monkeypatch.undo()
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)
        return real(*args)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(owner, step, interrupted)
        pipe = neat.Pipeline(pictures(3), neat.Preprocess(size=8, dtype="uint8"), stage)
        with pytest.raises(KeyboardInterrupt), pipe:
            list(pipe)
    assert stage.events == ["open", "close"]
    assert not [status for status in neat.segments() if f".{os.getpid()}-" in status.name]
    assert len(list(pipe)) == 3


def test_a_timeline_keeps_no_closed_pipeline_alive(tmp_path):
    with neat.Timeline(tmp_path / "t.json"):
        stage = media.Custom()
        list(neat.Pipeline(pictures(2), stage))
        stage = weakref.ref(stage)
        eventually(lambda: gc.collect() >= 0 and stage() is None)


def test_a_trace_opens_after_sigkill(tmp_path):
    script = """
with neat.Timeline(sys.argv[1]):
    for sample in neat.Pipeline(Zeros()):
        if sample.index == 50:
            time.sleep(0.2)
            os.kill(os.getpid(), 9)
"""
    assert python(script, tmp_path / "t.json").returncode == -signal.SIGKILL
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {event["args"].get("frame") for event in events} >= set(range(51))


def test_a_trace_can_go_down_a_pipe():
    done = python('with neat.Timeline("/dev/stdout"): list(neat.Pipeline(Zeros()).run(3))')
    assert {e["args"].get("frame") for e in json.loads(done.stdout)["traceEvents"]} >= {0, 1, 2}


def test_a_child_forked_while_the_tracing_locks_are_held_can_trace(tmp_path):
    script = """
import signal, threading
from neatctl.pipeline.tracing import collector, timeline
with neat.Timeline(sys.argv[1]):
    holder = threading.Thread(target=collector._lock.acquire)
    holder.start(), holder.join()
    with timeline._lock:
        if not os.fork():
            signal.alarm(30)
            with neat.Timeline(sys.argv[2]), neat.ConversionTraceCollector():
                os._exit(len(list(neat.Pipeline(Zeros()).run(3))))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(script, tmp_path / "parent", tmp_path / "child").returncode == 3
    assert len(json.loads((tmp_path / "parent").read_text())["traceEvents"]) == 1


@pytest.mark.parametrize("ending", ["a stream fails", "close fails", "with", "requests"])
def test_a_pipeline_whose_ending_raised_is_freed(ending):
    class Lost(neat.Source):
        def samples(self):
            raise OSError("unplugged")

    def use(pipe):
        if ending == "requests":
            with pipe:
                pipe.submit(media.noise(1)[0], "RGB").result()
        elif ending == "with":
            with pipe:
                next(iter(pipe))
        else:
            list(pipe)

    source = neat.Input() if ending == "requests" else pictures(2)
    if ending == "a stream fails":
        pipe = neat.Pipeline(neat.Merge(good=source, lost=Lost()))
    else:
        pipe = neat.Pipeline(source, writer())
    with pytest.raises(OSError if ending != "a stream fails" else neat.SourceError):
        use(pipe)
    pipe = weakref.ref(pipe)
    # A worker that is still returning has the error, and through it the pipeline.
    eventually(lambda: gc.collect() >= 0 and pipe() is None)
