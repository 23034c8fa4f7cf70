"""TOML as a list of settings, each with its line.

tomllib parses, but it keeps no lines, and it refuses `size = 16M` and `permissions = 0660`. So it
is given one statement at a time, with the bare values quoted. Every value is therefore text.
"""

import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_TOKEN = re.compile(
    r"""
    (?P<comment> \#[^\n]* )
    | (?P<string> \"\"\"(?:\\.|[^\\])*?\"{3,5} | '''.*?'{3,5} | "(?:\\.|[^\\"\n])*" | '[^'\n]*' )
    | (?P<bare> [^][{}=,\#"'\s] (?:[^][{}=,\#"'\n]* [^][{}=,\#"'\s])? (?![^][{},\#"'\n]*=) )
    | (?P<stray> ["'] )
    | [^][{}=,\#"'\n]+(?==) | .
    """,
    re.VERBOSE | re.DOTALL,
)
_DEEPEST = 8


class Mistake(Exception):
    """An error in the file, with its line number."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Setting(NamedTuple):
    """A value, or a table, for which `value` is None."""

    line: int
    path: tuple[str, ...]
    value: str | list[Any] | None


def settings(text: str) -> Iterator[Setting]:
    """Yield the tables that have a header or are empty, and every value, in the file's order."""
    table: tuple[str, ...] = ()
    lines = text.split("\n")
    for line, statement in _statements(text):
        typed = lines[line - 1].strip()[:60]
        if statement.startswith("[["):
            raise Mistake(line, f"can't read '{typed}'. Write [segments.NAME], in single brackets")
        try:
            parsed = tomllib.loads(statement)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            why = str(error).partition(" (at ")[0]
            form = "[segments.NAME]" if statement.startswith("[") else 'key = "value"'
            raise Mistake(line, f"can't read '{typed}': {why}. Write {form}") from None
        if statement.startswith("["):
            (header,) = _flatten(line, (), parsed)
            table = header.path
            yield header
        elif parsed:
            yield from _flatten(line, table, parsed)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield each statement and its first line, without comments and with bare values quoted."""
    parts: list[str] = []
    first = line = 1
    depth, in_value = 0, False
    for token in _TOKEN.finditer(text):
        word, kind = token[0], token.lastgroup
        line += word.count("\n")
        if kind == "stray":
            parts.append(word)
            break
        if word == "\n" and depth <= 0:
            yield first, "".join(parts).strip()
            parts, first, depth, in_value = [], line, 0, False
        elif kind == "bare" and in_value:
            parts.append(f"'{word}'")
        elif kind != "comment":
            parts.append(word)
            in_value |= word == "="
            depth += in_value * ((word in ("[", "{")) - (word in ("]", "}")))
    yield first, "".join(parts).strip()


def _flatten(line: int, path: tuple[str, ...], value: Any) -> Iterator[Setting]:
    if len(path) > _DEEPEST:
        raise Mistake(line, "tables are nested too deeply. Write [segments.NAME]")
    if not isinstance(value, dict):
        yield Setting(line, path, value)
    elif not value:
        yield Setting(line, path, None)
    else:
        for key, inner in value.items():
            yield from _flatten(line, (*path, key), inner)
