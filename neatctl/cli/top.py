"""neatctl top: use, frame rates, syncs and copies, as they change."""

import itertools
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping

import click

from neatctl._text import wrap
from neatctl.admin import listing
from neatctl.cli import output, screen, snapshot
from neatctl.cli.snapshot import Row
from neatctl.memory.sizes import format_size

Report = dict[str, list[Row]]

# For each part of a report, the counters that get a rate, and that rate's name.
_RATES = {
    "pipelines": {
        "frames": "fps",
        "dropped": "dropped_per_second",
        "copies": "copies_per_second",
        "bytes_copied": "bytes_copied_per_second",
    },
    "segments": {"syncs": "syncs_per_second", "synced_bytes": "synced_bytes_per_second"},
    "engines": {"jobs_begun": "jobs_per_second"},
}
_BAR = 10


def _interval(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not 0.1 <= seconds <= 3600:  # click.FloatRange lets NaN through.
        raise click.BadParameter(f"{seconds:g} is not from 0.1 to 3600 seconds")
    return seconds


@click.command()
@click.option(
    "-d",
    "--interval",
    default=1.0,
    callback=_interval,
    metavar="SECONDS",
    help="The time between reports, over which rates are taken. [default: 1]",
)
@click.option(
    "-n",
    "--count",
    type=click.IntRange(min=0),
    metavar="N",
    help="Stop after N reports; 0 is never. [default: 0, but 1 in a pipe or with --json]",
)
@output.json_option
def top(interval: float, count: int | None, as_json: bool) -> None:
    """Show pipelines, segments and engines, live. Press q to quit.

    It shows your own pipelines, and to root everyone's. With --json, a report is one line.
    """
    if count is None:
        count = 0 if sys.stdout.isatty() and not as_json else 1
    in_place = output.understands_escapes(sys.stdout) and not as_json and count != 1
    # On stderr, the warning of a damaged segment would be drawn over at once.
    with screen.keyboard() as keys, warnings.catch_warnings(record=in_place) as caught:
        report, then = _with_rates(snapshot.take(), {}, 1), time.monotonic()
        if caught is not None:
            warnings.simplefilter("always")
            _redraw(report, caught)
        for number in range(count) if count else itertools.count():
            if keys.quits_within(interval):
                break
            counters, now = snapshot.take(), time.monotonic()
            report, then = _with_rates(counters, report, now - then), now
            if as_json:
                heading = {"time": time.time(), "backend": listing.backend()}
                output.print_json(heading | report, one_line=True)
            elif caught is not None:
                _redraw(report, caught)
            else:
                if number:
                    click.echo()
                click.echo("\n".join(_lines(report, live=False)))


def _redraw(report: Report, caught: list[warnings.WarningMessage]) -> None:
    heading, *rest = _lines(report, live=True)
    notes = (wrap(f"warning: {each.message}", output.width(), hanging="  ") for each in caught)
    screen.redraw([heading, *"\n".join(notes).splitlines(), *rest])
    caught.clear()


def _with_rates(report: Report, earlier: Report, seconds: float) -> Report:
    """A rate is None for what is new, or has been made anew under its old name."""
    for part, rates in _RATES.items():
        known = {_identity(row): row for row in earlier.get(part, ())}
        for row in report[part]:
            old = known.get(_identity(row))
            for counter, rate in rates.items():
                step = row[counter] - old[counter] if old else -1
                row[rate] = step / seconds if step >= 0 else None
    return report


def _identity(row: Row) -> object:
    return row.get("name") or (row["pid"], row["run"])


def _lines(report: Report, live: bool) -> Iterator[str]:
    size, used = (sum(row[field] for row in report["segments"]) for field in ("size", "used"))
    yield from wrap(
        f"{time.strftime('%H:%M:%S')}  {listing.backend()} backend  "
        f"{format_size(used)} of {format_size(size)} used{'  (q quits)' * live}",
        output.width(),
    ).splitlines()
    yield ""
    if report["pipelines"]:
        numbers = ["fps", "frames", "dropped", "copies/s", "copied/s"]
        rows = map(_pipeline, report["pipelines"])
        yield from output.table(["pid", "command", "source", *numbers], rows, ["pid", *numbers])
    else:
        yield "No pipeline is running."
    # Before the segments, which are the many that a small screen may have to cut.
    if report["engines"]:
        numbers = ["jobs/s", "active", "quarantined"]
        yield ""
        yield from output.table(["engine", *numbers], map(_engine, report["engines"]), numbers)
    yield ""
    if report["segments"]:
        numbers = ["size", "buffers", "syncs/s", "synced/s"]
        busiest = sorted(report["segments"], key=lambda row: -row["used"])
        yield from output.table(["segment", "used", *numbers], map(_segment, busiest), numbers)
    else:
        yield "No segments."
    for row in report["pipelines"]:
        streams = row["streams"] or {row["source"]: row}
        for kind, times in ("stream", streams), ("stage", row["stages"]):
            yield ""
            yield from times_table(f"{kind} of {row['pid']}", times)


def times_table(title: str, times: Mapping[str, Row]) -> Iterable[str]:
    """The `streams` or the `stages` of `Pipeline.stats`."""
    numbers = ["frames", "dropped", "p50 ms", "p99 ms"]
    rows = (
        [name, row["frames"], row["dropped"], *(_time(row[key]) for key in ("p50_ms", "p99_ms"))]
        for name, row in times.items()
    )
    return output.table([title, *numbers], rows, numbers)


def _time(milliseconds: float | None) -> str:
    return "-" if milliseconds is None else f"{milliseconds:.{2 if milliseconds < 10 else 0}f}"


def _pipeline(row: Row) -> list[object]:
    return [
        *(row[field] for field in ("pid", "command", "source")),
        _rate(row["fps"]),
        row["frames"],
        row["dropped"],
        _rate(row["copies_per_second"]),
        _bytes(row["bytes_copied_per_second"]),
    ]


def _engine(row: Row) -> list[object]:
    return [row["name"], _rate(row["jobs_per_second"]), row["jobs"], row["quarantined"]]


def _segment(row: Row) -> list[object]:
    # Rounded up, so that only an empty segment looks empty.
    filled, percent = (-(-scale * row["used"] // row["size"]) for scale in (_BAR, 100))
    return [
        row["name"],
        f"{'#' * filled:.<{_BAR}} {percent:3}%",
        format_size(row["size"]),
        row["buffers"],
        _rate(row["syncs_per_second"]),
        _bytes(row["synced_bytes_per_second"]),
    ]


def _rate(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.{1 if 0 < rate < 100 else 0}f}"


def _bytes(rate: float | None) -> str:
    return "-" if rate is None else format_size(round(rate))
