"""One run of a pipeline: a thread for each stage, and bounded queues between them.

Samples go down the queues in order, and so does the end of the stream or a stage's error. The
application therefore gets every frame that came before a failure, and then the failure.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from neatctl.memory.errors import BusyError, ExistsError, NeatError
from neatctl.memory.tensor import Tensor
from neatctl.pipeline import trace
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.link import Closed, Link
from neatctl.pipeline.plan import Plan, PlannedSegment
from neatctl.pipeline.planner import Planner
from neatctl.pipeline.pools import Home
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source, Stage
from neatctl.pipeline.task import Task

# How long to wait for a stage that ignores interrupt(). After that it closes whenever it returns.
_GRACE_SECONDS = 5.0
# Follows the last sample of a format. When it has passed the last stage, all of them are idle.
_FLUSH = object()


@dataclass
class _End:
    error: BaseException | None = None


class Run:
    """Opens the stages and plans from the first sample. Nothing is allocated before `start`."""

    def __init__(
        self, stages: Sequence[Stage], policy: trace.ConversionPolicy, depth: int, max_held: int
    ) -> None:
        assert isinstance(stages[0], Source)
        self._source = stages[0]
        self._stages = stages
        self._policy = policy
        self._max_held = max_held
        self._planner = Planner(stages, policy, depth)
        self._links = [Link(depth) for _ in stages]
        self._flushed = Link(1)
        self._homes: dict[PlannedSegment, Home] = {}
        self._tasks: list[Task] = []
        self._threads: list[threading.Thread] = []
        self._closers: list[contextlib.ExitStack] = []
        self._postponed: list[trace.ConversionRecord] = []
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self.started = self.closed = False
        try:
            contextvars.copy_context().run(self._prepare)
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        trace.policy.set(self._policy)
        trace.postponed.set(self._postponed)
        for stage in self._stages:
            stage.open()
            self._closers.append(contextlib.ExitStack())
            self._closers[-1].callback(stage.close)
        self._samples = iter(self._source.samples())
        if hasattr(self._samples, "close"):
            self._closers[0].callback(self._samples.close)
        self._first = list(itertools.islice(self._samples, 1))
        if not self._first:
            raise SourceError(f"{self._source.name} has no frames")
        self.plan = self._plan_for(self._first[0])

    def start(self, frames: int | None) -> None:
        self._check_owner()
        self.started = True
        self._allocate(self._first[0])
        for record in self._postponed:
            trace.publish(record)
        for position, stage in enumerate(self._stages):
            thread = threading.Thread(
                target=contextvars.copy_context().run,
                args=(self._work, position, frames),
                name=f"neat {stage.name}",
                daemon=True,
            )
            self._threads.append(thread)
            thread.start()

    def next(self) -> Sample | None:
        """The next finished sample, or None after the last."""
        self._check_owner()
        try:
            item = self._links[-1].get()
        except Closed:
            return None
        if isinstance(item, Sample):
            return item
        if item.error is None:
            return None
        try:
            raise item.error
        finally:
            item.error = None  # A cycle through the traceback would keep its samples held.

    def close(self) -> None:
        # A forked child has none of the threads, and the segments are its parent's.
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self.closed:
                return
            self.closed = True
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._release)
            running = [thread for thread in self._threads if thread.ident is not None]
            for closer in self._closers[len(running) :]:
                cleanup.push(closer)
            for link in (*self._links, self._flushed):
                link.close()
            for stage, thread in zip(self._stages, running, strict=False):
                if thread.is_alive():
                    stage.interrupt()
            deadline = time.monotonic() + _GRACE_SECONDS
            for thread in running:
                if thread is not threading.current_thread():
                    thread.join(max(deadline - time.monotonic(), 0))

    def _check_owner(self) -> None:
        if os.getpid() != self._pid:
            raise BusyError("this run belongs to the parent process. Build a pipeline in the child")

    def _release(self) -> None:
        with self._lock:
            self._first = []
            for link in self._links:
                link.clear()
            while self._homes:
                self._homes.popitem()[1].close()

    def _work(self, position: int, frames: int | None) -> None:
        trace.policy.set(self._policy)
        # Closed passes through the stage's closer, so that an error in closing is still reported.
        with contextlib.suppress(Closed):
            try:
                with self._closers[position]:
                    end = self._relay(position) if position else self._feed(frames)
            except Closed:
                raise
            except BaseException as error:
                if self.closed and isinstance(error.__context__, Closed):
                    raise
                if hasattr(error, "add_note"):
                    error.add_note(f"In the pipeline's stage {self._stages[position].name}.")
                end = _End(error)
            self._links[position].put(end)

    def _feed(self, frames: int | None) -> _End:
        planned = _signature(self._first[0])
        for index in itertools.count() if frames is None else range(frames):
            sample = self._first.pop() if index == 0 else next(self._samples, None)
            if sample is None:
                break
            if (signature := _signature(sample)) != planned:
                self._pass_on(0, _FLUSH)
                self._flushed.get()
                self.plan = self._plan_for(sample)
                self._allocate(sample)
                planned = signature
            sample.index = index
            self._tasks[0].run(sample)
            self._pass_on(0, sample)
            del sample  # The pools have no buffer for a sample that was passed on.
        return _End()

    def _relay(self, position: int) -> _End:
        while not isinstance(item := self._links[position - 1].get(), _End):
            if item is not _FLUSH:
                self._tasks[position].run(item)
            self._pass_on(position, item)
            del item
        return item

    def _pass_on(self, position: int, item: object) -> None:
        done = item is _FLUSH and position == len(self._stages) - 1
        (self._flushed if done else self._links[position]).put(item)

    def _plan_for(self, sample: Sample) -> Plan:
        _signature(sample)
        names = getattr(sample.tensors, "names", itertools.repeat(""))
        return self._planner.plan(
            None if sample.frame is None else TensorSpec.of(sample.frame),
            tuple(map(TensorSpec.of, sample.tensors, names)),
        )

    def _allocate(self, sample: Sample) -> None:
        """Make the plan's pools. If another program took its segment meanwhile, plan again."""
        with self._lock:
            if self.closed:
                raise Closed
            while not self._open_homes():
                self.plan = self._plan_for(sample)
            supplies = {
                id(placement): supply
                for segment, home in self._homes.items()
                for placement, supply in zip(self.plan.housed(segment), home.supplies, strict=True)
            }
            self._tasks = [
                Task(stage, step, lambda placement: supplies[id(placement)])
                for stage, step in zip(self._stages, self.plan.steps, strict=True)
            ]

    def _open_homes(self) -> bool:
        wanted = self.plan.segments
        for segment in [segment for segment in self._homes if segment not in wanted]:
            self._homes.pop(segment).close()
        for segment in (segment for segment in wanted if segment not in self._homes):
            try:
                self._homes[segment] = Home(segment, self.plan.housed(segment), self._max_held)
            except NeatError as error:
                # Two containers can share both a pid and a runtime folder.
                if not segment.existing and not isinstance(error, ExistsError):
                    raise
                self._planner.homes.refuse(segment, str(error).splitlines()[0].rstrip("."))
                return False
        return True


def _signature(sample: Sample) -> object:
    """All that a plan depends on, in a form that is quick to compare for each frame."""
    if not isinstance(sample, Sample):
        raise SourceError(f"a source must yield Sample objects, not {type(sample).__name__}")
    frame = sample.frame
    parts: list[object] = []
    for tensor in sample.tensors if frame is None else (frame, *sample.tensors):
        if not isinstance(tensor, Tensor):
            raise SourceError(
                f"a sample holds Tensor objects, not {type(tensor).__name__}. "
                "Tensor.borrow makes one from an array."
            )
        if (tensor.image is not None) != (not parts and frame is not None):
            raise SourceError(
                "a sample's frame must be a picture, and its tensors must not be. "
                'Tensor.borrow(array, format="RGB") makes a picture.'
            )
        i = tensor.image
        parts.append(
            (i.format, i.width, i.height, i.matrix, i.range, i.siting, i.rotation, i.mirror)
            if i is not None
            else (tensor.shape, tensor.dtype, tensor.strides, tensor.quant, tensor.tile)
        )
    return parts
