"""One call that spreads many sources over a Ray cluster."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

from neatctl._native import integer
from neatctl._text import count, printable, redact
from neatctl.cluster.connection import ClusterError, capacity, connect, node_name
from neatctl.cluster.dispatcher import Dispatcher, SourceReport, format_resources
from neatctl.cluster.packing import pack
from neatctl.cluster.worker import Assignment
from neatctl.errors import InvalidArgumentError, NeatError
from neatctl.pipeline.pipeline import Pipeline
from neatctl.pipeline.sample import Sample

_FAILURES_SHOWN = 10
_LEAST_AMOUNT = 1e-4  # Ray counts no finer.


class ClusterRun:
    """An iterator of `(source, result)`. Workers start with the first step, and end with it."""

    reports: tuple[SourceReport, ...]
    """One for each source, in the order given, kept up to date as results are taken."""

    def __init__(self, reports: tuple[SourceReport, ...], dispatcher: Dispatcher) -> None:
        self.reports = reports
        self._results = _checked(dispatcher, reports)

    def __iter__(self) -> ClusterRun:
        return self

    def __next__(self) -> tuple[Any, Any]:
        return next(self._results)

    def close(self) -> None:
        """Stop the pipelines and give the workers back. Dropping the run does the same."""
        self._results.close()

    def __enter__(self) -> ClusterRun:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run_on_ray(
    build: Callable[[Any], Pipeline],
    sources: Iterable[Any],
    address: str | None = None,
    *,
    collect: Callable[[Sample], Any] | None = None,
    frames: int | None = None,
    live: bool = False,
    workers: int | None = None,
    resources: Mapping[str, float] | None = None,
    retries: int = 2,
    timeout: float = 120.0,
) -> ClusterRun:
    """Run `build(source)` for each source on a Ray cluster, and yield `(source, result)`.

    There is one result for each frame, once and in order, even if workers die. It is what
    `collect` makes of the sample on its node: by default the sample without its frame and tensors.
    A source that fails does not stop the others; after the last result, ClusterError names it.

    `frames` limits each source. A `live` source can't replay, so a new worker carries on with it
    from the present. There are at most `workers`, each with `resources` (by default one CPU). A
    source fails when `retries` new workers in a row die without a result, and the run when it,
    or a live source, has had no worker for `timeout` seconds.
    """
    if not callable(build) or not (collect is None or callable(collect)):
        raise InvalidArgumentError(
            "build and collect must be functions. Each worker builds a pipeline of its own, as in "
            "lambda path: neat.Pipeline(neat.VideoFile(path), ...)"
        )
    if isinstance(sources, (str, bytes, os.PathLike)) or not isinstance(sources, Iterable):
        raise InvalidArgumentError("sources must be a list, even of one")
    frames = None if frames is None else integer(frames, "frames", 0)
    workers = None if workers is None else integer(workers, "workers", 1)
    retries = integer(retries, "retries", 0)
    if not isinstance(timeout, numbers.Real) or not timeout > 0:
        raise InvalidArgumentError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    resources = _with_cpu(resources or {})

    ray = connect(address)
    size = workers or capacity(ray, resources)
    if not size:
        raise ClusterError(
            f"no node of the cluster has {format_resources(resources)}. See what they have: "
            "ray status"
        )
    driver = node_name(ray)
    reports = tuple(map(SourceReport, sources))
    functions = _send((build, collect or _answers), "build or collect", driver)
    packed = {report: _send(report.source, "a source", driver) for report in reports}

    def assign(report: SourceReport) -> Assignment:
        return Assignment(functions, packed[report], report.frames, frames, live, driver)

    endless = live and frames is None
    dispatcher = Dispatcher(
        ray,
        reports,
        assign,
        size=size,
        resources=resources,
        retries=retries,
        timeout=timeout,
        endless=endless,
    )
    return ClusterRun(reports, dispatcher)


def _answers(sample: Sample) -> Sample:
    branches = {name: _answers(branch) for name, branch in sample.branches.items()}
    return dataclasses.replace(sample, frame=None, tensors=(), branches=branches)


def _with_cpu(resources: Mapping[str, float]) -> dict[str, float]:
    resources = {"CPU": 1, **resources}
    for name, amount in resources.items():
        fraction = isinstance(amount, numbers.Real) and _LEAST_AMOUNT <= amount < math.inf
        if not (isinstance(name, str) and fraction and (amount < 1 or amount % 1 == 0)):
            raise InvalidArgumentError(
                f"the amount of the resource {name!r} must be a fraction of one or a whole "
                f"number, above 0, not {amount!r}"
            )
    return resources


def _send(value: object, what: str, driver: str) -> bytes:
    try:
        return pack(value, driver, "the workers")
    except NeatError:
        raise
    except Exception as error:  # Pickling raises whatever the object's own code does.
        raise InvalidArgumentError(
            f"{what} can't be sent to the workers: {error}. Pass paths and settings, and make "
            "the stages inside build"
        ) from None


def _checked(
    dispatcher: Dispatcher, reports: tuple[SourceReport, ...]
) -> Generator[tuple[Any, Any], None, None]:
    yield from dispatcher.results()
    failed = [report for report in reports if report.error]
    if not failed:
        return
    lines = [f"{len(failed):,} of {count(len(reports), 'source')} failed:"]
    lines += [
        f"{printable(redact(report.source))[:200]}, on {report.node}: {report.error}"
        for report in failed[:_FAILURES_SHOWN]
    ]
    if len(failed) > _FAILURES_SHOWN:
        lines.append(f"and {len(failed) - _FAILURES_SHOWN:,} more")
    raise ClusterError("\n".join(lines))
