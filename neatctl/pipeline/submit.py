"""Requests: items that callers submit to a pipeline, and the futures of their samples."""

from __future__ import annotations

import collections
import concurrent.futures
import contextvars
import dataclasses
import numbers
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from neatctl._native import SLICE_SECONDS
from neatctl.errors import BusyError, InvalidArgumentError, NeatTimeoutError, ReleasedError
from neatctl.memory.tensor import Tensor
from neatctl.pipeline import fork
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.runtime.lifecycle import raise_all
from neatctl.pipeline.runtime.nodes import Closed
from neatctl.pipeline.runtime.scheduler import GRACE_SECONDS
from neatctl.pipeline.sample import Sample, Tensors
from neatctl.pipeline.stage import Source
from neatctl.pipeline.tracing import meter

if TYPE_CHECKING:
    from neatctl.pipeline.planner.plan import Plan
    from neatctl.pipeline.runtime.runner import Run

_CLOSED = "the pipeline was closed before it had the answer"
# How long the end of a `with` block waits for the next answer, before it gives up on the rest.
_TIMEOUT_SECONDS = 30.0


class Submission:
    """One item, from `submit` until its future has a result."""

    def __init__(
        self, is_writable: bool, pipeline: object, on_finish: Callable[[Submission], None]
    ) -> None:
        self._pipeline = pipeline  # Dropping a pipeline closes it, so it is kept until the answer.
        self.future = Future[Sample]()
        self.is_writable = is_writable
        self.is_released = threading.Event()
        """Set once no stage will read the caller's memory again."""
        self.error: BaseException | None = None
        """What a stage raised. Later stages then pass the sample along untouched."""
        self._on_finish = on_finish

    def finish(self, outcome: Sample | BaseException) -> None:
        self.is_released.set()
        try:
            if isinstance(outcome, Sample):
                self.future.set_result(outcome)
            else:
                self.future.set_exception(outcome)
        except concurrent.futures.InvalidStateError:  # `close` has failed it already.
            pass
        self._on_finish(self)
        self._pipeline = None


class Input(Source):
    """The source of a pipeline that is fed by `Pipeline.submit`."""

    _offered: Dispatcher  # That of the run that is about to open it, which may be refused.
    _has_writable = False

    def open(self) -> None:
        self._dispatcher = self._offered
        self._is_interrupted = self._has_writable = False

    def interrupt(self) -> None:
        self._is_interrupted = True
        self._dispatcher.wake()

    def contract(self, context: StageContext) -> MemoryContract:
        own = super().contract(context)
        return dataclasses.replace(own, allocator="the caller", any_frame=True)

    def samples(self) -> Iterator[Sample]:
        while (sample := self._dispatcher.take(lambda: self._is_interrupted)) is not None:
            assert sample._submission is not None
            if sample._submission.is_writable and not self._has_writable:
                self._has_writable = True
                self.replan()
            yield sample
            del sample  # It would keep the last answer's buffers until the next request.


