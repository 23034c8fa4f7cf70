"""What one of the doctor's checks has to say."""

import os
from typing import Literal, NamedTuple

Result = Literal["ok", "note", "warning", "failed"]


class Finding(NamedTuple):
    """Something that is set up can't work if it `failed`, and works badly under a `warning`.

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
    """The commands as this user must type them. A board where all is root may have no sudo."""
    return tuple(("sudo " if os.geteuid() else "") + command for command in commands)


def write_as_root(text: str, path: str) -> str:
    """The command that puts one word, or a quoted line, in a file of root's."""
    return f"echo {text} | sudo tee {path}" if os.geteuid() else f"echo {text} > {path}"


def from_error(name: str, error: Exception) -> Finding:
    """neat's messages give the cause, and then the way out."""
    cause, _, way_out = str(error).partition(". ")
    return Finding(name, "failed", cause, way_out or "See the kernel's log: dmesg")
