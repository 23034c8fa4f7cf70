"""What a pipeline does for cameras and streams: drops, numbers, paths and memory of their own."""

import dataclasses
import json
import threading

import pytest
from support import media

import neatctl as neat
from neatctl.pipeline.planner import board

DEVICE = {"engine": "dsp", "kind": "device", "cpu": "none", "reads": "frame"}


class Counter(neat.Source):
    def __init__(self, count, live=True):
        self.count, self.live = count, live
        self.done = threading.Event()

    def samples(self):
        for number in range(self.count):
            frame = neat.Tensor.borrow(media.solid(number, 8, 8), "RGB")
            yield neat.Sample(frame, sequence=number)
        self.done.set()


def numbers(sample):
    return [branch.sequence for branch in sample.branches.values()]


@pytest.mark.parametrize("slow_branch", [False, True])
def test_several_live_sources_drop_whole_rounds(slow_branch):
    left, right = Counter(50), Counter(50)

    def stall(*_):
        assert left.done.wait(30)

    right.done = left.done  # Whichever ends first ends the other.
    slow = [media.Custom(stall, in_place=True)]
    eyes = neat.Parallel(left=[left, *slow * slow_branch], right=[right, media.Custom()])
    pipe = neat.Pipeline(eyes, *slow * (not slow_branch), max_held=0)
    seen = [(sample.index, sample.sequence, *numbers(sample)) for sample in pipe]
    assert all(len(set(row)) == 1 for row in seen)
    assert seen == sorted(seen)
    assert 0 < len(seen) == 50 - pipe.dropped < 12


def test_a_recording_beside_a_live_source_loses_no_frame():
    camera = Counter(50)
    both = neat.Parallel(camera=camera, file=Counter(50, live=False))
    pipe = neat.Pipeline(both, media.Custom(lambda *_: camera.done.wait(30)))
    seen = [numbers(sample)[1] for sample in pipe]
    assert seen == list(range(50 - pipe.dropped))
    assert pipe.dropped > 35


class Pooled(neat.Source):
    """Asks for its buffers before it makes a frame."""

    dropped = 2

    def samples(self):
        pool = self.request_buffers(neat.BufferRequest(neat.TensorSpec.picture(16, 8, "NV12")))
        for _ in range(3):
            yield neat.Sample(pool.acquire())

    def contract(self, context):
        settings = {"path": "pool", "why": "it took the pool"}
        return dataclasses.replace(super().contract(context), settings=settings)


@pytest.mark.parametrize("tags", [None, ["dsp"], ["other"]])
def test_a_source_puts_its_frames_where_their_readers_reach(tags, tmp_path):
    with neat.Segment.create("nv12_decode" if tags else "unused", "1M", engines=tags or ()):
        pipe = neat.Pipeline(Pooled(), media.Custom(**DEVICE), policy=neat.ConversionPolicy.STRICT)
        home = pipe.plan().to_dict()["stages"][0]["buffers"][0]["segment"]
        assert (home == "nv12_decode") == (tags == ["dsp"])
        assert home in str(pipe.plan())
        with neat.Timeline(tmp_path / "t"), neat.ConversionTraceCollector() as trace:
            assert [(s.index, s.frame.segment.name) for s in pipe] == [(n, home) for n in range(3)]
    assert trace.paths == {"Pooled": ("pool", "it took the pool")}
    events = json.loads((tmp_path / "t").read_text())["traceEvents"]
    assert [e["args"]["why"] for e in events if e.get("cat") == "path"] == ["it took the pool"]
    assert pipe.dropped == 2


def test_a_stage_whose_memory_the_machine_lacks_is_named():
    npu = media.Custom(engine="npu", kind="external", cpu="none", backings="dmabuf:no_such_heap")
    npu.name = "Npu"
    assert "dmabuf:no_such_heap" not in board.Board().backings
    with pytest.raises(neat.PlanError, match=r"(?s)Npu \(npu\) needs DMA-BUFs.*modprobe neat"):
        list(neat.Pipeline(Counter(1), npu))
