"""A graph of stages that can be planned and run."""

from __future__ import annotations

import weakref
from collections.abc import Generator

from neatctl._native import integer
from neatctl.errors import BusyError, InvalidArgumentError
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.graph import Graph, Parallel
from neatctl.pipeline.planner.plan import Plan
from neatctl.pipeline.runtime.runner import Run
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.stage import Stage
from neatctl.pipeline.tracing.collector import ConversionPolicy

_QUEUE_MAX = 64


class Pipeline:
    """A source and the stages after it. Iterating runs it, from the start each time.

    Up to `queue_size` samples wait between two stages. The application may keep `max_held` samples
    more than the one in hand; pools grow for those, and beyond that the run ends with an error.
    `application` is the contract of the loop itself, which by default may look at everything.
    """

    def __init__(
        self,
        *stages: Stage | Parallel,
        policy: ConversionPolicy = ConversionPolicy.ALLOW_WITH_TRACE,
        queue_size: int = 2,
        max_held: int = 512,
        application: MemoryContract | None = None,
    ) -> None:
        self._graph = Graph(stages)
        application = MemoryContract() if application is None else application
        if not isinstance(application, MemoryContract) or application.writes:
            raise InvalidArgumentError("application must be a MemoryContract that writes nothing")
        queue_size = integer(queue_size, "queue_size", 1, _QUEUE_MAX)
        max_held = integer(max_held, "max_held")
        if not isinstance(policy, ConversionPolicy):
            raise InvalidArgumentError(f"policy must be a ConversionPolicy, not {policy!r}")
        self.source = self._graph.sources[0]
        """The source, or the first of several."""
        self.stages = tuple(self._graph.stages)
        """Every stage of every branch, with the sources."""
        self.policy = policy
        self._settings = policy, queue_size, max_held, application
        self._run: Run | None = None
        self._finalizer: weakref.finalize[..., Pipeline] | None = None
        self._closes = 0

    @property
    def dropped(self) -> int:
        """How many samples of a live source the latest run has dropped."""
        return self._run.dropped if self._run else 0

    def plan(self) -> Plan:
        """Where each buffer will live, and each copy. During a run, the plan in force.

        This opens the source and reads its first frame, which the next run then starts with.
        """
        run = self._current()
        run.prepare()
        if run.plan is None:
            raise PlanError("the pipeline was closed before its first frame, so it has no plan")
        return run.plan

    def run(self, frames: int | None = None) -> Generator[Sample, None, None]:
        """Yield the samples in order, at most `frames` of them. Leaving early stops the run."""
        return self._samples(None if frames is None else integer(frames, "frames"), self._closes)

    def _samples(self, frames: int | None, closes: int) -> Generator[Sample, None, None]:
        run = self._current()
        if closes != self._closes:  # close() came between run() and the first next().
            return
        if run.started:
            raise BusyError("the pipeline is already running; finish that loop or call close()")
        try:
            run.start(frames)
            # Not a loop variable, which would hold the last sample for the application.
            yield from iter(run.next, None)
        finally:
            # After a `break` an exception raised here would reach nobody, and after an error it
            # would hide that one. So in those cases a stage's failure to close waits for close().
            run.stop()
        run.close(again=True)

    def __iter__(self) -> Generator[Sample, None, None]:
        return self.run()

    def close(self) -> None:
        """Stop the run, from any thread, and close the stages. Samples in hand stay valid.

        Raises what a stage's `close` raised, unless the loop has raised that already.
        """
        self._closes += 1
        if self._run is not None:
            self._run.close()

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _current(self) -> Run:
        if self._run is None or self._run.stopped:
            if self._run is not None:
                self._run.close()
            run, previous = Run(self._graph, *self._settings), self._finalizer
            # Also runs at exit, before the interpreter would stop threads inside a library.
            self._run, self._finalizer = run, weakref.finalize(self, run.close)
            if previous:
                previous.detach()
        return self._run
