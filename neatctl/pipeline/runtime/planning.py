"""Opens the streams of a run, and keeps a plan and its pools in force for each."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from queue import Empty, SimpleQueue

from neatctl._native import SLICE_SECONDS
from neatctl._text import printable
from neatctl.errors import NeatError
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import PlanError, SourceError
from neatctl.pipeline.graph import Graph, Vertex
from neatctl.pipeline.planner.merged import merge_plans
from neatctl.pipeline.planner.plan import Plan
from neatctl.pipeline.planner.planner import Planner
from neatctl.pipeline.planner.requirements import Readers
from neatctl.pipeline.runtime.lifecycle import OpenStage, stage_error
from neatctl.pipeline.runtime.nodes import Closed
from neatctl.pipeline.runtime.pools import PlanPools
from neatctl.pipeline.runtime.source_link import SourceLink
from neatctl.pipeline.runtime.sources import Sources
from neatctl.pipeline.runtime.stream import Stream
from neatctl.pipeline.runtime.wiring import Wiring
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.tracing import collector

# How long `Pipeline.plan` waits for a further stream's first frame, once it has one stream's.
_PLAN_WAIT_SECONDS = 2.0


class Planning:
    """A single stream is opened and planned in `prepare`, on the caller's thread.

    Merged streams must not wait for each other, so each does that in `begin`, as the first work of
    its source's node. A stream whose format changes is planned again from that node.
    """

    def __init__(
        self,
        graphs: Sequence[Graph],
        stages: Mapping[Vertex, OpenStage],
        policy: collector.ConversionPolicy,
        depth: int,
        max_held: int,
        application: MemoryContract,
    ) -> None:
        self._stages, self._policy, self._max_held = stages, policy, max_held
        self.pools = PlanPools()
        self.streams = [
            Stream(position, graph, Planner(graph, policy, depth, application, self.pools.choice))
            for position, graph in enumerate(graphs)
        ]
        self.is_merged = graphs[0].merge is not None
        self.wiring: Wiring | None = None
        """The run sets it before any sample flows."""
        self.failures: list[tuple[str, BaseException]] = []
        self.lock = threading.RLock()  # Held while planning.
        self._news = SimpleQueue[None]()  # A merged stream has its first plan, or has failed.
        self._flowing = threading.Event()  # Also set by `close_sources`, to end the wait for it.
        self.is_prepared = self.stopped = self._is_allocating = False

    @property
    def plan(self) -> Plan | None:
        """The plan in force. With a `Merge`, of the streams that have had a frame."""
        if not self.is_merged:
            return self.streams[0].plan
        planned = [(stream.graph, stream.plan) for stream in self.streams if stream.plan]
        return merge_plans(planned, [s.graph for s in self.streams]) if planned else None

    def prepare(self) -> None:
        if self.is_prepared:
            return
        if self.is_merged:
            self._open([vertex for vertex in self._stages if vertex.inputs])
        else:
            stream = self.streams[0]
            self._read_first(stream, list(self._stages))
            while not self._plan_unless_refused(stream):
                stream.sources.round.clear()
                stream.sources.read_first(0)
        self.is_prepared = True

    def allocate(self) -> None:
        """Make the pools of the plans that there are, and from now on those of each new plan."""
        with self.lock:
            self._is_allocating = True
            for stream in self.streams:
                if stream.plan:
                    self._allocate(stream)

    def start_sources(self, frames: int | None) -> None:
        """Let the sources be read, for `frames` samples in all."""
        assert self.wiring is not None
        if self.is_merged:
            self.wiring.frames_left = frames
            self._flowing.set()
        else:
            self._start_stream(self.streams[0], frames)

    def begin(self, stream: Stream) -> bool:
        """Open and plan a merged stream, then wait for `start_sources`. False if it has failed."""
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
                    self._start_stream(stream, None)
                except Exception as error:
                    self.fail(stream, stage_error(sources[0].name, error))
        return stream.is_flowing

    def fail(self, stream: Stream, error: BaseException) -> None:
        """Report a merged stream's failure now, and again when the run ends."""
        if not self.stopped:
            name = printable(str(stream.graph.stream))
            logging.getLogger("neatctl").error("stream '%s' failed: %s", name, _describe(error))
            self.failures.append((name, error))
        stream.has_failed = True
        stream.sources.end(has_failed=True)
        self._news.put(None)

    def await_plans(self) -> None:
        deadline = time.monotonic() + _PLAN_WAIT_SECONDS
        while not (self.stopped or all(s.plan or s.has_failed for s in self.streams)):
            try:
                self._news.get(timeout=SLICE_SECONDS)
            except Empty:
                if time.monotonic() > deadline and any(stream.plan for stream in self.streams):
                    break
            else:
                deadline = time.monotonic() + _PLAN_WAIT_SECONDS
        refused = any(isinstance(error, PlanError) for _, error in self.failures)
        if self.failures and (refused or not any(stream.plan for stream in self.streams)):
            raise self.take_failures()

    def take_failures(self) -> NeatError:
        failures, self.failures = self.failures, []
        first = failures[0][1]
        text = "\n".join(f"stream '{name}' failed: {_describe(error)}" for name, error in failures)
        error = (PlanError if isinstance(first, PlanError) else SourceError)(text)
        error.__cause__ = first
        return error

    def close_sources(self) -> None:
        self._flowing.set()
        for stream in self.streams:
            stream.sources.close()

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
            lambda: self.wiring is None or stream.plan is None or self.wiring.is_starved(stream),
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
            with self._planning() if self.is_merged else contextlib.nullcontext():
                if self.wiring:
                    self.wiring.forget_contexts()
                stream.readers[source, specs] = stream.planner.find_readers(firsts, source)
        return stream.readers[source, specs]

    def _start_stream(self, stream: Stream, frames: int | None) -> None:
        assert self.wiring is not None
        self.wiring.allow_drops(stream)
        stream.sources.start(
            lambda count: frames is not None and count - stream.pushed_out >= frames,
            functools.partial(self._replan, stream),
        )
        for record in stream.postponed:
            collector.publish(record)
        stream.is_flowing = True

    def _check_not_stopped(self) -> None:
        if self.stopped:
            raise Closed

    @contextlib.contextmanager
    def _planning(self) -> Iterator[None]:
        """In the block, no sample is in a stage that streams share, so it may be planned."""
        assert self.wiring is not None
        with self.wiring.paused(), self.lock:
            self._check_not_stopped()
            yield

    def _plan(self, stream: Stream) -> None:
        if self.wiring:
            self.wiring.forget_contexts()
        stream.make_plan(self._policy)
        if self.wiring:
            self.wiring.note_contexts(stream)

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
        assert self.wiring is not None
        self.wiring.scheduler.drain(stream.nodes)
        with self._planning():
            return self._plan_unless_refused(stream)

    def _allocate(self, stream: Stream) -> None:
        """Make the plan's pools. If another program took its segment meanwhile, plan again."""
        assert stream.plan is not None
        assert self.wiring is not None
        others = [each.plan for each in self.streams if each.plan and each is not stream]
        while not self.pools.open(stream.plan, self._max_held, others):
            self._plan(stream)
        self.wiring.connect(stream, self.pools.by_placement(stream.plan))
        for step in stream.plan.steps:
            collector.publish_path(step.stage, step.contract.settings)


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, NeatError) else f"{type(error).__name__}: {error}"
