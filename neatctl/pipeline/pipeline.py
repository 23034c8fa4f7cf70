"""A graph of stages that can be planned and run."""

from __future__ import annotations

import contextvars
import functools
import weakref
from collections.abc import AsyncIterator, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from neatctl._native import integer
from neatctl.errors import BusyError, InvalidArgumentError
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.graph import Merge, Parallel, build_graphs
from neatctl.pipeline.planner.plan import Plan
from neatctl.pipeline.runtime.runner import Run
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.stage import Stage
from neatctl.pipeline.submit import Dispatcher, Input
from neatctl.pipeline.tracing import meter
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
        *stages: Stage | Parallel | Merge,
        policy: ConversionPolicy = ConversionPolicy.ALLOW_WITH_TRACE,
        queue_size: int = 2,
        max_held: int = 512,
        application: MemoryContract | None = None,
    ) -> None:
        graphs, every_stage = build_graphs(stages)
        application = MemoryContract() if application is None else application
        if not isinstance(application, MemoryContract) or application.writes:
            raise InvalidArgumentError("application must be a MemoryContract that writes nothing")
        queue_size = integer(queue_size, "queue_size", 1, _QUEUE_MAX)
        max_held = integer(max_held, "max_held")
        if not isinstance(policy, ConversionPolicy):
            raise InvalidArgumentError(f"policy must be a ConversionPolicy, not {policy!r}")
        self.source = graphs[0].sources[0]
        """The source, or the first of several."""
        self.stages = tuple(every_stage)
        """Every stage of every branch, with the sources."""
        self.policy = policy
        self._new_run = functools.partial(Run, graphs, policy, queue_size, max_held, application)
        self._dispatcher: Dispatcher | None = None
        if isinstance(stages[0], Input):
            self._dispatcher = Dispatcher(stages[0], self._new_run, queue_size)
            weakref.finalize(self, self._dispatcher.close)
        elif any(isinstance(stage, Input) for stage in every_stage):
            raise InvalidArgumentError("Input must be the only source, outside a Merge or Parallel")
        self._run: Run | None = None
        self._finalizer: weakref.finalize[..., Pipeline] | None = None
        self._closes = 0

    @property
    def dropped(self) -> int:
        """How many samples of live sources the latest run has dropped."""
        return self._run.dropped if self._run else 0

    def stats(self) -> dict[str, Any]:
        """The latest run's `frames`, `dropped`, `p50_ms` and `p99_ms`. From any thread.

        `streams` and `stages` have the same four, by name. A stream's time runs from when a frame
        is read until the application has it; a stage's is that of its own work.
        """
        run = self._dispatcher.run if self._dispatcher else self._run
        return run.stats() if run else meter.summarise([])

    def submit(
        self, item: Any, format: str | None = None, *, timeout: float | None = None, **tags: Any
    ) -> Future[Sample]:
        """Send one item through a pipeline that starts with `Input()`. From any thread.

        The item is a `Tensor`, or what `Tensor.borrow` takes with `format` and `tags`; or a list or
        a dict of tensors or arrays. Once this returns, the caller may change a writable item. It
        waits while the pipeline is full, and after `timeout` seconds raises `NeatTimeoutError`.
        """
        if self._dispatcher is None:
            raise InvalidArgumentError("submit needs a pipeline that starts with Input()")
        return self._dispatcher.submit(self, item, format, timeout, tags)

    def plan(self) -> Plan:
        """Where each buffer will live, and each copy. During a run, the plan in force.

        This opens the source and reads its first frame, which the next run then starts with. A
        merged stream that is seconds later than the others is left out until it has a frame.
        """
        if self._dispatcher:
            return self._dispatcher.plan()
        run = self._current()
        run.prepare(wait=True)
        if (plan := run.plan) is None:
            raise PlanError("the pipeline has had no frame, or was closed, so it has no plan")
        return plan

    def run(self, frames: int | None = None) -> Generator[Sample, None, None]:
        """Yield the samples in order, at most `frames` of them. Leaving early stops the run."""
        if self._dispatcher:
            raise InvalidArgumentError(
                "a pipeline that starts with Input() gives its samples to the futures of submit(). "
                "In a coroutine, await asyncio.wrap_future(future)"
            )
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
        self._close_run(run, again=True)

    def __iter__(self) -> Generator[Sample, None, None]:
        return self.run()

    def __aiter__(self) -> AsyncIterator[Sample]:
        return _AsyncSamples(self)

    def close(self) -> None:
        """Stop the run, from any thread, and close the stages. Samples in hand stay valid.

        Raises the failure of a merged stream or of a stage's `close`, unless the loop has raised
        that already. Submitted items that have no answer yet fail with `ReleasedError`.
        """
        if self._dispatcher:
            self._dispatcher.close()
        self._closes += 1
        if self._run is not None:
            self._close_run(self._run)

    def __enter__(self) -> Pipeline:
        if self._dispatcher:
            self._dispatcher.reopen()
        return self

    def __exit__(self, kind: object = None, *_: object) -> None:
        try:
            if self._dispatcher and kind is None:
                self._dispatcher.finish()
        finally:
            self.close()

    def _close_run(self, run: Run, again: bool = False) -> None:
        try:
            run.close(again)
        except Exception:
            # The run keeps this error, whose traceback now refers to the pipeline. A finalizer
            # that kept the run would therefore keep both, and the caller's samples, for ever.
            if self._finalizer and self._run is run:
                self._finalizer.detach()
            raise

    def _current(self) -> Run:
        if self._run is None or self._run.stopped:
            if self._run is not None:
                self._close_run(self._run)
            run, previous = self._new_run(), self._finalizer
            # Also runs at exit, before the interpreter would stop threads inside a library.
            self._run, self._finalizer = run, weakref.finalize(self, run.close)
            if previous:
                previous.detach()
        return self._run


class _AsyncSamples:
    """A run for `async for`. Dropping it stops the run, as leaving a `for` loop does."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._samples = pipeline.run()
        # Not the loop's executor, whose few threads some stalled cameras would fill.
        self._threads = ThreadPoolExecutor(2, "neat async")

    def __aiter__(self) -> _AsyncSamples:
        return self

    async def __anext__(self) -> Sample:
        import asyncio  # Slow to import, and here it is loaded already.

        # The thread keeps its arguments a while, which must not keep a dropped run going.
        samples = [self._samples]
        call = functools.partial(asyncio.get_running_loop().run_in_executor, self._threads)
        sample = None
        try:
            sample = await call(contextvars.copy_context().run, lambda: next(samples.pop(), None))
        except asyncio.CancelledError:
            self._pipeline._closes += 1
            if run := self._pipeline._run:  # Its thread would go on waiting for a frame.
                await call(run.stop)
            raise
        finally:
            if sample is None:
                self._threads.shutdown(wait=False)
        if sample is None:
            raise StopAsyncIteration
        return sample