class Dispatcher:
    """Queues the submitted items, and runs the pipeline on a thread that resolves their futures."""

    def __init__(self, source: Input, new_run: Callable[[], Run], capacity: int) -> None:
        self._source, self._new_run, self._capacity = source, new_run, capacity
        self._changed = threading.Condition()
        self._waiting = collections.deque[Sample]()
        self._running: set[Submission] = set()
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._is_finishing = False  # It is closed, but is to answer the items that it has.
        self._close_errors: list[BaseException] = []
        self._pid = fork.pid
        self.run: Run | None = None

    def submit(
        self,
        pipeline: object,
        item: Any,
        format: str | None,
        timeout: float | None,
        tags: Mapping[str, Any],
    ) -> Future[Sample]:
        if not (timeout is None or (isinstance(timeout, numbers.Real) and timeout >= 0)):
            raise InvalidArgumentError(f"timeout must be 0 or more seconds, not {timeout!r}")
        if self._thread and self._pid != fork.pid:
            raise BusyError("this run belongs to the parent process. Build a pipeline in the child")
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            sample, is_writable = _make_sample(item, format, tags)
        except Exception as error:
            failed = Future[Sample]()
            failed.set_exception(error)
            return failed
        may_wait = not self._is_inside()
        if is_writable and not may_wait:
            raise BusyError("a future's callback can submit only read-only items")
        sample._submission = submission = Submission(is_writable, pipeline, self._forget)
        full = f"the pipeline had no room for {timeout} s. Submit less, or raise the timeout"
        with self._changed:
            while may_wait and len(self._waiting) >= self._capacity and not self._is_closed:
                if (left := deadline - time.monotonic()) <= 0:
                    raise NeatTimeoutError(full)
                self._changed.wait(min(left, SLICE_SECONDS))
            if self._is_closed:
                raise ReleasedError("this pipeline is closed. Enter it again with `with`")
            if self._thread is None:
                serve, self._pid = contextvars.copy_context().run, fork.pid
                thread = threading.Thread(None, serve, "neat requests", [self._serve], daemon=True)
                thread.start()
                self._thread = thread
            self._waiting.append(sample)
            self._changed.notify_all()
        del sample
        while is_writable and not submission.is_released.wait(SLICE_SECONDS):
            if time.monotonic() > deadline and submission.future.cancel():
                raise NeatTimeoutError(full)
        return submission.future

    def take(self, is_interrupted: Callable[[], bool]) -> Sample | None:
        """For `Input`: wait for the next item that is not cancelled. None ends the run."""
        with self._changed:
            while True:
                self._changed.wait_for(lambda: self._waiting or self._is_closed or is_interrupted())
                if self._is_closed and not self._is_finishing:
                    raise Closed  # A return would tell the stages that their stream was whole.
                if is_interrupted() or not self._waiting:
                    return None
                sample = self._waiting.popleft()
                self._changed.notify_all()
                assert sample._submission is not None
                if sample._submission.future.set_running_or_notify_cancel():
                    self._running.add(sample._submission)
                    return sample

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def plan(self) -> Plan:
        with self._changed:
            while not (plan := self.run and self.run.plan) and (self._waiting or self._running):
                if self._is_inside():
                    raise PlanError(
                        "the pipeline has accepted no item yet, so it has no plan, and a callback "
                        "or a stage can't wait for one. Call plan() from another thread"
                    )
                self._changed.wait(SLICE_SECONDS)
        if not plan:
            raise PlanError("the plan depends on the items' size and format, so submit one first")
        return plan

    def reopen(self) -> None:
        with self._changed:
            self._is_closed = self._is_closed and self._thread is not None

    def finish(self) -> None:
        """Take no more items, and wait for the answers for as long as they keep coming."""
        if self._pid != fork.pid or self._is_inside():
            return
        with self._changed:
            self._is_closed = self._is_finishing = True
            self._changed.notify_all()
            while self._thread and self._changed.wait(_TIMEOUT_SECONDS):
                pass

    def close(self) -> None:
        """Stop the run, and fail the futures that are left."""
        if self._pid != fork.pid:
            return
        with self._changed:
            self._is_closed, self._is_finishing = True, False
            thread, run = self._thread, self.run
            waiting, self._waiting = self._waiting, collections.deque()
            self._changed.notify_all()
        for sample in waiting:
            _fail_waiting(sample, ReleasedError(_CLOSED))
        if run:
            run.stop()
        # A stage that closes its own pipeline would wait for itself.
        if thread and thread is not threading.current_thread() and not meter.current.get():
            thread.join(GRACE_SECONDS)
            self._fail_running(ReleasedError(_CLOSED))
        errors, self._close_errors = self._close_errors, []
        raise_all(errors)

    def _is_inside(self) -> bool:
        """Whether the caller is a stage or a future's callback, which would wait for itself."""
        return threading.current_thread() is self._thread or bool(self.run and self.run.is_current)

    def _serve(self) -> None:
        """One run serves all requests. Only a failure of the run itself starts another."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if not self._waiting:
                    self._thread = None
                    self._changed.notify_all()
                    return
                self._source._offered = self
                run = self.run = self._new_run()
            error: BaseException = ReleasedError(_CLOSED)
            try:
                run.start(None)
                while _resolve(run.next()):
                    pass
            except BaseException as failure:
                error = failure
            run.stop()
            self._close_errors += run.close_errors
            run.close_errors.clear()  # Once raised, they refer to the pipeline, and would keep it.
            with self._changed:  # A stage that can't be opened fails before any item is taken.
                unserved = self._waiting.popleft() if self._waiting and not self._running else None
            if unserved is not None:
                _fail_waiting(unserved, error)
            self._fail_running(error)

    def _fail_running(self, error: BaseException) -> None:
        with self._changed:  # A future's callback may call `plan`, which waits for these.
            running, self._running = self._running, set()
        for submission in running:
            submission.finish(error)

    def _forget(self, submission: Submission) -> None:
        with self._changed:
            self._running.discard(submission)
            self._changed.notify_all()


def _resolve(sample: Sample | None) -> bool:
    if sample is None:
        return False
    submission, sample._submission = sample._submission, None
    assert submission is not None
    submission.finish(submission.error or sample)
    return True


def _fail_waiting(sample: Sample, error: BaseException) -> None:
    assert sample._submission is not None
    sample._submission.is_released.set()
    if sample._submission.future.set_running_or_notify_cancel():
        sample._submission.finish(error)


def _make_sample(item: Any, format: str | None, tags: Mapping[str, Any]) -> tuple[Sample, bool]:
    """Return a sample with read-only holds of its own, and whether the caller's are writable."""

    def as_tensor(each: Any) -> Tensor:
        if not isinstance(each, Tensor):
            return Tensor.borrow(each, format, **tags)
        if tags or (format and not (each.image and each.image.format == format.upper())):
            raise InvalidArgumentError(f"{each!r} describes itself. Leave the format and tags out")
        return each

    names = list(map(str, item)) if isinstance(item, Mapping) else []
    if names or (isinstance(item, list | tuple) and format is None):
        tensors = [as_tensor(each) for each in (item.values() if names else item)]
    else:
        tensors = [as_tensor(item)]
    if not tensors or any(tensor.image for tensor in tensors[1:]):
        raise InvalidArgumentError("an item needs a picture or a tensor, and a picture comes first")
    holds = [tensor.share(readonly=True) for tensor in tensors]
    frame = holds.pop(0) if holds[0].image else None
    sample = Sample(frame, Tensors(holds, names[frame is not None :]) if holds else ())
    return sample, not all(tensor.readonly for tensor in tensors)
