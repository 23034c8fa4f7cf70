import collections
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import media

import neatctl as neat
from neatctl.pipeline.runtime.scheduler import Scheduler


def numbered(count=None):
    """Pictures whose pixels are their number, modulo 256."""
    numbers = itertools.islice(itertools.count(), count)
    return media.Pictures(media.solid(number % 256, 8, 8) for number in numbers)


def pixels():
    return neat.Preprocess(size=8, dtype="uint8")


def held():
    return sum(status.buffers for status in neat.segments())


def test_stages_overlap():
    """Each stage waits until all three are busy, with a different sample each."""
    together = threading.Barrier(3, timeout=20)

    def stage(index):
        return media.Custom(lambda sample, _: sample.index == index and together.wait())

    pipe = neat.Pipeline(numbered(3), stage(2), stage(1), stage(0))
    assert [sample.index for sample in pipe] == [0, 1, 2]


@pytest.mark.parametrize("queue_size", [1, 3])
def test_a_slow_application_holds_the_source_back_and_no_pool_grows(tmp_path, queue_size):
    made = []
    source = media.Pictures(made.append(n) or media.solid(n, 8, 8) for n in range(40))
    model = neat.Model(media.identity(tmp_path / "m.onnx", dtype="uint8"))
    pipe = neat.Pipeline(source, neat.Preprocess(), model, queue_size=queue_size, max_held=0)
    for sample in pipe:
        time.sleep(0.005)
        assert len(made) <= sample.index + 1 + 3 * (queue_size + 1)
        assert (np.asarray(sample.tensors[0]) == sample.index).all()
    assert len(made) == 40


def test_a_stage_may_keep_as_many_samples_as_it_declared():
    window = collections.deque(maxlen=6)
    stage = media.Custom(lambda sample, _: window.append(sample.tensors[0]), holds=6)
    spend = media.Custom(writes=[neat.TensorSpec((1,))])
    assert sum(1 for _ in neat.Pipeline(numbered(200), pixels(), stage, spend, max_held=0)) == 200


def test_a_limit_stops_the_source_and_each_loop_starts_afresh(clip):
    seen = []
    pipe = neat.Pipeline(neat.VideoFile(clip), media.Custom(lambda s, _: seen.append(s.index)))
    assert len(list(pipe.run(frames=3))) == 3
    assert seen == [0, 1, 2]
    assert len(list(pipe)) == len(list(pipe)) == 12


def test_kept_samples_stay_right_and_the_pool_grows():
    samples = list(neat.Pipeline(numbered(200), pixels()))
    assert [sample.tensors[0].peek((0, 0, 0, 0)) for sample in samples] == list(range(200))


def test_a_view_outlives_its_sample_and_the_run():
    views = [np.from_dlpack(s.tensors[0]) for s in neat.Pipeline(numbered(30), pixels())]
    assert [view.max() for view in views] == [view.min() for view in views] == list(range(30))


def test_keeping_more_than_the_bound_is_an_error_that_names_the_holder():
    kept = []
    with pytest.raises(
        neat.SegmentFullError, match=rf"all 24 buffers.*pid {os.getpid()}.*max_held"
    ):
        kept.extend(neat.Pipeline(numbered(), pixels(), max_held=20))
    assert len(kept) == 24


@pytest.mark.parametrize("failing", range(3))
def test_an_error_comes_after_the_frames_before_it(failing):
    def fail(sample, _):
        if sample.index == 5:
            raise KeyError("mine")

    stages = [media.Custom(fail if index == failing else None) for index in range(3)]
    got = []
    with neat.Segment.create("mla_input", "1M") as segment:
        with pytest.raises(KeyError, match="mine"):
            got.extend(sample.index for sample in neat.Pipeline(numbered(), pixels(), *stages))
        assert segment.status().buffers <= 1  # The traceback has the sample that failed.
        segment.destroy()
    assert got == list(range(5))
    assert [stage.events for stage in stages] == [["open", "close"]] * 3


def test_every_buffer_is_back_once_an_error_is_handled():
    stage = media.Custom(lambda sample, _: 1 / (3 - sample.index))
    with neat.Segment.create("mla_input", "1M") as segment:
        try:
            collections.deque(neat.Pipeline(numbered(), pixels(), stage), maxlen=0)
        except ZeroDivisionError:
            stage.events.append("raised")
        assert (stage.events[-1], segment.status().buffers) == ("raised", 0)
        segment.destroy()


