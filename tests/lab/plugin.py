"""The pytest plugin that keeps each test on its side of QEMU, and holds the guest's fixtures."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from .engines import UIO_EDU, Engine
from .features import require
from .kernel_log import KernelLog

IN_GUEST = os.environ.get("NEAT_LAB") == "1"
TESTS = Path(__file__).resolve().parent.parent
HOST_ONLY = (TESTS / "lab",)
GUEST_ONLY = tuple(TESTS.glob("*/guest"))


def _misplaced(path: Path) -> bool:
    return any(map(path.resolve().is_relative_to, HOST_ONLY if IN_GUEST else GUEST_ONLY))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "needs(*features): see tests/lab/features.py")
    for argument in config.args:
        if _misplaced(Path(argument.partition("::")[0])):
            way = "outside the lab" if IN_GUEST else f"with: tests/lab/run -- pytest {argument}"
            raise pytest.UsageError(f"run {argument} {way}")


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    return _misplaced(collection_path) or None


def pytest_runtest_setup(item: pytest.Item) -> None:
    for mark in item.iter_markers("needs"):
        require(*mark.args)


@pytest.fixture(autouse=IN_GUEST)
def kernel_log() -> Iterator[KernelLog]:
    """The runner would fail the whole run; this says which test it was."""
    log = KernelLog()
    yield log
    complaints = log.complaints()
    log.close()
    if complaints:
        pytest.fail("the kernel complained:\n" + "\n".join(complaints), pytrace=False)


def _engine_fixture(name: str) -> object:
    @pytest.fixture(name=name)
    def fixture() -> Iterator[Engine]:
        with Engine(name) as engine:
            yield engine

    return fixture


mla, ev74, cache0, cache1 = map(_engine_fixture, ("mla", "ev74", "cache0", "cache1"))


@pytest.fixture
def uio_edu() -> str:
    """The PCI address of the edu that uio_pci_generic drives. It is not bound as an engine."""
    return UIO_EDU


@pytest.fixture
def holes(name: str) -> Iterator[None]:
    """Just after boot, free memory is so orderly that a heap segment may be one run."""
    from neatctl import Segment

    with contextlib.ExitStack() as stack:
        # Pages on the per-CPU lists make no holes, and since 5.14 those hold hundreds of MiB.
        limit = Path("/proc/sys/vm/percpu_pagelist_high_fraction")
        if limit.exists():
            stack.callback(limit.write_text, limit.read_text())
            limit.write_text("100000")
        made = [stack.enter_context(Segment.create(f"{name}-{i}", "4MiB")) for i in range(60)]
        for segment in made[::2]:
            segment.close()
        yield
