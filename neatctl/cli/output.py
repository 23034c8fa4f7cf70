"""How every command prints: results on stdout, everything else on stderr."""

import os
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TextIO

import click

from neatctl import _text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def width() -> int:
    """The terminal's width, or 80 where it is unknown, as on a serial console."""
    return max(shutil.get_terminal_size().columns, 40)


def print_json(value: object, one_line: bool = False) -> None:
    import json

    click.echo(json.dumps(value, indent=None if one_line else 2))


def understands_escapes(stream: TextIO) -> bool:
    """Whether the stream is a terminal that is at least a VT100."""
    return stream.isatty() and os.environ.get("TERM", "") not in ("", "dumb", "unknown")


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> list[str]:
    """Return the lines of a table whose columns named in `right` are aligned to the right.

    In a pipe each row stays on one line, for grep and awk.
    """
    lines = _text.table(
        [[header.upper() for header in headers], *rows],
        right=[headers.index(header) for header in right],
        width=width() if sys.stdout.isatty() else None,
    )
    if understands_escapes(sys.stdout) and not os.environ.get("NO_COLOR"):
        lines[0] = click.style(lines[0], bold=True)
    return lines


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    click.echo("\n".join(table(headers, rows, right)))


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Print names and their values, one pair a line."""
    click.echo("\n".join(_text.table(fields, width=width())))


def say(text: str) -> None:
    """Print a sentence of the result."""
    click.echo(_text.wrap(text, width()))


def note(text: str, kind: str = "note") -> None:
    """Print a note, a warning or an error on stderr, wrapped only if that is a terminal."""
    message = f"{kind}: {text}"
    columns = width() if sys.stderr.isatty() else sys.maxsize
    click.echo(_text.wrap(message, columns, hanging="  "), err=True)
