"""One run of a pipeline: its stages, their plan and pools, and the nodes that carry it out."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import threading
import warnings
from typing import Any

from neatctl.errors import BusyError, ExistsError, NeatError, SegmentFullError
from neatctl.memory.sizes import format_size
from neatctl.pipeline import fork
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import NoRoomError, PlanError
from neatctl.pipeline.graph import Graph, Vertex
from neatctl.pipeline.planner.board import gist
from neatctl.pipeline.planner.explain import segment_refused
from neatctl.pipeline.planner.plan import Plan, PlannedSegment
from neatctl.pipeline.planner.planner import Planner
from neatctl.pipeline.planner.requirements import Readers
from neatctl.pipeline.runtime.lifecycle import OpenStage, run_shielded
from neatctl.pipeline.runtime.pools import SegmentPools
from neatctl.pipeline.runtime.scheduler import GRACE_SECONDS, Closed, End, Node, Queue, Scheduler
from neatctl.pipeline.runtime.source_link import SourceLink
from neatctl.pipeline.runtime.sources import Sources
from neatctl.pipeline.runtime.task import Task
from neatctl.pipeline.sample import Sample, join, split
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source
from neatctl.pipeline.tracing import collector, meter, timeline

_SEGMENT_MAX = 256 << 30


class Run:
    """`prepare` opens the stages and plans, `start` allocates and runs, and `stop` undoes both.

    `prepare` runs on the caller's thread, so that Ctrl-C ends a stage's wait for its device. The
    other two run shielded from signals, so that they are never left half done.
    """

    def __init__(
        self,
        graph: Graph,
        policy: collector.ConversionPolicy,
        depth: int,
        max_held: int,
        application: MemoryContract,
    ) -> None:
        self._graph = graph
        self._policy = policy
        self._depth = depth
        self._max_held = max_held
        self._planner = Planner(graph, policy, depth, application)
        self._sources: Sources | None = None
        self._scheduler: Scheduler | None = None
        self._segments: dict[PlannedSegment, SegmentPools] = {}
        self._readers: dict[tuple[int, tuple[TensorSpec, ...]], Readers] = {}
        self._tasks: list[Task] = []
        self.close_errors: list[BaseException] = []
        self._reported = 0
        self._stages = {
            vertex.index: OpenStage(vertex.stage, vertex.name, self.close_errors)
            for vertex in graph.vertices
            if vertex.stage
        }
        self._postponed: list[collector.ConversionRecord] = []
        self._meter = meter.Meter()
        self._may_drop = False
        self._pid = fork.pid
        self._lock = threading.RLock()  # Held while planning.
        self._transition = threading.Lock()  # Held while starting and while stopping.
        self._released = False
        self.plan: Plan | None = None
        self.started = self.stopped = False
        fork.threaded.add(self)

    @property
    def dropped(self) -> int:
        own = sum(source.dropped for source in self._graph.sources)
        return own + (self._scheduler.dropped if self._scheduler else 0)

    def prepare(self) -> None:
        """Make the plan, if there is none. It stays None if `stop` is called meanwhile."""
        if self.plan is not None:
            return
        try:
            with self._lock:
                self._context().run(self._prepare)
        except BaseException as error:
            # An interrupted source may fail or end, which is then no news to the caller.
            expected = self.stopped and isinstance(error, Exception | Closed)
            self.stop()
            if not expected:
                raise
        if self.stopped:
            self.stop()

    def _prepare(self) -> None:
        if self.plan is not None:
            return
        collector.postponed.set(self._postponed)
        for index, stage in self._stages.items():
            self._check_not_stopped()
            stage.open(self._link(self._graph.vertices[index]))
        streams = {i: stage.stream for i, stage in self._stages.items() if stage.stream is not None}
        self._sources = Sources(streams, self._graph.vertices)
        for index in streams:
            self._check_not_stopped()
            self._sources.read_first(index)
        self._check_not_stopped()
        self._plan()

    def _link(self, vertex: Vertex) -> SourceLink | None:
        if not isinstance(vertex.stage, Source):
            return None
        return SourceLink(
            vertex.name,
            self._max_held,
            functools.partial(self._find_readers, vertex.index),
            lambda: self._sources.request_replan() if self._sources else None,
            lambda: self._scheduler is None or self._scheduler.is_starved(),
        )

    def _find_readers(self, source: int, specs: tuple[TensorSpec, ...]) -> Readers:
        if self._sources is None:
            raise PlanError(
                f"{self._graph.vertices[source].name} asked about its buffers before the later "
                "stages were open. Ask from samples(), written as a generator"
            )
        # Once samples flow, no stage may be asked for its contract, so the plan has to answer.
        if (planned := self._planner.readers.get(source)) is not None:
            alike = [each for each in planned if bool(each[0].image) == bool(specs[0].image)]
            alike.sort(key=lambda each: each[0].name != specs[0].name)
            return alike[0][1] if alike else Readers((), True, 1, None)
        if (source, specs) not in self._readers:
            firsts = self._sources.announce(source, specs)
            self._readers[source, specs] = self._planner.find_readers(firsts, source)
        return self._readers[source, specs]

    def start(self, frames: int | None) -> None:
        self._check_owner()
        self.started = True
        self.prepare()
        run_shielded(functools.partial(self._start, frames, self._context()))

    def _start(self, frames: int | None, context: contextvars.Context) -> None:
        with self._transition:
            if self.stopped:
                return
            assert self._sources is not None
            context.run(self._allocate)
            self._scheduler = scheduler = self._wire()
            self._meter.publish(self._graph.sources[0].name)
            self._may_drop = any(source.live for source in self._graph.sources)
            self._sources.start(
                lambda count: frames is not None and count - scheduler.dropped >= frames,
                self._replan,
            )
            for record in self._postponed:
                collector.publish(record)
            context.run(scheduler.start)

    def next(self) -> Sample | None:
        """The next finished sample, or None after the last."""
        self._check_owner()
        try:
            item = self._scheduler.take() if self._scheduler and not self.stopped else End()
        except Closed:
            return None
        if isinstance(item, Sample):
            self._meter.counts[meter.FRAMES] += 1
            return item
        if item.error is None:
            return None
        try:
            raise item.error
        finally:
            item.error = None  # A cycle through the traceback would keep its samples held.

    def stop(self) -> None:
        """End the run, close the stages and free the pools. From any thread; may be repeated."""
        # A forked child has none of the threads, and the segments are its parent's.
        if self._released or fork.pid != self._pid:
            return
        self.stopped = True
        # A stage, or a signal handler that has interrupted the run, would wait for itself.
        inside = meter.current.get() is self._meter or (
            self._scheduler is not None and self._scheduler.is_locked_here()
        )
        run_shielded(functools.partial(self._context().run, self._stop), wait=not inside)

    def close(self, again: bool = False) -> None:
        """Stop, and raise what the stages raised as they closed: only once, unless `again`."""
        self.stop()
        if fork.pid != self._pid or meter.current.get() is self._meter:
            return
        errors = self.close_errors[0 if again else self._reported :]
        self._reported = len(self.close_errors)
        if errors:
            _raise_all(errors)

    def _stop(self) -> None:
        with self._transition:
            if self._released:
                return
            if self._scheduler and self._sources:
                blocked = [node.name for node in self._scheduler.close(self._sources.close)]
                self._release()
            elif self._await_preparation():
                blocked = []
                for stage in reversed(self._stages.values()):
                    stage.close()
                self._release()
            else:
                blocked = ["the start of the pipeline"]
        if blocked:
            warnings.warn(
                f"{', '.join(blocked)} did not stop within {GRACE_SECONDS:g} s, and will be closed "
                "only if it returns before the program ends. Give a stage that can block an "
                "interrupt() method",
                RuntimeWarning,
                stacklevel=1,
            )

    def _await_preparation(self) -> bool:
        """Interrupt a `prepare` in progress. False if it goes on: it then calls `stop` itself."""
        if not self._lock.acquire(blocking=False):
            for stage in self._stages.values():
                stage.interrupt()
            if not self._lock.acquire(timeout=GRACE_SECONDS):
                return False
        self._lock.release()
        return True

    def _release(self) -> None:
        with self._lock, contextlib.ExitStack() as cleanup:
            cleanup.callback(setattr, self, "_released", True)
            fork.threaded.discard(self)
            self._meter.close()
            if self._sources:
                self._sources.close()
            while self._segments:
                cleanup.callback(self._segments.popitem()[1].close)

    def _context(self) -> contextvars.Context:
        """The caller's context variables, with this run's added: those that its stages see."""
        context = contextvars.copy_context()
        context.run(collector.policy.set, self._policy)
        context.run(meter.current.set, self._meter)
        return context

    def _check_not_stopped(self) -> None:
        if self.stopped:
            raise Closed

    def _check_owner(self) -> None:
        if fork.pid != self._pid:
            raise BusyError("this run belongs to the parent process. Build a pipeline in the child")

    def _wire(self) -> Scheduler:
        *vertices, application = self._graph.vertices
        lossy = any(source.live for source in self._graph.sources)
        nodes = [
            Node(
                vertex.name,
                functools.partial(self._work, vertex),
                self._stages.get(vertex.index),
                lossy and not vertex.inputs,
            )
            for vertex in vertices
        ]
        for vertex in vertices:
            for before in vertex.inputs:
                # A short branch gets as much room as the longest, or it would stall that one.
                room = self._depth * (vertex.level - before.level)
                Queue(nodes[before.index], nodes[vertex.index], room)
                if before.stage:
                    before.stage._precede(vertex.stage)
        if last := application.inputs[0].stage:
            last._precede(None)
        self._widths = [len(node.outputs) for node in nodes]
        scheduler = Scheduler(nodes, Queue(nodes[application.inputs[0].index], None, self._depth))
        if lossy and len(self._graph.sources) > 1 and self._sources:
            queues = [node.outputs[0] for node in nodes if not node.inputs]
            self._sources.make_room = functools.partial(scheduler.make_room, queues)
        return scheduler

    def _work(self, vertex: Vertex, *samples: Any) -> list[Sample] | End:
        index = vertex.index
        if vertex.stage:
            assert self._sources is not None
            sample = samples[0] if samples else self._pull(vertex, self._sources)
            if isinstance(sample, End):
                return sample
            try:
                self._tasks[index].run(sample)
            except BaseException:
                if not samples:
                    self._sources.abandon()
                raise
        elif vertex.branches:
            sample = join(vertex.branches, samples, self._routings[index].made)
        else:
            return split(samples[0], self._widths[index] - 1)
        if not self._widths[index]:
            # Now, since another plan may be in force by the time the application takes it.
            self._tasks[-1].deliver(sample)
        return [sample]

    def _pull(self, vertex: Vertex, sources: Sources) -> Sample | End:
        if self._may_drop:
            self._meter.set_dropped(self.dropped)
        if timeline.current is None:
            return sources.pull(vertex.index)
        with timeline.track(vertex, vertex.name) as args:
            sample = sources.pull(vertex.index)
            args |= {"frame": sample.index} if isinstance(sample, Sample) else {}
            return sample

    def _plan(self) -> None:
        assert self._sources is not None
        self.plan, self._routings = self._planner.plan(self._sources.round, self._sources.reused)

    def _replan(self) -> None:
        assert self._scheduler is not None
        self._scheduler.drain()
        with self._lock:
            self._check_not_stopped()
            self._plan()
            self._allocate()

    def _allocate(self) -> None:
        """Make the plan's pools. If another program took its segment meanwhile, plan again."""
        while not self._open_segments():
            self._plan()
        assert self.plan is not None
        pools = {
            id(placement): pool
            for segment, opened in self._segments.items()
            for placement, pool in zip(self.plan._by_segment[segment], opened.pools, strict=True)
        }
        self._tasks = [
            Task(vertex, routing, lambda placement: pools[id(placement)])
            for vertex, routing in zip(self._graph.vertices, self._routings, strict=True)
        ]
        for step in self.plan.steps:
            collector.publish_path(step.stage, step.contract.settings)

    def _open_segments(self) -> bool:
        assert self.plan is not None
        wanted = self.plan._by_segment  # A stage opens the segments of its own chains.
        for segment in self._segments.keys() - wanted:
            self._segments.pop(segment).close()
        for segment in (segment for segment in wanted if segment not in self._segments):
            placements = self.plan._by_segment[segment]
            try:
                self._segments[segment] = SegmentPools(segment, placements, self._max_held)
            except NeatError as error:
                # Two containers can share both a pid and a runtime folder.
                if segment.existing or isinstance(error, ExistsError):
                    self._planner.segments.refuse(segment, gist(error))
                    return False
                if not isinstance(error, SegmentFullError) and segment.size <= _SEGMENT_MAX:
                    raise segment_refused(self.plan, segment, error) from None
                pools = ", ".join(f"{p.count} buffers of {p.spec}" for p in placements)
                raise NoRoomError(
                    f"the plan takes {format_size(self.plan.memory)}, and there is no room for "
                    f"{format_size(segment.size)} of that: {pools}. A lower queue_size takes "
                    f"less.\n{error}"
                ) from None
        return True


def _raise_all(errors: list[BaseException]) -> None:
    """Raise the first, with the others as its chain of contexts."""
    try:
        if errors[1:]:
            _raise_all(errors[1:])
    finally:
        raise errors[0]
