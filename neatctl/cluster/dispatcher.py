"""The driver's side: it deals sources to workers, and deals again those of a worker that dies.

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
    """Before it is quoted: only of a whole URL is it known where a password with spaces ends."""
    return redact(source) if isinstance(source, str) else source


@dataclass(eq=False)
class _Hand:
    actor: Any
    node: str | None = None
    report: SourceReport | None = None


class Crew:
    def __init__(
        self,
        ray: Any,
        reports: Sequence[SourceReport],
        assign: Callable[[SourceReport], Assignment],
        *,
        size: int,
        needs: Mapping[str, float],
        retries: int,
        timeout: float,
        endless: bool,
    ) -> None:
        self._ray = ray
        self._assign = assign
        self._size = size
        self._needs = needs
        self._retries = retries
        self._timeout = timeout
        self._endless = endless
        self._waiting = collections.deque(reports)
        self._calls: dict[Any, _Hand] = {}
        self._hands: set[_Hand] = set()
        self._fruitless = collections.Counter[SourceReport]()
        self._false_starts: list[str] = []
        self._actor = ray.remote(
            num_cpus=needs.get("CPU", 0),
            num_gpus=needs.get("GPU", 0),
            resources={name: needs[name] for name in needs.keys() - {"CPU", "GPU"}},
            scheduling_strategy="SPREAD",
            max_restarts=0,
        )(Worker)

    def results(self) -> Generator[tuple[Any, Any], None, None]:
        try:
            deadline = time.monotonic() + self._timeout
            while self._waiting or self._busy():
                self._hire()
                ready, _ = self._ray.wait(list(self._calls), timeout=_POLL_SECONDS)
                worked = bool(self._busy())
                for call in ready:
                    yield from self._answer(call)
                # A source that waits behind endless ones would never get its turn.
                starved = self._endless and self._waiting
                if (worked or self._busy()) and not starved:
                    deadline = time.monotonic() + self._timeout
                elif starved and time.monotonic() > deadline:
                    source = redact(repr(_hidden(self._waiting[-1].source)))
                    raise ClusterError(
                        f"the live source {source} has had no worker for "
                        f"{self._timeout:g} s. Each needs its own: raise `workers`, add a node, or "
                        f"ask for less than {spell(self._needs)} in `resources`"
                    )
                elif time.monotonic() > deadline:
                    raise ClusterError(
                        f"the cluster gave no worker with {spell(self._needs)} in "
                        f"{self._timeout:g} s. See what holds its resources: ray status"
                    )
        finally:
            self._disband()

    def _busy(self) -> list[_Hand]:
        return [hand for hand in self._hands if hand.report]

    def _hire(self) -> None:
        """One node that can't start workers must not fail a run that others can do."""
        if len(self._false_starts) <= self._size + self._retries:
            wanted = min(self._size, len(self._busy()) + len(self._waiting))
            for _ in range(wanted - len(self._hands)):
                self._hands.add(hand := _Hand(self._actor.remote()))
                self._calls[hand.actor.node.remote()] = hand
        elif not self._hands:
            raise ClusterError(
                f"no worker starts: {self._false_starts[-1]}. Each node needs the same versions "
                "of Python, Ray and neatctl"
            )

    def _answer(self, call: Any) -> Iterator[tuple[Any, Any]]:
        hand = self._calls.pop(call)
        try:
            answer = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            self._lose(hand, gist(error))
            return
        if (report := hand.report) is None:
            hand.node = answer
            self._false_starts.clear()
            self._deal(hand)
            return
        if answer.done:
            self._deal(hand)
        else:
            self._calls[hand.actor.fetch.remote()] = hand
        yield from self._deliver(report, answer)

    def _deliver(self, report: SourceReport, batch: Batch) -> Iterator[tuple[Any, Any]]:
        for record in batch.records:
            report.transfers += record.kind is collector.ConversionKind.TRANSFER
            report.bytes_copied += record.bytes_copied
            collector.publish(record)
        for result in batch.results:
            self._fruitless[report] = 0
            report.frames += 1
            yield report.source, pickle.loads(result)
        report.done, report.error = batch.done, batch.error

    def _deal(self, hand: _Hand) -> None:
        if not self._waiting:
            self._dismiss(hand)
            return
        hand.report = report = self._waiting.popleft()
        report.node = hand.node
        self._calls[hand.actor.start.remote(self._assign(report))] = hand

    def _lose(self, hand: _Hand, why: str) -> None:
        self._dismiss(hand)
        if (report := hand.report) is None:
            self._false_starts.append(why)
        elif self._fruitless[report] < self._retries:
            self._fruitless[report] += 1
            report.restarts += 1
            self._waiting.appendleft(report)
        else:
            report.done = True
            report.error = ClusterError(
                f"its worker died before frame {report.frames}, with no retries left: {why}"
            )

    def _dismiss(self, hand: _Hand) -> None:
        self._hands.remove(hand)
        self._ray.kill(hand.actor)

    def _disband(self) -> None:
        if not self._ray.is_initialized():  # At exit, Ray has gone first, and its actors with it.
            return
        try:
            if stops := [hand.actor.stop.remote() for hand in self._busy()]:
                self._ray.wait(stops, num_returns=len(stops), timeout=_STOP_SECONDS)
        finally:
            for hand in list(self._hands):
                self._dismiss(hand)


def spell(needs: Mapping[str, float]) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in needs.items())
