"""Stages that another stage runs by itself, any number of times for each of its samples."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from neatctl._native import integer
from neatctl.errors import InvalidArgumentError
from neatctl.pipeline.contract import HOLDS_MAX, MemoryContract, StageContext
from neatctl.pipeline.graph import Graph
from neatctl.pipeline.planner.plan import Plan
from neatctl.pipeline.planner.planner import Planner
from neatctl.pipeline.runtime.lifecycle import OpenStage, raise_all
from neatctl.pipeline.runtime.pools import PlanPools
from neatctl.pipeline.runtime.task import Task
from neatctl.pipeline.sample import Sample, set_tensors
from neatctl.pipeline.stage import Source, Stage
from neatctl.pipeline.tracing import collector


class _Entry(Source):
    """Stands for the samples that `Chain.run` is given, which the plan takes as borrowed."""

    def samples(self) -> Iterator[Sample]:
        return iter(())


class Chain:
    """Stages that run one after another on the caller's thread, with planned buffers.

    The stage that owns a chain calls `open`, `interrupt`, `end_of_stream` and `close` from its
    own, and `run` from `process`. It calls `plan` from `contract`, and lists the result in its
    contract's `nested`. Plans and traces put `name` before the name of each stage.
    """

    def __init__(self, *stages: Stage, name: str = "Chain") -> None:
        for stage in stages:
            if not isinstance(stage, Stage) or isinstance(stage, Source):
                raise InvalidArgumentError(f"{name} takes stages that are no source, not {stage!r}")
        entry = _Entry()
        entry.name = "input"
        self._graph = Graph([entry, *stages])
        for vertex in self._graph.vertices:
            vertex.name = f"{name}/{vertex.name}"
        self._opened: list[OpenStage] = []
        self._errors: list[BaseException] = []
        self._planner: Planner | None = None
        self._pools = PlanPools()
        self._tasks: list[Task] = []

    def open(self) -> None:
        """Open every stage, or none."""
        try:
            for vertex in self._graph.vertices[1:-1]:
                assert vertex.stage is not None
                self._opened.append(OpenStage(vertex.stage, vertex.name, self._errors))
                self._opened[-1].open()
        except BaseException:
            self.close()
            raise

    def interrupt(self) -> None:
        """Interrupt every stage. From any thread."""
        for stage in self._opened.copy():
            stage.interrupt()

    def end_of_stream(self) -> None:
        """Tell every stage that the stream was whole."""
        for stage in self._opened:
            stage.end_of_stream()

    def close(self) -> None:
        """Close the stages, free the idle buffers, and raise the first error of a stage."""
        while self._opened:
            self._opened.pop().close()
        self._pools.close()
        self._planner, self._tasks, self._pools = None, [], PlanPools()
        errors, self._errors = self._errors, []
        raise_all(errors)

    def plan(self, context: StageContext, *, held: int = 1, max_held: int = 512) -> Plan:
        """Plan for samples with the context's frame and tensors. Nothing is allocated until `run`.

        The pools have room for `held` results at once, and grow by at most `max_held` more.
        """
        holds = min(integer(held, "held", 1), HOLDS_MAX) - 1
        self._max_held = integer(max_held, "max_held")
        # The planner counts one more, for the sample that a loop has in hand.
        caller = MemoryContract(reads=["tensors"], holds=max(holds - 1, 0))
        self._planner = Planner(self._graph, collector.policy.get(), 0, caller, self._pools.choice)
        self._specs: Any = (*filter(None, [context.frame]), *context.tensors)
        return self._replan()

    def run(self, sample: Sample) -> None:
        """Pass a sample through the stages. Its frame and tensors must be as planned."""
        if not self._tasks:
            self._allocate()
        if sample.branches or getattr(sample.tensors, "names", None) != self._names:
            set_tensors(sample, dict(zip(self._names, sample.tensors, strict=True)))
        sample._spares = {}
        for task in self._tasks[0 if self._routings[0].fan_outs else 1 : -1]:
            task.run(sample)
        self._tasks[-1].deliver(sample)

    def _replan(self) -> Plan:
        assert self._planner is not None
        self._tasks = []
        self._plan, self._routings = self._planner.plan({0: self._specs}, {})
        self._routings[-1].writable = False  # The frame and the tensors are still the owner's.
        entry = self._plan.steps[0]
        self._names = tuple(each.spec.name for each in entry.outputs if each.spec.image is None)
        if entry.copies:
            return self._plan
        steps = [
            dataclasses.replace(step, after=tuple(index - 1 for index in step.after if index))
            for step in (*self._plan.steps[1:], self._plan._application)
        ]
        return dataclasses.replace(self._plan, steps=tuple(steps[:-1]), _application=steps[-1])

    def _allocate(self) -> None:
        if self._planner is None:
            raise InvalidArgumentError("this chain has no plan. Call plan() from contract()")
        while not self._pools.open(self._plan, self._max_held):
            self._replan()
        pools = self._pools.by_placement(self._plan)
        self._tasks = [
            Task(vertex, routing, lambda placement: pools[id(placement)])
            for vertex, routing in zip(self._graph.vertices, self._routings, strict=True)
        ]
