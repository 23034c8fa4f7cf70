"""neatctl run: a video through a model."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

import neatctl as neat
from neatctl import _files
from neatctl._text import count
from neatctl.cli import answers, output
from neatctl.cli.options import build, pipeline_options
from neatctl.cli.progress import progress
from neatctl.cli.signals import as_interrupts


@click.command()
@pipeline_options
@click.argument("more", nargs=-1, metavar="[SOURCE]...")
@click.option("--frames", type=click.IntRange(min=1), metavar="N", help="Stop after N frames.")
@click.option(
    "-o", "--output", "path", metavar="FILE", help="Write a JSON line a frame; - for stdout."
)
@click.option("--trace", "timeline", metavar="FILE", help="Write a trace that Perfetto opens.")
@click.option("--preview", metavar="FILE", help="Write a video with the results drawn on it.")
@click.option("--ray", "address", metavar="ADDRESS", help="Spread the sources over a Ray cluster.")
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="With --ray: at most N.")
@output.json_option
def run(
    more: tuple[str, ...],
    address: str | None,
    workers: int | None,
    frames: int | None,
    path: str | None,
    timeline: str | None,
    preview: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run SOURCE through a model, and report its answers and any copies.

    SOURCE is a video, a picture, a camera (/dev/video0, libcamera:0) or an rtsp:// URL.
    """
    inputs = [*more, *(options[name] for name in ("source", "model", "labels"))]
    if path == "-" and as_json:
        raise click.UsageError("--output - and --json both want stdout. Give --output a file.")
    if timeline is not None and (address is not None or timeline == "-"):
        raise click.UsageError("--trace writes a file, of a run on this machine without --ray.")
    if preview is not None and address is not None:
        raise click.UsageError("--preview draws a run on this machine, without --ray.")
    if preview is not None and not preview.lower().endswith((".mp4", ".mov", ".mkv")):
        raise click.UsageError("--preview needs a name that ends in .mp4, .mov or .mkv.")
    _check_outputs({"--trace": timeline, "--output": path, "--preview": preview}, inputs)
    if address is not None:
        from neatctl.cli import cluster

        cluster.run([options["source"], *more], address, workers, frames, path, as_json, options)
        return
    if more or workers:
        raise click.UsageError("More than one SOURCE, or --workers, needs --ray ADDRESS.")
    tally = answers.Tally()
    with contextlib.ExitStack() as stack:
        stack.enter_context(as_interrupts(signal.SIGTERM))
        if os.path.isfile(options["source"]):
            stack.enter_context(_as_batch_job())
        pipeline = stack.enter_context(build(options))
        for note in answers.notes(pipeline.plan()):
            output.note(note)
        lines = stack.enter_context(_files.create_text(path)) if path else None
        draw = None
        if preview is not None:
            from neatctl.cli.preview import Preview

            draw = stack.enter_context(Preview(preview)).add
        if timeline is not None:
            stack.enter_context(neat.Timeline(timeline))
            stack.callback(pipeline.close)  # So that the stages' last events are in it.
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
                    if draw:
                        draw(sample)
                    update(tally.frames, answer)
        finally:
            # What was done before an error or Ctrl-C is worth reporting too.
            if tally.frames:
                with contextlib.redirect_stdout(sys.stderr if path == "-" else sys.stdout):
                    (_report_json if as_json else _report)(tally, trace, pipeline.dropped)


@contextlib.contextmanager
def _as_batch_job() -> Iterator[None]:
    """Have this thread, and those that it starts, wait for a core instead of taking one.

    Each of a decoder's threads needs rows from the one before, so preempting one idles the rest.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # A sandbox may forbid it.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _check_outputs(paths: dict[str, str | None], inputs: list[str | None]) -> None:
    flags: dict[str, str] = {}
    for flag, path in paths.items():
        if path and (other := flags.setdefault(os.path.realpath(path), flag)) != flag:
            raise click.UsageError(f"{other} and {flag} need a file each.")
        for name in filter(None, inputs):
            with contextlib.suppress(OSError):
                if path and os.path.samefile(path, name):
                    raise click.UsageError(f"{flag} would overwrite the input {name!r}.")


def _report_json(tally: answers.Tally, trace: neat.ConversionTraceCollector, dropped: int) -> None:
    output.print_json(
        {
            "frames": tally.frames,
            "fps": round(tally.frames / tally.seconds, 2),
            "transfers": trace.transfers,
            "bytes_copied": trace.bytes_copied,
            "backend": neat.backend(),
            "simd": neat.simd(),
        }
        | next(({"path": path, "dropped": dropped} for path, _ in trace.paths.values()), {})
    )


def _report(tally: answers.Tally, trace: neat.ConversionTraceCollector, dropped: int) -> None:
    from neatctl.pipeline.planner.plan import describe_copies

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
    if dropped:
        output.say(f"{count(dropped, 'frame')} dropped, since the source could not wait")
