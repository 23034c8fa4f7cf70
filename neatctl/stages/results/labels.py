"""Class names, from a list, a file or a model's metadata. What is unclear is refused.

Names are a tuple, indexed by class. A class that a numbered list leaves out has an empty name.
"""

from __future__ import annotations

import csv
import itertools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from neatctl._text import decode_text
from neatctl.errors import InvalidArgumentError
from neatctl.stages._support import check_file, quoted

Labels = Sequence[str] | Mapping[Any, Any] | str | os.PathLike[str]
_FILE_MAX = 16 << 20
_INDEX_MAX = 1 << 20
_GAP = object()  # In place of a name that a numbered list leaves out.
_WRAPPERS = ("id2label", "labels", "names", "classes")
# How a list or a map begins, after any comments or the fence of a page that it was pasted from.
# A plain first name may be in brackets too, as "[PAD]" is.
_STRUCTURED = re.compile(r"""^[ \t]*(\{\s*["'\d}]|\[\s*["'\[\]{])""", re.MULTILINE)
_PREAMBLE = re.compile(r"^[ \t]*(```|//|#).*", re.MULTILINE)
_OTHER_FORMATS = {
    "a data set's YAML": re.compile(r"^names:", re.MULTILINE),
    "a TensorFlow label map": re.compile(r"^[ \t]*item:? *\{", re.MULTILINE),
}
# Such as "12 stop sign", "12: stop sign", "12. stop sign" or a spreadsheet's '"12","stop sign"'.
_NUMBERED = re.compile(r"""["']?([0-9]{1,7})["']?(?:\s*[:,;=|]|[.)]?\s(?:\s*-\s)?)\s*(\S.*)""")
_NUMBER_LAST = re.compile(r"(\D.*)[,;:\t] ?([0-9]{1,7})")  # Such as "stop sign,12".
# The headings of a table's two columns that matter.
_INDEX_HEADING = re.compile(r"(?i)(class|label|category)?[ _]?(id|index|idx|no|number|#)")
_NAME_HEADING = re.compile(r"(?i)(class|label|category|display)?[ _]?names?|label|class|category")
_TITLE_LINES_MAX = 8
# The parts of a Python literal that JSON spells otherwise. A string matches even if it is not
# closed, so that no text is scanned twice.
_PYTHON = re.compile(
    r"""'(?:[^'\\\n]+|\\.)*'?|"(?:[^"\\\n]+|\\.)*"?|\b\d+(?=\s*:)|,(?=\s*[]})])|#.*|[()]"""
    r"|\b(?:True|False|None)\b"
)
_JSON_WORDS = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]"}


class ClassNames(dict[int, str]):
    """Names by class. A missing one is an error if `required`, or else the index in digits."""

    def __init__(self, names: Sequence[str], required: bool) -> None:
        super().__init__((index, name) for index, name in enumerate(names) if name)
        self._required = required

    def __missing__(self, index: int) -> str:
        if self._required:
            raise InvalidArgumentError(
                f"the model found class {index}, but the labels have no name for it: there are "
                f"{len(self)}, numbered from {min(self)} to {max(self)}. Give the model's labels"
            )
        return str(index)


def literal(text: str) -> Any:
    """Read JSON, or the Python literal that some exporters write. None if it is neither.

    A literal is rewritten as JSON, because Python's parser can take 400 times the text's size.
    """
    try:
        try:
            return json.loads(text)
        except ValueError:
            return json.loads(_PYTHON.sub(_as_json, text), strict=False)
    except (ValueError, RecursionError):
        return None


def _as_json(match: re.Match[str]) -> str:
    token = match[0]
    if token[0] in "'\"":
        if not token[1:].endswith(token[0]):
            raise ValueError("a string is not closed")
        return json.dumps(token[1:-1].encode("ascii", "backslashreplace").decode("unicode_escape"))
    return f'"{token}"' if token.isdigit() else _JSON_WORDS.get(token, "")


def from_metadata(text: str) -> tuple[str, ...]:
    """A model runs without names, so those that can't be read are left out."""
    try:
        return _names(literal(text))
    except ValueError:
        return ()


def read_labels(labels: Labels | None) -> tuple[str, ...]:
    if labels is None:
        return ()
    if not isinstance(labels, (str, os.PathLike)):
        try:
            if isinstance(labels, set | frozenset):
                raise ValueError("a set has no order. Give a list")
            listed = isinstance(labels, Iterable) and not isinstance(labels, Mapping | bytes)
            return _names([*labels] if listed else labels)
        except ValueError as error:
            raise InvalidArgumentError(f"the labels can't be used: {error}") from None
    path = check_file(labels, "labels file", InvalidArgumentError)
    with open(path, "rb") as file:
        raw = file.read(_FILE_MAX + 1)
    try:
        return _parse(raw)
    except ValueError as error:
        raise InvalidArgumentError(
            f"{quoted(path)} holds no labels that can be used: {error}. Give one name a line, with "
            "or without its number before it; a JSON list; or a JSON map from index to name"
        ) from None