@pytest.mark.parametrize("method", ["open", "contract", "close"])
def test_an_error_outside_process_closes_what_was_opened(method):
    before, broken = media.Custom(), media.Custom()
    setattr(broken, method, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        list(neat.Pipeline(numbered(3), before, broken))
    assert before.events == ["open", "close"]


def test_leaving_the_loop_stops_the_run():
    stage = media.Custom()
    for sample in neat.Pipeline(numbered(), pixels(), stage):
        if sample.index == 3:
            break
    assert stage.events == ["open", "close"]
    assert sample.tensors[0].peek((0, 0, 0, 0)) == 3


def test_a_plan_that_is_never_run_closes_its_stages():
    stage = media.Custom()
    neat.Pipeline(numbered(), stage).plan()
    assert stage.events == ["open", "close"]


def test_close_from_another_thread_interrupts_a_blocked_stage():
    blocked, wake = threading.Event(), threading.Event()
    stage = media.Custom(lambda *_: (blocked.set(), wake.wait()))
    stage.interrupt = wake.set
    pipe = neat.Pipeline(numbered(), stage)
    closer = threading.Thread(target=lambda: (blocked.wait(), pipe.close()))
    closer.start()
    assert list(pipe) == []
    closer.join()
    assert stage.events == ["open", "close"]


def test_ctrl_c_while_waiting_for_a_frame():
    def interrupt(sample, _):
        if sample.index == 2:
            time.sleep(0.2)
            # Caught here, it wakes the main thread no more than if caught just before that slept.
            signal.raise_signal(signal.SIGINT)
            wake.wait()

    wake = threading.Event()
    stage = media.Custom(interrupt)
    stage.interrupt = wake.set
    with pytest.raises(KeyboardInterrupt):
        list(neat.Pipeline(numbered(), pixels(), stage))
    assert stage.events == ["open", "close"]


def test_one_run_at_a_time():
    with neat.Pipeline(numbered()) as pipe:
        first = iter(pipe)
        next(first)
        with pytest.raises(neat.BusyError, match="already running"):
            next(iter(pipe))
        assert next(first).index == 1


def test_a_stage_serves_one_run_at_a_time(clip, colours):
    """Two runs would mix up what it keeps on self, and so give wrong answers."""
    model = neat.Model(colours)
    first, second = (neat.Pipeline(neat.VideoFile(clip), neat.Preprocess(), model) for _ in "ab")
    first.plan()
    with pytest.raises(neat.BusyError, match="Model is in another pipeline"):
        second.plan()
    assert len(list(first)) == len(list(second)) == 12


def test_a_live_source_drops_its_oldest_samples():
    made = threading.Event()

    def pictures():
        yield from (media.solid(number, 8, 8) for number in range(50))
        made.set()

    source = media.Pictures(pictures())
    source.live = True
    pipe = neat.Pipeline(source, media.Custom(lambda *_: made.wait(20), in_place=True), max_held=0)
    assert [(s.index, s.frame.map().planes[0].max()) for s in pipe] == [(0, 0), (48, 48), (49, 49)]
    assert pipe.dropped == 47


def test_old_buffers_come_back_after_each_change_of_size():
    sizes = [8, 200] * 100
    source = media.Pictures(media.solid(n, size, size) for n, size in enumerate(sizes))
    with neat.Segment.create("model_output", "2M") as segment:

        class Mirror(neat.Stage):
            def contract(self, context):
                return neat.MemoryContract(writes=[context.frame], segment="model_output")

            def process(self, sample, outputs):
                outputs[0].map().planes[0][:] = sample.frame.map().planes[0][:, ::-1]

        for sample in neat.Pipeline(source, Mirror()):
            (plane,) = sample.frame.map().planes
            assert plane.shape[0] == sizes[sample.index]
            assert (plane == sample.index).all()
            assert sample.frame.segment.name == "model_output"
        del sample, plane
        assert segment.status().buffers == 0
        segment.destroy()


def test_ten_thousand_frames_leave_fds_mappings_and_memory_flat(tmp_path, colours):
    part = media.video(tmp_path / "p.h264", media.noise(50, 32, 32)).read_bytes()
    (tmp_path / "long.h264").write_bytes(part * 201)

    def usage():
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        maps = Path("/proc/self/maps").read_text().count("\n")
        return np.array([len(os.listdir("/proc/self/fd")), held(), maps, pages * 4096])

    pipe = media.standard(tmp_path / "long.h264", colours)
    seen = np.array([usage() for sample in pipe if sample.index % 1500 == 1000])
    assert (seen[-1, :3] - seen[0, :3] <= [0, 0, 4]).all(), seen
    # Free lists and spare workers take a while to warm up. A leak would show in every interval.
    assert sorted(np.diff(seen[:, 3]))[1] <= 64 << 10, seen


@pytest.mark.parametrize("ending", ["pass", "os.fork() or child(); check(os.wait()[1])"])
def test_an_exit_in_mid_run_is_clean_and_a_childs_leaves_the_run_alone(clip, colours, ending):
    script = f"""
import os, signal, sys, neatctl as neat
def child():
    signal.alarm(30)
    assert first.top[0].index == first.tensors[0].map().array.argmax() == 0
    try:
        next(run)
    except neat.BusyError:
        sys.exit()
def check(status):
    assert status == 0
    assert all(s.name in [t.name for t in neat.segments()] for s in pipe.plan().segments)
    assert [s.top[0].label for s in run] == ["red"] * 3 + ["green"] * 4 + ["blue"] * 4
pipe = neat.Pipeline(
    neat.VideoFile(sys.argv[1]), neat.Preprocess(), neat.Model(sys.argv[2]), neat.Postprocess()
)
run = iter(pipe)
first = next(run)
{ending}
"""
    command = [sys.executable, "-Wignore", "-c", script, clip, colours]
    done = subprocess.run(command, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_close_that_meets_a_replan_closes_the_source(monkeypatch):
    closing, closed, close = threading.Event(), threading.Event(), Scheduler.close

    def pictures():
        yield media.solid(0, 8, 8)
        closing.wait(20)
        yield media.solid(0, 16, 16)

    def preempted(scheduler, wake):
        closing.set()
        closed.wait(20)
        return close(scheduler, wake)

    monkeypatch.setattr(Scheduler, "close", preempted)
    source = media.Pictures(pictures())
    source.close = closed.set
    with neat.Pipeline(source) as pipe:
        samples = iter(pipe)
        next(samples)
    assert closed.is_set()
