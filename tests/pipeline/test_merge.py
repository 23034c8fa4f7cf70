"""Independent streams through one chain."""

import collections
import itertools
import threading
import time

import numpy as np
import pytest
from support import media

import neatctl as neat

WAIT = 30


class Feed(neat.Source):
    """Grey pictures whose level is their number. `before` is called before each."""

    def __init__(self, count=None, size=(32, 24), live=False, before=None):
        self.count, self.size, self.live, self.before = count, size, live, before
        self.woken, self.events = threading.Event(), []

    def open(self):
        self.woken.clear()
        self.events.append("open")

    def interrupt(self):
        self.woken.set()

    def close(self):
        self.events.append("close")

    def samples(self):
        for number in itertools.islice(itertools.count(), self.count):
            if self.before and self.before(self, number) is False:
                return
            pixels = media.solid((number % 256,) * 3, *self.size)
            pixels.flags.writeable = False
            yield neat.Sample(neat.Tensor.borrow(pixels, "RGB"), meta={"number": number})


def stall_at(wanted):
    return lambda feed, number: number != wanted or not feed.woken.wait(WAIT)


def fail_at(wanted):
    def before(_, number):
        if number == wanted:
            raise neat.SourceError("the cable is out")

    return before


def numbers(samples):
    found = collections.defaultdict(list)
    for sample in samples:
        found[sample.stream].append(sample.meta["number"])
    return found


class Counting(neat.Model):
    contracts = 0

    def contract(self, context):
        self.contracts += 1
        return super().contract(context)


def test_streams_of_any_size_share_one_model_and_its_pools(tmp_path):
    sizes = {"wide": (64, 16), "tall": (16, 64), "square": (40, 40)}
    model = Counting(media.identity(tmp_path / "m.onnx"))
    merge = neat.Merge(**{name: Feed(40, size) for name, size in sizes.items()})
    prepare = neat.Preprocess(mean=0, std=1, fit="letterbox", pad=255)
    seen = collections.defaultdict(list)
    with neat.zero_copy(), neat.Pipeline(merge, prepare, model) as pipe:
        plan = pipe.plan()
        for sample in pipe:
            expected = np.empty((1, 3, 8, 8), np.float32)
            assert sample.affine == neat.preprocess(sample.frame, expected, pad=255)
            np.testing.assert_array_equal(sample.tensors[0], expected)
            assert sample.affine.source_size == sizes[sample.stream]
            seen[sample.stream].append(sample.index)
    assert seen == {name: list(range(40)) for name in sizes}
    assert model.contracts == len(sizes)
    names = [f"{name}/Feed" for name in sizes] + ["Merge", "Preprocess", "Counting"]
    assert [step.stage for step in plan.steps] == names
    assert [step.after for step in plan.steps[3:]] == [(0, 1, 2), (3,), (4,)]
    assert len(plan.segments) == 2
    assert "tall/Feed" in plan.to_svg()


def test_a_stage_that_keeps_the_format_is_told_of_each_change():
    class Copier(neat.Stage):
        def contract(self, context):
            self.width = context.frame.image.width
            return neat.MemoryContract(writes=neat.TensorSpec((self.width,), "uint8"))

        def process(self, sample, outputs):
            assert self.width == sample.frame.image.width == outputs[0].shape[0]

    def grow(feed, number):
        feed.size = (48, 8) if number >= 10 else feed.size

    merge = neat.Merge(a=Feed(30, (16, 8), before=grow), b=Feed(30, (32, 8)))
    assert numbers(neat.Pipeline(merge, Copier())) == {"a": [*range(30)], "b": [*range(30)]}


def test_streams_whose_tensors_differ_cost_the_model_no_further_runs(tmp_path, monkeypatch):
    model = neat.Model(media.identity(tmp_path / "m.onnx", (1, 3, "h", "w")))
    runs, run = [], model._runtime._run
    monkeypatch.setattr(model._runtime, "_run", lambda binding: runs.append(run(binding)))
    streams = {str(side): [Feed(20), neat.Preprocess(size=side)] for side in (8, 12)}
    for sample in neat.Pipeline(neat.Merge(**streams), model):
        assert sample.tensors[0].shape[-1] == int(sample.stream)
        np.testing.assert_allclose(sample.tensors[0], sample.index / 255, atol=1e-4)
    assert len(runs) == 40 + len(streams)


def test_streams_take_turns():
    slow = media.Custom(lambda *_: time.sleep(0.002))
    with neat.Pipeline(neat.Merge(a=Feed(), b=Feed(), c=Feed()), slow) as pipe:
        pipe.plan()
        counts = collections.Counter(sample.stream for sample in pipe.run(150))
    assert counts.total() == 150
    assert min(counts.values()) >= 35


@pytest.mark.parametrize("at", [0, 3])
def test_a_stalled_stream_holds_up_no_other(at):
    stalled = Feed(before=stall_at(at))
    with neat.Pipeline(neat.Merge(stalled=stalled, fine=Feed(50)), media.Custom()) as pipe:
        assert numbers(pipe.run(50 + at))["fine"] == list(range(50))
    assert stalled.events == ["open", "close"]


