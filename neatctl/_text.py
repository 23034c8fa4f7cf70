"""Plain text for people: read from their files, safe to print, and laid out for a console."""

import re
import textwrap
from collections.abc import Collection, Iterable, Sequence

import webencodings

_UNLIMITED_WIDTH = 1 << 30
SECRET_NAME = r"[a-z-]{0,32}(?:pw|pwd|pass|passwd|password|passphrase|secret|token|key|auth)"
"""Of a query parameter or a property whose value is never shown."""


def decode_text(data: bytes) -> str:
    """Decode a file as UTF-8, or as its byte order mark says. Bad bytes become U+FFFD."""
    return webencodings.decode(data, "utf-8")[0]


def printable(text: object) -> str:
    """Spell out control characters, so that a name can't drive the terminal or forge a line."""
    if (whole := str(text)).isprintable():
        return whole
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in whole)


def redact(text: object) -> str:
    """Hide the passwords of the URLs in a text. One may hold any character, even "@" or "/"."""
    if "://" not in (hidden := str(text)):
        return hidden
    hidden = re.sub(r"\A(\w+://[^:/]*:)(?s:.*)@", r"\1***@", hidden)
    hidden = re.sub(r"(://[^\s:/]*:)\S*@", r"\1***@", hidden)
    return re.sub(rf"(?i)([?&;/_]{SECRET_NAME}=)[^\s&;'\"]+", r"\1***", hidden)


def count(number: int, noun: str) -> str:
    """Such as "1 frame" or "1,200 frames"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def age(seconds: float) -> str:
    """Such as "45 s" or "3 h"."""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def wrap(text: str, width: int = 80, indent: str = "", hanging: str = "") -> str:
    """Wrap each line of a message. Paths, flags and commands are never split."""
    return "\n".join(
        textwrap.fill(
            printable(line),
            width,
            initial_indent=indent,
            subsequent_indent=indent + hanging,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in text.split("\n")
    )


def table(
    rows: Iterable[Sequence[object]], right: Collection[int] = (), width: int | None = 80
) -> list[str]:
    """Align rows in columns; those numbered in `right` to the right.

    The widest columns wrap until the table fits `width`. Nothing is ever cut off.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2, 0, 0))
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    for number, column in enumerate(grid.columns):
        column.justify = "right" if number in right else "left"
        column.overflow = "fold"
    lines = Console(width=width or _UNLIMITED_WIDTH).render_lines(grid, pad=False)
    return ["".join(part.text for part in line).rstrip() for line in lines]
