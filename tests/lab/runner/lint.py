"""checkpatch --strict, sparse and W=1, on neat.ko and the test drivers. Any output is a failure."""

import sys
import tempfile
from pathlib import Path

from . import kernel, modules, targets
from .host import ROOT, LabError, call, need, say


def checkpatch(built: kernel.Kernel, files: list[Path], *ignored: str) -> str:
    # In a git checkout it would start spdxcheck.py, which works only on the kernel's own.
    command = ["env", "GIT_DIR=/nonexistent", "perl", str(built.source / "scripts/checkpatch.pl")]
    command += ["--strict", "--terse", "--no-summary", "--show-types", f"--root={built.source}"]
    command += [f"--ignore={kind}" for kind in ignored]
    try:
        return call(*command, "--file", *files, cwd=ROOT)
    except LabError as error:
        return error.output or str(error)


def compile_strictly(built: kernel.Kernel, tree: Path) -> str:
    try:
        output = built.make(f"M={tree}", "W=1", "C=1", "modules")
    except LabError as error:
        output = error.output or str(error)
    for name, folder in modules.FOLDERS.items():
        output = output.replace(str(tree / name), str(folder.relative_to(ROOT)))
    return output


def main() -> int:
    try:
        need("sparse", "perl")
        built = kernel.build(targets.DEFAULT)
    except LabError as error:
        say(str(error))
        return 1
    files = [
        path.relative_to(ROOT)
        for folder in modules.FOLDERS.values()
        for path in modules.sources(folder)
        if path.suffix in (".c", ".h")
    ]
    # Userspace has no BIT(), so checkpatch excuses the kernel's own uapi headers likewise.
    findings = checkpatch(built, [path for path in files if "uapi" in path.parts], "BIT_MACRO")
    findings += checkpatch(built, [path for path in files if "uapi" not in path.parts])
    # A fresh tree, since the compiler says nothing about a file that is up to date.
    with tempfile.TemporaryDirectory(prefix="neat-lint-") as tree:
        modules.mirror(Path(tree))
        findings += compile_strictly(built, Path(tree))
    print(findings, end="", file=sys.stderr)
    return 1 if findings.strip() else 0
