"""The reader of segments.toml. It needs no backend. docs/config.md describes the format."""

import difflib
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from neatctl._native import lib
from neatctl._text import decode_text, printable
from neatctl.admin.statements import Mistake, Setting, settings
from neatctl.errors import InvalidArgumentError
from neatctl.memory.sizes import format_size, parse_size
from neatctl.memory.status import CPU_LEVELS

DEFAULT_PATH = "/etc/neat/segments.toml"
VERSION = 1
FILE_BYTES_MAX = 64 << 10

_SIZE_MAX = 256 << 30
_LINE_MAX = 2000
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}")
# As in sysfs, or without the domain, as lspci prints it.
_PCI_ADDRESS = re.compile(r"([0-9a-f]{4}:)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_OWNERS = {"segments": "a segment", "engines": "an engine"}
_BACKINGS = ("auto", "heap", "cma", "reserved", "dmabuf", "ion")
_HEAPS = ("system", "cma", "udmabuf")
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}
#: Likely wrong keys that are spelled nothing like the right one.
_MEANT = {"mode": "permissions", "nbytes": "size", "tags": "engines", "access": "cpu"}


class SegmentConfig(NamedTuple):
    """One [segments.NAME] table."""

    name: str
    size: int
    backing: str = "auto"
    cpu: str = "direct"
    engines: tuple[str, ...] = ()
    uncached: bool = False
    pinnable: bool = False
    permissions: int = 0o660
    group: str | None = None
    places: Mapping[str, str] = {}
    """For messages: the file and line of each given key. The key "" is the table's header."""

    def where(self, key: str = "") -> str:
        return self.places.get(key) or self.places[""]


class EngineConfig(NamedTuple):
    """One [engines.NAME] table."""

    name: str
    device: str | None = None
    dma_bits: int | None = None
    coherent: bool = False
    places: Mapping[str, str] = {}
    """As in `SegmentConfig`."""


class Config(NamedTuple):
    """A file's tables, each kind in the file's order."""

    segments: list[SegmentConfig]
    engines: list[EngineConfig]


def read_config(path: str | os.PathLike[str]) -> Config:
    """Read a file. A mistake in it is an `InvalidArgumentError`."""
    with open(path, "rb") as file:
        return parse_config(file.read(FILE_BYTES_MAX + 1), os.fspath(path))


def parse_config(data: bytes, source: str = "segments.toml") -> Config:
    """As `read_config`, for the bytes of a file that messages call `source`."""
    source = printable(source)
    if len(data) > FILE_BYTES_MAX:
        raise InvalidArgumentError(
            f"{source} is larger than {format_size(FILE_BYTES_MAX)}. Give a segments.toml"
        )
    try:
        return _config(_text(data), source)
    except Mistake as mistake:
        raise InvalidArgumentError(f"{source}: line {mistake.line}: {printable(mistake)}") from None


def _text(data: bytes) -> str:
    # Keys and values are ASCII, so undecodable bytes in a comment are harmless.
    text = re.sub(r"\r\n?", "\n", decode_text(data)).replace("\N{NO-BREAK SPACE}", " ")
    for number, line in enumerate(text.split("\n"), 1):
        if "\0" in line:
            raise Mistake(number, "this is not text. Save the file as UTF-8")
        if len(line) > _LINE_MAX:
            raise Mistake(number, f"it is longer than {_LINE_MAX} characters. Break it")
    return text


def _config(text: str, source: str) -> Config:
    found = list(settings(text))
    # Check the version first: a later format may have keys that this release would reject.
    for setting in found:
        if [word.lower() for word in setting.path] == ["version"]:
            _check_version(setting)

    tables: dict[tuple[str, ...], dict[str, Any]] = {}
    lines: dict[tuple[str, ...], dict[str, int]] = {}
    seen: dict[tuple[str, ...], int] = {}
    for setting in found:
        path = _checked_path(setting)
        if path in seen:
            raise Mistake(setting.line, f"'{path[-1]}' is on line {seen[path]} already. Keep one")
        seen[path] = setting.line
        if len(path) > 1:
            lines.setdefault(path[:2], {"": setting.line})
            table = tables.setdefault(path[:2], {})
            if len(path) > 2:
                table[path[2]] = _value(setting, path[0], path[2])
                lines[path[:2]][path[2]] = setting.line

    config = Config([], [])
    for (section, name), table in tables.items():
        at = lines[section, name]
        table["places"] = {key: f"{source}: line {line}" for key, line in at.items()}
        if section == "engines":
            config.engines.append(EngineConfig(name, **table))
        elif "size" in table:
            config.segments.append(SegmentConfig(name, **table))
        else:
            raise Mistake(at[""], f"segment '{name}' has no size. Add one: size = \"16M\"")
    return config


