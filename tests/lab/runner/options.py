"""The command line of `tests/lab/run`."""

import argparse
import os
import re
from dataclasses import dataclass
from pathlib import Path

from .targets import TARGETS


@dataclass(frozen=True)
class Options:
    command: list[str]
    arch: str
    kernel: str | None
    overlay: list[Path]
    module: bool
    iommu: bool
    cpus: int
    memory: str
    append: list[str]
    env: dict[str, str]
    writable: list[Path]
    allow: list[str]
    timeout: float | None
    verbose: bool
    interactive: bool  #: the command gets a terminal, because we have one


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.isidentifier() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return Path(text).resolve()


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file")
    return Path(text).resolve()


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _in_foreground() -> bool:
    try:
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def parse() -> Options:
    parser = argparse.ArgumentParser(
        prog="tests/lab/run",
        usage="%(prog)s [options] -- COMMAND...",
        description="Boot a kernel in QEMU, load neat.ko and the test engines, and run COMMAND.",
        epilog="The exit status is COMMAND's; 124 after --timeout; 125 if the kernel complained "
        "or the lab failed.",
    )
    add = parser.add_argument
    add("command", nargs="+", metavar="COMMAND", help="what to run, as root, in this folder")
    add("--arch", default="x86_64", choices=TARGETS, help="default: x86_64")
    kernels = "; ".join(f"{arch}: {', '.join(names)}" for arch, names in TARGETS.items())
    add("--kernel", metavar="NAME", help=f"the first is the default. {kernels}")
    add("--no-module", dest="module", action="store_false", help="do not load neat.ko")
    add("--no-iommu", dest="iommu", action="store_false", help="boot a board without an IOMMU")
    add(
        "--cpus",
        type=int,
        default=1,
        choices=range(1, 5),
        help="default: 1, which emulates fastest",
    )
    add("--memory", default="3G", metavar="SIZE", help="default: 3G")
    add("--timeout", type=float, metavar="SECONDS", help="stop a guest that runs for longer")
    add("-v", "--verbose", action="store_true", help="show the kernel's whole log, on stderr")
    for flag, kind, metavar, text in (
        ("--append", str, "PARAMETER", "add to the kernel's command line"),
        ("--overlay", _file, "FILE.dtso", "apply to the device tree of an Arm board"),
        ("--env", _variable, "NAME=VALUE", "set a variable for COMMAND"),
        ("--writable", _folder, "FOLDER", "let writes to this folder reach the host"),
        ("--allow", _pattern, "REGEX", "do not fail on kernel messages that match"),
    ):
        add(flag, type=kind, metavar=metavar, action="append", default=[], help=text)
    parsed = vars(parser.parse_args())
    return Options(**{**parsed, "env": dict(parsed["env"])}, interactive=_in_foreground())
