"""The driver's side: it assigns sources to workers, and reassigns those of a dead worker.

Workers are never restarted by Ray and never push. Each has one call outstanding, and only the
driver counts frames, as it hands them on. So a frame is either counted or asked for again.
"""

from __future__ import annotations

import collections
import pickle
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from neatctl._text import redact
from neatctl.cluster.connection import ClusterError, gist
from neatctl.cluster.worker import Assignment, Batch, Worker
from neatctl.errors import NeatError
from neatctl.pipeline.tracing import collector

_POLL_SECONDS = 1.0
_STOP_SECONDS = 10.0


@dataclass(eq=False)
class SourceReport:
    """How one source has fared so far."""

    source: Any
    frames: int = 0
    """How many of its results the application has had."""
    done: bool = False
    error: NeatError | None = None
    node: str | None = None
    """Where it runs, or last ran."""
    restarts: int = 0
    """How often its worker died."""
    transfers: int = 0
    bytes_copied: int = 0

    def __repr__(self) -> str:
        fields = vars(self) | {"source": _hidden(self.source)}
        return redact(f"SourceReport({', '.join(f'{k}={v!r}' for k, v in fields.items())})")


def _hidden(source: Any) -> Any:
    """Redact before quoting: only the whole URL shows where a password with spaces ends."""
    return redact(source) if isinstance(source, str) else source


@dataclass(eq=False)
class _WorkerHandle:
    actor: Any
    node: str | None = None
    report: SourceReport | None = None


class Dispatcher:
    def __init__(
        self,
        ray: Any,
        reports: Sequence[SourceReport],
        assign: Callable[[SourceReport], Assignment],
        *,
        size: int,
        resources: Mapping[str, float],
        retries: int,
        timeout: float,
        endless: bool,
    ) -> None:
        self._ray = ray
        self._assign = assign
        self._size = size
        self._resources = resources
        self._retries = retries
        self._timeout = timeout
        self._endless = endless
        self._waiting = collections.deque(reports)
        self._calls: dict[Any, _WorkerHandle] = {}
        self._workers: set[_WorkerHandle] = set()
        self._deaths_in_a_row = collections.Counter[SourceReport]()
        self._start_failures: list[str] = []
        self._close_errors: dict[SourceReport, NeatError] = {}  # Those not yet in their reports.
        self._actor = ray.remote(
            num_cpus=resources.get("CPU", 0),
            num_gpus=resources.get("GPU", 0),
            resources={name: resources[name] for name in resources.keys() - {"CPU", "GPU"}},
            scheduling_strategy="SPREAD",
            max_restarts=0,
        )(Worker)

    def results(self) -> Generator[tuple[Any, Any], None, None]:
        try:
            deadline = time.monotonic() + self._timeout
            while self._waiting or self._busy():
                self._add_workers()
                ready, _ = self._ray.wait(list(self._calls), timeout=_POLL_SECONDS)
                worked = bool(self._busy())
                for call in ready:
                    yield from self._on_reply(call)
                # A source that waits behind endless ones would never start.
                starved = self._endless and self._waiting
                if (worked or self._busy()) and not starved:
                    deadline = time.monotonic() + self._timeout
                elif starved and time.monotonic() > deadline:
                    source = redact(repr(_hidden(self._waiting[-1].source)))
                    raise ClusterError(
                        f"the live source {source} has had no worker for "
                        f"{self._timeout:g} s. Each needs its own: raise `workers`, add a node, or "
                        f"ask for less than {format_resources(self._resources)} in `resources`"
                    )
                elif time.monotonic() > deadline:
                    raise ClusterError(
                        f"the cluster gave no worker with {format_resources(self._resources)} in "
                        f"{self._timeout:g} s. See what holds its resources: ray status"
                    )
        finally:
            self._stop_all()

    def _busy(self) -> list[_WorkerHandle]:
        return [worker for worker in self._workers if worker.report]

    def _add_workers(self) -> None:
        """One node that can't start workers must not fail a run that others can do."""
        if len(self._start_failures) <= self._size + self._retries:
            wanted = min(self._size, len(self._busy()) + len(self._waiting))
            for _ in range(wanted - len(self._workers)):
                self._workers.add(worker := _WorkerHandle(self._actor.remote()))
                self._calls[worker.actor.node.remote()] = worker
        elif not self._workers:
            raise ClusterError(
                f"no worker starts: {self._start_failures[-1]}. Each node needs the same versions "
                "of Python, Ray and neatctl"
            )

    def _on_reply(self, call: Any) -> Iterator[tuple[Any, Any]]:
        worker = self._calls.pop(call)
        try:
            answer = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            self._on_death(worker, gist(error))
            return
        if (report := worker.report) is None:
            worker.node = answer
            self._start_failures.clear()
            self._assign_next(worker)
            return
        if answer.done:
            self._assign_next(worker)
        else:
            self._calls[worker.actor.fetch.remote()] = worker
        yield from self._deliver(report, answer)

    def _deliver(self, report: SourceReport, batch: Batch) -> Iterator[tuple[Any, Any]]:
        for record in batch.records:
            report.transfers += record.kind is collector.ConversionKind.TRANSFER
            report.bytes_copied += record.bytes_copied
            collector.publish(record)
        if batch.error and batch.failed_to_close:
            self._close_errors[report] = batch.error
        for result in batch.results:
            self._deaths_in_a_row[report] = 0
            report.frames += 1
            yield report.source, pickle.loads(result)
        report.done, report.error = batch.done, batch.error
        self._close_errors.pop(report, None)

    def _assign_next(self, worker: _WorkerHandle) -> None:
        if not self._waiting:
            self._remove(worker)
            return
        worker.report = report = self._waiting.popleft()
        report.node = worker.node
        self._calls[worker.actor.start.remote(self._assign(report))] = worker

    def _on_death(self, worker: _WorkerHandle, why: str) -> None:
        self._remove(worker)
        if (report := worker.report) is None:
            self._start_failures.append(why)
        elif self._deaths_in_a_row[report] < self._retries:
            self._deaths_in_a_row[report] += 1
            report.restarts += 1
            self._waiting.appendleft(report)
        else:
            report.done = True
            report.error = ClusterError(
                f"its worker died before frame {report.frames}, with no retries left: {why}"
            )

    def _remove(self, worker: _WorkerHandle) -> None:
        self._workers.remove(worker)
        self._ray.kill(worker.actor)

    def _stop_all(self) -> None:
        if not self._ray.is_initialized():  # At exit, Ray has gone first, and its actors with it.
            return
        try:
            if stops := {worker.actor.stop.remote(): worker.report for worker in self._busy()}:
                self._await_stops(stops)
        finally:
            for worker in list(self._workers):
                self._remove(worker)
        lines = []
        for report, error in self._close_errors.items():
            report.error = error
            source = redact(repr(_hidden(report.source)))
            lines.append(f"{source} failed to close on {report.node}: {error}")
        if lines:
            raise ClusterError("\n".join(lines))

    def _await_stops(self, stops: dict[Any, Any]) -> None:
        """Wait for the calls of `Worker.stop`, and note each report's failure to close."""
        ready, _ = self._ray.wait(list(stops), num_returns=len(stops), timeout=_STOP_SECONDS)
        for call, report in stops.items():
            error = ClusterError(f"its stages took over {_STOP_SECONDS:g} s, and were killed")
            if call in ready:
                try:
                    error = self._ray.get(call)
                except self._ray.exceptions.RayError as death:
                    error = ClusterError(f"its worker died: {gist(death)}")
            if error:
                self._close_errors[report] = error


def format_resources(resources: Mapping[str, float]) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())
