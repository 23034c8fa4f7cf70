"""Plain text for people: safe to print, and laid out for a serial console.

rich is not used here because importing it takes longer than the whole of `segments list`.
"""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Sequence

_GAP = "  "
_NARROWEST = 8
SECRET_NAME = r"[a-z-]{0,32}(?:pw|pwd|pass|passwd|password|passphrase|secret|token|key|auth)"
"""Of a query parameter or a property whose value is never shown."""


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
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_columns, column)) for column in zip(*cells, strict=True)]
    if width is not None:
        room = width - len(_GAP) * (len(widths) - 1)
        words = [
            max((_columns(word) for cell in column for word in cell.split()), default=0)
            for column in zip(*cells, strict=True)
        ]
        # Break between words if that is enough, and only then inside them.
        for floors in (words, [_NARROWEST] * len(widths)):
            while sum(widths) > room and (
                loose := [i for i, floor in enumerate(floors) if widths[i] > floor]
            ):
                widths[max(loose, key=widths.__getitem__)] -= 1

    lines = []
    for row in cells:
        wrapped = [
            [cell] if _columns(cell) <= w else textwrap.wrap(cell, w, break_on_hyphens=False)
            for cell, w in zip(row, widths, strict=True)
        ]
        for parts in itertools.zip_longest(*wrapped, fillvalue=""):
            padded = (_pad(part, widths[i], i in right) for i, part in enumerate(parts))
            lines.append(_GAP.join(padded).rstrip())
    return lines


def _pad(text: str, width: int, right: bool) -> str:
    padding = " " * (width - _columns(text))
    return padding + text if right else text + padding


def _columns(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )
