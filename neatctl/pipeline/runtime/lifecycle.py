"""Opening and closing stages so that no error is lost and no Ctrl-C leaves the work half done."""

from __future__ import annotations

import _thread
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue

from neatctl._native import SLICE_SECONDS
from neatctl.errors import AccessError, BusyError
from neatctl.pipeline import fork
from neatctl.pipeline.runtime.source_link import SourceLink
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.stage import Source, Stage

# By pid and id. A stage keeps the state of one run on itself, so it can't serve two.
_open_stages: dict[tuple[int, int], OpenStage] = {}


class _ReadOnlyError(AccessError, ValueError):
    """Still a ValueError, for code that expects numpy's."""


class OpenStage:
    """A stage's part in one run. Only `open` raises: the other methods add to `errors`."""

    def __init__(self, stage: Stage, name: str, errors: list[BaseException]) -> None:
        self._stage = stage
        self._name = name
        self._errors = errors
        self._key = fork.pid, id(stage)
        self._opened: list[None] = []
        self.stream: Iterator[Sample] | None = None

    def open(self, link: SourceLink | None = None) -> None:
        """A source gets a `link`."""
        # One atomic step, since a forked child could inherit a lock in its locked state.
        if _open_stages.setdefault(self._key, self) is not self:
            raise BusyError(
                f"this {self._stage.name} is in another pipeline that is planned or running. Give "
                "each pipeline stages of its own, or close() that one first"
            )
        if isinstance(self._stage, Source):
            self._stage._source_link = link
        # extend() is C, so no KeyboardInterrupt can come between open's return and its record.
        self._opened.extend(map(operator.methodcaller("open"), [self._stage]))
        if not self._opened:  # extend() took it for the end of the map.
            raise stage_error(self._name, StopIteration())
        if isinstance(self._stage, Source):
            self.stream = iter(self._stage.samples())

    def interrupt(self) -> None:
        if self._opened:
            self._call(self._stage.interrupt)

    def end_of_stream(self) -> None:
        if self._opened:
            self._call(self._stage.end_of_stream)

    def close(self) -> None:
        """May be repeated."""
        stream, self.stream = self.stream, None
        if close_stream := getattr(stream, "close", None):
            self._call(close_stream)
        if self._opened:
            self._opened.clear()
            self._call(self._stage.close)
        if _open_stages.get(self._key) is self:
            if isinstance(self._stage, Source) and (link := self._stage._source_link):
                self._stage._source_link = None
                self._call(link.close)
            del _open_stages[self._key]

    def _call(self, method: Callable[[], object]) -> None:
        try:
            method()
        except BaseException as error:
            self._errors.append(stage_error(self._name, error))


def stage_error(name: str, error: BaseException) -> BaseException:
    """Return the exception by which the application learns that the named stage raised `error`."""
    clearer: Exception
    if isinstance(error, StopIteration):  # A loop would take it for the end of the samples.
        clearer = RuntimeError(f"the stage {name} raised StopIteration")
    elif type(error) is ValueError and "read-only" in str(error):  # As numpy words it.
        clearer = _ReadOnlyError(
            f"{name} wrote to an array that is read-only ({error}). A stage's inputs are, unless "
            "its contract says in_place=True"
        )
    else:
        if hasattr(error, "add_note"):
            error.add_note(f"In the pipeline's stage {name}.")
        return error
    clearer.__cause__ = error
    return clearer


def raise_all(errors: list[BaseException]) -> None:
    """Raise the first, if there is one, with the others as its chain of contexts."""
    if errors:
        try:
            raise_all(errors[1:])
        finally:
            raise errors[0]


def run_shielded(function: Callable[[], None], wait: bool = True) -> None:
    """Run `function` on a thread of its own, where no signal handler can raise into it.

    Ctrl-C ends only the wait. Without `wait`, its exception goes to `threading.excepthook`.
    """
    outcome = SimpleQueue[BaseException | None]()

    def run() -> None:
        try:
            function()
        except BaseException as error:
            if not wait:
                raise
            outcome.put(error)
        else:
            outcome.put(None)

    def start() -> None:
        try:
            thread.start()
        except RuntimeError:  # The process is out of threads.
            run()

    thread = threading.Thread(target=run, name="neat-lifecycle", daemon=True)
    if sys.is_finalizing():  # A new thread would never get to run.
        return function()
    try:
        # A KeyboardInterrupt inside Thread.start can leave a lock held that the new thread needs.
        _thread.start_new_thread(start, ())
    except RuntimeError:  # Out of threads, or Python 3.12 is running its exit handlers.
        return function()
    while wait:
        try:
            error = outcome.get(timeout=SLICE_SECONDS)
        except Empty:
            continue
        if thread.ident is not None:
            thread.join()
        if error is None:
            return
        try:
            raise error
        finally:
            del error  # A cycle through the traceback would keep buffers held.
