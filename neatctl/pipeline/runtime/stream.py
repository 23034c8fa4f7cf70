"""One stream of a run: its sources, and the plan by which its samples pass the stages."""

from __future__ import annotations

import threading

from neatctl.pipeline.graph import Graph
from neatctl.pipeline.planner.plan import Plan
from neatctl.pipeline.planner.planner import Planner, Routing
from neatctl.pipeline.planner.requirements import Readers
from neatctl.pipeline.runtime.nodes import Node
from neatctl.pipeline.runtime.sources import Sources
from neatctl.pipeline.runtime.task import Task
from neatctl.pipeline.sample import named_tensors
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source
from neatctl.pipeline.submit import Input
from neatctl.pipeline.tracing.collector import ConversionPolicy, ConversionRecord
from neatctl.pipeline.tracing.meter import Histogram, Meter


class Stream:
    """A pipeline without a `Merge` has one."""

    latency: Histogram
    """From when a sample is read until the application takes it."""

    def __init__(self, position: int, graph: Graph, planner: Planner) -> None:
        self.position = position
        self.graph = graph
        self.planner = planner
        self.sources = Sources({}, graph)
        self.readers: dict[tuple[int, tuple[TensorSpec, ...]], Readers] = {}
        """The answers that its sources got before it had a plan."""
        self.postponed: list[ConversionRecord] = []
        self.plan: Plan | None = None
        self.routings: list[Routing] = []
        self.tasks: list[Task] = []
        self.contexts: dict[int, object] = {}
        """For each stage after the merge: what it needs to know of this stream's samples."""
        self.nodes: list[Node] = []
        """Those of its own vertices."""
        self.source_times: list[tuple[Source, Node, Histogram]] = []
        self.releases_at = -1
        """The vertex, by its negative index, after which a submitted item is no longer read."""
        self.lock = threading.Lock()  # Held while a merged stream begins.
        self.is_open = self.has_begun = self.is_flowing = self.has_failed = self.may_drop = False

    @property
    def pushed_out(self) -> int:
        """How many of its samples were dropped from a full queue."""
        return sum(node.dropped for _, node, _ in self.source_times)

    @property
    def dropped(self) -> int:
        own = sum(source.dropped for source in self.graph.sources) if self.is_open else 0
        return own + self.pushed_out + self.sources.throttled

    def count_drops(self, meter: Meter) -> None:
        if (dropped := self.dropped) > self.latency.counts[-1]:
            meter.set_dropped(self.latency, dropped)
            for source, node, times in self.source_times:
                meter.set_dropped(times, source.dropped + node.dropped + self.sources.throttled)

    def make_plan(self, policy: ConversionPolicy) -> None:
        """Plan for the samples that its sources have just yielded."""
        sources, first = self.sources, self.graph.sources[0]
        sources.takes_any_frame = False
        plan, routings = self.planner.plan(sources.round, sources.reused)
        if isinstance(first, Input) and first._has_writable:
            # `submit` waits until its caller's memory has been read. If a late stage reads it, that
            # would be a wait for the whole pipeline, so a copy is made where one is allowed.
            is_kept = any(step.contract.holds for step in plan.steps)
            if self._is_read_at_once(plan) and not sources.reused[0]:
                self.releases_at = 1 - len(routings)
            elif policy is ConversionPolicy.STRICT and not is_kept:
                self.releases_at = -1
            else:
                sources.reused[0] |= {(), *named_tensors(sources.round[0])}
                plan, routings = self.planner.plan(sources.round, sources.reused)
                self.releases_at = -len(routings)
        self.plan, self.routings = plan, routings
        sources.takes_any_frame = self._takes_any_frame()

    def _is_read_at_once(self, plan: Plan) -> bool:
        """Whether the stage after the source makes tensors of its item, and no other reads that."""
        if self.graph.vertices[1].stage is None:
            return False
        source, step = plan.steps[:2]
        allowed = {(step.stage,), (step.stage, plan._application.stage)}
        return (
            all(output.readers in allowed for output in source.outputs)
            and bool(step.outputs)
            and not (source.copies or step.contract.holds or step.contract.allocator)
        )

    def _takes_any_frame(self) -> bool:
        source, routing = self.graph.sources[0], self.routings[0]
        if self.graph.sources[1:] or routing.fan_outs or routing.step is None:
            return False
        contracts = [each.step.contract for each in self.routings if each.step]
        lends = [(bool(p.spec.image), p.segment, p.lent_in) for p in routing.step.outputs]
        return (
            lends == [(True, None, None)]
            and type(source).process is Source.process
            and routing.step.contract.alignment == routing.step.contract.stride == 1
            and all(c.any_frame and not c.formats for c in contracts[:-1])
            and not contracts[-1].formats
        )
