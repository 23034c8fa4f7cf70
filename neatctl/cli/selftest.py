"""neatctl selftest: prove that the CPU and each device see the same bytes."""

import contextlib
import itertools
import pkgutil
import signal
import sys
import textwrap
from collections import Counter
from datetime import datetime

import click

from neatctl import _files
from neatctl._text import printable, wrap
from neatctl.admin import engines, listing
from neatctl.cli import output
from neatctl.cli.signals import as_interrupts
from neatctl.diagnosis import junit, timing
from neatctl.diagnosis.proof import CopyFunction
from neatctl.diagnosis.selftest import Outcome, SelfTest
from neatctl.diagnosis.timing import Timing
from neatctl.errors import NeatError
from neatctl.memory.sizes import format_size

_NAME, _JOB = 22, 32
_HEADERS = ("RESULT", "BUFFER", "MAP", "SYNC", "READ", "WRITE", "COPY")
_UNITS = ("", "", "us", "us", "MB/s", "MB/s", "MB/s")


@click.command()
@click.argument("names", nargs=-1, metavar="[ENGINE]...")
@click.option(
    "--segment",
    "segments",
    multiple=True,
    metavar="SEGMENT",
    help="Test only this segment and its engines. May be repeated.",
)
@click.option(
    "--junit",
    "junit_path",
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Also write JUnit XML to FILE; with -, print only that.",
)
@click.option(
    "--copy",
    "copy_name",
    metavar="MODULE:FUNCTION",
    help="Drive the first ENGINE with FUNCTION(to, source, nbytes), which gets paddrs.",
)
@output.json_option
def selftest(
    names: tuple[str, ...],
    segments: tuple[str, ...],
    copy_name: str | None,
    junit_path: str | None,
    as_json: bool,
) -> None:
    """Move bytes with each device engine, from each to each other, and in each segment.

    It reports what mapping and syncing cost, and the bandwidth. Then it times preprocessing on
    each engine (preproc, vulkan, v4l2:/dev/videoN), and the decoding of boxes (postproc).

    It uses only free memory. What can't be tested is skipped, with the reason; an engine or
    segment that you named fails if all of its checks are.
    """
    if as_json and junit_path == "-":
        raise click.UsageError("--json and --junit - both want stdout. Give --junit a file.")
    if copy_name is not None and not names:
        raise click.UsageError("--copy needs the ENGINE that its function drives.")
    copy = None if copy_name is None else _import_function(copy_name)
    with contextlib.ExitStack() as stack:
        # Dying while an engine has a buffer would quarantine it, so end as for Ctrl-C.
        stack.enter_context(as_interrupts(signal.SIGTERM, signal.SIGHUP))
        # Opened first, so that a run that hangs the board leaves no older report behind.
        report = None if junit_path is None else stack.enter_context(_files.create_text(junit_path))
        started, as_text = datetime.now(), not as_json and junit_path != "-"
        timed = _timed_among(names, names[:1] if copy else ())
        devices = tuple(name for name in names if name not in timed)
        only_timed = bool(timed) and not (devices or segments)
        backend, outcomes = _run(devices, segments, copy, as_text, only_timed)
        everything = backend is not None and not (names or segments)
        timings = _time(timed, as_text) if timed or everything else []
        if report:
            report.write(junit.render(outcomes, timings, backend, started))

    results = Counter([each.result for each in outcomes] + [each.result for each in timings])
    if as_json:
        checks = [{**each._asdict(), "cost": each.cost._asdict()} for each in outcomes]
        output.print_json(
            {
                "ok": not results["failed"],
                "backend": backend,
                "checks": checks,
                "timings": [each._asdict() for each in timings],
            }
        )
    elif as_text:
        output.say(
            f"\n{results['ok']} passed, {results['failed']} failed, {results['skipped']} skipped."
        )
    if results["failed"]:
        output.note("for faults of the set-up, see: neatctl doctor")
        click.get_current_context().exit(1)
    if not only_timed and not any(
        outcome.engines and outcome.result == "ok" for outcome in outcomes
    ):
        why = "the host backend has none" if backend == "host" else "see: neatctl engines list"
        output.note(f"no device was tested; {why}")


