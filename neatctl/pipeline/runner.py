"""One run of a pipeline: its stages, their plan and pools, and the nodes that carry it out."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Sequence

from neatctl.memory.errors import BusyError, ExistsError, NeatError
from neatctl.memory.tensor import Tensor
from neatctl.pipeline import trace
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.plan import Plan, PlannedSegment
from neatctl.pipeline.planner import Planner
from neatctl.pipeline.pools import Home
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.scheduler import Closed, End, Node, Queue, Scheduler
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source, Stage
from neatctl.pipeline.task import Task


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
        self._depth = depth
        self._scheduler: Scheduler | None = None
        self._homes: dict[PlannedSegment, Home] = {}
        self._tasks: list[Task] = []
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
        self._indices = iter(itertools.count() if frames is None else range(frames))
        self._planned = _signature(self._first[0])
        nodes = [
            Node(
                stage.name,
                functools.partial(self._relay, position) if position else self._feed,
                self._closers[position],
                stage.interrupt,
            )
            for position, stage in enumerate(self._stages)
        ]
        queues = [Queue(a, b, self._depth) for a, b in zip(nodes, [*nodes[1:], None], strict=True)]
        with self._lock:
            if self.closed:
                return
            self._scheduler = Scheduler(nodes, queues[-1])
        context = contextvars.copy_context()
        context.run(trace.policy.set, self._policy)
        context.run(self._scheduler.start)

    def next(self) -> Sample | None:
        """The next finished sample, or None after the last."""
        self._check_owner()
        if self._scheduler is None:
            return None
        try:
            item = self._scheduler.take()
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
            if self._scheduler:
                self._scheduler.close()
            else:
                for closer in self._closers:
                    cleanup.push(closer)

    def _check_owner(self) -> None:
        if os.getpid() != self._pid:
            raise BusyError("this run belongs to the parent process. Build a pipeline in the child")

    def _release(self) -> None:
        with self._lock:
            self._first = []
            while self._homes:
                self._homes.popitem()[1].close()

    def _feed(self) -> list[Sample] | End:
        if (index := next(self._indices, None)) is None:
            return End()
        sample = self._first.pop() if index == 0 else next(self._samples, None)
        if sample is None:
            return End()
        if (signature := _signature(sample)) != self._planned:
            assert self._scheduler
            self._scheduler.drain()
            self.plan = self._plan_for(sample)
            self._allocate(sample)
            self._planned = signature
        sample.index = index
        return self._relay(0, sample)

    def _relay(self, position: int, sample: Sample) -> list[Sample]:
        self._tasks[position].run(sample)
        return [sample]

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
