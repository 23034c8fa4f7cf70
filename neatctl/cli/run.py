"""neatctl run: videos, cameras and pictures through a model."""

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
from neatctl._text import count
from neatctl.cli import answers, output
from neatctl.cli.options import build, is_merged, pipeline_options
from neatctl.cli.progress import progress
from neatctl.cli.recording import Recording, check_paths, playlist_parts
from neatctl.cli.signals import as_interrupts
from neatctl.cli.top import times_table


@click.command()
@pipeline_options
@click.option("--frames", type=click.IntRange(min=1), metavar="N", help="Stop after N frames.")
@click.option(
    "-o", "--output", "path", metavar="FILE", help="Write a JSON line a frame; - for stdout."
)
@click.option("--trace", "timeline", metavar="FILE", help="Write a trace that Perfetto opens.")
@click.option("--preview", metavar="FILE", help="Write a video with the results drawn on it.")
@click.option("--tensors", metavar="FILE", help="Write the model's outputs, as a .npz file.")
@click.option("--ray", "address", metavar="ADDRESS", help="Spread the sources over a Ray cluster.")
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="With --ray: at most N.")
@output.json_option
def run(
    address: str | None,
    workers: int | None,
    frames: int | None,
    path: str | None,
    timeline: str | None,
    preview: str | None,
    tensors: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run SOURCE through a model, and report its answers and any copies.

    SOURCE is a video, a picture, a folder, a camera (/dev/video0, libcamera:0) or an rtsp:// URL.
    Several take turns through one loaded model.
    """
    if path == "-" and sys.__stdout__ is None:
        raise click.UsageError("--output - writes to stdout, which is closed.")
    if path == "-" and as_json:
        raise click.UsageError("--output - and --json both want stdout. Give --output a file.")
    if timeline is not None and (address is not None or timeline == "-"):
        raise click.UsageError("--trace writes a file, of a run on this machine without --ray.")
    if tensors is not None and (address is not None or tensors == "-"):
        raise click.UsageError("--tensors writes a file, of a run on this machine without --ray.")
    if preview is not None and address is not None:
        raise click.UsageError("--preview draws a run on this machine, without --ray.")
    if preview is not None and options["more"]:
        raise click.UsageError("--preview draws one SOURCE. Give each a run of its own.")
    if options["max_fps"] is not None and address is not None:
        raise click.UsageError("--max-fps limits a run on this machine, without --ray.")
    if preview is not None and not preview.lower().endswith((".mp4", ".mov", ".mkv")):
        raise click.UsageError("--preview needs a name that ends in .mp4, .mov or .mkv.")
    paths = {"--trace": timeline, "--output": path, "--preview": preview, "--tensors": tensors}
    sources = [options["source"], *options["more"]]
    parts = [part for source in sources for part in playlist_parts(source)]
    check_paths(paths, [*sources, *parts, options["model"], options["labels"]])
    if address is not None:
        from neatctl.cli import cluster

        cluster.run(sources, address, workers, frames, path, as_json, options)
        return
    if workers:
        raise click.UsageError("--workers needs --ray ADDRESS.")
    tally = answers.Tally()
    with contextlib.ExitStack() as stack:
        stack.enter_context(as_interrupts(signal.SIGTERM))
        if all(map(os.path.isfile, sources)):
            stack.enter_context(_as_batch_job())
        pipeline, model_files = build(options)
        stack.enter_context(pipeline)
        check_paths(paths, model_files)
        noted: set[str] = set()
        streams: set[str | None] = {None}
        # Of several sources, none is waited for. Each is planned when its first frame comes.
        if not is_merged(options):
            _note(pipeline.plan(), noted)
        recording = stack.enter_context(Recording(paths))
        recording.trace()
        stack.callback(pipeline.close)  # First, so that the trace has the stages' last events.
        trace = stack.enter_context(neat.ConversionTraceCollector(max_records=0))
        length = None if options["more"] else pipeline.source.length
        total = min(filter(None, (frames, length)), default=None)
        start = time.perf_counter()
        try:
            with progress(total, log=not as_json) as update:
                for sample in pipeline.run(frames):
                    if sample.stream not in streams:
                        streams.add(sample.stream)
                        _note(pipeline.plan(), noted)
                    line = answers.describe(sample)
                    answer = tally.add(line, time.perf_counter() - start)
                    recording.add(line, sample)
                    update(tally.frames, answer)
            recording.start()
        finally:
            # What was done before an error or Ctrl-C is worth reporting too.
            if tally.frames:
                with contextlib.redirect_stdout(sys.stderr if path == "-" else sys.stdout):
                    (_report_json if as_json else _report)(tally, trace, pipeline.stats())


def _note(plan: neat.Plan, noted: set[str]) -> None:
    for note in answers.notes(plan):
        if note not in noted:
            noted.add(note)
            output.note(note)


@contextlib.contextmanager
def _as_batch_job() -> Iterator[None]:
    """Run this thread and its children under SCHED_BATCH, so that waking one preempts no other.

    Each thread of a video decoder needs rows from the previous thread, so preempting one of them
    idles the rest.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # A sandbox may forbid it.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _report_json(
    tally: answers.Tally, trace: neat.ConversionTraceCollector, stats: answers.Line
) -> None:
    paths = {path for path, _ in trace.paths.values()}
    output.print_json(
        {
            "frames": tally.frames,
            "fps": round(tally.frames / tally.seconds, 2),
            "transfers": trace.transfers,
            "bytes_copied": trace.bytes_copied,
            "backend": neat.backend(),
            "simd": neat.simd(),
        }
        | ({"path": paths.pop()} if len(paths) == 1 else {})
        | {name: value for name, value in stats.items() if name != "frames"}
    )


def _report(
    tally: answers.Tally, trace: neat.ConversionTraceCollector, stats: answers.Line
) -> None:
    from neatctl.pipeline.planner.plan import describe_copies

    tally.print()
    click.echo()
    if stats["streams"]:
        click.echo("\n".join([*times_table("source", stats["streams"]), ""]))
    output.say(
        f"{count(tally.frames, 'frame')} in {tally.seconds:.2f} s: "
        f"{tally.frames / tally.seconds:.1f} fps ({neat.backend()} backend, SIMD {neat.simd()})"
    )
    converted = trace.count(neat.ConversionKind.CONVERT)
    output.say(
        describe_copies(trace.transfers, trace.bytes_copied)
        + (f" in {count(converted, 'format conversion')}" if converted else "")
    )
    if dropped := stats["dropped"]:
        output.say(f"{count(dropped, 'frame')} dropped, since the source could not wait")
