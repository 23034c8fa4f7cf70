"""One run of a pipeline: how it starts, hands out its samples, and stops."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import threading
import time
import warnings
from collections.abc import Sequence
from typing import Any

from neatctl.errors import BusyError
from neatctl.pipeline import fork
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.graph import Graph
from neatctl.pipeline.planner.plan import Plan
from neatctl.pipeline.runtime.lifecycle import OpenStage, raise_all, run_shielded
from neatctl.pipeline.runtime.nodes import Closed, End
from neatctl.pipeline.runtime.planning import Planning
from neatctl.pipeline.runtime.scheduler import GRACE_SECONDS, Scheduler
from neatctl.pipeline.runtime.wiring import Wiring
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.tracing import collector, meter


class Run:
    """`prepare` opens the stages and plans, `start` allocates and runs, and `stop` undoes both.

    `prepare` runs on the caller's thread, so that Ctrl-C ends a stage's wait for its device. The
    other two run shielded from signals, so that they are never left half done.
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
        self._scheduler: Scheduler | None = None
        self.close_errors: list[BaseException] = []
        self._reported = 0
        vertices = [vertex for graph in graphs for vertex in graph.own]
        self._stages = {
            vertex: OpenStage(vertex.stage, vertex.name, self.close_errors)
            for vertex in (*vertices, *graphs[0].vertices[len(graphs[0].own) :])
            if vertex.stage
        }
        self._meter = meter.Meter()
        self._pid = fork.pid
        self._planning = Planning(graphs, self._stages, policy, depth, max_held, application)
        self._streams, self._is_merged = self._planning.streams, self._planning.is_merged
        self._transition = threading.Lock()  # Held while starting and while stopping.
        self._frames: int | None = None
        self.started = self._released = False
        fork.threaded.add(self)

    @property
    def stopped(self) -> bool:
        return self._planning.stopped

    @property
    def dropped(self) -> int:
        return sum(stream.dropped for stream in self._streams)

    @property
    def is_current(self) -> bool:
        """Whether the caller is part of this run, as a stage is."""
        return meter.current.get() is self._meter

    @property
    def plan(self) -> Plan | None:
        return self._planning.plan

    def stats(self) -> dict[str, Any]:
        if not self._released:
            self._count_drops()
        return meter.summarise(self._meter.histograms)

    def prepare(self, wait: bool = False) -> None:
        """Make the plan, if there is none. It stays None if `stop` is called meanwhile.

        Merged streams are only set going, unless the caller is to `wait` for their plans.
        """
        try:
            if not self._planning.is_prepared:
                with self._planning.lock:
                    self._context().run(self._planning.prepare)
            if self._is_merged and self._scheduler is None:
                run_shielded(functools.partial(self._launch, self._context()))
            if wait and self._is_merged and not self.started:
                self._planning.await_plans()
        except BaseException as error:
            # An interrupted source may fail or end, which is then no news to the caller.
            expected = self.stopped and isinstance(error, Exception | Closed)
            self.stop()
            if not expected:
                raise
        if self.stopped:
            self.stop()

    def _launch(self, context: contextvars.Context) -> None:
        with self._transition:
            if not (self.stopped or self._scheduler):
                context.run(self._wire().start)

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
            context.run(self._planning.allocate)
            self._meter.publish("Merge" if self._is_merged else self._streams[0].graph.own[0].name)
            self._planning.start_sources(frames)
            if not self._is_merged:
                context.run(scheduler.start)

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
        self._planning.stopped = True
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
                blocked = [
                    node.name for node in self._scheduler.close(self._planning.close_sources)
                ]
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
        if not self._planning.lock.acquire(blocking=False):
            for stage in self._stages.values():
                stage.interrupt()
            if not self._planning.lock.acquire(timeout=GRACE_SECONDS):
                return False
        self._planning.lock.release()
        return True

    def _release(self) -> None:
        with self._planning.lock, contextlib.ExitStack() as cleanup:
            cleanup.callback(setattr, self, "_released", True)
            cleanup.callback(self._planning.pools.close)
            fork.threaded.discard(self)
            self._count_drops()
            self._meter.close()
            if self._planning.wiring:
                self._planning.wiring.close()
            self._planning.close_sources()
            if self._planning.failures:
                self.close_errors.insert(0, self._planning.take_failures())

    def _count_drops(self) -> None:
        for stream in self._streams if self._planning.wiring else ():
            stream.count_drops(self._meter)

    def _context(self) -> contextvars.Context:
        """The caller's context variables, with this run's added: those that its stages see."""
        context = contextvars.copy_context()
        context.run(collector.policy.set, self._policy)
        context.run(meter.current.set, self._meter)
        return context

    def _check_owner(self) -> None:
        if fork.pid != self._pid:
            raise BusyError("this run belongs to the parent process. Build a pipeline in the child")

    def _wire(self) -> Scheduler:
        planning = self._planning
        planning.wiring = Wiring(
            self._streams, self._stages, self._meter, self._depth, planning.begin, planning.fail
        )
        self._scheduler = planning.wiring.scheduler
        return self._scheduler