def _check_version(setting: Setting) -> None:
    text = setting.value if isinstance(setting.value, str) else ""
    number = re.fullmatch(r"0*([1-9][0-9]{0,8})(\.0)?", text)
    if not number:
        raise Mistake(setting.line, f"version: this is no format's number. Write {VERSION}")
    if int(number[1]) > VERSION:
        raise Mistake(
            setting.line,
            f"version: the file has format {number[1]}, and this release reads up to {VERSION}. "
            "Update neat",
        )


def _checked_path(setting: Setting) -> tuple[str, ...]:
    """Return the setting's path with keywords in lower case. Raise if the format lacks it."""
    line, (top, *rest), value = setting
    section = top.lower()
    if section == "version" and not rest:
        return ("version",)
    for owner, known in _KEYS.items():
        if section in known and not rest and value is not None:
            raise Mistake(line, f"'{top}' belongs to {_OWNERS[owner]}. Put it under [{owner}.NAME]")
    if section not in _KEYS:
        what = "table" if rest or value is None else "key"
        hint = nearest(top, _KEYS if what == "table" else ["version", "segments"])
        raise Mistake(line, f"unknown {what} '{top[:70]}'. {hint or 'Write [segments.NAME]'}")
    kind, known = section.removesuffix("s"), _KEYS[section]
    if len(rest) < 2 and value is not None:
        raise Mistake(line, f"'{setting.path[-1]}' is outside any {kind}. Write [{section}.NAME]")
    if not rest:
        return (section,)

    name, *keys = rest
    try:
        _name(name, kind)
    except ValueError as error:
        raise Mistake(line, str(error)) from None
    if not keys:
        return section, name
    key = keys[0].lower()
    if key not in known and (value is None or keys[1:]):
        dotted = f"{name}.{keys[0][:70]}"
        raise Mistake(line, f'a name with a dot needs quotes: [{section}."{dotted}"]')
    if key == "version":
        raise Mistake(line, "'version' belongs above the first table. Move it there")
    if key not in known:
        meant = {word: right for word, right in _MEANT.items() if right in known}
        hint = nearest(key, known, meant) or f"The keys are: {', '.join(known)}"
        raise Mistake(line, f"unknown key '{keys[0][:70]}' in {kind} '{name}'. {hint}")
    if value is None or keys[1:]:
        raise Mistake(line, f"{key}: this is a table. Give a value")
    return section, name, key


def _value(setting: Setting, section: str, key: str) -> Any:
    value = setting.value
    try:
        if key != "engines" and not isinstance(value, str):
            raise ValueError("this is a list. Give one value")
        return _KEYS[section][key](value.strip() if isinstance(value, str) else value)
    except ValueError as error:
        raise Mistake(setting.line, f"{key}: {error}") from None


def nearest(word: str, words: Collection[str], meant: Mapping[str, str] | None = None) -> str:
    """Return "Did you mean ...?", or nothing if none of `words` is near."""
    by_spelling = {each.lower(): each for each in words} | dict(meant or {})
    close = difflib.get_close_matches(word.lower()[:70], by_spelling, n=1)
    return f"Did you mean '{by_spelling[close[0]]}'?" if close else ""


def _one_of(text: str, words: Collection[str]) -> str:
    if text.lower() not in words:
        hint = nearest(text, words) or f"Choose from: {', '.join(words)}"
        raise ValueError(f"unknown value '{text[:70]}'. {hint}")
    return text.lower()


