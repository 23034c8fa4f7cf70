"""Load and unload neat.ko and the test engines."""

import contextlib
import gc
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

DRIVERS = ("neat_edu", "neat_cache")


def _modprobe(*arguments: str) -> None:
    subprocess.run(["/sbin/modprobe", *arguments], check=True)


def load(*parameters: str) -> None:
    """Load neat.ko with `parameters`, such as "name=value", and the engines, as at boot."""
    _modprobe("neat", *parameters)
    _modprobe("--all", *DRIVERS)
    shutil.chown("/dev/neat", group="neat")
    Path("/dev/neat").chmod(0o660)


def unload() -> None:
    """Fails if anything still holds the module: an fd, a mapping, a fence or a segment."""
    gc.collect()
    _modprobe("--remove", *DRIVERS, "neat")


@contextlib.contextmanager
def unloaded() -> Iterator[None]:
    try:
        unload()
        yield
    finally:
        load()
