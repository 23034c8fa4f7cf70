"""A stage is told of the end of its stream only if no error or stop cut that short."""

import contextlib
import itertools
import threading

import pytest
from support import media

import neatctl as neat
from neatctl.pipeline.runtime.runner import Run


class Witness(neat.Stage):
    def open(self):
        self.was_told, self.is_closed = False, threading.Event()

    def process(self, sample, outputs):
        pass

    def end_of_stream(self):
        self.was_told = True

    def close(self):
        self.is_closed.set()


def endless():
    return media.Pictures(media.solid(0, 8, 8) for _ in itertools.count())


def failing_after(count):
    def pictures():
        yield from media.noise(count)
        raise KeyError

    return media.Pictures(pictures())


@pytest.mark.parametrize("fails", [False, True])
def test_a_source_ends_the_sources_beside_it_as_it_ended(fails):
    witness, short = Witness(), failing_after(2) if fails else media.Pictures(media.noise(2))
    with pytest.raises(KeyError) if fails else contextlib.nullcontext():
        list(neat.Pipeline(neat.Parallel(a=short, b=[endless(), witness])))
    assert witness.was_told != fails


def test_a_refused_change_of_format_cuts_every_source_short():
    class Fussy(media.Custom):
        def contract(self, context):
            if context.frame.image.width == 16:
                raise neat.PlanError("too narrow")
            return super().contract(context)

    a, b = Witness(), Witness()
    changing = media.Pictures([*media.noise(1), *media.noise(1, 16, 4)])
    with pytest.raises(neat.PlanError, match="too narrow"):
        list(neat.Pipeline(neat.Parallel(a=[changing, Fussy(), a], b=[endless(), b])))
    assert (a.was_told, b.was_told) == (False, False)


def test_a_merged_stream_that_fails_at_its_start_is_not_whole():
    failed, whole = Witness(), Witness()
    streams = neat.Merge(a=[failing_after(0), failed], b=[media.Pictures(media.noise(2)), whole])
    with pytest.raises(neat.SourceError):
        list(neat.Pipeline(streams))
    assert (failed.was_told, whole.was_told) == (False, True)


@pytest.mark.parametrize("fails", [False, True])
def test_reaching_a_count_of_frames_hides_no_failed_stream(fails):
    witness, first = Witness(), failing_after(0) if fails else endless()
    pipe = neat.Pipeline(neat.Merge(a=first, b=endless()), witness)
    with pytest.raises(neat.SourceError) if fails else contextlib.nullcontext():
        pipe.plan()
        list(pipe.run(frames=3))
    assert witness.was_told != fails


@pytest.mark.parametrize("fails", [False, True])
def test_requests_are_whole_unless_an_exception_ends_the_block(fails, monkeypatch):
    def stop_late(run):
        assert witness.is_closed.wait(20)
        stop(run)

    witness, stop = Witness(), Run.stop
    with contextlib.suppress(KeyError), neat.Pipeline(neat.Input(), witness) as pipe:
        pipe.submit(media.solid(0, 8, 8), "RGB").result(20)
        monkeypatch.setattr(Run, "stop", stop_late)
        if fails:
            raise KeyError
    assert witness.was_told != fails