def _name(text: str, kind: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError(
            f"'{text[:70]}' is not a valid {kind} name. Use up to {lib.NEAT_NAME_MAX} ASCII "
            "letters, digits and '_', and after the first also '.' and '-'"
        )
    return text


def _size(text: str) -> int:
    nbytes = parse_size(text)
    if not 0 < nbytes <= _SIZE_MAX:
        raise ValueError(f"'{text[:70]}' is out of range. Give 1 byte to {format_size(_SIZE_MAX)}")
    return nbytes


def _backing(text: str) -> str:
    kind, colon, source = (part.strip() for part in text.partition(":"))
    kind = _one_of(kind, _BACKINGS)
    if kind in ("dmabuf", "ion"):
        if not source:
            raise ValueError(f"'{text}' names no heap. Did you mean '{kind}:system'?")
        source = source.lower() if source.lower() in _HEAPS else source
    elif colon and not (kind == "reserved" and source):
        raise ValueError(f"unknown value '{text[:70]}'. Did you mean '{kind}'?")
    backing = kind + colon + source
    if not re.fullmatch(f"[!-~]{{1,{lib.NEAT_NAME_MAX}}}", backing):
        raise ValueError(f"'{text[:70]}' is no backing's name. Give one such as 'dmabuf:system'")
    return backing


def _engines(value: str | list[Any]) -> tuple[str, ...]:
    texts = [each for each in value.split(",") if each] if isinstance(value, str) else value
    if len(texts) > lib.NEAT_ENGINES_MAX:
        raise ValueError(f"a segment can name at most {lib.NEAT_ENGINES_MAX}. Remove some")
    tags: dict[str, str] = {}
    for text in texts:
        if not isinstance(text, str):
            raise ValueError('give a list of names, such as ["preproc", "mla:ro"]')
        name, colon, right = (part.strip() for part in text.partition(":"))
        if _name(name, "engine") in tags:
            raise ValueError(f"'{name}' is named twice. Name it once")
        if colon and right.lower() != "ro":
            meant = name if right.lower() == "rw" else f"{name}:ro"
            raise ValueError(f"'{text[:70]}' is no engine tag. Did you mean '{meant}'?")
        tags[name] = name + colon + right.lower()
    return tuple(tags.values())


def _boolean(text: str) -> bool:
    return _BOOLEANS[_one_of(text, _BOOLEANS)]


def _permissions(text: str) -> int:
    digits = re.fullmatch(r"(?:0o?)?([0-7]{3})", text.lower())
    bits = int(digits[1], 8) if digits else 0
    if not bits or bits & ~0o666:
        hint = f"Did you mean '{bits & 0o666:04o}'?" if bits & 0o666 else "Give such as '0660'"
        raise ValueError(f"'{text[:70]}' is not read and write bits in octal. {hint}")
    return bits


def _group(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("give a group's name or number, or leave the key out")
    return text


def _device(text: str) -> str:
    if not re.fullmatch(r"[!-.0-~]{1,63}", text):
        raise ValueError(
            f"'{text[:70]}' is no device's name. Give the last part of its path in sysfs, such as "
            "'a0000000.dma' or '0000:01:00.0'"
        )
    if address := _PCI_ADDRESS.fullmatch(text.lower()):
        return (address[1] or "0000:") + address[2]
    return text


def _dma_bits(text: str) -> int:
    if not re.fullmatch("[0-9]{2}", text) or not 24 <= int(text) <= 64:
        raise ValueError(f"'{text[:70]}' is no address width. Give a number from 24 to 64")
    return int(text)


#: For each kind of table, its keys and the readers of their values.
_KEYS: dict[str, dict[str, Callable[[Any], object]]] = {
    "segments": {
        "size": _size,
        "backing": _backing,
        "cpu": lambda text: _one_of(text, CPU_LEVELS),
        "engines": _engines,
        "uncached": _boolean,
        "pinnable": _boolean,
        "permissions": _permissions,
        "group": _group,
    },
    "engines": {"device": _device, "dma_bits": _dma_bits, "coherent": _boolean},
}
