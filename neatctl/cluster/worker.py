"""The Ray actor: it runs one source's pipeline at a time, and its driver fetches the results."""

from __future__ import annotations

import contextlib
import pickle
import threading
import traceback
from dataclasses import dataclass, field

from neatctl.cluster.connection import ClusterError, node_name
from neatctl.cluster.packing import pack
from neatctl.errors import InvalidArgumentError, NeatError
from neatctl.pipeline.pipeline import Pipeline
from neatctl.pipeline.tracing import collector

# How far a worker runs ahead of the application.
_AHEAD_RESULTS = 256
_AHEAD_BYTES = 8 << 20
# A fetch that finds nothing returns after this, so that the actor can take a call of stop.
_FETCH_SECONDS = 0.5


@dataclass(frozen=True)
class Assignment:
    functions: bytes
    """The pickle of `build` and `collect`."""
    source: bytes
    delivered: int
    """How many frames of this source the application has had."""
    frames: int | None
    live: bool
    driver: str


@dataclass
class Batch:
    """What happened since the last fetch."""

    results: list[bytes] = field(default_factory=list)
    records: list[collector.ConversionRecord] = field(default_factory=list)
    nbytes: int = 0
    done: bool = False
    error: NeatError | None = None
    failed_to_close: bool = False
    """The error is from a stage's close(), so it counts even if the application stops early."""


class Worker:
    def __init__(self) -> None:
        import ray

        self._node = node_name(ray)
        self._changed = threading.Condition()
        self._batch = Batch()
        self._stopping = False
        self._pipeline: Pipeline | None = None
        self._thread: threading.Thread | None = None
        self._close_error: NeatError | None = None
        self._collector = collector.ConversionTraceCollector(max_records=None).__enter__()

    def node(self) -> str:
        return self._node

    def start(self, assignment: Assignment) -> Batch:
        self._close_error = None
        self._thread = threading.Thread(target=self._work, args=(assignment,), daemon=True)
        self._thread.start()
        return self.fetch()

    def fetch(self) -> Batch:
        with self._changed:
            self._changed.wait_for(lambda: self._batch.results or self._batch.done, _FETCH_SECONDS)
            batch, self._batch = self._batch, Batch()
            self._changed.notify_all()
            # Taken out, so that an endless source does not fill the collector.
            while self._collector._records:
                batch.records.append(self._collector._records.popleft())
        return batch

    def stop(self) -> NeatError | None:
        """Close the stages before the process is killed, and return their failure to, if any."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        if pipeline := self._pipeline:
            with contextlib.suppress(Exception):  # `_work` notes it.
                pipeline.close()
        if self._thread:
            self._thread.join()
        return self._close_error

    def _work(self, assignment: Assignment) -> None:
        error = None
        try:
            self._run(assignment)
        except BaseException as cause:
            error = _portable(cause)
        run = self._pipeline._run if self._pipeline else None
        if run and run.close_errors:
            self._close_error = _portable(run.close_errors[0])
        self._pipeline = None
        with self._changed:
            self._batch.failed_to_close = self._close_error is not None
            self._batch.done, self._batch.error = True, error
            self._changed.notify_all()

    def _run(self, assignment: Assignment) -> None:
        build, collect = pickle.loads(assignment.functions)
        pipeline = build(pickle.loads(assignment.source))
        if not isinstance(pipeline, Pipeline):
            raise InvalidArgumentError(
                f"build must return a Pipeline, not {type(pipeline).__name__}"
            )
        self._pipeline = pipeline
        collector.policy.set(pipeline.policy)
        # A recording is run again from its start, which also rebuilds what its stages remember.
        live = assignment.live or any(getattr(stage, "live", False) for stage in pipeline.stages)
        first = assignment.delivered if live else 0
        with pipeline:
            samples = pipeline.run(None if assignment.frames is None else assignment.frames - first)
            for number, sample in enumerate(samples, first):
                sample.index += first
                if number >= assignment.delivered:
                    self._put(pack(collect(sample), self._node, assignment.driver))
                del sample  # Its buffers go back before the wait for the next.
                if self._stopping:
                    break

    def _put(self, result: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._stopping or self._has_room())
            self._batch.results.append(result)
            self._batch.nbytes += len(result)
            self._changed.notify_all()

    def _has_room(self) -> bool:
        return len(self._batch.results) < _AHEAD_RESULTS and self._batch.nbytes < _AHEAD_BYTES


def _portable(error: BaseException) -> NeatError:
    """An error that is sure to unpickle in the driver, which a user's own may not."""
    if isinstance(error, NeatError) and type(error).__module__.startswith("neatctl."):
        return type(error)(str(error))
    return ClusterError(f"{type(error).__name__}: {error}\n{_where(error)}")


def _where(error: BaseException) -> str:
    return "".join(traceback.format_tb(error.__traceback__, limit=-3)).rstrip()
