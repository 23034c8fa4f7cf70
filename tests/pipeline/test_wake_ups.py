"""Quick stages defer the wake-ups of other threads, and no stage is left waiting by that."""

import threading

import pytest
from support import media

import neatctl as neat
from neatctl.pipeline.runtime import scheduler


@pytest.fixture(autouse=True)
def every_stage_is_quick(monkeypatch):
    monkeypatch.setattr(scheduler, "_QUICK_NS", 10**12)


@pytest.fixture
def no_watchdog(monkeypatch):
    monkeypatch.setattr(scheduler, "_WATCHDOG_NS", 600 * 10**9)


def pictures(count):
    return media.Pictures(media.solid(number % 256, 8, 8) for number in range(count))


def test_quick_stages_of_one_sample_share_a_thread(no_watchdog):
    threads = set()

    def branch():
        return media.Custom(lambda *_: threads.add(threading.get_ident()))

    pipe = neat.Pipeline(pictures(1), neat.Parallel(**{name: branch() for name in "abcdef"}))
    assert (len(list(pipe)), len(threads)) == (1, 1)


def test_quick_stages_need_no_watchdog_to_finish(no_watchdog, tmp_path):
    model = neat.Model(media.identity(tmp_path / "m.onnx", dtype="uint8"))
    streams = neat.Merge(a=pictures(100), b=pictures(100))
    assert sum(1 for _ in neat.Pipeline(streams, neat.Preprocess(), model)) == 200


def test_stages_overlap_when_quick_ones_block():
    together = threading.Barrier(3, timeout=20)

    def stage(index):
        return media.Custom(lambda sample, _: sample.index % 10 == index and together.wait())

    pipe = neat.Pipeline(pictures(30), stage(7), stage(6), stage(5))
    assert [sample.index for sample in pipe] == list(range(30))


def answered_in_turn(live):
    """Each frame comes only once the application has the one before it."""
    taken = threading.Semaphore(0)

    def frames():
        for number in range(10):
            yield media.solid(number, 8, 8)
            assert taken.acquire(timeout=20)

    source = media.Pictures(frames())
    source.live = live
    return [taken.release() or sample.index for sample in neat.Pipeline(source, media.Custom())]


def test_the_application_gets_its_sample_when_a_quick_source_blocks():
    assert answered_in_turn(live=False) == list(range(10))


def test_a_live_frame_never_waits_for_the_watchdog(no_watchdog):
    assert answered_in_turn(live=True) == list(range(10))


def test_a_request_never_waits_for_the_watchdog(no_watchdog):
    with neat.Pipeline(neat.Input(), media.Custom()) as pipe:
        for number in range(10):
            assert pipe.submit(media.solid(0, 8, 8), "RGB").result(20).index == number
