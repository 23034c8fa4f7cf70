"""neatctl run --ray: many videos through a model, over a Ray cluster."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any

import click

import neatctl as neat
from neatctl._text import count, redact
from neatctl.cli import answers, output
from neatctl.cli.options import build
from neatctl.cli.progress import progress
from neatctl.cli.recording import Recording, check_paths
from neatctl.cli.signals import as_interrupts
from neatctl.cli.sources import kind
from neatctl.cluster.connection import disconnect


class _Recipe:
    """Runs on a worker, which gets a fresh copy for each source."""

    def __init__(self, options: dict[str, Any], output: str | None) -> None:
        self._options = dict(options)
        # Any other name is for the dynamic loader to find on the worker.
        if options["delegate"] and os.path.isfile(options["delegate"]):
            self._options["delegate"] = os.path.abspath(options["delegate"])
        self._output = os.path.abspath(output) if output and output != "-" else None
        self._folder = os.getcwd()
        self._notes: list[str] = []

    def build(self, source: str) -> neat.Pipeline:
        options: dict[str, Any] = self._options | {"source": source, "more": ()}
        # A worker's current folder is not the user's.
        for name in ("source", "model", "labels"):
            if options[name] and not re.match(r"\w+://|libcamera:", options[name]):
                options[name] = os.path.join(self._folder, options[name])
        # A delegate that is not in that folder is the name of one of the system's libraries.
        if os.path.isfile(delegate := os.path.join(self._folder, options["delegate"] or "")):
            options["delegate"] = delegate
        pipeline, model_files = build(options)
        # Only a worker loads the model, so only it learns of weights that lie in other files.
        check_paths({"--output": self._output}, model_files)
        self._notes = answers.notes(pipeline.plan())
        self._machine = neat.backend(), neat.simd()
        return pipeline

    def collect(self, sample: neat.Sample) -> tuple[answers.Line, list[str], tuple[str, str]]:
        notes, self._notes = self._notes, []
        return answers.describe(sample), notes, self._machine


def run(
    sources: Sequence[str],
    address: str,
    workers: int | None,
    frames: int | None,
    path: str | None,
    as_json: bool,
    options: dict[str, Any],
) -> None:
    for source, times in collections.Counter(sources).most_common(1):
        if times > 1:
            raise click.UsageError(f"{redact(source)!r} is given {times} times. Give it once.")
    live, *others = {kind(source) in ("camera", "stream") for source in sources}
    if others:
        raise click.UsageError("Files replay and live sources don't. Give each kind its own run.")
    recipe, tally = _Recipe(options, path), answers.Tally()
    noted, machines = set[str](), set[tuple[str, str]]()
    reports: Sequence[neat.SourceReport] = ()
    try:
        with contextlib.ExitStack() as stack:
            recording = stack.enter_context(Recording({"--output": path}))
            # For as long as it is connected, Ray prints news of dead workers on stdout.
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
            stack.callback(disconnect)
            results = neat.run_on_ray(
                recipe.build,
                sources,
                address,
                collect=recipe.collect,
                frames=frames,
                live=live,
                workers=workers,
            )
            # Only now, since Ray sets a handler of its own as it connects.
            stack.enter_context(as_interrupts(signal.SIGTERM))
            reports = stack.enter_context(results).reports
            update = stack.enter_context(progress(None, log=not as_json))
            start = time.perf_counter()
            for source, (line, notes, machine) in results:
                machines.add(machine)
                for note in notes:
                    if note not in noted:
                        noted.add(note)
                        output.note(note)
                answer = tally.add(line, time.perf_counter() - start)
                recording.add({"source": redact(source)} | line)
                update(tally.frames, answer)
            recording.start()
    except neat.ClusterError:
        errors = [report.error for report in reports]
        # A bad option fails everywhere alike, and is a usage error, as without --ray.
        if len({*map(str, errors)}) == 1 and isinstance(errors[0], neat.InvalidArgumentError):
            raise errors[0] from None
        raise
    finally:
        if tally.frames:
            with contextlib.redirect_stdout(sys.stderr if path == "-" else sys.stdout):
                if as_json:
                    _report_json(tally, reports, machines)
                else:
                    _report(tally, reports)


def _report_json(
    tally: answers.Tally, reports: Sequence[neat.SourceReport], machines: set[tuple[str, str]]
) -> None:
    backends, simds = (",".join(sorted(set(kinds))) for kinds in zip(*machines, strict=True))
    output.print_json(
        {
            "frames": tally.frames,
            "fps": round(tally.frames / tally.seconds, 2),
            "transfers": sum(report.transfers for report in reports),
            "bytes_copied": sum(report.bytes_copied for report in reports),
            "backend": backends,
            "simd": simds,
            "sources": [
                vars(r) | {"source": redact(r.source), "error": r.error and str(r.error)}
                for r in reports
            ],
        }
    )


def _report(tally: answers.Tally, reports: Sequence[neat.SourceReport]) -> None:
    from neatctl.pipeline.planner.plan import describe_copies

    tally.print()
    click.echo()
    output.print_table(
        ["source", "node", "frames", "restarts", "state"],
        [[redact(r.source), r.node or "-", r.frames, r.restarts, _state(r)] for r in reports],
        right=["frames", "restarts"],
    )
    click.echo()
    nodes = count(len({report.node for report in reports} - {None}), "node")
    output.say(
        f"{count(tally.frames, 'frame')} in {tally.seconds:.2f} s: "
        f"{tally.frames / tally.seconds:.1f} fps on {nodes}"
    )
    output.say(
        describe_copies(sum(r.transfers for r in reports), sum(r.bytes_copied for r in reports))
    )


def _state(report: neat.SourceReport) -> str:
    return "failed" if report.error else "done" if report.done else "unfinished"