def _parse(raw: bytes) -> tuple[str, ...]:
    if len(raw) > _FILE_MAX:
        raise ValueError("it is larger than 16 MiB")
    text = decode_text(raw)
    if "\0" in text or "\ufffd" in text:
        raise ValueError("it is not UTF-8 text")
    body = _PREAMBLE.sub("", text).lstrip()
    if body.startswith(("[", "{", "(")) and isinstance(parsed := literal(text), (list, dict)):
        names = _names(parsed)
    elif _STRUCTURED.match(body):
        raise ValueError("it looks like JSON, but is not valid")
    else:
        for kind, pattern in _OTHER_FORMATS.items():
            if pattern.search(text):
                raise ValueError(f"it is {kind}")
        lines = re.split(r"\r\n?|\n", text.rstrip())
        table, lines = _table(lines), [line.strip() for line in lines]
        # In a plain list a blank line keeps its place, as for a background class.
        names = table or _numbered(lines) or (_names(lines) if any(lines) else ())
    if not names:
        raise ValueError("it is empty")
    return names


def _table(lines: list[str]) -> tuple[str, ...]:
    """The names in a CSV file that has a heading for its indices and its names, or ()."""
    for start, delimiter in itertools.product(range(min(len(lines), _TITLE_LINES_MAX)), ",;\t|"):
        headings = [cell.strip("\"' ") for cell in lines[start].split(delimiter)]
        indices = [at for at, heading in enumerate(headings) if _INDEX_HEADING.fullmatch(heading)]
        names = [at for at, heading in enumerate(headings) if _NAME_HEADING.fullmatch(heading)]
        if indices and names:
            break
    else:
        return ()
    entries = []
    rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            if any(row) and not row[0].startswith(("#", "```")):
                entries.append((int(row[indices[0]].removesuffix(".0")), row[names[-1]].strip()))
    except (ValueError, IndexError, csv.Error):
        raise ValueError(f"line {start + 1 + rows.line_num} has no index and name") from None
    if not entries:
        raise ValueError("it has only headings")
    return _names(_by_index(entries))


def _numbered(lines: list[str]) -> tuple[str, ...]:
    """The names of lines that start or end with their class's index, or () if they do not."""
    last = list(itertools.takewhile(bool, map(_NUMBER_LAST.fullmatch, filter(None, lines))))
    if len(last) == len(lines) - lines.count("") and any(m and int(m[2]) == 0 for m in last):
        return _names(_by_index([(int(m[2]), _unquoted(m[1])) for m in last if m]))
    entries: list[tuple[int, str]] = []
    others = []  # The number of each other line, and how many entries come before it.
    for number, line in enumerate(lines, 1):
        if match := _NUMBERED.fullmatch(line):
            entries.append((int(match[1]), _unquoted(match[2].rstrip(",; \t"))))
        elif line.strip(',; \t"') and not line.startswith(("#", "```")):
            others.append((number, len(entries)))
    # In "30 km/h" and "50 km/h" the numbers belong to the names, which would repeat without them.
    if len(entries) <= len(others) or len({name for _, name in entries}) <= len(entries) * 3 / 4:
        return ()
    lowest = min(entries)[0]
    for number, entries_before in others:
        # A first line is a title, unless it could be the name of class 0.
        if entries_before or lowest:
            raise ValueError(f"most lines start with a number, but line {number} does not")
    return _names(_by_index(entries))


def _unquoted(name: str) -> str:
    is_quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "'\""
    return name[1:-1].replace('""', '"') if is_quoted else name


def _names(value: object) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        inner = (value[key] for key in _WRAPPERS if isinstance(value.get(key), (list, Mapping)))
        value = next(inner, value)
    if isinstance(value, Mapping):
        value = _by_index(_entries(value))
    if not isinstance(value, (list, tuple)):
        raise ValueError("a list or a map is needed")
    return tuple(map(_name, range(len(value)), value))


def _name(index: int, item: object) -> str:
    if item is _GAP:
        return ""
    if isinstance(item, list) and len(item) == 2:  # Keras pairs each name with an id before it.
        item = item[1]
    if item is None or isinstance(item, (list, tuple, dict)):
        raise ValueError(f"entry {index} is not a name")
    # JSON can spell half of a surrogate pair, which no output could then encode.
    return str(item).encode(errors="replace").decode() or str(index)


def _entries(table: Mapping[Any, Any]) -> list[tuple[int, Any]]:
    """The indices and names of a map from name to index, as in `class_to_idx`, or the reverse."""
    keys = [str(key) for key in table]
    keys_are_indices = all(re.fullmatch("[0-9]{1,9}", key) for key in keys)
    values_are_indices = all(isinstance(value, Integral) for value in table.values())
    # Where both sides are numbers, the indices are the side that counts from 0.
    if values_are_indices and (not keys_are_indices or {*table.values()} == {*range(len(table))}):
        return [(int(index), name) for name, index in table.items()]
    if not keys_are_indices:
        raise ValueError(f"the {len(table)} entries are not numbered")
    return [(int(key), name) for key, name in zip(keys, table.values(), strict=True)]


def _by_index(entries: list[tuple[int, Any]]) -> list[Any]:
    names: list[Any] = []
    for index, name in entries:
        if not 0 <= index <= _INDEX_MAX:
            raise ValueError(f"the number {index} is not from 0 to {_INDEX_MAX}")
        names += [_GAP] * (index + 1 - len(names))
        if names[index] is not _GAP:
            raise ValueError(f"two entries have the number {index}")
        names[index] = name
    return names
