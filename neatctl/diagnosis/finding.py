"""The result of one of the doctor's checks, and helpers to word its fix."""

import os
from typing import Literal, NamedTuple

Result = Literal["ok", "note", "warning", "failed"]


class Finding(NamedTuple):
    """`failed` means that something configured can't work, and `warning` that it works badly.

    A `note` is no fault: something optional is absent, or could not be checked.
    """

    name: str
    result: Result
    detail: str
    fix: str | None = None
    commands: tuple[str, ...] = ()
    """For a shell, in this order. Words in capitals are for the reader to replace."""
    boot_arguments: tuple[str, ...] = ()
    """For the kernel's command line, each in place of any of the same name."""


def as_root(*commands: str) -> tuple[str, ...]:
    """Prefix each command with sudo, unless this is root, whose board may lack sudo."""
    return tuple(("sudo " if os.geteuid() else "") + command for command in commands)


def write_as_root(text: str, path: str) -> str:
    """Return a command that writes a word, or a quoted line, to a file that only root may write."""
    return f"echo {text} | sudo tee {path}" if os.geteuid() else f"echo {text} > {path}"


def from_error(name: str, error: Exception) -> Finding:
    """Split one of neat's messages into its first sentence, the cause, and the rest, the fix."""
    cause, _, way_out = str(error).partition(". ")
    return Finding(name, "failed", cause, way_out or "See the kernel's log: dmesg")
