"""How far a run has come, on stderr: a bar on a terminal, and now and then a line in a log."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click

from neatctl._text import printable
from neatctl.cli import output

Update = Callable[[int, str], None]
_REFRESH_SECONDS = 0.1
_LOG_SECONDS_MAX = 60


@contextlib.contextmanager
def progress(total: int | None, log: bool) -> Iterator[Update]:
    """Give a function to call for each frame, with the count so far and the latest answer."""
    start = time.monotonic()
    live = output.understands_escapes(sys.stderr)
    due = start if live else start + 1

    def update(done: int, answer: str) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + (_REFRESH_SECONDS if live else min(now - start, _LOG_SECONDS_MAX))
            of = f"/{total}" if total and done <= total else ""
            show(done, f"frame {done}{of}  {done / (now - start):.0f} fps  {printable(answer)}")

    with _bar(total) if live else contextlib.nullcontext(_line if log else _nothing) as show:
        yield update


def _line(_: int, text: str) -> None:
    click.echo(text.rstrip(), err=True)


def _nothing(_: int, __: str) -> None:
    return


@contextlib.contextmanager
def _bar(total: int | None) -> Iterator[Update]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    text = TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
    )
    with Progress(
        BarColumn(bar_width=20),
        text,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        expand=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, text: bar.update(task, completed=done, description=text, refresh=True)
