"""Requests, and `async for`."""

import asyncio
import concurrent.futures
import threading

import numpy as np
import pytest
from pipeline.test_batches import echo, pixels
from pipeline.test_merge import WAIT, Feed, stall_at
from support import media
from support.processes import eventually

import neatctl as neat


def grey(level, width=16, height=12, writable=False):
    array = media.solid((level,) * 3, width, height)
    array.flags.writeable = writable
    return array


def level_of(future):
    return round(float(np.mean(future.result(WAIT).tensors[0])))


class Gate(neat.Stage):
    def open(self):
        self.passes = threading.Event()

    def process(self, sample, outputs):
        self.passes.wait(WAIT)

    def interrupt(self):
        self.passes.set()


@pytest.mark.parametrize("batch", [1, 4])
def test_many_threads_refill_their_arrays_of_mixed_sizes_with_no_copy(tmp_path, batch):
    def client(number):
        array, futures = grey(0, 8 + number, 20 - number, writable=True), {}
        for level in range(number, 200, 8):
            array[:] = level
            futures[level] = pipe.submit(array, format="RGB")
        array[:] = 255
        return all(level_of(future) == level for level, future in futures.items())

    pipe = neat.Pipeline(neat.Input(), pixels(), echo(tmp_path, batch=batch))
    with neat.zero_copy(), pipe, concurrent.futures.ThreadPoolExecutor(8) as clients:
        assert all(clients.map(client, range(8)))
        assert pipe.plan().bytes_copied == 0
    assert pipe.stats()["frames"] == 200


@pytest.mark.parametrize("policy", ["allow_with_trace", "strict"])
def test_a_late_reader_sees_the_item_as_it_was(policy):
    def look(sample, _):
        sample.meta["level"] = int(sample.frame.map().planes[0][0, 0, 0])

    stages = neat.Input(), neat.Preprocess(size=4), media.Custom(look)
    array, futures = grey(0, writable=True), []
    with neat.Pipeline(*stages, policy=neat.ConversionPolicy(policy)) as pipe:
        for level in range(30):
            array[:] = level
            futures.append(pipe.submit(array, "RGB"))
        assert pipe.plan().transfers == (policy != "strict")
    assert [future.result(0).meta["level"] for future in futures] == list(range(30))


@pytest.mark.parametrize("batch", [1, 4])
def test_a_bad_item_fails_only_its_own_future(tmp_path, batch):
    def refuse(width):
        def work(sample, _):
            if sample.frame and sample.frame.image.width == width:
                raise KeyError(width)

        return media.Custom(work, any_frame=True)

    first = refuse(13)
    stages = neat.Input(), first, pixels(), refuse(14), echo(tmp_path, batch=batch), refuse(15)
    bad = [
        (grey(1), None, neat.PlanError),
        ("text", "RGB", neat.InvalidArgumentError),
        (np.zeros((4, 4, 5), np.uint8), "RGB", neat.InvalidArgumentError),
        *((grey(1, width), "RGB", KeyError) for width in (13, 14, 15)),
    ] * 2
    with neat.Pipeline(*stages) as pipe:
        pairs = [
            (pipe.submit(item, format), pipe.submit(grey(level), "RGB"))
            for level, (item, format, _) in enumerate(bad)
        ]
    assert [type(failed.exception(0)) for failed, _ in pairs] == [kind for *_, kind in bad]
    assert [level_of(good) for _, good in pairs] == list(range(len(bad)))
    assert first.events == ["open", "close"]


def test_a_picture_without_its_format_is_told_to_name_one():
    with neat.Pipeline(neat.Input(), pixels()) as pipe:
        assert 'submit(picture, "RGB")' in str(pipe.submit(grey(1)).exception())


def test_back_pressure_and_close_resolves_every_future():
    futures, pipe = [], neat.Pipeline(neat.Input(), Gate())
    with pytest.raises(neat.NeatTimeoutError, match="no room"):
        futures.extend(pipe.submit(grey(0), "RGB", timeout=0.3) for _ in range(100))
    assert 2 <= len(futures) <= 6
    assert futures.pop().cancel()
    pipe.close()
    assert all(future.done() for future in futures)
    assert isinstance(futures[-1].exception(), neat.ReleasedError)
    with pytest.raises(neat.ReleasedError):
        pipe.submit(grey(0), "RGB")


def test_a_stage_that_cannot_open_fails_each_future():
    class Broken(media.Custom):
        def open(self):
            raise OSError("no device")

    with neat.Pipeline(neat.Input(), Broken()) as pipe:
        futures = [pipe.submit(grey(0, writable=True), "RGB") for _ in range(3)]
    assert [str(future.exception(0)) for future in futures] == ["no device"] * 3


