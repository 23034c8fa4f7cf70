"""Compile neat.ko for each kernel that CI does not boot. Any output is a failure."""

import sys
import tempfile
from pathlib import Path

from . import kernel, modules, stock, targets
from .host import LabError, say


def check(target: targets.Target | targets.Stock) -> str:
    with tempfile.TemporaryDirectory(prefix="neat-compile-") as tree:
        modules.mirror(Path(tree))
        if isinstance(target, targets.Stock):
            return stock.fetch(target, bootable=False).make(f"M={tree}/kmod", "modules")
        # Without the kernel itself, there are no exports to link against.
        return kernel.prepare(target).make(f"M={tree}/kmod", "neat.o")


def main() -> int:
    failed = False
    for arch, name in targets.COMPILED:
        try:
            findings = check(targets.find(arch, name))
        except LabError as error:
            findings = str(error)
        say(f"{name} on {arch}: {'FAILED' if findings else 'compiles without a warning'}")
        print(findings, end="", file=sys.stderr)
        failed |= bool(findings)
    return int(failed)
