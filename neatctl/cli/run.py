"""neatctl run: a video through a model."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import json
import os
import sys
import time
from typing import IO, Any

import click

import neatctl as neat
from neatctl._text import count
from neatctl.cli import output
from neatctl.cli.options import build, pipeline_options
from neatctl.cli.progress import progress

_ANSWERS_SHOWN = 5


@click.command()
@pipeline_options
@click.option("--frames", type=click.IntRange(min=1), metavar="N", help="Stop after N frames.")
@click.option(
    "-o", "--output", "path", metavar="FILE", help="Write a JSON line a frame; - for stdout."
)
@output.json_option
def run(frames: int | None, path: str | None, as_json: bool, **options: Any) -> None:
    """Run the video or picture SOURCE through a model, and report its answers and any copies."""
    _check_output(path, as_json, [options[name] for name in ("source", "model", "labels")])
    tally = _Tally()
    with contextlib.ExitStack() as stack:
        pipeline = stack.enter_context(build(options))
        _warn(pipeline.plan())
        lines = stack.enter_context(click.open_file(path, "w")) if path else None
        trace = stack.enter_context(neat.ConversionTraceCollector(max_records=0))
        total = min(filter(None, (frames, pipeline.source.length)), default=None)
        start = time.perf_counter()
        try:
            with progress(total, log=not as_json) as update:
                for sample in pipeline.run(frames):
                    answer = tally.add(sample, time.perf_counter() - start)
                    if lines:
                        _write(lines, sample)
                    update(tally.frames, answer)
        finally:
            # What was done before an error or Ctrl-C is worth reporting too.
            if tally.frames:
                with contextlib.redirect_stdout(sys.stderr if path == "-" else sys.stdout):
                    (_report_json if as_json else _report)(tally, trace)


class _Tally:
    def __init__(self) -> None:
        self.frames = 0
        self.seconds = 0.0
        self.wins = collections.Counter[str]()
        self.scores = collections.defaultdict[str, float](float)
        self.tensors: list[dict[str, Any]] = []

    def add(self, sample: neat.Sample, seconds: float) -> str:
        """Count a frame, and return its answer."""
        self.frames += 1
        self.seconds = seconds
        if not sample.top:
            self.tensors = self.tensors or _tensors(sample)
            return ""
        best = sample.top[0]
        answer = f"class {best.label}" if best.label == str(best.index) else best.label
        self.wins[answer] += 1
        self.scores[answer] += best.score
        return answer


def _check_output(path: str | None, as_json: bool, inputs: list[str | None]) -> None:
    if path == "-" and as_json:
        raise click.UsageError("--output - and --json both want stdout. Give --output a file.")
    for name in filter(None, inputs):
        with contextlib.suppress(OSError):
            if path and os.path.samefile(path, name):
                raise click.UsageError(f"--output would overwrite the input {name!r}.")


def _warn(plan: neat.Plan) -> None:
    """Tell of what was guessed, and of what costs a copy."""
    for step in plan.steps:
        if assumed := step.contract.assumed:
            values = ", ".join(f"{name} {step.contract.settings[name]}" for name in assumed)
            flags = ["preset"] * ("mean" in assumed) + [f for f in assumed if f != "layout"]
            output.note(f"assuming {values}; see {', '.join(f'--{flag}' for flag in flags)}")
    for text in (*(segment.note for segment in plan.segments), *map(str, plan.conversions)):
        if text:
            output.note(text)


def _tensors(sample: neat.Sample) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": tensor.shape, "dtype": tensor.dtype.name}
        for name, tensor in zip(getattr(sample.tensors, "names", ()), sample.tensors, strict=True)
    ]


def _write(lines: IO[str], sample: neat.Sample) -> None:
    line: dict[str, Any] = {"frame": sample.index, "pts": sample.pts}
    if sample.top is None:
        line["tensors"] = _tensors(sample)
    else:
        line["top"] = [dataclasses.asdict(prediction) for prediction in sample.top]
    # Whole lines, at once: for `tail -f`, and so that a kill loses nothing.
    lines.write(json.dumps(line) + "\n")
    lines.flush()


def _report_json(tally: _Tally, trace: neat.ConversionTraceCollector) -> None:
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


def _report(tally: _Tally, trace: neat.ConversionTraceCollector) -> None:
    from neatctl.pipeline.plan import describe_copies

    if tally.wins:
        rows: list[list[object]] = [
            [answer, n, f"{n / tally.frames:.0%}", f"{tally.scores[answer] / n:.2f}"]
            for answer, n in tally.wins.most_common(_ANSWERS_SHOWN)
        ]
        if rest := sum(n for _, n in tally.wins.most_common()[_ANSWERS_SHOWN:]):
            others = count(len(tally.wins) - _ANSWERS_SHOWN, "other")
            rows.append([f"({others})", rest, f"{rest / tally.frames:.0%}", ""])
        numbers = ["frames", "share", "mean score"]
        output.print_table(["top answer", *numbers], rows, right=numbers)
    else:
        output.print_table(
            ["output", "shape", "type"],
            [[t["name"], "x".join(map(str, t["shape"])), t["dtype"]] for t in tally.tensors],
        )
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