def _timed_among(names: tuple[str, ...], driven: tuple[str, ...]) -> list[str]:
    """A device engine may be called "preproc" too, and the name then means the device."""
    devices = set(driven)
    with contextlib.suppress(NeatError):  # `_run` reports a backend that does not work.
        devices.update(engine.name for engine in engines.engines())
    return [name for name in names if timing.is_timed(name) and name not in devices]


def _import_function(name: str) -> CopyFunction:
    sys.path.insert(0, "")  # The current folder, as for `python -m`.
    try:
        function: CopyFunction = pkgutil.resolve_name(name)
    except Exception as error:
        why = f"can't import {name!r}: {error!r}"
    else:
        if callable(function):
            return function
        why = f"{name!r} is no function"
    raise click.UsageError(
        f"--copy: {why}. Give MODULE:FUNCTION, such as driver:copy for driver.py."
    )


def _run(
    names: tuple[str, ...],
    segments: tuple[str, ...],
    copy: CopyFunction | None,
    as_text: bool,
    only_memory: bool,
) -> tuple[str | None, list[Outcome]]:
    try:
        backend, test = listing.backend(), SelfTest(names, segments, copy)
    except NeatError as error:
        # A board whose module did not load must show in the farm's report too.
        failure = Outcome("memory", "failed", str(error))
        if as_text:
            click.echo(_name(failure.name) + _rest(failure))
        return None, [failure]

    outcomes = []
    if as_text:
        click.echo(f"{_name('CHECK')}{_columns(*_HEADERS)}\n{_name('')}{_columns(*_UNITS)}")
    for case in itertools.islice(test.cases(), 1 if only_memory else None):
        # If a device hangs the board, the console's last word says which.
        if as_text:
            click.echo(_name(case.name), nl=False)
        outcomes.append(test.run(case))
        if as_text:
            click.echo(_rest(outcomes[-1]))
    for failure in test.unproved(outcomes[:]):
        outcomes.append(failure)
        if as_text:
            click.echo(_name(failure.name) + _rest(failure))
    return backend, outcomes


def _time(names: list[str], as_text: bool) -> list[Timing]:
    timings = []
    if as_text:
        click.echo(f"\n{_name('ENGINE')}{'JOB':{_JOB}}{'RESULT':7}{'TIME':>8}{'LIMIT':>8}")
        click.echo(f"{_name('')}{'':{_JOB}}{'':7}{'ms':>8}{'ms':>8}")
    for trial in timing.trials(names):
        if as_text:
            click.echo(f"{_name(trial.name)}{trial.job:{_JOB}}", nl=False)
        timings.append(each := trial.run())
        if as_text and each.result == "ok":
            click.echo(f"{'ok':7}{_figure(each.ms):>8}{_figure(each.limit_ms):>8}")
        elif as_text:
            result = "FAILED" if each.result == "failed" else each.result
            click.echo(f"{result}\n{wrap(printable(each.detail), output.width(), '    ')}")
    if as_text and any(each.result == "ok" for each in timings):
        output.say("LIMIT is the time that one core takes just to read and write the job's memory.")
    return timings


def _name(name: str) -> str:
    name = printable(name)
    if len(name) < _NAME:
        return name.ljust(_NAME)
    return "\n".join([*textwrap.wrap(name, output.width()), " " * _NAME])


def _columns(result: str, size: str, *figures: str) -> str:
    return f"{result:7}{size:>11}{''.join(f' {figure:>7}' for figure in figures)}".rstrip()


def _rest(outcome: Outcome) -> str:
    size, map_us, sync_us, *rates = outcome.cost
    figures = [map_us, sync_us, *(rate and rate / 1e6 for rate in rates)]
    result = "FAILED" if outcome.result == "failed" else outcome.result
    row = _columns(result, format_size(size), *map(_figure, figures)) if size else result
    if outcome.result == "ok":
        return row
    return f"{row}\n{wrap(printable(outcome.detail), output.width(), '    ')}"


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.3f}"
