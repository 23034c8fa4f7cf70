"""How every command prints: results on stdout, everything else on stderr."""

import shutil
import sys
from collections.abc import Collection, Iterable, Sequence

import click

from neatctl import _text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def width() -> int:
    """The terminal's width, or 80 where it is unknown, as on a serial console."""
    return max(shutil.get_terminal_size().columns, 40)


def print_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """Print a table whose columns named in `right` are aligned to the right.

    In a pipe each row stays on one line, for grep and awk.
    """
    lines = _text.table(
        [[header.upper() for header in headers], *rows],
        right=[headers.index(header) for header in right],
        width=width() if sys.stdout.isatty() else None,
    )
    click.secho(lines[0], bold=True)
    for line in lines[1:]:
        click.echo(line)


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Print names and their values, one pair a line."""
    click.echo("\n".join(_text.table(fields, width=width())))


def say(text: str) -> None:
    """Print a sentence of the result."""
    click.echo(_text.wrap(text, width()))


def note(text: str, kind: str = "note") -> None:
    """Print a note, a warning or an error on stderr, in one line unless a person is watching."""
    message = f"{kind}: {text}"
    columns = width() if sys.stderr.isatty() else sys.maxsize
    click.echo(_text.wrap(message, columns, hanging="  "), err=True)
