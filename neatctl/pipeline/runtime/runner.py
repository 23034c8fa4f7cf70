"""One run of a pipeline: its stages, and the plan and pools of each of its streams."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from neatctl._native import SLICE_SECONDS
from neatctl._text import printable
from neatctl.errors import BusyError, NeatError
from neatctl.pipeline import fork
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import PlanError, SourceError
from neatctl.pipeline.graph import Graph, Vertex
from neatctl.pipeline.planner.merged import merge_plans
from neatctl.pipeline.planner.plan import Plan
from neatctl.pipeline.planner.planner import Planner
from neatctl.pipeline.planner.requirements import Readers
from neatctl.pipeline.runtime.lifecycle import OpenStage, raise_all, run_shielded, stage_error
from neatctl.pipeline.runtime.nodes import Closed, End
from neatctl.pipeline.runtime.pools import PlanPools
from neatctl.pipeline.runtime.scheduler import GRACE_SECONDS, Scheduler
from neatctl.pipeline.runtime.source_link import SourceLink
from neatctl.pipeline.runtime.sources import Sources
from neatctl.pipeline.runtime.stream import Stream
from neatctl.pipeline.runtime.wiring import Wiring
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.tracing import collector, meter

# How long `Pipeline.plan` waits for a further stream's first frame, once it has one stream's.
_PLAN_WAIT_SECONDS = 2.0


class Run:
    """`prepare` opens the stages and plans, `start` allocates and runs, and `stop` undoes both.

    `prepare` runs on the caller's thread, so that Ctrl-C ends a stage's wait for its device. The
    other two run shielded from signals, so that they are never left half done.

    Merged streams must not wait for each other, so each opens and plans itself, as the first work
    of its source's node.
    """

    def __init__(
        self,
        graphs: Sequence[Graph],
        policy: collector.ConversionPolicy,
        depth: int,
        max_held: int,
        application: MemoryContract,
    ) -> None:
        self._policy = policy
        self._depth = depth
        self._max_held = max_held
        self._pools = PlanPools()
        self._streams = [
            Stream(position, graph, Planner(graph, policy, depth, application, self._pools.choice))
            for position, graph in enumerate(graphs)
        ]
        self._is_merged = graphs[0].merge is not None
        self._wiring: Wiring | None = None
        self._scheduler: Scheduler | None = None
        self.close_errors: list[BaseException] = []
        self._reported = 0
        self._failures: list[tuple[str, BaseException]] = []
        vertices = [vertex for graph in graphs for vertex in graph.own]
        self._stages = {
            vertex: OpenStage(vertex.stage, vertex.name, self.close_errors)
            for vertex in (*vertices, *graphs[0].vertices[len(graphs[0].own) :])
            if vertex.stage
        }
        self._meter = meter.Meter()
        self._pid = fork.pid
        self._lock = threading.RLock()  # Held while planning.
        self._transition = threading.Lock()  # Held while starting and while stopping.
        self._news = SimpleQueue[None]()  # A merged stream has its first plan, or has failed.
        self._flowing = threading.Event()  # Also set by `stop`, to end the wait for it.
        self._frames: int | None = None
        self._prepared = self._released = self._is_allocating = False
        self.started = self.stopped = False
        fork.threaded.add(self)

    @property
    def dropped(self) -> int:
        return sum(stream.dropped for stream in self._streams)

    @property
    def is_current(self) -> bool:
        """Whether the caller is part of this run, as a stage is."""
        return meter.current.get() is self._meter

    @property
    def plan(self) -> Plan | None:
        """The plan in force. With a `Merge`, of the streams that have had a frame."""
        if not self._is_merged:
            return self._streams[0].plan
        planned = [(stream.graph, stream.plan) for stream in self._streams if stream.plan]
        return merge_plans(planned, [s.graph for s in self._streams]) if planned else None

    def stats(self) -> dict[str, Any]:
        if not self._released:
            self._count_drops()
        return meter.summarise(self._meter.histograms)

    def prepare(self, wait: bool = False) -> None:
        """Make the plan, if there is none. It stays None if `stop` is called meanwhile.

        Merged streams are only set going, unless the caller is to `wait` for their plans.
        """
        try:
            if not self._prepared:
                with self._lock:
                    self._context().run(self._prepare)
            if self._is_merged and self._scheduler is None:
                run_shielded(functools.partial(self._launch, self._context()))
            if wait and self._is_merged and not self.started:
                self._await_plans()
        except BaseException as error:
            # An interrupted source may fail or end, which is then no news to the caller.
            expected = self.stopped and isinstance(error, Exception | Closed)
            self.stop()
            if not expected:
                raise
        if self.stopped:
            self.stop()

    def _prepare(self) -> None:
        if self._prepared:
            return
        if self._is_merged:
            self._open([vertex for vertex in self._stages if vertex.inputs])
        else:
            stream = self._streams[0]
            self._read_first(stream, list(self._stages))
            while not self._plan_unless_refused(stream):
                stream.sources.round.clear()
                stream.sources.read_first(0)
        self._prepared = True

    def _open(self, vertices: Sequence[Vertex], stream: Stream | None = None) -> None:
        for vertex in vertices:
            self._check_not_stopped()
            link = self._link(stream, vertex) if stream and not vertex.inputs else None
            self._stages[vertex].open(link)

    def _read_first(self, stream: Stream, vertices: Sequence[Vertex]) -> None:
        """Open these stages, which include the stream's sources, and read a sample of each."""
        collector.postponed.set(stream.postponed)
        self._open(vertices, stream)
        sources = {vertex.index: self._stages[vertex] for vertex in vertices if not vertex.inputs}
        stream.sources, stream.is_open = Sources(sources, stream.graph), True
        for index in sources:
            self._check_not_stopped()
            stream.sources.read_first(index)
        self._check_not_stopped()

    def _link(self, stream: Stream, vertex: Vertex) -> SourceLink:
        return SourceLink(
            vertex.name,
            self._max_held,
            functools.partial(self._find_readers, stream, vertex.index),
            lambda: stream.sources.request_replan(),
            lambda: self._wiring is None or stream.plan is None or self._wiring.is_starved(stream),
        )

    def _find_readers(self, stream: Stream, source: int, specs: tuple[TensorSpec, ...]) -> Readers:
        if not stream.is_open:
            raise PlanError(
                f"{stream.graph.vertices[source].name} asked about its buffers before the later "
                "stages were open. Ask from samples(), written as a generator"
            )
        # Once samples flow, no stage may be asked for its contract, so the plan has to answer.
        if (planned := stream.planner.readers.get(source)) is not None:
            alike = [each for each in planned if bool(each[0].image) == bool(specs[0].image)]
            alike.sort(key=lambda each: each[0].name != specs[0].name)
            return alike[0][1] if alike else Readers((), True, 1, None)
        if (source, specs) not in stream.readers:
            firsts = stream.sources.announce(source, specs)
            with self._planning() if self._is_merged else contextlib.nullcontext():
                if self._wiring:
                    self._wiring.forget_contexts()
                stream.readers[source, specs] = stream.planner.find_readers(firsts, source)
        return stream.readers[source, specs]

    def _launch(self, context: contextvars.Context) -> None:
        with self._transition:
            if not (self.stopped or self._scheduler):
                context.run(self._wire().start)

    def _begin(self, stream: Stream) -> bool:
        """Open and plan a merged stream, then wait for `start`. Return False if it has failed."""
        with stream.lock:
            if not stream.has_begun:
                stream.has_begun = True
                try:
                    sources = [vertex for vertex in stream.graph.own if not vertex.inputs]
                    contextvars.copy_context().run(self._read_first, stream, sources)
                    with self._planning():
                        self._plan(stream)
                        if self._is_allocating:
                            self._allocate(stream)
                    self._news.put(None)
                    self._flowing.wait()
                    self._check_not_stopped()
                    self._start_sources(stream, None)
                except Exception as error:
                    self._fail(stream, stage_error(sources[0].name, error))
        return stream.is_flowing

    def _fail(self, stream: Stream, error: BaseException) -> None:
        """Report a merged stream's failure now, and again when the run ends."""
        if not self.stopped:
            name = printable(str(stream.graph.stream))
            logging.getLogger("neatctl").error("stream '%s' failed: %s", name, _describe(error))
            self._failures.append((name, error))
        stream.has_failed = True
        stream.sources.end()
        self._news.put(None)

    def _await_plans(self) -> None:
        deadline = time.monotonic() + _PLAN_WAIT_SECONDS
        while not (self.stopped or all(s.plan or s.has_failed for s in self._streams)):
            try:
                self._news.get(timeout=SLICE_SECONDS)
            except Empty:
                if time.monotonic() > deadline and any(stream.plan for stream in self._streams):
                    break
            else:
                deadline = time.monotonic() + _PLAN_WAIT_SECONDS
        refused = any(isinstance(error, PlanError) for _, error in self._failures)
        if self._failures and (refused or not any(stream.plan for stream in self._streams)):
            raise self._take_failures()

    def _take_failures(self) -> NeatError:
        failures, self._failures = self._failures, []
        first = failures[0][1]
        text = "\n".join(f"stream '{name}' failed: {_describe(error)}" for name, error in failures)
        error = (PlanError if isinstance(first, PlanError) else SourceError)(text)
        error.__cause__ = first
        return error

    def start(self, frames: int | None) -> None:
        self._check_owner()
        self.started = True
        self.prepare()
        run_shielded(functools.partial(self._start, frames, self._context()))

    def _start(self, frames: int | None, context: contextvars.Context) -> None:
        with self._transition:
            if self.stopped:
                return
            self._frames = frames
            scheduler = self._scheduler or self._wire()
            with self._lock:
                self._is_allocating = True
                for stream in (stream for stream in self._streams if stream.plan):
                    context.run(self._allocate, stream)
            self._meter.publish("Merge" if self._is_merged else self._streams[0].graph.own[0].name)
            if self._is_merged:
                assert self._wiring is not None
                self._wiring.frames_left = frames
                self._flowing.set()
            else:
                self._start_sources(self._streams[0], frames)
                context.run(scheduler.start)

    def _start_sources(self, stream: Stream, frames: int | None) -> None:
        assert self._wiring is not None
        self._wiring.allow_drops(stream)
        stream.sources.start(
            lambda count: frames is not None and count - stream.pushed_out >= frames,
            functools.partial(self._replan, stream),
        )
        for record in stream.postponed:
            collector.publish(record)
        stream.is_flowing = True

    def next(self) -> Sample | None:
        """The next finished sample, or None after the last."""
        self._check_owner()
        if self._scheduler is None or self.stopped or (self._is_merged and self._frames == 0):
            return None
        try:
            item: Sample | End = self._scheduler.take()
        except Closed:
            return None
        if isinstance(item, Sample):
            self._meter.counts[meter.FRAMES] += 1
            self._streams[item._origin].latency.add(time.perf_counter_ns() - item._read_ns)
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
        inside = self.is_current or (
            self._scheduler is not None and self._scheduler.is_locked_here()
        )
        run_shielded(functools.partial(self._context().run, self._stop), wait=not inside)

    def close(self, again: bool = False) -> None:
        """Stop, and raise the failures of streams and of `Stage.close`: once, unless `again`."""
        self.stop()
        if fork.pid != self._pid or self.is_current:
            return
        errors = self.close_errors[0 if again else self._reported :]
        self._reported = len(self.close_errors)
        raise_all(errors)

    def _stop(self) -> None:
        with self._transition:
            if self._released:
                return
            if self._scheduler:
                blocked = [node.name for node in self._scheduler.close(self._close_sources)]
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
            cleanup.callback(self._pools.close)
            fork.threaded.discard(self)
            self._count_drops()
            self._meter.close()
            if self._wiring:
                self._wiring.close()
            self._close_sources()
            if self._failures:
                self.close_errors.insert(0, self._take_failures())

    def _close_sources(self) -> None:
        self._flowing.set()
        for stream in self._streams:
            stream.sources.close()

    def _count_drops(self) -> None:
        for stream in self._streams if self._wiring else ():
            stream.count_drops(self._meter)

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
        self._wiring = Wiring(
            self._streams, self._stages, self._meter, self._depth, self._begin, self._fail
        )
        self._scheduler = self._wiring.scheduler
        return self._scheduler

    @contextlib.contextmanager
    def _planning(self) -> Iterator[None]:
        """In the block, no sample is in a stage that streams share, so it may be planned."""
        assert self._wiring is not None
        with self._wiring.paused(), self._lock:
            self._check_not_stopped()
            yield

    def _plan(self, stream: Stream) -> None:
        if self._wiring:
            self._wiring.forget_contexts()
        stream.make_plan(self._policy)
        if self._wiring:
            self._wiring.note_contexts(stream)

    def _plan_unless_refused(self, stream: Stream) -> bool:
        """Plan, and allocate if the run has started. A request that is refused fails alone."""
        submission = next(iter(stream.sources.round.values()))._submission
        try:
            self._plan(stream)
            if self._is_allocating:
                self._allocate(stream)
        except Exception as error:
            if submission is None:
                raise
            submission.finish(error)
            return False
        return True

    def _replan(self, stream: Stream) -> bool:
        assert self._scheduler is not None
        self._scheduler.drain(stream.nodes)
        with self._planning():
            return self._plan_unless_refused(stream)

    def _allocate(self, stream: Stream) -> None:
        """Make the plan's pools. If another program took its segment meanwhile, plan again."""
        assert stream.plan is not None
        assert self._wiring is not None
        others = [each.plan for each in self._streams if each.plan and each is not stream]
        while not self._pools.open(stream.plan, self._max_held, others):
            self._plan(stream)
        self._wiring.connect(stream, self._pools.by_placement(stream.plan))
        for step in stream.plan.steps:
            collector.publish_path(step.stage, step.contract.settings)


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, NeatError) else f"{type(error).__name__}: {error}"
