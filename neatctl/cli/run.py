"""neatctl run: a video through a model."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Any

import click

import neatctl as neat
from neatctl._text import count
from neatctl.cli import answers, output
from neatctl.cli.options import build, pipeline_options
from neatctl.cli.progress import progress


@click.command()
@pipeline_options
@click.argument("more", nargs=-1, metavar="[SOURCE]...")
@click.option("--frames", type=click.IntRange(min=1), metavar="N", help="Stop after N frames.")
@click.option(
    "-o", "--output", "path", metavar="FILE", help="Write a JSON line a frame; - for stdout."
)
@click.option("--ray", "address", metavar="ADDRESS", help="Spread the sources over a Ray cluster.")
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="With --ray: at most N.")
@output.json_option
def run(
    more: tuple[str, ...],
    address: str | None,
    workers: int | None,
    frames: int | None,
    path: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run the video or picture SOURCE through a model, and report its answers and any copies."""
    _check_output(path, as_json, [*more, *(options[n] for n in ("source", "model", "labels"))])
    if address is not None:
        from neatctl.cli import cluster

        cluster.run([options["source"], *more], address, workers, frames, path, as_json, options)
        return
    if more or workers:
        raise click.UsageError("More than one SOURCE, or --workers, needs --ray ADDRESS.")
    tally = answers.Tally()
    with contextlib.ExitStack() as stack:
        pipeline = stack.enter_context(build(options))
        for note in answers.notes(pipeline.plan()):
            output.note(note)
        lines = stack.enter_context(click.open_file(path, "w")) if path else None
        trace = stack.enter_context(neat.ConversionTraceCollector(max_records=0))
        total = min(filter(None, (frames, pipeline.source.length)), default=None)
        start = time.perf_counter()
        try:
            with progress(total, log=not as_json) as update:
                for sample in pipeline.run(frames):
                    line = answers.describe(sample)
                    answer = tally.add(line, time.perf_counter() - start)
                    if lines:
                        answers.write(lines, line)
                    update(tally.frames, answer)
        finally:
            # What was done before an error or Ctrl-C is worth reporting too.
            if tally.frames:
                with contextlib.redirect_stdout(sys.stderr if path == "-" else sys.stdout):
                    (_report_json if as_json else _report)(tally, trace)


def _check_output(path: str | None, as_json: bool, inputs: list[str | None]) -> None:
    if path == "-" and as_json:
        raise click.UsageError("--output - and --json both want stdout. Give --output a file.")
    for name in filter(None, inputs):
        with contextlib.suppress(OSError):
            if path and os.path.samefile(path, name):
                raise click.UsageError(f"--output would overwrite the input {name!r}.")


def _report_json(tally: answers.Tally, trace: neat.ConversionTraceCollector) -> None:
    output.print_json(
        {
            "frames": tally.frames,
            "fps": round(tally.frames / tally.seconds, 2),
            "transfers": trace.transfers,
            "bytes_copied": trace.bytes_copied,
            "backend": neat.backend(),
            "simd": neat.simd(),
        }
    )


def _report(tally: answers.Tally, trace: neat.ConversionTraceCollector) -> None:
    from neatctl.pipeline.plan import describe_copies

    tally.print()
    click.echo()
    output.say(
        f"{count(tally.frames, 'frame')} in {tally.seconds:.2f} s: "
        f"{tally.frames / tally.seconds:.1f} fps ({neat.backend()} backend, SIMD {neat.simd()})"
    )
    converted = trace.count(neat.ConversionKind.CONVERT)
    output.say(
        describe_copies(trace.transfers, trace.bytes_copied)
        + (f" in {count(converted, 'format conversion')}" if converted else "")
    )
