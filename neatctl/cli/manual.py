"""neatctl manual: the man page, made from the commands themselves so that it can't go stale."""

import inspect
import re
from collections.abc import Iterable, Iterator

import click

from neatctl.cli import version

_DESCRIPTION = (
    "Results go to stdout; progress, notes and errors go to stderr. Whatever reports takes --json, "
    "and every command takes --help."
)
_TABLES = {
    "EXIT STATUS": {
        "0": "Done.",
        "1": "Failed.",
        "2": "Bad usage: an unknown option, or a bad name, size or value.",
        "130": "Interrupted.",
    },
    "ENVIRONMENT": {
        "NEAT_BACKEND": "host or kernel. By default kernel, if /dev/neat exists.",
        "NEAT_RUNTIME_DIR": "The host backend's folder. By default /dev/shm/neat-UID.",
        "NEAT_STRICT": "If 1, apply the rules of a non-coherent machine on a coherent one too.",
        "NO_COLOR": "If set, do not make headings bold.",
    },
    "FILES": {
        "/dev/neat": "The module's device, for members of the group neat.",
        "/etc/neat/segments.toml": "The segments that are made at boot.",
    },
}


@click.command()
def manual() -> None:
    """Print the man page, as roff.

    To read it where it is not installed: neatctl manual | man -l -
    """
    click.echo("\n".join(_page(click.get_current_context().find_root())))


def _page(root: click.Context) -> Iterator[str]:
    summary = root.command.get_short_help_str(limit=200).rstrip(".")
    # No date, so that builds are reproducible. No hyphenation, which would split options.
    yield from (f'.TH NEATCTL 1 "" "neat {version()}" "User Commands"', ".nh", ".ad l")
    yield from (".SH NAME", rf"neatctl \- {_roff(summary[0].lower() + summary[1:])}")
    yield from (".SH SYNOPSIS", _usage(root), ".SH DESCRIPTION", _roff(_DESCRIPTION))
    yield ".SH OPTIONS"
    yield from _options(root)
    yield ".SH COMMANDS"
    for context in _leaves(root):
        yield from (f'.SS "{_roff(context.command_path)}"', _usage(context))
        for paragraph in inspect.cleandoc(context.command.help or "").split("\f")[0].split("\n\n"):
            if paragraph.startswith("\b"):  # click's mark for lines that must not be refilled
                yield from (".PP", ".nf", *map(_roff, paragraph.split("\n")[1:]), ".fi")
            else:
                yield from (".PP", _roff(" ".join(paragraph.split())))
        yield from _options(context)
    for title, entries in _TABLES.items():
        yield f'.SH "{title}"'
        yield from _entries(entries.items())


def _leaves(context: click.Context) -> Iterator[click.Context]:
    """Yield each runnable command, and each group that runs without a subcommand."""
    group = context.command
    if not isinstance(group, click.Group) or group.invoke_without_command:
        yield context
    if isinstance(group, click.Group):
        for name in group.list_commands(context):
            if (command := group.get_command(context, name)) and not command.hidden:
                yield from _leaves(click.Context(command, context, name))


def _usage(context: click.Context) -> str:
    pieces = " ".join(context.command.collect_usage_pieces(context))
    return rf"\fB{_roff(context.command_path)}\fR {_roff(pieces)}"


def _options(context: click.Context) -> Iterator[str]:
    options = (each for each in context.command.params if isinstance(each, click.Option))
    return _entries(filter(None, (option.get_help_record(context) for option in options)))


def _entries(entries: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, meaning in entries:
        yield from (".TP", rf"\fB{_roff(term)}\fR", _roff(" ".join(meaning.split())))


def _roff(text: str) -> str:
    """Escape text, so that roff neither takes it for a request nor changes dashes and quotes."""
    special = {"\\": r"\e", "-": r"\-", "'": r"\(aq", '"': r"\(dq", "`": r"\(ga", "~": r"\(ti"}
    text = "".join(special.get(c, c if c.isascii() else rf"\[u{ord(c):04X}]") for c in text)
    return re.sub(r"^(?=\.|$)", r"\\&", text)