def test_tensors_and_a_second_with_block(tmp_path):
    pipe = neat.Pipeline(neat.Input(), echo(tmp_path, batch=2))
    for level in 3, 4:
        with pipe:
            assert level_of(pipe.submit(np.full((1, 3, 8, 8), level, np.float32))) == level


def test_misuse():
    with pytest.raises(neat.InvalidArgumentError, match="starts with Input"):
        neat.Pipeline(Feed()).submit(grey(0))
    with pytest.raises(neat.InvalidArgumentError, match="futures of submit"):
        iter(neat.Pipeline(neat.Input()))
    with pytest.raises(neat.PlanError, match="submit one first"):
        neat.Pipeline(neat.Input()).plan()


def test_async_for_ends_breaks_and_is_cancelled():
    async def collect(pipe):
        return [sample.index async for sample in pipe]

    async def main():
        pipe = neat.Pipeline(Feed(5))
        async for _ in pipe:
            break
        assert await collect(pipe) == [0, 1, 2, 3, 4]
        stalled = Feed(before=stall_at(2))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(collect(neat.Pipeline(stalled)), 0.5)
        assert stalled.events == ["open", "close"]

    asyncio.run(main())
    eventually(
        lambda: not any(each.name.startswith("neat async") for each in threading.enumerate())
    )


def test_a_pipeline_that_nobody_keeps_still_answers(tmp_path):
    future = neat.Pipeline(neat.Input(), pixels(), echo(tmp_path)).submit(grey(7), "RGB")
    assert level_of(future) == 7
    eventually(lambda: not any(each.name.startswith("neat ") for each in threading.enumerate()))


def test_sizes_that_needed_no_plan_get_one_once_frames_are_copied():
    widths = [(8, False), (12, False), (12, True), (8, True), (12, False)]
    with neat.Pipeline(neat.Input(), media.Custom(any_frame=True)) as pipe:
        futures = [pipe.submit(grey(9, width, 4, writable), "RGB") for width, writable in widths]
    assert [f.result(0).frame.image.width for f in futures] == [width for width, _ in widths]


def test_the_callback_of_a_refused_item_does_not_wait_for_itself():
    gate, retries = Gate(), concurrent.futures.Future()

    def retry(_):
        try:
            pipe.submit(grey(9, writable=True), "RGB", timeout=1)
        except neat.NeatError as error:
            retries.set_result((error, [pipe.submit(grey(n), "RGB", timeout=1) for n in range(4)]))

    with neat.Pipeline(neat.Input(), gate, neat.Preprocess(size=4, mean=0, std=1 / 255)) as pipe:
        pipe.submit(grey(1), "RGB")
        refused = pipe.submit(np.frombuffer(bytes(4), np.uint8))
        refused.add_done_callback(retry)
        pipe.plan()
        gate.passes.set()
        error, futures = retries.result(WAIT)
        assert isinstance(refused.exception(), neat.PlanError)
        assert isinstance(error, neat.BusyError)
        assert list(map(level_of, futures)) == [0, 1, 2, 3]


def test_close_raises_the_failure_of_every_stage():
    class Stuck(neat.Stage):
        def process(self, sample, outputs):
            pass

        def close(self):
            raise KeyError(id(self))

    stages = Stuck(), Stuck()
    pipe = neat.Pipeline(neat.Input(), *stages)
    pipe.submit(grey(0), "RGB").result(WAIT)
    with pytest.raises(KeyError) as caught:
        pipe.close()
    assert {*caught.value.args, *caught.value.__context__.args} == set(map(id, stages))


@pytest.mark.parametrize("behind", [0, 1])
def test_the_callback_of_a_refused_first_item_is_told_that_there_is_no_plan(behind):
    stage, may_open = neat.Preprocess(size=4, mean=0, std=1 / 255), threading.Event()
    stage.open = lambda: may_open.wait(WAIT)
    outcome = concurrent.futures.Future()

    def ask(_):
        try:
            outcome.set_result(pipe.plan())
        except neat.NeatError as error:
            outcome.set_result(error)

    with neat.Pipeline(neat.Input(), stage) as pipe:
        pipe.submit(np.frombuffer(bytes(4), np.uint8)).add_done_callback(ask)
        later = [pipe.submit(grey(7), "RGB") for _ in range(behind)]
        may_open.set()
        assert isinstance(outcome.result(WAIT), neat.PlanError)
        assert list(map(level_of, later)) == [7] * behind
