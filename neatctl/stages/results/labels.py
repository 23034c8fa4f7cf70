"""Class names, from a list, a file or a model's metadata. What is unclear is refused."""

from __future__ import annotations

import ast
import codecs
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from neatctl.errors import InvalidArgumentError
from neatctl.stages._support import check_file, quoted

Labels = Sequence[str] | Mapping[Any, Any] | str | os.PathLike[str]
_FILE_MAX = 16 << 20
_LITERAL_MAX = 4 << 20
_WRAPPERS = ("id2label", "labels", "names", "classes")
# How a list or a map begins. A plain first name may be in brackets too, as "[PAD]" is.
# Before it may stand comments, or the fence of a page that it was pasted from.
_STRUCTURED = re.compile(r"""(\s*(```|//|#).*\n)*\s*(\{\s*["'\d}]|\[\s*["'\[\]{])""")
_YAML = re.compile(r"^names:", re.MULTILINE)


def literal(text: str) -> Any:
    """Read JSON, or the Python literal that some exporters write. None if it is neither."""
    for parse in (json.loads, ast.literal_eval) if len(text) <= _LITERAL_MAX else (json.loads,):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
            continue
    return None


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
            f"{quoted(path)} holds no labels that can be used: {error}. Give one name a line, a "
            "JSON list, or a JSON map from index to name"
        ) from None


def _parse(raw: bytes) -> tuple[str, ...]:
    if len(raw) > _FILE_MAX:
        raise ValueError("it is larger than 16 MiB")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("it is not UTF-8 text")
    if isinstance(parsed := literal(text), (list, dict)):
        names = _names(parsed)
    elif _STRUCTURED.match(text):
        raise ValueError("it looks like JSON, but is not valid")
    elif _YAML.search(text):
        raise ValueError("it is a data set's YAML")
    else:
        # A blank line keeps its place, as for a background class.
        lines = text.rstrip().splitlines()
        names = tuple(line.strip() or str(index) for index, line in enumerate(lines))
    if not names:
        raise ValueError("it is empty")
    return names


def _names(value: object) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        inner = (value[key] for key in _WRAPPERS if isinstance(value.get(key), (list, Mapping)))
        value = next(inner, value)
    if isinstance(value, Mapping):
        value = _in_order(value)
    if not isinstance(value, (list, tuple)):
        raise ValueError("a list or a map is needed")
    # Keras pairs each name with an id before it.
    names = [item[1] if isinstance(item, list) and len(item) == 2 else item for item in value]
    for index, name in enumerate(names):
        if name is None or isinstance(name, (list, tuple, Mapping)):
            raise ValueError(f"entry {index} is not a name")
    # JSON can spell half of a surrogate pair, which no output could then encode.
    return tuple(str(name).encode(errors="replace").decode() for name in names)


def _in_order(table: Mapping[Any, Any]) -> list[Any]:
    """The names of a map from name to index, as in `class_to_idx`, or from index to name."""
    inverted = all(isinstance(index, int) for index in table.values())
    named = {str(value): key for key, value in table.items()} if inverted else {}
    for indexed in (named, {str(key): value for key, value in table.items()}):
        if all(str(index) in indexed for index in range(len(table))):
            return [indexed[str(index)] for index in range(len(table))]
    raise ValueError(f"the {len(table)} entries are not numbered from 0 to {len(table) - 1}")
