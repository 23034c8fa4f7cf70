"""A report that is redrawn in place, with no more than a VT100 understands."""

import contextlib
import os
import select
import shutil
import signal
import sys
import termios
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from neatctl._text import count
from neatctl.cli.signals import as_interrupts

_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
_LOCAL_MODES, _CHARACTERS = 3, 6  # in a list of termios.tcgetattr


def redraw(lines: Sequence[str]) -> None:
    """Write over the last report, without the flicker of clearing it first."""
    room = max(shutil.get_terminal_size().lines - 1, 2)
    if len(lines) > room:
        rest = count(len(lines) - room + 1, "more line")
        lines = [*lines[: room - 1], f"... {rest}. For all: neatctl top | less"]
    # Erasing after a line that fills the screen's width would take its last character.
    click.echo(_HOME + "".join(f"{_ERASE_LINE}{line}\n" for line in lines) + _ERASE_BELOW, nl=False)


class Keyboard:
    """Single keys, while this process is in the terminal's foreground."""

    def __init__(self) -> None:
        self._modes: list[Any] | None = None

    def quits_within(self, seconds: float) -> bool:
        """Wait that long, or until q is pressed."""
        if not _in_foreground():
            time.sleep(seconds)
            return False
        # Set the modes on each call, since the shell restores its own after Ctrl-Z.
        modes = termios.tcgetattr(0)
        self._modes = self._modes or termios.tcgetattr(0)
        modes[_LOCAL_MODES] &= ~(termios.ICANON | termios.ECHO)
        modes[_CHARACTERS][termios.VMIN] = 1
        termios.tcsetattr(0, termios.TCSANOW, modes)
        deadline = time.monotonic() + seconds
        while select.select([0], [], [], max(deadline - time.monotonic(), 0))[0]:
            if not (keys := os.read(0, 64)) or b"q" in keys.lower():
                return True
        return False

    def restore(self) -> None:
        if self._modes and _in_foreground():
            termios.tcsetattr(0, termios.TCSANOW, self._modes)


@contextlib.contextmanager
def keyboard() -> Iterator[Keyboard]:
    """Leave the terminal as it was found, also when the process is told to end."""
    keys = Keyboard()
    with as_interrupts(signal.SIGTERM):
        try:
            yield keys
        finally:
            keys.restore()


def _in_foreground() -> bool:
    """Whether to read keys. If stdout is a pipe, they are meant for its reader, such as less."""
    try:
        return sys.stdout.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
