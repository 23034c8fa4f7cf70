"""Samples that share one run of a model."""

import math
import os
import threading

import numpy as np
import pytest
from pipeline.test_merge import WAIT, Feed, fail_at, stall_at
from support import media

import neatctl as neat


class Recorded(neat.Model):
    def open(self):
        super().open()
        self.runs = []

    def process_batch(self, samples, inputs, outputs):
        self.runs.append((len(samples), inputs[0].shape[0]))
        super().process_batch(samples, inputs, outputs)


def echo(tmp_path, first="n", **options):
    return Recorded(media.identity(tmp_path / "m.onnx", (first, 3, 8, 8)), **options)


def pixels():
    return neat.Preprocess(mean=0, std=1 / 255)


def check(sample, name=0):
    assert sample.tensors[name].shape == (1, 3, 8, 8)
    np.testing.assert_allclose(sample.tensors[name], sample.meta["number"], atol=0.01)
    return sample.meta["number"]


@pytest.mark.parametrize(("first", "batch", "last"), [("n", 4, (2, 2)), (4, None, (2, 4))])
def test_full_batches_and_the_rest_at_the_end(tmp_path, first, batch, last):
    model = echo(tmp_path, first, batch=batch, max_wait=math.inf)
    with neat.zero_copy(), neat.Pipeline(Feed(42), pixels(), model) as pipe:
        assert "4x3x8x8 float32" in str(plan := pipe.plan())
        kept = []
        for sample in pipe:
            own = {each.name for each in neat.segments() if f".{os.getpid()}-" in each.name}
            assert own == {each.name for each in plan.segments}  # No pool has grown.
            kept.append(check(sample))
    assert kept == list(range(42))
    assert model.runs == [(4, 4)] * 10 + [last]


def test_kept_samples_are_not_overwritten(tmp_path):
    samples = list(neat.Pipeline(Feed(100), pixels(), echo(tmp_path, batch=3, max_wait=0)))
    assert list(map(check, samples)) == list(range(100))


def test_a_part_filled_batch_runs_after_max_wait(tmp_path):
    with neat.Pipeline(Feed(before=stall_at(3)), pixels(), echo(tmp_path, batch=8)) as pipe:
        samples = iter(pipe)
        assert [check(next(samples)) for _ in range(3)] == [0, 1, 2]
        assert not pipe.source.woken.is_set()


def test_samples_before_a_failure_are_delivered(tmp_path):
    seen, model = [], echo(tmp_path, batch=4, max_wait=WAIT)
    with pytest.raises(neat.SourceError):
        seen.extend(map(check, neat.Pipeline(Feed(before=fail_at(6)), pixels(), model)))
    assert seen == list(range(6))


def test_streams_share_batches(tmp_path):
    merge = neat.Merge(a=Feed(20, (64, 16)), b=Feed(20, (16, 16)), c=Feed(20, (10, 30)))
    model = echo(tmp_path, batch=6, max_wait=math.inf)
    with neat.zero_copy(), neat.Pipeline(merge, pixels(), model) as pipe:
        pipe.plan()
        assert sorted(map(check, pipe)) == sorted([*range(20)] * 3)
    assert model.runs == [(6, 6)] * 10


def test_a_batch_fills_beside_another_branch(tmp_path):
    model = echo(tmp_path, batch=8, max_wait=math.inf)
    pipe = neat.Pipeline(Feed(24), neat.Parallel(a=[pixels(), model], b=media.Custom()))
    timer = threading.Timer(WAIT, pipe.close)
    timer.start()
    found = list(map(check, pipe))
    timer.cancel()
    timer.join()
    assert (found, model.runs) == (list(range(24)), [(8, 8)] * 3)


def test_a_sources_own_tensors_cost_a_planned_copy(tmp_path):
    arrays = [np.full((1, 3, 8, 8), n, np.float32) for n in range(5)]
    for array in arrays:
        array.flags.writeable = False
    pipe = neat.Pipeline(media.Arrays(arrays), echo(tmp_path, batch=2))
    assert "takes 2 samples in one buffer" in str(pipe.plan().conversions[0])
    np.testing.assert_array_equal([np.array(sample.tensors[0]) for sample in pipe], arrays)


def test_a_stage_of_your_own_takes_batches_and_allocates_their_outputs():
    class Means(neat.Stage):
        def contract(self, context):
            writes = neat.TensorSpec((1, None))
            return neat.MemoryContract(reads="tensors", writes=writes, batch=4, max_wait=WAIT)

        def process(self, sample, outputs):
            raise AssertionError("it asked for batches")

        def process_batch(self, samples, inputs, outputs):
            assert inputs[0].readonly
            outputs[0] = neat.Tensor.borrow(np.asarray(inputs[0]).mean((2, 3)))

    prepare = neat.Preprocess(size=8, mean=0, std=1 / 255)
    found = [np.asarray(sample.tensors[0]) for sample in neat.Pipeline(Feed(10), prepare, Means())]
    np.testing.assert_allclose(found, [[[level] * 3] for level in range(10)], atol=0.01)


def test_regions_of_merged_streams_need_no_new_plan(tmp_path):
    class Counted(neat.ForEach):
        contracts = 0

        def contract(self, context):
            self.contracts += 1
            return super().contract(context)

    def detect(sample, _):
        sample.detections = [neat.Detection(0, "thing", 1, (x, 0, x + 4, 4)) for x in range(5)]

    model = echo(tmp_path, batch=3)
    each, merge = Counted(pixels(), model), neat.Merge(a=Feed(9, (16, 8)), b=Feed(9, (32, 32)))
    with neat.zero_copy():
        for sample in neat.Pipeline(merge, media.Custom(detect), each):
            results = [found.result.tensors[0] for found in sample.detections]
            np.testing.assert_allclose(results, sample.meta["number"], atol=0.01)
    assert (each.contracts, [size for _, size in model.runs]) == (2, [3, 2] * 18)


def test_refusals(tmp_path):
    with pytest.raises(neat.ModelError, match="not a batch of 2"):
        echo(tmp_path, 1, batch=2)
    for bad in {"batch": 0}, {"batch": 1.5}, {"max_wait": -1}, {"max_wait": math.nan}:
        with pytest.raises(neat.InvalidArgumentError):
            echo(tmp_path, **bad)
    early = neat.Merge(a=[Feed(2), pixels()])
    with pytest.raises(neat.PlanError, match="must be written after the Merge"):
        neat.Pipeline(early, echo(tmp_path, batch=2)).plan()
    both = neat.Parallel(a=echo(tmp_path, batch=2), b=echo(tmp_path, batch=2))
    with pytest.raises(neat.PlanError, match="both take batches"):
        neat.Pipeline(Feed(2), pixels(), both).plan()
