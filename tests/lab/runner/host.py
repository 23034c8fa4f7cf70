"""Paths, locks and subprocesses on the machine that runs QEMU."""

import contextlib
import fcntl
import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

LAB = Path(__file__).resolve().parent.parent
ROOT = LAB.parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "neat")


class LabError(Exception):
    """The lab could not do its part, whatever the command would have done."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(f"{message}\n{output}".rstrip())
        self.output = output  #: of the build step that failed


def say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs, from any checkout, out of `folder`."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another run to finish with {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def call(*command: str | Path, cwd: Path | None = None) -> str:
    """Run a build step and return all that it printed."""
    # An outer make's flags and job server mean nothing to these builds.
    env = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")}
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except FileNotFoundError:
        raise LabError(f"{words[0]} is not installed") from None
    if done.returncode:
        raise LabError(f"this failed: {' '.join(words)}", done.stdout)
    return done.stdout


def need(*packages: str) -> None:
    if subprocess.run([ROOT / "tools/need", *packages]).returncode:
        raise LabError("packages are missing")