def test_a_late_stream_joins_and_gets_its_buffers():
    go = threading.Event()

    class Late(neat.Source):
        def samples(self):
            go.wait(WAIT)
            pool = self.request_buffers(neat.BufferRequest(neat.TensorSpec.picture(8, 8, "RGB")))
            yield neat.Sample(pool.acquire())

    prepare = neat.Preprocess(size=8)
    with neat.zero_copy(), neat.Pipeline(neat.Merge(late=Late(), a=Feed()), prepare) as pipe:
        for sample in pipe:
            go.set()
            if sample.stream == "late":
                break
        assert len(pipe.plan().steps) == 4


@pytest.mark.parametrize("at", [0, 3])
def test_a_failure_is_reported_at_once_and_again_at_the_end(at, caplog):
    seen = []
    merge = neat.Merge(bad=Feed(before=fail_at(at)), fine=Feed(50))
    with pytest.raises(neat.SourceError, match="stream 'bad' failed: the cable is out"):
        seen.extend(neat.Pipeline(merge))
    assert numbers(seen) == {"fine": list(range(50))} | ({"bad": [0, 1, 2]} if at else {})
    assert "stream 'bad' failed" in caplog.text


def test_leaving_the_loop_does_not_lose_a_failure(caplog):
    def crash(*_):
        raise KeyError("oops")

    pipe = neat.Pipeline(neat.Merge(bad=[Feed(live=True), media.Custom(crash)], fine=Feed()))
    for _ in pipe:
        if caplog.records:
            break
    with pytest.raises(neat.SourceError, match="stream 'bad' failed: KeyError"):
        pipe.close()


def test_only_a_live_stream_drops_and_stats_say_so():
    slow = media.Custom(lambda *_: time.sleep(0.005))
    pipe = neat.Pipeline(neat.Merge(live=Feed(300, live=True), file=Feed(20)), slow)
    found, stats = numbers(pipe), pipe.stats()
    assert found["file"] == list(range(20))
    assert found["live"] == sorted(set(found["live"]))
    assert found["live"][-1] == 299
    lost = 300 - len(found["live"])
    assert pipe.dropped == stats["dropped"] == stats["streams"]["live"]["dropped"] == lost > 0
    assert (stats["streams"]["file"]["frames"], stats["streams"]["file"]["dropped"]) == (20, 0)
    work = stats["stages"]["Custom"]
    assert work["frames"] == stats["frames"] == 320 - lost
    assert 4.8 <= work["p50_ms"] <= work["p99_ms"]
    assert stats["p50_ms"] >= work["p50_ms"]


def test_max_fps_limits_only_live_streams():
    camera = Feed(100, live=True, before=lambda *_: time.sleep(0.004))
    pipe = neat.Pipeline(neat.Merge(camera=camera, file=Feed(30), max_fps=20))
    start, found = time.monotonic(), numbers(pipe)
    assert 2 <= len(found["camera"]) <= 2 + 20 * (time.monotonic() - start)
    assert (len(found["file"]), pipe.dropped) == (30, 100 - len(found["camera"]))


def test_a_stream_may_have_stages_and_paired_sources():
    pair = [neat.Parallel(left=Feed(9), right=Feed(9)), neat.Preprocess(size=4)]
    after = neat.Parallel(x=media.Custom(), y=media.Custom())
    pipe = neat.Pipeline(neat.Merge(pair=pair, one=[Feed(9), neat.Preprocess(size=6)]), after)
    found = collections.Counter((s.stream, s.tensors[0].shape[-1], *s.branches) for s in pipe)
    assert found == {("pair", 4, "left", "right", "x", "y"): 9, ("one", 6, "x", "y"): 9}
    assert not list(pipe.run(0))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: neat.Merge(Feed()), "name each stream"),
        (lambda: neat.Merge(a=Feed(), max_fps=0), "above 0"),
        (lambda: neat.Merge(a=Feed(), max_fps={"b": 1}), "none of the streams"),
        (lambda: neat.Pipeline(Feed(), neat.Merge(a=Feed())), "must come first"),
        (lambda: neat.Pipeline(neat.Merge(a=media.Custom())), "starts with a source"),
        (lambda: neat.Pipeline(neat.Merge(a=(one := Feed()), b=one)), "instance of its own"),
        (lambda: neat.Pipeline(neat.Merge(a=neat.Input())), "only source"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(neat.InvalidArgumentError, match=message):
        build()


def test_a_source_that_fails_to_interrupt_ends_no_other_stream():
    waiting = threading.Event()

    class Faulty(Feed):
        def interrupt(self):
            super().interrupt()
            raise KeyError("no such handle")

    def stall(feed, number):
        if number == 1:
            waiting.set()
            return not feed.woken.wait(WAIT)

    def crash(*_):
        waiting.wait(WAIT)
        raise ValueError("oops")

    bad = Faulty(before=stall)
    fine = Feed(20, before=lambda *_: bad.woken.wait(WAIT))
    seen, pipe = [], neat.Pipeline(neat.Merge(bad=[bad, media.Custom(crash)], fine=fine))
    with pytest.raises(neat.SourceError, match="stream 'bad' failed: ValueError") as caught:
        seen.extend(pipe)
    assert numbers(seen) == {"fine": list(range(20))}
    assert isinstance(caught.value.__context__, KeyError)
