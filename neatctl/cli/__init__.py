"""The `neatctl` command.

A command is a click command named like its module. It reports a failure by raising: a
`NeatError` or an `OSError` becomes one message and exit status 1, an `InvalidArgumentError` or a
`click.UsageError` exit status 2.
"""

import contextlib
import errno
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import click

from neatctl._text import printable
from neatctl.cli import output

# A module is imported only when its command runs, so no command pays for another's libraries.
# The summaries are here so that --help imports none of them.
_COMMANDS = {
    "run": "Run a video, a camera or a stream through a model.",
    "plan": "Show where a run's buffers would live, and any copy.",
    "segments": "List, inspect, create and destroy segments.",
    "buffers": "List buffers and their holders, or dump a frame.",
    "engines": "List, bind, unbind and reset engines.",
    "doctor": "Check this machine's set-up, and print a fix for each fault.",
    "cameras": "List cameras, their modes, and the path each would take.",
    "selftest": "Check that the CPU and each device see the same bytes.",
    "top": "Show use, frame rates, syncs and copies, live.",
    "monitor": "Print events as they happen.",
    "metrics": "Print counters for Prometheus.",
    "completion": "Print the completion script for a shell.",
    "manual": "Print the man page.",
}

_INTERRUPTED = 130
_ARGUMENTS = "neatctl.arguments"  # The command line's key in a context's `meta`.


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name
        )
        if ctx.resilient_parsing:  # A shell is asking for completions.
            importlib.import_module(f"{__name__}.completion").attach(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        names = [name for name in _COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=_COMMANDS[name]) for name in names), *options]

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            import difflib

            for close in difflib.get_close_matches(args[0], _COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def make_context(self, info_name: str | None, args: list[str], *a: Any, **k: Any) -> Any:
        given = list(args)  # The parser empties the list.
        with _reporting(given):
            ctx = super().make_context(info_name, args, *a, **k)
        ctx.meta[_ARGUMENTS] = given
        return ctx

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting(ctx.meta[_ARGUMENTS]):
            return super().invoke(ctx)


@contextlib.contextmanager
def _reporting(arguments: list[str]) -> Iterator[None]:
    """Turn a failure into one message and an exit status."""

    def spelled_out(message: str) -> str:
        """Escape control characters, and keep only the newlines that no argument brought."""
        for argument in arguments:
            for text in (argument, *argument.split("=", 1)):
                if not text.isprintable() and text.strip():
                    message = message.replace(text, printable(text))
        return "\n".join(printable(line.expandtabs()) for line in message.split("\n"))

    try:
        yield
    except KeyboardInterrupt:
        output.note("interrupted", "neatctl")
        raise click.exceptions.Exit(_INTERRUPTED) from None
    except click.UsageError as error:
        if not all(argument.isprintable() for argument in arguments):
            raise click.UsageError(spelled_out(error.format_message()), error.ctx) from None
        raise
    except Exception as error:
        from neatctl.errors import InvalidArgumentError, NeatError

        if isinstance(error, NeatError):
            output.note(spelled_out(str(error)), "error")
            status = 2 if isinstance(error, InvalidArgumentError) else 1
            raise click.exceptions.Exit(status) from None
        # click itself ends quietly when the reader of a pipe goes away.
        if isinstance(error, OSError) and error.errno != errno.EPIPE:
            subject = f"{printable(os.fsdecode(error.filename))}: " if error.filename else ""
            output.note(f"{subject}{error.strerror or error}", "error")
            raise click.exceptions.Exit(1) from None
        raise


def version() -> str:
    from neatctl._native import decode, lib

    return decode(lib.neat_version())


def _print_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        click.echo(f"neatctl {version()}")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def neatctl() -> None:
    """Zero-copy tensor memory for Linux boards with accelerators."""


def _open_closed_streams() -> None:
    """Open /dev/null for each closed standard stream, so that no other file gets its fd."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def main() -> None:
    _open_closed_streams()
    # A label or a file name must never fail a command on a console that is not UTF-8.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: output.note(str(message), "warning")
    try:
        neatctl(prog_name="neatctl")
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            # The failed write has been reported. Python would try it again at exit, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
